"""How statuses and values are worded. Every status has a glyph, so that colour is never the only sign."""

from __future__ import annotations

import re
from typing import NamedTuple

from matrix_bisect.model.results import ALARMS, CELL_FAILURES, Level, RunResult, SweepResult
from matrix_bisect.report.headline import headline as found_headline
from matrix_bisect.support.units import count


class Look(NamedTuple):
    glyph: str
    tone: str  # a class of the style sheet


# The most urgent first: pages list things in this order.
LOOKS = {
    "new": Look("▲", "bad"),
    "new-lane": Look("✚", "bad"),
    "lost": Look("▼", "bad"),
    "hang": Look("◷", "bad"),
    "crash": Look("✸", "bad"),
    "fail": Look("✕", "bad"),
    "empty": Look("∅", "bad"),
    "conflict": Look("≠", "bad"),
    "unbuildable": Look("⊘", "bad"),
    "unfinished": Look("…", "warn"),
    "infra": Look("!", "odd"),
    "ongoing": Look("→", "warn"),
    "flaky": Look("≈", "warn"),
    "collateral": Look("↳", "odd"),
    "missing": Look("?", "odd"),
    "known": Look("◆", "warn"),
    "fixed": Look("✓", "good"),
    "pass": Look("✓", "good"),
    "skipped": Look("»", "quiet"),
    "unavailable": Look("○", "quiet"),
    "listed": Look("·", "quiet"),
    "found": Look("◎", "good"),
    "range": Look("↔", "warn"),
    "good-end-fails": Look("✕", "warn"),
    "no-culprit": Look("≈", "warn"),
    "not-reproduced": Look("∅", "warn"),
    "cannot-run": Look("⊘", "warn"),
    "inconclusive": Look("…", "warn"),
}
_RANKS = {status: rank for rank, status in enumerate(LOOKS)}
_UNFOUND = {
    "range": "Untestable candidates hide the culprit",
    "good-end-fails": "The good end fails too",
    "no-culprit": "The failure comes and goes on both sides",
    "not-reproduced": "The failure was not reproduced",
    "cannot-run": "An end cannot run",
    "inconclusive": "The search ended before it had an answer",
}
_SPACES = {"axis": "axes", "version": "releases"}


def look(status: str) -> Look:
    return LOOKS.get(status, Look("·", "quiet"))


def rank(status: str) -> int:
    return _RANKS.get(status, len(_RANKS))


def sweep_headline(result: SweepResult) -> str:
    alarms = sum(finding.state in ALARMS for finding in result.findings)
    if alarms:
        return f"{count(alarms, 'finding')} need{'s' if alarms == 1 else ''} attention"
    return "The sweep could not check everything" if result.exit_status else "Nothing new tonight"


def matrix_headline(statuses: list[str]) -> str:
    cells = count(len(statuses), "cell")
    if failing := sum(status in CELL_FAILURES for status in statuses):
        return f"{failing:,} of {cells} failed"
    if set(statuses) <= {"listed"}:
        return cells
    return f"{statuses.count('pass'):,} of {cells} passed"


def run_headline(result: RunResult) -> str:
    if result.status != "found" or not result.culprits:
        return _UNFOUND.get(result.status, "Found")
    return "".join(found_headline(result))


def level_title(level: Level) -> str:
    space = _SPACES.get(level.kind, f"{level.kind}s")
    return f"{space.capitalize()} of {level.name}" if level.name else space.capitalize()


def brief(name: str | None) -> str:
    """A commit by its first ten digits; any other name as it is."""
    return re.sub(r"^([0-9a-f]{10})[0-9a-f]{30,54}\b", r"\1", name or "")


def moment(stamp: str) -> str:
    return re.sub(r"^(\d{4}-\d\d-\d\d)T(\d\d:\d\d)[\d:.]*Z$", r"\1 \2 UTC", stamp)


def percent(share: float) -> str:
    """Never rounded up to certainty."""
    return ">99.9%" if 0.999 < share < 1 else f"{share * 100:.3g}%"


def ending(text: str, size: int) -> str:
    """The end of a traceback, which is where it names the error."""
    return text if len(text) <= size else "…" + text[-size:]


def is_web_address(url: str) -> bool:
    return re.fullmatch(r"(?i)https?://[^\s\x00-\x1f\x7f]+", url) is not None
