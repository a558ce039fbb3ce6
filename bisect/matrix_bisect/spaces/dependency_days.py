"""
Candidates with the dependencies of their own day.

An old release or commit may not run with today's dependencies, and is then tried with those of its day. That switch
must not pass for the boundary, so a boundary that was seen with two sets of dependencies is checked with one.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from matrix_bisect.envs.project.python import python_of_the_day
from matrix_bisect.hunt.checks import look
from matrix_bisect.hunt.driver import Hunt
from matrix_bisect.hunt.progress import Progress
from matrix_bisect.model.pins import Pins, moves, pins_at
from matrix_bisect.model.probe import Probe
from matrix_bisect.model.results import Check


@dataclass(frozen=True)
class OwnDay:
    """The fallback that gives a candidate the dependencies of its day."""

    dated: Callable[[int], Probe | None]
    day: str  # what a note calls that day, such as "release date"
    remark = "with the dependencies of its day"

    def probe(self, node: int) -> Probe | None:
        """Return the candidate's probe as of its day, if that is known."""
        return self.dated(node)

    def label(self, node: int) -> str:
        """Return words such as "as of 2026-07-01"."""
        return f"as of {self._moment(node)[:10]}"

    def python(self, node: int) -> str | None:
        """Return the newest Python of the candidate's day."""
        moment = self._moment(node)
        return python_of_the_day(moment) if moment else None

    def note_for_all(self) -> str:
        """Return the note for a search in which every candidate had the dependencies of its day."""
        return (
            "an end did not behave as claimed with today's dependencies, so every candidate was tried with "
            f"dependencies as of its {self.day}"
        )

    def note_for(self, names: Sequence[str]) -> str:
        """Return the note for a search in which these candidates had them."""
        return f"tried again with dependencies as of the {self.day}, as today's failed: {', '.join(names)}"

    def _moment(self, node: int) -> str:
        probe = self.dated(node)
        return (probe and probe.recipe.wanted.as_of) or ""


def moved_at_boundary(hunt: Hunt) -> dict[str, tuple[str | None, str | None]]:
    """Return the other packages whose versions differ between a culprit and its predecessor."""
    before = pins_at(hunt.outcome_at(hunt.boundary.previous).point)
    after = pins_at(hunt.outcome_at(hunt.boundary.culprit).point)
    moved = moves(before, after)
    moved.pop(hunt.candidates.name, None)
    return moved


def pins_then_and_now(hunt: Hunt) -> tuple[Pins, Pins]:
    """Return the bad end's pins with the dependencies of its day, and with today's."""
    outcomes = {trial.fallback: trial.outcome for trial in hunt.evidence.trials if trial.node == hunt.problem.bad}
    return pins_at(outcomes[True].point), pins_at(outcomes[False].point)


def settle_dependencies(progress: Progress, hunt: Hunt) -> bool:
    """
    Make sure that a finished search's boundary shows with the same dependencies on both sides, and search on if not.

    Return True where the boundary is the dependencies' doing, as the passing side fails with those of the other.
    """
    fallbacks = hunt.evidence.fallbacks
    may_drop_rescues = fallbacks.rules.rescues and not fallbacks.everywhere
    passed_by_rescue = any(trial.fallback for trial in hunt.evidence.judged_as("good"))
    if hunt.answer.status == "range" and passed_by_rescue and may_drop_rescues:
        return _search_without_rescues(progress, hunt)
    if not hunt.is_found or not _sides_differ_in_dependencies(hunt):
        return False

    good, bad = hunt.boundary.good, hunt.boundary.bad
    for node, other, expected in ((bad, good, "bad"), (good, bad, "good")):
        name, other_name = hunt.name_of(node), hunt.name_of(other)
        probe = _with_dependencies_of(hunt.probe_at(node), hunt.probe_at(other))
        seen = look(hunt, probe, f"{name} with the dependencies of {other_name}")
        if seen.judgement == expected:
            text = f"{name} was {expected} with the dependencies of {other_name} too"
            progress.add_check(Check(kind="dependencies", candidate=name, judgement=expected, text=text))
            return False
    if may_drop_rescues:
        return _search_without_rescues(progress, hunt)
    if seen.judgement == "bad":
        return True
    hunt.withdraw_answer(
        f"{hunt.name_of(good)} passes and {hunt.name_of(bad)} fails, but they could only be run with different "
        "dependencies, which may be the real cause. Pin them with --with or -r."
    )
    return False


def passes_in_its_day(hunt: Hunt, node: int) -> bool | None:
    """Return whether a candidate passes with the dependencies of its day. None if they are today's, or do not work."""
    fallback, today = hunt.candidates.fallback, hunt.evidence.outcome_at(node)
    probe = hunt.candidates.fallback_probe(node)
    if not (fallback and probe and today) or hunt.evidence.fallbacks.applies_at(node):
        return None
    label = f"{hunt.name_of(node)} ({fallback.label(node)})"
    (resolved,) = hunt.session.scheduler.prepare([(label, replace(probe, avoid=tuple(sorted(hunt.settings.avoided))))])
    if resolved.kind != "pass" or resolved.point.key == today.point.key:
        return None
    judgement = look(hunt, probe, label).judgement
    if judgement == "untestable":
        return None
    return judgement == "good"


def _search_without_rescues(progress: Progress, hunt: Hunt) -> bool:
    progress.session.note(
        "what a candidate did with the dependencies of its day says nothing of today's, and was set aside"
    )
    hunt.run_without_rescues()
    return settle_dependencies(progress, hunt)


def _sides_differ_in_dependencies(hunt: Hunt) -> bool:
    """Return whether the boundary was seen with dependencies of two different days, which may be its real cause."""
    nodes = (hunt.boundary.previous, hunt.boundary.culprit)
    dated = [hunt.evidence.fallbacks.applies_at(node) for node in nodes]
    if not any(dated):
        return False
    if all(dated) and not hunt.candidates.declare_their_environment:
        return False  # what moved with a release is searched next
    old, new = (hunt.outcome_at(node).point for node in nodes)
    return bool(moved_at_boundary(hunt)) or old.python != new.python


def _with_dependencies_of(probe: Probe, other: Probe) -> Probe:
    """Return a probe's code with the dependencies, and the Python, that another probe would get."""
    wanted, theirs = other.recipe.wanted, other.recipe.project
    recipe = probe.recipe.with_packages(as_of=wanted.as_of, preferred=wanted.preferred)
    if recipe.project and theirs:
        recipe = replace(recipe, project=replace(recipe.project, declared=theirs.declared))
    return replace(probe, recipe=recipe)
