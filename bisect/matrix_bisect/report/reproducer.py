"""Tells the user what became of the folder that --repro asked for."""

from __future__ import annotations

from collections.abc import Iterator

from matrix_bisect.model.results import Reproducer

from .document import Block, Code, Fact, Facts, Heading

_STATES = {"confirmed": "both sides were run from a fresh copy", "not-run": "it has not been run"}


def all_that_it_needs(reproducer: Reproducer) -> str:
    """Return words such as "Python, pip and git"."""
    tools = ["a container runtime"] if reproducer.in_an_image else ["Python", "pip"]
    *others, last = (*tools, *reproducer.needs)
    return f"{', '.join(others)} and {last}" if others else last


def reproducer_blocks(reproducer: Reproducer | None) -> Iterator[Block]:
    """Lay out where the reproducer is, and whether it works."""
    if reproducer is None or not (reproducer.folder or reproducer.reason):
        return
    yield Heading("The reproducer does not work" if reproducer.status == "failed" else "The reproducer")
    facts = [
        Fact("Folder", Code(reproducer.folder)),
        Fact("Check", _STATES.get(reproducer.status, reproducer.reason)),
        Fact("Needs", all_that_it_needs(reproducer)),
    ]
    if reproducer.holds_source:
        facts.append(Fact("Holds", "a copy of your project's source; look before you share it"))
    yield Facts(facts)
