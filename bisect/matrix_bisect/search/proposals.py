"""Proposes the next probes of a search: first those that it cannot do without, and then the most telling."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .choice import Choice, Costs, chance_testable
from .knowledge import Knowledge


def propose(known: Knowledge, required: list[int], number: int, running: Sequence[int], costs: Costs) -> list[int]:
    """Return up to `number` nodes to probe beside those that are running. The `required` ones come first."""
    chosen = [node for node in required if node not in running][:number]
    # While the ends are first tried, spare workers may start on the inside. Any other required probe goes alone.
    is_starting = bool(known.untried(known.problem.ends))
    if len(chosen) == number or (required and not is_starting):
        return chosen

    choice = _choice(known, costs)
    if number > 1 or running:
        if is_starting:
            inside = [node for node in running if node not in required]
            chosen += choice.spread(number - len(chosen), inside, repeats=False)
        else:
            chosen += _parallel_probes(known, choice, number, running)
    if chosen or running:
        return chosen
    return _single_probe(known, choice)


def _choice(known: Knowledge, costs: Costs) -> Choice:
    """Return the choice among the probes that can still tell something."""
    problem = known.problem
    visited = known.graph.mask(known.tested)
    testable = chance_testable(known.graph.size, known.untestable, known.tested)
    testable[list(problem.before)] = 0.0
    testable[known.outdated] = 0.0
    if problem.deterministic:
        testable[visited] = 0.0
    elif known.is_sure_of_leaders():  # all that is left is to tell the leaders apart
        testable[visited | ~known.leaders] = 0.0
    return Choice(known.graph, known.posterior, problem.fix, testable, visited, costs)


def _parallel_probes(known: Knowledge, choice: Choice, number: int, running: Sequence[int]) -> list[int]:
    """Return up to `number` probes that tell the most together with those that are running."""
    if known.problem.deterministic or known.is_sure_of_leaders():
        return choice.spread(number, running, repeats=False)
    # Equal parts of the posterior may all miss the one probe that would settle it.
    best = choice.best()
    if best is None or best in running:
        return choice.spread(number, running, repeats=True)
    return [best, *choice.spread(number - 1, [*running, best], repeats=True)]


def _single_probe(known: Knowledge, choice: Choice) -> list[int]:
    """Return the best probe, or a new candidate where the best one would teach nothing."""
    repeat = _pass_to_repeat(known)
    if repeat is not None and choice.testable[repeat]:
        return [repeat]

    best = choice.best()
    repeats_a_sure_failure = not known.passes and best in known.tested
    if best is None or repeats_a_sure_failure:
        is_open = ~choice.visited & (choice.testable > 0)
        untried = np.flatnonzero(known.leaders & is_open).tolist()
        if untried:
            return [untried[len(untried) // 2]]
    if best is None:
        return []
    return [best]


def _pass_to_repeat(known: Knowledge) -> int | None:
    """
    Return the node that has just passed for the second time, unless its two passes came in a row.

    Some failures come on every other run, as when a run leaves a file that the next one trips over. A search that
    takes the two sides of a boundary in turns can fall in step with them, and never see one side fail.
    """
    if len(known.observations) < 2:
        return None
    earlier, _ = known.observations[-2]
    node, judgement = known.observations[-1]
    is_second_pass = judgement == "good" and known.passes[node] == 2
    if is_second_pass and not known.fails[node] and earlier != node:
        return node
    return None
