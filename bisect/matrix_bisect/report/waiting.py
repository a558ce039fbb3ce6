"""A search by hand that waits for a mark: what to judge, how to enter it, and what to type then."""

from __future__ import annotations

from collections.abc import Iterator

from matrix_bisect.model.results import NextProbe, RunResult
from matrix_bisect.support.text import shorten
from matrix_bisect.support.units import count

from .culprits import culprit_facts
from .document import Block, Code, Fact, Facts, Heading, Paragraph, Verbatim, joined
from .names import short_commits


def waiting_blocks(result: RunResult) -> Iterator[Block]:
    """Lay out the open probes, after the culprits that wider levels have found."""
    names = [Code(_name(probe)) for probe in result.next]
    yield Heading(["Waiting for a mark on " if len(names) == 1 else "Waiting for marks on ", *joined(names)], 1)
    if result.reason:
        yield Paragraph(short_commits(result.reason))
    found = [fact for culprit in result.culprits for fact in culprit_facts(culprit, result.bumps)]
    yield Facts([*found, Fact("Search", _state(result))])
    for probe in result.next:
        if len(names) > 1 or probe.detail:
            yield Heading(_title(probe))
        else:
            yield Paragraph("")
        yield Verbatim(_steps(probe, is_the_only_one=len(names) == 1))


def _name(probe: NextProbe) -> str:
    label = short_commits(probe.label)
    if probe.kind == "value":
        return f"value {label}"
    if probe.kind in ("version", "commit") and not label.startswith(probe.name):
        return f"{probe.name} {label}"
    return label


def _title(probe: NextProbe) -> list[str]:
    line: list[str] = [Code(_name(probe))]
    if probe.detail and probe.detail not in probe.label:
        line += [": ", Code(shorten(probe.detail, 200))]
    return line


def _state(result: RunResult) -> str:
    text = f"{count(len(result.marks), 'mark')} so far"
    if result.candidates:
        text += f"; {count(len(result.candidates), 'candidate')} left"
    return text


def _steps(probe: NextProbe, *, is_the_only_one: bool) -> str:
    """Return the lines to type. Each can be pasted as it stands."""
    purpose = "a shell with BISECT_VALUE set" if probe.kind == "value" else "set it up, and open a shell there"
    lines = [f"{probe.shell}  # {purpose}"]
    if probe.command != probe.shell:
        lines.append(f"{probe.command}  # or run your command there")
    point = "" if is_the_only_one else f" {probe.point}"
    lines.append(f"bisect mark good{point}  # or bad, or skip")
    return "\n".join(lines)
