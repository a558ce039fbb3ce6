"""Keeps a list of the probes that would go on if we were killed, so that a resumed run can pick them up."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import dataclass

from matrix_bisect.store.history import History
from matrix_bisect.support.secrets import unseal
from matrix_bisect.support.serial import from_data

_FACT = "probes under way"  # the name under which the history keeps the list


@dataclass(frozen=True)
class Started:
    """A probe that an executor has been given."""

    number: int  # of its log
    step: str
    label: str
    candidate: str
    fingerprint: str | None


class UnderWay:
    """The probes of one run that have started, and whose outcomes are not stored yet."""

    def __init__(self, history: History, run_id: str) -> None:
        self._history = history
        self._run_id = run_id
        self._started: dict[int, Started] = {}  # by number
        self._left: list[Started] = []  # those of a killed run that nobody has asked for yet
        self._lock = threading.Lock()

    def add(self, started: Started) -> None:
        """Record that a probe starts."""
        with self._lock:
            self._started[started.number] = started
            self._save()

    def remove(self, number: int) -> None:
        """Record that a probe has ended."""
        with self._lock:
            del self._started[number]
            self._save()

    def resume(self, is_stored: Callable[[int], bool]) -> list[int]:
        """Read what a killed run left, and return the numbers. It may have stored an outcome at its last moment."""
        listed = from_data(unseal(self._history.recall(self._run_id, _FACT) or []), list[Started])
        self._left = [started for started in listed if not is_stored(started.number)]
        self._started = {started.number: started for started in self._left}
        return list(self._started)

    def left(self, step: str) -> list[Started]:
        """Return the probes that a killed run left in a step."""
        return [started for started in self._left if started.step == step]

    def take(self, step: str, label: str) -> Started | None:
        """Hand over one probe that a killed run left, if it left one with this label."""
        for at, started in enumerate(self._left):
            if (started.step, started.label) == (step, label):
                return self._left.pop(at)
        return None

    def _save(self) -> None:
        self._history.remember_for_resume(self._run_id, _FACT, list(self._started.values()))
