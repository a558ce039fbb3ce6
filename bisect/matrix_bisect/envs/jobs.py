"""What any step of a preparation works with: a log, a way to be stopped, and a temporary folder."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from matrix_bisect.support.files import cache_folder
from matrix_bisect.support.process import Control


@dataclass(frozen=True)
class Job:
    """Where one probe's preparation writes its output, and how it is stopped."""

    log: Path
    control: Control = field(default_factory=Control)

    def without_log(self) -> Job:
        """Return this job with its output thrown away, for a try whose failure would mislead the log's reader."""
        return replace(self, log=Path(os.devnull))


@contextmanager
def scratch() -> Iterator[Path]:
    """Lend an empty folder in our cache, and remove it afterwards."""
    parent = cache_folder() / "tmp"
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as folder:
        yield Path(folder)
