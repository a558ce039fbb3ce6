"""The verdict that triage gives for the runs of a test, and the command that `bisect shell` runs again."""

import pytest

from matrix_bisect.commands.triage.verdicts import Poisoning, reach_verdict
from matrix_bisect.model import probe
from matrix_bisect.model.recipe import Recipe
from matrix_bisect.model.signature import Signature
from matrix_bisect.model.test_id import TestId
from matrix_bisect.runners.selection import commands_to_rerun

TEST = TestId("test_a.py::test_a")
FAILURE = probe.TestResult(TEST, "fail", signature=Signature("fail", "assert 0", TEST))
PASSED = probe.Outcome("pass", tests=(probe.TestResult(TEST, "pass"),))
FAILED = probe.Outcome("fail", tests=(FAILURE,), signature=FAILURE.signature)
SKIPPED = probe.Outcome("empty", tests=(probe.TestResult(TEST, "skipped", detail="needs SM100"),))
CRASHED_AT_EXIT = probe.Outcome("crash", tests=PASSED.tests, signature=Signature("crash", "SIGSEGV"))
FAILED_AT_EXIT = probe.Outcome("fail", tests=PASSED.tests, signature=Signature("fail", "coverage is too low"))


@pytest.mark.parametrize(
    ("runs", "verdict", "reason"),
    [
        ([], None, "it has not been run yet"),
        ([PASSED, PASSED], "pass", "passed alone in 2 runs"),
        ([FAILED, FAILED], "fail", "assert 0"),
        ([PASSED, FAILED, PASSED, PASSED], "flaky", "failed 1 of 4 runs: assert 0"),
        ([SKIPPED], "skipped", "needs SM100"),
        ([probe.Outcome("empty", "no tests ran")], "missing", "no tests ran"),
        ([CRASHED_AT_EXIT], "crash", "SIGSEGV"),
        ([FAILED_AT_EXIT], "pass", "passed alone in 1 run"),
    ],
)
def test_the_runs_of_a_test_alone_give_its_verdict(runs, verdict, reason):
    found = reach_verdict(TEST, runs, cap=60)
    assert (found.verdict, found.reason) == (verdict, reason)


def test_a_poisoned_test_shows_the_failure_that_it_had_after_its_poisoner():
    found = reach_verdict(TEST, [PASSED], cap=60, poisoning=Poisoning(("test_a.py::test_first",), FAILURE))
    assert (found.verdict, found.caused_by) == ("collateral", ("test_a.py::test_first",))
    assert found.signature == FAILURE.signature


def test_a_folder_that_is_named_like_the_program_does_not_remove_it_from_a_rerun():
    stored = probe.Probe(Recipe(), (("python", "-m", "pytest", "-x", "python/tests"),), folder=".", timeout=60)
    test = "python/tests/test_a.py::test_a"
    assert commands_to_rerun(stored, test) == [("python", "-m", "pytest", "-x", test)]
