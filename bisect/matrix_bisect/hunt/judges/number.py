"""Judges by numbers: those that the command prints, or its time and memory."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from matrix_bisect.config.options import Options
from matrix_bisect.failures.metrics import Metrics
from matrix_bisect.model.numbers import Reading
from matrix_bisect.model.probe import FAILURES, STDOUT, Outcome, Signature
from matrix_bisect.support.readings import format_reading

from .base import Judge, Judged

_MOST_RUNS = 7  # at one candidate, for one judgement
_RUNS_TO_OUTVOTE_ONE = 3  # which may be an outlier, or the first in its environment
_CLEAR_DEVIATIONS = 3
_MOST_SHOWN = 4  # metrics in a line of progress


@dataclass(frozen=True)
class Target:
    """The step that deeper searches follow."""

    metric: str
    good: Reading
    bad: Reading
    noise: float = 0.0  # the standard deviation of one run, in the metric's unit
    share: float | None = None  # of the change between the user's ends

    @property
    def more_is_worse(self) -> bool | None:
        """The direction of the step, if both its sides are numbers."""
        if isinstance(self.good, str) or isinstance(self.bad, str):
            return None
        return self.bad > self.good

    def part_shown_by(self, good: Reading | None, bad: Reading | None) -> float:
        """Return how much of the step two other readings show. On another base it may be the same sum, or factor."""
        if not (isinstance(self.good, float) and isinstance(self.bad, float)):
            return float(isinstance(bad, str))
        if not (isinstance(good, float) and isinstance(bad, float)):
            return float(isinstance(bad, str))
        as_a_sum = (bad - good) / (self.bad - self.good)
        if min(good, bad, self.good, self.bad) <= 0:
            return as_a_sum
        return max(as_a_sum, math.log(bad / good) / math.log(self.bad / self.good))

    def excess(self, reading: Reading) -> float:
        """Return how far a reading lies beyond the middle of the step. It is negative on the good side."""
        if isinstance(reading, str):
            return math.inf
        if isinstance(self.good, str) or isinstance(self.bad, str):
            return -math.inf
        middle = (self.good + self.bad) / 2
        if min(self.good, self.bad) > 0:
            middle = math.sqrt(self.good) * math.sqrt(self.bad)
        return reading - middle if self.more_is_worse else middle - reading


@dataclass
class MetricJudge(Judge):
    """
    Reads the numbers of each outcome. `hunt.measured` searches them for steps.

    Once a step is found, it is the target. Side questions, such as whether a newer release mends it, are then
    judged by which side of that step their number lies on.
    """

    metrics: Metrics
    factor: float | None = None  # how many times worse than the good end the bad end must be
    only: str | None = None  # the one metric that is searched; by default, each that differs between the ends
    target: Target | None = None
    at_the_ends: Signature | None = None  # what the first search measured
    _read: dict[str, dict[str, Reading]] = field(default_factory=dict)  # by log
    takes_measurements = True

    @classmethod
    def from_options(cls, options: Options) -> MetricJudge | None:
        """Return the judge for --metric, --measure and --slower-than, if any of them is given."""
        measures = options.measure
        if options.slower_than and not options.metrics and not measures:
            measures = ("time",)
        if not options.metrics and not measures:
            return None
        return cls(Metrics.parse(options.metrics, measures), options.slower_than)

    def afresh(self) -> MetricJudge:
        """Return a judge of the same metrics that has no target."""
        return MetricJudge(self.metrics, self.factor, self.only)

    def readings(self, outcome: Outcome) -> dict[str, Reading]:
        """Return each metric that an outcome has."""
        if not outcome.log:
            return self.metrics.read(outcome)
        if outcome.log not in self._read:
            self._read[outcome.log] = self.metrics.read(outcome)
        return self._read[outcome.log]

    def reading(self, outcome: Outcome, metric: str) -> Reading | None:
        """Return one metric of an outcome. If the command did not get as far as that, return how it ended."""
        if metric in (readings := self.readings(outcome)):
            return readings[metric]
        return outcome.kind if outcome.ran and outcome.kind in FAILURES else None

    def value(self, outcome: Outcome) -> float | None:
        """Return the target's number in an outcome. Before there is a target, return its first."""
        wanted = self.target.metric if self.target else self.only
        for metric, reading in self.readings(outcome).items():
            if wanted in (None, metric) and isinstance(reading, float):
                return reading
        return None

    def describe(self, outcome: Outcome) -> str:
        """Return an outcome's numbers, such as "latency 12.5, memory 1.2 GiB". It is empty if there are none."""
        readings = self.readings(outcome)
        texts = [f"{name} {format_reading(value, self.metrics.unit_of(name))}" for name, value in readings.items()]
        if len(texts) > _MOST_SHOWN:
            texts[_MOST_SHOWN:] = [f"and {len(texts) - _MOST_SHOWN} more"]
        return ", ".join(texts)

    def why_no_number(self, outcome: Outcome) -> str:
        """Return why an outcome lacks a metric."""
        if outcome.kind != "pass":
            return outcome.reason
        if missing := [file for file in self.metrics.files if file != STDOUT and file not in outcome.outputs]:
            return f"the command did not write {missing[0]}"
        if self.metrics.patterns or self.metrics.files:
            return "the output has no such number"
        return f"its {' and '.join(self.metrics.measures)} could not be measured"

    def signature(self, bad: Sequence[Outcome]) -> Signature | None:
        """Return what was measured at the two ends."""
        return self.at_the_ends

    def judge(self, outcome: Outcome) -> Judged:
        """Judge a single run, which is seldom enough."""
        judged = self.judge_together([outcome])
        return judged[0] if judged else Judged("untestable", "one run does not settle it")

    def judge_together(self, outcomes: Sequence[Outcome]) -> list[Judged]:
        """Judge the runs at one candidate by the target. They are taken together until they beat the noise."""
        target = self.target
        judged = []
        excesses: list[float] = []
        for outcome in outcomes:
            reading = self.reading(outcome, target.metric) if target else None
            is_another_failure = target and reading in ("fail", "crash") and reading != target.bad
            if target is None or reading is None or is_another_failure:
                judged.append(Judged("untestable", self.why_no_number(outcome)))
                continue
            excesses.append(target.excess(reading))
            excess = statistics.median_low(excesses)
            beats_the_noise = abs(excess) >= _CLEAR_DEVIATIONS * target.noise / math.sqrt(len(excesses))
            may_be_an_outlier = target.noise > 0 and len(excesses) < _RUNS_TO_OUTVOTE_ONE
            if (beats_the_noise and not may_be_an_outlier) or len(excesses) >= _MOST_RUNS:
                judged.append(Judged("bad" if excess > 0 else "good", self.describe(outcome) or outcome.reason))
                excesses = []
        return judged
