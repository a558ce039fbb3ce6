"""How statuses and values are worded. Every status has a glyph, so that colour is never the only sign."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import PurePath

from matrix_bisect.model.results import ALARMS, CELL_FAILURES, CellResult, Level, RunResult, SweepResult
from matrix_bisect.report.headline import headline
from matrix_bisect.support.units import count


@dataclass(frozen=True)
class Look:
    """How a status is drawn."""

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
    "not-run": Look("·", "quiet"),
    "unavailable": Look("○", "quiet"),
    "listed": Look("·", "quiet"),
    "found": Look("◎", "good"),
    "range": Look("↔", "warn"),
    "gradual": Look("↗", "warn"),
    "good-end-fails": Look("✕", "warn"),
    "no-culprit": Look("≈", "warn"),
    "not-reproduced": Look("∅", "warn"),
    "cannot-run": Look("⊘", "warn"),
    "inconclusive": Look("…", "warn"),
    "waiting": Look("…", "quiet"),
}
_RANKS = {status: rank for rank, status in enumerate(LOOKS)}
_HEADLINES = {
    "range": "Untestable candidates hide the culprit",
    "good-end-fails": "The good end fails too",
    "no-culprit": "The failure comes and goes on both sides",
    "not-reproduced": "The failure was not reproduced",
    "gradual": "The number creeps, and no one change explains it",
    "cannot-run": "An end cannot run",
    "inconclusive": "The search ended before it had an answer",
    "waiting": "The search waits for a mark",
}
# What a level searches, where that is not its kind with an "s".
_PLURALS = {"axis": "axes", "version": "releases"}

_PARTS_OF_A_PATH = 3  # as in "project/matrices/default.toml"
_LEADING_COMMIT = re.compile(r"^([0-9a-f]{10})[0-9a-f]{30,54}\b")  # the group is the part that is shown
_TIMESTAMP = re.compile(r"^(?P<day>\d{4}-\d\d-\d\d)T(?P<minute>\d\d:\d\d)[\d:.]*Z$")
_WEB_ADDRESS = re.compile(r"https?://[^\s\x00-\x1f\x7f]+", re.IGNORECASE)  # with no space or control character


def look(status: str) -> Look:
    """Return how a status is drawn. One that is not listed gets a quiet dot."""
    return LOOKS.get(status, Look("·", "quiet"))


def rank(status: str) -> int:
    """Return the place of a status in lists. The most urgent has the lowest number."""
    return _RANKS.get(status, len(_RANKS))


def sweep_headline(result: SweepResult) -> str:
    """Return the title of a sweep's page."""
    alarms = sum(finding.state in ALARMS for finding in result.findings)
    if alarms == 1:
        return "1 finding needs attention"
    if alarms:
        return f"{count(alarms, 'finding')} need attention"
    if result.exit_status:
        return "The sweep could not check everything"
    return "Nothing new tonight"


def matrix_headline(statuses: list[str]) -> str:
    """Return the title of a matrix's page, given the status of each cell."""
    cells = count(len(statuses), "cell")
    failing = sum(status in CELL_FAILURES for status in statuses)
    if failing:
        return f"{failing:,} of {cells} failed"
    if all(status == "listed" for status in statuses):
        return cells
    return f"{statuses.count('pass'):,} of {cells} passed"


def run_headline(result: RunResult) -> str:
    """Return the title of a search's page."""
    if result.status == "found" and result.culprits:
        return "".join(headline(result))
    return _HEADLINES.get(result.status, "Found")


def level_title(level: Level) -> str:
    """Return what a level searched, such as "Releases of numpy"."""
    if level.kind == "side":
        return "Project, Python or pins"
    searched = _PLURALS.get(level.kind, f"{level.kind}s").capitalize()
    if level.name:
        return f"{searched} of {level.name}"
    return searched


def brief(name: str | None) -> str:
    """Return a commit by its first ten digits, and any other name as it is."""
    return _LEADING_COMMIT.sub(r"\1", name or "")


def file_label(path: str) -> str:
    """Return the end of a matrix file's path. The rest differs from one CI runner to the next."""
    return str(PurePath(*PurePath(path).parts[-_PARTS_OF_A_PATH:]))


def moment(stamp: str) -> str:
    """Return a timestamp to the minute, as people write it."""
    return _TIMESTAMP.sub(r"\g<day> \g<minute> UTC", stamp)


def day(stamp: str) -> str:
    """Return the date of a timestamp."""
    return stamp[: len("2026-07-01")]


def thousands(number: int) -> str:
    """Return a number with commas between its thousands."""
    return f"{number:,}"


def percent(share: float) -> str:
    """Return a share in percent. It is never rounded up to certainty."""
    if 0.999 < share < 1:
        return ">99.9%"
    return f"{share * 100:.3g}%"


def since(cell: CellResult) -> str:
    """Return since when a cell has failed, such as "red since 2026-07-01"."""
    colour = "known" if cell.status == "known" else "red"
    return f"{colour} since {day(cell.since)}"


def probes(own: int, repeats: int) -> str:
    """Return how many rows a chart has. Some may repeat a probe of the chart above."""
    if not repeats:
        return count(own, "probe")
    if not own:
        return f"{count(repeats, 'probe')} from above"
    return f"{count(own, 'probe')}, and {repeats} from above"


def untestable(result: RunResult) -> int:
    """Return how many candidates could not be tested. One may be listed under several reasons."""
    return len({name for names in result.other_failures.values() for name in names})


def is_web_address(url: str) -> bool:
    """Return whether an address is safe to make a link of."""
    return _WEB_ADDRESS.fullmatch(url) is not None
