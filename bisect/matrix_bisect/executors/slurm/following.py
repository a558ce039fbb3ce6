"""Follows one job until it reports, is lost, or is no longer wanted."""

from __future__ import annotations

import contextlib
import math
import time

from matrix_bisect.model.events import Activity
from matrix_bisect.model.probe import Outcome
from matrix_bisect.support.process import Control
from matrix_bisect.support.text import shorten

from . import commands
from .commands import Listed, SlurmFailed
from .folder import JobFolder, Lost, Node, Report
from .queue import Queue

# The folder is looked at less often as a job gets older: after this share of its age, within these limits.
_SHARE_OF_THE_AGE = 0.02
_SHORTEST_PAUSE = 0.1
_LONGEST_PAUSE = 2.0
_SECONDS_TO_STOP = 60.0
_SECONDS_FOR_A_LATE_FILE = 90.0  # a network's file system may show us a file long after it was written
_FORGOTTEN = Listed("")  # Slurm lists it no more
# The states of a job that did not end by its own fault, and what they mean.
_LOSSES = {
    "CANCELLED": "somebody cancelled it",
    "PREEMPTED": "it was preempted",
    "NODE_FAIL": "its node failed",
    "BOOT_FAIL": "its node did not boot",
    "COMPLETED": "it ended without a report",
    _FORGOTTEN.state: "Slurm has forgotten it",
}
_REMEDIES = {
    "OUT_OF_MEMORY": "ask for more memory, as with --slurm-flag=--mem=16G",
    "TIMEOUT": "ask for more time, as with --slurm-flag=--time=4:00:00",
}
MUST_BE_SHARED = "the nodes must see this Python, the project, BISECT_HOME and BISECT_CACHE at the same paths"


class Follower:
    """The driver's side of one job that has been submitted."""

    def __init__(self, folder: JobFolder, queue: Queue, control: Control) -> None:
        self.id = folder.id
        self._folder = folder
        self._queue = queue
        self._control = control
        self._since = time.monotonic()
        self._report_is_due = math.inf
        self._activity: Activity | None = None

    @property
    def is_queued(self) -> bool:
        """Whether the job has yet to start."""
        return self._folder.has_order

    def wait(self) -> Report:
        """Return the job's report, or one that says why it has none. Its folder is removed once it has stopped."""
        try:
            report = self._follow()
        except BaseException:
            self._stop()
            raise
        self._folder.remove()
        return report

    def _follow(self) -> Report:
        cap: float | None = math.nan  # unlike any cap, since a killed run may have left another
        while True:
            self._control.check()
            listed = self._listed()  # before the folder is read, or a job could report and end in between
            if report := self._folder.report():
                return report
            if listed and (result := self._without_a_report(listed)):
                self._cancel()  # Slurm may still mean to start it
                return Report(result, Node(self._folder.node))
            if cap != self._control.cap:
                cap = self._control.cap
                self._folder.set_cap(cap)
            self._show(listed)
            self._control.cancelled.wait(self._pause())

    def _listed(self) -> Listed | None:
        """Return what Slurm last said of the job, or None if it has not been asked since we began to follow."""
        jobs = self._queue.since(self._since)
        return None if jobs is None else jobs.get(self.id, _FORGOTTEN)

    def _without_a_report(self, listed: Listed) -> Outcome | Lost | None:
        """Return what has become of a job that has not reported, or None if it still may."""
        if listed.can_never_start:
            return Outcome("infra", f"the Slurm job {self.id} can never start: {listed.reason}")
        if not listed.has_ended and listed != _FORGOTTEN:
            return None
        may_have_reported = listed.state == "COMPLETED" or listed == _FORGOTTEN
        if may_have_reported and not self._is_overdue():
            return None
        if listed.state in _LOSSES:
            return Lost(_LOSSES[listed.state], is_the_nodes_fault=listed.state == "NODE_FAIL")
        advice = _REMEDIES.get(listed.state) or shorten(self._folder.last_output(), 300)
        if not self._folder.node:
            advice = "; ".join(filter(None, [advice, MUST_BE_SHARED]))
        return Outcome("infra", f"the Slurm job {self.id} ended as {listed.state}: {advice or 'it printed nothing'}")

    def _is_overdue(self) -> bool:
        """Return whether a report would have reached us by now. The time counts from the first call."""
        now = time.monotonic()
        self._report_is_due = min(self._report_is_due, now + _SECONDS_FOR_A_LATE_FILE)
        return now >= self._report_is_due

    def _show(self, listed: Listed | None) -> None:
        if self._folder.node:
            activity = Activity("running")
        elif listed and listed.state == "PENDING" and listed.reason != "None":
            activity = Activity("waiting", f"as Slurm job {self.id} ({listed.reason})")
        else:
            activity = Activity("waiting", f"as Slurm job {self.id}")
        if activity != self._activity:
            self._activity = activity
            self._control.report(activity)

    def _pause(self) -> float:
        age = time.monotonic() - self._since
        return min(max(_SHORTEST_PAUSE, age * _SHARE_OF_THE_AGE), _LONGEST_PAUSE)

    def _cancel(self) -> None:
        with contextlib.suppress(SlurmFailed):  # the job also stops when it finds its folder gone
            commands.cancel([self.id])

    def _stop(self) -> None:
        """Cancel the job. If it cannot be seen to stop, its folder stays, and so its checkout is lent to no other."""
        has_started = not self._folder.withdraw_order()
        self._folder.ask_to_stop()
        self._cancel()
        deadline = time.monotonic() + _SECONDS_TO_STOP
        while has_started and not self._has_stopped():
            if time.monotonic() > deadline:
                return
            time.sleep(_SHORTEST_PAUSE)
        self._folder.remove()

    def _has_stopped(self) -> bool:
        if self._folder.report():
            return True
        listed = self._listed()
        return bool(listed and (listed.has_ended or listed == _FORGOTTEN))
