"""Works out which of the driver's files and commits a probe needs."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from packaging.requirements import Requirement

from matrix_bisect.config.command_lines import path_words
from matrix_bisect.envs.checkouts.git import Repository
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.indexes.locations import Location
from matrix_bisect.envs.indexes.settings import load_settings
from matrix_bisect.envs.project.folders import project_folder
from matrix_bisect.executors.probe.folders import has_placeholder, mentions_checkout, sources_of
from matrix_bisect.executors.scripts import is_code, is_script, pytest_files
from matrix_bisect.inputs.packages.requirements import read_requirements
from matrix_bisect.model.probe import Probe
from matrix_bisect.model.recipe import Indexes, Packages, Source
from matrix_bisect.support.units import format_size

from .listing import MOST_BYTES, MOST_FILES, in_generated, unignored, walk, within_limits
from .upload import Parcel, Revision, Upload, alias_of

T = TypeVar("T")
# What lies in these folders, or directly under the root, is taken to be on the node already.
_SYSTEM_PATH = re.compile(r"/(bin|boot|dev|etc|lib\w*|nix|opt|proc|run|sbin|snap|sys|usr)/|/[^/]*$")
_TOO_MUCH = f"holds more than {format_size(MOST_BYTES)} or {MOST_FILES} files"


def on_this_disk(place: str | None) -> Path | None:
    """Return the existing file or folder that an absolute path or a URL names, if it names one."""
    if not place:
        return None
    path = Location(place.removeprefix("git+")).local
    if path and path.is_absolute() and path.exists():
        return path
    return None


class Packer:
    """Makes the uploads of one run. Each folder is listed once, however many probes need it."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, object], Any] = {}
        self._lock = threading.RLock()

    def pack(self, probe: Probe) -> tuple[Probe, Upload]:
        """Return the probe with what it takes from the driver's configuration, and all that must be sent for it."""
        probe = _with_configured_constraints(probe)
        recipe = probe.recipe
        upload = self.for_packages(recipe.wanted)
        project_folders = []
        for source in sources_of(probe.with_edits().recipe):
            self._add_source(upload, source)
            project_folders.append(Path(source.path))

        cwd = _folder_to_send(probe)
        if cwd:
            self._add_working_folder(upload, cwd, probe)
            repository = self._repository(cwd)
            project_folders.append(repository.path if repository else cwd)
        for word in _possible_paths(probe, project_folders):
            self._add_named(upload, word, cwd, project_folders)
        return probe, upload

    def for_packages(self, wanted: Packages) -> Upload:
        """Return an upload of the indexes and the requirements that lie on the driver's disk."""
        upload = Upload()
        indexes = wanted.indexes
        places = [indexes.index_url, *indexes.extra_index_urls, *indexes.find_links, wanted.kept_wheels]
        places += [index.url or index.find_links for index in wanted.ties.values()]
        for place in places:
            if path := on_this_disk(place):
                is_page_of_links = path.suffix == ".html"
                upload.add(path, self._whole(path.parent if is_page_of_links else path))
        for line in (*wanted.requirements, *wanted.constraints, *wanted.overrides):
            if "file:" in line and (path := on_this_disk(Requirement(line).url)):
                upload.add(path, self._essential(path) if path.is_dir() else self._whole(path))
        return upload

    def _add_source(self, upload: Upload, source: Source) -> None:
        origin = Path(source.path)
        if source.commit:
            commits = [source.commit, *(tests.commit for tests in source.tests if tests.commit)]
            upload.revisions += [Revision(Repository(origin), commit) for commit in commits]
            upload.revisions += _revisions_for_edits(source)
            upload.parcels += [self._whole(origin / path) for path in source.carry]
        elif not self._add_working_tree(upload, origin):
            top = project_folder(origin, Path(origin.anchor), levels=2) or origin
            upload.add(top, self._essential(top))

    def _add_working_tree(self, upload: Upload, folder: Path) -> bool:
        """Add the working tree around a folder. Return False if git does not look after that folder."""
        repository = self._repository(folder)
        if repository is None:
            return False
        top = repository.path
        head = self._once("head", top, lambda: repository.find("HEAD"))
        if not head:
            return False
        changed = self._once("changed", top, lambda: tuple(repository.changed_files()))
        files = self._once("tree", top, lambda: Parcel(list(unignored(repository, top, submodules=False))))
        upload.revisions.append(Revision(repository, head, changed))
        upload.add(top, files)
        return True

    def _add_working_folder(self, upload: Upload, cwd: Path, probe: Probe) -> None:
        top = _outermost_package(cwd)
        upload.add(top, self._essential(top))
        self._add_pytest_files(upload, top)
        if mentions_checkout(probe) and not sources_of(probe.recipe):
            self._add_working_tree(upload, cwd)

    def _add_pytest_files(self, upload: Upload, folder: Path) -> None:
        """Add pytest's configuration from the folders above. Its test ids depend on where it finds them."""

        def pack() -> Parcel:
            return Parcel([entry for file in pytest_files(folder) for entry in walk(file, file)])

        upload.parcels.append(self._once("above", folder, pack))

    def _add_named(self, upload: Upload, word: str, cwd: Path | None, project_folders: Sequence[Path]) -> None:
        """Add the file or folder that a word names, if it names one that a node would lack."""
        path = _existing_path(word, cwd)
        if path is None:
            return
        is_sent_already = cwd in upload.tops and cwd and path.is_relative_to(cwd)
        project = next((folder for folder in project_folders if path.is_relative_to(folder)), None)
        is_of_the_system = not project and _SYSTEM_PATH.match(str(path))
        if is_sent_already or is_of_the_system or in_generated(path, project or Path("/")):
            return

        parcel = self._if_small_enough(path)
        if parcel is None:
            upload.notes.append(f"{path} {_TOO_MUCH}, so it was not sent, and each node used its own")
            return
        upload.add(path, parcel)
        if path.is_dir():
            self._add_pytest_files(upload, path)
        elif is_script(path):
            self._add_pytest_files(upload, path.parent)
            upload.parcels.append(self._once("beside", path.parent, lambda: _code_in(path.parent)))

    def _repository(self, folder: Path) -> Repository | None:
        """Return the repository that looks after a folder. One that ignores the folder does not."""

        def find() -> Repository | None:
            found = Repository.around(folder) if folder.is_dir() else None
            if not found or not folder.is_relative_to(found.path):
                return None
            is_ignored = found.ask("check-ignore", folder) is not None
            return None if is_ignored else found

        return self._once("repository", folder, find)

    def _whole(self, top: Path) -> Parcel:
        return self._once("whole", top, lambda: Parcel(list(walk(top, top))))

    def _if_small_enough(self, top: Path) -> Parcel | None:
        """Pack a file or folder. Tests may need what git ignores, so that stays behind only if it has to."""

        def pack() -> Parcel | None:
            if (entries := within_limits(walk(top, top))) is not None:
                return Parcel(entries)
            repository = self._repository(top)
            if repository and (entries := within_limits(unignored(repository, top, submodules=True))):
                return Parcel(entries, f"{top} {_TOO_MUCH}, so what git ignores there was not sent to the nodes")
            return None

        return self._once("limited", top, pack)

    def _essential(self, top: Path) -> Parcel:
        """Pack a folder that the probe cannot run without."""
        parcel = self._if_small_enough(top)
        if parcel is None:
            raise SetupFailed("infra", f"{top} {_TOO_MUCH}, too much to send to a node; run in a smaller folder")
        return parcel

    def _once(self, question: str, path: Path, compute: Callable[[], T]) -> T:
        """Return the answer that this question had before, or else compute it."""
        with self._lock:
            if (question, path) not in self._known:
                self._known[question, path] = compute()
            answer: T = self._known[question, path]
            return answer


