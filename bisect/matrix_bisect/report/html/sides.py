"""Which trials of a search stand for the two sides of its answer. Each trial is named by its index."""

from __future__ import annotations

from collections.abc import Sequence

from matrix_bisect.model.results import TrialSummary

Suspects = tuple[int, int]  # the first and last position that could be the culprit


def telling_trials(trials: Sequence[TrialSummary], suspects: Suspects) -> set[int]:
    """Return the nearest trial on each side of a boundary that agrees with that side, and the nearest untestable."""
    every_trial = list(range(len(trials)))
    good_side, bad_side = _sides(trials, suspects)
    if not good_side or not bad_side:  # there is no boundary, so any trial of a kind will do
        good_side = bad_side = every_trial
    telling = set()
    for judgement, side in (("good", good_side), ("bad", bad_side), ("untestable", every_trial)):
        agreeing = [at for at in side if trials[at].judgement == judgement]
        telling.update(_nearest(trials, agreeing, suspects))
    return telling


def measured_beside(trials: Sequence[TrialSummary], step: int) -> set[int]:
    """Return the nearest measurement on each side of a metric's step. After an earlier step, both may be bad."""
    telling = set()
    for side in _sides(trials, (step, step)):
        measured = [at for at in side if trials[at].readings]
        telling.update(_nearest(trials, measured, (step, step)))
    return telling


def lucky_passes(trials: Sequence[TrialSummary], culprits: Sequence[int]) -> set[int]:
    """Return the trials on the bad side of a culprit that passed, although their candidate also failed."""
    lucky: set[int] = set()
    for culprit in culprits:
        _, bad_side = _sides(trials, (culprit, culprit))
        failed = {trials[at].position for at in bad_side if trials[at].judgement == "bad"}
        lucky.update(at for at in bad_side if trials[at].judgement == "good" and trials[at].position in failed)
    return lucky


def _sides(trials: Sequence[TrialSummary], suspects: Suspects) -> tuple[list[int], list[int]]:
    """Return the trials on the good side and those on the bad side. Before a fix, the bad side is the earlier."""

    def share_of_bad(side: list[int]) -> float:
        return sum(trials[at].judgement == "bad" for at in side) / max(len(side), 1)

    first, last = suspects
    before = [at for at, trial in enumerate(trials) if trial.position < first]
    after = [at for at, trial in enumerate(trials) if trial.position >= last]
    if share_of_bad(before) > share_of_bad(after):
        return after, before
    return before, after


def _nearest(trials: Sequence[TrialSummary], among: Sequence[int], suspects: Suspects) -> list[int]:
    """Return the trial that is nearest to the boundary, if there is any. Among equals, take the latest."""
    boundary = (sum(suspects) - 1) / 2  # it lies just before the culprit
    return sorted(among, key=lambda at: (abs(trials[at].position - boundary), -at))[:1]
