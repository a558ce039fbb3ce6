"""One finding for each cause: what the searches show may join findings, or split one."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

from matrix_bisect.model.results import Finding
from matrix_bisect.model.test_id import TestId

from .findings import Tracked, tests_in, title
from .fingerprints import make_fingerprint


def split(tracked: Tracked, unexplained: Sequence[str]) -> tuple[Tracked, Tracked]:
    """Return what the finding's culprit explains, and a new finding for the functions of the `unexplained` tests."""
    functions = {TestId(test).function for test in unexplained}
    explained = {}
    rest = {}
    for cell, tests in tracked.seen.items():
        explained[cell] = [test for test in tests if TestId(test).function not in functions]
        rest[cell] = [test for test in tests if TestId(test).function in functions]
    return _covering(tracked, explained), _with_own_case(_covering(tracked, rest), unexplained)


def join(findings: Sequence[Tracked]) -> list[Tracked]:
    """Join the findings that lead to the same change, though they read differently or came on different nights."""
    by_cause: dict[Hashable, Tracked] = {}
    for tracked in findings:
        cause = _cause(tracked.finding)
        if cause in by_cause:
            tracked = _join_two(by_cause[cause], tracked)
        by_cause[cause] = tracked
    return list(by_cause.values())


def _covering(tracked: Tracked, seen: Mapping[str, Sequence[str]]) -> Tracked:
    """Return the finding with just these tests in these cells."""
    by_cell = {cell: tuple(dict.fromkeys(tests)) for cell, tests in seen.items() if tests}
    cells = tuple(by_cell)
    tests = tests_in(by_cell)
    signature = tracked.finding.signature or tracked.signatures[0]
    finding = replace(tracked.finding, cells=cells, tests=tests, title=title(signature, tests, cells))
    return replace(tracked, seen=by_cell, finding=finding)


def _with_own_case(tracked: Tracked, tests: Sequence[str]) -> Tracked:
    """Return the finding under a new fingerprint, with a case that follows the first of these tests."""
    assert tracked.case
    first = TestId(tests[0])
    fingerprint = make_fingerprint(tracked.case.fingerprint, first.function)
    signature = replace(tracked.case.signature, test=first)
    case = replace(
        tracked.case, fingerprint=fingerprint, signature=signature, tests=(first,), others=tuple(tests), order=()
    )
    finding = replace(tracked.finding, fingerprint=fingerprint, signature=signature, detail="")
    return replace(tracked, case=case, finding=finding)


def _cause(finding: Finding) -> Hashable:
    """Return a key that two findings share only if they were followed to the same releases or commits."""
    if not finding.culprits:
        return finding.fingerprint
    deepest_kind = finding.culprits[-1].kind
    if deepest_kind not in ("version", "commit"):  # an axis or a pin is wide enough to hold two causes
        return finding.fingerprint
    changes = tuple((culprit.name, culprit.value) for culprit in finding.culprits if culprit.kind == deepest_kind)
    is_loss = finding.first_state == "lost"
    is_about_numbers = finding.signature is not None and finding.signature.kind == "slow"
    return is_loss, is_about_numbers, deepest_kind, changes


def _join_two(first: Tracked, second: Tracked) -> Tracked:
    # The one that has been reported before gives the name and the state.
    if second.finding.state == "ongoing" and first.finding.state != "ongoing":
        first, second = second, first
    seen = {cell: list(tests) for cell, tests in first.seen.items()}
    for cell, tests in second.seen.items():
        seen.setdefault(cell, []).extend(tests)
    matches = {match.source: match for match in (*second.finding.tracker, *first.finding.tracker)}
    finding = replace(
        first.finding, verdicts=first.finding.verdicts + second.finding.verdicts, tracker=tuple(matches.values())
    )
    joined = replace(
        first, finding=finding, signatures=first.signatures + second.signatures, moved=first.moved + second.moved
    )
    return _covering(joined, seen)
