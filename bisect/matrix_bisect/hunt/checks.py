"""Single questions about an answer, each settled by running one probe."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from itertools import pairwise

from matrix_bisect.failures.signature import same_failure
from matrix_bisect.model.pins import moves, pins_at
from matrix_bisect.model.probe import FAILURES, Judgement, Outcome, Probe, Signature
from matrix_bisect.search.graph import Graph

from .candidates import Candidates
from .driver import Hunt

_HIGHEST_RATE = 0.95  # so that no single run settles it
_MOST_RUNS = 60


@dataclass(frozen=True)
class Seen:
    judgement: Judgement
    outcome: Outcome


def look(hunt: Hunt, probe: Probe, label: str) -> Seen:
    """Judge a probe as a finished search would. It is good once a failure at the rate seen would have shown."""
    single = Hunt(
        hunt.session, hunt.settings, Candidates("check", "", [label], lambda _: probe, Graph.line(1)), proves=False
    )
    rate, noise = hunt.answer.failure_rate or 1.0, _rate_on_the_good_side(hunt)
    if 0 < noise < rate:
        judgement = _weigh_runs(single, min(rate, _HIGHEST_RATE), min(noise, _HIGHEST_RATE / 2))
    else:
        times = 1 if rate == 1 else math.ceil(math.log(1 - hunt.settings.confidence) / math.log(1 - rate))
        is_good = single.passes(times)
        is_bad = single.evidence.observations[-1:] == [(0, "bad")]
        judgement = "good" if is_good else "bad" if is_bad else "untestable"
    outcomes = [trial.outcome for trial in single.evidence.trials]
    if not outcomes:
        return Seen("untestable", Outcome("cancelled", "no probe was left for it"))
    outcome = outcomes[-1]
    if hunt.evidence.until_all_pass and outcome.kind in FAILURES:
        return Seen(hunt.evidence.judge_outcome(outcome)[0], outcome)
    return Seen(judgement, outcome)


def _rate_on_the_good_side(hunt: Hunt) -> float:
    if hunt.answer.status != "found":
        return 0.0
    search, culprit = hunt.search, hunt.answer.nodes[0]
    nodes = [
        node for node in search.tested - search.superseded if search.graph.ancestors(node)[culprit] == hunt.space.fix
    ]
    failures = sum(search.fails[node] for node in nodes)
    return failures / max(1, failures + sum(search.passes[node] for node in nodes))


def _weigh_runs(single: Hunt, bad_rate: float, good_rate: float) -> Judgement:
    """Where both sides fail at times, run until one of the two rates is far likelier than the other."""
    odds, enough = 1.0, 1 / (1 - single.settings.confidence)
    for _ in range(_MOST_RUNS):
        seen = single.sample()
        if seen not in ("good", "bad"):
            break
        odds *= bad_rate / good_rate if seen == "bad" else (1 - bad_rate) / (1 - good_rate)
        if not 1 / enough < odds < enough:
            return "bad" if odds > 1 else "good"
    return "untestable"


def new_failures(outcome: Outcome, at_the_good_end: Outcome | None) -> list[Signature]:
    """Return an outcome's failures, less those that the good end has too."""
    known = at_the_good_end.signatures if at_the_good_end else []
    failures = outcome.signatures if outcome.kind in FAILURES else []
    return [found for found in failures if not any(same_failure(found, other) for other in known)]


def middle_of_widest_gap(hunt: Hunt) -> int | None:
    """Return the candidate after the culprit that is furthest from any that was tried."""
    graph, culprit = hunt.space.graph, hunt.answer.nodes[0]
    line, node = [], hunt.problem.new
    while node > culprit and graph.parents[node]:
        line.append(node)
        node = graph.parents[node][0]
    line.append(node)
    tried = {trial.node for trial in hunt.evidence.trials} | {node, *hunt.space.unusable}
    marks = [at for at, node in enumerate(line) if node in tried]
    start, end = max(pairwise(marks), key=lambda gap: gap[1] - gap[0], default=(0, 0))
    middle = line[(start + end) // 2]
    return middle if end - start > 1 and graph.ancestors(middle)[culprit] else None


def sides_differ_in_dependencies(hunt: Hunt) -> bool:
    """Return whether the boundary was seen with dependencies of two different days, which may be its real cause."""
    evidence, answer = hunt.evidence, hunt.answer
    assert answer.previous is not None
    nodes = (answer.previous, answer.nodes[0])
    dated = [evidence.uses_dated(node) for node in nodes]
    if not any(dated) or (all(dated) and hunt.space.kind == "version"):  # for releases, what moved is searched later
        return False
    old, new = (hunt.outcome_at(node) for node in nodes)
    assert old and new
    moved = moves(pins_at(old.point), pins_at(new.point))
    return bool(moved.keys() - {hunt.space.name}) or old.point.python != new.point.python


def with_dependencies_of(probe: Probe, other: Probe) -> Probe:
    """Return a probe's code with the dependencies, and the Python, that another probe would get."""
    wanted, theirs = other.recipe.wanted, other.recipe.project
    recipe = probe.recipe.with_packages(as_of=wanted.as_of, preferred=wanted.preferred)
    if recipe.project and theirs:
        recipe = replace(recipe, project=replace(recipe.project, declared=theirs.declared))
    return replace(probe, recipe=recipe)
