"""Chooses among the cells of a matrix, and names the matrix under which their nights are kept."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from matrix_bisect.config.matrix import Cell, Matrix
from matrix_bisect.config.options import Options
from matrix_bisect.envs.checkouts.git import Repository
from matrix_bisect.search.pairwise import covering
from matrix_bisect.store.history import History
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.files import relative_to
from matrix_bisect.support.secrets import without_credentials

from .command_lines import search_command

# What differs between the URLs of one repository: the scheme, SSH's user, and the ending.
_URL_DECORATION = re.compile(r"^\w+://|git@|\.git/?$")
_MOST_NIGHTS_READ = 5000  # of all cells together


def matrix_name(matrix: Matrix) -> str:
    """Return the name that its history is kept under. It is the same on every runner that clones the repository."""
    if matrix.name:
        return matrix.name
    file = matrix.file.resolve()
    repository = Repository.around(matrix.file.parent)
    if not repository:
        return str(file)
    origin = repository.ask("config", "remote.origin.url")
    if not origin:
        return str(file)
    host_and_path = _URL_DECORATION.sub("", without_credentials(origin)).replace(":", "/")
    return f"{host_and_path}/{os.path.relpath(file, repository.path)}"


def matrix_place(matrix: Matrix) -> str:
    """Return the path of the matrix file within its project, wherever a runner has put that."""
    repository = Repository.around(matrix.file.parent)
    project = repository.path if repository else Path.cwd()
    return relative_to(matrix.file, project) or matrix.file.name


def select_cells(matrix: Matrix, options: Options) -> tuple[list[Cell], list[str]]:
    """Return the cells to run, and the ids of those that --pairwise leaves out."""
    cells = matrix.cells(options.only)
    if not cells:
        raise UsageError(f"{matrix.file} excludes every cell that was asked for")
    if not options.pairwise:
        return cells, []
    needed = set(covering([cell.names for cell in cells]))
    chosen = [cell for at, cell in enumerate(cells) if at in needed]
    left_out = [cell.id for at, cell in enumerate(cells) if at not in needed]
    return chosen, left_out


@dataclass(frozen=True, order=True)
class Distance:
    """How far apart two cells are. The fields are compared in this order."""

    axes: int  # on which they differ
    axes_without_packages: int  # a difference in packages is better, as it can be searched further
    steps: int  # between their values, in the lists of those axes


def distance(one: Mapping[str, str], other: Mapping[str, str], matrix: Matrix) -> Distance:
    """Return how far apart two cells are. Each is given as the name of its value on each axis."""
    differing = [axis for axis in matrix.axes if one.get(axis.name) != other.get(axis.name)]
    without_packages = 0
    steps = 0
    for axis in differing:
        if not any(value.packages or value.image for value in axis.values):
            without_packages += 1
        listed = [value.name for value in axis.values]
        # A stored cell may have a value that has since left the matrix file.
        if one.get(axis.name) in listed and other.get(axis.name) in listed:
            steps += abs(listed.index(one[axis.name]) - listed.index(other[axis.name]))
    return Distance(len(differing), without_packages, steps)


def nearest_passing(history: History, name: str, matrix: Matrix, cell: Cell) -> str:
    """Return advice that names the nearest cell that passed when it last ran."""
    last_status: dict[str, str] = {}
    for night in history.nights(name, limit=_MOST_NIGHTS_READ):
        last_status.setdefault(night.cell, night.status)
    passing = [other for other in matrix.cells() if other.id != cell.id and last_status.get(other.id) == "pass"]
    if not passing:
        return "Run `bisect matrix` to find a cell that passes, and search between the two cells."
    nearest = min(passing, key=lambda other: distance(other.names, cell.names, matrix))
    command = search_command(matrix, nearest.id, cell.id)
    return f"The nearest cell that passes is {nearest.id}. To compare them: {command}"
