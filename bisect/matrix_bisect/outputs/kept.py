"""Makes the diffs of the files that --keep saved on the two sides of a boundary."""

from __future__ import annotations

import difflib
import filecmp
import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath

from matrix_bisect.model.results import KeptFile
from matrix_bisect.support.text import shorten

from .compare import compare_outputs, text_of
from .differences import Rules

_LONGEST_TEXT = 2 << 20  # the time that a diff takes grows with the square of this
_MOST_LINES = 1000
_WIDTH = 500
_MOST_DIFFERENCES = 10


def kept_files(good: Mapping[str, Path], bad: Mapping[str, Path]) -> list[KeptFile]:
    """Return each file with its diff, those that differ first. Each side is given as its copies, by name."""
    files = []
    for ours, theirs in _pairs(good, bad):
        name = theirs or ours or ""
        if ours and theirs:
            diff = _diff(name, good[ours], bad[theirs])
            status = "changed" if diff else "unchanged"
            files.append(KeptFile(name=name, status=status, good=str(good[ours]), bad=str(bad[theirs]), diff=diff))
        elif ours:
            files.append(KeptFile(name=name, status="removed", good=str(good[ours])))
        else:
            files.append(KeptFile(name=name, status="added", bad=str(bad[name])))
    return sorted(files, key=lambda file: (file.status == "unchanged", file.status != "changed"))


def _pairs(good: Mapping[str, Path], bad: Mapping[str, Path]) -> Iterator[tuple[str | None, str | None]]:
    """
    Yield the names that belong together. Compile caches name their folders and files by hashes.

    So what has no namesake is paired with a file of the same last name, and then with one of the same suffix.
    """
    ours, theirs = list(good), list(bad)
    for likeness in (str, lambda name: PurePath(name).name, lambda name: PurePath(name).suffix):
        for name in ours.copy():
            if other := next((other for other in theirs if likeness(other) == likeness(name)), None):
                ours.remove(name)
                theirs.remove(other)
                yield name, other
    yield from ((name, None) for name in ours)
    yield from ((None, name) for name in theirs)


def _diff(name: str, good: Path, bad: Path) -> str:
    """Return a unified diff of two texts. For other files, say where they differ."""
    if filecmp.cmp(good, bad, shallow=False):
        return ""
    good_text, bad_text = text_of(good, _LONGEST_TEXT), text_of(bad, _LONGEST_TEXT)
    if good_text is None or bad_text is None:
        differences = compare_outputs({name: good}, {name: bad}, Rules()).found.values()
        return "\n".join(map(str, itertools.islice(differences, _MOST_DIFFERENCES)))
    lines = list(difflib.unified_diff(_lines(good_text), _lines(bad_text), "good", "bad", lineterm=""))
    shown = [line if len(line) <= _WIDTH else shorten(line, _WIDTH) for line in lines[:_MOST_LINES]]
    if len(lines) > _MOST_LINES:
        shown.append(f"[{len(lines) - _MOST_LINES:,} more lines]")
    return "\n".join(shown) or "only one of the two ends with a new line"


def _lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n")
