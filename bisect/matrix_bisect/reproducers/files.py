"""Finds the user's files that a command needs, and says where each goes in a reproducer."""

from __future__ import annotations

import ast
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from matrix_bisect.config.folders import PYTEST_FILES, folders_up
from matrix_bisect.envs.checkouts.git import Repository
from matrix_bisect.envs.checkouts.relocation import files_used_by, imported_names, named_paths, rewrite_paths
from matrix_bisect.envs.checkouts.syntax import parse
from matrix_bisect.executors.probe.folders import has_placeholder, mentions_checkout
from matrix_bisect.model.probe import Probe
from matrix_bisect.model.recipe import Command
from matrix_bisect.model.test_id import TestId
from matrix_bisect.runners.plain import Plain
from matrix_bisect.runners.table import runner_of
from matrix_bisect.support.files import is_generated, is_of_the_system, source_files

from .subject import Subject

_OUTSIDE_A_CHECKOUT = "repro-files"  # the folder in it for files that came from elsewhere
_FILE_NAME = re.compile(r"\w[\w./-]{0,200}\.\w{1,10}")
_MOST_FILES_READ = 300  # for what they import
_MOST_FILES_GLANCED_AT = 8
_LARGEST_FOLLOWED_AT_A_GLANCE = 10_000  # bytes; a report would not show a larger script, or what that imports


@dataclass
class UserFiles:
    """The user's files around a command. `top` is the folder that run.sh makes a copy of."""

    top: Path
    cwd: Path
    needed: list[Path]  # inside `top`
    named: list[Path]  # the files that the command itself names, or whose test fails
    outside: dict[Path, Path] = field(default_factory=dict)  # the other files, each with its place inside `top`
    imports: set[str] = field(default_factory=set)  # the modules that any of them imports

    @classmethod
    def of(cls, subject: Subject, *, whole: bool = False, at_a_glance: bool = False) -> UserFiles:
        """
        Find them. With `whole`, the top is that of the repository, and not the nearest folder that holds all.

        `at_a_glance` finds only enough to describe the command, and takes no longer in a large project.
        """
        probe = subject.bad.probe
        cwd = _working_folder(probe)
        top = top_of_project = _top_of_project(probe, cwd)
        commands = [command for side in subject.sides for command in _all_commands(side.probe)]
        tests = [*(probe.select or ()), *(failure.test for failure in subject.failures if failure.test)]
        named = [path for _, path in named_paths([*commands, tuple(TestId(test).file for test in tests)], cwd)]
        named = [path for path in dict.fromkeys(named) if _is_the_users(path, top, probe)]
        runs_tests = bool(tests) or any(not isinstance(runner_of(command), Plain) for command in commands)
        if runs_tests and not named:
            named = [cwd]

        if at_a_glance:
            found = _with_the_scripts_beside_them(named, cwd, top)
        else:
            found = _with_all_that_they_use(named, cwd, top, runs_tests=runs_tests)
        needed = [path for path in found if path.is_relative_to(top)]
        if not (whole or probe.recipe.project or mentions_checkout(probe)):
            top = Path(os.path.commonpath([cwd, *(path if path.is_dir() else path.parent for path in needed)]))
        files = cls(top, cwd, needed, [path for path in named if path.is_file()])
        if elsewhere := [path for path in found if not path.is_relative_to(top_of_project)]:
            files._take_in(elsewhere, has_checkout=whole or bool(probe.recipe.project))
        for path in found[: _MOST_FILES_GLANCED_AT if at_a_glance else _MOST_FILES_READ]:
            if path.suffix == ".py" and path.is_file():
                files.imports.update(imported_names(path))
        return files

    def place_of(self, path: Path) -> Path | None:
        """Return where a file or folder of the user's is in the copy, as a path under `top`. None if it is not."""
        if path.is_relative_to(self.top):
            return path
        for file, place in self.outside.items():
            if file.is_relative_to(path):
                depth = len(file.relative_to(path).parts)
                return (place, *place.parents)[depth] if depth < len(place.parts) else None
        return None

    def name_of(self, path: Path) -> str:
        """Return a file's name from the top of the copy."""
        return os.path.relpath(self.place_of(path) or path, self.top)

    def relocated(self, command: Command, cwd: Path | None = None) -> Command:
        """Return a command with no path of this machine. `cwd` is where it runs, if not where the probe's does."""
        start = cwd or self.cwd
        moves = {}
        for text, path in named_paths([command], start):
            place = self.place_of(path)
            if os.path.isabs(text) and _is_in_an_environment(path) and path.parent.name == "bin":
                moves[text] = path.name  # the reproducer's own environment has it on PATH
            elif place and (os.path.isabs(text) or place != path):
                relative = os.path.relpath(place, start)
                is_a_program = text == command[0] and "/" not in relative
                moves[text] = f"./{relative}" if is_a_program else relative
        return rewrite_paths([command], moves)[0]

    def _take_in(self, files: Sequence[Path], *, has_checkout: bool) -> None:
        """Give places to files from outside `top`. They stay as they are to each other."""
        common = Path(os.path.commonpath([file.parent for file in files]))
        is_taken = any(self.cwd / file.relative_to(common) in self.needed for file in files)
        home = self.top / _OUTSIDE_A_CHECKOUT if has_checkout or is_taken else self.cwd
        self.outside = {file: home / file.relative_to(common) for file in files}


