"""`bisect export`: the work as jobs for a CI fleet."""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from matrix_bisect.commands.matrix.cells import matrix_name, select_cells
from matrix_bisect.commands.matrix.command_lines import command_line
from matrix_bisect.commands.matrix.shards import stored_durations
from matrix_bisect.commands.sweep.findings import open_findings
from matrix_bisect.commands.sweep.tickets import write_ticket
from matrix_bisect.config.matrix import Cell, Matrix
from matrix_bisect.config.project import Request
from matrix_bisect.model.hardware import Need
from matrix_bisect.runtime.probes import open_matrix
from matrix_bisect.store.history import History
from matrix_bisect.support.files import write_atomically

_COMPARISON_WORDS = {">=": "ge", "<=": "le", "==": "", "!=": "ne", ">": "gt", "<": "lt"}
_NOT_FOR_A_TAG = re.compile(r"[^\w.-]+")
_USUAL_MINUTES = 360  # GitHub's default. GitLab's is an hour, which a cell alone may take
_MINUTES_TO_PREPARE = 60


@dataclass(frozen=True)
class CiJob:
    """One command for one runner."""

    name: str
    cell: str
    shard: str  # "K/N", or empty for the whole cell
    tags: tuple[str, ...]  # that the runner must have
    command: str
    bundle: str  # the file that the command leaves
    minutes: int = _USUAL_MINUTES  # after which the CI service may end it


def export(request: Request, history: History) -> tuple[list[CiJob], list[str]]:
    """Return the jobs, and the ids of the cells that --pairwise left out."""
    matrix = open_matrix(request)
    options = request.options
    if options.pending:
        return _finding_jobs(matrix, history), []
    cells, left_out = select_cells(matrix, options)
    if options.durations:
        _write_durations(Path(options.durations), matrix, cells, history)
    return _cell_jobs(matrix, cells, options.shards, options.durations), left_out


def _cell_jobs(matrix: Matrix, cells: Sequence[Cell], shards: int, durations: str | None) -> list[CiJob]:
    """Return a job for each shard of each cell."""
    jobs: list[CiJob] = []
    for cell in cells:
        for number in range(1, shards + 1):
            shard = ""
            arguments = ["--only", cell.id]
            if shards > 1:
                shard = f"{number}/{shards}"
                arguments += ["--shard", shard]
                if durations:
                    arguments += ["--durations", os.path.relpath(durations)]
            bundle = f"bundles/cell-{len(jobs) + 1}.bundle"
            job = CiJob(
                name=f"{cell.id} {shard}".strip(),
                cell=cell.id,
                shard=shard,
                tags=_runner_tags(matrix, cell),
                command=command_line("matrix", matrix, *arguments, "--bundle", bundle),
                bundle=bundle,
                minutes=_minutes(matrix),
            )
            jobs.append(job)
    return jobs


def _finding_jobs(matrix: Matrix, history: History) -> list[CiJob]:
    """Return a job for each finding whose search is still to be done."""
    jobs: list[CiJob] = []
    for tracked in open_findings(history, matrix_name(matrix)):
        if not tracked.case or not tracked.finding.pending:
            continue
        cell = matrix.cell(tracked.case.cell)
        bundle = f"bundles/finding-{len(jobs) + 1}.bundle"
        job = CiJob(
            name=f"bisect {tracked.finding.fingerprint}",
            cell=cell.id,
            shard="",
            tags=_runner_tags(matrix, cell),
            command=command_line("sweep", matrix, "--finding", write_ticket(tracked.case), "--bundle", bundle),
            bundle=bundle,
            minutes=_minutes(matrix),
        )
        jobs.append(job)
    return jobs


def _minutes(matrix: Matrix) -> int:
    """Return a time limit that lets our own cap come first. A job that is killed leaves no bundle."""
    return max(_USUAL_MINUTES, math.ceil(matrix.timeout / 60) + _MINUTES_TO_PREPARE)


def _write_durations(file: Path, matrix: Matrix, cells: Sequence[Cell], history: History) -> None:
    name = matrix_name(matrix)
    durations = {cell.id: stored_durations(history, name, cell.id) for cell in cells}
    write_atomically(file, json.dumps(durations))


def _runner_tags(matrix: Matrix, cell: Cell) -> tuple[str, ...]:
    """Return the tags for the hardware that a cell requires. Those in `[runners]` win over the made-up ones."""
    tags: list[str] = []
    for requirement in matrix.recipe(cell).requires:
        tags += matrix.runners.get(requirement) or _made_up_tags(Need.parse(requirement))
    if not tags:
        tags += matrix.runners.get("default", ())
    return tuple(dict.fromkeys(tags))


def _made_up_tags(need: Need) -> list[str]:
    """Return a wide and a narrow tag: `cuda>=9.0` gives `cuda` and `cuda-ge-9.0`."""
    comparison = _COMPARISON_WORDS.get(need.comparison or "")
    capability = ".".join(map(str, need.capability))
    narrow = "-".join(part for part in (need.kind, comparison, capability, need.name) if part)
    return [need.kind, _NOT_FOR_A_TAG.sub("-", narrow)]
