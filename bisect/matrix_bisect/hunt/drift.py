"""Notices that something outside the search has changed while it ran: the machine broke, or a service was mended."""

from __future__ import annotations

from dataclasses import dataclass, replace

from matrix_bisect.model.probe import Judgement
from matrix_bisect.model.results import RunStatus
from matrix_bisect.search.boundary import retries_at_bad_end
from matrix_bisect.support.units import count

from .evidence import Evidence
from .shortcuts import Shortcuts
from .trials import ProbeRequest, Trial

# How many equal results in a row are suspicious, if one is at a candidate that gave another result before.
_SUSPICIOUS = 6
_SUSPICIOUS_WHEN_FLAKY = 40
_UNTESTABLE_IN_A_ROW = 8
_UNTESTABLE_WHERE_IT_PASSED = 2
# How often an end must then show the same before the change is certain.
_FAILURES_AT_THE_GOOD_END = 8
_UNTESTABLE_AT_THE_GOOD_END = 4
_MOST_RECHECKS = 4


@dataclass(frozen=True)
class Drift:
    """A change outside the search."""

    reason: str
    trials: list[Trial]  # those that may have been made after the change


def look_for_drift(
    evidence: Evidence, *, ending: RunStatus | None = None, contradicted: int | None = None
) -> Drift | ProbeRequest | None:
    """
    Return the change if it is certain, a run of an end if there may be one, or else None.

    `ending` is the status with which the search is about to end. `contradicted` is a node whose clean runs
    disagree with a shortcut. A change in between would look just the same, so it is ruled out first.
    """
    has_run = any(trial.origin == "run" for trial in evidence.counted)
    if not has_run or evidence.judge.takes_measurements or evidence.problem.graph.size < 2:
        return None
    streak = _Streak(evidence)
    if not streak.is_suspicious(ending=ending, contradicted=contradicted):
        return None
    if streak.needs_more_runs_of_the_end:
        return evidence.request(streak.end, full_cap=True, clean=streak.needs_a_clean_run)
    return _unless_a_shortcut_explains_it(evidence, streak)


def _unless_a_shortcut_explains_it(evidence: Evidence, streak: _Streak) -> Drift | ProbeRequest | None:
    """Where the end took shortcuts when it behaved as claimed, see whether it still does so with those."""
    forbidden = Shortcuts(evidence).forbidden
    taken = min((trial.shortcuts & forbidden for trial in streak.as_claimed), key=len)
    since = streak.since_it_was_sure
    if any(trial.node == streak.end and trial.shortcuts >= taken for trial in streak.trials):
        return Drift(streak.explain(), streak.trials)
    if any(trial.node == streak.end for trial in since):
        return None  # those shortcuts cannot be taken again, so they may be to blame
    if "incremental-build" in taken and not since:
        other_end = next(end for end in evidence.problem.ends if end != streak.end)
        return evidence.request(other_end, full_cap=True)  # the first build of an end follows that of the other
    return replace(evidence.request(streak.end, full_cap=True), recorded="footprint" in taken)


class _Streak:
    """The last runs, as far back as they have one judgement, and the end that should have another."""

    def __init__(self, evidence: Evidence) -> None:
        self._problem = evidence.problem
        self._shortcuts = Shortcuts(evidence)
        judgements = {trial: judged.judgement for trial, judged in evidence.counted.items()}
        runs = [trial for trial in evidence.trials if trial in judgements and trial.origin == "run"]
        # An unrelated flake neither ends a streak nor begins one.
        judged = [trial for trial in runs if judgements[trial] != "untestable"]
        if set(runs[-2:]) & set(judged):
            runs = judged
        self._judgement = judgements[runs[-1]]
        start = len(runs)
        while start and judgements[runs[start - 1]] == self._judgement:
            start -= 1
        self.trials = runs[start:]
        # What another search has seen is older than any run of this one.
        earlier = [*(trial for trial in judgements if trial.origin != "run"), *runs[:start]]
        self._earlier = [(trial.node, judgements[trial]) for trial in earlier]

        self.end = self._problem.good
        self._claim: Judgement = "good"
        if self._judgement == "good":
            self.end = self._problem.bad
            self._claim = "bad"
        self.as_claimed = [trial for trial in earlier if (trial.node, judgements[trial]) == (self.end, self._claim)]
        self.at_end = [trial for trial in self.trials if trial.node == self.end]

    @property
    def _trusted_at_end(self) -> list[Trial]:
        """The runs of the end that no stale build explains."""
        if self._shortcuts.may_be_stale_at(self.end):
            return list(filter(self._shortcuts.is_clean, self.at_end))
        return self.at_end

    @property
    def needs_a_clean_run(self) -> bool:
        """Whether the next run of the end must take no shortcut."""
        return self._shortcuts.may_be_stale_at(self.end) or not any(map(self._shortcuts.is_clean, self.at_end))

    @property
    def needs_more_runs_of_the_end(self) -> bool:
        """Whether it may still be luck that the end has joined the streak."""
        return len(self._trusted_at_end) < self.runs_to_be_sure

    @property
    def since_it_was_sure(self) -> list[Trial]:
        """The runs after the one that showed the end to have changed."""
        decisive = self._trusted_at_end[self.runs_to_be_sure - 1]
        return self.trials[self.trials.index(decisive) + 1 :]

    @property
    def runs_to_be_sure(self) -> int:
        """How often the end must join the streak."""
        if self._judgement == "untestable":
            return _UNTESTABLE_AT_THE_GOOD_END
        retries = retries_at_bad_end(self._problem.confidence, self._problem.deterministic)
        if self._judgement == "bad":
            return min(retries, _FAILURES_AT_THE_GOOD_END)
        return retries

    def is_suspicious(self, *, ending: RunStatus | None, contradicted: int | None) -> bool:
        """Return whether the streak is reason enough to run the end again."""
        if not self.as_claimed:
            return False
        if any(trial.node == contradicted and trial.outcome.ran for trial in self.trials):
            return True
        if self._judgement == "untestable":
            all_failed = all(trial.failed for trial in self.trials)
            has_passed_before = any((trial.node, "good") in self._earlier for trial in self.trials)
            ends_the_search = all_failed and len(self.trials) > 2 and ending == "range"
            if all_failed and has_passed_before and len(self.trials) >= _UNTESTABLE_WHERE_IT_PASSED:
                return True
            rechecks = sum(node == self.end for node, _ in self._earlier)
            return (len(self.trials) >= _UNTESTABLE_IN_A_ROW or ends_the_search) and rechecks < _MOST_RECHECKS
        has_changed_somewhere = any((trial.node, self._claim) in self._earlier for trial in self.trials)
        is_last_chance = ending == "no-culprit" and len(self.trials) >= _SUSPICIOUS
        return has_changed_somewhere and (is_last_chance or len(self.trials) >= self._suspicious_length())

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
