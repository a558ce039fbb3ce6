"""What a probe needs of the driver's disk, and the probe as a node must see it."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

from packaging.requirements import Requirement

from matrix_bisect.config.command_lines import path_words
from matrix_bisect.config.folders import PYTEST_FILES, folders_up
from matrix_bisect.envs.checkouts.git import Repository
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.indexes.locations import Location
from matrix_bisect.envs.indexes.settings import load_settings
from matrix_bisect.envs.project.folders import project_folder
from matrix_bisect.inputs.packages.requirements import read_requirements
from matrix_bisect.model.probe import Probe
from matrix_bisect.model.recipe import Indexes, Packages, Source
from matrix_bisect.support.secrets import redact_data, without_credentials
from matrix_bisect.support.serial import from_data, to_data
from matrix_bisect.support.units import format_size

from .listing import MOST_BYTES, MOST_FILES, Entry, in_generated, unignored, walk, within_limits

T = TypeVar("T")
_SYSTEM = re.compile(r"/(bin|boot|dev|etc|lib\w*|nix|opt|proc|run|sbin|snap|sys|usr)/|/[^/]*$")
_TOO_MUCH = f"holds more than {format_size(MOST_BYTES)} or {MOST_FILES} files"


@dataclass(eq=False)
class Parcel:
    """A file or a folder, as it was when the run first needed it."""

    entries: list[Entry]
    note: str = ""


@dataclass(frozen=True)
class Revision:
    repository: Repository
    commit: str
    changed: tuple[str, ...] | None = None  # if the working tree is meant: where it differs from the commit


@dataclass
class Upload:
    parcels: dict[Parcel, None] = field(default_factory=dict)
    revisions: list[Revision] = field(default_factory=list)
    tops: set[Path] = field(default_factory=set)  # a path under one of these means the node's copy
    notes: list[str] = field(default_factory=list)

    def add(self, top: Path, parcel: Parcel) -> None:
        self.parcels[parcel] = None
        self.tops.add(top)
        self.notes += filter(None, [parcel.note])

    def mover(self, root: str) -> Callable[[str], str]:
        """Rewrites the paths in a text for a node whose mirror is at `root`."""
        forms = {form for top in self.tops for form in (str(top), quote(str(top)))}
        tops = "|".join(map(re.escape, sorted(forms, key=len, reverse=True))) or "(?!)"
        pattern = re.compile(rf"(file://|(?<![\w./~}}-])|(?<=^-[a-zA-Z]))({tops})(?![\w.+@-])([^\s'\":;,]*)")

        def move(found: re.Match[str]) -> str:
            if in_generated(Path(found[2] + found[3]), Path(found[2])):
                return found[0]
            return f"{found[1]}{quote(root) if found[1] else root}{found[2]}{found[3]}"

        return lambda text: pattern.sub(move, text)

    def probe_for(self, probe: Probe, root: str) -> Probe:
        move, recipe = self.mover(root), probe.recipe

        def source(one: Source | None) -> Source | None:
            return one and replace(one, path=root + one.path, build=one.build and rewrite(one.build, move))

        moved = replace(
            rewrite(replace(recipe, packages=None, project=None, dependency=None), move),
            packages=recipe.packages and self.packages_for(recipe.packages, root),
            project=source(recipe.project),
            dependency=source(recipe.dependency),
        )
        commands = tuple(tuple(map(move, command)) for command in probe.commands)
        return replace(probe, recipe=moved, commands=commands, folder=move(probe.folder))

    def packages_for(self, wanted: Packages, root: str) -> Packages:
        """Pythons and base environments are the node's own."""
        moved = rewrite(without_secrets(wanted), self.mover(root))
        return replace(moved, python=wanted.python, base_env=wanted.base_env)


def rewrite(value: T, change: Callable[[str], str]) -> T:
    """A dataclass with every text in it changed."""

    def visit(data: Any) -> Any:
        if isinstance(data, dict):
            return {key: visit(item) for key, item in data.items()}
        if isinstance(data, list | tuple):
            return [visit(item) for item in data]
        return change(data) if isinstance(data, str) else data

    return from_data(visit(to_data(value)), type(value))


