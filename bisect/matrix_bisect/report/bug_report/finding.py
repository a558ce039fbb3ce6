"""The bug report that a sweep drafts for each new finding."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence

from matrix_bisect.model.results import CellResult, Finding, Rule, Sighting, SweepResult
from matrix_bisect.report.document import (
    Block,
    Bullets,
    Code,
    Fact,
    Facts,
    Heading,
    Line,
    Link,
    Paragraph,
    Status,
    Table,
    Verbatim,
    joined,
)
from matrix_bisect.report.names import change, short_commits
from matrix_bisect.report.sweep import tracker_line, unfinished_line
from matrix_bisect.support.text import shorten_between_words
from matrix_bisect.support.units import count

from . import search as search_sections
from . import sections

_SUMMARIES = {
    "new": "This failure is new: the last good night did not have it.",
    "new-lane": "This lane is new, so no recent commit is to blame. It is compared with the nearest cell that passes.",
    "lost": "These tests passed before, and no longer run although their source is still there.",
}
_MOST_FAILURES = 15
_MOST_CASES = 200


def draft_title(finding: Finding) -> str:
    """Return the title of a draft."""
    if finding.search and finding.culprits:
        return sections.title(finding.title, search_sections.where(finding.search))
    if finding.state == "new-lane" and finding.cells[0]:
        return sections.title(finding.title, f"in the new lane {finding.cells[0]}")
    return sections.title(finding.title)


def finding_report(finding: Finding, result: SweepResult) -> Iterator[Block]:
    """Lay out the draft of one finding of a sweep."""
    cells = [cell for cell in result.cells if cell.id in finding.cells]
    example = _example_cell(finding, cells)
    search = finding.search
    yield Heading(Code(draft_title(finding)), 1)
    yield from _summary(finding, cells)
    yield from _failures(finding)
    yield from _lanes(cells)
    yield from sections.settings_that_matter(_rules_of(finding, result))
    yield from _window(finding)
    if search:
        yield from search_sections.boundary(search)
        yield from search_sections.newest_and_workaround(search)
    if finding.reproducer and finding.reproducer.commands:
        yield from sections.how_to_reproduce(finding.reproducer)
    else:
        yield from _with_this_tool(finding, example)
    if search:
        yield from search_sections.proof(search)
    yield from _tracker_check(finding, result.trackers)
    yield from sections.environment(example.point)
    yield sections.cases_block(finding.tests[:_MOST_CASES])
    yield Paragraph(["Fingerprint: ", Code(finding.fingerprint)])


def _example_cell(finding: Finding, cells: Sequence[CellResult]) -> CellResult:
    """Return the cell whose environment the draft shows: where the failure was first seen, or else the first."""
    for cell in cells:
        if finding.first_bad and cell.id == finding.first_bad.cell:
            return cell
    return cells[0]


def _summary(finding: Finding, cells: Sequence[CellResult]) -> Iterator[Block]:
    affected = count(len(cells), "lane")
    if finding.tests:
        affected = f"{count(len(finding.tests), 'test')} in {affected}"
    summary = _SUMMARIES[finding.state]
    if finding.signature and finding.signature.kind == "slow":
        summary = f"A number has moved since earlier nights: {finding.signature.text}."
    yield Paragraph(f"{summary} It affects {affected}.")
    if finding.hardware_change:
        yield Paragraph(f"The hardware changed in the same window, so rule that out first: {finding.hardware_change}.")
    remarks: list[Line] = [unfinished_line(finding)] if finding.pending else []
    if finding.search and finding.search.reason:
        remarks.append(short_commits(finding.search.reason))
    yield Bullets([*remarks, *finding.notes])


def _failures(finding: Finding) -> Iterator[Block]:
    triaged = {test.id: test for test in finding.verdicts}
    lines = []
    for id in finding.tests[:_MOST_FAILURES]:
        line: list[str] = [Code(id)]
        if id in triaged:
            test = triaged[id]
            line += [" alone: ", Status(test.verdict or ""), " ", Code(shorten_between_words(test.reason, 200))]
        lines.append(line)
    yield Heading("Representative failures")
    yield Bullets(lines)
    if finding.signature:
        yield Paragraph(Code(finding.signature.text))
    yield sections.traceback(finding.detail or (finding.search.traceback if finding.search else ""))


def _lanes(cells: Sequence[CellResult]) -> Iterator[Block]:
    rows: list[list[Line]] = []
    for cell in cells:
        jobs = joined([Link(url) for url in cell.job_urls])
        rows.append([Code(cell.id), Status(cell.status), jobs or "not run in CI"])
    yield Heading("Affected lanes")
    yield Table(["Lane", "Status", "Job"], rows)


def _rules_of(finding: Finding, result: SweepResult) -> list[Rule]:
    """Return the first of the night's rules that describes just the cells of a finding."""
    return [rule for rule in result.rules if set(rule.cells) == set(finding.cells)][:1]


def _window(finding: Finding) -> Iterator[Block]:
    good_label = "Nearest passing cell" if finding.state == "new-lane" else "Last good"
    changes = [Code(change(name, before, after)) for name, (before, after) in finding.changes.items()]
    facts = [
        Fact(good_label, _when(finding.last_good)),
        Fact("First bad", _when(finding.first_bad)),
        Fact("What differs", joined(changes, most=30)),
    ]
    yield Heading("Introduction window")
    yield Facts(facts)


def _when(sighting: Sighting | None) -> Line:
    if sighting is None:
        return "never"
    line = [Code(sighting.cell), f" at {sighting.time}"]
    if sighting.commit:
        line += [", commit ", Code(short_commits(sighting.commit))]
    return line


def _tracker_check(finding: Finding, trackers: Sequence[str]) -> Iterator[Block]:
    yield Heading("Tracker check")
    if trackers:
        yield Paragraph(f"No open issue in {', '.join(trackers)} has this test with this failure.")
    else:
        yield Paragraph("No tracker export was given, so only the known failures of the matrix file were checked.")
    yield Bullets([tracker_line(match) for match in finding.tracker])


def _with_this_tool(finding: Finding, cell: CellResult) -> Iterator[Block]:
    """Lay out how to run the cell again, where there are no plainer commands."""
    # Another machine may resolve to other versions, so hold the packages that changed.
    command = finding.elsewhere
    for name, version in cell.installed.items():
        if name in finding.changes and name not in cell.point.built:
            command += f" --override {shlex.quote(f'{name}=={version}')}"
    if cell.commit:
        command = f"git checkout {cell.commit}\n{command}"
    yield Heading("To reproduce it")
    yield Paragraph("With matrix-bisect, from the top of the project:")
    yield Verbatim(command)
