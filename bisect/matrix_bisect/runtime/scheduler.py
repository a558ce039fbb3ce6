"""Runs the probes of one session, as many at once as its executor allows, and stores each outcome."""

from __future__ import annotations

import contextlib
import itertools
import math
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent import futures
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from matrix_bisect.config.options import Options
from matrix_bisect.envs.jobs import Job
from matrix_bisect.executors.protocol import Executor, executor_class, make_executor
from matrix_bisect.model.events import Activity, ActivityKind, Event, Listener
from matrix_bisect.model.probe import SAYS_NOTHING, Outcome, Probe, ProbeStage
from matrix_bisect.store.history import History, StoredProbe
from matrix_bisect.support.errors import InfraError
from matrix_bisect.support.files import saved_files
from matrix_bisect.support.process import Control
from matrix_bisect.support.secrets import public_variables

from .fingerprints import Fingerprints
from .reuse import Obtained, StoredOutcomes
from .under_way import Started, UnderWay

# How often a stored outcome may stand in for a run, within one step.
Reuse = Literal["never", "once", "freely"]
Describe = Callable[[Outcome], str]
_SECONDS_BEFORE_RETRY = 0.5
_LONGEST_WAIT = 3600.0


@dataclass(eq=False)
class Pending:
    """A probe that has been submitted, and may not have ended yet."""

    control: Control
    future: futures.Future[StoredProbe]

    def cancel(self) -> None:
        """Ask it to stop. This does not wait."""
        self.control.cancelled.set()


