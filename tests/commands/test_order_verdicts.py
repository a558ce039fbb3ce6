"""Verdicts on tests whose outcome depends on other tests, or only seems to. The suite is simulated."""

import random
from concurrent.futures import Future
from types import SimpleNamespace

import pytest

from matrix_bisect.commands.triage.verify import Verifier
from matrix_bisect.model import probe
from matrix_bisect.model.recipe import Recipe
from matrix_bisect.model.results import TestVerdict as Verdict
from matrix_bisect.model.results import TriageResult
from matrix_bisect.model.signature import Signature
from matrix_bisect.model.test_id import TestId

ORDER = [f"test_it.py::test_{number}" for number in range(8)]
LAST = ORDER[-1]


class Done:
    def __init__(self, outcome):
        self.future = Future()
        self.future.set_result(SimpleNamespace(outcome=outcome))


class Scheduler:
    """Runs no process. `fails` says whether the last test fails, given the tests that ran before it."""

    out_of_time = False

    def __init__(self, fails):
        self.fails = fails

    def outcome(self, asked):
        results = []
        for at, test in enumerate(map(TestId, asked.select)):
            if test == LAST and self.fails(asked.select[:at]):
                results.append(probe.TestResult(test, "fail", signature=Signature("fail", "KeyError", test)))
            else:
                results.append(probe.TestResult(test, "pass"))
        failure = results[-1].signature
        return probe.Outcome("fail" if failure else "pass", signature=failure, tests=tuple(results))

    def submit(self, asked, *_):
        return Done(self.outcome(asked))

    def run_all(self, probes, _):
        return [self.outcome(asked) for _, asked in probes]

    step = cancel = wait = staticmethod(list)


def verdict(fails, repeats=3):
    session = SimpleNamespace(scheduler=Scheduler(fails), options=SimpleNamespace(repeats=repeats), emit=id)
    verifier = Verifier(session, probe.Probe(Recipe(), (), ".", 1), lambda _: (), 1)
    verifier._search = lambda *_: (ORDER[2],)  # the search has tests of its own
    verifier.alone([LAST])
    verifier.find_poisoners(ORDER)
    verifier.find_prerequisites(ORDER)
    return verifier.verdict(LAST)


@pytest.mark.parametrize("repeats", [1, 3])
@pytest.mark.parametrize("rate", [0.1, 0.3, 0.6])
def test_a_random_failure_is_rarely_put_down_to_another_test(rate, repeats):
    luck = random.Random(0)
    verdicts = [verdict(lambda _: luck.random() < rate, repeats) for _ in range(100)]
    assert sum(bool(one.caused_by or one.passes_after) for one in verdicts) <= 3


def test_a_test_that_failed_once_after_others_is_flaky():
    runs = iter(range(99))
    found = verdict(lambda _: next(runs) == 3)
    assert (found.verdict, found.runs, found.signature.text) == ("flaky", 10, "KeyError")


def test_a_poisoned_test_is_collateral():
    found = verdict(lambda earlier: ORDER[2] in earlier, repeats=1)
    assert (found.verdict, found.caused_by, found.runs) == ("collateral", (ORDER[2],), 3)


@pytest.mark.parametrize(("needs", "named"), [({4}, ORDER[4:5]), ({0}, ORDER[:1]), ({1, 3}, ORDER[:4]), ({7}, [])])
def test_a_test_that_passes_only_after_others_says_so(needs, named):
    found = verdict(lambda earlier: not all(ORDER[number] in earlier for number in needs))
    assert (found.verdict, list(found.passes_after)) == ("fail", named)
    assert found.reason.startswith("passes only after") == bool(named)


def test_finding_no_test_is_not_a_success():
    missing = Verdict(id="gone", verdict="missing")
    assert TriageResult().exit_status == TriageResult(tests=(missing,), unmatched=("gone",)).exit_status == 1
    assert TriageResult(tests=(missing, Verdict(id=LAST, verdict="crash")), unmatched=("gone",)).exit_status == 0
