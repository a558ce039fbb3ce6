"""One run of one command: its id, its notes, and what it leaves in the history as it goes."""

from __future__ import annotations

import contextlib
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from matrix_bisect.config.project import Request
from matrix_bisect.envs.checkouts.git import why_unreadable
from matrix_bisect.model.events import Event, Listener
from matrix_bisect.model.recipe import Command
from matrix_bisect.model.results import Result
from matrix_bisect.store.history import History, StoredRun
from matrix_bisect.support.errors import InfraError, UsageError
from matrix_bisect.support.files import cache_folder, claim_if_empty, make_own_folder, try_lock
from matrix_bisect.support.process import kill_marked
from matrix_bisect.support.secrets import redact, redact_data, unseal
from matrix_bisect.support.serial import from_data, to_data
from matrix_bisect.support.units import now

from .fingerprints import Fingerprints
from .input_files import check_unchanged, input_digests, scripts_digest
from .marks import Marks
from .reuse import StoredOutcomes
from .scheduler import Scheduler

R = TypeVar("R", bound=Result)
T = TypeVar("T")
RUN_LOCK = ".running"  # in the folder of a run's logs
_MOST_OUTPUTS = 200


def new_id() -> str:
    """Return an id for a run, such as `20260701-093000-1a2b`. Ids sort by the time at which they were made."""
    moment = time.strftime("%Y%m%d-%H%M%S", time.gmtime())
    return f"{moment}-{uuid.uuid4().hex[:4]}"


def run_lock(history: History, id: str) -> Path:
    """Return the file that is locked for as long as a run is going."""
    return history.home / "logs" / id / RUN_LOCK


