"""Decides which of the changes that a search has found are to blame for the difference between its ends."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from .levels import Levels
from .question import Change


def allow_for_reversals(changes: Sequence[Change], levels: Levels, tolerance: float) -> list[Change]:
    """
    Blame no change that went against the whole, and none that such a reversal cancels to within `tolerance`.

    A reversal that cancels none is deducted from the share of the last larger change before it.
    """
    reversals = [change for change in changes if (change.share or 0) < 0]
    settled = {change: replace(change, blamed=change.blamed and change not in reversals) for change in changes}
    for reversal in reversals:
        nearest_first = sorted(changes, key=lambda change: abs(change.node - reversal.node))
        still_blamed = [change for change in nearest_first if settled[change].blamed and change.share]
        cancelled = [change for change in still_blamed if _cancel(change, reversal, levels, tolerance)]
        if cancelled:
            settled[cancelled[0]] = replace(settled[cancelled[0]], blamed=False)
            continue
        for change in still_blamed:
            left = (settled[change].share or 0) + (reversal.share or 0)
            if change.node < reversal.node and left > 0:
                settled[change] = replace(settled[change], share=left)
                break
    return list(settled.values())


def _cancel(one: Change, other: Change, levels: Levels, tolerance: float) -> bool:
    forth, back = (levels.difference(change.previous, change.node) for change in (one, other))
    return abs(forth.size + back.size) <= tolerance + math.hypot(forth.error, back.error)


def allow_for_factor(changes: Sequence[Change], levels: Levels, good_end: int, factor: float) -> list[Change]:
    """
    Blame only the steps that are as large as a factor, or take the number that far from the good end's.

    If no step does, they all stay blamed. The levels must be logarithms.
    """
    needed = math.log(factor)

    def is_enough(step: Change) -> bool:
        if step.share is None:
            return True
        near, far = sorted(abs(levels.difference(good_end, node).size) for node in (step.previous, step.node))
        return near < needed <= far or far - near >= needed

    steps = [change for change in changes if change.blamed and change.kind == "step"]
    lesser = [step for step in steps if not is_enough(step)]
    if lesser == steps:
        return list(changes)
    return [replace(change, blamed=False) if change in lesser else change for change in changes]
