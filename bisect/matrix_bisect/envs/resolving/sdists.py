"""Reads what a source distribution needs for its build, without building it."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import tomli

from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.indexes.locations import Location, place_of
from matrix_bisect.envs.indexes.network import download
from matrix_bisect.envs.indexes.settings import InstallerSettings
from matrix_bisect.envs.jobs import Job, scratch
from matrix_bisect.envs.requirements import build_requirements
from matrix_bisect.model.reason import Reason
from matrix_bisect.support import process

from .pylock import Pin, url_of

_GIT_CAP = 3600  # seconds


def sdist_build_requirements(pin: Pin, places: Sequence[Location], settings: InstallerSettings, job: Job) -> list[str]:
    """Return `build-system.requires` of a pin that is an archive of sources, a folder or a repository."""
    try:
        pyproject = tomli.loads(_read_pyproject(pin, places, settings, job).decode())
    except ValueError as error:
        problem = f"the pyproject.toml of {pin.name} cannot be read: {error}"
        raise SetupFailed("unbuildable", problem, pin.name) from None
    return build_requirements(pyproject, pin.name)


def _read_pyproject(pin: Pin, places: Sequence[Location], settings: InstallerSettings, job: Job) -> bytes:
    """Return the content of the package's pyproject.toml, which is empty if it has none."""
    entry = pin.entry
    source = entry.get("sdist") or entry.get("archive") or entry.get("directory") or entry["vcs"]
    pyproject = PurePosixPath(source.get("subdirectory", ""), "pyproject.toml")
    if "directory" in entry:
        return _read_if_present(Path(source["path"], pyproject))

    with scratch() as folder:
        if "vcs" in entry:
            _check_out(source["url"], source["commit-id"], folder, job)
            return _read_if_present(folder / pyproject)
        url = url_of(source)
        archive = folder / "archive"
        with archive.open("wb") as file:
            file.writelines(download(url, place_of(url, places), settings))
        return _read_from_archive(archive, pyproject, url)


def _read_if_present(file: Path) -> bytes:
    return file.read_bytes() if file.is_file() else b""


def _check_out(url: str, commit: str, folder: Path, job: Job) -> None:
    commands = [
        ["git", "init", "--quiet"],
        ["git", "fetch", "--quiet", "--depth=1", url, commit],
        ["git", "checkout", "--quiet", "FETCH_HEAD"],
    ]
    for command in commands:
        ended = process.run(command, cwd=folder, env=os.environ, log=job.log, cap=_GIT_CAP, control=job.control)
        if ended.returncode != 0:
            raise SetupFailed("infra", f"cannot fetch {commit} from {url}: {ended.stderr.strip()}")


def _read_from_archive(archive: Path, wanted: PurePosixPath, url: str) -> bytes:
    """Return one file from below the archive's top folder. It is empty if there is no such file."""
    import tarfile  # few runs need it, and every run would pay for the import

    def is_wanted(name: str) -> bool:
        return PurePosixPath(name).parts[1:] == wanted.parts

    try:
        if tarfile.is_tarfile(archive):
            with tarfile.open(archive) as tar:
                for member in tar:
                    if is_wanted(member.name) and (file := tar.extractfile(member)):
                        return file.read()
        else:
            with zipfile.ZipFile(archive) as zipped:
                for name in zipped.namelist():
                    if is_wanted(name):
                        return zipped.read(name)
    except (tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
        raise SetupFailed("infra", f"a file on the index is damaged: {url}: {error}", code=Reason.BAD_FILE) from None
    return b""
