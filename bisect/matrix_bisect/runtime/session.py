"""One run of one command: its id, its probes, and what it leaves in the history as it goes."""

from __future__ import annotations

import contextlib
import itertools
import math
import time
import uuid
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent import futures
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from matrix_bisect.config.project import Request
from matrix_bisect.envs.checkouts.git import why_unreadable
from matrix_bisect.envs.uv import Job
from matrix_bisect.executors.protocol import Executor, make_executor
from matrix_bisect.model.events import Event, Listener
from matrix_bisect.model.probe import SAYS_NOTHING, Outcome, Probe
from matrix_bisect.model.results import Result
from matrix_bisect.store.history import History, StoredProbe, StoredRun
from matrix_bisect.support.errors import InfraError, UsageError
from matrix_bisect.support.files import cache_folder, claim_if_empty, make_own_folder, try_lock
from matrix_bisect.support.process import Control, kill_marked
from matrix_bisect.support.secrets import public_variables, redact, redact_data, unseal
from matrix_bisect.support.serial import from_data, to_data
from matrix_bisect.support.units import now

from .input_files import check_unchanged, input_digests
from .reuse import StoredOutcomes

R = TypeVar("R", bound=Result)
T = TypeVar("T")
RUN_LOCK = ".running"  # in the folder of a run's logs
_TRANSIENT_TRIES = 2


