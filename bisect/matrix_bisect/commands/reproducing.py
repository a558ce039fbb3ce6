"""What a search's answer needs to become a bug report: the traceback, the environment and the reproducer."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from matrix_bisect.failures.excerpts import failure_in
from matrix_bisect.failures.output import command_output
from matrix_bisect.hunt.progress import Progress
from matrix_bisect.model.probe import FAILURES
from matrix_bisect.model.results import RunResult
from matrix_bisect.reproducers.make import reproducer_as_asked
from matrix_bisect.reproducers.subject import Subject, subject_of_search
from matrix_bisect.support.text import read_tail

_END_OF_A_LOG = 256 << 10


def with_reproducer(result: RunResult, progress: Progress) -> RunResult:
    """Add what the bad side of the boundary showed, and how someone else can see it."""
    session = progress.session
    subject = subject_of_search(progress, result)
    if subject is None:
        if session.options.repro:
            session.note("the failure was not seen, so there is no reproducer")
        return result
    return replace(with_failure(result, subject), reproducer=reproducer_as_asked(session, subject))


def with_failure(result: RunResult, subject: Subject) -> RunResult:
    """Add the traceback and the point of the bad side."""
    return replace(result, traceback=_traceback(subject), point=subject.bad.outcome.point)


def _traceback(subject: Subject) -> str:
    outcome = subject.bad.outcome
    hunted = [failure.test for failure in subject.failures]
    failed = [test for test in outcome.tests if test.outcome in FAILURES and test.detail]
    for test in failed:
        if test.id in hunted or not hunted:
            return test.detail
    if not outcome.ran and outcome.log:  # the build failed
        return failure_in(read_tail(Path(outcome.log), _END_OF_A_LOG))
    return failure_in(command_output(outcome, _END_OF_A_LOG)) if outcome.kind in FAILURES else ""
