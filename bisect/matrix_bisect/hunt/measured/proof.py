"""Holds a step against runs that took no shortcut, as `hunt.proof` does for a failure."""

from __future__ import annotations

import statistics

from matrix_bisect.hunt.shortcuts import Misled, Shortcuts
from matrix_bisect.hunt.trials import ProbeRequest
from matrix_bisect.model.numbers import Reading
from matrix_bisect.model.probe import Shortcut
from matrix_bisect.search.steps.question import Change
from matrix_bisect.search.steps.runs import Runs

from .readings import MeasuredEvidence

# The clean runs on each side that may confirm a claim, and those after which it counts as contradicted.
_RUNS_OF_AN_EXACT_NUMBER = (1, 2)
_RUNS_OF_A_NOISY_NUMBER = (3, 7)
_CLEAR_DEVIATIONS = 3
_STALE_DEVIATIONS = 12


def prove(evidence: MeasuredEvidence, metric: str, runs: Runs, change: Change | None) -> Misled | list[ProbeRequest]:
    """
    Return the clean run that a change still needs, if any, or the shortcuts that clean runs have contradicted.

    Without a change, the claim is that the two ends are alike.
    """
    shortcuts = Shortcuts(evidence)
    sides = (change.previous, change.node) if change else evidence.problem.ends
    trials = [trial for trial in evidence.usable if trial.node in sides]
    taken: set[Shortcut] = set().union(*(trial.shortcuts & shortcuts.forbidden for trial in trials))
    if not taken:
        return []

    clean: dict[int, list[Reading | None]] = {node: [] for node in sides}
    for trial in filter(shortcuts.is_clean, trials):
        clean[trial.node].append(evidence.reading(trial, metric))
    least_run = min(sides, key=lambda node: len(clean[node]))
    to_agree, to_disagree = _RUNS_OF_AN_EXACT_NUMBER if runs.levels.is_exact else _RUNS_OF_A_NOISY_NUMBER
    if len(clean[least_run]) >= to_agree:
        before, after = (_typical(clean[node]) for node in sides)
        if _shows(change, before, after) if change else _are_alike(runs, before, after):
            return []
        if len(clean[least_run]) >= to_disagree:
            return Misled(sides[-1], frozenset(taken))
    return [evidence.request(least_run, clean=True)]


def stale_build(evidence: MeasuredEvidence, runs: Runs) -> Misled | None:
    """
    Return a candidate whose incremental builds gave the numbers of different commits, if there is one.

    A stale build gives the number of whatever was built before it. Taken for noise, that would use up the budget.
    """
    ends = [runs.numbers_at(end) for end in evidence.problem.ends]
    if "incremental-build" not in Shortcuts(evidence).forbidden or min(map(len, ends)) < 2:
        return None
    noise = max(map(statistics.stdev, ends))
    low, high = sorted(map(statistics.median, ends))
    for node in {trial.node for trial in evidence.usable if "incremental-build" in trial.shortcuts}:
        # An outlier seldom lands between the ends.
        margin = _CLEAR_DEVIATIONS * noise
        numbers = [number for number in runs.numbers_at(node) if low - margin <= number <= high + margin]
        if numbers and max(numbers) - min(numbers) > max(_STALE_DEVIATIONS * noise, (high - low) / 2):
            return Misled(node, frozenset({"incremental-build"}))
    return None


def _are_alike(runs: Runs, one: Reading | None, other: Reading | None) -> bool:
    if not (isinstance(one, float) and isinstance(other, float)):
        return False
    noise = runs.levels.noise * (abs(one) if runs.is_relative else 1)
    return abs(other - one) <= _CLEAR_DEVIATIONS * noise


def _typical(readings: list[Reading | None]) -> Reading | None:
    numbers = [reading for reading in readings if isinstance(reading, float)]
    if 2 * len(numbers) > len(readings):
        return statistics.median(numbers)
    return statistics.mode(reading for reading in readings if not isinstance(reading, float))


def _shows(change: Change, before: Reading | None, after: Reading | None) -> bool:
    """Return whether two readings show at least half of a change. A clean build may add the same to both."""
    if isinstance(change.before, str):
        return isinstance(before, str) and isinstance(after, float)
    if isinstance(change.after, str):
        return isinstance(before, float) and isinstance(after, str)
    if not (isinstance(before, float) and isinstance(after, float)):
        return False
    return (after - before) / (change.after - change.before) > 1 / 2
