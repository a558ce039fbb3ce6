"""Decides whether a finding that was open is ongoing, or fixed. A test that did not run is not fixed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from matrix_bisect.config.matrix import Matrix
from matrix_bisect.failures.messages import is_masked
from matrix_bisect.model.results import Finding
from matrix_bisect.model.signature import Signature

from .changes import changes_between
from .findings import Tracked, tests_in, title
from .fingerprints import alike
from .grouping import Group, OpenFinding
from .lanes import Lane
from .losses import was_removed
from .tracker import Tracker


def follow(opened: OpenFinding, matrix: Matrix, lanes: Mapping[str, Lane], tracker: Tracker) -> Tracked | None:
    """Return the finding as it is tonight. It is None if all its tests and cells have been taken out."""
    tracked = opened.tracked
    finding = replace(tracked.finding, draft=None)
    unmended, mended_in = _check_tests(opened, matrix, lanes)
    if unmended:
        finding = replace(finding, state="ongoing", cells=tuple(unmended), tests=tests_in(unmended))
        if filed := tracker.filed(finding.fingerprint):
            finding = replace(finding, tracker=(filed,))
        return replace(tracked, finding=_in_real_words(finding, opened.tonight, lanes), seen=unmended)
    if mended_in:
        return replace(tracked, finding=_as_fixed(finding, mended_in))
    return None


def _check_tests(
    opened: OpenFinding, matrix: Matrix, lanes: Mapping[str, Lane]
) -> tuple[dict[str, tuple[str, ...]], Lane | None]:
    """Return the tests in each cell that keep the finding open, and the first lane where one of its tests passed."""
    unmended = {cell: dict.fromkeys(tests) for cell, tests in opened.tonight.seen.items()}  # ordered sets
    mended_in = None
    in_matrix = {cell.id for cell in matrix.cells()}
    for cell, tests in opened.tracked.seen.items():
        if cell not in in_matrix:
            continue
        lane = lanes.get(cell)  # None if the cell was no part of tonight
        for test in tests:
            if test in unmended.get(cell, {}):
                continue
            if lane and lane.passed(test):
                mended_in = mended_in or lane
            elif not lane or not was_removed(lane, test):
                unmended.setdefault(cell, {})[test] = None
    return {cell: tuple(tests) for cell, tests in unmended.items()}, mended_in


def _as_fixed(finding: Finding, lane: Lane) -> Finding:
    """Return the finding as fixed, with what has changed since the lane's last night."""
    changes = {}
    if lane.last_night:
        changes = changes_between(lane.last_night.cell, lane.cell)
    return replace(finding, state="fixed", changes=changes, pending=False, notes=())


def _in_real_words(finding: Finding, tonight: Group, lanes: Mapping[str, Lane]) -> Finding:
    """Return the finding with tonight's message, if an older version stored it with its numbers masked."""
    if not finding.signature or not is_masked(finding.signature.text):
        return finding
    signature = _first_alike(finding.signature, tonight, lanes)
    if not signature:
        return finding
    search = finding.search
    if search and search.signature:
        search = replace(search, signature=signature)
    return replace(finding, signature=signature, title=title(signature, finding.tests, finding.cells), search=search)


def _first_alike(stored: Signature, tonight: Group, lanes: Mapping[str, Lane]) -> Signature | None:
    for cell, tests in tonight.seen.items():
        for test in tests:
            signature = lanes[cell].failures.get(test)
            if signature and alike(stored, signature):
                return signature
    return None
