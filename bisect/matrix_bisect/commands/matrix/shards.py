"""A shard is a part of a cell's tests. The shards of a cell are balanced by how long each test takes."""

from __future__ import annotations

import json
import re
from pathlib import Path

from matrix_bisect.model.probe import Shard
from matrix_bisect.store.history import History
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.text import read_text

_K_OF_N = re.compile(r"(\d{1,4})/(\d{1,4})")
_NIGHTS_SEARCHED_FOR_DURATIONS = 10


def parse_shard(text: str | None) -> Shard | None:
    """Return the shard that `--shard K/N` names, or None if the option was not given."""
    if not text:
        return None
    if found := _K_OF_N.fullmatch(text):
        shard = Shard(number=int(found[1]), of=int(found[2]))
        if 1 <= shard.number <= shard.of:
            return shard
    raise UsageError(f"--shard {text}: write K/N, with K from 1 to N")


def stored_durations(history: History, name: str, cell: str) -> dict[str, float]:
    """Return the seconds that each test took, on the last night that the cell had any tests."""
    for night in history.nights(name, cell, limit=_NIGHTS_SEARCHED_FOR_DURATIONS):
        if tests := history.cell(night).tests:
            return {test.id: test.seconds for test in tests if test.outcome != "not-run"}
    return {}


def read_durations(file: str, cell: str) -> dict[str, float]:
    """Return the seconds that each test of a cell takes, from the file of `--durations`."""
    try:
        by_cell = json.loads(read_text(Path(file)))
        return {str(test): float(seconds) for test, seconds in by_cell.get(cell, {}).items()}
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise UsageError(f"{file} is not a file of durations, as `bisect export --durations` writes") from None
