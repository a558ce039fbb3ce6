"""Reads from a commit's diff which pins it moves."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath

from packaging.utils import canonicalize_name

from matrix_bisect.envs.checkouts.git import SUBMODULE_MODE, Repository
from matrix_bisect.envs.checkouts.undoing import is_prose
from matrix_bisect.envs.project.lock import LOCK_NAMES

from .words import ChangedWord, changed_words

_NAME = re.compile(r"[A-Za-z0-9][\w.-]*")
_FILE_MODES = ("100644", "100755")


@dataclass(frozen=True)
class Changed:
    """A path that both commits have, with the object that each has there."""

    path: str
    old: str
    new: str


@dataclass(frozen=True)
class Diff:
    """What differs between two commits."""

    repository: Repository
    old: str
    new: str

    def submodules(self) -> list[Changed]:
        """Return the submodules that moved."""
        return self._changed([SUBMODULE_MODE])

    def words(self) -> Iterator[tuple[str, ChangedWord]]:
        """Yield each word that may be a pin, with its file. A Python lock is left out: its pins get installed."""
        files = self._changed(_FILE_MODES)
        by_objects: dict[str, list[str]] = {}
        for file in files:
            if not is_prose(file.path) and PurePosixPath(file.path).name not in LOCK_NAMES:
                by_objects.setdefault(f"{file.old}..{file.new}", []).append(file.path)
        # A patch is matched to its file by its objects, as git quotes unusual paths.
        for patch in self._patch("--unified=0", "--diff-filter=M").split("\ndiff --git "):
            if objects := re.search(r"^index (\S+)", patch, re.MULTILINE):
                paths = by_objects.get(objects[1])
                if paths:
                    path = paths.pop(0)
                    yield from ((path, word) for word in changed_words(patch))

    def declares_any(self, packages: Collection[str]) -> bool:
        """Return whether it changes a lock, or names one of these packages in or beside a line that it changes."""
        if any(PurePosixPath(path).name in LOCK_NAMES for _, path in self._entries):
            return True
        return names_any(self._patch("--unified=1"), packages)

    @cached_property
    def _entries(self) -> list[tuple[list[str], str]]:
        """Each changed path, after its two modes and its two objects."""
        listed = self.repository.listing("diff-tree", "-r", "-z", "--ignore-submodules=none", self.old, self.new)
        return [(about.lstrip(":").split()[:4], path) for about, path in zip(listed[::2], listed[1::2], strict=True)]

    def _changed(self, modes: Collection[str]) -> list[Changed]:
        return [
            Changed(path, old, new)
            for (old_mode, new_mode, old, new), path in self._entries
            if old_mode in modes and new_mode in modes
        ]

    def _patch(self, *options: str) -> str:
        return self.repository.run("diff-tree", "-r", "--patch", "--full-index", *options, self.old, self.new)


def names_any(text: str, packages: Collection[str]) -> bool:
    """Return whether a text has the name of one of these packages, in any spelling."""
    return any(canonicalize_name(word) in packages for word in set(_NAME.findall(text)))