class Session:
    """
    One run of one command.

    Open it, `perform` the command, and `finish` with the result. A resumed run does the same steps again, and finds
    the outcomes of those that it had finished.
    """

    def __init__(self, request: Request, listener: Listener | None = None, resumed: StoredRun | None = None) -> None:
        self.request = request
        self.options = request.options
        if resumed:
            self.id = resumed.id
            self.started = resumed.started
        else:
            self.id = new_id()
            self.started = now()
        self.clock = time.monotonic()  # when this process took the run up
        self.so_far: Callable[[], Any] | None = None  # set by the command: gives the result if it had to stop now
        self.used_sources: set[str] = set()  # each --source that a search has gone into
        self._listener = listener
        self._notes: list[str] = []
        self._subject = ""  # of the notes that are given now

        with contextlib.ExitStack() as resources:
            self.history = resources.enter_context(History())
            self.logs = self._make_folders()
            if not resources.enter_context(try_lock(run_lock(self.history, self.id))):
                raise UsageError(f"the run {self.id} is still going")
            self.history.start_run(self.id, request.kind, self.started, request)
            self.scheduler = self._make_scheduler()
            resources.callback(self.scheduler.close)
            if resumed:
                self._resume()
            self._resources = resources.pop_all()  # all went well, so they stay open

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop every probe, and let go of the run's lock and the history."""
        self._resources.close()

    @cached_property
    def marks(self) -> Marks:
        """What the user has said of the probes of a search by hand."""
        return Marks(self.history, self.id)

    def emit(self, event: Event) -> None:
        """Report progress to the listener, with secrets masked."""
        if self._listener:
            self._listener(replace(event, text=redact(event.text), label=redact(event.label)))

    def note(self, text: str) -> None:
        """Tell the user something, now and in the result. The same note is given only once."""
        if self._subject and text not in self._notes:
            text = f"{self._subject}: {text}"
        if text not in self._notes:
            self._notes.append(text)
            self.emit(Event("note", text))

    @contextlib.contextmanager
    def noting_about(self, subject: str) -> Iterator[None]:
        """Begin each note of a piece of work with its subject, as one run may do several such pieces."""
        self._subject = subject
        try:
            yield
        finally:
            self._subject = ""

    def memo(self, name: str, kind: type[T], compute: Callable[[], T]) -> T:
        """Compute a value once for the whole run. Use it for what may move before the run is resumed, such as HEAD."""
        stored = self.history.recall(self.id, name)
        if stored is not None:
            return from_data(unseal(stored[0]), kind)
        value = compute()
        self.history.remember_for_resume(self.id, name, [value])  # in a list, as the value may be None
        return value

    def check_scripts(self, commands: Iterable[Command]) -> None:
        """
        Raise UsageError if a script that these commands name has changed since the run began.

        `perform` checks the request's own command. This is for commands from elsewhere, such as a matrix file.
        """
        if self.options.by_hand:  # a script is then only the user's own way to look
            return
        current = scripts_digest(commands, self.request.cwd)
        if self.memo("scripts", str, lambda: current) != current:
            raise UsageError("a script that the command names has changed since this run began; start a new run")

    def perform(self, workflow: Callable[[Session], R]) -> R:
        """Run a command's function, and return its result. After an interrupt or a fault, that is the result so far."""
        try:
            at_the_start = self.memo("input files", dict[str, str], lambda: input_digests(self.request))
            check_unchanged(at_the_start)
            result = workflow(self)
        except UsageError as error:
            self._save_refusal(error)
            self._blame_git_if_unreadable(error)
            raise
        except (KeyboardInterrupt, InfraError) as error:
            self.scheduler.cancel_all()
            if self.so_far is None:
                raise
            if isinstance(error, KeyboardInterrupt):
                result = replace(self.so_far(), interrupted=True, error="")
            else:
                result = replace(self.so_far(), interrupted=False, error=str(error))
        return self.stamp(result)

    def stamp(self, result: R) -> R:
        """Return the result with this run's id, times and notes, and with secrets masked."""
        notes = tuple(dict.fromkeys([*self._notes, *result.notes]))
        seconds = time.monotonic() - self.clock
        result = replace(result, id=self.id, started=self.started, seconds=seconds, notes=notes)
        masked = redact_data(to_data(result))
        return from_data(masked, type(result))

    def finish(self, result: R) -> R:
        """Store the result and return it. If it cannot be stored, its `error` says so."""
        try:
            self.history.save_result(self.id, result, result.summary, finished=result.is_complete)
        except InfraError as error:
            return replace(result, error=result.error or str(error))
        return result

    def _make_folders(self) -> Path:
        """Make the folders that a run writes to. Return the path for this run's logs."""
        if self.history.read_only:
            raise InfraError(f"the history in {self.history.home} is read-only; BISECT_HOME moves it")
        with contextlib.suppress(OSError):  # the first probe reports a cache that cannot be written
            claim_if_empty(cache_folder() / "uv")  # so that `bisect gc` can tell it from one of the user's
        return make_own_folder(self.history.home / "logs") / self.id

    def _make_scheduler(self) -> Scheduler:
        fingerprints = Fingerprints(self.id, self._output_files())
        stored = StoredOutcomes(self.history, self.id, fresh=self.options.fresh)
        return Scheduler(self.id, self.options, self.history, fingerprints, stored, self.logs, self.emit)

    def _output_files(self) -> set[Path]:
        """Return the files that this run and earlier ones write. They are no change to the user's tests."""
        options = self.options
        asked_for = (options.json, options.markdown, options.html, options.junit, options.bundle)
        own = [path for path in asked_for if path]
        earlier = self.history.recall("", "outputs") or []
        latest = list(dict.fromkeys([*own, *earlier]))[:_MOST_OUTPUTS]
        if own:
            self.history.remember("", "outputs", latest)
        return {Path(path) for path in latest}

    def _resume(self) -> None:
        ended = kill_marked(f"{self.id}/")
        if ended:
            self.note(f"{ended} processes that the interrupted run had left were ended")
        self.scheduler.resume()

    def _save_refusal(self, error: UsageError) -> None:
        """Count a run that was refused as finished, unless it has a result from before it was resumed."""
        if self.history.result(self.id, tests=False) is None:
            self.history.save_result(self.id, None, f"error: {error}", finished=True)

    def _blame_git_if_unreadable(self, error: UsageError) -> None:
        """Raise a better error if git cannot read the folder, as an end that is a commit then looks like a typo."""
        if self.request.kind != "run":
            return
        cause = why_unreadable(self.request.cwd)
        if cause and cause != str(error):
            raise UsageError(f"{cause}\nWithout it: {error}") from None
