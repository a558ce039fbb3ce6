"""Lifts one of our own restrictions where it is the reason for a conflict."""

from __future__ import annotations

from dataclasses import replace

from matrix_bisect.envs.errors import ConflictHints, NoSolution

from .catalog import Catalog
from .pylock import Pin
from .question import Question


def ask_and_relax(question: Question, catalog: Catalog) -> dict[str, Pin]:
    """Ask uv, and ask again for as long as a conflict may be of our own making."""
    while True:
        try:
            return question.ask()
        except NoSolution as conflict:
            relaxed = _relaxed(question, conflict.hints, catalog)
            if relaxed is None:
                raise
            question = relaxed


def _relaxed(question: Question, hints: ConflictHints, catalog: Catalog) -> Question | None:
    """Return the question without a restriction that cannot be met, or None if it has none."""
    suspects = question.wheels_only & hints.may_lack_wheels
    never_had_wheels = set()
    for name, releases in catalog.releases_of_each(suspects, question.wanted, question.uv.settings).items():
        if not any(release.has_wheels for release in releases):
            never_had_wheels.add(name)
    if never_had_wheels:
        return replace(question, wheels_only=question.wheels_only - never_had_wheels)
    if hints.needs_prereleases and not question.pre:
        return replace(question, pre=True)
    return None
