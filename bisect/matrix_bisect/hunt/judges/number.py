"""Judges by a number: the wall time, or one that the command prints."""

from __future__ import annotations

import math
import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from matrix_bisect.failures.output import command_output
from matrix_bisect.model.probe import Outcome, Signature

from .failure import Judged

_NUMBER = re.compile(r"[-+]?(?:\d{1,3}(?:,\d{3})+|\d+|(?=\.\d))(?:\.\d+)?(?:[eE][-+]?\d+)?")
_AT_EACH_END = 4
_MOST = 5


@dataclass
class MetricJudge:
    factor: float | None
    pattern: re.Pattern[str] | None
    threshold: float | None = None
    rising: bool = True  # whether more is worse
    noise: float = 0.0
    settled: bool = False  # deeper searches keep the threshold of the first
    ends: tuple[float, float] = (0.0, 0.0)
    _values: dict[str | None, float | None] = field(default_factory=dict)

    def value(self, outcome: Outcome) -> float | None:
        """A printed number counts whatever the exit status, as a benchmark may itself assert on it."""
        if not outcome.ran:
            return None
        if not self.pattern:
            return outcome.seconds if outcome.kind == "pass" or outcome.returncode is None else None
        if outcome.log not in self._values:
            found = list(self.pattern.finditer(command_output(outcome)))
            texts = [match[1] if self.pattern.groups else match[0] for match in found]
            numbers = [number[0] for text in texts if (number := _NUMBER.search(text or ""))]
            self._values[outcome.log] = float(numbers[-1].replace(",", "")) if numbers else None
        return self._values[outcome.log]

    def _warm(self, outcomes: Sequence[Outcome]) -> list[float]:
        """A first run also compiles bytecode and fills caches."""
        return [value for outcome in outcomes[1:] if (value := self.value(outcome)) is not None]

    def needs_more(self, outcomes: Sequence[Outcome]) -> bool:
        """At an end, before the threshold can be set."""
        wanted = 1 if self.settled else _AT_EACH_END
        return not outcomes or (self.value(outcomes[-1]) is not None and len(outcomes) < wanted)

    def calibrate(self, good: Sequence[Outcome], bad: Sequence[Outcome]) -> None:
        if self.settled:
            return
        lows, highs = self._warm(good[:_AT_EACH_END]), self._warm(bad[:_AT_EACH_END])
        if not lows or not highs:
            self.threshold = None
            return
        low, high = self.ends = statistics.median(lows), statistics.median(highs)
        self.noise = statistics.fmean(statistics.pstdev(values) for values in (lows, highs)) * 1.25
        if self.factor:
            self.rising = not self.pattern or high * self.factor > low
            self.threshold = low * self.factor if self.rising else low / self.factor
        elif abs(high - low) > 3 * self.noise:
            self.rising, self.threshold = high > low, (low + high) / 2
        else:  # the ends cannot be told apart, so nothing is bad
            self.rising, self.threshold = True, math.inf

    def observations(self, outcomes: Sequence[Outcome]) -> tuple[list[Judged], bool]:
        """Runs at one candidate, taken together until they beat the noise; and whether more are needed."""
        judged: list[Judged] = []
        values: list[float] = []
        for outcome in outcomes:
            value = self.value(outcome)
            if value is None or self.threshold is None:
                missing = "the output has no such number" if self.pattern and outcome.ran else outcome.reason
                judged.append(("untestable", missing if value is None else "the other end gave no number"))
                continue
            values.append(value)
            if (worse := self._decide(values, self.threshold)) is not None:
                judged.append(("bad" if worse else "good", self._show(statistics.median(values))))
                values = []
        return judged, bool(values) and not judged

    def _decide(self, values: Sequence[float], threshold: float) -> bool | None:
        if not self.pattern:  # a busy machine only ever adds time, so one quick run settles it
            return False if values[-1] <= threshold else True if len(values) >= 3 else None
        distance = (statistics.median(values) - threshold) * (1 if self.rising else -1)
        clear = abs(distance) > 3 * self.noise / math.sqrt(len(values)) and (len(values) > 1 or not self.noise)
        return distance > 0 if clear or len(values) >= _MOST else None

    def _show(self, value: float) -> str:
        return f"{value:.4g}" if self.pattern else f"{value:.3f} s"

    def signature(self) -> Signature:
        what = f"the number in /{self.pattern.pattern}/" if self.pattern else "the wall time"
        return Signature(
            "slow", f"{what} is {self._show(self.ends[1])}, against {self._show(self.ends[0])} at the good end"
        )
