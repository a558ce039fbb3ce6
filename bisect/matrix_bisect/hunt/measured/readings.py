"""Turns the trials of a search into the runs of each metric. A run that only warmed a candidate up is left out."""

from __future__ import annotations

import statistics
from collections.abc import Sequence

from matrix_bisect.failures.signature import same_failure
from matrix_bisect.hunt.evidence import Evidence
from matrix_bisect.hunt.judges.base import Judged
from matrix_bisect.hunt.judges.number import MetricJudge
from matrix_bisect.hunt.shortcuts import Shortcuts
from matrix_bisect.hunt.trials import ProbeRequest, Trial
from matrix_bisect.model.numbers import Reading
from matrix_bisect.model.probe import Outcome
from matrix_bisect.search.steps.runs import Runs

_RUNS_TO_KNOW_THE_SPREAD = 3
_CLEAR_DEVIATIONS = 3


def is_warm(trial: Trial) -> bool:
    """Return whether a trial found compile caches that an earlier run had filled."""
    return "warm-cache" in trial.shortcuts


class MeasuredEvidence(Evidence):
    """The trials of a search for steps. Its driver labels them as good or bad, once it knows by which step."""

    judge: MetricJudge

    def _weigh_measurements(self) -> None:
        for node in self._tried_nodes():
            outcomes = self.outcomes(node)
            blanks = [Judged("untestable") for outcome in outcomes if not self._has_a_result(outcome)]
            if len(blanks) == len(outcomes) and self._needs_rescue(node, blanks):
                self.requests.append(ProbeRequest(node, fallback=True))

    @property
    def is_cold(self) -> bool:
        """Whether every run starts with empty compile caches."""
        return "warm-cache" in self.settings.avoided

    @property
    def usable(self) -> list[Trial]:
        """The trials in the set-up that counts at their node, in the order in which they ended."""
        counting = {trial for node in self._tried_nodes() for trial in self.fallbacks.trials_at(node)}
        return [trial for trial in self.trials if trial in counting and not (self.is_cold and is_warm(trial))]

    def metric_names(self) -> list[str]:
        """Return the metrics to search: those of the good end. Until it has any, a nameless one stands in."""
        if self.judge.only:
            return [self.judge.only]
        return self.names_at(self.problem.good) or [""]

    def names_at(self, node: int) -> list[str]:
        """Return the metrics that a node has given."""
        return list(dict.fromkeys(name for outcome in self.outcomes(node) for name in self.judge.readings(outcome)))

    def reading(self, trial: Trial, metric: str) -> Reading | None:
        """Return a trial's reading. A failure that the bad end does not share only hides the number."""
        reading = self.judge.reading(trial.outcome, metric)
        if reading in ("fail", "crash") and not self._fails_like_the_bad_end(trial.outcome):
            return None
        return reading

    def runs(self, metric: str) -> Runs:
        """Return the runs of one metric. Those of a proof stay apart, or a stale build would pass for noise."""
        is_clean = Shortcuts(self).is_clean
        trials = self.usable
        hasty = {trial.node for trial in trials if not is_clean(trial)}
        warm_ups = self._warm_ups(trials, metric)
        runs = []
        for trial in trials:
            reading = self.reading(trial, metric)
            if trial.node in hasty and is_clean(trial):
                continue
            if trial not in warm_ups or not isinstance(reading, float):
                runs.append((trial.node, reading))
        return Runs(runs, self.candidates.unusable)

    def numbers_at(self, node: int, metric: str) -> list[float]:
        """Return all the numbers of a node, with that of its first run."""
        readings = [self.reading(trial, metric) for trial in self.usable if trial.node == node]
        return [reading for reading in readings if isinstance(reading, float)]

    def first_run_stands_out(self, node: int, metric: str) -> bool:
        """Return whether a node's first number lies outside the spread of its later ones, or that is not known yet."""
        numbers = self.numbers_at(node, metric)
        if len(set(numbers)) < 2:
            return False
        first, *later = numbers
        if len(later) < _RUNS_TO_KNOW_THE_SPREAD:
            return True
        return abs(first - statistics.median(later)) > _CLEAR_DEVIATIONS * statistics.stdev(later)

    def _warm_ups(self, trials: Sequence[Trial], metric: str) -> set[Trial]:
        """Return the first run of each build, if first runs are unlike the others. They compile, and fill caches."""
        ends = self.problem.ends
        is_clean = Shortcuts(self).is_clean
        firsts = {(trial.node, is_clean(trial)): trial for trial in reversed(trials)}
        if not any(self.first_run_stands_out(end, metric) for end in ends):
            # The ends may only have been warmed up by an earlier search.
            is_noisy = any(len(set(self.numbers_at(end, metric))) > 1 for end in ends)
            return {trial for trial in firsts.values() if is_noisy and trial.outcome.cold}
        with_caches = {trial.node for trial in trials if is_warm(trial)}
        return {*firsts.values(), *(trial for trial in trials if trial.node in with_caches and not is_warm(trial))}

    def _has_a_result(self, outcome: Outcome) -> bool:
        return bool(self.judge.readings(outcome)) or outcome.kind == "hang" or self._fails_like_the_bad_end(outcome)

    def _fails_like_the_bad_end(self, outcome: Outcome) -> bool:
        for other in self.outcomes(self.problem.bad):
            if other.kind != outcome.kind or not other.ran or other.kind == "pass":
                continue
            if not (outcome.signature and other.signature) or same_failure(outcome.signature, other.signature):
                return True
        return False
