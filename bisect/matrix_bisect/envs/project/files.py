"""A project's folder in a checkout, and its packaging files."""

from __future__ import annotations

import ast
import configparser
import contextlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from matrix_bisect.config.dependencies import read_optional_toml, table_at
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.text import read_text

from .folders import is_installable


@dataclass(frozen=True)
class Project:
    """A folder that may hold a project. Its files are read, and never run."""

    folder: Path
    top: Path  # of the checkout

    @cached_property
    def pyproject(self) -> dict[str, Any]:
        """The content of pyproject.toml, which is empty if it is missing. A broken one is unbuildable."""
        try:
            return read_optional_toml(self.folder / "pyproject.toml")
        except UsageError as error:
            raise SetupFailed("unbuildable", str(error)) from None

    def table(self, *keys: str) -> dict[str, Any]:
        """Return a table of pyproject.toml, which is empty if it is missing."""
        return table_at(self.pyproject, *keys)

    def ini(self, name: str) -> configparser.RawConfigParser:
        """Return a file such as setup.cfg, which has no sections if it is missing."""
        file = self.folder / name
        if not file.is_file():
            return parse_ini("")
        return parse_ini(read_text(file))

    def setup_argument(self, name: str) -> Any:
        """Return an option of setuptools, if setup.cfg has it or setup.py spells it out. Otherwise return None."""
        value = self.ini("setup.cfg").get("options", name, fallback=None)
        if value:
            return value
        # setup.py may be missing, or not parse, or compute the value.
        with contextlib.suppress(OSError, SyntaxError, ValueError):
            tree = ast.parse((self.folder / "setup.py").read_bytes())
            for node in ast.walk(tree):
                if isinstance(node, ast.keyword) and node.arg == name:
                    return ast.literal_eval(node.value)
        return None

    @property
    def is_package(self) -> bool:
        """Whether it is meant to be installed. An application may only list its dependencies."""
        uv_package = self.table("tool", "uv").get("package")
        poetry_package = self.table("tool", "poetry").get("package-mode")
        pdm_package = self.table("tool", "pdm").get("distribution")
        if uv_package is False or poetry_package is False or pdm_package is False:
            return False
        # uv installs a project that has no build system only if it is told to.
        if (self.folder / "uv.lock").exists() and not self.has_build_system:
            return bool(uv_package)
        return is_installable(self.folder)

    @property
    def has_build_system(self) -> bool:
        """Whether it says how it is built."""
        return "build-system" in self.pyproject or (self.folder / "setup.py").is_file()

    @property
    def upwards(self) -> list[Project]:
        """This folder and those above it, as far as the top of the checkout."""
        above = [Project(folder, self.top) for folder in self.folder.parents if folder.is_relative_to(self.top)]
        return [self, *above]

    @cached_property
    def members(self) -> list[Path]:
        """The folders of the uv workspace that has its root here."""
        folders = self._workspace_folders("members") - self._workspace_folders("exclude")
        return sorted(folder for folder in folders if (folder / "pyproject.toml").is_file())

    @cached_property
    def root(self) -> Project:
        """The root of its uv workspace, or the project itself if it is in none."""
        for above in self.upwards[1:]:
            if self.folder in above.members:
                return above
        return self

    def shown(self, file: Path) -> str:
        """Return a path as its owner knows it."""
        return file.relative_to(self.top).as_posix()

    def _workspace_folders(self, key: str) -> set[Path]:
        """Return the folders that match a list of patterns in [tool.uv.workspace]."""
        folders: set[Path] = set()
        for written in self.table("tool", "uv", "workspace").get(key, []):
            pattern = Path(written).as_posix()
            if pattern != ".":  # the root itself, which `glob` refuses
                folders.update(self.folder.glob(pattern))
        return folders


def parse_ini(text: str) -> configparser.RawConfigParser:
    """Parse an INI file. One that is broken reads as empty, and its own tool will say what is wrong."""
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read_string(text)
    except configparser.Error:
        parser.clear()
    return parser


def find_project(start: Path, top: Path) -> Project:
    """
    Return the nearest folder, from `start` upwards, that holds a project or a workspace.

    Failing that, return the nearest with a requirements.txt, or else the top.
    """
    nearest_first = Project(start, top).upwards
    for project in nearest_first:
        if is_installable(project.folder) or project.members:
            return project
    for project in nearest_first:
        if (project.folder / "requirements.txt").exists():
            return project
    return nearest_first[-1]
