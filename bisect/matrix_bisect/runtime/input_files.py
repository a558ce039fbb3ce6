"""The files that a run starts from. If one changes, the run cannot be resumed: it would mix two questions."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from matrix_bisect.config.folders import default_matrix
from matrix_bisect.config.project import Request
from matrix_bisect.envs.checkouts.relocation import named_paths
from matrix_bisect.executors.scripts import is_script
from matrix_bisect.model.recipe import Command
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.files import source_files, tree_digest
from matrix_bisect.support.serial import digest


def input_digests(request: Request) -> dict[str, str]:
    """Return a digest of each file or folder that the request names, by its path."""
    options = request.options
    paths = [*_files_in_ends(request), *(Path(lock) for lock in (options.good_lock, options.bad_lock) if lock)]
    if not options.by_hand:  # between two marks, people edit their scripts and check other commits out
        paths += [*_files_in_options(request), *_named_scripts([request.command], request.cwd), *_matrix_files(request)]
    return {str(path): tree_digest(path) or "" for path in paths if os.path.exists(path)}


def check_unchanged(at_the_start: dict[str, str]) -> None:
    """Raise UsageError if a file no longer has the digest that `input_digests` gave it."""
    for path, earlier in at_the_start.items():
        if tree_digest(Path(path)) != earlier:
            raise UsageError(f"{path} has changed since this run began; start a new run")


def scripts_digest(commands: Iterable[Command], cwd: Path) -> str:
    """Return one digest of all the scripts that the commands name."""
    digests = []
    for script in _named_scripts(commands, cwd):
        digests += [tree_digest(file) for file in source_files(script)]
    return digest(digests)


def _named_scripts(commands: Iterable[Command], cwd: Path) -> list[Path]:
    return [path for _, path in named_paths(commands, cwd) if is_script(path)]


def _files_in_options(request: Request) -> list[Path]:
    options = request.options
    return [Path(name) for name in (*options.requirement, *options.carry)]


def _files_in_ends(request: Request) -> list[Path]:
    names = [end.removeprefix("lock:") for end in (request.good, request.bad) if end]
    return [request.cwd / name for name in names if os.path.isfile(request.cwd / name)]


def _matrix_files(request: Request) -> list[Path]:
    """Return the matrix file and its locks, if the request uses one."""
    options = request.options
    matrix = None
    if options.matrix:
        matrix = Path(options.matrix)
    elif request.kind in ("matrix", "sweep") or options.cell or not request.command:
        matrix = default_matrix(request.cwd)
    if matrix is None:
        return []
    return [matrix, *matrix.parent.glob(f"locks/{matrix.stem}.*.txt")]
