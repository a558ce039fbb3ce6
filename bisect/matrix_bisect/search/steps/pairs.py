"""
Tests whether two nodes differ, from pairs of runs that were made back to back.

Both runs of a pair meet the same machine, so drift cancels in their difference. The evidence that the differences lie
above zero is an e-value: if they do not, the chance that it ever reaches 1 / a is at most a. So it may be looked at
after each pair, and sampling may stop as soon as it is enough. An ordinary p-value does not allow that.

It is the mean of two e-values. With n differences x, S = sum(x) and V = sum(x * x):

    sizes = 2 * sqrt(c / (n + c)) * (1 - S * S / ((n + c) * V)) ** (-n / 2)    if S > 0
    signs = the mean, over some chances p, of (2 * p) ** positives * (2 - 2 * p) ** negatives

The first is the Bayes factor of a one-sided t-test, in which the effect has a normal prior with the precision c.
It settles a clear difference in four pairs. The second assumes nothing of the noise, so outliers cannot stall it.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence

_PRIOR_PRECISION = 0.1  # an effect of about three standard deviations is as likely as a small one
_CHANCES = (0.75, 0.9, 1.0)  # that a difference is positive, if the two nodes do differ
_MOST_LOG_EVIDENCE = 50.0  # more would say nothing new, and could overflow


def evidence_above_zero(differences: Sequence[float]) -> float:
    """Return the e-value against the claim that these differences are zero or less, but for noise."""
    return (_from_sizes(differences) + evidence_from_signs(differences)) / 2


def evidence_from_signs(differences: Sequence[float]) -> float:
    """Return the e-value of the signs alone. A difference of zero says nothing."""
    positives = sum(difference > 0 for difference in differences)
    negatives = sum(difference < 0 for difference in differences)
    logs = []
    for chance in _CHANCES:
        if chance < 1:
            logs.append(positives * math.log(2 * chance) + negatives * math.log(2 - 2 * chance))
        else:
            logs.append(-math.inf if negatives else positives * math.log(2))
    return statistics.fmean(math.exp(min(log, _MOST_LOG_EVIDENCE)) for log in logs)


def _from_sizes(differences: Sequence[float]) -> float:
    total = sum(differences)
    squares = sum(difference * difference for difference in differences)
    if total <= 0 or not squares:
        return 0.0
    number = len(differences)
    weight = number + _PRIOR_PRECISION
    log = -number / 2 * math.log(1 - total * total / (weight * squares))
    return 2 * math.sqrt(_PRIOR_PRECISION / weight) * math.exp(min(log, _MOST_LOG_EVIDENCE))


def next_pair(one: int, other: int, pairs_so_far: int) -> tuple[int, int]:
    """Return two nodes in the order of their next pair. The order never repeats, so no rhythm can fit it."""
    if pairs_so_far.bit_count() % 2:  # the Thue-Morse sequence
        return other, one
    return one, other
