"""The reproducer of a triage: one test of each kind of failure, and beside them one that passes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from matrix_bisect.hunt.judges.failure import FailureJudge
from matrix_bisect.model.probe import FAILURES, Probe
from matrix_bisect.model.results import TestVerdict, TriageResult
from matrix_bisect.model.test_id import TestId
from matrix_bisect.reproducers.files import UserFiles
from matrix_bisect.reproducers.make import reproducer_as_asked
from matrix_bisect.reproducers.subject import Side, Subject
from matrix_bisect.runners.selection import plain_commands

from .preparation import Triage

_MOST_EXAMPLES = 6
_TEST_TOOLS = ("pytest", "hypothesis")  # what tests import, and do not test


def with_reproducer(result: TriageResult, state: Triage) -> TriageResult:
    """Add the reproducer of the steady failures, and the packages that their tests import."""
    examples = _examples(result)
    if not examples:
        if state.session.options.repro:
            state.session.note("no test fails steadily, so there is no reproducer")
        return result
    runs = state.verifier.runs
    failures = [test.signature for test in examples if test.signature]
    orders = [[*test.caused_by, test.id] for test in examples]
    bad = Side("bad", _each_in_its_own_process(state, orders), runs[examples[0].id][0])
    good = None
    if passing := _nearest_that_passes(result, TestId(examples[0].id)):
        good = Side("good", _each_in_its_own_process(state, [[passing]]), runs[passing][0])
    subject = Subject(bad, good, FailureJudge(targets=failures, settled=True), failures)
    imports = {name.replace("_", "-").lower() for name in UserFiles.of(subject, at_a_glance=True).imports}
    tested = [name for name in result.point.installed if name in imports and not name.startswith(_TEST_TOOLS)]
    return replace(result, reproducer=reproducer_as_asked(state.session, subject), tested=tuple(tested))


def _examples(result: TriageResult) -> list[TestVerdict]:
    """Return a test of each group. Of those that hang, one will do, as each takes the whole cap."""
    by_id = {test.id: test for test in result.tests}
    firsts = [by_id[group.tests[0]] for group in result.groups]
    steady = [test for test in firsts if test.verdict in FAILURES or test.caused_by]
    hangs = [test for test in steady if test.verdict == "hang"]
    return [test for test in steady if test not in hangs[1:]][:_MOST_EXAMPLES]


def _nearest_that_passes(result: TriageResult, failing: TestId) -> str | None:
    passing = [TestId(test.id) for test in result.tests if test.verdict == "pass"]
    return min(passing, key=lambda test: (test.function != failing.function, test.file != failing.file), default=None)


def _each_in_its_own_process(state: Triage, orders: Sequence[Sequence[str]]) -> Probe:
    probes = [state.verifier.probe(order) for order in orders]
    commands = [command for probe in probes for command in plain_commands(probe, None, Path(probe.folder))]
    return replace(probes[0], commands=tuple(commands), select=None)
