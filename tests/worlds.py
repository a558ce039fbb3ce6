"""Simulated histories for the search, in which the truth is known."""

from matrix_bisect.search.boundary import Problem, Search
from matrix_bisect.search.graph import Graph


def solve(problem, observe, *, jobs=1, limit=500):
    """The answer, the observations that led to it, and the number of rounds."""
    seen, rounds = [], 0
    while True:
        search = Search(problem, seen)
        if answer := search.answer():
            return answer, seen, rounds
        if len(seen) >= limit or not (nodes := search.propose(jobs)):
            return search.best_so_far(), seen, rounds
        seen += [(node, observe(node)) for node in nodes]
        rounds += 1


def line(commits, **options):
    """Node 0 is the good end, and each of the others could be the culprit."""
    return Problem(Graph.line(commits + 1), **options)


def flaky(rng, culprit, rate, good_rate=0.0):
    return lambda node: "bad" if rng.random() < (rate if node >= culprit else good_rate) else "good"


def random_graph(rng, size):
    """Branches that fork and merge, all of them after node 0 and before the last."""
    parents, tips = {0: ()}, [0]
    for name in range(1, size):
        at = rng.randrange(len(tips))
        if rng.random() < 0.2:
            parents[name] = (rng.choice(list(parents)),)
            tips.append(name)
        elif rng.random() < 0.25 and len(tips) > 1:
            parents[name] = (tips.pop(at), tips.pop(rng.randrange(len(tips))))
            tips.append(name)
        else:
            parents[name], tips[at] = (tips[at],), name
    parents[size] = tuple(tips)
    return Graph.walk(size, parents)[0]
