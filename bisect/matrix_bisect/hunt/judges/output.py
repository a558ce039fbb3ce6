"""Judges by whether the command's output differs from the good end's."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from matrix_bisect.config.options import Options
from matrix_bisect.config.parsing import parse_pattern
from matrix_bisect.failures.signature import same_failure
from matrix_bisect.model.probe import FAILURES, Outcome, Signature
from matrix_bisect.model.results import OutputDifference
from matrix_bisect.outputs.differences import Difference, Differences, Kind, Rules
from matrix_bisect.outputs.reference import Reference, outputs_of
from matrix_bisect.outputs.symptoms import Runs, Symptom, Weight, find_symptoms
from matrix_bisect.support.units import count

from .base import End, Judge, Judged, Review

_RUNS_OF_THE_BAD_END = 3  # and one more of the good end, which runs before and after each
_TRUSTED_RUNS_OF_THE_BAD_END = 2
_RUNS_OF_A_NOISY_GOOD_END = 10
_MOST_USELESS_RUNS = 3
_SMALLEST_STEP = 1 / 4  # of the bad end's difference; a culprit that explains less is only part of a creep
_WORTH_A_REMARK = 1 / 10  # of the same
_MOST_SHOWN = 20


@dataclass
class OutputJudge(Judge):
    """Takes a run as bad if its output shows the bad end's symptom. `outputs/symptoms.py` says how that is chosen."""

    names: Sequence[str]  # of the outputs
    rules: Rules
    has_tolerance: bool = False
    match: re.Pattern[str] | None = None  # only a difference with this in it is hunted
    deterministic: bool = False
    settled: bool = False  # deeper searches keep the reference and the symptom of the first
    _reference: Reference | None = None
    _why_no_reference: str = ""
    _failures: list[Signature] = field(default_factory=list)  # those with which an end always exits
    _between: list[Outcome] = field(default_factory=list)
    _symptoms: list[Symptom] = field(default_factory=list)  # the hunted one first
    _ignored: list[Symptom] = field(default_factory=list)
    _noisy: Difference | None = None  # where the bad end differs, but the good end differs from itself too
    _bad_ends_failure: str = ""
    _knows_the_ends: bool = False
    judges_outputs = True

    @classmethod
    def from_options(cls, options: Options) -> OutputJudge | None:
        """Return the judge for --compare, if that is given."""
        if not options.compare:
            return None
        return cls(
            options.compare,
            Rules(options.rtol or 0.0, options.atol or 0.0),
            has_tolerance=options.rtol is not None or options.atol is not None,
            match=parse_pattern(options.match) if options.match else None,
            deterministic=options.deterministic,
        )

    @property
    def state(self) -> object:
        """What it has learnt."""
        return self._reference, self._why_no_reference, tuple(self._failures), tuple(self._symptoms[:1])

    def afresh(self) -> OutputJudge:
        """Return a judge that is asked the same, and has yet to see the ends."""
        return OutputJudge(self.names, self.rules, self.has_tolerance, self.match, self.deterministic)

    # Learning

    def learn_between(self, outcomes: Sequence[Outcome]) -> None:
        """Keep a run of each other candidate. They show what changes with every commit."""
        self._between = list(outcomes)

    def learn(self, good: Sequence[Outcome], bad: Sequence[Outcome]) -> None:
        """Learn what varies between runs of the good end, and where the bad end differs all the same."""
        if self.settled:
            return
        self._symptoms, self._ignored, self._noisy = [], [], None
        usable = self._usable_at_good_end(good)
        if not usable:
            self._reference = None
            self._why_no_reference = self._why_unusable(good[0]) if good else ""
            return
        if self._reference is None or self._reference.outcome is not usable[0]:
            self._reference = Reference(usable[0], self.rules)
        self._allow_for_any_order(usable)

        always_fails = all(outcome.kind != "pass" for outcome in bad)
        ends = [usable[0], *bad[:1]] if always_fails else [usable[0]]
        self._failures = [end.signature for end in ends if end.kind in FAILURES and end.signature]
        self._bad_ends_failure = bad[0].reason if bad and always_fails else ""
        if at_bad_end := self._compared(bad):
            points = (usable[0].point, bad[0].point)
            self._choose(Runs(self._compared(usable), at_bad_end, self._compared(self._between), points))
        self._knows_the_ends = self.end_to_repeat(good, bad) is None

    def end_to_repeat(self, good: Sequence[Outcome], bad: Sequence[Outcome]) -> End | None:
        """
        Return the end that must run before anything can be judged.

        The good end runs first and last. So whatever follows the clock varies there, if it varies at all.
        """
        if self.settled:
            return None
        if not good or not bad:
            return "bad" if good else "good"
        usable = len(self._usable_at_good_end(good))
        if len(good) - usable >= _MOST_USELESS_RUNS or not (good[-1].ran and bad[-1].ran):
            return None
        if not usable:
            return "good"
        bad_runs = _TRUSTED_RUNS_OF_THE_BAD_END if self.deterministic else _RUNS_OF_THE_BAD_END
        if len(bad) < bad_runs:
            return "bad" if usable > len(bad) else "good"
        may_be_noise = any(symptom.noise or not symptom.is_steady for symptom in self._symptoms[:1])
        good_runs = _RUNS_OF_A_NOISY_GOOD_END if may_be_noise else bad_runs + 1
        return "good" if usable < good_runs else None

    def settle(self, outcome: Outcome) -> None:
        """Make deeper searches hunt the same difference from the same output."""
        self.settled = bool(self._symptoms)

    def _usable_at_good_end(self, good: Sequence[Outcome]) -> list[Outcome]:
        """Return the runs that wrote every output, and passed. A linter always exits with 1, and that will do too."""
        complete = [outcome for outcome in good if set(self.names) <= outcome.outputs.keys()]
        if any(outcome.kind == "pass" for outcome in good):
            return [outcome for outcome in complete if outcome.kind == "pass"]
        return [outcome for outcome in complete if _failed_in_good_order(outcome)]

    def _why_unusable(self, outcome: Outcome) -> str:
        if outcome.kind != "pass":
            return f"the good end gave no output to compare with: {outcome.reason}"
        missing = [name for name in self.names if name not in outcome.outputs]
        return f"the good end did not write {', '.join(missing)}; a relative path starts where the command runs"

    def _allow_for_any_order(self, good: Sequence[Outcome]) -> None:
        """Sort the lines of an output before it is compared, if the good end prints them in no fixed order."""
        assert self._reference
        rules = self._reference.rules
        shuffled = {str(place[0]) for run in self._compared(good) for place, kind in run.found if kind is Kind.ORDER}
        if shuffled - rules.in_any_order:
            self._reference = Reference(good[0], replace(rules, in_any_order=rules.in_any_order | shuffled))

    def _choose(self, runs: Runs) -> None:
        for symptom in find_symptoms(runs):
            difference = symptom.difference
            if self.match:
                is_wanted = bool(self.match.search(f"{difference.lead} {difference}"))
            else:
                is_wanted = symptom.weight > Weight.NONE
            if is_wanted and (symptom.is_steady or not self.deterministic):
                self._symptoms.append(symptom)
            else:
                self._ignored.append(symptom)
        self._noisy = next(iter(runs.bad[0].found.values()), None)

    def _compared(self, outcomes: Sequence[Outcome]) -> list[Differences]:
        return [run for run in map(self._differences, outcomes) if run is not None]

    def _differences(self, outcome: Outcome) -> Differences | None:
        """Return how a run differs from the good end. One that failed, and not as an end does, has no whole output."""
        failure = outcome.signature
        fails_like_an_end = failure and any(same_failure(known, failure) for known in self._failures)
        if self._reference and outcome.ran and (outcome.kind == "pass" or fails_like_an_end):
            return self._reference.differences(outcome)
        return None

    # Judging

    def judge(self, outcome: Outcome) -> Judged:
        """Judge one outcome."""
        if self._reference is None:
            return Judged("untestable", self._why_no_reference if outcome.ran else outcome.reason)
        run = self._differences(outcome)
        if run is None:
            return Judged("untestable", outcome.reason or "the copy of its output is gone")
        if not self._symptoms:
            return Judged("good")
        judgement, difference = self._symptoms[0].judge(run, has_tolerance=self.has_tolerance)
        if judgement == "untestable":
            return Judged(judgement, f"its output differs in another way: {difference}")
        return Judged(judgement, str(difference or ""))

    def describe(self, outcome: Outcome) -> str:
        """Return what a run shows at the place that is hunted, as far as that is known yet."""
        reference, symptoms = self._reference, self._symptoms[:1]  # the search's thread may change them meanwhile
        if outcome.kind != "pass":
            return ""
        run = reference.differences(outcome) if reference and symptoms and self._knows_the_ends else None
        if run is None:
            return "to see what varies"
        judgement, difference = symptoms[0].judge(run, has_tolerance=self.has_tolerance)
        if difference is None:
            return "as at the good end"
        return f"close to the good end, at {difference}" if judgement == "good" else str(difference)

    def signature(self, bad: Sequence[Outcome]) -> Signature | None:
        """Return the difference that is hunted."""
        if not self._symptoms:
            return None
        text = f"the output differs at {self._symptoms[0].difference}"
        if self._bad_ends_failure:
            text += f", and the command fails: {self._bad_ends_failure}"
        return Signature("output", text)

    def why_bad_end_passes(self) -> str:
        """Return what the bad end's output does differ in, if anything."""
        if self._ignored:
            symptom = self._ignored[0]
            if self.match:
                return f"Its output differs at {symptom.difference}, which does not fit --match."
            if not symptom.is_steady:
                return f"Only some runs differ, at {symptom.difference}; try without --deterministic."
            return f"Its output only names its own point, at {symptom.difference}; --match would hunt that."
        if self._noisy:
            return (
                f"Its output differs at {self._noisy}, but the good end varies there too, by a like amount. "
                "For numbers, --rtol or --atol says what matters."
            )
        if self._bad_ends_failure:
            return f"Its output is the good end's, but it fails ({self._bad_ends_failure}); try without --compare."
        return "Its output is the good end's" + (", within the tolerance." if self.has_tolerance else ".")

    def review(self, good_side: Outcome, bad_side: Outcome) -> Review:
        """Say what changes across a boundary, and what of the bad end's output that leaves unexplained."""
        before, after = self._differences(good_side), self._differences(bad_side)
        if before is None or after is None or not self._symptoms:
            return Review()
        hunted = self._symptoms[0]
        whole, was, now = hunted.difference.size, hunted.size_in(before), hunted.size_in(after)
        where = hunted.difference.where
        is_number = hunted.difference.kind is Kind.NUMBER
        if is_number and not self.has_tolerance and now - was < _SMALLEST_STEP * whole:
            return Review(
                doubt=f"The output moves in many small steps at {where}, and no one change explains it. "
                "With --rtol or --atol, the search finds where it first goes beyond that."
            )

        remarks = []
        if is_number and was > max(_WORTH_A_REMARK * whole, 2 * hunted.noise):
            remarks.append(f"A smaller change came before this one, at {where}; --rtol or --atol would find it.")
        if is_number and now < (1 - _WORTH_A_REMARK) * whole - 2 * hunted.noise:
            remarks.append(f"The output changes further on the way to the bad end, at {where}.")
        changed = [symptom for symptom in self._symptoms if self._turns_bad(symptom, before, after)]
        others = [one for one in self._symptoms if one.weight > Weight.ROUNDING and one not in changed]
        if others:
            remarks.append(
                f"The ends differ in {count(len(others), 'more place')} that this does not explain, "
                f"first at {others[0].difference}; --match chooses which difference is hunted."
            )
        # Two words of one line are two places, and are shown once.
        shown: dict[tuple[str, str, str], OutputDifference] = {}
        for symptom in changed[:_MOST_SHOWN]:
            row = _for_the_report(after.found[symptom.key])
            shown.setdefault((row.where, row.good, row.bad), row)
        return Review(remark=" ".join(remarks), differences=tuple(shown.values()))

    def _turns_bad(self, symptom: Symptom, before: Differences, after: Differences) -> bool:
        was, now = (symptom.judge(run, has_tolerance=self.has_tolerance)[0] for run in (before, after))
        return was != "bad" and now == "bad"


def _failed_in_good_order(outcome: Outcome) -> bool:
    """Return whether a command exited by itself, with no exception, after it had written something."""
    has_raised = outcome.signature is not None and bool(outcome.signature.place)
    has_output = all(file.exists() and file.stat().st_size for file in outputs_of(outcome).values())
    return outcome.kind == "fail" and not has_raised and has_output


def _for_the_report(difference: Difference) -> OutputDifference:
    good, bad = difference.lines or (difference.good, difference.bad)
    size = difference.size if difference.kind is Kind.NUMBER else None
    return OutputDifference(where=difference.where, good=good, bad=bad, amount=difference.amount, relative=size)
