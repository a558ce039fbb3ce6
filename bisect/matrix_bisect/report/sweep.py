"""A night's findings, and the draft of each new one."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

from matrix_bisect.model.results import Finding, Sighting, SweepResult, TrackerMatch
from matrix_bisect.support.text import shorten
from matrix_bisect.support.units import count

from .document import Block, Bullets, Code, Facts, Heading, Line, Link, Paragraph, Status, Table, Verbatim, joined
from .live import short_name
from .matrix import grid, reasons, rule_blocks
from .run import advice, change, culprit_line, search_facts
from .triage import cases_block, environment

_SUMMARIES = {
    "new": "This failure is new: the cell passed it before.",
    "new-lane": "This lane is new, so no commit is to blame. It is compared with the nearest cell that passes.",
    "lost": "These tests passed before, and no longer run although their source is still there.",
}


def _match(match: TrackerMatch) -> Line:
    verdict = "the same" if match.same else "similar, not the same"
    return [
        Code(f"{match.source} {shorten(match.title, 100)}"),
        *([" ", Link(match.url)] if match.url else []),
        f": {verdict}; {match.reason}",
    ]


def _unfinished(finding: Finding) -> Line:
    left = [Code(short_name(name)) for name in finding.search.candidates] if finding.search else []
    return (
        ["unfinished; it goes on in the next sweep", *([". Left: ", *joined(left)] if left else [])]
        if finding.pending
        else ""
    )


def sweep_blocks(result: SweepResult) -> Iterator[Block]:
    yield Heading(f"Sweep: {result.summary}", 1)
    for finding in result.findings:
        yield Heading([Status(finding.state), " ", Code(finding.title)], 3)
        search = finding.search
        yield Facts([
            ("Hardware", finding.hardware_change),
            ("Cells", joined([Code(cell) for cell in finding.cells], "; ", 4)),
            ("Since", finding.since if finding.state in ("ongoing", "fixed") else ""),
            *((culprit.kind.capitalize(), culprit_line(culprit)) for culprit in finding.culprits),
            ("Search", _unfinished(finding) or (short_name(search.reason) if search else "")),
            ("Avoid it", Code(search.constraint or "") if search and finding.state != "fixed" else ""),
            *(("Tracker", _match(match)) for match in finding.tracker),
            *(("Note", note) for note in finding.notes),
            ("Draft", finding.draft or ""),
        ])  # fmt: skip
    if result.now_passing:
        yield Heading("Known, and now passing")
        yield Bullets(result.now_passing)
    if result.cells:
        yield Heading("Tonight")
        yield grid(result.cells)
        yield Paragraph("")
        yield from reasons([cell for cell in result.cells if cell.status == "unavailable"])
        yield from rule_blocks(result.rules[:1])


def draft_title(finding: Finding) -> str:
    blame = f" ({finding.culprits[-1]})" if finding.culprits else ""
    return shorten(f"[{finding.state}] {finding.title}", 200) + blame


def _when(sighting: Sighting | None) -> Line:
    if sighting is None:
        return "never"
    return [
        Code(sighting.cell),
        f" at {sighting.time}",
        *([", commit ", Code(sighting.commit[:10])] if sighting.commit else []),
    ]


def draft_blocks(finding: Finding, result: SweepResult) -> Iterator[Block]:
    cells = [cell for cell in result.cells if cell.id in finding.cells]
    shown = next((cell for cell in cells if finding.first_bad and cell.id == finding.first_bad.cell), cells[0])
    search = finding.search
    yield Heading(Code(draft_title(finding)), 1)
    yield Heading("Summary")
    tests = f"{count(len(finding.tests), 'test')} in " if finding.tests else ""
    yield Paragraph(f"{_SUMMARIES[finding.state]} It affects {tests}{count(len(cells), 'lane')}.")
    if finding.hardware_change:
        yield Paragraph(f"The hardware changed in the same window, so rule that out first: {finding.hardware_change}.")
    yield Heading("Affected lanes")
    yield Table(
        ["Lane", "Status", "Job"],
        [
            [Code(cell.id), Status(cell.status), joined([Link(url) for url in cell.job_urls]) or "not run in CI"]
            for cell in cells
        ],
    )
    yield Heading("Introduction window")
    yield Facts([
        ("Nearest passing cell" if finding.state == "new-lane" else "Last good", _when(finding.last_good)),
        ("First bad", _when(finding.first_bad)),
        ("What differs", joined([Code(change(name, pair)) for name, pair in finding.changes.items()], most=30)),
    ])  # fmt: skip
    yield Heading("Culprit and evidence")
    if search:
        yield Facts(search_facts(search, logs=False))
    yield Bullets([*filter(None, [_unfinished(finding), short_name(search.reason) if search else ""]), *finding.notes])
    yield Heading("Representative failures")
    verified = {verdict.id: verdict for verdict in finding.verdicts}
    yield Bullets(
        [
            [
                Code(test),
                *(
                    [" alone: ", Status(v.verdict or ""), " ", Code(shorten(v.reason, 200))]
                    if (v := verified.get(test))
                    else []
                ),
            ]
            for test in finding.tests[:15]
        ]
    )
    yield Verbatim(finding.detail or (finding.signature.text if finding.signature else ""))
    yield Verbatim(cases_block(finding.tests[:200]))
    yield Heading("Tracker check")
    checked = (
        f"No open issue in {', '.join(result.trackers)} has this test with this failure."
        if result.trackers
        else "No tracker export was given, so only the known failures of the matrix file were checked."
    )
    yield Paragraph(checked)
    yield Bullets([_match(match) for match in finding.tracker])
    yield from environment(shown.point)
    yield Heading("Reproducer")
    yield Verbatim(finding.reproduce)
    if shown.point.key:
        yield Paragraph("On another machine, from the top of the project:")
        pins = [
            f"{name}=={version}"
            for name, version in shown.installed.items()
            if name in finding.changes and name not in shown.point.built
        ]
        lines = [
            *([f"git checkout {shown.commit}"] if shown.commit else []),
            finding.elsewhere + "".join(f" --override {shlex.quote(pin)}" for pin in pins),
        ]
        yield Verbatim("\n".join(lines))
    yield from advice(search) if search else ()
    yield Paragraph(["Fingerprint: ", Code(finding.fingerprint)])
