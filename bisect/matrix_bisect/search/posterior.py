"""
How likely each candidate is to be the culprit, when failures may come and go.

The model
---------
Runs are independent. A run fails for one of two reasons: the bug, which only the culprit's bad side has, or a
background flake, which every candidate has. If these strike with the chances `bug` and `flake`, a run fails at the rate

    good = flake                            on the good side
    bad  = 1 - (1 - flake) * (1 - bug)      on the bad side

If there is no culprit, every candidate fails at one rate. For a culprit c, with F and P the failures and passes that
were seen on each side of it, the rates are summed out:

    P(c | runs)  is proportional to  P(c) * sum over rates of
        P(rates) * bad**F_bad * (1 - bad)**P_bad * good**F_good * (1 - good)**P_good

The prior
---------
Every candidate is as likely as any other. Most programs do the same each time, so "always" and "never" have weights
of their own. Between them, every chance of a bug is as likely as any other:

    weight  kind of world                       bug      flake
    1/2     a steady bug                        1        0
    1/6     a flaky bug                         uniform  0
    1/12    a steady bug in a flaky test        1        bug * Beta(1, 3)
    1/12    a flaky bug in a flaky test         uniform  bug * Beta(1, 3)
    1/12    no culprit, and it always fails              1
    1/12    no culprit, and a flaky test                 uniform

The flake stays below the bug, and its density fades to nothing on the way there. Some such limit is needed: no number
of runs tells "no culprit" from a culprit that changes the rate by a hair.

The weights are a judgement, not a measurement. More weight on the first row makes a steady failure cheaper to find,
and lets a flaky one pass for it more often. docs/confidence.md has the figures.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Counts = NDArray[np.int64]

TINY = 1e-300  # stands in for zero in a divisor or a logarithm

_STEADY_WEIGHT = 1 / 2
_FLAKY_BUG_WEIGHT = 1 / 6
_OTHER_WEIGHT = 1 / 12

# The smooth priors are summed over grids, with steps about as fine as 500 runs can measure a rate.
_RATE_STEPS = 32
_FLAKE_STEPS = 12


@dataclass(frozen=True)
class _Grid:
    """Values of one unknown, and the prior probability of each."""

    values: Floats
    weights: Floats


@dataclass(frozen=True)
class _Worlds:
    """Pairs of failure rates, and the prior probability of each pair."""

    bad: Floats
    good: Floats
    prior: Floats


def _exactly(value: float) -> _Grid:
    return _Grid(np.array([value]), np.ones(1))


def _beta(a: float, b: float, steps: int) -> _Grid:
    """Return Beta(a, b) on a grid that is finer near 0 and 1, where runs measure a rate more sharply."""
    angles = (np.arange(steps) + 0.5) / steps * np.pi / 2
    values = np.sin(angles) ** 2
    # Each step of the angle covers a width that is proportional to sqrt(value * (1 - value)).
    weights = values ** (a - 0.5) * (1 - values) ** (b - 0.5)
    return _Grid(values, weights / weights.sum())


def _worlds_with_a_culprit() -> _Worlds:
    """Return the first four rows of the prior's table."""
    any_rate = _beta(1, 1, _RATE_STEPS)
    some_flake = _beta(1, 3, _FLAKE_STEPS)
    kinds = [
        (_STEADY_WEIGHT, _exactly(1.0), _exactly(0.0)),
        (_FLAKY_BUG_WEIGHT, any_rate, _exactly(0.0)),
        (_OTHER_WEIGHT, _exactly(1.0), some_flake),
        (_OTHER_WEIGHT, any_rate, some_flake),
    ]
    bad, good, prior = [], [], []
    for weight, bugs, shares in kinds:
        bug = bugs.values[:, np.newaxis]
        flake = bug * shares.values
        bad.append(1 - (1 - flake) * (1 - bug))
        good.append(flake)
        prior.append(weight * np.outer(bugs.weights, shares.weights))
    return _Worlds(np.concatenate(bad, axis=None), np.concatenate(good, axis=None), np.concatenate(prior, axis=None))


