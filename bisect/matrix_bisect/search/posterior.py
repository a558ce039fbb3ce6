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
Every candidate is as likely as any other here, and `prior.py` adds what is known about them. Most programs do the
same each time, so "always" and "never" have weights of their own. Between them, every chance of a bug is as likely as
any other:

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

Earlier runs
------------
The level above has seen the same failure, on both sides of a culprit that contains this one. Most likely the rates
are the same here. They may not be, as when a race depends on how a package was built. So the search starts from

    P(rates)  =  4/5 * P(rates | earlier runs)  +  1/5 * P(rates) as in the table

and no number of earlier runs makes a flaky failure less than a fifth as likely as it was. They say nothing about
whether there is a culprit here, so that chance stays. Without one, the rate is that of their bad side.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Counts = NDArray[np.int64]

TINY = 1e-300  # stands in for zero in a divisor or a logarithm

_STEADY_WEIGHT = 1 / 2
_FLAKY_BUG_WEIGHT = 1 / 6
_OTHER_WEIGHT = 1 / 12
_SAME_RATES = 4 / 5  # the chance that earlier runs had the rates of this search

# The smooth priors are summed over grids, with steps about as fine as 500 runs can measure a rate.
_RATE_STEPS = 32
_FLAKE_STEPS = 12


@dataclass(frozen=True)
class Tally:
    """The results of some runs whose side of the culprit is known."""

    bad_side_fails: int = 0
    bad_side_passes: int = 0
    good_side_fails: int = 0
    good_side_passes: int = 0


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
# One row each for a failure and a pass on the bad side, and a failure and a pass on the good side.
_LOG_CHANCES = _log(np.array([_WORLDS.bad, 1 - _WORLDS.bad, _WORLDS.good, 1 - _WORLDS.good]))


def _after_earlier_runs(prior: Floats, log_likelihood: Floats) -> Floats:
    """Return the weights of some rates after runs that may have had the same ones. Their sum does not change."""
    learnt = prior * _exp(log_likelihood - log_likelihood.max())
    learnt *= prior.sum() / learnt.sum()
    return _SAME_RATES * learnt + (1 - _SAME_RATES) * prior


@lru_cache(maxsize=16)
def _log_priors(earlier: Tally) -> tuple[Floats, Floats]:
    """Return the logarithms of the weights of the worlds with a culprit, and of the rates without one."""
    failed, passed = earlier.bad_side_fails, earlier.bad_side_passes
    counts = np.array([failed, passed, earlier.good_side_fails, earlier.good_side_passes], dtype=np.float64)
    worlds = _after_earlier_runs(_WORLDS.prior, counts @ _LOG_CHANCES)
    even = _after_earlier_runs(_EVEN.weights, failed * _log(_EVEN.values) + passed * _log(1 - _EVEN.values))
    return _log(worlds), _log(even)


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

    def weighted(self, factors: Floats) -> Posterior:
        """Return what the same runs imply if each node was this many times as likely beforehand."""
        culprit = self.culprit * factors
        total = max(float(culprit.sum()) + self.no_culprit, TINY)
        return replace(self, culprit=culprit / total, no_culprit=self.no_culprit / total)


def steady(possible: Floats) -> Posterior:
    """Return the posterior where one run is proof: each node that is still possible is as likely as the next."""
    culprit = possible / max(possible.sum(), TINY)
    return Posterior(culprit, bad_rate=np.ones_like(possible), good_rate=np.zeros_like(possible))


def infer(
    prior: Floats, bad_side: tuple[Counts, Counts], fails: int, passes: int, earlier: Tally = Tally()
) -> Posterior:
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
    log_prior, log_even_prior = _log_priors(earlier)
    log_worlds = log_prior + counts @ _LOG_CHANCES
    log_even = log_even_prior + fails * _log(_EVEN.values) + passes * _log(1 - _EVEN.values)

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
