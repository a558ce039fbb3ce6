"""
Lets a job that has run its probe take the next one, so that short probes do not each wait in the queue.

A young job leaves a spare folder beside its report, and waits there for a few seconds. The driver either writes the
name of another job folder into it, or removes it. Whether the job then has the order is never in doubt: it takes the
order, or the driver withdraws it, and only one of them can succeed.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence

from .folder import JobFolder

OLDEST_AGE = 180.0  # in seconds; it is less than what `flags.py` adds to a cap, so the next probe has all of its time
_SECONDS_IDLE = 10.0
_SECONDS_TO_TAKE_AN_ORDER = 3.0
_SECONDS_BETWEEN_LOOKS = 0.05


def wait_for_a_successor(spare: JobFolder, stopped: threading.Event) -> JobFolder | None:
    """On the node, return the folder with the job's next order. Return None if the job is to end."""
    deadline = time.monotonic() + _SECONDS_IDLE
    try:
        while spare.path.exists() and time.monotonic() < deadline and not stopped.is_set():
            if successor := spare.successor:
                return successor
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        return None
    finally:
        spare.remove()


def hand_over(folder: JobFolder, spare: JobFolder) -> bool:
    """On the driver, have a spare job take the order in a folder. If it does not, withdraw that and return False."""
    folder.id = spare.id
    spare.successor = folder
    deadline = time.monotonic() + _SECONDS_TO_TAKE_AN_ORDER
    while folder.id and folder.has_order and time.monotonic() < deadline:  # without an id, the job has ended
        time.sleep(_SECONDS_BETWEEN_LOOKS)
    spare.remove()
    return not folder.withdraw_order()


class SpareJobs:
    """The driver's list of the jobs that wait for another order. Many threads may use it at once."""

    def __init__(self) -> None:
        self._flags: dict[JobFolder, Sequence[str]] = {}  # those that each job was submitted with
        self._lock = threading.Lock()

    def keep(self, spare: JobFolder, flags: Sequence[str]) -> None:
        """Remember a job for the next probe that needs the same flags."""
        with self._lock:
            self._flags[spare] = flags

    def dismiss(self) -> None:
        """Let all of them end."""
        with self._lock:
            spares, self._flags = self._flags, {}
        for spare in spares:
            spare.remove()

    def take(self, flags: Sequence[str]) -> JobFolder | None:
        """Return the job that was kept last, of those with these flags. It is the likeliest to be waiting still."""
        with self._lock:
            for spare in reversed(self._flags):
                if self._flags[spare] == flags:
                    del self._flags[spare]
                    return spare
        return None
