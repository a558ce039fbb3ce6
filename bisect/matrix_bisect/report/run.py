"""The answer of a search."""

from __future__ import annotations

from collections.abc import Iterator

from matrix_bisect.model.results import RunResult, Transition
from matrix_bisect.support.text import shorten
from matrix_bisect.support.units import count, format_duration

from .culprits import culprit_facts
from .differences import difference_blocks
from .document import Block, Bullets, Code, Fact, Facts, Heading, Line, Paragraph, Status, Strong, Verbatim, joined
from .evidence import evidence
from .headline import headline
from .names import short_commits
from .numbers import noise, other_shifts, step_fact
from .plot import plots
from .reproducer import reproducer_blocks
from .text_plot import draw

_TITLES = {
    "range": "No single culprit: it lies in a range",
    "good-end-fails": "No culprit: the good end fails too",
    "no-culprit": "No culprit: it fails as often on both sides",
    "not-reproduced": "Not reproduced",
    "inconclusive": "Inconclusive",
    "cannot-run": "Cannot run",
    "gradual": "Gradual: no one change explains it",
}
_HIGHEST_CONFIDENCE = 0.999  # anything above this would be rounded up to certainty
_MOST_OTHER_FAILURES = 10


def run_blocks(result: RunResult) -> Iterator[Block]:
    """Lay out the result of `bisect run`."""
    yield Heading(run_title(result), 1)
    if result.reason:
        yield Paragraph(short_commits(result.reason))
    yield Facts([Fact("Failure", _failure(result)), *_search_facts(result)])
    yield from plot_blocks(result)
    yield from difference_blocks(result)
    yield from transition_blocks(result)
    yield from _untestable(result)
    if result.reproduce:
        yield Heading("To reproduce it")
        yield Verbatim(result.reproduce)
    yield from reproducer_blocks(result.reproducer)
    yield from _advice(result)


def _search_facts(result: RunResult) -> list[Fact]:
    """Return the culprits of a search, the evidence for them, and what it cost."""
    has_several_causes = len({culprit.cause for culprit in result.culprits}) > 1
    facts = []
    for culprit in result.culprits:
        facts += [*culprit_facts(culprit, result.bumps, with_failure=has_several_causes), step_fact(culprit)]
    facts += other_shifts(result)
    candidates = [Code(short_commits(name)) for name in result.candidates]
    facts.append(Fact("Could be", joined(candidates, most=20)))
    if not has_several_causes:
        facts += evidence(result, logs=True)
    facts.append(Fact("Proof", _proof(result)))
    facts.append(Fact("Search", certainty(result) + cost(result)))
    return facts


def plot_blocks(result: RunResult) -> Iterator[Block]:
    """Lay out the measurements of each level, where a number was judged."""
    for level in result.levels:
        for plot in plots(level):
            yield Paragraph("")
            yield Verbatim(draw(plot))


def transition_blocks(result: RunResult) -> Iterator[Block]:
    """Lay out each place where a scan saw the result change."""
    if result.transitions:
        yield Heading(count(len(result.transitions), "transition"))
        yield Bullets([_transition(transition) for transition in result.transitions])


def _advice(result: RunResult) -> Iterator[Block]:
    """Lay out how to go on, and how to avoid the failure where the search found a way."""
    onward = list(dict.fromkeys(bump.deeper for bump in result.bumps if bump.deeper))
    if result.constraint or result.latest or onward:
        yield Heading("What to do")
    for command in onward:
        yield Paragraph("To search inside the bump, name the repository that it points into:")
        yield Verbatim(command)
    if result.constraint:
        yield Paragraph(["Require ", Code(result.constraint), ". With that, the bad end was seen to pass."])
    if result.latest:
        yield Paragraph(result.latest)


def run_title(result: RunResult) -> Line:
    """Return the line that says what a search found."""
    if result.status == "found":
        return headline(result)
    if result.status == "gradual" and result.culprits:
        return headline(result, "Mostly gradual, and partly ")
    if result.status == "good-end-fails" and result.direction == "fixed":
        return "Not fixed yet"
    return _TITLES[result.status]


def _failure(result: RunResult) -> Line:
    signature = result.signature
    if signature is None or result.status == "cannot-run":
        return ""
    if signature.test:
        return [Code(signature.test), ": ", Code(signature.text)]
    return [Code(signature.text)]


def _proof(result: RunResult) -> str:
    """Say what was run to confirm the answer, beyond the two sides that the evidence shows."""
    if result.proof is None:
        return ""
    further = [check for check in result.proof.checks if check.kind not in ("before", "after")]
    return "; ".join(short_commits(check.text) for check in further if not check.is_in_reason)


def certainty(result: RunResult) -> str:
    """Say how sure the answer is, as the start of a line that `cost` ends."""
    text = ""
    if result.status == "found" and result.failure_rate:
        text += f"{min(result.confidence, _HIGHEST_CONFIDENCE):.1%} sure"
        if result.failure_rate < 1:
            text += f", failing in about {result.failure_rate:.0%} of runs"
        text += "; "
    elif result.status in ("found", "gradual") and any(level.series for level in result.levels):
        text += f"{min(result.confidence, _HIGHEST_CONFIDENCE):.1%} sure{noise(result)}; "
    if result.proof and result.proof.proven:
        text += "confirmed from clean builds; "
    return text


def cost(result: RunResult) -> str:
    """Say how many probes the search took, and how long."""
    if result.by_hand:
        return f"{count(len(result.marks), 'mark')} by hand"
    text = f"{count(result.probes.run, 'probe')} run"
    if result.probes.reused:
        text += f" and {result.probes.reused} reused"
    if result.seconds:
        text += f" in {format_duration(result.seconds)}"
    return text


def _transition(transition: Transition) -> Line:
    value = Code(short_commits(transition.value))
    previous = Code(short_commits(transition.previous))
    line = [value, " turns ", Status(transition.to), " after ", previous]
    if transition.untestable:
        line.append(f" ({len(transition.untestable)} untestable in between)")
    return line


def _untestable(result: RunResult) -> Iterator[Block]:
    """List the candidates that failed in some other way than the one that was hunted."""
    if not result.other_failures or result.status == "cannot-run":
        return
    yield Heading("Untestable" if result.candidates or result.direction == "fixed" else "Untestable, and so not blamed")
    lines = []
    for reason, names in result.other_failures.items():
        candidates = joined([Strong(short_commits(name)) for name in names], most=6)
        lines.append([*candidates, ": ", Code(shorten(reason, 300))])
    yield Bullets(lines[:_MOST_OTHER_FAILURES])
