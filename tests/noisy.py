"""Simulated histories of a number, in which the truth is known."""

import math

from matrix_bisect.search.graph import Graph
from matrix_bisect.search.steps.lines import Lines
from matrix_bisect.search.steps.question import Question
from matrix_bisect.search.steps.runs import Runs
from matrix_bisect.search.steps.search import StepSearch


def solve(graph, measure, *, limit=500, **options):
    """Let `measure` answer each request of a search, and return the last search. A size stands for a line."""
    if isinstance(graph, int):
        graph = Graph.line(graph)
    question, runs = Question(Lines(graph), **options), []
    while True:
        search = StepSearch(question, Runs(runs))
        if not search.wanted or len(runs) >= limit:
            return search
        runs = runs + [(node, measure(node)) for node in search.wanted]


def blamed(search):
    """Return the nodes that a search names as culprits."""
    return [change.node for change in search.changes if change.blamed and change.kind == "step"]


def machine(rng, truth, noise, *, shape=None, drift=lambda run: 0.0, outliers=0.0):
    """Return a function that measures a node. `truth`, `noise` and `drift` are logarithms; `shape` has variance 1."""
    runs = 0

    def measure(node):
        nonlocal runs
        runs += 1
        error = noise * (shape() if shape else rng.gauss(0, 1)) + drift(runs)
        if rng.random() < outliers:
            error += noise * rng.uniform(5, 50)
        return 100 * math.exp(truth(node) + error)

    return measure
