"""Runs the server of --serve beside a probe's command."""

from __future__ import annotations

import contextlib
import socket
import threading
import time
from collections.abc import Iterator
from concurrent import futures
from dataclasses import replace
from pathlib import Path
from typing import cast
from urllib.parse import urlsplit

import psutil

from matrix_bisect.config.command_lines import fill, fill_command
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.images.container import runner_for
from matrix_bisect.envs.jobs import Job
from matrix_bisect.failures import signature
from matrix_bisect.model.probe import Kind, Outcome, Probe, Signature
from matrix_bisect.model.reason import Reason
from matrix_bisect.support.files import cache_folder, files_folder, lock, try_lock
from matrix_bisect.support.process import Cancelled, Control, Ended, Tree
from matrix_bisect.support.text import read_tail
from matrix_bisect.support.units import format_duration

from .stage import Stage, check_interpreter

SERVER_LOG = "server.log"  # in the folder of the probe's files
_LOOPBACK = "127.0.0.1"
_SECONDS_BETWEEN_TRIES = 0.05
_SECONDS_TO_ANSWER = 10.0
_SECONDS_TO_BE_SEEN_DEAD = 0.5  # a client notices a crash before the server's process is gone
_SECONDS_TO_SHUT_DOWN = 3.0
_BYTES_QUOTED = 16 << 10


@contextlib.contextmanager
def with_a_port(probe: Probe, stage: Stage, control: Control) -> Iterator[tuple[Probe, Stage]]:
    """Lend the probe and the stage with `{port}` and BISECT_PORT filled in. No other probe gets that port meanwhile."""
    if probe.server is None:
        yield probe, stage
        return
    with _reserve_port(_fixed_port(probe.server.ready), control) as port:
        values = {"port": str(port)}
        server = replace(
            probe.server, command=fill_command(probe.server.command, values), ready=fill(probe.server.ready, values)
        )
        commands = tuple(fill_command(command, values) for command in probe.commands)
        own = {name: fill(text, values) for name, text in stage.variables.items() if name in probe.recipe.env}
        variables = stage.variables | own | {"BISECT_PORT": str(port)}
        yield replace(probe, commands=commands, server=server), replace(stage, variables=variables)


def _fixed_port(ready: str) -> int | None:
    """Return the port of a URL that names its own."""
    if not ready or "{port}" in urlsplit(ready).netloc:
        return None
    return urlsplit(ready).port


@contextlib.contextmanager
def _reserve_port(fixed: int | None, control: Control) -> Iterator[int]:
    if fixed:
        with lock(_lock_file(fixed), check=control.check):
            if _is_listening(fixed):  # it would answer in place of the server under test
                raise SetupFailed("infra", f"port {fixed} is in use; stop what listens there, or use {{port}}")
            yield fixed
        return
    while True:
        with socket.socket() as unused:
            unused.bind((_LOOPBACK, 0))
            port = unused.getsockname()[1]
        with try_lock(_lock_file(port)) as is_ours:
            if is_ours:
                try:
                    yield port
                finally:
                    _lock_file(port).unlink(missing_ok=True)
                return


def _lock_file(port: int) -> Path:
    return cache_folder() / "locks" / f"port-{port}.lock"


def _is_listening(port: int) -> bool:
    with contextlib.suppress(OSError), socket.create_connection((_LOOPBACK, port), _SECONDS_TO_ANSWER):
        return True
    return False


