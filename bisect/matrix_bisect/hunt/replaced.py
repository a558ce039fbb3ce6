"""
Notices a flaky failure that takes the place of the hunted one.

A candidate that fails in another way is set aside. But if that other failure is flaky too, the candidate also passes at
times, and looks good. A commit that merely rewords the failure, or uncovers it, would then look guilty. So such passes
count only if the other failure is rarer than the hunted one, or is seen beside it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from matrix_bisect.failures.signature import same_failure
from matrix_bisect.model.probe import Outcome
from matrix_bisect.search.rates import fails_less_often

from .judges.base import Judged
from .trials import Trial

_FEWEST_FAILURES = 2  # one is a glitch
_STEADY_FAILURES = 8  # so many, with no pass beside them, are taken to mean that it always fails


def passes_that_prove_nothing(counted: Mapping[Trial, Judged], confidence: float) -> dict[Trial, Judged]:
    """Return a new judgement for each pass of a candidate at which another failure may hide the hunted one."""
    passes: dict[int, list[Trial]] = defaultdict(list)
    other_failures: dict[int, list[Outcome]] = defaultdict(list)
    hunted: dict[int, int] = defaultdict(int)
    for trial, judged in counted.items():
        if judged.judgement == "bad":
            hunted[trial.node] += 1
        elif judged.judgement == "good":
            passes[trial.node].append(trial)
        elif trial.failed:
            other_failures[trial.node].append(trial.outcome)

    on_bad_side = [True] * sum(hunted.values()) + [False] * sum(len(passes[node]) for node in hunted)
    if not hunted or (all(on_bad_side) and len(on_bad_side) >= _STEADY_FAILURES):
        return {}  # one pass rules out a steady failure
    background = [outcome for node in hunted for outcome in other_failures[node]]
    suspects = [node for node in other_failures.keys() - hunted.keys() if passes[node]]
    own = {node: [one for one in other_failures[node] if not _is_among(one, background)] for node in suspects}

    hiding = []  # the failures that are known to be common somewhere
    for node in suspects:
        runs = [True] * len(own[node]) + [False] * len(passes[node])
        if len(own[node]) >= _FEWEST_FAILURES and not fails_less_often(runs, on_bad_side, confidence):
            hiding.append(own[node][0])

    judgements = {}
    for node in suspects:
        if own[node] and _is_among(own[node][0], hiding):
            reason = f"another failure comes and goes here, and may hide this one: {own[node][0].reason}"
            judgements.update(dict.fromkeys(passes[node], Judged("untestable", reason)))
    return judgements


def _is_among(outcome: Outcome, others: list[Outcome]) -> bool:
    failure = outcome.signature
    return any(failure and other.signature and same_failure(failure, other.signature) for other in others)
