"""The `bisect` command: parse, call one workflow, render."""

from __future__ import annotations

import atexit
import errno
import gc
import io
import os
import signal
import sys
from collections.abc import Sequence

from matrix_bisect.support.errors import BisectError
from matrix_bisect.support.streams import silence, write_or_drop

from .parser import build_parser, parse


def _interrupt(*_: object) -> None:
    """Once: a second signal must not cut the clean-up short."""
    for name in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(name, lambda *_: None)
    raise KeyboardInterrupt


def _complain(message: object) -> None:
    from matrix_bisect.support.secrets import redact
    from matrix_bisect.support.text import printable

    write_or_drop(sys.stderr, f"bisect: error: {printable(redact(str(message)))}\n")


def main(arguments: Sequence[str] | None = None) -> int:
    if "_ARGCOMPLETE" in os.environ:
        import argcomplete

        argcomplete.autocomplete(build_parser()[0])
    # Imports and long histories make many objects and no garbage, and so does leaving.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    for name in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if name != signal.SIGHUP or signal.getsignal(name) != signal.SIG_IGN:  # as under nohup
            signal.signal(name, _interrupt)
    try:
        if (parsed := parse(sys.argv[1:] if arguments is None else arguments)) is None:
            return 0
        from .commands import dispatch

        return dispatch(parsed)
    except BisectError as error:
        _complain(error)
        return error.exit_status
    except KeyboardInterrupt:
        write_or_drop(sys.stderr, "bisect: interrupted\n")
        return 130
    except BrokenPipeError:
        silence(sys.stdout)
        return 141
    except OSError as error:
        _complain(f"the disk is full: {error}" if error.errno in (errno.ENOSPC, errno.EDQUOT) else error)
        return 3
