"""Judges by a number: the wall time, or one that the command prints."""

from __future__ import annotations

import math
import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from matrix_bisect.config.options import Options
from matrix_bisect.config.parsing import parse_pattern
from matrix_bisect.failures.output import command_output
from matrix_bisect.model.probe import Outcome, Signature

from .base import Judge, Judged

# Such as 12, 1,200.5, .5 and -3e-4.
_NUMBER = re.compile(r"[-+]?(?:\d{1,3}(?:,\d{3})+|\d+|(?=\.\d))(?:\.\d+)?(?:[eE][-+]?\d+)?")
_RUNS_AT_EACH_END = 4
_MOST_RUNS = 5  # at one candidate, for one judgement
_SLOW_RUNS_TO_BE_SURE = 3
_CLEAR_DEVIATIONS = 3
_SMALL_SAMPLE_FACTOR = 1.25  # a few runs show less spread than there is


@dataclass
class MetricJudge(Judge):
    """Takes a candidate as bad if its number lies beyond a threshold, which is set from the two ends."""

    factor: float | None  # how many times worse than the good end is bad; by default, half the way to the bad end
    pattern: re.Pattern[str] | None  # finds the number in the output; None for the wall time
    threshold: float | None = None
    more_is_worse: bool = True
    noise: float = 0.0  # the standard deviation of one run
    settled: bool = False  # deeper searches keep the threshold of the first
    at_good_end: float = 0.0
    at_bad_end: float = 0.0
    _printed: dict[str | None, float | None] = field(default_factory=dict)  # by log
    takes_measurements = True

    @classmethod
    def from_options(cls, options: Options) -> MetricJudge | None:
        """Return the judge for --slower-than and --metric, if either is given."""
        if options.metric:
            return cls(options.slower_than, parse_pattern(options.metric))
        if options.slower_than:
            return cls(options.slower_than, None)
        return None

    def value(self, outcome: Outcome) -> float | None:
        """Return an outcome's number. A printed one counts at any exit status, as a benchmark may assert on it."""
        if not outcome.ran:
            return None
        if not self.pattern:
            hit_the_cap = outcome.returncode is None
            return outcome.seconds if outcome.kind == "pass" or hit_the_cap else None
        if outcome.log not in self._printed:
            self._printed[outcome.log] = _last_number(self.pattern, command_output(outcome))
        return self._printed[outcome.log]

    def needs_more(self, at_an_end: Sequence[Outcome]) -> bool:
        """Return whether an end must be measured again before the threshold can be set."""
        if not at_an_end:
            return True
        gave_a_number = self.value(at_an_end[-1]) is not None
        return gave_a_number and not self.settled and len(at_an_end) < _RUNS_AT_EACH_END

    def learn(self, good: Sequence[Outcome], bad: Sequence[Outcome]) -> None:
        """Set the threshold from the two ends."""
        if self.settled:
            return
        good_values = self._warm_values(good)
        bad_values = self._warm_values(bad)
        if not good_values or not bad_values:
            self.threshold = None
            return
        self.at_good_end = statistics.median(good_values)
        self.at_bad_end = statistics.median(bad_values)
        spreads = [statistics.pstdev(good_values), statistics.pstdev(bad_values)]
        self.noise = statistics.fmean(spreads) * _SMALL_SAMPLE_FACTOR
        self._set_threshold(self.at_good_end, self.at_bad_end)

    def settle(self, outcome: Outcome) -> None:
        """Keep the threshold for the deeper searches."""
        self.settled = True

    def judge(self, outcome: Outcome) -> Judged:
        """Judge a single run, which is seldom enough."""
        judged = self.judge_together([outcome])
        return judged[0] if judged else Judged("untestable", "one run does not settle it")

    def judge_together(self, outcomes: Sequence[Outcome]) -> list[Judged]:
        """Judge the runs at one candidate. They are taken together until they beat the noise."""
        judged = []
        values: list[float] = []
        for outcome in outcomes:
            value = self.value(outcome)
            if value is None:
                judged.append(Judged("untestable", self._why_no_number(outcome)))
                continue
            if self.threshold is None:
                judged.append(Judged("untestable", "the other end gave no number"))
                continue
            values.append(value)
            is_worse = self._is_worse(values, self.threshold)
            if is_worse is not None:
                judged.append(Judged("bad" if is_worse else "good", self._show(statistics.median(values))))
                values = []
        return judged

    def signature(self, bad: Sequence[Outcome]) -> Signature | None:
        """Return what was measured at the two ends."""
        if self.threshold is None:
            return None
        what = f"the number in /{self.pattern.pattern}/" if self.pattern else "the wall time"
        text = f"{what} is {self._show(self.at_bad_end)}, against {self._show(self.at_good_end)} at the good end"
        return Signature("slow", text)

    def _warm_values(self, outcomes: Sequence[Outcome]) -> list[float]:
        """Return the numbers at an end. The first run is left out, as it also compiles bytecode and fills caches."""
        values = [self.value(outcome) for outcome in outcomes[1:_RUNS_AT_EACH_END]]
        return [value for value in values if value is not None]

    def _set_threshold(self, good: float, bad: float) -> None:
        if self.factor:
            self.more_is_worse = not self.pattern or bad * self.factor > good
            self.threshold = good * self.factor if self.more_is_worse else good / self.factor
        elif abs(bad - good) > _CLEAR_DEVIATIONS * self.noise:
            self.more_is_worse = bad > good
            self.threshold = (good + bad) / 2
        else:  # the ends cannot be told apart, so nothing is bad
            self.more_is_worse = True
            self.threshold = math.inf

    def _is_worse(self, values: Sequence[float], threshold: float) -> bool | None:
        """Return whether these runs lie beyond the threshold, or None if that takes more of them."""
        if not self.pattern:
            # A busy machine only ever adds time, so one quick run settles it.
            if values[-1] <= threshold:
                return False
            return True if len(values) >= _SLOW_RUNS_TO_BE_SURE else None
        excess = statistics.median(values) - threshold
        if not self.more_is_worse:
            excess = -excess
        beats_the_noise = abs(excess) > _CLEAR_DEVIATIONS * self.noise / math.sqrt(len(values))
        may_be_an_outlier = len(values) == 1 and self.noise > 0
        if (beats_the_noise and not may_be_an_outlier) or len(values) >= _MOST_RUNS:
            return excess > 0
        return None

    def _why_no_number(self, outcome: Outcome) -> str:
        if self.pattern and outcome.ran:
            return "the output has no such number"
        return outcome.reason

    def _show(self, value: float) -> str:
        return f"{value:.4g}" if self.pattern else f"{value:.3f} s"


def _last_number(pattern: re.Pattern[str], output: str) -> float | None:
    """Return the number in the last match of a pattern, or in its first group if it has one."""
    group = 1 if pattern.groups else 0
    for match in reversed(list(pattern.finditer(output))):
        if number := _NUMBER.search(match[group] or ""):
            return float(number[0].replace(",", ""))
    return None