@dataclass(eq=False)
class Pending:
    control: Control
    future: futures.Future[StoredProbe]

    def cancel(self) -> None:
        self.control.cancelled.set()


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
        self.deadline = math.inf
        self.so_far: Callable[[], Any] | None = None  # the result if it had to stop now
        self._listener, self.clock = listener, time.monotonic()
        self._steps, self._jobs = itertools.count(1), itertools.count(1)
        self._pending: set[Pending] = set()
        self._replay: dict[str, dict[str, deque[StoredProbe]]] = defaultdict(lambda: defaultdict(deque))
        self._replay_order: dict[str, list[StoredProbe]] = defaultdict(list)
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
            self.samples = StoredOutcomes(self.history, self.id, self._outputs(), fresh=self.options.fresh)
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
        self.samples.forgo_earlier_runs()
        for row, record in self.history.probes(self.id).items():
            # `bisect gc` may have removed the log, which --match and --metric would read again.
            lost_log = record.outcome.ran and record.outcome.log and not Path(record.outcome.log).exists()
            if record.outcome.kind not in SAYS_NOTHING and not lost_log:
                record = replace(record, origin="shared" if record.origin == "shared" else "reused")
                self._replay[record.step][record.label].append(record)
                self._replay_order[record.step].append(record)
                self.samples.mark_used(record.step, row)
        taken = [int(log.stem) for log in self.logs.glob("*.log") if log.stem.isdigit()]
        self._jobs = itertools.count(max(taken, default=0) + 1)

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.cancel(self._pending.copy())
        self._stack.close()

    @cached_property
    def executor(self) -> Executor:
        return self._stack.enter_context(contextlib.closing(make_executor(self.options, self.id)))

    @cached_property
    def _pool(self) -> futures.ThreadPoolExecutor:
        return self._stack.enter_context(futures.ThreadPoolExecutor(self.executor.slots))

    def emit(self, event: Event) -> None:
        if self._listener:
            self._listener(replace(event, text=redact(event.text), label=redact(event.label)))

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes[text] = None
            self.emit(Event("note", text))

    def step(self, name: str, title: str = "") -> str:
        """A name for the next group of probes, the same when the run is resumed."""
        if title:
            self.emit(Event("step", title))
        return f"{next(self._steps)}:{name}"

    def memo(self, name: str, kind: type[T], compute: Callable[[], T]) -> T:
        """For what may have moved by the time the run is resumed, such as HEAD."""
        if (stored := self.history.recall(self.id, name)) is not None:
            return from_data(unseal(stored[0]), kind)
        value = compute()
        self.history.remember_for_resume(self.id, name, [value])
        return value

    def job(self) -> Job:
        """For work that is no probe."""
        return Job(self.logs / f"{next(self._jobs):04}.log", Control(self.id))

    def replayed(self, step: str) -> list[StoredProbe]:
        """All that an interrupted run had learnt in this step."""
        self._replay.pop(step, None)
        return self._replay_order.pop(step, [])

    def submit(
        self,
        probe: Probe,
        label: str,
        step: str,
        *,
        reuse: str = "never",
        cap: float | None = None,
        ahead: Sequence[Probe] = (),
    ) -> Pending:
        """`reuse` is "never", "once" for each stored sample, or "freely". `ahead` is built while this runs."""
        control = Control(self.id, cap=cap)
        if earlier := self._replay[step][label]:
            pending = Pending(control, futures.Future())
            pending.future.set_result(earlier.popleft())
            return pending
        number = next(self._jobs)

        def report(activity: str) -> None:
            self.emit(Event("activity", activity, label, number))
            if ahead and activity == ("running" if probe.stage == "run" else "building"):
                self.executor.prepare(ahead)

        control.report = report
        record = StoredProbe(step, label, probe, Outcome("cancelled"))
        fingerprint = self.samples.fingerprint(probe) if probe.stage == "run" and probe.recipe.packages else None
        job = Job(self.logs / f"{number:04}.log", control)
        pending = Pending(control, self._pool.submit(self._work, record, job, number, fingerprint, reuse))
        self._pending.add(pending)
        pending.future.add_done_callback(lambda _: self._pending.discard(pending))
        return pending

    def _work(self, record: StoredProbe, job: Job, number: int, fingerprint: str | None, reuse: str) -> StoredProbe:
        if job.control.cancelled.is_set():
            return record
        probe, step, again = record.probe, record.step, reuse == "freely"
        known = self.samples.points(fingerprint, step, again=again) if fingerprint and reuse != "never" else ()
        outcome, origin = self._run(replace(probe, known_points=(*probe.known_points, *known)), job), "run"
        if fingerprint and outcome.kind == "pass" and not outcome.ran and outcome.point.key not in probe.known_points:
            cap = min(probe.timeout, job.control.cap or probe.timeout)
            taken = self.samples.take(fingerprint, step, outcome.point.key, cap, again=again)
            resolved = outcome.point
            outcome, origin = taken or (self._run(probe, job), "run")
            outcome = replace(outcome, point=replace(outcome.point, revisions=resolved.revisions))
        # From here on the variables are only shown, and compared with stored ones.
        outcome = replace(outcome, point=replace(outcome.point, env=public_variables(outcome.point.env)))
        record = replace(record, outcome=outcome, origin=origin)
        if outcome.kind != "cancelled":
            row = self.history.add_probe(self.id, record, fingerprint if outcome.ran else None)
            if fingerprint and outcome.ran and origin == "run":
                self.samples.add(fingerprint, step, row, outcome)
        shown = outcome.kind != "cancelled" and origin != "shared" and (outcome.ran or outcome.kind != "pass")
        shown = shown and "--collect-only" not in probe.commands[0]
        status = outcome.kind + (" (stored)" if origin == "reused" else "") if shown else ""
        self.emit(Event("done", outcome.reason, record.label, number, status, outcome.seconds))
        return record

    def _run(self, probe: Probe, job: Job) -> Outcome:
        outcome = self.executor.run(probe, job)
        for _ in range(_TRANSIENT_TRIES - 1):
            if outcome.kind == "infra" and not job.control.cancelled.wait(0.5):
                outcome = self.executor.run(probe, job)
        return outcome

    def wait(self, pending: Collection[Pending], timeout: float | None = None) -> list[Pending]:
        """Until one of them ends, or the time is up. Returns those that have ended."""
        limit = min(math.inf if timeout is None else timeout, 3600.0, max(0.0, self.deadline - time.monotonic()))
        futures.wait([one.future for one in pending], limit, futures.FIRST_COMPLETED)
        return [one for one in pending if one.future.done()]

    def cancel(self, pending: Collection[Pending]) -> None:
        for one in pending:
            one.cancel()
        futures.wait([one.future for one in pending])

    @property
    def out_of_time(self) -> bool:
        return time.monotonic() >= self.deadline

    def run_all(self, probes: Iterable[tuple[str, Probe]], step: str) -> list[Outcome]:
        """What the deadline cuts off comes back as cancelled."""
        pending = [self.submit(probe, label, step) for label, probe in probes]
        while (waiting := [one for one in pending if not one.future.done()]) and not self.out_of_time:
            self.wait(waiting)
        self.cancel(waiting)
        return [one.future.result().outcome for one in pending]

    def prepare(
        self, probes: Sequence[tuple[str, Probe]], stage: Any = "resolve", ahead: Sequence[Probe] = ()
    ) -> list[Outcome]:
        """Resolve or install, without running anything. A fault of the machine is raised."""
        step = self.step(stage)
        pending = [self.submit(replace(probe, stage=stage), label, step, ahead=ahead) for label, probe in probes]
        return [usable(one.future.result().outcome) for one in pending]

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
            self.cancel(self._pending.copy())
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


def usable(outcome: Outcome) -> Outcome:
    if outcome.kind in ("infra", "unavailable"):
        raise InfraError(outcome.reason)
    return outcome
