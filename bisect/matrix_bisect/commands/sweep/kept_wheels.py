"""Keeps the wheels that a later search will need, as indexes prune their nightlies."""

from __future__ import annotations

import zipfile
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.utils import parse_wheel_filename
from packaging.version import Version

from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.indexes.network import download, place_of
from matrix_bisect.envs.indexes.settings import load_settings, locate_index
from matrix_bisect.envs.resolving.resolver import Resolver, kept_folder
from matrix_bisect.model.pins import pins_at
from matrix_bisect.model.probe import Point
from matrix_bisect.model.recipe import Packages
from matrix_bisect.store.history import History
from matrix_bisect.support.files import make_own_folder
from matrix_bisect.support.serial import digest


def kept_wheels(history: History, matrix: str) -> Path:
    return history.home / "wheels" / digest(matrix)


def keep(wanted: Packages, point: Point, resolver: Resolver) -> list[str]:
    """Those of the floating packages, and the pre-releases that came with them. Returns what went wrong."""
    problems = []
    for name, version in pins_at(point).items() if wanted.floating else ():
        if version[0] != "@" and (name in wanted.floating or Version(version).is_prerelease or Version(version).local):
            try:
                _keep_one(wanted, name, version, resolver)
            except (SetupFailed, OSError) as error:
                problems.append(f"the wheel of {name} {version} could not be kept: {error}")
    return problems


def _keep_one(wanted: Packages, name: str, version: str, resolver: Resolver) -> None:
    folder, settings = kept_folder(wanted, name), load_settings(wanted.indexes)
    assert folder
    url = next((r.wheel for r in resolver.releases(name, wanted) if r.version == version), None)
    if not url or (target := folder / Path(unquote(urlsplit(url).path)).name).exists():
        return
    places = [*map(locate_index, wanted.ties.values()), *settings.locations]
    make_own_folder(folder.parent.parent)
    folder.mkdir(parents=True, exist_ok=True)
    with target.with_suffix(".part").open("wb") as file:
        file.writelines(download(url.partition("#")[0], place_of(url, places), settings))
    if not zipfile.is_zipfile(target.with_suffix(".part")):
        target.with_suffix(".part").unlink()
        raise SetupFailed("infra", "its index sent something that is no wheel")
    target.with_suffix(".part").replace(target)


def prune(folder: Path, points: Iterable[Point]) -> None:
    needed = {
        (name, Version(version))
        for point in points
        for name, version in point.installed.items()
        if name not in point.urls
    }
    for wheel in folder.glob("*/*.whl"):
        if parse_wheel_filename(wheel.name)[:2] not in needed:
            wheel.unlink()
