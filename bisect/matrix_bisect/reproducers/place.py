"""Keeps --repro from replacing anything but an earlier reproducer."""

from __future__ import annotations

from pathlib import Path

from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.files import OWN_FOLDER_MARK

FIRST_LINES = "#!/bin/sh\n# A reproducer. `sh run.sh good` exits with 0, and `sh run.sh bad` shows the failure.\n"


def check_place(path: Path) -> None:
    """Raise UsageError unless a reproducer may be written at a path: it is new or empty, or holds an earlier one."""
    if Path.cwd().is_relative_to(path.resolve()):
        raise UsageError(f"--repro {path} is replaced as a whole, so it cannot be the current folder; name a new one")
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return
    script = path / "run.sh"
    is_ours = (path / OWN_FOLDER_MARK).exists() and script.is_file()
    if not is_ours or not script.read_text(errors="replace").startswith(FIRST_LINES):
        raise UsageError(f"--repro {path} is not empty, and holds no earlier reproducer; name a new folder")
