"""Keeps the switch between today's dependencies and those of a candidate's own day from passing for the boundary."""

from __future__ import annotations

from dataclasses import replace

from matrix_bisect.hunt.checks import look, sides_differ_in_dependencies, with_dependencies_of
from matrix_bisect.hunt.driver import Hunt
from matrix_bisect.hunt.progress import Progress
from matrix_bisect.model.results import Check
from matrix_bisect.search.boundary import Answer


def settle_dependencies(progress: Progress, hunt: Hunt) -> bool:
    """
    Make sure that a finished search's boundary shows with the same dependencies on both sides, and search on if not.
    Return True where the boundary is the dependencies' doing, as the passing side fails with those of the other.
    """
    evidence = hunt.evidence
    rescued = any(t.dated and seen == "good" for t, (seen, _) in evidence.counted.items()) and not evidence.all_dated
    if hunt.answer.status == "range" and rescued and evidence.rescues:
        return _search_without_rescues(progress, hunt)
    sides = hunt.boundary()
    if not sides or not sides_differ_in_dependencies(hunt):
        return False
    good, bad = sides
    assert hunt.answer.previous is not None
    names = [hunt.space.names[node] for node in (hunt.answer.previous, hunt.answer.nodes[0])]
    good_name, bad_name = reversed(names) if hunt.space.fix else names
    crossings = [
        ("bad", bad_name, good_name, with_dependencies_of(bad, good)),
        ("good", good_name, bad_name, with_dependencies_of(good, bad)),
    ]
    for expected, name, other, probe in crossings:
        seen = look(hunt, probe, f"{name} with the dependencies of {other}")
        if seen.judgement == expected:
            text = f"{name} was {expected} with the dependencies of {other} too"
            progress.checks.append(Check(kind="dependencies", candidate=name, judgement=expected, text=text))
            return False
    if not evidence.all_dated and evidence.rescues:
        return _search_without_rescues(progress, hunt)
    if seen.judgement == "bad":
        return True
    hunt.answer = Answer("inconclusive", hunt.answer.nodes)
    hunt.reason = (
        f"{good_name} passes and {bad_name} fails, but they could only be run with different dependencies, "
        "which may be the real cause. Pin them with --with or -r."
    )
    return False


def _search_without_rescues(progress: Progress, hunt: Hunt) -> bool:
    progress.session.note(
        "what a candidate did with the dependencies of its day says nothing of today's, and was set aside"
    )
    hunt.evidence.rescues = False
    hunt.run()
    return settle_dependencies(progress, hunt)


def passes_in_its_day(hunt: Hunt, node: int) -> bool | None:
    """Return whether a candidate passes with the dependencies of its day. None if they are today's, or do not work."""
    probe, outcome = hunt.space.dated(node), hunt.outcome_at(node)
    if probe is None or outcome is None or hunt.evidence.uses_dated(node):
        return None
    label = f"{hunt.space.names[node]} (as of {(probe.recipe.wanted.as_of or '')[:10]})"
    (resolved,) = hunt.session.scheduler.prepare([(label, replace(probe, avoid=tuple(sorted(hunt.settings.avoided))))])
    if resolved.kind != "pass" or resolved.point.key == outcome.point.key:
        return None
    return {"good": True, "bad": False}.get(look(hunt, probe, label).judgement)
