"""Prepares a probe on this machine, and sends its commands to Slurm as a job."""

from __future__ import annotations

import contextlib
import os
import shlex
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from matrix_bisect.envs.jobs import Job
from matrix_bisect.executors.devices.demand import Demand
from matrix_bisect.executors.probe.planner import Plan
from matrix_bisect.executors.probe.runner import ProbeRunner
from matrix_bisect.executors.probe.stage import Stage
from matrix_bisect.model.events import Activity
from matrix_bisect.model.hardware import Device
from matrix_bisect.model.probe import Outcome, Probe
from matrix_bisect.model.recipe import Command
from matrix_bisect.support import secrets
from matrix_bisect.support.files import LOGS_IN_USE, reserve

from . import commands
from .commands import TooManyJobs
from .flags import submitted_variables
from .folder import JobFolder, Lost, Node, Order
from .following import Follower
from .queue import SECONDS_BETWEEN_LISTINGS, Queue
from .spares import SpareJobs, hand_over

_OUR_CODE = Path(__file__).parents[3]  # the folder that holds our package
# Its arguments are that folder, and the job's folder.
_WORKER = (
    "import sys; sys.path[0] = sys.argv[1]; from matrix_bisect.executors.slurm.worker import main; main(sys.argv[2])"
)


class JobLost(Exception):
    """A job said nothing about its probe, which must be prepared and run again."""

    def __init__(self, id: str, lost: Lost) -> None:
        self.id = id
        self.lost = lost


@dataclass
class Dispatch:
    """What one probe's job asks for, and afterwards where it ran."""

    demand: Demand
    cards: list[Device]
    flags: list[str]
    needs_a_new_job: bool = False
    node: Node | None = None
    seconds: float = 0.0  # from the job's submission to its report


class SlurmRunner(ProbeRunner):
    """Does all that the local executor's runner does, but for one step. Its `run` may raise JobLost."""

    def __init__(self, run_id: str, health_check: Command) -> None:
        super().__init__(health_check)
        self._run_id = run_id
        self._queue = Queue(run_id)
        self._dispatches: dict[Path, Dispatch] = {}  # by the probe's log
        self._followed: set[Follower] = set()
        self._spares = SpareJobs()

    def run_as_job(self, probe: Probe, job: Job, dispatch: Dispatch) -> Outcome:
        """Prepare a probe, and run it. The time in the queue counts as no time of its own."""
        self._dispatches[job.log] = dispatch
        try:
            outcome = self.run(probe, job, held=(), visible=())
        finally:
            del self._dispatches[job.log]
        overhead = max(0.0, dispatch.seconds - outcome.seconds)
        return replace(outcome, build_seconds=max(0.0, outcome.build_seconds - overhead))

    def run_on_stage(self, probe: Probe, plan: Plan, stage: Stage, job: Job, held: Sequence[Device]) -> Outcome:
        dispatch = self._dispatches[job.log]
        began = time.monotonic()
        job.log.touch()
        order = self._order(probe, plan, stage, job, dispatch)
        locks = [job.log.with_name(LOGS_IN_USE), *_locks_of(plan, stage)]
        folder = self._give_to_a_job(order, locks, dispatch, job)
        outcome = self.follow(folder, job, dispatch, is_picked_up=False)
        dispatch.seconds += time.monotonic() - began
        if not outcome.ran:
            return replace(outcome, point=stage.point)
        return outcome

    def follow(self, folder: JobFolder, job: Job, dispatch: Dispatch, *, is_picked_up: bool) -> Outcome:
        """Return the outcome of a job that has been submitted, by this process or by one that was killed."""
        follower = Follower(folder, self._queue, job.control)
        self._followed.add(follower)
        try:
            report = follower.wait()
        finally:
            self._followed.remove(follower)
        dispatch.node = report.node
        if report.spare:
            # A killed run may have given its job other flags. And a job of ours in the queue may need these resources.
            if is_picked_up or any(other.is_queued for other in self._followed.copy()):
                report.spare.remove()
            else:
                self._spares.keep(report.spare, dispatch.flags)
        if isinstance(report.result, Lost):
            raise JobLost(follower.id, report.result)
        return report.result

    def _order(self, probe: Probe, plan: Plan, stage: Stage, job: Job, dispatch: Dispatch) -> Order:
        changed = [name for name, value in stage.variables.items() if os.environ.get(name) != value]
        return Order(
            probe=probe,
            stage=replace(stage, lease=stage.lease and replace(stage.lease, seal={})),  # we check the seal here
            log=job.log,
            chosen=plan.chosen,
            demand=dispatch.demand,
            cards=dispatch.cards,
            health_check=self._health_check,
            secrets=secrets.learnt(),
            own_variables=frozenset([*changed, *probe.recipe.env]),
            submitted_variables=submitted_variables(),
        )

    def _give_to_a_job(self, order: Order, locks: Sequence[Path], dispatch: Dispatch, job: Job) -> JobFolder:
        """Give an order to a spare job, or else to a new one. Return the folder through which to follow it."""
        if not dispatch.needs_a_new_job and (spare := self._spares.take(dispatch.flags)):
            with self._folder_with(order, locks, job) as folder:
                if hand_over(folder, spare):
                    return folder
            folder.remove()  # the new job gets another, in case the spare one is only slow
        self._spares.dismiss()  # they may hold what the new job needs
        with self._folder_with(order, locks, job) as folder:
            folder.id = self._submit(folder, order, dispatch.flags, job)
        return folder

    @contextlib.contextmanager
    def _folder_with(self, order: Order, locks: Sequence[Path], job: Job) -> Iterator[JobFolder]:
        """Make a job's folder with an order in it. It stays, unless the block raises."""
        folder = JobFolder.create(self._run_id, job.log)
        try:
            for lock in locks:  # our own hold on them ends if we are killed, while the job goes on
                reserve(lock, folder.under_way)
            folder.leave_order(order, job.control.cap)
            yield folder
        except BaseException:
            folder.remove()  # if Slurm did take the job, that finds no order
            raise

    def _submit(self, folder: JobFolder, order: Order, flags: Sequence[str], job: Job) -> str:
        """Submit the job, and return its id. At the user's limit of jobs, wait until one of ours has ended."""
        worker = [sys.executable, "-c", _WORKER, str(_OUR_CODE), str(folder.path)]
        script = f"#!/bin/sh\nexec {shlex.join(worker)}\n"
        ours = [f"--job-name={self._queue.job_name}", f"--chdir={folder.path}", f"--output={folder.output.name}"]
        while True:
            job.control.check()
            try:
                return commands.submit(
                    [*flags, *ours, "--export=ALL", "--no-requeue"], script, order.submitted_variables
                )
            except TooManyJobs:
                job.control.report(Activity("waiting", "for Slurm to allow another job"))
                had_jobs = bool(self._followed)
                job.control.cancelled.wait(SECONDS_BETWEEN_LISTINGS)
                if not had_jobs and not self._followed:
                    raise


def _locks_of(plan: Plan, stage: Stage) -> Iterator[Path]:
    """Yield the locks that keep others from removing or changing what a stage uses."""
    folders = {plan.work.parent, Path(stage.variables["BISECT_WORK"]).parent}
    if stage.environment:
        home = Path(stage.environment.folder)
        folders.add(home if stage.lease else home.parent)
    for folder in folders:
        yield folder / "use.lock"
    for checkout in filter(None, (plan.project, plan.dependency)):
        yield checkout.slot.with_suffix(".lock")
