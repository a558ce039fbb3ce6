"""
How likely each candidate is to be the culprit, when failures may come and go.

A world is a culprit and two failure rates, one on its bad side and one on its good side; or no culprit
and one rate everywhere. Rates come from a grid, and are summed out.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Counts = NDArray[np.int64]

# The weights are set by `benchmarks/flaky.py`: change them only with its table in view.
_STEADY = 0.3  # fails always on one side, and never on the other
# Never on the good side. By the rate on the bad side:
_FLAKY = {0.9: 0.44, 0.8: 0.015, 0.65: 0.009, 0.5: 0.05, 0.35: 0.01, 0.2: 0.028, 0.1: 0.003}
# Now and then on the good side too. Telling less than a tripled rate from chance takes too many runs.
_NOISY = {
    (bad, good): 0.00016 for bad in (1.0, 0.9, 0.7, 0.5, 0.3) for good in (0.02, 0.05, 0.1, 0.2, 0.3) if good * 3 <= bad
}
_NO_CULPRIT = {1.0: 0.015, 0.9: 0.004, 0.75: 0.008, 0.6: 0.009, 0.5: 0.016, 0.4: 0.025, 0.3: 0.035}
_NO_CULPRIT |= {0.2: 0.02, 0.1: 0.006, 0.05: 0.002}

_BAD, _GOOD, _PRIOR = np.array(
    [(1.0, 0.0, _STEADY)]
    + [(rate, 0.0, weight) for rate, weight in _FLAKY.items()]
    + [(*rates, weight) for rates, weight in _NOISY.items()]
).T
_EVEN, _EVEN_PRIOR = np.array(list(_NO_CULPRIT.items())).T


def _log(values: Floats) -> Floats:
    return np.log(np.maximum(values, 1e-300))


@dataclass(frozen=True)
class Posterior:
    culprit: Floats  # for each node
    bad_rate: Floats  # expected, if that node is the culprit
    good_rate: Floats
    no_culprit: float = 0.0
    even_rate: float = 0.0  # expected, if there is none


def steady(possible: Floats) -> Posterior:
    """When one run is proof."""
    return Posterior(possible / max(possible.sum(), 1e-300), np.ones_like(possible), np.zeros_like(possible))


def infer(prior: Floats, bad_side: tuple[Counts, Counts], fails: int, passes: int) -> Posterior:
    """`bad_side` holds, for each culprit, how many of the fails and passes lie on its bad side."""
    cases, case_of = np.unique(bad_side[0] * (passes + 1) + bad_side[1], return_inverse=True)
    failed, passed = np.divmod(cases[:, None], passes + 1)
    worlds = (
        _log(_PRIOR)
        + failed * _log(_BAD)
        + passed * _log(1 - _BAD)
        + (fails - failed) * _log(_GOOD)
        + (passes - passed) * _log(1 - _GOOD)
    )
    even = _log(_EVEN_PRIOR) + fails * _log(_EVEN) + passes * _log(1 - _EVEN)
    top = max(worlds.max(), even.max())
    worlds, even = np.exp(worlds - top), np.exp(even - top)
    weight = np.maximum(worlds.sum(axis=1), 1e-300)
    culprit = weight[case_of] * prior / max(prior.sum(), 1e-300)
    total = culprit.sum() + even.sum()
    return Posterior(
        culprit / total,
        (worlds @ _BAD / weight)[case_of],
        (worlds @ _GOOD / weight)[case_of],
        float(even.sum() / total),
        float(even @ _EVEN / max(even.sum(), 1e-300)),
    )


def entropy(chance: Floats) -> Floats:
    """Of a coin, in nats."""
    chance = np.clip(chance, 0.0, 1.0)
    return np.asarray(-chance * _log(chance) - (1 - chance) * _log(1 - chance), dtype=np.float64)
