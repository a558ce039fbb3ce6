"""Results as JUnit XML, for CI systems that show it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from html import escape
from typing import NamedTuple

from matrix_bisect.model.probe import FAILURES
from matrix_bisect.model.results import (
    ALARMS,
    CELL_FAILURES,
    CellResult,
    MatrixResult,
    Result,
    RunResult,
    SweepResult,
    TableResult,
    TriageResult,
)
from matrix_bisect.support.text import printable

# What is not listed here is reported as skipped.
_TAGS = {
    **dict.fromkeys((*CELL_FAILURES, *ALARMS), "failure"),
    **dict.fromkeys(("infra", "missing"), "error"),
    **dict.fromkeys(("pass", "fixed"), ""),
}


class _Case(NamedTuple):
    name: str
    status: str
    message: str = ""
    text: str = ""
    seconds: float = 0.0


def _cell(cell: CellResult) -> Iterator[_Case]:
    for test in cell.tests:
        if test.id in cell.known:
            yield _Case(test.id, "known", f"known: {cell.known[test.id]}", test.detail, test.seconds)
        else:
            message = test.signature.text if test.signature and test.outcome in FAILURES else test.outcome
            yield _Case(test.id, test.outcome, message, test.detail, test.seconds)
    # The cell is a case too wherever no test tells its story.
    if not cell.tests or (cell.status not in ("pass", "known") and not (cell.signature and cell.signature.test)):
        yield _Case(cell.id, cell.status, f"{cell.status}: {cell.reason}", seconds=cell.seconds)


def _suites(result: Result) -> Iterator[tuple[str, Iterable[_Case]]]:
    if isinstance(result, SweepResult):
        texts = ("\n".join([*map(str, finding.culprits), *finding.cells]) for finding in result.findings)
        yield "findings", (_Case(f.title, f.state, f.state, t) for f, t in zip(result.findings, texts, strict=True))
    if isinstance(result, MatrixResult | SweepResult):
        yield from ((cell.id, _cell(cell)) for cell in result.cells)
    elif isinstance(result, TriageResult):
        status = {test.id: "fail" if test.verdict == "flaky" else test.verdict or "" for test in result.tests}
        cases = (_Case(t.id, status[t.id], f"{t.verdict}: {t.reason}", t.detail, t.seconds) for t in result.tests)
        yield "triage", cases
    elif isinstance(result, RunResult):
        lines = filter(None, [result.signature.text if result.signature else "", result.reason, result.reproduce])
        outcome = "pass" if result.status == "found" else "fail"
        yield "run", [_Case(result.summary, outcome, result.summary, "\n".join(lines), result.seconds)]
    elif isinstance(result, TableResult):
        text = "\n".join(" ".join(row.values()) for row in result.rows)
        yield result.kind, [_Case(result.title, "fail" if result.status else "pass", text=text)]


def _quote(text: str) -> str:
    return escape(printable(text)).replace("\n", "&#10;").replace("\t", "&#9;")


def _element(suite: str, case: _Case) -> str:
    inside = ""
    if tag := _TAGS.get(case.status, "skipped"):
        inside = f'<{tag} message="{_quote(case.message)}">{_quote(case.text)}</{tag}>'
    elif case.text:
        inside = f"<system-out>{_quote(case.text)}</system-out>"
    return f'<testcase classname="{suite}" name="{_quote(case.name)}" time="{case.seconds:.3f}">{inside}</testcase>'


def junit(result: Result) -> bytes:
    """Written as text: building a tree of a night's 100,000 tests would take longer than judging them."""
    lines = ['<?xml version="1.0" encoding="utf-8"?>', '<testsuites name="matrix-bisect">']
    for name, some in _suites(result):
        suite, cases = _quote(name), list(some)
        tags = Counter(_TAGS.get(case.status, "skipped") for case in cases)
        counts = f'failures="{tags["failure"]}" errors="{tags["error"]}" skipped="{tags["skipped"]}"'
        lines.append(f'<testsuite name="{suite}" tests="{len(cases)}" {counts}>')
        lines += [*(_element(suite, case) for case in cases), "</testsuite>"]
    return "\n".join([*lines, "</testsuites>\n"]).encode()
