"""A triage, ready to file. Every count is the length of the list that it heads."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from matrix_bisect.model.probe import Point
from matrix_bisect.model.results import TestVerdict, TriageResult
from matrix_bisect.support.text import shorten
from matrix_bisect.support.units import count, format_duration

from .document import Block, Bullets, Code, Facts, Heading, InFull, Line, Paragraph, Status, Table, Verbatim, joined

_CONFIRMED = {"hang": "Hangs", "crash": "Crashes", "fail": "Failures", "flaky": "Flaky"}
_RULED_OUT = {"collateral": "Collateral", "pass": "Pass alone", "skipped": "Skipped", "missing": "Missing"}


def cases_block(tests: Iterable[str]) -> str:
    lines = []
    for test in tests:
        head, bracket, parameters = test.partition("[")
        file, *names = head.split("::")
        if names:
            scope = ".".join([file.removesuffix(".py").replace("/", "."), *names[:-1]])
            lines.append(f"op_ut,{scope},{names[-1]}{bracket}{parameters}")
    return "\n".join(["Cases:", *lines]) if lines else ""


def environment(point: Point) -> list[Block]:
    facts: list[tuple[str, Line]] = [
        ("Python", point.python),
        ("Hardware", "; ".join(point.hardware) or "no GPU"),
        ("Variables", joined([Code(f"{name}={value}") for name, value in point.env.items()])),
    ]
    packages = "\n".join(f"{name}=={version}" for name, version in point.installed.items())
    return [Heading("Environment"), Facts(facts), Verbatim(packages)]


def _by_scope(tests: Sequence[TestVerdict]) -> list[Block]:
    scopes = defaultdict(list)
    for test in tests:
        head = test.id.partition("[")[0]
        scopes[head.rpartition("::")[0] or head].append(test)
    return [
        block
        for scope, some in scopes.items()
        for block in (
            Paragraph([Code(scope), f" ({len(some)})"]),
            Bullets(
                [
                    [
                        Code(t.id),
                        " (sibling)" if t.sibling else "",
                        *([": ", Code(shorten(t.reason, 200))] if t.reason else []),
                    ]
                    for t in some
                ]
            ),
        )
    ]


def triage_blocks(result: TriageResult) -> Iterator[Block]:
    tests = {
        verdict: [test for test in result.tests if test.verdict == verdict] for verdict in (*_CONFIRMED, *_RULED_OUT)
    }
    confirmed = [test for verdict in _CONFIRMED for test in tests[verdict]]
    yield Heading(f"{count(len(result.tests), 'test')}: {result.summary}".removesuffix(": "), 1)
    yield Paragraph(f"Each test ran alone, in a fresh process, under a cap of {format_duration(result.cap)}.")
    yield Bullets(gaps(result))
    if result.patterns:
        yield Heading("Pattern")
        yield Bullets([pattern.text for pattern in result.patterns])
    if result.groups:
        yield Heading("By signature")
        yield Table(
            ["Verdict", "Tests", "Signature"],
            [[Status(g.verdict), str(len(g.tests)), Code(shorten(g.signature, 160))] for g in result.groups],
        )
    for verdict, title in _CONFIRMED.items():
        if tests[verdict]:
            yield Heading(f"{title} ({len(tests[verdict])})")
            yield from _by_scope(tests[verdict])
    if any(tests[verdict] for verdict in _RULED_OUT):
        yield InFull([Heading("Ruled out")])
    for verdict, title in _RULED_OUT.items():
        if tests[verdict]:
            yield Heading(f"{title} ({len(tests[verdict])})", 3)
            yield from _by_scope(tests[verdict])
    by_id = {test.id: test for test in result.tests}
    examples = [by_id[group.tests[0]] for group in result.groups]
    details = [
        block for test in examples[:10] if test.detail for block in (Paragraph(Code(test.id)), Verbatim(test.detail))
    ]
    if examples:
        yield InFull(
            [
                *([Heading("One of each"), *details] if details else []),
                Heading("To reproduce them"),
                Verbatim("\n".join(test.reproduce for test in examples)),
            ]
        )
    if confirmed:
        yield Heading("To find the commit")
        yield Verbatim("\n".join(test.hunt for test in (confirmed if len(confirmed) <= 40 else examples) if test.hunt))
        yield InFull([Heading("Cases"), Verbatim(cases_block(test.id for test in confirmed))])
    yield InFull(environment(result.point))


def gaps(result: TriageResult) -> list[Line]:
    """What the inputs themselves leave unsaid."""
    return [
        *([f"The inputs show {count(result.unnamed, 'failure')} that they do not name."] if result.unnamed else []),
        *(
            [f"{count(result.never_ran, 'test')} in the inputs were collected and never reported."]
            if result.never_ran
            else []
        ),
    ]
