"""What becomes of the files that a search has saved, once it has its answer."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from matrix_bisect.hunt.progress import Progress
from matrix_bisect.model.probe import Outcome
from matrix_bisect.model.results import RunResult
from matrix_bisect.outputs.kept import kept_files
from matrix_bisect.support.files import saved_files

_LARGEST_SPARE_FILE = 1 << 20


def with_kept_files(result: RunResult, progress: Progress) -> RunResult:
    """Add the diffs of what --keep has saved on the two sides of the boundary."""
    sides, session = progress.record.sides, progress.session
    if not session.options.keep or not sides or not sides.outcomes:
        return result
    good, bad = map(_kept_by, sides.outcomes)
    if not good and not bad:
        session.note(f"the command wrote no file that matches --keep {', '.join(session.options.keep)}")
    return replace(result, kept=tuple(kept_files(good, bad)))


def remove_spare_files(progress: Progress) -> None:
    """Remove the large copies, but for those from the two sides of the boundary."""
    sides = progress.record.sides
    needed: set[Path] = set()
    for outcome in sides.outcomes if sides else ():
        for copies in (outcome.outputs, outcome.kept):
            needed.update(saved_files(outcome.log, copies).values())
    for file in progress.session.logs.glob("*.files/*"):
        if file not in needed and file.suffix != ".log" and file.stat().st_size > _LARGEST_SPARE_FILE:
            file.unlink()


def _kept_by(outcome: Outcome) -> dict[str, Path]:
    copies = saved_files(outcome.log, outcome.kept)
    return {name: file for name, file in copies.items() if file.exists()}
