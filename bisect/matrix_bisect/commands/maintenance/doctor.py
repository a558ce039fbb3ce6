"""`bisect doctor`: whether this machine has what runs will need."""

from __future__ import annotations

import contextlib
import shutil
import subprocess
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from uv import find_uv_bin

from matrix_bisect.config.folders import default_matrix
from matrix_bisect.config.matrix import Matrix
from matrix_bisect.config.project import Request
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.images.runtimes.protocol import runtimes_on_path
from matrix_bisect.envs.indexes.listings import MaybeAbsent, files_on
from matrix_bisect.envs.indexes.locations import Location, locate_index
from matrix_bisect.envs.indexes.settings import InstallerSettings, load_settings
from matrix_bisect.envs.venv.pythons import installed_pythons
from matrix_bisect.executors.devices.detection import broken_cards, detect, responds
from matrix_bisect.executors.local import LocalExecutor
from matrix_bisect.model.recipe import Indexes, NamedIndex, Recipe
from matrix_bisect.model.results import TableResult
from matrix_bisect.runtime.probes import index_options, merge_indexes, open_matrix
from matrix_bisect.store.history import History
from matrix_bisect.support.errors import BisectError
from matrix_bisect.support.files import cache_folder, home_folder
from matrix_bisect.support.secrets import redact
from matrix_bisect.support.units import count, format_size

_LITTLE_ROOM = 2 * 1024**3  # bytes
_PACKAGE_ON_ANY_INDEX = "pip"


@dataclass(frozen=True)
class _Check:
    subject: str
    status: Literal["ok", "absent", "unavailable", "warning", "problem"]  # only a problem fails the command
    detail: str


@dataclass(frozen=True)
class _CellHere:
    recipe: Recipe
    lack: str | None  # why it cannot run on this machine


def doctor(request: Request) -> TableResult:
    """Check the tools, indexes, devices and disks, and which cells of the matrix can run here."""
    has_matrix = request.options.matrix or default_matrix(request.cwd)
    matrix = open_matrix(request) if has_matrix else None
    cells = _cells_here(request, matrix)
    checks = [
        *_check_tools(),
        *_check_indexes(request, matrix, cells),
        *_check_devices(),
        _check_disk("cache", cache_folder()),
        _check_disk("history", home_folder()),
        _check_history(),
    ]
    if matrix:
        checks += _check_cells(matrix, cells)
    rows = [{"check": check.subject, "status": check.status, "detail": redact(check.detail)} for check in checks]
    has_problem = any(check.status == "problem" for check in checks)
    return TableResult(kind="doctor", title="This machine", rows=tuple(rows), status=3 if has_problem else 0)


def _cells_here(request: Request, matrix: Matrix | None) -> list[_CellHere]:
    if not matrix:
        return []
    recipes = [matrix.recipe(cell) for cell in matrix.cells()]
    with contextlib.closing(LocalExecutor(request.options, "")) as executor:
        return [_CellHere(recipe, executor.lack(recipe)) for recipe in recipes]


def _check_tools() -> Iterator[_Check]:
    for python in installed_pythons():
        yield _Check("python", "ok", f"{python.version} at {python.base}")
    yield _check_program("git", shutil.which("git"))
    yield _check_program("uv", find_uv_bin())
    if runtimes := runtimes_on_path():
        yield _Check("images", "ok", f"on PATH: {', '.join(runtimes)}")
    else:
        yield _Check("images", "absent", "optional: Docker, Podman, Apptainer, or bubblewrap with skopeo and umoci")
    if spy := shutil.which("py-spy"):
        yield _Check("py-spy", "ok", spy)
    else:
        yield _Check("py-spy", "absent", "optional: it adds native frames to the stack of a hang")


def _check_program(name: str, path: str | None) -> _Check:
    if path:
        version = subprocess.run([path, "--version"], capture_output=True, text=True, check=False).stdout
        if version:
            return _Check(name, "ok", version.strip())
    return _Check(name, "problem", "it was not found on PATH")


def _check_indexes(request: Request, matrix: Matrix | None, cells: Sequence[_CellHere]) -> Iterator[_Check]:
    of_matrix = matrix.base.wanted.indexes if matrix else Indexes()
    try:
        settings = load_settings(merge_indexes(of_matrix, index_options(request.options)))
    except SetupFailed as failure:
        yield _Check("index", "problem", failure.reason)
        return
    for place in settings.locations:
        yield _check_index(place, settings, _PACKAGE_ON_ANY_INDEX)
    for index, package in _tied_indexes(cells).items():
        yield _check_index(locate_index(index), settings, package)


def _tied_indexes(cells: Sequence[_CellHere]) -> dict[NamedIndex, str]:
    """Return the own indexes of the cells that can run here, each with a package that it should have."""
    indexes = {}
    for cell in cells:
        if not cell.lack:
            for package, index in cell.recipe.wanted.ties.items():
                indexes[index] = package
    return indexes


def _check_index(place: Location, settings: InstallerSettings, package: str) -> _Check:
    if place.local:
        return _Check("index", "ok", place.url)
    try:
        files = files_on(place, package, settings)
    except MaybeAbsent:
        detail = f"{place.url} answers 403 for {package}: it lacks that package, or refuses us"
        return _Check("index", "warning", detail)
    except SetupFailed as failure:
        return _Check("index", "problem", failure.reason)
    if not files:
        return _Check("index", "warning", f"{place.url} answers, but has no {package}")
    return _Check("index", "ok", place.url)


def _check_devices() -> Iterator[_Check]:
    devices = detect()
    broken = broken_cards()
    for line in broken:
        yield _Check("device", "problem", line)
    if not devices and not broken:
        yield _Check("device", "absent", "no GPU was reported by nvidia-smi, xpu-smi or sycl-ls")
    for device in devices:
        name = f"{device.kind}:{device.id} {device.model}"
        yield _Check("device", "ok" if responds(device) else "problem", name)


def _check_disk(purpose: str, folder: Path) -> _Check:
    existing = folder
    while not existing.exists():  # a run will make it
        existing = existing.parent
    free = shutil.disk_usage(existing).free
    detail = f"{format_size(free)} free for the {purpose}, in {folder}"
    return _Check("disk", "ok" if free > _LITTLE_ROOM else "warning", detail)


def _check_history() -> _Check:
    try:
        with History() as history:
            return _Check("history", "ok", count(len(history.runs()), "run"))
    except BisectError as error:
        return _Check("history", "problem", str(error))


def _check_cells(matrix: Matrix, cells: Sequence[_CellHere]) -> Iterator[_Check]:
    lacks = Counter(cell.lack for cell in cells if cell.lack)
    runnable = len(cells) - lacks.total()
    detail = f"{runnable} of {count(len(cells), 'cell')} of {matrix.file.name} can run here"
    yield _Check("matrix", "ok" if runnable else "warning", detail)
    for lack, number in lacks.items():
        yield _Check("matrix", "unavailable", f"{count(number, 'cell')}: {lack}")
