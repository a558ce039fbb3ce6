"""A night's findings."""

from __future__ import annotations

from collections.abc import Iterator

from matrix_bisect.model.results import Finding, SweepResult, TrackerMatch
from matrix_bisect.support.text import shorten

from .culprits import culprit_facts
from .document import Block, Bullets, Code, Fact, Facts, Heading, Line, Link, Paragraph, Status, joined
from .matrix import grid, metric_blocks, reasons, rule_blocks
from .names import short_commits


def sweep_blocks(result: SweepResult) -> Iterator[Block]:
    """Lay out the result of `bisect sweep`."""
    yield Heading(f"Sweep: {result.summary}", 1)
    for finding in result.findings:
        yield Heading([Status(finding.state), " ", Code(finding.title)], 3)
        yield Facts(list(_facts(finding)))
    if result.now_passing:
        yield Heading("Known, and now passing")
        yield Bullets(result.now_passing)
    if result.cells:
        yield Heading("Tonight")
        yield grid(result.cells)
        yield Paragraph("")
        yield from metric_blocks(result.cells)
        # The findings explain every other cell that did not pass.
        yield reasons([cell for cell in result.cells if cell.status == "unavailable"])
        yield from rule_blocks(result.rules[:1])


def _facts(finding: Finding) -> Iterator[Fact]:
    search = finding.search
    yield Fact("Hardware", finding.hardware_change)
    yield Fact("Cells", joined([Code(cell) for cell in finding.cells], "; ", most=4))
    if finding.state in ("ongoing", "fixed"):
        yield Fact("Since", finding.since)
    for culprit in finding.culprits:
        yield from culprit_facts(culprit, search.bumps if search else ())
    if finding.pending:
        yield Fact("Search", unfinished_line(finding))
    elif search:
        yield Fact("Search", short_commits(search.reason))
    for bump in search.bumps if search else ():
        if bump.deeper:
            yield Fact("To go on", Code(bump.deeper))
    if search and search.constraint and finding.state != "fixed":
        yield Fact("Avoid it", Code(search.constraint))
    for match in finding.tracker:
        yield Fact("Tracker", tracker_line(match))
    for note in finding.notes:
        yield Fact("Note", note)
    if finding.draft:
        yield Fact("Draft", finding.draft)


def unfinished_line(finding: Finding) -> Line:
    """Say that the search of a finding is not over, and which candidates are left."""
    line = ["unfinished; it goes on in the next sweep"]
    if finding.search and finding.search.candidates:
        left = [Code(short_commits(name)) for name in finding.search.candidates]
        line += [". Left: ", *joined(left)]
    return line


def tracker_line(match: TrackerMatch) -> Line:
    """Name an issue, and say whether it is about the same failure."""
    line: list[str] = [Code(f"{match.source} {shorten(match.title, 100)}")]
    if match.url:
        line += [" ", Link(match.url)]
    likeness = "the same" if match.same else "similar, not the same"
    line.append(f": {likeness}; {match.reason}")
    return line