def _rates_without_a_culprit() -> _Grid:
    """Return the last two rows of the prior's table."""
    any_rate = _beta(1, 1, _RATE_STEPS)
    return _Grid(np.append(any_rate.values, 1.0), _OTHER_WEIGHT * np.append(any_rate.weights, 1.0))


def _log(values: Floats) -> Floats:
    """Return logarithms that are finite at zero, so that no runs of an impossible kind cost nothing."""
    return np.log(np.maximum(values, TINY))


def _exp(logs: Floats) -> Floats:
    """Return exponentials that stop short of underflow, which is slow and would divide by zero later."""
    return np.exp(np.maximum(logs, -500.0))


_WORLDS = _worlds_with_a_culprit()
_EVEN = _rates_without_a_culprit()
_LOG_PRIOR = _log(_WORLDS.prior)
# One row each for a failure and a pass on the bad side, and a failure and a pass on the good side.
_LOG_CHANCES = _log(np.array([_WORLDS.bad, 1 - _WORLDS.bad, _WORLDS.good, 1 - _WORLDS.good]))


@dataclass(frozen=True)
class Posterior:
    """What the runs so far imply. `culprit` and `no_culprit` add up to one."""

    culprit: Floats  # the probability of each node
    bad_rate: Floats  # expected, if that node is the culprit
    good_rate: Floats
    no_culprit: float = 0.0
    even_rate: float = 0.0  # expected, if there is none

    @property
    def likeliest(self) -> int:
        """The node that is most likely the culprit."""
        return int(np.argmax(self.culprit))


def steady(possible: Floats) -> Posterior:
    """Return the posterior where one run is proof: each node that is still possible is as likely as the next."""
    culprit = possible / max(possible.sum(), TINY)
    return Posterior(culprit, bad_rate=np.ones_like(possible), good_rate=np.zeros_like(possible))


def infer(prior: Floats, bad_side: tuple[Counts, Counts], fails: int, passes: int) -> Posterior:
    """
    Return the posterior after this many failures and passes.

    `bad_side` holds, for each node, how many of them lie on the bad side if that node is the culprit.
    """
    # Nodes with the same counts are one case, so the work grows with the runs and hardly with the nodes.
    # Each pair of counts is packed into one number, as those are far quicker to sort.
    bad_side_fails, bad_side_passes = bad_side
    cases, case_of = np.unique(bad_side_fails * (passes + 1) + bad_side_passes, return_inverse=True)
    failed, passed = np.divmod(cases, passes + 1)
    counts = np.column_stack([failed, passed, fails - failed, passes - passed]).astype(np.float64)
    log_worlds = _LOG_PRIOR + counts @ _LOG_CHANCES
    log_even = _log(_EVEN.weights) + fails * _log(_EVEN.values) + passes * _log(1 - _EVEN.values)

    # Only the ratios matter, so all are scaled to the largest, which keeps them within a float's range.
    largest = max(log_worlds.max(), log_even.max())
    worlds = _exp(log_worlds - largest)
    even = _exp(log_even - largest)
    likelihood = worlds.sum(axis=1)
    culprit = likelihood[case_of] * prior / max(prior.sum(), TINY)
    total = culprit.sum() + even.sum()
    return Posterior(
        culprit=culprit / total,
        bad_rate=(worlds @ _WORLDS.bad / likelihood)[case_of],
        good_rate=(worlds @ _WORLDS.good / likelihood)[case_of],
        no_culprit=float(even.sum() / total),
        even_rate=float(even @ _EVEN.values / even.sum()),
    )


def entropy(chance: Floats) -> Floats:
    """Return the entropy, in nats, of a coin with each of these chances."""
    chance = np.clip(chance, 0.0, 1.0)
    return np.asarray(-chance * _log(chance) - (1 - chance) * _log(1 - chance), dtype=np.float64)
