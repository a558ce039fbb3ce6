"""Holds a step against runs that took no shortcut, as `hunt.proof` does for a failure."""

from __future__ import annotations

import statistics

from matrix_bisect.hunt.proof import Misled, Prover
from matrix_bisect.hunt.trials import ProbeRequest
from matrix_bisect.model.numbers import Reading
from matrix_bisect.model.probe import Shortcut
from matrix_bisect.search.steps.question import Change

from .readings import MeasuredEvidence

_RUNS_OF_A_NOISY_NUMBER = 3
_RUNS_TO_DISAGREE = 7


def prove(evidence: MeasuredEvidence, metric: str, change: Change, *, is_exact: bool) -> Misled | list[ProbeRequest]:
    """Return the clean run that a change still needs, if any, or the shortcuts that clean runs have contradicted."""
    prover = Prover(evidence)
    sides = (change.previous, change.node)
    trials = [trial for trial in evidence.usable if trial.node in sides]
    taken: set[Shortcut] = set().union(*(trial.shortcuts & prover.forbidden for trial in trials))
    if not taken:
        return []

    clean: dict[int, list[Reading | None]] = {node: [] for node in sides}
    for trial in filter(prover.is_clean, trials):
        clean[trial.node].append(evidence.reading(trial, metric))
    least_run = min(sides, key=lambda node: len(clean[node]))
    runs = len(clean[least_run])
    if runs >= (1 if is_exact else _RUNS_OF_A_NOISY_NUMBER):
        if is_most_of(change, _typical(clean[change.previous]), _typical(clean[change.node])):
            return []
        if runs >= (2 if is_exact else _RUNS_TO_DISAGREE):
            return Misled(change.node, frozenset(taken))
    return [evidence.request(least_run, clean=True)]


def _typical(readings: list[Reading | None]) -> Reading | None:
    numbers = [reading for reading in readings if isinstance(reading, float)]
    if 2 * len(numbers) > len(readings):
        return statistics.median(numbers)
    return statistics.mode(reading for reading in readings if not isinstance(reading, float))


def is_most_of(change: Change, before: Reading | None, after: Reading | None) -> bool:
    """Return whether two readings show at least half of a change. A clean build may add the same to both."""
    if isinstance(change.before, str):
        return isinstance(before, str) and isinstance(after, float)
    if isinstance(change.after, str):
        return isinstance(before, float) and isinstance(after, str)
    if not (isinstance(before, float) and isinstance(after, float)):
        return False
    return (after - before) / (change.after - change.before) > 1 / 2
