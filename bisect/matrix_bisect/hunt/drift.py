"""Notices that something outside the search has changed while it ran: the machine broke, or a service was mended."""

from __future__ import annotations

from dataclasses import dataclass

from matrix_bisect.model.probe import Judgement
from matrix_bisect.search.boundary import retries_at_bad_end
from matrix_bisect.support.units import count

from .evidence import Evidence
from .trials import ProbeRequest, Trial

# How many equal results in a row are suspicious, if one is at a candidate that gave another result before.
_SUSPICIOUS = 6
_SUSPICIOUS_WHEN_FLAKY = 40
_UNTESTABLE_IN_A_ROW = 8
# How often an end must then show the same before the change is certain.
_FAILURES_AT_THE_GOOD_END = 8
_UNTESTABLE_AT_THE_GOOD_END = 2
_MOST_RECHECKS = 4
_MOST_CLEAN_TRIES = 3


@dataclass(frozen=True)
class Drift:
    """A change outside the search."""

    reason: str
    trials: list[Trial]  # those that may have been made after the change


def look_for_drift(evidence: Evidence, *, is_stuck: bool = False) -> Drift | ProbeRequest | None:
    """
    Return the change if it is certain, a run of an end if there may be one, or else None.

    `is_stuck` says that untestable candidates are about to end the search.
    """
    runs = [trial for trial in evidence.trials if trial in evidence.counted and trial.origin == "run"]
    if not runs or evidence.judge.takes_measurements or evidence.problem.graph.size < 2:
        return None
    streak = _Streak(evidence, runs)
    if not streak.is_suspicious(is_stuck=is_stuck):
        return None
    if len(streak.at_end) >= streak.runs_to_be_sure:
        return Drift(streak.explain(), streak.trials)
    # A stale build looks just the same, so a clean run comes first.
    only_took_shortcuts = all(trial.shortcuts for trial in streak.at_end)
    wants_clean = only_took_shortcuts and len(streak.at_end) < _MOST_CLEAN_TRIES
    return evidence.request(streak.end, full_cap=True, clean=wants_clean)


class _Streak:
    """The last runs, as far back as they have one judgement, and the end that should have another."""

    def __init__(self, evidence: Evidence, runs: list[Trial]) -> None:
        self._problem = evidence.problem
        judgements = [evidence.counted[trial].judgement for trial in runs]
        self._judgement = judgements[-1]
        start = len(runs)
        while start and judgements[start - 1] == self._judgement:
            start -= 1
        self.trials = runs[start:]
        self._earlier = [(runs[at].node, judgements[at]) for at in range(start)]

        self.end = self._problem.good
        self._claim: Judgement = "good"
        if self._judgement == "good":
            self.end = self._problem.bad
            self._claim = "bad"
        self.at_end = [trial for trial in self.trials if trial.node == self.end]

    @property
    def runs_to_be_sure(self) -> int:
        """How often the end must join the streak."""
        if self._judgement == "untestable":
            return _UNTESTABLE_AT_THE_GOOD_END
        retries = retries_at_bad_end(self._problem.confidence, self._problem.deterministic)
        if self._judgement == "bad":
            return min(retries, _FAILURES_AT_THE_GOOD_END)
        return retries

    def is_suspicious(self, *, is_stuck: bool) -> bool:
        """Return whether the streak is reason enough to run the end again."""
        if (self.end, self._claim) not in self._earlier:
            return False
        if self._judgement == "untestable":
            all_failed = all(trial.failed for trial in self.trials)
            ends_the_search = is_stuck and all_failed and len(self.trials) > 2
            rechecks = sum(node == self.end for node, _ in self._earlier)
            return (len(self.trials) >= _UNTESTABLE_IN_A_ROW or ends_the_search) and rechecks < _MOST_RECHECKS
        has_changed_somewhere = any((trial.node, self._claim) in self._earlier for trial in self.trials)
        return has_changed_somewhere and len(self.trials) >= self._suspicious_length()

    def explain(self) -> str:
        """Return what was seen, and what to do."""
        runs = count(len(self.at_end), "run")
        if self._judgement == "good":
            seen = f"The bad end failed at first, and then passed {runs} in a row"
        else:
            seen = f"The good end passed at first, and then failed {runs} in a row ({self.trials[-1].outcome.reason})"
        return (
            f"{seen}. Something outside the code changed during the search, such as the machine or a service. "
            "Run it again once that is steady."
        )

    def _suspicious_length(self) -> int:
        if self._problem.deterministic:
            return 1
        failed = {node for node, judgement in self._earlier if judgement == "bad"}
        passed = {node for node, judgement in self._earlier if judgement == "good"}
        return _SUSPICIOUS_WHEN_FLAKY if failed & passed else _SUSPICIOUS
