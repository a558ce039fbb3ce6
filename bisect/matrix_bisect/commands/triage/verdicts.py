"""From the runs of a test to its verdict. Nothing is run here."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

from matrix_bisect.executors.probe.stacks import activity_in
from matrix_bisect.model.probe import FAILURES, Outcome, TestOutcome, TestResult
from matrix_bisect.model.results import TestVerdict, Verdict
from matrix_bisect.model.test_id import TestId
from matrix_bisect.support.units import count, format_duration


@dataclass(frozen=True)
class Poisoning:
    """How a test that passes alone fails after others."""

    poisoners: tuple[str, ...]  # empty if they could not be singled out
    failure: TestResult


def result_in(outcome: Outcome, test: str) -> TestResult | None:
    """Return the test's own result; or the process's, if that crashed or hung before or after it."""
    test = TestId(test)
    own = _own_result(outcome, test)
    if own is None and test.is_file and outcome.kind == "pass":  # a file that imports has no result of its own
        return TestResult(test, "pass")
    if own and own.outcome in FAILURES:
        return own

    has_ended = own is not None and own.outcome in ("pass", "skipped")
    process_failed = outcome.kind in FAILURES and outcome.signature and not outcome.signature.test
    # A mere exit status, such as that of a check on coverage, does not outweigh the test's own result.
    if process_failed and (outcome.kind != "fail" or own is None):
        when = "after the test had ended" if has_ended else "outside the test"
        kind = cast(TestOutcome, outcome.kind)
        return TestResult(test, kind, outcome.seconds, signature=outcome.signature, detail=f"This happened {when}.")
    return own if has_ended else None


def reach_verdict(
    test: str,
    runs: Sequence[Outcome],
    cap: float,
    *,
    poisoning: Poisoning | None = None,
    passed_in_order: bool = False,
    failed_once: TestResult | None = None,
    prerequisites: tuple[str, ...] = (),
) -> TestVerdict:
    """
    Return the verdict on a test, from its runs alone and from what happened after the tests that came before it.

    Its details come from the first run in which it failed, or else from the first run of all.
    """
    if not runs:
        return TestVerdict(id=test, reason="it has not been run yet")
    failed = [outcome for outcome in runs if _fails_in(outcome, test)]
    shown = (failed or runs)[0]
    verdict = TestVerdict(id=test, runs=len(runs), failures=len(failed), seconds=round(shown.seconds, 3), log=shown.log)

    result = result_in(shown, test)
    if result is None:
        return replace(verdict, verdict="missing", reason=shown.reason or "pytest did not run it")
    if poisoning:
        return _as_collateral(verdict, poisoning)

    verdict = replace(verdict, verdict=cast(Verdict, result.outcome), signature=result.signature, detail=result.detail)
    if result.outcome == "skipped":
        return replace(verdict, reason=result.detail)
    if result.outcome == "pass" and failed_once:
        return _as_flaky_after_others(verdict, failed_once)
    if result.outcome == "pass":
        also = " and after the tests that came before it" if passed_in_order else ""
        return replace(verdict, reason=f"passed alone in {count(len(runs), 'run')}{also}")

    failure = result.signature.text if result.signature else ""
    if len(failed) < len(runs):
        reason = f"failed {len(failed)} of {len(runs)} runs: {failure}"
        return replace(verdict, verdict="flaky", rate=round(len(failed) / len(runs), 2), reason=reason)
    if result.outcome == "hang":
        return replace(verdict, reason=_describe_hang(result, cap))
    if prerequisites:
        return _as_dependent(verdict, prerequisites, failure)
    return replace(verdict, reason=failure)


def _own_result(outcome: Outcome, test: TestId) -> TestResult | None:
    """Return the result of the test, or of its file if that failed or was skipped as a whole."""
    for result in outcome.tests:
        if result.id.holds(test):
            return result
    return None


def _fails_in(outcome: Outcome, test: str) -> bool:
    result = result_in(outcome, test)
    return result is not None and result.outcome in FAILURES


def _as_collateral(verdict: TestVerdict, poisoning: Poisoning) -> TestVerdict:
    cause = " and ".join(poisoning.poisoners) or "its worker's earlier tests, none of which could be singled out"
    return replace(
        verdict,
        verdict="collateral",
        caused_by=poisoning.poisoners,
        reason=f"passes alone, and fails after {cause}",
        signature=poisoning.failure.signature,
        detail=poisoning.failure.detail,
    )


def _as_flaky_after_others(verdict: TestVerdict, failure: TestResult) -> TestVerdict:
    text = failure.signature.text if failure.signature else ""
    reason = f"passed alone in {count(verdict.runs, 'run')}, and failed in only some runs after other tests: {text}"
    return replace(verdict, verdict="flaky", reason=reason, signature=failure.signature, detail=failure.detail)


def _as_dependent(verdict: TestVerdict, prerequisites: tuple[str, ...], failure: str) -> TestVerdict:
    after = prerequisites[-1]
    if len(prerequisites) > 1:
        after = f"the {len(prerequisites)} tests up to {after}"
    return replace(verdict, passes_after=prerequisites, reason=f"passes only after {after}; alone: {failure}")


def _describe_hang(result: TestResult, cap: float) -> str:
    state = activity_in(result.detail)
    where = ""
    if result.signature and result.signature.place:
        where = f" in {result.signature.place}"
    return f"still {state}{where} after {format_duration(cap)}"
