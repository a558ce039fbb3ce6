"""Notices that something outside the search has changed while it ran: the machine broke, or a service was mended."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import takewhile

from matrix_bisect.model.probe import FAILURES, Judgement
from matrix_bisect.search.boundary import retries_at_bad_end
from matrix_bisect.support.units import count

from .evidence import Evidence, ProbeRequest, Trial

_SUSPICIOUS = 6  # equal results in a row, one of them at a candidate that gave another result before
_SUSPICIOUS_WHEN_FLAKY = 40
_FAILURES_AT_THE_GOOD_END = 8
_UNTESTABLE_IN_A_ROW = 8
_MOST_RECHECKS = 4


@dataclass(frozen=True)
class Drift:
    reason: str
    trials: list[Trial]  # those that may have been made after the change


def look_for_drift(evidence: Evidence, *, is_stuck: bool = False) -> Drift | ProbeRequest | None:
    """
    Return the change if it is certain, a run of an end if there may be one, or else None.
    `is_stuck` says that untestable candidates are about to end the search.
    """
    problem = evidence.problem
    runs = [trial for trial in evidence.trials if trial in evidence.counted and trial.origin == "run"]
    if not runs or evidence.metric or problem.graph.size < 2:
        return None

    def judgement(trial: Trial) -> Judgement:
        return evidence.counted[trial][0]

    now = judgement(runs[-1])
    streak = list(takewhile(lambda trial: judgement(trial) == now, reversed(runs)))
    before = {(trial.node, judgement(trial)) for trial in runs[: -len(streak)]}
    end, claimed = (problem.bad, "bad") if now == "good" else (problem.good, "good")
    if (end, claimed) not in before:
        return None
    at_the_end = sum(trial.node == end for trial in streak)
    if now == "untestable":
        has_failed = all(trial.outcome.kind in FAILURES for trial in streak)
        is_long = len(streak) >= _UNTESTABLE_IN_A_ROW or (is_stuck and has_failed and len(streak) > 2)
        is_suspicious = is_long and sum(trial.node == end for trial in runs) - at_the_end < _MOST_RECHECKS
        needed = 2
    else:
        was_flaky = any((node, "good") in before for node, seen in before if seen == "bad")
        length = 1 if problem.deterministic else _SUSPICIOUS_WHEN_FLAKY if was_flaky else _SUSPICIOUS
        is_suspicious = len(streak) >= length and any((trial.node, claimed) in before for trial in streak)
        needed = retries_at_bad_end(problem.confidence, problem.deterministic)
        if now == "bad":
            needed = min(needed, _FAILURES_AT_THE_GOOD_END)
    if not is_suspicious:
        return None
    if at_the_end < needed:
        # A stale build looks just the same, so a clean run comes first.
        is_unproven = all(trial.shortcuts for trial in streak if trial.node == end)
        return ProbeRequest(end, evidence.uses_dated(end), full_cap=True, clean=is_unproven and at_the_end < 3)
    if now == "good":
        seen = f"The bad end failed at first, and then passed {count(at_the_end, 'run')} in a row"
    else:
        seen = f"The good end passed at first, and then failed {count(at_the_end, 'run')} in a row"
        seen += f" ({streak[0].outcome.reason})"
    advice = "Something outside the code changed during the search, such as the machine or a service."
    return Drift(f"{seen}. {advice} Run it again once that is steady.", streak)
