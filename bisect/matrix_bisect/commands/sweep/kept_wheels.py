"""Keeps the wheels that a later search will need, as indexes prune their nightlies."""

from __future__ import annotations

import zipfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.utils import parse_wheel_filename
from packaging.version import Version

from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.indexes.locations import locate_index, place_of
from matrix_bisect.envs.indexes.network import download
from matrix_bisect.envs.indexes.settings import load_settings
from matrix_bisect.envs.resolving.places import kept_folder
from matrix_bisect.envs.resolving.resolver import Resolver
from matrix_bisect.model.pins import pins_at
from matrix_bisect.model.probe import Point
from matrix_bisect.model.recipe import Packages
from matrix_bisect.runtime.probes import cell_recipe
from matrix_bisect.store.history import History
from matrix_bisect.support.files import make_own_folder
from matrix_bisect.support.serial import digest

from .state import Sweep


def kept_wheels(history: History, matrix: str) -> Path:
    """Return the folder of the wheels that are kept for a matrix."""
    return history.home / "wheels" / digest(matrix)


def keep_wheels(state: Sweep) -> None:
    """Download those of tonight's wheels that may vanish, and remove the ones that no search can need any more."""
    session = state.session
    if session.options.no_run or not session.scheduler.shares_files:
        return
    folder = kept_wheels(session.history, state.name)
    resolver = Resolver()
    for cell in state.cells:
        recipe = cell_recipe(session, state.matrix, state.matrix.cell(cell.id))
        wanted = replace(recipe.wanted, kept_wheels=str(folder))
        for name, version in _pins_that_may_vanish(wanted, cell.point).items():
            try:
                _keep_wheel(wanted, name, version, resolver)
            except (SetupFailed, OSError) as error:
                session.note(f"the wheel of {name} {version} could not be kept: {error}")
    if folder.exists():
        _prune(folder, _points_still_needed(state))


def _pins_that_may_vanish(wanted: Packages, point: Point) -> dict[str, str]:
    """Return the pins of the floating packages, and of the pre-releases and local versions that came with them."""
    if not wanted.floating:
        return {}
    pins = {}
    for name, version in pins_at(point).items():
        if name in point.urls:  # it came from no index
            continue
        if name in wanted.floating or Version(version).is_prerelease or Version(version).local:
            pins[name] = version
    return pins


def _keep_wheel(wanted: Packages, name: str, version: str, resolver: Resolver) -> None:
    url = _wheel_url(wanted, name, version, resolver)
    if not url:
        return
    folder = kept_folder(wanted, name)
    assert folder
    target = folder / Path(unquote(urlsplit(url).path)).name
    if not target.exists():
        make_own_folder(folder.parent.parent)  # the one that holds the wheels of all matrices
        folder.mkdir(parents=True, exist_ok=True)
        _download_wheel(wanted, url, target)


def _wheel_url(wanted: Packages, name: str, version: str, resolver: Resolver) -> str | None:
    for release in resolver.releases(name, wanted):
        if release.version == version:
            return release.wheel
    return None


def _download_wheel(wanted: Packages, url: str, target: Path) -> None:
    """Download a wheel. It gets its name only once it is whole."""
    settings = load_settings(wanted.indexes)
    places = [*map(locate_index, wanted.ties.values()), *settings.locations]
    unfinished = target.with_suffix(".part")
    with unfinished.open("wb") as file:
        file.writelines(download(url.partition("#")[0], place_of(url, places), settings))
    if not zipfile.is_zipfile(unfinished):
        unfinished.unlink()
        raise SetupFailed("infra", "its index sent something that is no wheel")
    unfinished.replace(target)


def _points_still_needed(state: Sweep) -> list[Point]:
    """Return both ends of each open finding, and each cell's last night and last good night."""
    points = []
    for tracked in state.open:
        if tracked.case:
            points += [point for point in (tracked.case.good, tracked.case.bad) if point]
    for cell in state.matrix.cells():
        nights = state.nights_of(cell.id)
        good_nights = [night for night in nights if night.status in ("pass", "known")]
        for night in (*nights[:1], *good_nights[:1]):
            points.append(state.session.history.cell(night, tests=False).point)
    return points


def _prune(folder: Path, points: Iterable[Point]) -> None:
    needed = set()
    for point in points:
        for name, version in point.installed.items():
            if name not in point.urls:
                needed.add((name, Version(version)))
    for wheel in folder.glob("*/*.whl"):
        release = parse_wheel_filename(wheel.name)[:2]  # the name and the version
        if release not in needed:
            wheel.unlink()
