"""`bisect doctor`: whether this machine has what runs will need."""

from __future__ import annotations

import contextlib
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from uv import find_uv_bin

from matrix_bisect.config.matrix import Matrix
from matrix_bisect.config.project import Request, default_matrix
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.indexes.listings import MaybeAbsent, files_on
from matrix_bisect.envs.indexes.settings import InstallerSettings, Location, load_settings, locate_index
from matrix_bisect.envs.venv.pythons import installed_pythons
from matrix_bisect.executors.devices import detect, responds
from matrix_bisect.executors.local import LocalExecutor
from matrix_bisect.model.recipe import Indexes
from matrix_bisect.model.results import TableResult
from matrix_bisect.runtime.probes import index_options, merge_indexes, open_matrix
from matrix_bisect.store.history import History
from matrix_bisect.support.errors import BisectError
from matrix_bisect.support.files import cache_folder, home_folder
from matrix_bisect.support.secrets import redact
from matrix_bisect.support.units import count, format_size

Check = tuple[str, str, str]
_LITTLE_ROOM = 2 << 30


def doctor(request: Request) -> TableResult:
    matrix = open_matrix(request) if request.options.matrix or default_matrix(request.cwd) else None
    checks = [*_tools(), *_indexes(request, matrix), *_devices(), *_disks(), *_cells(request, matrix)]
    rows = tuple({"check": what, "status": status, "detail": redact(detail)} for what, status, detail in checks)
    return TableResult(
        kind="doctor", title="This machine", rows=rows, status=3 if any(c[1] == "problem" for c in checks) else 0
    )


def _tools() -> Iterator[Check]:
    for python in installed_pythons():
        yield "python", "ok", f"{python.version} at {python.base}"
    for name, program in (("git", shutil.which("git")), ("uv", find_uv_bin())):
        version = program and subprocess.run([program, "--version"], capture_output=True, text=True, check=False).stdout
        yield name, "ok" if version else "problem", (version or "it was not found on PATH").strip()
    spy = shutil.which("py-spy")
    yield "py-spy", "ok" if spy else "absent", spy or "optional: it adds native frames to the stack of a hang"


def _index(place: Location, settings: InstallerSettings, package: str) -> Check:
    if place.local:
        return "index", "ok", place.url
    try:
        found = files_on(place, package, settings)
    except MaybeAbsent:
        return "index", "warning", f"{place.url} answers 403 for {package}: it lacks that package, or refuses us"
    except SetupFailed as failure:
        return "index", "problem", failure.reason
    return ("index", "ok" if found else "warning", place.url + ("" if found else f" answers, but has no {package}"))


def _indexes(request: Request, matrix: Matrix | None) -> Iterator[Check]:
    try:
        settings = load_settings(
            merge_indexes(matrix.base.wanted.indexes if matrix else Indexes(), index_options(request.options))
        )
    except SetupFailed as failure:
        yield "index", "problem", failure.reason
        return
    yield from (_index(place, settings, "pip") for place in settings.locations)
    # Only those of cells that can run here are asked.
    with contextlib.closing(LocalExecutor(request.options, "")) as executor:
        recipes = [matrix.recipe(cell) for cell in matrix.cells()] if matrix else []
        ties = {
            index: name
            for r in recipes
            if r.wanted.ties and not executor.lack(r)
            for name, index in r.wanted.ties.items()
        }
    yield from (_index(locate_index(index), settings, name) for index, name in ties.items())


def _devices() -> Iterator[Check]:
    devices = detect()
    for device in devices:
        yield "device", "ok" if responds(device) else "problem", f"{device.kind}:{device.id} {device.model}"
    if not devices:
        yield "device", "absent", "no GPU was reported by nvidia-smi, xpu-smi or sycl-ls"


def _disks() -> Iterator[Check]:
    for what, folder in (("cache", cache_folder()), ("history", home_folder())):
        free = shutil.disk_usage(next(filter(Path.exists, (folder, *folder.parents)))).free
        yield (
            "disk",
            "ok" if free > _LITTLE_ROOM else "warning",
            f"{format_size(free)} free for the {what}, in {folder}",
        )
    try:
        with History() as history:
            yield "history", "ok", count(len(history.runs()), "run")
    except BisectError as error:
        yield "history", "problem", str(error)


def _cells(request: Request, matrix: Matrix | None) -> Iterator[Check]:
    if matrix:
        with contextlib.closing(LocalExecutor(request.options, "")) as executor:
            lacks = [executor.lack(matrix.recipe(cell)) for cell in matrix.cells()]
        yield (
            "matrix",
            "ok" if None in lacks else "warning",
            f"{lacks.count(None)} of {count(len(lacks), 'cell')} of {matrix.file.name} can run here",
        )
        for lack in dict.fromkeys(filter(None, lacks)):
            yield "matrix", "unavailable", f"{count(lacks.count(lack), 'cell')}: {lack}"
