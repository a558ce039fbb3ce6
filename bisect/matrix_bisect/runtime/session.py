"""One run of one command: its id, its notes, and what it leaves in the history as it goes."""

from __future__ import annotations

import contextlib
import time
import uuid
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from matrix_bisect.config.project import Request
from matrix_bisect.envs.checkouts.git import why_unreadable
from matrix_bisect.model.events import Event, Listener
from matrix_bisect.model.results import Result
from matrix_bisect.store.history import History, StoredRun
from matrix_bisect.support.errors import InfraError, UsageError
from matrix_bisect.support.files import cache_folder, claim_if_empty, make_own_folder, try_lock
from matrix_bisect.support.process import kill_marked
from matrix_bisect.support.secrets import redact, redact_data, unseal
from matrix_bisect.support.serial import from_data, to_data
from matrix_bisect.support.units import now

from .input_files import check_unchanged, input_digests
from .reuse import StoredOutcomes
from .scheduler import Scheduler

R = TypeVar("R", bound=Result)
T = TypeVar("T")
RUN_LOCK = ".running"  # in the folder of a run's logs


def new_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{uuid.uuid4().hex[:4]}"


def run_lock(history: History, id: str) -> Path:
    return history.home / "logs" / id / RUN_LOCK


class Session:
    """A resumed run does the same steps again, and finds the outcomes of those that it had finished."""

    def __init__(self, request: Request, listener: Listener | None = None, resumed: StoredRun | None = None) -> None:
        self.request, self.options = request, request.options
        self.id, self.started = (resumed.id, resumed.started) if resumed else (new_id(), now())
        self.notes: dict[str, None] = {}
        self.so_far: Callable[[], Any] | None = None  # the result if it had to stop now
        self._listener, self.clock = listener, time.monotonic()
        self._stack = contextlib.ExitStack()
        with contextlib.ExitStack() as stack:
            self.history = stack.enter_context(History())
            if self.history.read_only:
                raise InfraError(f"the history in {self.history.home} is read-only; BISECT_HOME moves it")
            with contextlib.suppress(OSError):  # the first probe reports a cache that cannot be written
                claim_if_empty(cache_folder() / "uv")  # so that `bisect gc` can tell it from one of the user's
            self.logs = make_own_folder(self.history.home / "logs") / self.id
            if not stack.enter_context(try_lock(run_lock(self.history, self.id))):
                raise UsageError(f"the run {self.id} is still going")
            self.history.start_run(self.id, request.kind, self.started, request)
            stored = StoredOutcomes(self.history, self.id, self._outputs(), fresh=self.options.fresh)
            self.scheduler = Scheduler(self.id, self.options, self.history, stored, self.logs, self.emit)
            stack.callback(self.scheduler.close)
            if resumed:
                self._pick_up()
            self._stack = stack.pop_all()

    def _outputs(self) -> set[Path]:
        """Files that we write into the user's folder are no change to their tests."""
        options = self.options
        mine = [path for path in (options.json, options.markdown, options.html, options.junit, options.bundle) if path]
        known = list(dict.fromkeys([*mine, *(self.history.recall("", "outputs") or [])]))[:200]
        if mine:
            self.history.remember("", "outputs", known)
        return set(map(Path, known))

    def _pick_up(self) -> None:
        if left := kill_marked(f"{self.id}/"):
            self.note(f"{left} processes that the interrupted run had left were ended")
        self.scheduler.resume()

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._stack.close()

    def emit(self, event: Event) -> None:
        if self._listener:
            self._listener(replace(event, text=redact(event.text), label=redact(event.label)))

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes[text] = None
            self.emit(Event("note", text))

    def memo(self, name: str, kind: type[T], compute: Callable[[], T]) -> T:
        """For what may have moved by the time the run is resumed, such as HEAD."""
        if (stored := self.history.recall(self.id, name)) is not None:
            return from_data(unseal(stored[0]), kind)
        value = compute()
        self.history.remember_for_resume(self.id, name, [value])
        return value

    def perform(self, workflow: Callable[[Session], R]) -> R:
        try:
            check_unchanged(self.memo("input files", dict[str, str], lambda: input_digests(self.request)))
            result = workflow(self)
        except UsageError as error:
            if self.history.result(self.id, tests=False) is None:
                self.history.save_result(self.id, None, f"error: {error}", finished=True)
            # Without git, an end that is a commit looks like a typing mistake.
            if self.request.kind == "run" and (cause := why_unreadable(self.request.cwd)) and cause != str(error):
                raise UsageError(f"{cause}\nWithout it: {error}") from None
            raise
        except (KeyboardInterrupt, InfraError) as error:
            self.scheduler.cancel_all()
            if self.so_far is None:
                raise
            stopped = isinstance(error, KeyboardInterrupt)
            result = replace(self.so_far(), interrupted=stopped, error="" if stopped else str(error))
        return self.stamp(result)

    def stamp(self, result: R) -> R:
        notes = tuple(dict.fromkeys([*self.notes, *result.notes]))
        result = replace(result, id=self.id, started=self.started, seconds=time.monotonic() - self.clock, notes=notes)
        return from_data(redact_data(to_data(result)), type(result))

    def finish(self, result: R) -> R:
        try:
            self.history.save_result(
                self.id, result, result.summary, finished=not result.interrupted and not result.error
            )
        except InfraError as error:
            return replace(result, error=result.error or str(error))
        return result
