"""Any result as blocks of text."""

from __future__ import annotations

from collections.abc import Iterator

from matrix_bisect.model.results import MatrixResult, Result, RunResult, SweepResult, TableResult, TriageResult

from .document import Block, Bullets, Heading, InFull, Paragraph, Status, Table
from .matrix import matrix_blocks
from .run import run_blocks
from .sweep import sweep_blocks
from .triage import triage_blocks
from .waiting import waiting_blocks

_STATUS_COLUMNS = ("status", "outcome")


def blocks(result: Result) -> Iterator[Block]:
    """Lay out a result: first what its command found, and then what every result may have."""
    match result:
        case RunResult(status="waiting"):
            yield from waiting_blocks(result)
        case RunResult():
            yield from run_blocks(result)
        case MatrixResult():
            yield from matrix_blocks(result)
        case TriageResult():
            yield from triage_blocks(result)
        case SweepResult():
            yield from sweep_blocks(result)
        case TableResult():
            yield from _table_blocks(result)
    if result.notes:
        yield Heading("Notes")
        yield Bullets(result.notes)
    if result.interrupted:
        yield Heading("Interrupted")
    elif result.error:
        yield Heading(f"Stopped by a fault of the machine or an index: {result.error}")
    yield InFull([Paragraph(f"Run {result.id}, by matrix-bisect.")])


def _table_blocks(result: TableResult) -> Iterator[Block]:
    yield Heading(result.title, 1)
    if result.rows:
        yield Table(list(result.rows[0]), [_table_row(row) for row in result.rows])
    else:
        yield Paragraph("Nothing yet.")


def _table_row(row: dict[str, str]) -> list[str]:
    return [Status(value) if column in _STATUS_COLUMNS else value for column, value in row.items()]
