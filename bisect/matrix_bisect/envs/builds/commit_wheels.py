"""Finds and fetches the wheels that somebody has built for single commits, as --commit-wheels names them."""

from __future__ import annotations

import glob
from collections.abc import Collection
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.tags import Tag
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from matrix_bisect.envs.indexes.listings import files_on
from matrix_bisect.envs.indexes.locations import Location
from matrix_bisect.envs.indexes.network import Refused, download, fetch
from matrix_bisect.envs.indexes.pages import File
from matrix_bisect.envs.indexes.settings import InstallerSettings
from matrix_bisect.envs.jobs import Job
from matrix_bisect.model.events import Activity


@dataclass(frozen=True)
class CommitWheels:
    """The places that a template names. Each is a folder, a page of links, an index, or one wheel."""

    template: str
    package: str | None  # None where only a build can tell the project's name
    settings: InstallerSettings

    def at(self, commit: str) -> list[File]:
        """Return the package's wheels for a commit. Raise SetupFailed if their server is at fault."""
        place = self._place(commit)
        if place.local:
            return self._of_the_package(_files_at(place.local))
        wheels = self._on_the_server(place)
        if wheels or not self.package or _is_a_wheel(place):
            return wheels
        return self._on_the_server(Location(f"{place.url.rstrip('/')}/{self.package}/", flat=True))

    def best(self, commit: str, tags: Collection[Tag]) -> File | None:
        """Return a commit's wheel for a Python with these tags, unless it has none or it is unclear which is meant."""
        fitting = [file for file in self.at(commit) if not parse_wheel_filename(file.name)[3].isdisjoint(tags)]
        releases = {parse_wheel_filename(file.name)[:2] for file in fitting}
        if len(releases) != 1:
            return None
        # A wheel for one platform has the binaries, where one for any platform may be a fallback in pure Python.
        return min(fitting, key=lambda file: (file.name.endswith("-any.whl"), file.name))

    def save(self, commit: str, file: File, folder: Path, job: Job) -> None:
        """Put one of a commit's wheels in a folder."""
        job.control.report(Activity("downloading", file.name))
        with (folder / Path(file.name).name).open("wb") as target:
            for block in download(file.url, self._place(commit), self.settings):
                job.control.check()
                target.write(block)

    def _place(self, commit: str) -> Location:
        return Location(self.template.replace("{commit}", commit), flat=True)

    def _on_the_server(self, place: Location) -> list[File]:
        try:
            if _is_a_wheel(place):
                return self._of_the_package(self._single_file(place))
            return self._of_the_package(files_on(place, self.package or "", self.settings))
        except Refused as refusal:
            # A public bucket of files says in this way that it lacks one.
            if refusal.status == HTTPStatus.FORBIDDEN and not refusal.had_credentials:
                return []
            raise

    def _single_file(self, place: Location) -> list[File]:
        response = fetch(place.url, place, self.settings, stream=True)
        if response is None:
            return []
        response.close()
        return [File(unquote(urlsplit(place.url).path.rpartition("/")[2]), place.url)]

    def _of_the_package(self, files: list[File]) -> list[File]:
        wheels = []
        for file in files:
            try:
                name = parse_wheel_filename(file.name)[0]
            except InvalidWheelFilename:
                continue
            if self.package in (None, name):
                wheels.append(file)
        return wheels


def _is_a_wheel(place: Location) -> bool:
    return urlsplit(place.url).path.endswith(".whl")


def _files_at(path: Path) -> list[File]:
    """Return the wheels in a folder, or the files that match a path with `*` in it."""
    found = sorted(path.glob("*.whl")) if path.is_dir() else map(Path, sorted(glob.glob(str(path))))
    return [File(file.name, file.absolute().as_uri()) for file in found]
