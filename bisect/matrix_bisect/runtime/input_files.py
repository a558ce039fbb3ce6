"""Notices that a file which a run started from has changed by the time that it is resumed."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from matrix_bisect.config.project import Request, default_matrix
from matrix_bisect.envs.checkouts.relocation import named_paths
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.files import tree_digest


def input_digests(request: Request) -> dict[str, str]:
    """Return a digest of each file or folder that the request names."""
    return {str(path): tree_digest(path) or "" for path in _input_files(request) if os.path.exists(path)}


def check_unchanged(at_the_start: dict[str, str]) -> None:
    """Refuse to mix the outcomes of two different questions."""
    for path, digest in at_the_start.items():
        if tree_digest(Path(path)) != digest:
            raise UsageError(f"{path} has changed since this run began; start a new run")


def _input_files(request: Request) -> Iterator[Path]:
    options, cwd = request.options, request.cwd
    named = [*options.requirement, *options.carry, options.good_lock, options.bad_lock]
    yield from map(Path, filter(None, named))
    ends = [end.removeprefix("lock:") for end in (request.good, request.bad) if end]
    yield from (cwd / name for name in ends if os.path.isfile(cwd / name))
    yield from (path for _, path in named_paths([request.command], cwd) if path.suffix in (".py", ".sh"))
    uses_a_matrix = request.kind in ("matrix", "sweep") or options.cell or not request.command
    matrix = Path(options.matrix) if options.matrix else default_matrix(cwd) if uses_a_matrix else None
    if matrix:
        yield matrix
        yield from matrix.parent.glob(f"locks/{matrix.stem}.*.txt")
