"""Runs each test alone, and finds what poisoned those that then pass."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import cast

from matrix_bisect.hunt.candidates import Changes
from matrix_bisect.hunt.judges.failure import FailureJudge
from matrix_bisect.hunt.subsets import smallest_failing_set
from matrix_bisect.model.events import Event
from matrix_bisect.model.probe import FAILURES, Outcome, Probe, TestOutcome, TestResult
from matrix_bisect.model.recipe import Command
from matrix_bisect.model.results import TestVerdict, Verdict
from matrix_bisect.model.test_id import TestId
from matrix_bisect.runtime.scheduler import Pending, usable
from matrix_bisect.runtime.session import Session
from matrix_bisect.support.units import count, format_duration

_RUNS_FOR_A_RATE = 10


def result_in(outcome: Outcome, test: str) -> TestResult | None:
    """The test's own result; or the process's, if that crashed or hung before or after it."""
    own = next((t for t in outcome.tests if t.id == test or test.startswith(f"{t.id}::")), None)
    if "::" not in test and own is None and outcome.kind == "pass":
        return TestResult(TestId(test), "pass")
    if own and own.outcome in FAILURES:
        return own
    if outcome.kind in FAILURES and outcome.signature and not outcome.signature.test:
        when = "after the test had ended" if own and own.outcome in ("pass", "skipped") else "outside the test"
        if outcome.kind != "fail" or not own:
            return TestResult(
                TestId(test),
                cast(TestOutcome, outcome.kind),
                outcome.seconds,
                "",
                outcome.signature,
                f"This happened {when}.",
            )
    return own if own and own.outcome in ("pass", "skipped") else None


@dataclass
class Verifier:
    session: Session
    template: Probe
    commands: Callable[[Sequence[str]], tuple[Command, ...]]
    cap: float
    runs: dict[str, list[Outcome]] = field(default_factory=lambda: defaultdict(list))
    causes: dict[str, tuple[tuple[str, ...], TestResult | None]] = field(default_factory=dict)
    remarks: dict[str, str] = field(default_factory=dict)

    def probe(self, tests: Sequence[str]) -> Probe:
        """The cap is on each test. The process has as long again, and a little more, to start and to end."""
        timeout = self.cap * (len(tests) + 1) + 10
        return replace(
            self.template,
            commands=self.commands(tests),
            select=tuple(tests),
            timeout=timeout,
            test_timeout=self.cap,
            shard=None,
        )

    def _kinds(self, test: str) -> list[str]:
        return [found.outcome if (found := result_in(outcome, test)) else "missing" for outcome in self.runs[test]]

    def _wanted(self, test: str) -> int:
        """A hang costs the whole cap, so one is enough."""
        kinds = self._kinds(test)
        if not kinds or {"hang", "skipped", "missing"}.intersection(kinds):
            return max(1, len(kinds))
        repeats = self.session.options.repeats
        return max(repeats, _RUNS_FOR_A_RATE) if "pass" in kinds and len(set(kinds)) > 1 else repeats

    def alone(self, tests: Iterable[str]) -> None:
        """Every first run is queued before any repeat, so that the hangs, which take longest, start first."""
        session, step = self.session, self.session.scheduler.step("alone")
        pending: dict[Pending, str] = {}
        for test in tests:
            pending[session.scheduler.submit(self.probe([test]), test, step)] = test
        while pending and not session.scheduler.out_of_time:
            session.emit(Event("progress", f"{count(len(pending), 'test')} left"))
            for done in session.scheduler.wait(pending):
                test, outcome = pending.pop(done), usable(done.future.result().outcome)
                self.runs[test].append(outcome)
                for note in outcome.notes:
                    session.note(note)
                if len(self.runs[test]) < self._wanted(test):
                    pending[session.scheduler.submit(self.probe([test]), test, step)] = test
        session.scheduler.cancel(pending)

    def passes_alone(self, test: str) -> bool:
        return set(self._kinds(test)) == {"pass"} and test not in self.causes

    def _replay(self, orders: Sequence[Sequence[str]]) -> list[dict[str, TestResult]]:
        probes = [(f"{count(len(order) - 1, 'test')}, then {order[-1]}", self.probe(order)) for order in orders]
        outcomes = self.session.scheduler.run_all(probes, self.session.scheduler.step("replay"))
        return [{test.id: test for test in usable(outcome).tests} for outcome in outcomes]

    def find_poisoners(self, order: Sequence[str]) -> None:
        """One search serves every victim of the same cause."""
        order = [test for test in dict.fromkeys(order) if not {"crash", "hang"}.intersection(self._kinds(test))]
        victims = [test for test in order[1:] if self.passes_alone(test)]
        while victims and not self.session.scheduler.out_of_time:
            order = order[: order.index(victims[-1]) + 1]
            (seen,) = self._replay([order])
            fallen = [test for test in victims if test in seen and seen[test].outcome in FAILURES]
            for test in victims:
                if test in seen and seen[test].outcome == "pass":
                    self.remarks[test] = "and after the tests that came before it"
            killer = next((test for test in order if test in seen and seen[test].outcome in ("crash", "hang")), None)
            unreached = [test for test in victims if test not in seen or seen[test].outcome == "not-run"]
            while fallen:
                fallen = self._explain(fallen, order, seen[fallen[0]])
            victims = [test for test in unreached if killer]
            order = [test for test in order if test != killer]

    def _explain(self, fallen: Sequence[str], order: Sequence[str], failure: TestResult) -> list[str]:
        """Find what poisons the first of them. Returns those that the same cause does not account for."""
        victim, before = fallen[0], order[: order.index(fallen[0])]
        self.session.emit(Event("step", f"Searching {count(len(before), 'test')} for what poisons {victim}"))
        changes = Changes("test", before, lambda mix: self.probe([*(test for test in before if test in mix), victim]))
        failing = smallest_failing_set(self.session, FailureJudge(any_failure=True, test=victim), changes)
        if failing is None:
            self.causes[victim] = ((), failure)
            return list(fallen[1:])
        causes = tuple(test for test in before if test in failing)
        self.causes[victim] = (causes, failure)
        for test, seen in zip(fallen[1:], self._replay([[*causes, test] for test in fallen[1:]]), strict=True):
            if test in seen and seen[test].outcome in FAILURES:
                self.causes[test] = (causes, seen[test])
        return [test for test in fallen if test not in self.causes]

    def verdict(self, test: str) -> TestVerdict:
        runs = self.runs[test]
        if not runs:
            return TestVerdict(id=test, reason="it has not been run yet")
        results = [result_in(outcome, test) for outcome in runs]
        failed = [
            (result, outcome)
            for result, outcome in zip(results, runs, strict=True)
            if result and result.outcome in FAILURES
        ]
        result, outcome = failed[0] if failed else (results[0], runs[0])
        verdict = TestVerdict(
            id=test, runs=len(runs), failures=len(failed), seconds=round(outcome.seconds, 3), log=outcome.log
        )
        if result is None:
            return replace(verdict, verdict="missing", reason=outcome.reason or "pytest did not run it")
        if test in self.causes:
            causes, failure = self.causes[test]
            after = " and ".join(causes) or "its worker's earlier tests, none of which could be singled out"
            return replace(
                verdict, verdict="collateral", caused_by=causes, reason=f"passes alone, and fails after {after}",
                signature=failure.signature if failure else None, detail=failure.detail if failure else "",
            )  # fmt: skip
        verdict = replace(verdict, signature=result.signature, detail=result.detail)
        if not failed:
            passed = f"passed alone in {count(len(runs), 'run')} {self.remarks.get(test, '')}".strip()
            return replace(
                verdict,
                verdict=cast(Verdict, result.outcome),
                reason=result.detail if result.outcome == "skipped" else passed,
            )
        text = result.signature.text if result.signature else ""
        if len(failed) < len(runs):
            return replace(
                verdict,
                verdict="flaky",
                rate=round(len(failed) / len(runs), 2),
                reason=f"failed {len(failed)} of {len(runs)} runs: {text}",
            )
        if result.outcome == "hang":
            state = next((word for word in ("spinning", "blocked") if f"was {word}" in result.detail), "running")
            where = f" in {result.signature.place}" if result.signature and result.signature.place else ""
            text = f"still {state}{where} after {format_duration(self.cap)}"
        return replace(verdict, verdict=cast(Verdict, result.outcome), reason=text)


def worker_orders(tests: Iterable[TestResult]) -> list[list[str]]:
    orders: dict[str, list[str]] = defaultdict(list)
    for test in tests:
        if test.worker:
            orders[test.worker].append(test.id)
    return list(orders.values())
