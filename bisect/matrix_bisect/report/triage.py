"""A triage, as a terminal shows it. Every count is the length of the list that it heads."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from matrix_bisect.model.results import TestVerdict, TriageResult
from matrix_bisect.model.test_id import TestId
from matrix_bisect.support.text import shorten
from matrix_bisect.support.units import count, format_duration

from .document import Block, Bullets, Code, Heading, Line, Paragraph, Status, Table, Verbatim
from .reproducer import reproducer_blocks

# The heading of each verdict, in the order in which they are listed.
CONFIRMED = {"hang": "Hangs", "crash": "Crashes", "fail": "Failures", "flaky": "Flaky"}
RULED_OUT = {"collateral": "Collateral", "pass": "Pass alone", "skipped": "Skipped", "missing": "Missing"}
_MOST_COMMANDS = 40


def triage_blocks(result: TriageResult) -> Iterator[Block]:
    """Lay out the result of `bisect triage`."""
    yield Heading(_title(result), 1)
    yield Paragraph(how_tests_ran(result))
    yield Bullets(gaps(result))
    yield from pattern_blocks(result)
    yield from _sections(result, CONFIRMED, level=2)
    yield from _sections(result, RULED_OUT, level=3)
    yield from _next_steps(result)
    yield from reproducer_blocks(result.reproducer)


def how_tests_ran(result: TriageResult) -> str:
    """Return the sentence that says what the verdicts rest on."""
    pinned = f", pinned to a device with {result.pinned_by}" if result.pinned_by else ""
    return f"Each test ran alone, in a fresh process{pinned}, under a cap of {format_duration(result.cap)}."


def gaps(result: TriageResult) -> list[str]:
    """Return a sentence for each thing that the inputs themselves leave unsaid."""
    sentences = []
    if result.unnamed:
        sentences.append(f"The inputs show {count(result.unnamed, 'failure')} that they do not name.")
    if result.never_ran:
        sentences.append(f"{count(result.never_ran, 'test')} in the inputs were collected and never reported.")
    return sentences


def _title(result: TriageResult) -> str:
    title = count(len(result.tests), "test")
    if result.summary:
        title += f": {result.summary}"
    return title


def pattern_blocks(result: TriageResult) -> Iterator[Block]:
    """Lay out what the failing tests have in common: parts of their names, and their signatures."""
    if result.patterns:
        yield Heading("Pattern")
        yield Bullets([pattern.text for pattern in result.patterns])
    if result.groups:
        rows = []
        for group in result.groups:
            rows.append([Status(group.verdict), str(len(group.tests)), Code(shorten(group.signature, 160))])
        yield Heading("By signature")
        yield Table(["Verdict", "Tests", "Signature"], rows)


def with_verdict(result: TriageResult, verdict: str) -> list[TestVerdict]:
    """Return the tests that have a verdict."""
    return [test for test in result.tests if test.verdict == verdict]


def _sections(result: TriageResult, titles: dict[str, str], level: int) -> Iterator[Block]:
    """Lay out a section for each of these verdicts that some test has."""
    for verdict, title in titles.items():
        tests = with_verdict(result, verdict)
        if tests:
            yield Heading(f"{title} ({len(tests)})", level)
            yield from _by_scope(tests)


def _by_scope(tests: Sequence[TestVerdict]) -> Iterator[Block]:
    """List tests under their class, or under their file if they are in no class."""
    scopes = defaultdict(list)
    for test in tests:
        id = TestId(test.id)
        classes = id.names[:-1]
        scopes[TestId.of(id.file, *classes)].append(test)
    for scope, members in scopes.items():
        yield Paragraph([Code(scope), f" ({len(members)})"])
        yield Bullets([test_line(test) for test in members])


def test_line(test: TestVerdict) -> Line:
    """Name a test, and say what was seen of it."""
    line: list[str] = [Code(test.id)]
    if test.sibling:
        line.append(" (sibling)")
    if test.reason:
        line += [": ", Code(shorten(test.reason, 200))]
    return line


def _examples(result: TriageResult) -> list[TestVerdict]:
    """Return one test for each signature."""
    by_id = {test.id: test for test in result.tests}
    return [by_id[group.tests[0]] for group in result.groups]


def _next_steps(result: TriageResult) -> Iterator[Block]:
    """Lay out the commands that bisect the confirmed tests."""
    confirmed = []
    for verdict in CONFIRMED:
        confirmed += with_verdict(result, verdict)
    if not confirmed:
        return
    to_bisect = confirmed if len(confirmed) <= _MOST_COMMANDS else _examples(result)
    yield Heading("To find the commit")
    yield Verbatim("\n".join(test.hunt for test in to_bisect if test.hunt))
