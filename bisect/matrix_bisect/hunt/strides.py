"""Steps back from the bad end to find a good one, where the user gave none."""

from __future__ import annotations

from collections.abc import Callable

from matrix_bisect.model.events import Event
from matrix_bisect.model.probe import Judgement
from matrix_bisect.search.boundary import Answer
from matrix_bisect.support.errors import UsageError

from .candidates import Candidates
from .driver import Hunt, good_end_fails
from .progress import Progress

_GROWTH = 4  # each stride is this many times as long as the last
# What the answer of a search between a guess and the bad end says of the guess.
_JUDGEMENTS: dict[str, Judgement] = {"no-culprit": "good", "good-end-fails": "bad", "range": "untestable"}


def find_good_end(
    progress: Progress, furthest: int, pair: Callable[[int], Candidates | Judgement], what: str
) -> int | None:
    """
    Return how far back a candidate passes. If none does, or the bad end does not fail, record that and return None.

    `pair` gives the candidate at a distance together with the bad end, or judges it without a run.
    """
    hunts: list[Hunt] = []

    def judge_at(distance: int) -> Judgement | None:
        ends = pair(distance)
        if not isinstance(ends, Candidates):
            return ends
        hunt = progress.hunt(ends, stop=_once_both_ends_are_known)
        hunts.append(hunt)
        if hunt.evidence.judge.takes_measurements and hunt.answer.status == "not-reproduced":
            return "bad"  # as slow as the bad end
        return _JUDGEMENTS.get(hunt.answer.status)

    progress.session.emit(Event("step", f"Stepping back to find a good {what}"))
    if distance := step_back(furthest, judge_at):
        return distance
    if not hunts:
        raise UsageError(f"there is no {what} before the bad end; give --good")

    hunts[0].check_that_ends_run()
    if hunts[0].answer.status == "cannot-run":
        progress.conclude(hunts[0])
        return None
    testable = [hunt for hunt in hunts if hunt.answer.status != "range"]
    progress.conclude((testable or hunts)[-1])
    progress.explain(f"No good {what} was found by stepping back.")
    return None


def _once_both_ends_are_known(hunt: Hunt) -> Answer | None:
    problem, search = hunt.problem, hunt.search
    if answer := good_end_fails(hunt):
        return answer
    if not search.fails[problem.bad]:
        return None
    if problem.good in search.untestable:
        return Answer("range")
    if search.passes[problem.good]:
        return Answer("no-culprit")
    return None


def step_back(furthest: int, judge_at: Callable[[int], Judgement | None]) -> int | None:
    """
    Return a distance at which all is good: 1, 4, 16 and so on up to `furthest`. `judge_at` gives None to stop.

    If the strides end among what cannot be tested, a good stretch may have been stepped over. So it then closes in
    on the gap between the last failure and the first untestable candidate after it.
    """
    distance = 0
    failing = 0  # the furthest distance that was bad
    blocked = 0  # the nearest one beyond it that was untestable
    is_striding = furthest > 0
    while is_striding or blocked - failing > 1:
        if is_striding:
            distance = min(furthest, max(1, distance * _GROWTH))
        else:
            distance = (failing + blocked) // 2
        judgement = judge_at(distance)
        if judgement is None:
            return None
        if judgement == "good":
            return distance
        if judgement == "bad":
            failing = distance
        elif not is_striding or blocked <= failing:
            blocked = distance
        is_striding = is_striding and distance < furthest
    return None
