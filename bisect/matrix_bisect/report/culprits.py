"""A culprit of any kind, as a labelled line."""

from __future__ import annotations

from collections.abc import Sequence

from matrix_bisect.model.results import Bump, Culprit
from matrix_bisect.support.text import shorten

from .document import Code, Fact, Link, joined
from .names import change, short_commits


def culprit_fact(culprit: Culprit, *, with_failure: bool = False) -> Fact:
    """Return what changed, labelled by its kind. `with_failure` adds what it breaks, to tell several causes apart."""
    line = _commit(culprit) if culprit.kind == "commit" else _change(culprit)
    if culprit.moves:
        moved = [Code(change(name, before, after, culprit.kind)) for name, (before, after) in culprit.moves.items()]
        line += ["; moved with it: ", *joined(moved, most=6)]
    if with_failure and culprit.failure:
        line += ["; its failure: ", Code(shorten(culprit.failure, 120))]
    return Fact(culprit.kind.capitalize(), line)


def culprit_facts(culprit: Culprit, bumps: Sequence[Bump], *, with_failure: bool = False) -> list[Fact]:
    """Return a culprit, its pull request, and each pin through which it is guilty."""
    facts = [culprit_fact(culprit, with_failure=with_failure)]
    if culprit.pull_request:
        line: list[str] = [f"#{culprit.pull_request}"]
        if culprit.pull_request_url:
            line += [" ", Link(culprit.pull_request_url)]
        facts.append(Fact("Pull request", line))
    for bump in bumps:
        if bump.commit == culprit.value:
            where = "the submodule " if bump.kind == "submodule" else "in "
            facts.append(Fact("Bump", [where, Code(change(bump.path, bump.previous, bump.value))]))
    return facts


def _commit(culprit: Culprit) -> list[str]:
    """Give the whole hash, so that it can be pasted anywhere."""
    parent = short_commits(culprit.previous or "")
    line = [Code(culprit.value or ""), " ", Code(culprit.detail), ", after ", Code(parent)]
    if culprit.inside:
        line += [", in ", Code(culprit.name)]
    return line


def _change(culprit: Culprit) -> list[str]:
    line: list[str] = [Code(change(culprit.name, culprit.previous, culprit.value, culprit.kind))]
    remarks = []
    if culprit.yanked:
        remarks.append("yanked")
    if culprit.detail:
        remarks.append(culprit.detail)
    if remarks:
        line.append(f" ({', '.join(remarks)})")
    return line
