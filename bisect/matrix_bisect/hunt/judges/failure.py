"""Holds an outcome against the failure that is being hunted."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from matrix_bisect.config.matrix import matches_test
from matrix_bisect.config.options import Options
from matrix_bisect.config.parsing import parse_pattern
from matrix_bisect.failures.checks import different_checks
from matrix_bisect.failures.comparison import masked
from matrix_bisect.failures.output import command_output
from matrix_bisect.failures.rewording import Rewording, reworded
from matrix_bisect.failures.signature import common_text, noise_in, same_failure, without_echoed_source, without_noise
from matrix_bisect.failures.varying import with_what_varies
from matrix_bisect.model.probe import FAILURES, Judgement, Outcome, Signature, TestResult
from matrix_bisect.model.test_id import TestId
from matrix_bisect.support.errors import did_you_mean
from matrix_bisect.support.text import shorten

from .base import Judge, Judged, Review

# Failures are compared in pairs, so only so many are learnt from.
_MOST_FAILURES = 200
_MOST_RUNS = 30
_BYTES_OF_NOISE = 64 << 10
_MOST_SUGGESTIONS = 2000


@dataclass
class FailureJudge(Judge):
    """Takes one failure as bad. Unless it is told which, it learns it at the bad end of the first search."""

    match: re.Pattern[str] | None = None  # any failure with this in its output is bad
    any_failure: bool = False
    test: str | None = None  # only this test counts
    targets: list[Signature] = field(default_factory=list)  # the hunted failure, in each wording that was seen
    settled: bool = False  # the hunted failure has been chosen for good
    noise: frozenset[str] = frozenset()  # lines that a passing run prints too
    rewordings: frozenset[Rewording] = frozenset()  # of the hunted message, as the source shows them
    # Other failures, of which undoing a commit has shown what they mean:
    alike: tuple[Signature, ...] = ()  # they have the hunted failure's cause
    beyond: tuple[Signature, ...] = ()  # they show only once the hunted failure is gone

    @classmethod
    def from_options(cls, options: Options) -> FailureJudge:
        """Return the judge for --match, --any-failure and --test."""
        match = parse_pattern(options.match) if options.match else None
        return cls(match, options.any_failure, options.test)

    @property
    def is_ready(self) -> bool:
        """Whether it knows which failure is hunted."""
        return bool(self.targets or self.match or self.any_failure)

    @property
    def state(self) -> object:
        """What it has learnt."""
        return tuple(self.targets), self.noise, self.rewordings, self.alike, self.beyond

    @property
    def compares_signatures(self) -> bool:
        """Whether it goes by a failure that it has learnt, and not by a rule of the user's."""
        return bool(self.targets) and not self.match and not self.any_failure

    @property
    def hunted_test(self) -> str:
        """The name of the test whose failure is hunted. It is empty for a failure outside any test."""
        if self.targets and self.targets[0].test:
            return self.targets[0].test
        return self.test or ""

    def afresh(self) -> FailureJudge:
        """Return a judge with the same rules, which has yet to learn the failure."""
        return replace(self, targets=[], settled=False, alike=(), beyond=())

    def signature(self, bad: Sequence[Outcome]) -> Signature | None:
        """Return the hunted failure, in the words that all its occurrences share."""
        if not self.targets:
            return None
        occurrences = [self.targets[0]]
        for outcome in bad:
            occurrences += self.hunted(outcome)[:1]
        return replace(self.targets[0], text=common_text(occurrences))

    # Learning

    def learn(self, good: Sequence[Outcome], bad: Sequence[Outcome]) -> None:
        """Choose the failure that sets the bad end furthest apart from the good one."""
        self._learn_noise(good, bad)
        bad = bad[:_MOST_RUNS]
        if self.settled:
            self._learn_what_varies(bad)
        else:
            self.targets = self._likeliest_failure(good[:_MOST_RUNS], bad)

    def settle(self, outcome: Outcome) -> None:
        """Make deeper searches hunt the same failure, and know it as it is worded in this outcome too."""
        self.settled = bool(self.targets)
        for found in self.hunted(outcome)[:1]:
            if found not in self.targets:
                self.targets.append(found)

    def learn_meaning(self, outcomes: Sequence[Outcome], judgement: Judgement) -> None:
        """Take the failure of the first outcome as good or bad from now on. The others show what varies in it."""
        failures = _distinct_failures([self._first_failures(outcome)[:1] for outcome in outcomes[:_MOST_RUNS]])
        if judgement == "bad":
            self.alike += tuple(failures[:1])
        else:
            self.beyond += tuple(failures[:1])

    def _learn_noise(self, good: Sequence[Outcome], bad: Sequence[Outcome]) -> None:
        passing = [outcome for outcome in good if outcome.kind == "pass" and outcome.log]
        if passing and not self.noise and any(outcome.kind == "fail" for outcome in bad):
            self.noise = frozenset(noise_in(command_output(passing[0], _BYTES_OF_NOISE)))

    def _likeliest_failure(self, good: Sequence[Outcome], bad: Sequence[Outcome]) -> list[Signature]:
        """Return the failure to hunt, in a list that is empty if the bad end has shown none."""
        runs = [self._first_failures(outcome) for outcome in bad if not self.match or self._matches(outcome)]
        failures = _distinct_failures(runs)
        if not failures:
            return []
        at_good_end = [[_moved_as_in(bad[0], found) for found in self._first_failures(outcome)] for outcome in good]

        def rank(failure: Signature) -> tuple[bool, float]:
            is_matched = bool(self.match and self.match.search(failure.text))
            return is_matched, _share_with(failure, runs) - _share_with(failure, at_good_end)

        return [max(failures, key=rank)]

    def _learn_what_varies(self, bad: Sequence[Outcome]) -> None:
        """Add a wording with random parts, if the bad end shows the chosen failure in that way."""
        if len(bad) < 2 or any(target.varying for target in self.targets):
            return
        for found in _distinct_failures([self._first_failures(outcome) for outcome in bad]):
            if found.varying and _is_among(found, self.targets):
                self.targets.append(found)
                return

    # The failures in an outcome

    def failures(self, outcome: Outcome) -> list[Signature]:
        """Return the failures of an outcome that count: with --test, only those of that test."""
        if outcome.kind not in FAILURES:
            return []
        failures = [without_noise(signature, self.noise) for signature in outcome.signatures]
        if not self.test:
            return failures
        counted = []
        for found in failures:
            # A process that dies or hangs before any test starts may still be this test's failure.
            ended_before_any_test = not outcome.tests and found.kind != "fail"
            if ended_before_any_test or self._is_named(found.test):
                counted.append(found)
        return counted

    def hunted(self, outcome: Outcome) -> list[Signature]:
        """Return the failures of an outcome that are the hunted one."""
        targets = [_moved_as_in(outcome, target) for target in (*self.targets, *self.alike)]
        if self.rewordings:
            targets += [reworded(target, self.rewordings) for target in targets]
        return [found for found in self.failures(outcome) if self._is_in_some_wording(found, targets)]

    def _is_in_some_wording(self, found: Signature, targets: Sequence[Signature]) -> bool:
        if _is_among(found, targets):
            return True
        return bool(self.rewordings) and _is_among(reworded(found, self.rewordings), targets)

    def _first_failures(self, outcome: Outcome) -> list[Signature]:
        return self.failures(outcome)[:_MOST_FAILURES]

    def _is_named(self, test: str | None) -> bool:
        """Return whether a test is the one that --test names, a variant of it, or its file."""
        if not self.test or not test:
            return False
        return matches_test(self.test, test) or matches_test(test, self.test)

    def _matches(self, outcome: Outcome) -> bool:
        """Return whether an outcome is a failure whose words fit --match."""
        assert self.match
        failures = self.failures(outcome)
        if outcome.kind not in FAILURES or (self.test and not failures):
            return False
        texts = [f"{found.test or ''} {found.text}" for found in failures]
        texts += [found.text for found in failures]
        if self.test:
            texts += [test.detail for test in outcome.tests if self._is_named(test.id)]
        else:
            texts.append(command_output(outcome))
        return any(self.match.search(without_echoed_source(text)) for text in texts)

    def _is_hunted(self, outcome: Outcome) -> bool:
        if self.match:
            return self._matches(outcome)
        if self.any_failure:
            return bool(self.failures(outcome))
        return bool(self.hunted(outcome))

    # Judging

    def judge(self, outcome: Outcome) -> Judged:
        """Judge one outcome. Another failure than the hunted one makes it untestable, unless the hunted test passed."""
        if not outcome.ran:
            return Judged("untestable", f"{outcome.kind}: {outcome.reason}")
        if self._is_hunted(outcome):
            failures = self.hunted(outcome) or self.failures(outcome)
            return Judged("bad", failures[0].text)
        if self.beyond and any(_is_among(found, self.beyond) for found in self.failures(outcome)):
            return Judged("good")
        if by_tests := self._judge_by_tests(outcome):
            return by_tests
        if outcome.kind == "pass":
            return Judged("good")
        if outcome.kind in FAILURES:
            return Judged("untestable", f"another failure: {outcome.reason}{self._other_check(outcome)}")
        return Judged("untestable", outcome.reason)

    def review(self, good_side: Outcome, bad_side: Outcome) -> Review:
        """Say so if the boundary shows the failure in words that the source changed later."""
        for found in self.hunted(bad_side)[:1]:
            if self.rewordings and not _is_among(found, [self.targets[0], *self.alike]):
                return Review(note=f'the source rewords this failure, so "{found.text}" counts as the same one')
        return Review()

    def results_of_hunted_test(self, outcome: Outcome) -> list[TestResult] | None:
        """Return the results of the hunted test and its variants, or None if the failure belongs to no test."""
        if self.compares_signatures:
            test = _moved_as_in(outcome, self.targets[0]).test
            if test:
                # A file that did not import is mended once any test in it passes.
                return [result for result in outcome.tests if test.holds(result.id) or result.id.holds(test)]
        if self.test:
            return [result for result in outcome.tests if self._is_named(result.id)]
        return None

    def _judge_by_tests(self, outcome: Outcome) -> Judged | None:
        """Judge by what became of the hunted test, whatever the others did. Return None if that says nothing."""
        results = self.results_of_hunted_test(outcome)
        if results is None or not (outcome.tests or outcome.kind == "empty"):
            return None
        seen = {result.outcome for result in results}
        is_a_whole_file = TestId(self.test or self.hunted_test).is_file
        if "pass" in seen and (seen <= {"pass", "skipped"} or is_a_whole_file):
            return Judged("good")
        every_file_was_collected = not any(result.id.is_file for result in outcome.tests)
        if self.test and outcome.tests and not results and every_file_was_collected:
            others = [result.id for result in outcome.tests[:_MOST_SUGGESTIONS]]
            return Judged("untestable", f"{self.test} did not run{did_you_mean(self.test, others)}")
        if seen.intersection(FAILURES) or (not results and outcome.kind in FAILURES):
            return None
        if "skipped" in seen:
            return Judged("untestable", f"{self.hunted_test} was skipped: {results[0].detail}")
        return Judged("untestable", f"{self.hunted_test} did not run")

    def _other_check(self, outcome: Outcome) -> str:
        """Return words that name the check which failed, if its message may read just like the hunted one."""
        found = outcome.signature
        if not found or not self.targets or not different_checks(found.steps, self.targets[0].steps):
            return ""
        for step, hunted_step in zip(found.steps, self.targets[0].steps, strict=False):
            if step != hunted_step:
                return f" (from another check, {shorten(step.statement, 100)})"
        return ""


