"""Results as JUnit XML, for CI systems that show it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from xml.etree import ElementTree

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


@dataclass(frozen=True)
class _Case:
    name: str
    tag: str | None = None  # failure, error or skipped
    message: str = ""
    text: str = ""
    seconds: float = 0.0


def _cell(cell: CellResult) -> Iterator[_Case]:
    for test in cell.tests:
        failed = test.outcome in FAILURES and test.id not in cell.known
        message = (
            f"known: {cell.known[test.id]}"
            if test.id in cell.known
            else test.signature.text
            if test.signature
            else test.outcome
        )
        yield _Case(
            test.id,
            "failure" if failed else None if test.outcome == "pass" else "skipped",
            message,
            test.detail,
            test.seconds,
        )
    # The cell is a case too wherever no test tells its story.
    if not cell.tests or (cell.status not in ("pass", "known") and not (cell.signature and cell.signature.test)):
        tag = (
            "failure"
            if cell.status in CELL_FAILURES
            else "error"
            if cell.status == "infra"
            else None
            if cell.status == "pass"
            else "skipped"
        )
        yield _Case(cell.id, tag, f"{cell.status}: {cell.reason}", seconds=cell.seconds)


def _suites(result: Result) -> Iterator[tuple[str, list[_Case]]]:
    if isinstance(result, SweepResult):
        tags = {**dict.fromkeys(ALARMS, "failure"), "infra": "error", "fixed": None}
        yield (
            "findings",
            [
                _Case(f.title, tags.get(f.state, "skipped"), f.state, "\n".join([*map(str, f.culprits), *f.cells]))
                for f in result.findings
            ],
        )
    if isinstance(result, MatrixResult | SweepResult):
        yield from ((cell.id, list(_cell(cell))) for cell in result.cells)
    elif isinstance(result, TriageResult):
        tags = {**dict.fromkeys((*FAILURES, "flaky"), "failure"), "missing": "error", "pass": None}
        yield (
            "triage",
            [
                _Case(t.id, tags.get(t.verdict or "", "skipped"), f"{t.verdict}: {t.reason}", t.detail, t.seconds)
                for t in result.tests
            ],
        )
    elif isinstance(result, RunResult):
        text = "\n".join(
            filter(None, [result.signature.text if result.signature else "", result.reason, result.reproduce])
        )
        yield (
            "run",
            [
                _Case(
                    result.summary,
                    None if result.status == "found" else "failure",
                    result.summary,
                    text,
                    result.seconds,
                )
            ],
        )
    elif isinstance(result, TableResult):
        yield (
            result.kind,
            [
                _Case(
                    result.title,
                    "failure" if result.status else None,
                    text="\n".join(" ".join(row.values()) for row in result.rows),
                )
            ],
        )


def junit(result: Result) -> bytes:
    root = ElementTree.Element("testsuites", name="matrix-bisect")
    for name, cases in _suites(result):
        counts = {
            key: str(sum(case.tag == tag for case in cases))
            for key, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped"))
        }
        suite = ElementTree.SubElement(root, "testsuite", {"name": printable(name), "tests": str(len(cases)), **counts})
        for case in cases:
            element = ElementTree.SubElement(
                suite, "testcase", classname=printable(name), name=printable(case.name), time=f"{case.seconds:.3f}"
            )
            if case.tag:
                ElementTree.SubElement(element, case.tag, message=printable(case.message)).text = printable(case.text)
            elif case.text:
                ElementTree.SubElement(element, "system-out").text = printable(case.text)
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True))