class Scheduler:
    """
    Takes probes and gives their outcomes.

    Probes are grouped into steps. A resumed run goes through the same steps again, and is given the outcomes that
    each step had before.
    """

    def __init__(
        self,
        run_id: str,
        options: Options,
        history: History,
        fingerprints: Fingerprints,
        stored: StoredOutcomes,
        logs: Path,
        emit: Listener,
    ) -> None:
        self.stored = stored
        self.deadline = math.inf  # on the monotonic clock
        self._run_id = run_id
        self._options = options
        self._history = history
        self._fingerprints = fingerprints
        self._logs = logs
        self._emit = emit
        self._branch = ""
        self._step_numbers = itertools.count(1)
        self._job_numbers = itertools.count(1)
        self._pending: set[Pending] = set()
        self._before_interruption: dict[str, list[StoredProbe]] = defaultdict(list)  # by step
        self._under_way = UnderWay(history, run_id)
        self._resources = contextlib.ExitStack()

    @cached_property
    def executor(self) -> Executor:
        """The place where probes run. It starts when it is first needed."""
        executor = make_executor(self._options, self._run_id)
        return self._resources.enter_context(contextlib.closing(executor))

    @cached_property
    def _threads(self) -> futures.ThreadPoolExecutor:
        return self._resources.enter_context(futures.ThreadPoolExecutor(self.executor.slots))

    @property
    def shares_files(self) -> bool:
        """Whether probes see the files of this machine. The executor is not started to find out."""
        return executor_class(self._options).shares_files

    @property
    def out_of_time(self) -> bool:
        """Whether the deadline has passed."""
        return time.monotonic() >= self.deadline

    def close(self) -> None:
        """Stop every probe, and then the executor."""
        self.cancel_all()
        self._resources.close()

    def resume(self) -> None:
        """Take up the outcomes that this run had stored before it was interrupted."""
        self.stored.forgo_earlier_runs()
        records = self._history.probes(self._run_id)
        for row, record in records.items():
            outcome = record.outcome
            # `bisect gc` may have removed the log, which --match and --metric would read again.
            has_lost_its_log = outcome.ran and outcome.log and not Path(outcome.log).exists()
            has_lost_an_output = not all(map(Path.exists, saved_files(outcome.log, outcome.outputs).values()))
            if outcome.kind in SAYS_NOTHING or has_lost_its_log or has_lost_an_output:
                continue
            if record.origin != "shared":
                record = replace(record, origin="reused")
            self._before_interruption[record.step].append(record)
            self.stored.mark_used(record.step, row)
        stored_logs = {record.outcome.log for record in records.values()}
        taken = [int(log.stem) for log in self._logs.glob("*.log") if log.stem.isdigit()]
        taken += self._under_way.resume(lambda number: str(self._log(number)) in stored_logs)
        self._job_numbers = itertools.count(max(taken, default=0) + 1)

    def step(self, name: str, title: str = "") -> str:
        """Return a name for the next group of probes. It is the same when the run is resumed."""
        if title:
            self._emit(Event("step", title))
        return f"{self._branch}{next(self._step_numbers)}:{name}"

    def branch(self, name: str) -> None:
        """Count the steps anew under a name, so that a replay which takes another way does not get their outcomes."""
        self._branch = f"{name}/"
        self._step_numbers = itertools.count(1)

    def replayed(self, step: str) -> list[StoredProbe]:
        """Hand over all that an interrupted run had learnt in this step."""
        return self._before_interruption.pop(step, [])

    def left_running(self, step: str) -> list[Started]:
        """Return the probes that a killed run left running in this step. `submit` picks them up."""
        return self._under_way.left(step)

    def job(self) -> Job:
        """Return a log and a way to cancel, for work that is no probe."""
        return Job(self._log(next(self._job_numbers)), Control(self._run_id))

    def submit(
        self,
        probe: Probe,
        label: str,
        step: str,
        *,
        reuse: Reuse = "never",
        cap: float | None = None,
        ahead: Sequence[Probe] = (),
        describe: Describe = lambda _: "",
    ) -> Pending:
        """
        Start a probe, or queue it. The probes in `ahead` are prepared while this one runs.

        `describe` gives the numbers of its outcome, for its line of progress.
        """
        control = Control(self._run_id, cap=cap)
        if earlier := self._take_replayed(step, label):
            replayed = Pending(control, futures.Future())
            replayed.future.set_result(earlier)
            return replayed

        left = self._under_way.take(step, label)
        number = left.number if left else next(self._job_numbers)
        log = self._log(number)
        last_activity: ActivityKind = "running" if probe.stage == "run" else "building"

        def report(activity: Activity) -> None:
            self._emit(Event("activity", activity.text, label, number, activity=activity, log=str(log)))
            if ahead and activity.kind == last_activity:
                self.executor.prepare(ahead)

        control.report = report
        fingerprint = None
        if probe.stage == "run" and probe.recipe.packages:
            fingerprint = self._fingerprints.of(probe)
        if left:
            reuse = "never"
            if left.fingerprint != fingerprint:  # it began among other files or variables, so no other run may use it
                fingerprint = None
        record = StoredProbe(step, label, probe, Outcome("cancelled"))
        job = Job(log, control)
        pending = Pending(control, self._threads.submit(self._work, record, job, number, fingerprint, reuse, describe))
        self._pending.add(pending)
        pending.future.add_done_callback(lambda _: self._pending.discard(pending))
        return pending

    def wait(self, pending: Collection[Pending], timeout: float = _LONGEST_WAIT) -> list[Pending]:
        """Wait until one of them ends, or the time is up. Return those that have ended."""
        time_left = max(0.0, self.deadline - time.monotonic())
        futures.wait([one.future for one in pending], min(timeout, time_left), futures.FIRST_COMPLETED)
        return [one for one in pending if one.future.done()]

    def cancel(self, pending: Collection[Pending]) -> None:
        """Stop these probes, and wait until they have stopped."""
        for one in pending:
            one.cancel()
        futures.wait([one.future for one in pending])

    def cancel_all(self) -> None:
        """Stop every probe that has not ended."""
        self.cancel(self._pending.copy())

    def run_all(self, probes: Iterable[tuple[str, Probe]], step: str) -> list[Outcome]:
        """Run labelled probes, and return their outcomes in order. What the deadline cuts off is cancelled."""
        pending = [self.submit(probe, label, step) for label, probe in probes]
        waiting = pending
        while waiting and not self.out_of_time:
            self.wait(waiting)
            waiting = [one for one in waiting if not one.future.done()]
        self.cancel(waiting)
        return [one.future.result().outcome for one in pending]

    def run_aside(self, probe: Probe, label: str) -> Outcome:
        """Run a probe that is no point of the user's, so that the history does not keep it. The deadline holds."""
        number = next(self._job_numbers)
        job = Job(self._log(number), Control(self._run_id))
        self._emit(Event("activity", "running", label, number, activity=Activity("running"), log=str(job.log)))
        running = self._threads.submit(self._run, probe, job)
        try:
            while not running.done() and not self.out_of_time:
                futures.wait([running], min(_LONGEST_WAIT, self.deadline - time.monotonic()))
        finally:
            job.control.cancelled.set()
        outcome = running.result()
        self._emit(Event("done", outcome.reason, label, number, outcome.kind, outcome.seconds))
        return outcome

    def prepare(
        self, probes: Sequence[tuple[str, Probe]], stage: ProbeStage = "resolve", ahead: Sequence[Probe] = ()
    ) -> list[Outcome]:
        """Resolve or install labelled probes, without running anything. A fault of the machine is raised."""
        step = self.step(stage)
        pending = [self.submit(replace(probe, stage=stage), label, step, ahead=ahead) for label, probe in probes]
        return [usable(one.future.result().outcome) for one in pending]

    def _log(self, number: int) -> Path:
        return self._logs / f"{number:04}.log"

    def _take_replayed(self, step: str, label: str) -> StoredProbe | None:
        earlier = self._before_interruption[step]
        for at, record in enumerate(earlier):
            if record.label == label:
                return earlier.pop(at)
        return None

    def _work(
        self, record: StoredProbe, job: Job, number: int, fingerprint: str | None, reuse: Reuse, describe: Describe
    ) -> StoredProbe:
        """Get a probe's outcome, store it, and announce it. This runs in a thread of its own."""
        if job.control.cancelled.is_set():
            return record
        outlives_us = self.executor.outlives_us and record.probe.stage == "run"
        if outlives_us:
            self._under_way.add(Started(number, record.step, record.label, record.candidate, fingerprint))
        if fingerprint and reuse != "never":
            obtained = self._reuse_or_run(record, job, fingerprint, again=reuse == "freely")
        else:
            obtained = Obtained(self._run(record.probe, job), "run")

        # From here on the variables are only shown, and compared with stored ones.
        point = obtained.outcome.point
        outcome = replace(obtained.outcome, point=replace(point, env=public_variables(point.env)))
        record = replace(record, outcome=outcome, origin=obtained.origin)
        if outcome.kind != "cancelled":
            self._store(record, fingerprint)
        if outlives_us:
            self._under_way.remove(number)
        status, text = _status_shown(record), outcome.reason
        if status and (numbers := describe(outcome)):
            # One run is neither good nor bad, and "pass" would look like a verdict.
            status, text = "ran" if outcome.kind == "pass" else status, numbers
        self._emit(Event("done", text, record.label, number, status, outcome.seconds))
        return record

    def _reuse_or_run(self, record: StoredProbe, job: Job, fingerprint: str, *, again: bool) -> Obtained:
        """Take a stored outcome, or else run the probe. It is resolved first, as only that shows which point it is."""
        probe = record.probe
        stored_points = self.stored.points(fingerprint, record.step, again=again)
        first = self._run(replace(probe, known_points=(*probe.known_points, *stored_points)), job)
        stopped_once_resolved = first.kind == "pass" and not first.ran
        if not stopped_once_resolved or first.point.key in probe.known_points:
            return Obtained(first, "run")
        cap = min(probe.timeout, job.control.cap or probe.timeout)
        obtained = self.stored.take(fingerprint, record.step, first.point.key, cap, probe.avoid, again=again)
        if obtained is None:
            obtained = Obtained(self._run(probe, job), "run")
        # The stored outcome may be of another commit with the same files, or of another tag of one image.
        point = replace(obtained.outcome.point, revisions=first.point.revisions, image=first.point.image)
        return Obtained(replace(obtained.outcome, point=point), obtained.origin)

    def _run(self, probe: Probe, job: Job) -> Outcome:
        """Run a probe. A fault of the machine or an index often passes, so it gets a second try."""
        outcome = self.executor.run(probe, job)
        if outcome.kind == "infra" and not job.control.cancelled.wait(_SECONDS_BEFORE_RETRY):
            return self.executor.run(probe, job)
        return outcome

    def _store(self, record: StoredProbe, fingerprint: str | None) -> None:
        if not record.outcome.ran:
            fingerprint = None
        row = self._history.add_probe(self._run_id, record, fingerprint)
        if fingerprint and record.origin == "run":
            self.stored.add(fingerprint, record.step, row, record.outcome)


def _status_shown(record: StoredProbe) -> str:
    """Return the status for a line of progress. It is empty where the probe deserves no line."""
    outcome = record.outcome
    was_only_prepared = outcome.kind == "pass" and not outcome.ran
    only_lists_tests = any("--collect-only" in command for command in record.probe.commands[:1])
    if outcome.kind == "cancelled" or record.origin == "shared" or was_only_prepared or only_lists_tests:
        return ""
    if record.origin == "reused":
        return f"{outcome.kind} (stored)"
    return outcome.kind


def usable(outcome: Outcome) -> Outcome:
    """Return the outcome, unless it is a fault of the machine or an index, which is raised."""
    if outcome.kind in ("infra", "unavailable"):
        raise InfraError(outcome.reason)
    return outcome
