"""`bisect export`: the work as jobs for a CI fleet."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

from matrix_bisect.commands.matrix.cells import command_line, matrix_name
from matrix_bisect.commands.matrix.command import select_cells, stored_durations
from matrix_bisect.commands.sweep.command import open_findings
from matrix_bisect.commands.sweep.findings import write_ticket
from matrix_bisect.config.matrix import Cell, Matrix
from matrix_bisect.config.project import Request
from matrix_bisect.model.hardware import Need
from matrix_bisect.runtime.probes import open_matrix
from matrix_bisect.store.history import History
from matrix_bisect.support.files import write_atomically

_COMPARISONS = {">=": "ge", "<=": "le", "==": "", "!=": "ne", ">": "gt", "<": "lt"}


@dataclass(frozen=True)
class CiJob:
    name: str
    cell: str
    shard: str
    tags: tuple[str, ...]
    command: str
    bundle: str


def runner_tags(matrix: Matrix, cell: Cell) -> tuple[str, ...]:
    """From `[runners]`; otherwise `cuda>=9.0` gives `cuda` and `cuda-ge-9.0`."""
    tags: list[str] = []
    for text in matrix.recipe(cell).requires:
        need = Need.parse(text)
        parts = [need.kind, _COMPARISONS.get(need.comparison or ""), ".".join(map(str, need.capability)), need.name]
        tags += matrix.runners.get(text) or [need.kind, re.sub(r"[^\w.-]+", "-", "-".join(filter(None, parts)))]
    return tuple(dict.fromkeys(tags or matrix.runners.get("default", ())))


def export(request: Request, history: History) -> tuple[list[CiJob], list[str]]:
    """The jobs, and the cells that --pairwise left out."""
    matrix, options = open_matrix(request), request.options
    name, jobs = matrix_name(matrix), list[CiJob]()

    def add(label: str, cell: Cell, shard: str, command: str, *arguments: str) -> None:
        bundle = f"bundles/{'finding' if options.pending else 'cell'}-{len(jobs) + 1}.bundle"
        line = command_line(command, matrix, *arguments, "--bundle", bundle)
        jobs.append(CiJob(label, cell.id, shard, runner_tags(matrix, cell), line, bundle))

    if options.pending:
        for tracked in open_findings(history, name):
            if tracked.case and tracked.finding.pending:
                label = f"bisect {tracked.finding.fingerprint}"
                add(label, matrix.cell(tracked.case.cell), "", "sweep", "--finding", write_ticket(tracked.case))
        return jobs, []
    cells, left_out = select_cells(matrix, options)
    balance = []
    if options.durations:
        durations = {cell.id: stored_durations(history, name, cell.id) for cell in cells}
        write_atomically(Path(options.durations), json.dumps(durations))
        balance = ["--durations", os.path.relpath(options.durations)]
    for cell in cells:
        for number in range(1, options.shards + 1):
            shard = f"{number}/{options.shards}" if options.shards > 1 else ""
            add(
                f"{cell.id} {shard}".strip(),
                cell,
                shard,
                "matrix",
                "--only",
                cell.id,
                *(["--shard", shard, *balance] if shard else []),
            )
    return jobs, left_out
