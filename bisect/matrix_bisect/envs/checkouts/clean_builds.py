"""
Lets a commit that was built from scratch run again without being built from scratch again.

A flaky failure needs many clean runs on each side of its boundary. The products of a commit's own clean build cannot be
stale, so they are kept for as long as its slot has seen no other commit.
"""

from __future__ import annotations

import threading
import uuid
from pathlib import Path

from matrix_bisect.model.recipe import Source
from matrix_bisect.support.serial import digest


class CleanBuilds:
    """Shares two places among the clean builds of one run: one for each side of a boundary."""

    def __init__(self) -> None:
        self._run = uuid.uuid4().hex
        self._tenants = ["", ""]  # the source that was last sent to each place
        self._last_used = 1
        self._lock = threading.Lock()

    def place_for(self, source: Source) -> int:
        """Return the place where a source was built, or else the one that has been idle for longer."""
        name = self._name(source)
        with self._lock:
            place = 1 - self._last_used
            if name in self._tenants:
                place = self._tenants.index(name)
            self._tenants[place] = name
            self._last_used = place
        return place

    def is_in(self, slot: Path, source: Source) -> bool:
        """Return whether all that a slot holds was made from this source, and in this run."""
        is_fixed = source.commit is not None  # a folder as it stands may have been edited since
        return is_fixed and _marker(slot).exists() and _marker(slot).read_text() == self._name(source)

    def record(self, slot: Path, source: Source) -> None:
        """Mark a slot that has just been emptied as this source's."""
        _marker(slot).write_text(self._name(source))

    def _name(self, source: Source) -> str:
        return digest(self._run, source)


def _marker(slot: Path) -> Path:
    return slot / ".clean-build"
