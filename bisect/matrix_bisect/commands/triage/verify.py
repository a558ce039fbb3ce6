"""Runs each test alone, and finds the other tests that make one fail or pass."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from matrix_bisect.failures.signature import same_cause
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
# A test is called poisoned only if it passes this often alone, and fails this often more after its poisoners.
_RUNS_TO_CONFIRM = 3
_MOST_EARLIER_TESTS = 200  # of a file, that are tried as what a failing test depends on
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
    _failed_once: dict[str, TestResult] = field(default_factory=dict)  # after others, and not when that was repeated
    _prerequisites: dict[str, tuple[str, ...]] = field(default_factory=dict)  # after which a failing test passes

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

    def alone(self, tests: Iterable[str], at_least: int = 1) -> None:
        """Run each test in a process of its own, as often as its verdict needs, and `at_least` so often in all."""
        scheduler = self.session.scheduler
        step = scheduler.step("alone")
        pending: dict[Pending, str] = {}

        def submit(test: str) -> None:
            pending[scheduler.submit(self.probe([test]), test, step)] = test

        # Every first run is queued before any repeat, so that the hangs, which take longest, start first.
        for test in tests:
            if not self.runs[test] or self._needs_another_run(test, at_least):
                submit(test)
        while pending and not scheduler.out_of_time:
            self.session.emit(Event("progress", f"{count(len(pending), 'test')} left"))
            for done in scheduler.wait(pending):
                test = pending.pop(done)
                self._record(test, usable(done.future.result().outcome))
                if self._needs_another_run(test, at_least):
                    submit(test)
        scheduler.cancel(pending)

    def passes_alone(self, test: str) -> bool:
        """Return whether a test passed every time that it ran alone, and nothing is known yet to poison it."""
        is_explained = test in self._poisoned or test in self._failed_once
        return self._outcomes_alone(test) == {"pass"} and not is_explained

    def fails_alone(self, test: str) -> bool:
        """Return whether a test failed every time that it ran alone, short of a crash or a hang."""
        return self._outcomes_alone(test) == {"fail"}

    def find_prerequisites(self, in_file: Sequence[str]) -> None:
        """Run a file's tests in order, and find what each needs that fails alone and passes in that order."""
        order = [test for test in in_file if self._outcomes_alone(test).isdisjoint(_FATAL)]
        failing = [test for test in order[1:] if self.fails_alone(test)]
        if not failing:
            return
        order = order[: order.index(failing[-1]) + 1]
        others = [test for test in order if not self.fails_alone(test)]
        too_many = set(others[:-_MOST_EARLIER_TESTS])
        order = [test for test in order if test not in too_many]
        (results,) = self._replay([order])
        needed: tuple[str, ...] = ()
        for test in _having(["pass"], failing, results):
            # One search often serves a whole class.
            if not (needed and self._has_after(needed, test, ["pass"])):
                needed = self._search_prerequisites(test, order[: order.index(test)])
            if needed:
                self._prerequisites[test] = needed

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
            failed_once=self._failed_once.get(test),
            prerequisites=self._prerequisites.get(test, ()),
        )

    def _record(self, test: str, outcome: Outcome) -> None:
        self.runs[test].append(outcome)
        for note in outcome.notes:
            self.session.note(note)

    def _outcomes_alone(self, test: str) -> set[str]:
        results = [result_in(outcome, test) for outcome in self.runs[test]]
        return {result.outcome if result else "missing" for result in results}

    def _needs_another_run(self, test: str, at_least: int) -> bool:
        outcomes = self._outcomes_alone(test)
        # A hang costs the whole cap, so one is enough.
        if outcomes & {"hang", "skipped", "missing"}:
            return False
        wanted = max(self.session.options.repeats, at_least)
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
        earlier = order[: order.index(first)]
        poisoners = self._search(first, earlier)
        if not self._confirm(poisoners or earlier, first, failure):
            return others
        self._poisoned[first] = Poisoning(poisoners or (), failure)
        if poisoners is None:
            return others
        # One search serves every victim of the same cause.
        replays = self._replay([[*poisoners, test] for test in others])
        for test, results in zip(others, replays, strict=True):
            if not _having(FAILURES, [test], results):
                continue
            if _fail_alike(failure, results[test]) or self._confirm(poisoners, test, results[test]):
                self._poisoned[test] = Poisoning(poisoners, results[test])
        return [test for test in others if self.passes_alone(test)]

    def _confirm(self, earlier: Sequence[str], test: str, failure: TestResult) -> bool:
        """Return whether a test fails steadily after others, and only then. A search trusts runs that luck can fake."""
        is_steady = all(self._has_after(earlier, test, FAILURES) for _ in range(_RUNS_TO_CONFIRM))
        self.alone([test], _RUNS_TO_CONFIRM if is_steady else _RUNS_FOR_A_RATE)
        if is_steady and self.passes_alone(test):
            return True
        self._failed_once[test] = failure
        return False

    def _has_after(self, earlier: Sequence[str], test: str, outcomes: Collection[str]) -> bool:
        """Run a test after others, and return whether it has one of these outcomes."""
        (results,) = self._replay([[*earlier, test]])
        return bool(_having(outcomes, [test], results))

    def _search_prerequisites(self, test: str, earlier: Sequence[str]) -> tuple[str, ...]:
        """Return the earlier tests after which a test passes: one if that is enough, and none if it was luck."""
        self.session.emit(Event("step", f"Searching {count(len(earlier), 'test')} for what {test} depends on"))
        too_few, enough = 0, len(earlier)
        while enough - too_few > 1:
            middle = (too_few + enough) // 2
            if self._has_after(earlier[:middle], test, ["pass"]):
                enough = middle
            else:
                too_few = middle
        self.alone([test], _RUNS_TO_CONFIRM)
        if not self.fails_alone(test):
            return ()
        for needed in (earlier[enough - 1 : enough], earlier[:enough]):
            if all(self._has_after(needed, test, ["pass"]) for _ in range(_RUNS_TO_CONFIRM)):
                return tuple(needed)
        return ()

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


def _fail_alike(one: TestResult, other: TestResult) -> bool:
    return bool(one.signature and other.signature and same_cause(one.signature, other.signature))


def _having(outcomes: Collection[str], tests: Iterable[str], results: Results) -> list[str]:
    """Return those of the tests that had one of these outcomes."""
    return [test for test in tests if test in results and results[test].outcome in outcomes]
