"""Says what a search for steps has measured, and why it has no culprit."""

from __future__ import annotations

import math
import statistics

from matrix_bisect.hunt.explanations import as_sentence
from matrix_bisect.model.numbers import Reading
from matrix_bisect.search.steps.search import StepSearch
from matrix_bisect.support.readings import format_change, format_reading
from matrix_bisect.support.units import count

from .readings import MeasuredEvidence

_ERRORS_TO_BE_SEEN = 4  # a difference of so many standard errors would hardly have been missed
_NOTABLE_RATIO = 1.5


class Words:
    """Sentences about the search of one metric."""

    def __init__(self, evidence: MeasuredEvidence, metric: str, search: StepSearch) -> None:
        self._evidence = evidence
        self._metric = metric
        self._search = search
        self._runs = search.runs
        self._good, self._bad = evidence.problem.ends
        self._unit = evidence.judge.metrics.unit_of(metric)

    def at_the_ends(self) -> str | None:
        """Return a clause such as "latency is 12, against 10 at the good end", if both ends have a reading."""
        good, bad = self._runs.reading(self._good), self._runs.reading(self._bad)
        if good is None or bad is None:
            return None
        against = f"against {self._show(good)} at the good end"
        if bad in ("hang", "crash", "fail"):
            return f"the command ends in a {'failure' if bad == 'fail' else bad}, {against} for {self._metric}"
        return f"{self._metric} is {self._show(bad)}, {against}"

    def why_the_ends_do_not_serve(self) -> str:
        """Return why there is nothing to search between the ends."""
        ends = self._search.ends
        if ends == "blank":
            return self._blank_end()
        if ends == "good-end-fails":
            return f"The good end gives no number either, but {self._runs.words[self._good]}."
        if ends == "swapped":
            return f"The bad end is the better one: {self.at_the_ends()}. Are the two swapped?"
        if ends == "too-close" or self._runs.levels.is_exact:
            return f"The bad end is not worse by enough: {self.at_the_ends()}."
        error = self._runs.levels.difference(self._good, self._bad).error
        return (
            f"The ends could not be told apart in {count(self._runs.count(self._bad), 'run')} of each: "
            f"{self.at_the_ends()}. Runs vary by {self._size(self._runs.levels.noise)}, and that noise would hide "
            f"a change of less than {self._size(_ERRORS_TO_BE_SEEN * error)}. A quieter machine, a longer benchmark "
            "or a higher --max-probes would show a smaller one."
        )

    def why_it_is_gradual(self) -> str:
        """Return what was ruled out in a creep."""
        return (
            f"Where {self._metric} creeps, no single {self._evidence.candidates.kind} moves it by as much as "
            f"{self._size(self._search.sought)}, or much more than its neighbours do."
        )

    def on_what_is_hidden(self) -> str:
        """Return a sentence if untestable candidates hide more of the change than the steps explain."""
        hidden = sum(change.share or 0 for change in self._search.changes if change.kind == "range" and change.blamed)
        if hidden <= 1 / 2:
            return ""
        return f"That is the smaller part: untestable candidates hide {hidden:.0%} of the change in {self._metric}."

    def why_it_is_unfinished(self) -> str:
        """Return a sentence on the noise, if that is what made the search long."""
        whole, noise = abs(self._search.whole), self._runs.levels.noise
        if not noise or not whole or whole > _ERRORS_TO_BE_SEEN * noise:
            return ""
        return (
            f"The noise is too great for the effect: runs vary by {self._size(noise)}, and the ends differ by "
            f"{self._size(whole)}. A quieter machine, a longer benchmark or a higher --max-probes would help."
        )

    def on_first_runs(self) -> str:
        """Return a sentence if the two ends differ in their first runs, though they are alike in later ones."""
        if not self._evidence.first_run_stands_out(self._bad, self._metric):
            return ""
        at_good_end = self._evidence.numbers_at(self._good, self._metric)
        first, *later = self._evidence.numbers_at(self._bad, self._metric)
        if not at_good_end or min(first, at_good_end[0]) <= 0:
            return ""
        beyond_both = first > _NOTABLE_RATIO * max(at_good_end[0], statistics.median(later))
        if not beyond_both:
            return ""
        return (
            f"Only the first runs differ: {format_change(at_good_end[0], first, self._unit)}. If the command keeps a "
            "cache of its own, point that into $BISECT_WORK, which is empty in each run."
        )

    def _blank_end(self) -> str:
        evidence = self._evidence
        end = self._bad if self._runs.reading(self._good) is not None else self._good
        if self._bad in evidence.candidates.unusable:
            end = self._bad
        outcomes = evidence.outcomes(end)
        why = evidence.judge.why_no_number(outcomes[-1]) if outcomes else evidence.candidates.unusable.get(end, "")
        text = as_sentence(f"the {'good' if end == self._good else 'bad'} end could not be measured: {why}")
        if outcomes and outcomes[-1].log:
            text += f" Its log: {outcomes[-1].log}"
        return text

    def _show(self, reading: Reading) -> str:
        return format_reading(reading, self._unit)

    def _size(self, scaled: float) -> str:
        """Return a difference on the scale of the levels: a percentage where that is logarithmic."""
        if self._runs.is_relative:
            return f"{format_reading(float(f'{100 * math.expm1(scaled):.2g}'))}%"
        return self._show(float(f"{scaled:.2g}"))