def _revisions_for_edits(source: Source) -> Iterator[Revision]:
    """Yield the commits that a source's edits check out or revert."""
    for edit in source.edits:
        if edit.kind == "text" or not edit.path:
            continue
        repository = Repository(Path(edit.repository or source.path))
        alias = alias_of(edit.repository) if edit.repository else ""
        yield Revision(repository, edit.value, alias=alias)
        if edit.kind == "undo" and (parent := repository.find(f"{edit.value}^")):
            yield Revision(repository, parent, alias=alias)


def _with_configured_constraints(probe: Probe) -> Probe:
    """Add pip's configured constraints. Each node chooses its indexes, but not which versions are allowed."""
    wanted = probe.recipe.packages
    if wanted is None or wanted.exact:
        return probe
    constraints = list(wanted.constraints)
    for file in load_settings(Indexes()).constraints:
        if os.path.isfile(file):
            constraints += read_requirements(Path(file)).requirements
    return replace(probe, recipe=probe.recipe.with_packages(constraints=tuple(constraints)))


def _folder_to_send(probe: Probe) -> Path | None:
    """Return the folder that the command, or else `setup`, runs in. One that is not here is taken to be the node's."""
    if probe.stage != "run":
        return None
    folder = Path(probe.folder)
    is_made_by_setup = folder.is_absolute() and probe.recipe.setup and not folder.is_dir()
    if has_placeholder(probe.folder) or is_made_by_setup:
        folder = Path(probe.recipe.setup_folder or ".")
    if folder.is_absolute() and folder.is_dir():
        return folder
    return None


def _outermost_package(folder: Path) -> Path:
    """Return the top of the Python package that a folder is part of, or else the folder itself."""
    while folder != folder.parent and (folder / "__init__.py").exists() and (folder.parent / "__init__.py").exists():
        folder = folder.parent
    return folder


def _possible_paths(probe: Probe, project_folders: Sequence[Path]) -> list[str]:
    """Return the words in a probe's commands and variables that may name a file on the driver."""
    recipe = probe.recipe
    commands = []
    variables = list(recipe.env.items())
    for source in sources_of(recipe):
        if source.build:
            commands.append(source.build.command)
            variables += source.build.env.items()
    if probe.stage == "run":
        commands += [*probe.programs, *recipe.setup]

    words = [word for command in commands for word in path_words(command)]
    for name, value in variables:
        if name == "PYTHONPATH":
            words += value.split(os.pathsep)
        # Any other variable is the way to name what is on the node, unless it points into the project.
        if any(Path(value).is_relative_to(folder) for folder in project_folders):
            words.append(value)
    return list(dict.fromkeys(words))


def _existing_path(word: str, cwd: Path | None) -> Path | None:
    if not word or "\0" in word:
        return None
    if cwd is None and not os.path.isabs(word):
        return None
    path = os.path.normpath(os.path.join(cwd or "", word))
    return Path(path) if os.path.exists(path) else None


def _code_in(folder: Path) -> Parcel:
    """Pack what a script in this folder could import or run."""
    entries = []
    for path in sorted(folder.glob("*")):
        if is_code(path):
            entries += within_limits(walk(path, path)) or []
    return Parcel(entries)