def _is_among(failure: Signature, others: Sequence[Signature]) -> bool:
    return any(same_failure(failure, other) for other in others)


def _share_with(failure: Signature, runs: Sequence[Sequence[Signature]]) -> float:
    """Return the share of some runs that had a failure."""
    return sum(_is_among(failure, run) for run in runs) / max(1, len(runs))


def _moved_as_in(outcome: Outcome, failure: Signature) -> Signature:
    """Return a failure with its test's id in this outcome, where its file was moved and no other has that name."""
    test = failure.test
    if not test or test.is_file or any(test.file.holds(result.id) for result in outcome.tests):
        return failure
    namesakes = [result.id for result in outcome.tests if result.id.within_file == test.within_file]
    if len(namesakes) != 1:
        return failure
    return replace(failure, test=namesakes[0])


def _distinct_failures(runs: Sequence[Sequence[Signature]]) -> list[Signature]:
    """Return each failure of these runs at one point once, marked with what varies from run to run."""
    distinct: dict[Signature, Signature] = {}
    for run in runs:
        for found in run:
            distinct.setdefault(masked(found), found)
    by_test: dict[str | None, list[Signature]] = defaultdict(list)
    for found in distinct.values():
        by_test[found.test].append(found)
    return [with_what_varies(found, by_test[found.test]) for found in distinct.values()]
