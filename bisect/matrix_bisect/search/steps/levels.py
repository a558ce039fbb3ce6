"""
Estimates the number at each node from noisy runs on a machine whose speed drifts.

The model of run t, which was made at the node n(t), is

    y(t) = level[n(t)] + drift(t) + noise(t)

The noise is independent, with a standard deviation s, and now and then a run is an outlier. The drift is a random
walk whose steps have the variance q * s * s. Nothing ties the levels of two nodes together, so steps and creep are
estimated alike.

The levels are fitted by generalised least squares, and q is chosen by restricted maximum likelihood. A cosine
transform turns a random walk into independent waves, so the fit is a weighted one that discounts the slow waves.
These estimates steer the search. What it claims rests on `pairs`, which needs no model of the drift.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

_DRIFT_RATIOS = (0.001, 0.03, 0.3, 3.0)  # the values of q that are tried, from next to none to more drift than noise
_RATIO_FOR_OUTLIERS = 0.1  # allows for enough drift that a slow spell is not taken for many outliers
_OUTLIER_DEVIATIONS = 4
_REPEATS_FOR_AN_OUTLIER = 4  # at most one in so many repeated runs is left out
_MEDIAN_TO_DEVIATION = 1.4826  # for the absolute values of normal noise
_TINY = 1e-9


class Difference(NamedTuple):
    """How much higher one level is than another, and the standard error of that."""

    size: float
    error: float


class Levels:
    """The fit to some runs, given in the order in which they were made."""

    def __init__(self, nodes: Sequence[int], values: Sequence[float]) -> None:
        self._column = {node: column for column, node in enumerate(dict.fromkeys(nodes))}
        self.repeats = len(nodes) - len(self._column)
        self.is_exact = len(set(zip(nodes, values, strict=True))) == len(self._column)  # no repeat has differed
        self.noise = 0.0  # the standard deviation of a run, as it shows between neighbouring runs
        self.drifts = False
        if self.is_exact:
            self._levels = np.array(list(dict(zip(nodes, values, strict=True)).values()))
            self._covariance = np.zeros((len(self._column), len(self._column)))
            return
        design = np.eye(len(self._column))[[self._column[node] for node in nodes]]
        measured = np.array(values)
        kept = _without_outliers(design, measured)
        self._fit(design[kept], measured[kept])

    def level(self, node: int) -> float:
        """Return the estimate at a node that was measured."""
        return float(self._levels[self._column[node]])

    def difference(self, older: int, newer: int) -> Difference:
        """Return the change from one measured node to another."""
        one, other = self._column[older], self._column[newer]
        covariance = self._covariance
        variance = covariance[one, one] + covariance[other, other] - 2 * covariance[one, other]
        return Difference(self.level(newer) - self.level(older), float(max(variance, 0.0) ** 0.5))

    def _fit(self, design: Array, values: Array) -> None:
        runs, nodes = design.shape
        waves = _waves(runs)
        design, values = waves @ design, waves @ values
        lowest_cost = np.inf
        for ratio in _DRIFT_RATIOS:
            weights = _weights(runs, ratio)
            weighted = design.T * weights
            information = weighted @ design
            inverse = np.linalg.inv(information)
            levels = inverse @ (weighted @ values)
            variance = float(weights @ (values - design @ levels) ** 2) / (runs - nodes)
            misfit = (runs - nodes) * np.log(max(variance, np.finfo(float).tiny))
            cost = misfit - np.log(weights).sum() + np.linalg.slogdet(information)[1]
            if cost < lowest_cost:
                lowest_cost = cost
                self._levels, self._covariance = levels, inverse * variance
                self.noise = (variance * (1 + ratio / 2)) ** 0.5
                self.drifts = ratio > _DRIFT_RATIOS[1]


def _waves(runs: int) -> Array:
    """Return the orthonormal cosine transform, with the slowest wave in its first row."""
    waves = np.cos(np.outer(np.arange(runs), np.arange(runs) + 0.5) * (np.pi / runs)) * (2 / runs) ** 0.5
    waves[0] /= 2**0.5
    return np.asarray(waves, dtype=np.float64)


def _weights(runs: int, ratio: float) -> Array:
    """Return the share of each wave's variance that is noise and not drift. The mean of the drift is taken as zero."""
    roughness = 2 - 2 * np.cos(np.arange(runs) * (np.pi / runs))
    weights = roughness / (roughness + ratio)
    weights[0] = 1
    return np.asarray(weights, dtype=np.float64)


def _without_outliers(design: Array, values: Array) -> NDArray[np.bool_]:
    """Return which runs to keep. One at a time, the run goes that is furthest from what all the others predict."""
    runs, nodes = design.shape
    waves = _waves(runs)
    precision = (waves.T * _weights(runs, _RATIO_FOR_OUTLIERS)) @ waves
    weighted = precision @ design
    to_residuals = precision - weighted @ np.linalg.solve(design.T @ weighted, weighted.T)
    kept = np.ones(runs, dtype=np.bool_)
    for _ in range((runs - nodes) // _REPEATS_FOR_AN_OUTLIER):
        variances = to_residuals.diagonal()
        checked = np.flatnonzero(kept & (variances > _TINY))  # nothing predicts the only run at a node
        surprises = np.abs(to_residuals[checked] @ values) / np.sqrt(variances[checked])
        if surprises.max() <= _OUTLIER_DEVIATIONS * _MEDIAN_TO_DEVIATION * np.median(surprises):
            break
        worst = checked[surprises.argmax()]
        kept[worst] = False
        to_residuals = to_residuals - np.outer(to_residuals[worst], to_residuals[worst]) / variances[worst]
    return kept
