"""A project's folder in a checkout, and its packaging files."""

from __future__ import annotations

import ast
import configparser
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from matrix_bisect.envs.checkouts.slots import is_installable
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.text import read_text, read_toml


@dataclass(frozen=True)
class Project:
    folder: Path
    top: Path  # of the checkout

    @cached_property
    def pyproject(self) -> dict[str, Any]:
        file = self.folder / "pyproject.toml"
        try:
            return read_toml(file) if file.is_file() else {}
        except UsageError as error:
            raise SetupFailed("unbuildable", str(error)) from None

    def table(self, *keys: str) -> dict[str, Any]:
        """Return a table of pyproject.toml, which is empty if it is missing."""
        found: Any = self.pyproject
        for key in keys:
            found = found.get(key) if isinstance(found, dict) else None
        return found if isinstance(found, dict) else {}

    def ini(self, name: str) -> configparser.RawConfigParser:
        """Return a file such as setup.cfg, which has no sections if it is missing."""
        file = self.folder / name
        return parse_ini(read_text(file) if file.is_file() else "")

    def setup_argument(self, name: str) -> Any:
        """Return an option of setuptools, if setup.cfg has it or setup.py spells it out. setup.py is never run."""
        if value := self.ini("setup.cfg").get("options", name, fallback=None):
            return value
        file = self.folder / "setup.py"
        try:
            for node in ast.walk(ast.parse(file.read_bytes())):
                if isinstance(node, ast.keyword) and node.arg == name:
                    return ast.literal_eval(node.value)
        except (OSError, SyntaxError, ValueError):
            pass
        return None

    @property
    def is_package(self) -> bool:
        """Return whether it is meant to be installed. An application may only list its dependencies."""
        if (
            self.table("tool", "uv").get("package") is False
            or self.table("tool", "poetry").get("package-mode") is False
        ):
            return False
        if self.table("tool", "pdm").get("distribution") is False:
            return False
        if (self.folder / "uv.lock").exists() and not self.has_build_system:
            return bool(self.table("tool", "uv").get("package"))
        return is_installable(self.folder)

    @property
    def has_build_system(self) -> bool:
        return "build-system" in self.pyproject or (self.folder / "setup.py").is_file()

    @property
    def upwards(self) -> list[Project]:
        """Return this folder and those above it, as far as the top of the checkout."""
        above = [Project(folder, self.top) for folder in self.folder.parents if folder.is_relative_to(self.top)]
        return [self, *above]

    @cached_property
    def members(self) -> list[Path]:
        """Return the folders of the uv workspace that has its root here."""
        workspace = self.table("tool", "uv", "workspace")

        def matching(key: str) -> set[Path]:
            patterns = [Path(pattern).as_posix() for pattern in workspace.get(key, [])]
            return {folder for pattern in patterns if pattern != "." for folder in self.folder.glob(pattern)}

        folders = matching("members") - matching("exclude")
        return sorted(folder for folder in folders if (folder / "pyproject.toml").is_file())

    @cached_property
    def root(self) -> Project:
        """Return the root of its uv workspace, or the project itself if it is in none."""
        return next((other for other in self.upwards[1:] if self.folder in other.members), self)

    def shown(self, file: Path) -> str:
        """Return a path as its owner knows it."""
        return file.relative_to(self.top).as_posix()


def parse_ini(text: str) -> configparser.RawConfigParser:
    """Parse an INI file. One that is broken reads as empty, and its own tool will say what is wrong."""
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read_string(text)
    except configparser.Error:
        parser.clear()
    return parser


def find_project(start: Path, top: Path) -> Project:
    """Return the nearest folder, from `start` upwards, that holds a project. Failing that, the top."""
    folders = Project(start, top).upwards
    for project in folders:
        if is_installable(project.folder) or project.members:
            return project
    return next((project for project in folders if (project.folder / "requirements.txt").exists()), folders[-1])
