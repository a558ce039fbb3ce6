"""Follows a probe that runs on a node, and copies its log to the driver as it grows."""

from __future__ import annotations

import math
import os
import time
from dataclasses import replace

from matrix_bisect.envs.jobs import Job
from matrix_bisect.model.probe import Outcome
from matrix_bisect.support.files import files_folder
from matrix_bisect.support.secrets import redact

from .agent import Agent
from .messages import DeadDevices, FilePart
from .node import Node
from .rewriting import rewrite

_SECONDS_TO_STOP = 30.0


def log_size(job: Job) -> int:
    """Return how many bytes a job's log has so far."""
    return job.log.stat().st_size if job.log.exists() else 0


class Follower:
    """The driver's side of one order, which the node has started."""

    def __init__(self, node: Node, ticket: str, job: Job) -> None:
        self._node = node
        self._ticket = ticket
        self._job = job
        self._log_start = log_size(job)
        self._received = bytearray()  # the log as the node wrote it
        self._stop_by = math.inf

    def wait(self) -> Outcome | DeadDevices:
        """Return the result once there is one. Meanwhile, pass on the job's cap and its cancelling."""
        try:
            return self._follow()
        except OSError:  # we cannot keep its log, and it must not run on without us
            self._node.call(Agent.follow, self._ticket, None, True)
            raise

    def _follow(self) -> Outcome | DeadDevices:
        control = self._job.control
        while True:
            cancelled = control.cancelled.is_set()
            update = self._node.call(Agent.follow, self._ticket, control.cap, cancelled, check=self._check_it_stops)
            result = update.result
            # An empty log is created too, if the node's outcome names one.
            if update.log or (isinstance(result, Outcome) and result.log):
                self._append(update.log)
            if update.file:
                self._write(update.file)
            for activity in update.activities:
                control.report(activity)
            if isinstance(result, Outcome):
                return self._as_on_the_driver(result)
            if result:
                return result

    def _check_it_stops(self) -> None:
        now = time.monotonic()
        if self._job.control.cancelled.is_set():
            self._stop_by = min(self._stop_by, now + _SECONDS_TO_STOP)
        if now > self._stop_by:
            raise self._node.lose("it did not stop a probe that was cancelled")

    def _append(self, log: bytes) -> None:
        self._job.log.parent.mkdir(parents=True, exist_ok=True)
        with self._job.log.open("ab") as file:
            file.write(self._as_stored(log))
        self._received += log

    def _write(self, part: FilePart) -> None:
        folder = files_folder(self._job.log)
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / os.path.basename(part.name)).open("ab" if part.offset else "wb") as file:
            file.write(part.data)

    def _as_stored(self, log: bytes | bytearray) -> bytes:
        return os.fsencode(redact(self._node.driver_paths(os.fsdecode(bytes(log)))))

    def _as_on_the_driver(self, outcome: Outcome) -> Outcome:
        # Our copy of the log has other paths in it, so the command's output begins at another byte.
        before_output = self._as_stored(self._received[: outcome.output_start])
        outcome = rewrite(outcome, self._node.driver_paths)
        return replace(outcome, output_start=self._log_start + len(before_output))
