"""Renames the tests of findings that were stored with unittest's dotted names, so that those findings go on."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from matrix_bisect.model.probe import TestResult
from matrix_bisect.model.signature import Signature
from matrix_bisect.runners.dotted_names import ids_for, is_dotted_name

from .findings import Tracked
from .lanes import Lane


def with_tonights_ids(tracked: Tracked, lanes: Mapping[str, Lane]) -> Tracked:
    """Return a finding with the ids that its tests have tonight. Its fingerprint stays."""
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
    return Tracked(finding, tuple(map(moved, tracked.signatures)), seen, case)
