"""Holds an outcome against the failure that is being hunted."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from matrix_bisect.config.matrix import matches_test
from matrix_bisect.failures.checks import different_checks
from matrix_bisect.failures.comparison import masked
from matrix_bisect.failures.output import command_output
from matrix_bisect.failures.signature import noise_in, same_failure, without_echoed_source, without_noise
from matrix_bisect.failures.varying import with_what_varies
from matrix_bisect.model.probe import FAILURES, Judgement, Outcome, Signature, TestResult
from matrix_bisect.model.test_id import TestId
from matrix_bisect.support.errors import did_you_mean
from matrix_bisect.support.text import shorten

Judged = tuple[Judgement, str]


def _where_now(test: TestId | None, outcome: Outcome) -> TestId | None:
    """Its id at this point, where its file has been moved and no other test is called the same."""
    if not test or "::" not in test or any(t.id.partition("::")[0] == test.partition("::")[0] for t in outcome.tests):
        return test
    namesakes = [t.id for t in outcome.tests if t.id.partition("::")[2] == test.partition("::")[2]]
    return namesakes[0] if len(namesakes) == 1 else test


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


@dataclass
class FailureJudge:
    """With no other criterion, it learns the failure at the bad end of the first search."""

    match: re.Pattern[str] | None = None
    any_failure: bool = False
    test: str | None = None
    lost: bool = False  # the trouble is that the test no longer runs
    added: bool = False  # the test is new, so a point without it is good
    broken: bool = False  # the trouble is that the point cannot be installed or built
    targets: list[Signature] = field(default_factory=list)  # one failure, in each wording seen
    settled: bool = False
    noise: frozenset[str] = frozenset()

    @property
    def ready(self) -> bool:
        return bool(self.targets or self.match or self.any_failure or self.lost or self.broken)

    @property
    def state(self) -> object:
        """Judgements stand for as long as this is equal."""
        return tuple(self.targets), self.noise

    def _is_named(self, test: str | None) -> bool:
        assert self.test
        return bool(test and (matches_test(self.test, test) or matches_test(test, self.test)))

    def failures(self, outcome: Outcome) -> list[Signature]:
        found = [without_noise(signature, self.noise) for signature in outcome.signatures]
        if outcome.kind not in FAILURES:
            return []
        if self.test:  # a process that dies or hangs before any test starts may still be this failure
            return [s for s in found if self._is_named(s.test) or (not outcome.tests and s.kind != "fail")]
        return found

    def learn(self, good: Sequence[Outcome], bad: Sequence[Outcome]) -> None:
        """Choose the failure that the bad end shows most often, of those that the good end does not."""
        passing = next((outcome for outcome in good if outcome.kind == "pass" and outcome.log), None)
        if passing and not self.noise and any(outcome.kind == "fail" for outcome in bad):
            self.noise = frozenset(noise_in(command_output(passing, 64 << 10)))
        if self.settled:
            self._learn_what_varies(bad)
            return
        seen = [self.failures(outcome)[:200] for outcome in bad[:30] if not self.match or self._matches(outcome)]
        at_good = [
            replace(found, test=_where_now(found.test, bad[0]) if bad else found.test)
            for outcome in good[:3]
            for found in self.failures(outcome)[:200]
        ]

        def rank(signature: Signature) -> tuple[bool, bool, int]:
            new = not any(same_failure(signature, other) for other in at_good)
            matched = bool(self.match and self.match.search(signature.text))
            return matched, new, sum(any(same_failure(signature, other) for other in some) for some in seen)

        candidates = _distinct_failures(seen)
        self.targets = [max(candidates, key=rank)] if candidates else []

    def _learn_what_varies(self, bad: Sequence[Outcome]) -> None:
        """Add a wording with random parts, if the bad end shows the chosen failure in that way."""
        if len(bad) < 2 or any(target.varying for target in self.targets):
            return
        for found in _distinct_failures([self.failures(outcome)[:200] for outcome in bad[:30]]):
            if found.varying and any(same_failure(found, target) for target in self.targets):
                self.targets.append(found)
                return

    def settle(self, outcome: Outcome) -> None:
        """Deeper searches hunt the same failure, and also know it as it is worded at this culprit."""
        self.settled = bool(self.targets)
        self.targets += [found for found in self.hunted(outcome)[:1] if found not in self.targets]

    def hunted(self, outcome: Outcome) -> list[Signature]:
        here = [replace(target, test=_where_now(target.test, outcome)) for target in self.targets]
        return [found for found in self.failures(outcome) if any(same_failure(target, found) for target in here)]

    def _matches(self, outcome: Outcome) -> bool:
        assert self.match
        if outcome.kind not in FAILURES or (self.test and not self.failures(outcome)):
            return False
        texts = [f"{found.test or ''} {found.text}" for found in self.failures(outcome)]
        texts += [found.text for found in self.failures(outcome)]
        if self.test:
            texts += [test.detail for test in outcome.tests if self._is_named(test.id)]
        else:
            texts.append(command_output(outcome))
        return any(self.match.search(without_echoed_source(text)) for text in texts)

    def _target_tests(self, outcome: Outcome) -> list[TestResult] | None:
        """None if the failure belongs to no test."""
        learnt = self.targets[0].test if self.targets and not (self.match or self.any_failure) else None
        if learnt := _where_now(learnt, outcome):
            # A file that did not import is mended once any test in it passes.
            return [
                t
                for t in outcome.tests
                if t.id == learnt or t.id.startswith(f"{learnt}::") or learnt.startswith(f"{t.id}::")
            ]
        return [test for test in outcome.tests if self._is_named(test.id)] if self.test else None

    def judge(self, outcome: Outcome) -> Judged:
        if self.broken and outcome.kind in ("conflict", "unbuildable"):
            return "bad", outcome.reason
        if not outcome.ran:
            return "untestable", f"{outcome.kind}: {outcome.reason}"
        if self.broken:
            return "good", ""
        tests = self._target_tests(outcome)
        if self.lost and outcome.kind in ("pass", "empty", "fail") and all(t.outcome == "skipped" for t in tests or ()):
            return "bad", tests[0].detail if tests else "it was not collected"
        if self.added and not tests:
            return "good", "the test is not there yet"
        if self._is_hunted(outcome):
            return "bad", (self.hunted(outcome) or self.failures(outcome))[0].text
        if tests is not None and (outcome.tests or outcome.kind == "empty"):
            results = {test.outcome for test in tests}
            if "pass" in results and (results <= {"pass", "skipped"} or "::" not in (self.test or self._name())):
                return "good", ""
            if self.test and outcome.tests and not tests and all("::" in test.id for test in outcome.tests):
                return (
                    "untestable",
                    f"{self.test} did not run{did_you_mean(self.test, [t.id for t in outcome.tests[:2000]])}",
                )
            if not results.intersection(FAILURES) and (tests or outcome.kind not in FAILURES):
                why = f"was skipped: {tests[0].detail}" if "skipped" in results else "did not run"
                return "untestable", f"{self._name()} {why}"
        if outcome.kind == "pass":
            return "good", ""
        if outcome.kind in FAILURES:
            return "untestable", f"another failure: {outcome.reason}{self._other_check(outcome)}"
        return "untestable", outcome.reason

    def _other_check(self, outcome: Outcome) -> str:
        """Return words that name the check which failed, if its message may read just like the hunted one."""
        found = outcome.signature
        if not found or not self.targets or not different_checks(found.steps, self.targets[0].steps):
            return ""
        pairs = zip(found.steps, self.targets[0].steps, strict=False)
        step = next(mine for mine, hunted in pairs if mine != hunted)
        return f" (from another check, {shorten(step.statement, 100)})"

    def _name(self) -> str:
        return (self.targets[0].test if self.targets else None) or self.test or ""

    def _is_hunted(self, outcome: Outcome) -> bool:
        if self.lost:
            return False
        if self.match:
            return self._matches(outcome)
        return bool(self.failures(outcome) if self.any_failure else self.hunted(outcome))
