"""How often the search for steps is right in simulated noisy histories, beside threshold halving and `asv find`."""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # the matrices are small

import argparse
import contextlib
import itertools
import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean, median
from types import SimpleNamespace
from unittest import mock

from asv.commands import find

import harness
from noisy import blamed, machine, solve

PEER_RUNS = 7  # at each commit that a peer visits; it takes their median
MOST_RUNS = 500

# Each has the variance 1. The search was developed on normal noise, which is not among them.
SHAPES = (
    lambda rng: rng.expovariate(1) - 1,  # skewed, as times are
    lambda rng: rng.choice((-1, 1)) * rng.expovariate(2**0.5),  # Laplace
    lambda rng: rng.gauss(0, 1) * math.sqrt(3 / rng.gammavariate(5 / 2, 2)),  # Student's, with heavy tails
    lambda rng: rng.choice((-0.9, 0.9)) + rng.gauss(0, math.sqrt(1 - 0.9**2)),  # two clock speeds
)


def steady(rng, noise):
    return lambda run: 0.0


def drifting(rng, noise):
    """Return one of three ways in which a machine changes while it is measured."""
    swing, period, moment = noise * rng.uniform(3, 10), rng.uniform(40, 200), rng.randrange(5, 60)
    return rng.choice(
        [
            lambda run: swing * (1 - math.exp(-run / moment)),  # it warms up
            lambda run: swing * math.sin(2 * math.pi * run / period) / 2,  # its load comes and goes
            lambda run: swing * (run > moment),  # another job starts
        ]
    )


@dataclass(frozen=True)
class Kind:
    """A kind of history. Sizes are factors, so 1.03 is 3% more. `noise` is the standard deviation of one run."""

    name: str
    noise: float
    steps: tuple[float, ...] = ()
    creep: float = 1.0
    drift: Callable = steady
    outliers: float = 0.0


KINDS = (
    Kind("A step of 1%, noise 0.33%", 0.0033, (1.01,)),
    Kind("A step of 3%, noise 1%", 0.01, (1.03,)),
    Kind("The same, with drift", 0.01, (1.03,), drift=drifting),
    Kind("The same, with 5% outliers", 0.01, (1.03,), outliers=0.05),
    Kind("Three steps of 3%, noise 1%", 0.01, (1.03, 1.03, 1.03)),
    Kind("A step of 10x, noise 5%", 0.05, (10,)),
    Kind("Steps of 10x and 1.5x, noise 5%", 0.05, (10, 1.5)),
    Kind("A step of 3%, exact", 0.0, (1.03,)),
    Kind("A step of 20% in a creep of 10%, noise 1%", 0.01, (1.2,), creep=1.1),
    Kind("Flat, noise 1%", 0.01),
    Kind("Flat, with drift and outliers", 0.01, drift=drifting, outliers=0.05),
    Kind("A creep of 5%, noise 1%", 0.01, creep=1.05),
    Kind("A creep of 10x, noise 2%, with drift", 0.02, creep=10, drift=drifting),
)


class World:
    """One history whose truth is known."""

    def __init__(self, kind, seed):
        rng = random.Random(seed)
        self.kind, self.seed = kind, seed
        self.commits = round(2 ** rng.uniform(4, 9))
        self.steps = dict(zip(rng.sample(range(1, self.commits + 1), len(kind.steps)), kind.steps, strict=True))

    def truth(self, commit):
        steps = sum(math.log(size) for at, size in self.steps.items() if commit >= at)
        return steps + math.log(self.kind.creep) * commit / self.commits

    def machine(self):
        """Return a function that measures a commit. Each such function has the same luck."""
        rng, kind = random.Random(self.seed + " runs"), self.kind
        shape, drift = rng.choice(SHAPES), kind.drift(rng, kind.noise)
        return machine(rng, self.truth, kind.noise, shape=lambda: shape(rng), drift=drift, outliers=kind.outliers)


def ours(commits, measure):
    return blamed(solve(commits + 1, measure, limit=MOST_RUNS))


def typical(measure, commit):
    return median(measure(commit) for _ in range(PEER_RUNS))


def halving(commits, measure):
    """Bisect by a threshold halfway between the ends, as `git bisect run` does with the usual script."""
    low, high = 0, commits
    good, bad = typical(measure, low), typical(measure, high)
    if bad <= good:
        return []
    while high - low > 1:
        middle = (low + high) // 2
        if typical(measure, middle) > (good + bad) / 2:
            high = middle
        else:
            low = middle
    return [high]


def asv_find(commits, measure):
    """Run the code of `asv find`, with the simulation in place of its repository, environments and benchmark runner."""
    nothing = lambda *arguments, **options: None  # noqa: E731
    named, installed = [], []
    repo = SimpleNamespace(
        pull=nothing,
        get_date=nothing,
        get_hashes_from_range=lambda _: list(range(commits, -1, -1)),
        get_decorated_hash=lambda commit, _: named.append(commit),
    )
    env = SimpleNamespace(python="", name="", requirements={}, env_vars={})
    env.install_project = lambda conf, repo, commit: installed.append(commit)
    result = SimpleNamespace(errcode={"it": 0}, get_result_value=lambda *_: [typical(measure, installed[-1])])
    parts = {
        "Machine": SimpleNamespace(load=lambda **_: SimpleNamespace(save=nothing)),
        "get_repo": lambda conf: repo,
        "Setup": SimpleNamespace(run=lambda **_: [env]),
        "Benchmarks": SimpleNamespace(discover=lambda *_, **__: {"it": {"type": "time", "params": []}}),
        "Results": nothing,
        "run_benchmarks": lambda *_, **__: result,
        "log": SimpleNamespace(info=nothing, indent=contextlib.nullcontext),
    }
    with mock.patch.multiple(find, **parts):
        find.Find.run(SimpleNamespace(results_dir="", project=""), "", "it", skip_save=True)
    return named[-1:]


def score(search, worlds):
    """Return how often a search names just the steps, how often it names another commit, and its mean runs."""
    right = wrong = 0
    runs = []
    for world in worlds:
        measure, counter = world.machine(), itertools.count()

        def counted(commit, measure=measure, counter=counter):
            next(counter)
            return measure(commit)

        named = set(search(world.commits, counted))
        right += named == world.steps.keys()
        wrong += not named <= world.steps.keys()
        runs.append(next(counter))
    return f"{right / len(worlds):.0%}", f"{wrong / len(worlds):.0%}", f"{fmean(runs):.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", type=int, nargs="?", default=100, help="for each kind of history")
    parser.add_argument("--seed", default="0", help="another word draws other histories")
    options = parser.parse_args()
    searches = {"Ours": ours, "Halving": halving, "asv find": asv_find}
    harness.heading("History", *(cell for name in searches for cell in (f"{name}: right", "Wrong", "Runs")))
    for kind in KINDS:
        worlds = [World(kind, f"{kind.name} {options.seed} {trial}") for trial in range(options.trials)]
        harness.row(kind.name, *(cell for search in searches.values() for cell in score(search, worlds)))


if __name__ == "__main__":
    main()
