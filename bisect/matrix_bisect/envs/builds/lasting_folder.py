"""
A build folder that lasts from commit to commit, beside a checkout.

Only the work of tools that follow `#include` is kept: CMake, Ninja, Meson and Cargo. setuptools by itself looks at
no header, so it compiles every file again, and a compiler cache makes that quick.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from matrix_bisect.envs.checkouts.leftovers import remove_or_fail
from matrix_bisect.support.serial import digest

from .kept_binaries import Files

_TAKE_A_BUILD_DIR = ("scikit-build-core", "meson-python")
_CMAKE_CACHE = "CMakeCache.txt"
_MESON_CACHE = "meson-private"
_SIGNS_OF_A_TOOL = (_CMAKE_CACHE, _MESON_CACHE, "build.ninja", ".rustc_info.json")
# Files that give the options of a build their first values.
_SETS_OPTIONS = re.compile(r"(.*/)?(CMakeLists\.txt|.*\.cmake|meson[._]\w+(\.txt)?|pyproject\.toml|setup\.(py|cfg))")


@dataclass(frozen=True)
class LastingFolder:
    """The products of one project's builds, and a few notes on how they were made."""

    home: Path

    @property
    def products(self) -> Path:
        """The folder that the build writes to."""
        return self.home / "products"

    def empty(self) -> None:
        """Remove all that earlier builds left."""
        remove_or_fail(self.home)

    def tidy(self, tools: Path, files: Files) -> bool:
        """Remove what may be stale for these files, built in the environment `tools`. Return whether any is left."""
        if self.marker.exists() or self._note("tools") != str(tools):
            self.empty()
        self.products.mkdir(parents=True, exist_ok=True)
        options = digest({path: content for path, content in files.items() if _SETS_OPTIONS.fullmatch(path)})
        is_kept = _prune(self.products, forget_options=self._note("options") != options)
        self.products.mkdir(exist_ok=True)
        (self.home / "tools").write_text(str(tools))
        (self.home / "options").write_text(options)
        return is_kept

    def options(self, tools: Collection[str]) -> list[str]:
        """Return the options of `uv build` that lead a backend here. `tools` are the names of what the build needs."""
        if any(backend in tools for backend in _TAKE_A_BUILD_DIR):
            return [f"--config-setting=build-dir={self.products / 'backend'}"]
        return []

    def variables(self) -> dict[str, str]:
        """Return the variables that lead setuptools and Cargo here."""
        config = self.home / "setuptools.cfg"
        temporary = str(self.products / "setuptools").replace("%", "%%")
        config.write_text(f"[build]\nbuild_temp = {temporary}\n")
        return {"DIST_EXTRA_CONFIG": str(config), "CARGO_TARGET_DIR": str(self.products / "cargo")}

    @property
    def marker(self) -> Path:
        """A file that must exist while a build runs. If it is left behind, the folder is emptied."""
        return self.home / "building"

    def _note(self, name: str) -> str | None:
        file = self.home / name
        return file.read_text() if file.exists() else None


def _prune(folder: Path, *, forget_options: bool) -> bool:
    """Remove all that no tool keeps up to date. Return whether anything is left."""
    if any((folder / name).exists() for name in _SIGNS_OF_A_TOOL):
        # CMake and Meson remember each option, and would ignore a commit that changes its default.
        if forget_options and (folder / _MESON_CACHE).exists():
            remove_or_fail(folder)
            return False
        if forget_options:
            (folder / _CMAKE_CACHE).unlink(missing_ok=True)
        return True
    is_kept = False
    for path in list(folder.iterdir()):
        if path.is_dir() and not path.is_symlink() and _prune(path, forget_options=forget_options):
            is_kept = True
        else:
            remove_or_fail(path)
    return is_kept
