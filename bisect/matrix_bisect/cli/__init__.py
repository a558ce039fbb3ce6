"""The `bisect` command: parse the arguments, call one command, and show its result."""

from __future__ import annotations

import atexit
import errno
import gc
import io
import os
import signal
import sys
from collections.abc import Sequence

from matrix_bisect.support.errors import BisectError, InfraError
from matrix_bisect.support.streams import silence, write_or_drop

from .parser import build_parser, parse

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# A shell reports a process that a signal ended as 128 plus the number of the signal.
_INTERRUPTED = 128 + signal.SIGINT
_PIPE_CLOSED = 128 + signal.SIGPIPE


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command line, by default that of this process, and return its exit status."""
    if arguments is None:
        arguments = sys.argv[1:]
    _complete_if_asked()
    _set_up_process()
    try:
        return _run(arguments)
    except BisectError as error:
        _complain(str(error))
        return error.exit_status
    except KeyboardInterrupt:
        write_or_drop(sys.stderr, "bisect: interrupted\n")
        return _INTERRUPTED
    except BrokenPipeError:
        silence(sys.stdout)
        return _PIPE_CLOSED
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            _complain(f"the disk is full: {error}")
        else:
            _complain(str(error))
        return InfraError.exit_status


def _run(arguments: Sequence[str]) -> int:
    parsed = parse(arguments)
    if parsed is None:
        return 0
    from .commands import dispatch  # only now, so that the help and errors of usage come quickly

    return dispatch(parsed)


def _complete_if_asked() -> None:
    """When a shell asks how a word goes on, answer it and exit."""
    if "_ARGCOMPLETE" in os.environ:
        import argcomplete

        argcomplete.autocomplete(build_parser())


def _set_up_process() -> None:
    # Imports and long histories make many objects and no garbage, and so does leaving.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)

    # A character that the terminal lacks must not end the program.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")

    for number in _STOP_SIGNALS:
        is_under_nohup = number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN
        if not is_under_nohup:
            signal.signal(number, _interrupt)


def _interrupt(*_: object) -> None:
    """Treat a signal as Ctrl-C, but only once: a second signal must not cut the clean-up short."""
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda *_: None)
    raise KeyboardInterrupt


def _complain(message: str) -> None:
    from matrix_bisect.support.secrets import redact
    from matrix_bisect.support.text import printable

    write_or_drop(sys.stderr, f"bisect: error: {printable(redact(message))}\n")
