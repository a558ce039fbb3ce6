"""One finding for each cause: what the searches show may join findings, or split one."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

from matrix_bisect.model.results import Culprit, Finding
from matrix_bisect.model.signature import Signature
from matrix_bisect.model.test_id import TestId

from .findings import Tracked, tests_in, title
from .fingerprints import alike, make_fingerprint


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
    """
    Join the findings that lead to the same change.

    Tonight's may read differently. One that was reported before takes in only the same failure, or it would hide news.
    """
    joined: list[Tracked] = []
    for tracked in findings:
        for at, earlier in enumerate(joined):
            if _belong_together(earlier, tracked):
                joined[at] = _join_two(earlier, tracked)
                break
        else:
            joined.append(tracked)
    return joined


def harm_of_the_fix(finding: Finding, others: Sequence[Finding]) -> list[str]:
    """Return a warning for each other finding that came with the very change that mends this one."""
    fixes = {(one.kind, one.name, one.value): one for one in _precise_culprits(finding) if one.direction == "fixed"}
    warnings = []
    for other in others:
        for culprit in _precise_culprits(other):
            fix = fixes.get((culprit.kind, culprit.name, culprit.value))
            if fix and culprit.direction != "fixed":
                warnings.append(f"{fix} fixes this, but brings another failure: {other.title}")
    return warnings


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


def _belong_together(one: Tracked, other: Tracked) -> bool:
    if _cause(one.finding) != _cause(other.finding):
        return False
    if "ongoing" not in (one.finding.state, other.finding.state):
        return True
    return any(_is_same_failure(mine, theirs) for mine in one.signatures for theirs in other.signatures)


def _is_same_failure(one: Signature, other: Signature) -> bool:
    if one.kind == other.kind == "slow":  # the message holds a night's readings
        return one.cause == other.cause
    return alike(one, other)


def _precise_culprits(finding: Finding) -> list[Culprit]:
    """Return the releases or commits that a search ended at. An axis or a pin is wide enough to hold two causes."""
    if not finding.culprits or finding.culprits[-1].kind not in ("version", "commit"):
        return []
    return [culprit for culprit in finding.culprits if culprit.kind == finding.culprits[-1].kind]


def _cause(finding: Finding) -> Hashable:
    """Return a key that two findings share only if they were followed to the same releases or commits."""
    culprits = _precise_culprits(finding)
    if not culprits:
        return finding.fingerprint
    # One release may fix one test and break another.
    changes = tuple((one.kind, one.name, one.value, one.direction == "fixed") for one in culprits)
    is_loss = finding.first_state == "lost"
    is_about_numbers = finding.signature is not None and finding.signature.kind == "slow"
    return is_loss, is_about_numbers, changes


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
        first,
        finding=finding,
        signatures=first.signatures + second.signatures,
        moved=first.moved + second.moved,
        overflow=first.overflow + second.overflow,
    )
    return _covering(joined, seen)
