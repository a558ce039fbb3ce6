"""The answer of a search."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator

from matrix_bisect.failures.messages import contains
from matrix_bisect.model.results import Culprit, Level, RunResult, Transition
from matrix_bisect.support.text import shorten
from matrix_bisect.support.units import count, format_duration

from .document import (
    Block,
    Bullets,
    Code,
    Facts,
    Heading,
    InFull,
    Line,
    Paragraph,
    Status,
    Strong,
    Table,
    Verbatim,
    joined,
)
from .headline import headline
from .live import short_name

_HEADLINES = {
    "range": "No single culprit: it lies in a range",
    "good-end-fails": "No culprit: the good end fails too",
    "no-culprit": "No culprit: it fails as often on both sides",
    "not-reproduced": "Not reproduced",
    "inconclusive": "Inconclusive",
    "cannot-run": "Cannot run",
}


def change(name: str, pair: tuple[str | None, str | None]) -> str:
    return short_name(f"{name} {pair[0] or 'absent'} → {pair[1] or 'absent'}")


def culprit_line(culprit: Culprit) -> list[str]:
    if culprit.kind == "commit":
        line = [
            Code(culprit.value or ""),
            " ",
            Code(culprit.detail),
            ", after ",
            Code(short_name(culprit.previous or "")),
        ]
    else:
        remarks = [*(["yanked"] if culprit.yanked else []), *filter(None, [culprit.detail])]
        line = [
            Code(change(culprit.name, (culprit.previous, culprit.value))),
            f" ({', '.join(remarks)})" if remarks else "",
        ]
    moved = [Code(change(name, pair)) for name, pair in culprit.moves.items()]
    return [*line, *(["; moved with it: ", *joined(moved, most=6)] if moved else [])]


def _side(level: Level, name: str | None, tested: str | None, judgement: str, hunted: str | None) -> Line:
    """Describe one side of a boundary. A commit that changes nothing was stood for by `tested`."""
    samples = [s for s in level.samples if s.candidate == name or s.candidate.endswith(f" {name}")]
    stand_in = not samples and tested
    samples = samples or [s for s in level.samples if s.candidate == tested]
    if not samples:
        return ""
    seen = Counter(sample.judgement for sample in samples)
    log = next((s.log for s in reversed(samples) if s.judgement == judgement and s.log), None)
    runs = f" was {judgement} in {seen[judgement]} of {count(len(samples), 'run')}"
    said = next((s.reason for s in samples if s.judgement == judgement == "bad"), "")
    if hunted and said and not contains([said], hunted):
        runs += f', worded "{shorten(said, 160)}"'
    if stand_in:
        runs = f" (run as {short_name(stand_in)}, which has the same files){runs}"
    shown = (stand_in and name) or samples[0].candidate
    return [Code(short_name(shown)), runs, *([f"; log: {log}"] if log and os.path.exists(log) else [])]


def evidence(result: RunResult, *, logs: bool = True) -> list[tuple[str, Line]]:
    """What was seen on each side of the last boundary that was found."""
    level = next((level for level in reversed(result.levels) if level.status == "found"), None)
    if level is None or not result.culprits:
        return []
    culprit = result.culprits[-1]
    if level.kind in ("version", "commit"):
        order = ("bad", "good") if (culprit.direction or result.direction) == "fixed" else ("good", "bad")
        hunted = result.signature.text if result.signature and result.signature.kind == "fail" else None
        tested = {check.kind: check.candidate for check in (result.proof.checks if result.proof else ())}
        sides = [
            _side(level, culprit.previous, tested.get("before"), order[0], hunted),
            _side(level, culprit.value, tested.get("after"), order[1], hunted),
        ]
        return [(label, side if logs else side[:2]) for label, side in zip(("Before", "After"), sides, strict=True)]
    seen = {
        judgement: list(dict.fromkeys(Code(s.candidate) for s in level.samples if s.judgement == judgement))
        for judgement in ("good", "bad")
    }
    return [(judgement.capitalize(), joined(names[::-1], "; ", 3)) for judgement, names in seen.items()]


def proof(result: RunResult) -> list[tuple[str, Line]]:
    """What was run to confirm the answer, beyond the two sides that `evidence` shows."""
    if result.proof is None:
        return []
    checks = [short_name(check.text) for check in result.proof.checks if check.kind not in ("before", "after")]
    return [("Proof", "; ".join(text for text in checks if text[1:] not in short_name(result.reason)))]


def search_facts(result: RunResult, *, logs: bool = True) -> list[tuple[str, Line]]:
    rate = (
        f", failing in about {result.failure_rate:.0%} of runs"
        if result.failure_rate and result.failure_rate < 1
        else ""
    )
    probes = f"{count(result.probes.run, 'probe')} run" + (
        f" and {result.probes.reused} reused" if result.probes.reused else ""
    )
    sure = (
        f"{min(result.confidence, 0.999):.1%} sure{rate}; " if result.status == "found" and result.failure_rate else ""
    )
    if result.proof and result.proof.proven:
        sure += "confirmed from clean builds; "
    has_several_causes = len({culprit.cause for culprit in result.culprits}) > 1

    def line(culprit: Culprit) -> Line:
        breaks = ["; it breaks ", Code(shorten(culprit.failure, 120))] if has_several_causes and culprit.failure else []
        return [*culprit_line(culprit), *breaks]

    return [
        *((culprit.kind.capitalize(), line(culprit)) for culprit in result.culprits),
        ("Could be", joined([Code(short_name(name)) for name in result.candidates], most=20)),
        *([] if has_several_causes else evidence(result, logs=logs)),
        *proof(result),
        ("Search", sure + probes + (f" in {format_duration(result.seconds)}" if result.seconds else "")),
    ]


def advice(result: RunResult) -> Iterator[Block]:
    if result.constraint or result.latest:
        yield Heading("What to do")
    if result.constraint:
        yield Paragraph(["Require ", Code(result.constraint), ". With that, the bad end was seen to pass."])
    if result.latest:
        yield Paragraph(result.latest)


def _transition(transition: Transition) -> Line:
    value, previous = (Code(short_name(name)) for name in (transition.value, transition.previous))
    between = f" ({len(transition.untestable)} untestable in between)" if transition.untestable else ""
    return [value, " turns ", Status(transition.to), " after ", previous, between]


def run_blocks(result: RunResult) -> Iterator[Block]:
    if result.status == "found":
        yield Heading(headline(result, Code), 1)
    else:
        yield Heading(
            "Not fixed yet"
            if (result.status, result.direction) == ("good-end-fails", "fixed")
            else _HEADLINES[result.status],
            1,
        )
    if result.reason:
        yield Paragraph(short_name(result.reason))
    found = result.signature if result.status != "cannot-run" else None
    failure = [*([Code(found.test), ": "] if found.test else []), Code(found.text)] if found else []
    yield Facts([("Failure", failure), *search_facts(result)])
    if result.transitions:
        yield Heading(count(len(result.transitions), "transition"))
        yield Bullets([_transition(transition) for transition in result.transitions])
    if result.other_failures and result.status != "cannot-run":
        yield Heading("Untestable, and so not blamed" if not result.candidates else "Untestable")
        yield Bullets([
            [*joined([Strong(short_name(name)) for name in names], most=6), ": ", Code(shorten(reason, 300))]
            for reason, names in list(result.other_failures.items())[:10]
        ])  # fmt: skip
    rows = [
        [
            level.kind,
            Code(short_name(s.candidate)),
            Status(s.judgement),
            format_duration(s.seconds),
            Code(shorten(s.reason, 120)),
        ]
        for level in result.levels
        for s in level.samples
    ]
    yield InFull(
        [Heading("Probes"), Table(["Level", "Candidate", "Judgement", "Time", "Reason"], rows)] if rows else []
    )
    if result.reproduce:
        yield Heading("To reproduce it")
        yield Verbatim(result.reproduce)
    yield from advice(result)
