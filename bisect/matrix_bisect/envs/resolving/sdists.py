"""Reads what a source distribution needs for its build, without building it."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import tomli

from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.indexes.network import download, place_of
from matrix_bisect.envs.indexes.settings import InstallerSettings, Location
from matrix_bisect.envs.uv import Job, scratch
from matrix_bisect.model.reason import Reason
from matrix_bisect.support import process

# What installers give to a project that has no [build-system] table. Older setuptools asks for wheel itself.
DEFAULT_BUILD_REQUIREMENTS = ("setuptools>=40.8.0", "wheel")


def read_build_requirements(
    entry: Mapping[str, Any], places: Sequence[Location], settings: InstallerSettings, job: Job
) -> list[str]:
    """Return `build-system.requires` of the package that this entry of a pylock.toml describes."""
    try:
        system = tomli.loads(_read_pyproject(entry, places, settings, job).decode()).get("build-system", {})
    except ValueError as error:
        problem = f"the pyproject.toml of {entry['name']} cannot be read: {error}"
        raise SetupFailed("unbuildable", problem, entry["name"]) from None
    return list(system.get("requires", DEFAULT_BUILD_REQUIREMENTS))


def _read_pyproject(
    entry: Mapping[str, Any], places: Sequence[Location], settings: InstallerSettings, job: Job
) -> bytes:
    """Return the content of the package's pyproject.toml, which is empty if it has none."""
    source = entry.get("sdist") or entry.get("archive") or entry.get("directory") or entry["vcs"]
    inside = PurePosixPath(source.get("subdirectory", ""), "pyproject.toml")
    if "directory" in entry:
        return _read_if_present(Path(source["path"], inside))
    with scratch() as folder:
        if "vcs" in entry:
            _check_out(source["url"], source["commit-id"], folder, job)
            return _read_if_present(folder / inside)
        url = source.get("url") or Path(source["path"]).as_uri()
        with (folder / "archive").open("wb") as file:
            file.writelines(download(url, place_of(url, places), settings))
        return _read_from_archive(folder / "archive", inside, url)


def _read_if_present(file: Path) -> bytes:
    return file.read_bytes() if file.is_file() else b""


def _check_out(url: str, commit: str, folder: Path, job: Job) -> None:
    for arguments in (["init"], ["fetch", "--depth=1", url, commit], ["checkout", "FETCH_HEAD"]):
        command = ["git", arguments[0], "--quiet", *arguments[1:]]
        ended = process.run(command, cwd=folder, env=os.environ, log=job.log, cap=3600, control=job.control)
        if ended.returncode != 0:
            raise SetupFailed("infra", f"cannot fetch {commit} from {url}: {ended.stderr.strip()}")


def _read_from_archive(archive: Path, inside: PurePosixPath, url: str) -> bytes:
    """Return one file from below the archive's top folder."""
    import tarfile  # few runs need it, and every run would pay for the import

    def is_wanted(name: str) -> bool:
        return PurePosixPath(name).parts[1:] == inside.parts

    try:
        if not tarfile.is_tarfile(archive):
            with zipfile.ZipFile(archive) as zipped:
                return next((zipped.read(name) for name in zipped.namelist() if is_wanted(name)), b"")
        with tarfile.open(archive) as tar:
            for member in tar:
                if is_wanted(member.name) and (file := tar.extractfile(member)):
                    return file.read()
        return b""
    except (tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
        raise SetupFailed("infra", f"a file on the index is damaged: {url}: {error}", code=Reason.BAD_FILE) from None
