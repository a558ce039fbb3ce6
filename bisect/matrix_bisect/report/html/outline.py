"""What a page lists, in which order, and how much of it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from matrix_bisect.model.results import Finding, TestVerdict

from .words import day, rank

MOST_VERDICTS = 1000
MOST_GROUPS = 200
MOST_ROWS = 5000


@dataclass(frozen=True)
class FindingEntry:
    """A finding, and where it is on the page."""

    finding: Finding
    anchor: str

    @property
    def since(self) -> str:
        """When it first showed, in words. Known failures and faults of the machine are not followed, and have none."""
        finding = self.finding
        if not finding.since or finding.state in ("known", "infra"):
            return ""
        word = "began" if finding.state == "fixed" else "since"
        return f"{word} {day(finding.since)}"

    @property
    def changes(self) -> list[str]:
        """The names of what changed since the last good night. The culprits come first."""
        blamed = {culprit.name for culprit in self.finding.culprits}
        return sorted(self.finding.changes, key=lambda name: name not in blamed)


def tally(statuses: Iterable[str | None]) -> dict[str, int]:
    """Return how often each status occurs, the most urgent first."""
    counts = Counter(status for status in statuses if status)
    return {status: counts[status] for status in sorted(counts, key=rank)}


def findings(found: Sequence[Finding]) -> list[FindingEntry]:
    """Return the findings, the most urgent first."""
    by_urgency = sorted(found, key=lambda finding: rank(finding.state))
    return [FindingEntry(finding, f"finding-{number}") for number, finding in enumerate(by_urgency, 1)]


def verdicts(tests: Sequence[TestVerdict]) -> list[TestVerdict]:
    """Return as many tests of a triage as a page lists, the most urgent first."""
    by_urgency = sorted(tests, key=lambda test: rank(test.verdict or "listed"))
    return by_urgency[:MOST_VERDICTS]


def columns(rows: Sequence[dict[str, str]]) -> list[str]:
    """Return the name of every column that some row has."""
    names: list[str] = []
    for row in rows:
        names += row
    return list(dict.fromkeys(names))