def publishable_files(top: Path) -> list[Path]:
    """Return the files in a folder, without hidden ones and those that git ignores, which often hold secrets."""
    files = [path for path in source_files(top) if not any(part[0] == "." for part in path.relative_to(top).parts)]
    if top.is_dir() and (repository := Repository.around(top)):
        listed = Repository(top).listing("ls-files", "-z", "--cached", "--others", "--exclude-standard")
        known = {top / name for name in listed}
        if not repository.is_ignored(top):
            files = [path for path in files if path in known]
    return [path for path in files if path.is_file()]


def _working_folder(probe: Probe) -> Path:
    project = probe.recipe.project
    if has_placeholder(probe.folder):
        return Path(probe.recipe.setup_folder or (project.path if project else "."))
    return Path(os.path.normpath(Path(project.path if project else "", probe.folder)))


def _top_of_project(probe: Probe, cwd: Path) -> Path:
    project = probe.recipe.project
    if project and project.commit:
        return Path(project.path)
    start = Path(project.path) if project else cwd
    *_, last = folders_up(start)
    return last if (last / ".git").exists() else start


def _all_commands(probe: Probe) -> list[Command]:
    search_path = ("", *probe.recipe.env.get("PYTHONPATH", "").split(os.pathsep))
    return [*probe.programs, *probe.recipe.setup, search_path]


def _is_the_users(path: Path, top: Path, probe: Probe) -> bool:
    is_an_output = any(os.path.abspath(_working_folder(probe) / name) == str(path) for name in probe.compare)
    is_above = top.is_relative_to(path) and path != top
    if is_an_output or is_above or _is_in_an_environment(path):
        return False
    return path.is_relative_to(top) or not is_of_the_system(path)


def _is_in_an_environment(path: Path) -> bool:
    has_a_python = path.parent.name == "bin" and (path.parent / "python3").exists()
    return has_a_python or any((folder / "pyvenv.cfg").exists() for folder in path.parents)


def _with_the_scripts_beside_them(named: Sequence[Path], cwd: Path, top: Path) -> list[Path]:
    """Return the named files and folders, and the single files that the small ones among them import."""
    found = dict.fromkeys(named)
    for path in named[:_MOST_FILES_GLANCED_AT]:
        if path.is_file() and path.stat().st_size <= _LARGEST_FOLLOWED_AT_A_GLANCE:
            found |= dict.fromkeys(used for used in files_used_by(path, cwd, top) if used.is_file())
    return list(found)


def _with_all_that_they_use(named: Iterable[Path], cwd: Path, top: Path, *, runs_tests: bool) -> list[Path]:
    """Return the named files, the modules that they import, the data that they name, and pytest's configuration."""
    waiting = deque(named)
    found: dict[Path, None] = {}  # an ordered set
    seen = set()
    while waiting:
        path = waiting.popleft()
        if path in seen or not path.exists() or is_generated(path):
            continue
        seen.add(path)
        if path.is_dir():
            waiting += publishable_files(path)
            continue
        found[path] = None
        if len(found) <= _MOST_FILES_READ:
            waiting += [used for used in files_used_by(path, cwd, top) if used.name != "conftest.py"]
            waiting += _data_named_in(path, cwd)
        if runs_tests and path.is_relative_to(top):
            waiting += _configuration_of(path, top)
    return list(found)


def _data_named_in(file: Path, cwd: Path) -> Iterator[Path]:
    """Yield the files below a script, or below its working folder, whose names it has as strings."""
    tree = parse(file.read_bytes()) if file.suffix == ".py" else None
    for node in ast.walk(tree) if tree else ():
        if not (isinstance(node, ast.Constant) and isinstance(node.value, str)):
            continue
        if _FILE_NAME.fullmatch(node.value) and "/." not in node.value:
            yield from filter(Path.is_file, (cwd / node.value, file.parent / node.value))


def _configuration_of(test_file: Path, top: Path) -> Iterator[Path]:
    for folder in test_file.parents:
        if folder.is_relative_to(top):
            yield from (folder / name for name in ("__init__.py", *PYTEST_FILES))
