"""The bug report of a triage. Each test is in one list, and every count is the length of the list that it heads."""

from __future__ import annotations

from collections.abc import Iterator

from matrix_bisect.model.results import TestVerdict, TriageResult
from matrix_bisect.report.document import Block, Bullets, Code, Heading, Paragraph, Verbatim
from matrix_bisect.report.triage import (
    CONFIRMED,
    RULED_OUT,
    gaps,
    how_tests_ran,
    pattern_blocks,
    test_line,
    with_verdict,
)
from matrix_bisect.support.units import count

from . import sections

_MOST_TRACEBACKS = 6
_IN_A_TITLE = {"hang": "hanging test", "crash": "crashing test", "fail": "failing test", "flaky": "flaky test"}


def triage_report(result: TriageResult) -> Iterator[Block]:
    """Lay out the report of `bisect triage`."""
    yield Heading(Code(_title(result)), 1)
    yield Paragraph(f"{count(len(result.tests), 'test')}: {result.summary or 'none was run'}. {how_tests_ran(result)}")
    yield Bullets(gaps(result))
    yield from pattern_blocks(result)
    yield from _lists(result, CONFIRMED, level=2)
    if any(test.verdict in RULED_OUT for test in result.tests):
        yield Heading("What was ruled out")
        yield from _lists(result, RULED_OUT, level=3)
    yield from _tracebacks(result)
    yield from _commands(result)
    if result.tested:
        yield Paragraph("Only the installed versions were tested, so a newer release may have a fix.")
    yield from sections.environment(result.point)
    yield sections.cases_block(test.id for verdict in CONFIRMED for test in with_verdict(result, verdict))
    yield from sections.ending(result)


def _title(result: TriageResult) -> str:
    numbers = {words: len(with_verdict(result, verdict)) for verdict, words in _IN_A_TITLE.items()}
    what = ", ".join(count(number, words) for words, number in numbers.items() if number)
    if not what:
        return f"None of {count(len(result.tests), 'test')} fails alone"
    if len(result.groups) == 1:
        what += f": {result.groups[0].signature}"
    remarks = []
    if result.patterns:
        remarks.append("with " + ", ".join(dict.fromkeys(pattern.token for pattern in result.patterns)))
    if result.tested:
        remarks.append("on " + ", ".join(f"{name} {result.point.installed[name]}" for name in result.tested))
    return sections.title(what, "; ".join(remarks))


def _lists(result: TriageResult, titles: dict[str, str], level: int) -> Iterator[Block]:
    for verdict, title in titles.items():
        if tests := with_verdict(result, verdict):
            yield Heading(f"{title} ({len(tests)})", level)
            yield Bullets([test_line(test) for test in tests])


def _examples(result: TriageResult) -> list[TestVerdict]:
    """Return one test for each signature."""
    by_id = {test.id: test for test in result.tests}
    return [by_id[group.tests[0]] for group in result.groups]


def _tracebacks(result: TriageResult) -> Iterator[Block]:
    detailed = [test for test in _examples(result) if test.detail][:_MOST_TRACEBACKS]
    if detailed:
        yield Heading("One of each")
    for test in detailed:
        yield Paragraph(Code(test.id))
        yield sections.traceback(test.detail)


def _commands(result: TriageResult) -> Iterator[Block]:
    if result.reproducer and result.reproducer.commands:
        yield from sections.how_to_reproduce(result.reproducer)
    elif examples := _examples(result):
        yield Heading("To reproduce it")
        yield Verbatim("\n".join(test.reproduce for test in examples), "sh")