def without_secrets(wanted: Packages) -> Packages:
    """An index keeps the mask in its URL, which tells the node to look for credentials of its own."""
    masked = from_data(redact_data(to_data(wanted)), Packages)
    return replace(rewrite(masked, without_credentials), indexes=masked.indexes, ties=masked.ties)


def with_configured_constraints(wanted: Packages) -> Packages:
    """Where packages come from is for each node to configure, but which are allowed is part of the question."""
    files = [] if wanted.exact else [file for file in load_settings(Indexes()).constraints if os.path.isfile(file)]
    lines = [line for file in files for line in read_requirements(Path(file)).requirements]
    return replace(wanted, constraints=(*wanted.constraints, *lines))


def on_this_disk(place: str | None) -> Path | None:
    path = Location(place.removeprefix("git+")).local if place else None
    return path if path and path.is_absolute() and path.exists() else None


class Packer:
    """Each folder is listed once in a run, however many probes need it."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, object], Any] = {}
        self._lock = threading.RLock()

    def _once(self, kind: str, key: object, compute: Callable[[], T]) -> T:
        with self._lock:
            if (kind, key) not in self._known:
                self._known[kind, key] = compute()
            found: T = self._known[kind, key]
            return found

    def for_packages(self, wanted: Packages) -> Upload:
        upload, indexes = Upload(), wanted.indexes
        places = [indexes.index_url, *indexes.extra_index_urls, *indexes.find_links, wanted.kept_wheels]
        places += [index.url or index.find_links for index in wanted.ties.values()]
        for path in filter(None, map(on_this_disk, places)):
            upload.add(path, self._whole(path.parent if path.suffix == ".html" else path))
        lines = (*wanted.requirements, *wanted.constraints, *wanted.overrides)
        for path in filter(None, (on_this_disk(Requirement(line).url) for line in lines if "file:" in line)):
            upload.add(path, self._needed(path) if path.is_dir() else self._whole(path))
        return upload

    def for_probe(self, probe: Probe) -> Upload:
        recipe = probe.recipe
        upload = self.for_packages(recipe.wanted)
        sources = [source for source in (recipe.project, recipe.dependency) if source]
        for source in sources:
            self._add_source(upload, source)
        builds = [source.build for source in sources if source.build]
        commands = [build.command for build in builds]
        variables = [item for env in (recipe.env, *(build.env for build in builds)) for item in env.items()]
        folder = None
        if probe.stage == "run":
            folder = self._add_folder(upload, probe, own_checkout=bool(sources))
            commands += [*probe.commands, *recipe.setup]
        words = [word for command in commands for word in path_words(command)]
        words += [part for name, value in variables if name == "PYTHONPATH" for part in value.split(os.pathsep)]
        homes = [*(Path(source.path) for source in sources), *([self._top_of(folder)] if folder else [])]
        # Any other variable is the way to name what is on the node, unless it points into the project.
        words += [value for _, value in variables if any(Path(value).is_relative_to(home) for home in homes)]
        for word in dict.fromkeys(words):
            self._add_named(upload, word, folder, homes)
        return upload

    def _add_source(self, upload: Upload, source: Source) -> None:
        origin = Path(source.path)
        if source.commit:
            donors = [tests.commit for tests in source.tests if tests.commit]
            upload.revisions += [Revision(Repository(origin), commit) for commit in (source.commit, *donors)]
            upload.parcels.update({self._whole(origin / path): None for path in source.carry})
        elif not self._add_working_tree(upload, origin):
            top = project_folder(origin, Path(origin.anchor), levels=2) or origin
            upload.add(top, self._needed(top))

    def _add_working_tree(self, upload: Upload, folder: Path) -> bool:
        """False if git does not look after this folder."""
        repository = self._repository(folder)
        head = repository and self._once("head", repository, lambda: repository.find("HEAD"))
        if not repository or not head:
            return False
        top = repository.path
        changed = self._once("changed", top, lambda: tuple(repository.changed_files()))
        upload.revisions.append(Revision(repository, head, changed))
        upload.add(top, self._once("tree", top, lambda: Parcel(list(unignored(repository, top, submodules=False)))))
        return True

    def _add_folder(self, upload: Upload, probe: Probe, *, own_checkout: bool) -> Path | None:
        """The folder that the command, or else `setup`, runs in. One that is not here is taken to be the node's."""
        recipe, folder = probe.recipe, Path(probe.folder)
        if "{" in probe.folder or (folder.is_absolute() and recipe.setup and not folder.is_dir()):
            folder = Path(recipe.setup_folder or ".")
        if not folder.is_absolute() or not folder.is_dir():
            return None
        top = folder
        while (top / "__init__.py").exists() and top != top.parent and (top.parent / "__init__.py").exists():
            top = top.parent
        upload.add(top, self._needed(top))
        self._add_configuration(upload, top)
        if not own_checkout and "{checkout}" in repr((probe.folder, recipe.env, recipe.setup)):
            self._add_working_tree(upload, folder)
        return folder

    def _add_configuration(self, upload: Upload, folder: Path) -> None:
        """pytest looks upwards for these, and its test ids depend on where it finds them."""
        files = (above / name for above in folders_up(folder) for name in PYTEST_FILES)
        parcel = self._once("above", folder, lambda: Parcel([e for f in files if f.is_file() for e in walk(f, f)]))
        upload.parcels[parcel] = None

    def _add_named(self, upload: Upload, word: str, folder: Path | None, homes: Iterable[Path]) -> None:
        if not (os.path.isabs(word) or (folder and word)) or "\0" in word:
            return
        path = Path(os.path.normpath((folder or Path()) / word))
        if not os.path.exists(path) or any(map(path.is_relative_to, upload.tops & {folder})):
            return
        home = next((home for home in homes if path.is_relative_to(home)), None)
        if (not home and _SYSTEM.match(str(path))) or in_generated(path, home or Path("/")):
            return
        if (parcel := self._bounded(path)) is None:
            upload.notes.append(f"{path} {_TOO_MUCH}, so it was not sent, and each node used its own")
            return
        upload.add(path, parcel)
        if path.is_dir() or path.suffix in (".py", ".sh"):
            self._add_configuration(upload, path if path.is_dir() else path.parent)
        if path.suffix in (".py", ".sh"):
            upload.parcels[self._once("beside", path.parent, lambda: _code_in(path.parent))] = None

    def _repository(self, folder: Path) -> Repository | None:
        def find() -> Repository | None:
            found = Repository.around(folder) if folder.is_dir() else None
            inside = found and folder.is_relative_to(found.path)
            return found if found and inside and found.ask("check-ignore", folder) is None else None

        return self._once("repository", folder, find)

    def _top_of(self, folder: Path) -> Path:
        return repository.path if (repository := self._repository(folder)) else folder

    def _whole(self, top: Path) -> Parcel:
        return self._once("whole", top, lambda: Parcel(list(walk(top, top))))

    def _bounded(self, top: Path) -> Parcel | None:
        """What git ignores is sent too, as tests may need it, unless that is what makes the folder too large."""

        def pack() -> Parcel | None:
            if (entries := within_limits(walk(top, top))) is not None:
                return Parcel(entries)
            repository = self._repository(top)
            if repository and (entries := within_limits(unignored(repository, top, submodules=True))):
                return Parcel(entries, f"{top} {_TOO_MUCH}, so what git ignores there was not sent to the nodes")
            return None

        return self._once("bounded", top, pack)

    def _needed(self, top: Path) -> Parcel:
        if (parcel := self._bounded(top)) is None:
            raise SetupFailed("infra", f"{top} {_TOO_MUCH}, too much to send to a node; run in a smaller folder")
        return parcel


def _code_in(folder: Path) -> Parcel:
    """What a script there could import."""
    code = [p for p in sorted(folder.glob("*")) if p.suffix in (".py", ".sh") or os.path.exists(p / "__init__.py")]
    return Parcel([entry for path in code for entry in within_limits(walk(path, path)) or ()])
