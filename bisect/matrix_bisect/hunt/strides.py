"""How far to step back when no good end is given."""

from __future__ import annotations

from collections.abc import Callable

from matrix_bisect.model.probe import Judgement


def step_back(furthest: int, look: Callable[[int], Judgement | None]) -> int | None:
    """
    A distance at which all is good: 1, 4, 16 and so on up to `furthest`. If that ends among what cannot be
    tested, the good stretch may have been stepped over, so it closes in on that. `look` gives None to stop.
    """
    back, failing, blocked = 0, 0, 0
    striding = True
    while (striding := striding and back < furthest) or blocked - failing > 1:
        back = min(furthest, back * 4 or 1) if striding else (failing + blocked) // 2
        if (seen := look(back)) in ("good", None):
            return back if seen else None
        if seen == "bad":
            failing = back
        elif not striding or blocked <= failing:
            blocked = back
    return None
