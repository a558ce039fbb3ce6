"""Holds the outputs of runs against those of one run of the good end."""

from __future__ import annotations

import threading
from collections import deque
from pathlib import Path

from matrix_bisect.model.probe import Outcome
from matrix_bisect.support.files import saved_files

from .compare import compare_outputs
from .differences import Differences, Rules

_MOST_SPARE_BYTES = 256 << 20


class Reference:
    """
    One run's outputs, and how each other run's differ from them. Any thread may ask.

    A run's copies are not needed once they have been compared, except to resume. So only the latest few are kept.
    """

    def __init__(self, outcome: Outcome, rules: Rules) -> None:
        self.outcome = outcome
        self.rules = rules
        self._known: dict[str | None, Differences] = {outcome.log: Differences()}  # by log
        self._spare: deque[tuple[Path, int]] = deque()  # copies that have been compared, each with its size
        self._lock = threading.Lock()

    def differences(self, outcome: Outcome) -> Differences | None:
        """Return how a run's outputs differ from the reference, or None if a copy is gone."""
        with self._lock:
            if outcome.log not in self._known:
                files = outputs_of(outcome)
                try:
                    self._known[outcome.log] = compare_outputs(outputs_of(self.outcome), files, self.rules)
                    self._spare += [(file, file.stat().st_size) for file in files.values()]
                except FileNotFoundError:
                    return None
                self._free_the_disk()
            return self._known[outcome.log]

    def _free_the_disk(self) -> None:
        while sum(size for _, size in self._spare) > _MOST_SPARE_BYTES:
            file, _ = self._spare.popleft()
            file.unlink(missing_ok=True)


def outputs_of(outcome: Outcome) -> dict[str, Path]:
    """Return the copy of each output that a run has left, by its name."""
    return saved_files(outcome.log, outcome.outputs)
