"""
Makes some candidates likelier than others, without letting that stand in for runs.

Circles
-------
Each hint draws a circle around some candidates, such as the commits that change a function which the test executed.
A circle has a share of the prior, which its members divide equally. So a narrow circle says much, and a wide one says
little. One circle holds every candidate. If all the others are wrong, the search takes at most log2(1 / its share)
more halvings: three, or four with the user's suspects. The shares are a judgement, and were not fitted to anything.

What a prior cannot do
----------------------
With Bayes' rule alone, a likely candidate would be blamed after fewer runs, and a hint that is wrong would raise the
chance of a wrong answer. So the candidates that no run tells apart are taken as one stretch, and

    weight(stretch)  =  max(sum of its members' priors, prior of the likeliest candidate)

A prior thus says where in a stretch to look, and never that a stretch need not be ruled out. Only runs do that. With
equal priors the rule changes nothing, as every stretch has at least one member.

Once the runs contradict each other, `knowledge.py` goes further: the answer must then be as sure without the prior.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from enum import Enum, auto

import numpy as np

from .graph import Mask
from .posterior import TINY, Counts, Floats, Posterior


class Hint(Enum):
    """A reason to suspect a candidate."""

    LOADED = auto()  # it changes a file that the command loaded
    EXECUTED = auto()  # it changes a function that the command executed
    IN_TRACEBACK = auto()  # it changes a function that the failure went through
    NAMED = auto()  # the user suspects it


Circles = Mapping[Hint, Collection[int]]  # the nodes that each hint points to

_SHARE_OF_ALL = 1
_SHARES = {Hint.LOADED: 1, Hint.EXECUTED: 3, Hint.IN_TRACEBACK: 3, Hint.NAMED: 8}


def prior_from(circles: Circles, size: int, among: Collection[int]) -> Floats | None:
    """
    Return a weight for each node, or None if the hints point to nothing.

    Only the nodes in `among` were examined. Their weights have a mean of 1, which is the weight of every other node.
    """
    examined = frozenset(among)
    members = {hint: list(examined.intersection(nodes)) for hint, nodes in circles.items()}
    if not any(0 < len(nodes) < len(examined) for nodes in members.values()):
        return None
    shares = np.full(size, _SHARE_OF_ALL / len(examined))
    for hint, nodes in members.items():
        if nodes:
            shares[nodes] += _SHARES[hint] / len(nodes)
    inside = list(examined)
    weights = np.ones(size)
    weights[inside] = shares[inside] / shares[inside].mean()
    return weights


def guided(unguided: Posterior, prior: Floats, possible: Mask, stretches: Counts) -> Posterior:
    """Return a posterior with the prior applied. Nodes with the same number in `stretches` are one stretch."""
    factors = prior * possible / prior[possible].mean()
    likeliest = unguided.weighted(factors).likeliest
    _, stretch_of = np.unique(stretches, return_inverse=True)
    weight_of_stretch = np.bincount(stretch_of, factors)[stretch_of]
    raised = np.maximum(weight_of_stretch, factors[likeliest])
    return unguided.weighted(factors / np.maximum(weight_of_stretch, TINY) * raised)
