"""Asks Slurm about a run's jobs, seldom and all at once, since one controller serves everybody."""

from __future__ import annotations

import contextlib
import threading
import time
from dataclasses import dataclass

from . import commands
from .commands import Listed, SlurmFailed

SECONDS_BETWEEN_LISTINGS = 10.0


@dataclass(frozen=True)
class Listing:
    """What Slurm said at one moment."""

    jobs: dict[str, Listed]
    asked: float  # on the monotonic clock


class Queue:
    """The jobs of one run, which share a name. Many threads may use it at once."""

    def __init__(self, run_id: str) -> None:
        self.job_name = f"bisect-{run_id}"
        self._latest: Listing | None = None
        self._last_asked = time.monotonic()
        self._asking = threading.Lock()

    def since(self, moment: float) -> dict[str, Listed] | None:
        """Return the jobs by id, as Slurm listed them after a moment. Return None while there is no such listing."""
        if self._asking.acquire(blocking=False):  # the other threads do not wait for a slow controller
            try:
                self._refresh()
            finally:
                self._asking.release()
        latest = self._latest
        if latest and latest.asked > moment:
            return latest.jobs
        return None

    def _refresh(self) -> None:
        now = time.monotonic()
        if now < self._last_asked + SECONDS_BETWEEN_LISTINGS:
            return
        with contextlib.suppress(SlurmFailed):  # jobs run on while the controller is down
            self._latest = Listing(commands.list_jobs("--me", f"--name={self.job_name}"), now)
        self._last_asked = time.monotonic()
