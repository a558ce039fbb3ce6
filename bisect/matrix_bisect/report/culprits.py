"""A culprit of any kind, as a labelled line."""

from __future__ import annotations

from matrix_bisect.model.results import Culprit
from matrix_bisect.support.text import shorten

from .document import Code, Fact, joined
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


def _commit(culprit: Culprit) -> list[str]:
    """Give the whole hash, so that it can be pasted anywhere."""
    parent = short_commits(culprit.previous or "")
    return [Code(culprit.value or ""), " ", Code(culprit.detail), ", after ", Code(parent)]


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
