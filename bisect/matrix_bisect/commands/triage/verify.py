"""Runs each test alone, and finds what poisoned those that then pass."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from matrix_bisect.hunt.candidates import Changes
from matrix_bisect.hunt.judges.failure import FailureJudge
from matrix_bisect.hunt.subsets import smallest_failing_set
from matrix_bisect.model.events import Event
from matrix_bisect.model.probe import FAILURES, Outcome, Probe, TestResult
from matrix_bisect.model.recipe import Command
from matrix_bisect.model.results import TestVerdict
from matrix_bisect.runtime.scheduler import Pending, usable
from matrix_bisect.runtime.session import Session
from matrix_bisect.support.units import count

from .verdicts import Poisoning, reach_verdict, result_in

_RUNS_FOR_A_RATE = 10
_SECONDS_TO_SPARE = 10
_FATAL = ("crash", "hang")  # the process runs no test after these

Results = Mapping[str, TestResult]  # of one run, by test


@dataclass
class Verifier:
    """Runs tests at one point, and keeps what it sees of each."""

    session: Session
    template: Probe
    commands: Callable[[Sequence[str]], tuple[Command, ...]]  # gives the commands that run some tests
    cap: float  # on one test
    runs: dict[str, list[Outcome]] = field(default_factory=lambda: defaultdict(list))  # of each test alone
    _poisoned: dict[str, Poisoning] = field(default_factory=dict)
    _passed_in_order: set[str] = field(default_factory=set)  # after the tests that came before them

    def probe(self, tests: Sequence[str]) -> Probe:
        """Return a probe that runs these tests, in this order, in one process."""
        # Beyond the cap on each test, the process has as long again, and a little more, to start and to end.
        timeout = self.cap * (len(tests) + 1) + _SECONDS_TO_SPARE
        return replace(
            self.template,
            commands=self.commands(tests),
            select=tuple(tests),
            timeout=timeout,
            test_timeout=self.cap,
            shard=None,
        )

    def alone(self, tests: Iterable[str]) -> None:
        """Run each test in a process of its own, as often as its verdict needs."""
        scheduler = self.session.scheduler
        step = scheduler.step("alone")
        pending: dict[Pending, str] = {}

        def submit(test: str) -> None:
            pending[scheduler.submit(self.probe([test]), test, step)] = test

        # Every first run is queued before any repeat, so that the hangs, which take longest, start first.
        for test in tests:
            submit(test)
        while pending and not scheduler.out_of_time:
            self.session.emit(Event("progress", f"{count(len(pending), 'test')} left"))
            for done in scheduler.wait(pending):
                test = pending.pop(done)
                self._record(test, usable(done.future.result().outcome))
                if self._needs_another_run(test):
                    submit(test)
        scheduler.cancel(pending)

    def passes_alone(self, test: str) -> bool:
        """Return whether a test passed every time that it ran alone, and nothing is known yet to poison it."""
        return self._outcomes_alone(test) == {"pass"} and test not in self._poisoned

    def find_poisoners(self, order: Sequence[str]) -> None:
        """Run what a worker ran, and find what poisons the tests that pass alone and fail in that order."""
        order = [test for test in dict.fromkeys(order) if self._outcomes_alone(test).isdisjoint(_FATAL)]
        suspects = [test for test in order[1:] if self.passes_alone(test)]
        while suspects and not self.session.scheduler.out_of_time:
            order = order[: order.index(suspects[-1]) + 1]
            (results,) = self._replay([order])
            self._passed_in_order.update(_having(["pass"], suspects, results))
            victims = _having(FAILURES, suspects, results)
            while victims:
                victims = self._explain_first(victims, order, results[victims[0]])

            # If a test ended the process, try again without it, for those that were never reached.
            fatal = _having(_FATAL, order, results)
            if not fatal:
                return
            order.remove(fatal[0])
            suspects = [test for test in suspects if test not in results or results[test].outcome == "not-run"]

    def verdict(self, test: str) -> TestVerdict:
        """Return the verdict on a test, from the runs so far."""
        return reach_verdict(
            test,
            self.runs[test],
            self.cap,
            poisoning=self._poisoned.get(test),
            passed_in_order=test in self._passed_in_order,
        )

    def _record(self, test: str, outcome: Outcome) -> None:
        self.runs[test].append(outcome)
        for note in outcome.notes:
            self.session.note(note)

    def _outcomes_alone(self, test: str) -> set[str]:
        results = [result_in(outcome, test) for outcome in self.runs[test]]
        return {result.outcome if result else "missing" for result in results}

    def _needs_another_run(self, test: str) -> bool:
        outcomes = self._outcomes_alone(test)
        # A hang costs the whole cap, so one is enough.
        if outcomes & {"hang", "skipped", "missing"}:
            return False
        wanted = self.session.options.repeats
        is_flaky = "pass" in outcomes and len(outcomes) > 1
        if is_flaky:
            wanted = max(wanted, _RUNS_FOR_A_RATE)
        return len(self.runs[test]) < wanted

    def _replay(self, orders: Sequence[Sequence[str]]) -> list[Results]:
        """Run each order in a process of its own."""
        scheduler = self.session.scheduler
        probes = [(f"{count(len(order) - 1, 'test')}, then {order[-1]}", self.probe(order)) for order in orders]
        results: list[Results] = []
        for outcome in scheduler.run_all(probes, scheduler.step("replay")):
            results.append({test.id: test for test in usable(outcome).tests})
        return results

    def _explain_first(self, victims: Sequence[str], order: Sequence[str], failure: TestResult) -> list[str]:
        """Find what poisons the first victim. Return the victims that the same cause does not account for."""
        first, *others = victims
        poisoners = self._search(first, order[: order.index(first)])
        self._poisoned[first] = Poisoning(poisoners or (), failure)
        if poisoners is None:
            return others
        # One search serves every victim of the same cause.
        replays = self._replay([[*poisoners, test] for test in others])
        for test, results in zip(others, replays, strict=True):
            if test in results and results[test].outcome in FAILURES:
                self._poisoned[test] = Poisoning(poisoners, results[test])
        return [test for test in others if test not in self._poisoned]

    def _search(self, victim: str, earlier: Sequence[str]) -> tuple[str, ...] | None:
        """Return the fewest earlier tests after which the victim fails, or None if they cannot be singled out."""
        self.session.emit(Event("step", f"Searching {count(len(earlier), 'test')} for what poisons {victim}"))

        def in_order(tests: Collection[str]) -> tuple[str, ...]:
            return tuple(test for test in earlier if test in tests)

        changes = Changes("test", earlier, lambda mix: self.probe([*in_order(mix), victim]))
        failing = smallest_failing_set(self.session, FailureJudge(any_failure=True, test=victim), changes)
        if failing is None:
            return None
        return in_order(failing)


def worker_orders(tests: Iterable[TestResult]) -> list[list[str]]:
    """Return the tests that each worker ran, in order."""
    orders: dict[str, list[str]] = defaultdict(list)
    for test in tests:
        if test.worker:
            orders[test.worker].append(test.id)
    return list(orders.values())


def _having(outcomes: Collection[str], tests: Iterable[str], results: Results) -> list[str]:
    """Return those of the tests that had one of these outcomes."""
    return [test for test in tests if test in results and results[test].outcome in outcomes]
