"""What the builds of one run hand on to each other."""

from __future__ import annotations

import contextlib
import uuid
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from matrix_bisect.envs.jobs import scratch

from .kept_binaries import Binaries
from .layouts import Layout


@dataclass
class BuildMemory:
    """What this process has built, and so need not doubt."""

    token: str = field(default_factory=lambda: uuid.uuid4().hex)  # makes a key that no other process has
    keys: set[str] = field(default_factory=set)  # of wheels
    layouts: dict[str, list[Layout]] = field(default_factory=dict)  # by `Builder.kind`
    binaries: dict[str, list[Binaries]] = field(default_factory=dict)  # likewise
    asked_for: dict[str, list[str]] = field(default_factory=dict)  # by backends, beyond what projects declare
    _cleanup: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)

    @cached_property
    def compiler_cache(self) -> Path:
        """The folder of the run's own compiler cache."""
        return self._cleanup.enter_context(scratch())

    def close(self) -> None:
        """Remove the compiler cache."""
        self._cleanup.close()
