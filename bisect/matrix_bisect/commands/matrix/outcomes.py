"""What an outcome means for a cell, given the failures that the matrix file knows and the tests that must run."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from matrix_bisect.config.matrix import Cell, Known, Matrix, matches_test
from matrix_bisect.config.references import Reference
from matrix_bisect.envs.uv_errors import is_pinned_by_another
from matrix_bisect.failures.metrics import Metrics
from matrix_bisect.failures.signature import without_echoed_source
from matrix_bisect.model.probe import FAILURES, Outcome, Point, TestResult
from matrix_bisect.model.results import CELL_FAILURES, CellResult
from matrix_bisect.model.signature import Signature
from matrix_bisect.support.files import file_digest
from matrix_bisect.support.text import read_tail, shorten
from matrix_bisect.support.units import count

# Failures are kept by the id of their test. This stands in for an id where the failure is no test's.
WHOLE_CELL = ""
_LONGEST_CONFLICT = 550  # characters, so that the remedy that follows is still shown
_SOURCE_DIGEST_LENGTH = 12


def cell_result(matrix: Matrix, cell: Cell, outcome: Outcome, *, sharded: bool = False) -> CellResult:
    """Return the result of a cell whose probe had this outcome."""
    entries = [known for known in matrix.known if cell.is_selected(known.cells, outcome.point.installed)]
    result = CellResult(
        id=cell.id,
        status=outcome.kind,
        reason=outcome.reason,
        values=cell.names,
        versions=_versions_of_values(matrix, cell, outcome.point),
        installed=outcome.point.installed,
        point=outcome.point,
        signature=outcome.signature,
        tests=outcome.tests,
        known=_known_failures(entries, outcome),
        seconds=outcome.seconds,
        log=outcome.log,
        notes=outcome.notes,
        collected=outcome.collected,
        sources=_source_digests(matrix.root, outcome.tests),
    )
    if outcome.kind in ("infra", "unavailable"):
        return result
    if outcome.kind == "conflict":
        result = _suggest_override(result, matrix, cell)
    if not sharded:  # the numbers of one shard are not those of its cell
        return settle(_with_metrics(result, matrix, outcome), matrix.must_run)
    if outcome.kind == "empty" and outcome.collected:
        return replace(result, status="pass", reason="this shard had nothing to run")
    # A test that must run may be in another shard. That is checked when they are merged.
    return settle(result, must_run=())


def metrics_of(matrix: Matrix) -> Metrics:
    """Return the numbers that a matrix file asks for."""
    return Metrics.parse(matrix.metrics, matrix.measures)


def failures_of(cell: CellResult) -> dict[str, Signature]:
    """Return the cell's failures by test. One that is no test's is under `WHOLE_CELL`."""
    failures: dict[str, Signature] = {}
    for test in cell.tests:
        if test.outcome in FAILURES and test.signature:
            failures[test.id] = test.signature
    has_failed = cell.status in CELL_FAILURES or WHOLE_CELL in cell.known
    if cell.signature and not cell.signature.test:
        failures[WHOLE_CELL] = cell.signature
    elif has_failed and not failures:
        failures[WHOLE_CELL] = Signature(cell.status, cell.reason, cause=cell.status, message=cell.reason)
    return failures


def settle(cell: CellResult, must_run: Sequence[str]) -> CellResult:
    """
    Return the cell with its final status.

    It is "known" only if every failure is known, and none kept a test from running. It fails if a test that must
    run did not.
    """
    failures = failures_of(cell)
    unknown = {test: signature for test, signature in failures.items() if test not in cell.known}
    if unknown and cell.known and WHOLE_CELL not in unknown:
        return _led_by_first_of(unknown, cell)

    is_known_as_a_whole = WHOLE_CELL in cell.known
    if failures and not unknown:
        hidden = [test for test in cell.tests if test.outcome in ("not-run", "unfinished")]
        if hidden and not is_known_as_a_whole:
            return replace(cell, reason=f"a known failure kept {count(len(hidden), 'test')} from running")
        reasons = dict.fromkeys(cell.known.values())
        cell = replace(cell, status="known", reason="; ".join(reasons))

    if is_known_as_a_whole or cell.status not in ("pass", "known", "empty"):
        return cell
    if problem := _must_run_problem(cell.tests, must_run):
        return replace(cell, status="fail", reason=problem, signature=Signature("must-run", problem, message=problem))
    return cell


def source_digest(root: str, file: str) -> str | None:
    """Return a digest of a test file, or None if there is no such file."""
    path = Path(root, file)
    if not os.path.isfile(path):
        return None
    return file_digest(path)[:_SOURCE_DIGEST_LENGTH]


def _with_metrics(result: CellResult, matrix: Matrix, outcome: Outcome) -> CellResult:
    metrics = metrics_of(matrix)
    readings = metrics.read(outcome)
    if matrix.metrics and outcome.kind == "pass" and readings.keys() <= set(matrix.measures):
        result = replace(result, notes=(*result.notes, f"`metric` finds no number in the output of {result.id}"))
    units = {name: metrics.unit_of(name) for name in readings if metrics.unit_of(name)}
    return replace(result, metrics=readings, units=units)


def _versions_of_values(matrix: Matrix, cell: Cell, point: Point) -> dict[str, str]:
    """Return the installed version, or the image's digest, for each axis whose value does not say it."""
    versions = {}
    for axis in matrix.axes:
        value = cell.values[axis.name]
        version = point.installed.get(value.packages[0]) if value.packages else None
        if value.image and point.image:
            version = Reference.parse(point.image).short_digest
        if version and version != value.name:
            versions[axis.name] = version
    return versions


