"""Lets a finding go on that an older release stored, when runners told less of each test than they do now."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from matrix_bisect.commands.matrix.outcomes import WHOLE_CELL
from matrix_bisect.model.probe import FAILURES, TestResult
from matrix_bisect.model.signature import Signature
from matrix_bisect.model.test_id import TestId
from matrix_bisect.runners import ctest
from matrix_bisect.runners.dotted_names import ids_for, is_dotted_name
from matrix_bisect.runners.stream import TIMEOUT_PLUGIN
from matrix_bisect.support.text import read_tail

from .findings import Tracked
from .lanes import Lane

_FAILED_IN_A_LOG = re.compile(
    r"Test +#\d+: (?P<ctest>.+?) \.{2,} *(?:\*\*\*(?!Skipped|Not Run)|(?:Subprocess|Child) aborted)"
    r"|\[  FAILED  \] (?P<suite>[^\s.]+)\.(?P<name>[^\s,]+)"
)
_EXIT_OF_PYTEST_TIMEOUT = "exit status 1"


def with_tonights_ids(tracked: Tracked, lanes: Mapping[str, Lane]) -> Tracked:
    """Return a finding with the ids and the failures that its tests have tonight. Its fingerprint stays."""
    tracked = _without_dotted_names(tracked, lanes)
    for cell in sorted(tracked.seen.keys() & lanes.keys()):
        tracked = _with_single_tests(tracked, lanes[cell])
        tracked = _with_timeouts(tracked, lanes[cell])
    return tracked


def _with_single_tests(tracked: Tracked, lane: Lane) -> Tracked:
    """Replace a failure of the whole cell by the tests that ctest or GoogleTest named as failed in its last log."""
    if tracked.seen[lane.cell.id] != (WHOLE_CELL,) or tracked.signatures[0].kind not in FAILURES:
        return tracked
    if WHOLE_CELL in lane.failures or not lane.failures or not lane.last_night:
        return tracked
    before = lane.last_night.cell
    if before.tests or not before.log:
        return tracked
    named = set()
    for found in _FAILED_IN_A_LOG.finditer(read_tail(Path(before.log))):
        named.add(
            TestId.of(ctest.SUITE, found["ctest"]) if found["ctest"] else TestId.of(found["suite"], found["name"])
        )
    same = {test: failure for test, failure in lane.failures.items() if test in named}
    if not same:
        return tracked
    seen = tracked.seen | {lane.cell.id: tuple(same)}
    return replace(tracked, seen=seen, signatures=tuple(dict.fromkeys([*tracked.signatures, *same.values()])))


def _with_timeouts(tracked: Tracked, lane: Lane) -> Tracked:
    """Add the hangs that pytest-timeout ends, to a finding that took its exit for a crash."""
    stored = tracked.signatures[0]
    if stored.kind != "crash" or stored.cause != _EXIT_OF_PYTEST_TIMEOUT:
        return tracked
    hangs = []
    for test in tracked.seen[lane.cell.id]:
        failure = lane.failures.get(test)
        if failure and failure.cause == TIMEOUT_PLUGIN:
            hangs.append(failure)
    return replace(tracked, signatures=tuple(dict.fromkeys([*tracked.signatures, *hangs[:1]])))


def _without_dotted_names(tracked: Tracked, lanes: Mapping[str, Lane]) -> Tracked:
    """Rename the tests that were stored with unittest's dotted names."""
    if not any(map(is_dotted_name, tracked.finding.tests)):
        return tracked
    results: list[TestResult] = []
    for cell in sorted(tracked.seen.keys() & lanes.keys()):
        results += lanes[cell].cell.tests
    ids = {name: ids_for(name, results) for name in filter(is_dotted_name, tracked.finding.tests)}

    def renamed(tests: Iterable[str]) -> tuple[str, ...]:
        names: list[str] = []
        for test in tests:
            names += ids.get(test) or [test]
        return tuple(dict.fromkeys(names))

    def moved(failure: Signature) -> Signature:
        found = ids.get(failure.test or "")
        return replace(failure, test=found[0]) if found else failure

    finding = replace(tracked.finding, tests=renamed(tracked.finding.tests))
    if finding.signature:
        finding = replace(finding, signature=moved(finding.signature))
    case = tracked.case
    if case:
        case = replace(case, tests=renamed(case.tests), signature=moved(case.signature))
    seen = {cell: renamed(tests) for cell, tests in tracked.seen.items()}
    return replace(tracked, finding=finding, signatures=tuple(map(moved, tracked.signatures)), seen=seen, case=case)