class RunningServer:
    """
    A probe's server, for as long as a `with` block lasts. The probe and the stage come from `with_a_port`.

    It has a supervisor of its own, which ends it even if we are killed.
    """

    def __init__(self, probe: Probe, stage: Stage, job: Job, tree: Tree) -> None:
        assert probe.server
        self._command = probe.server.command
        self._url = probe.server.ready
        self._cap = probe.timeout  # never a shortened cap, which goes by the time of the command alone
        self._stage = stage
        self._job = job
        self._tree = tree
        self._control = Control(job.control.mark)
        self._log = files_folder(job.log) / SERVER_LOG
        self._stopping = threading.Event()
        self._thread = futures.ThreadPoolExecutor(1)
        self._was_told_to_stop = False

    def __enter__(self) -> RunningServer:
        check_interpreter(self._command[0], self._stage)
        self._log.parent.mkdir(parents=True, exist_ok=True)
        self._ended = self._thread.submit(self._run)
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        if not self._job.control.cancelled.is_set():
            futures.wait([self._ended], _SECONDS_TO_SHUT_DOWN)
        self._control.cancelled.set()
        self._thread.shutdown()

    def wait_until_ready(self) -> Outcome | None:
        """Return None once the server answers. If it dies or never does, return that as the probe's outcome."""
        began = time.monotonic()
        while not self._answers():
            self._job.control.check()
            seconds = time.monotonic() - began
            if futures.wait([self._ended], _SECONDS_BETWEEN_TRIES).done:
                outcome = self._death("before it was ready")
            elif seconds > self._cap:
                failure = Signature("hang", "the server never got ready")
                outcome = Outcome("hang", f"the server was not ready after {format_duration(self._cap)}")
                outcome = replace(outcome, signature=failure)
            else:
                continue
            self._job.log.touch()
            start = self._job.log.stat().st_size
            self._quote_log()
            return replace(outcome, ran=True, seconds=seconds, cap=self._cap, output_start=start)
        return None

    def held_against(self, outcome: Outcome) -> Outcome:
        """Return the command's outcome, or else the server's failure if it died meanwhile."""
        if outcome.kind != "pass":
            futures.wait([self._ended], _SECONDS_TO_BE_SEEN_DEAD)
        has_died = self._ended.done() and self._ended.result().returncode != 0  # the command may ask it to exit
        if has_died or outcome.kind != "pass":
            self._quote_log()
        if not has_died:
            return outcome
        death = self._death("while the command ran")
        return replace(
            outcome, kind=death.kind, reason=death.reason, signature=death.signature, returncode=death.returncode
        )

    def _run(self) -> Ended:
        stage = self._stage
        variables = {"PYTHONFAULTHANDLER": "1", "PYTHONUNBUFFERED": "1", **stage.variables, "PWD": str(stage.cwd)}
        with contextlib.suppress(Cancelled):
            return runner_for(stage.container)(
                self._command,
                cwd=stage.cwd,
                env=variables,
                log=self._log,
                cap=float("inf"),
                control=self._control,
                watch=self._stop_if_asked,
                tree=self._tree,
            )
        return Ended(None)

    def _stop_if_asked(self, root: psutil.Process, is_last_call: bool) -> None:
        """Send SIGTERM once, so that the server can write its last files and give back its shared memory."""
        if not self._stopping.is_set() or self._was_told_to_stop:
            return
        self._was_told_to_stop = True
        for child in root.children(recursive=True):
            with contextlib.suppress(psutil.Error):
                child.terminate()

    def _answers(self) -> bool:
        if not self._url:
            return _is_listening(int(self._stage.variables["BISECT_PORT"]))
        import requests  # only now, as it is slow to import

        with contextlib.suppress(requests.RequestException), requests.Session() as session:
            session.trust_env = False  # no proxy, and no credentials from .netrc
            with session.get(self._url, timeout=_SECONDS_TO_ANSWER, allow_redirects=False, stream=True) as reply:
                return reply.ok
        return False

    def _death(self, when: str) -> Outcome:
        """Return the outcome of a server that has ended by itself."""
        ended = self._ended.result()
        if ended.unstarted:
            reason = f"the server could not be started: {ended.unstarted}"
            raise SetupFailed("unbuildable", reason, code=Reason.NOT_STARTED)
        output = read_tail(self._log)
        if "address already in use" in output.lower():  # the server's words, or the system's
            raise SetupFailed("infra", "the server's port was in use; give it {port} or $BISECT_PORT")
        if ended.returncode:
            failure = signature.of_output(ended.returncode, ended.stderr, output)
        else:
            failure = Signature("fail", "it exited with 0, and must stay in the foreground")
        reason = f"the server ended {when}: {failure.text}"
        return Outcome(cast(Kind, failure.kind), reason, signature=failure, returncode=ended.returncode)

    def _quote_log(self) -> None:
        """Add the end of the server's log to the probe's, where --match and the reports find it."""
        with self._job.log.open("a", errors="replace") as log:
            log.write(f"\n[the end of the server's log]\n{read_tail(self._log, _BYTES_QUOTED)}")