def _source_digests(root: str, tests: Iterable[TestResult]) -> dict[str, str]:
    digests = {}
    for file in sorted({str(test.id.file) for test in tests}):
        if found := source_digest(root, file):
            digests[file] = found
    return digests


def _suggest_override(result: CellResult, matrix: Matrix, cell: Cell) -> CellResult:
    """Add the remedy to a conflict between an axis and a pin of the project's, or of another package's."""
    for axis in matrix.axes:
        if not axis.package or cell.values[axis.name].overrides:
            continue
        if is_pinned_by_another(result.reason, axis.package):
            conflict = shorten(result.reason, _LONGEST_CONFLICT).rstrip(".")
            remedy = f"to test this {axis.package} in spite of that pin, add `override = true` to [axes.{axis.name}]"
            # The remedy is no part of the failure, by which a finding is known from night to night.
            return replace(result, reason=f"{conflict}; {remedy}", signature=failures_of(result)[WHOLE_CELL])
    return result


def _known_failures(entries: Sequence[Known], outcome: Outcome) -> dict[str, str]:
    """Return the reason that a `[[known]]` entry gives for each failure that it covers."""
    if not entries:
        return {}
    known = {}
    for test, text in _failure_texts(outcome).items():
        if reason := _known_reason(entries, test, text):
            known[test] = reason
    return known


def _failure_texts(outcome: Outcome) -> dict[str, str]:
    """Return the text of each failure, in which an entry's `match` is looked for."""
    texts: dict[str, str] = {}
    for test in outcome.tests:
        if test.outcome in FAILURES and test.signature:
            texts[test.id] = f"{test.signature.text}\n{test.detail}"
    is_a_tests_failure = outcome.signature and outcome.signature.test
    if outcome.kind in CELL_FAILURES and not is_a_tests_failure:
        output = read_tail(Path(outcome.log)) if outcome.log else ""
        texts[WHOLE_CELL] = f"{outcome.reason}\n{output}"
    return texts


def _known_reason(entries: Sequence[Known], test: str, text: str) -> str | None:
    for entry in entries:
        if entry.test and (test == WHOLE_CELL or not matches_test(entry.test, test)):
            continue
        if entry.match and not entry.match.search(without_echoed_source(text)):
            continue
        return entry.reason
    return None


def _led_by_first_of(unknown: dict[str, Signature], cell: CellResult) -> CellResult:
    """Make the first failure that is not known the cell's main one, so that a known one cannot hide it."""
    (test, signature), *others = unknown.items()
    reason = f"{test}: {signature.text}"
    if others:
        reason += f" (and {len(others)} more)"
    return replace(cell, status=signature.kind, reason=reason, signature=signature)


def _must_run_problem(tests: Sequence[TestResult], must_run: Iterable[str]) -> str | None:
    for pattern in must_run:
        # A file that is skipped as a whole has one result, which stands for every test in it.
        matching = [test for test in tests if matches_test(pattern, test.id) or test.id.holds(pattern)]
        if not matching:
            return f"must-run: no test matches {pattern}"
        for test in matching:
            if not test.ran:
                return f"must-run: {test.id} did not run ({test.detail or test.outcome})"
    return None
