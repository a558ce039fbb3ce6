"""Results as JUnit XML, for CI systems that show it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape

from matrix_bisect.model.probe import FAILURES, TestResult
from matrix_bisect.model.results import (
    ALARMS,
    CELL_FAILURES,
    CellResult,
    Finding,
    MatrixResult,
    Result,
    RunResult,
    SweepResult,
    TableResult,
    TestVerdict,
    TriageResult,
)
from matrix_bisect.support.text import printable

# The element that a test case holds, by its status. A case that passed holds none.
_TAGS = {
    **dict.fromkeys((*CELL_FAILURES, *ALARMS), "failure"),
    **dict.fromkeys(("infra", "missing"), "error"),
    **dict.fromkeys(("pass", "fixed"), ""),
}


@dataclass
class _Case:
    name: str
    status: str
    message: str = ""
    text: str = ""
    seconds: float = 0.0

    @property
    def tag(self) -> str:
        return _TAGS.get(self.status, "skipped")


@dataclass
class _Suite:
    name: str
    cases: list[_Case]


def junit(result: Result) -> bytes:
    """
    Return a result as JUnit XML.

    It is written as text. Building a tree of a night's 100,000 tests would take longer than judging them.
    """
    lines = ['<?xml version="1.0" encoding="utf-8"?>', '<testsuites name="matrix-bisect">']
    for suite in _suites(result):
        lines += _suite_lines(suite)
    lines.append("</testsuites>\n")
    return "\n".join(lines).encode()


def _suites(result: Result) -> Iterator[_Suite]:
    if isinstance(result, SweepResult):
        yield _Suite("findings", [_finding_case(finding) for finding in result.findings])
    if isinstance(result, MatrixResult | SweepResult):
        for cell in result.cells:
            yield _cell_suite(cell)
    elif isinstance(result, TriageResult):
        yield _Suite("triage", [_verdict_case(test) for test in result.tests])
    elif isinstance(result, RunResult):
        yield _Suite("run", [_search_case(result)])
    elif isinstance(result, TableResult):
        yield _Suite(result.kind, [_table_case(result)])


def _cell_suite(cell: CellResult) -> _Suite:
    cases = [_test_case(test, cell) for test in cell.tests]
    # The cell is a case too wherever no test tells its story.
    is_explained = cell.status in ("pass", "known") or (cell.signature and cell.signature.test)
    if not cases or not is_explained:
        cases.append(_Case(cell.id, cell.status, f"{cell.status}: {cell.reason}", seconds=cell.seconds))
    return _Suite(cell.id, cases)


def _test_case(test: TestResult, cell: CellResult) -> _Case:
    if test.id in cell.known:
        return _Case(test.id, "known", f"known: {cell.known[test.id]}", test.detail, test.seconds)
    message: str = test.outcome
    if test.signature and test.outcome in FAILURES:
        message = test.signature.text
    return _Case(test.id, test.outcome, message, test.detail, test.seconds)


def _finding_case(finding: Finding) -> _Case:
    lines = [str(culprit) for culprit in finding.culprits]
    lines += finding.cells
    return _Case(finding.title, finding.state, finding.state, "\n".join(lines))


def _verdict_case(test: TestVerdict) -> _Case:
    status: str = test.verdict or ""
    if status == "flaky":  # triage confirms a flaky test, while a sweep raises no alarm for one
        status = "fail"
    return _Case(test.id, status, f"{test.verdict}: {test.reason}", test.detail, test.seconds)


def _search_case(result: RunResult) -> _Case:
    failure = result.signature.text if result.signature else ""
    lines = [line for line in (failure, result.reason, result.reproduce) if line]
    status = {"found": "pass", "waiting": "skipped"}.get(result.status, "fail")
    return _Case(result.summary, status, result.summary, "\n".join(lines), result.seconds)


def _table_case(result: TableResult) -> _Case:
    lines = [" ".join(row.values()) for row in result.rows]
    status = "fail" if result.status else "pass"
    return _Case(result.title, status, text="\n".join(lines))


def _suite_lines(suite: _Suite) -> Iterator[str]:
    name = _quote(suite.name)
    tags = Counter(case.tag for case in suite.cases)
    counts = f'failures="{tags["failure"]}" errors="{tags["error"]}" skipped="{tags["skipped"]}"'
    yield f'<testsuite name="{name}" tests="{len(suite.cases)}" {counts}>'
    for case in suite.cases:
        attributes = f'classname="{name}" name="{_quote(case.name)}" time="{case.seconds:.3f}"'
        yield f"<testcase {attributes}>{_content(case)}</testcase>"
    yield "</testsuite>"


def _content(case: _Case) -> str:
    if case.tag:
        return f'<{case.tag} message="{_quote(case.message)}">{_quote(case.text)}</{case.tag}>'
    if case.text:
        return f"<system-out>{_quote(case.text)}</system-out>"
    return ""


def _quote(text: str) -> str:
    """Escape text for an element or an attribute. In an attribute, a bare line end or tab would become a space."""
    return escape(printable(text)).replace("\n", "&#10;").replace("\t", "&#9;")
