"""Writes and reads bundles. A bundle is a zip file that holds `bundle.json` and the log of each cell."""

from __future__ import annotations

import io
import json
import os
import zipfile
import zlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from matrix_bisect.commands.matrix.cells import matrix_place
from matrix_bisect.config.matrix import Matrix
from matrix_bisect.model.probe import Shard
from matrix_bisect.model.results import CellResult, MatrixResult
from matrix_bisect.runtime.session import Session
from matrix_bisect.support.files import make_own_folder, write_atomically
from matrix_bisect.support.secrets import redact_data
from matrix_bisect.support.serial import digest, from_data, to_data
from matrix_bisect.support.text import read_tail

FORMAT = 1
_CONTENTS = "bundle.json"
_MEGABYTE = 1024 * 1024
_LARGEST_CONTENTS = 512 * _MEGABYTE
_LARGEST_LOG_WRITTEN = 8 * _MEGABYTE
_LARGEST_LOG_READ = 2 * _LARGEST_LOG_WRITTEN
_MOST_SHARDS = 9999
_PIPELINE_VARIABLES = ("BISECT_NIGHT", "GITHUB_RUN_ID", "CI_PIPELINE_ID")


class UnreadableBundle(Exception):
    """A file is missing, damaged, or not a bundle of this format."""


@dataclass(frozen=True)
class Bundle:
    """What `bundle.json` holds: the cells that a job ran, or what it learnt about a finding."""

    format: int
    id: str
    file: str  # the matrix file, within its project
    started: str
    matrix: str = ""  # the name of its history
    pipeline: str = ""  # the same for the jobs of one night, where CI tells
    shard: tuple[int, int] = (1, 1)  # K and N of `--shard K/N`
    must_run: tuple[str, ...] = ()
    cells: tuple[CellResult, ...] = ()  # `log` names a member of the bundle
    investigations: dict[str, Any] = field(default_factory=dict)  # by the id of a ticket


def pipeline_id() -> str:
    """Return the id of the CI pipeline that this job is part of. It is empty outside CI."""
    for name in _PIPELINE_VARIABLES:
        if value := os.environ.get(name):
            return value
    return ""


def write_matrix_bundle(session: Session, matrix: Matrix, name: str, result: MatrixResult, shard: Shard | None) -> None:
    """Write the cells that have run to the place that --bundle names."""
    shard = shard or Shard(1, of=1)
    bundle = Bundle(
        format=FORMAT,
        id=session.id,
        file=matrix_place(matrix),
        started=session.started,
        matrix=name,
        pipeline=pipeline_id(),
        shard=(shard.number, shard.of),
        must_run=matrix.must_run,
        cells=result.cells,
    )
    write_bundle(bundle, Path(session.options.bundle or ""))


def write_finding_bundle(session: Session, matrix: Matrix, ticket: str, investigation: object) -> None:
    """Write what was learnt about one finding to the place that --bundle names."""
    bundle = Bundle(
        format=FORMAT,
        id=session.id,
        file=matrix_place(matrix),
        started=session.started,
        investigations={ticket: to_data(investigation)},
    )
    write_bundle(bundle, Path(session.options.bundle or ""))


def write_bundle(bundle: Bundle, target: Path) -> None:
    """Write a bundle to a file, or into a folder under its own id."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        cells = tuple(_pack_log(cell, archive, f"logs/{number}.log") for number, cell in enumerate(bundle.cells))
        data = redact_data(to_data(replace(bundle, cells=cells)))
        archive.writestr(_CONTENTS, json.dumps(data))
    if target.is_dir():
        target /= f"{bundle.id}.bundle"
    write_atomically(target, content.getvalue())


def read_bundle(path: Path, logs: Path) -> Bundle:
    """Return the bundle in a file, and unpack its logs under `logs`. Raise `UnreadableBundle` if that fails."""
    try:
        with zipfile.ZipFile(path) as archive:
            bundle = _read_contents(archive)
            # Nothing is unpacked under a name that the bundle chose, so it cannot write anywhere.
            folder = make_own_folder(logs) / f"merged-{digest(bundle.id)}"
            cells = [_unpack_log(cell, archive, folder / f"{at:04}.log") for at, cell in enumerate(bundle.cells)]
        return replace(bundle, cells=tuple(cells), investigations=_without_logs(bundle.investigations))
    except (OSError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise UnreadableBundle(f"{path} is missing, cut off or not a bundle: {error}") from None


def _read_contents(archive: zipfile.ZipFile) -> Bundle:
    if archive.getinfo(_CONTENTS).file_size > _LARGEST_CONTENTS:
        raise ValueError("it is too large")
    data = json.loads(archive.read(_CONTENTS))
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise ValueError("it has another format; use one version of matrix-bisect on all runners")
    bundle = from_data(data, Bundle)
    number, total = bundle.shard
    if not 1 <= number <= total <= _MOST_SHARDS:
        raise ValueError("its shard is out of range")
    return bundle


def _pack_log(cell: CellResult, archive: zipfile.ZipFile, member: str) -> CellResult:
    if not cell.log:
        return cell
    archive.writestr(member, read_tail(Path(cell.log), _LARGEST_LOG_WRITTEN))
    return replace(cell, log=member)


def _unpack_log(cell: CellResult, archive: zipfile.ZipFile, target: Path) -> CellResult:
    if not cell.log:
        return replace(cell, log=None)
    with archive.open(cell.log) as member:
        write_atomically(target, member.read(_LARGEST_LOG_READ))
    return replace(cell, log=str(target))


def _without_logs(data: Any) -> Any:
    """Drop every `log`, at any depth. They are paths on another machine, and here they could name any file."""
    if isinstance(data, list):
        return [_without_logs(item) for item in data]
    if isinstance(data, dict):
        return {key: None if key == "log" else _without_logs(value) for key, value in data.items()}
    return data
