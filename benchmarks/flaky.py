"""How often a search is wrong, and how many runs it takes, in random simulated histories, beside git-bayesect."""

import argparse
import math
import random
import warnings
from dataclasses import dataclass
from statistics import fmean

import harness
from matrix_bisect.search.posterior import Tally
from matrix_bisect.search.prior import Hint, prior_from
from worlds import flaky, line, solve

MOST_RUNS = 500
PEER_THRESHOLDS = (0.9, 0.95, 0.98, 0.99, 0.995, 0.998)


@dataclass(frozen=True)
class World:
    """A history whose truth is known. With equal rates it has no culprit."""

    seed: str
    commits: int
    culprit: int
    bad_rate: float
    good_rate: float

    @property
    def has_culprit(self):
        return self.bad_rate > self.good_rate

    def observer(self):
        """Return a function that runs the test at a commit. Each such function has the same luck."""
        return flaky(random.Random(self.seed + " runs"), self.culprit, self.bad_rate, self.good_rate)


@dataclass(frozen=True)
class Result:
    """How the search of one world ended."""

    world: World
    verdict: str  # right, unsure or wrong
    runs: int
    confidence: float = 0.0


def log_uniform(rng, low, high):
    """Draw a number that is as likely to be in one order of magnitude as in another."""
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def even_rates(rng):
    """Draw the rates on the bad and the good side, spread evenly."""
    bad = rng.uniform(0.1, 1)
    steady = (1.0, 0.0)
    flaky_bug = (bad, 0.0)
    flaky_test = (1.0, rng.uniform(0, 0.5))
    both_flaky = (bad, rng.uniform(0, bad / 2))
    no_culprit = (bad, bad)
    return rng.choices([steady, flaky_bug, flaky_test, both_flaky, no_culprit], weights=[20, 35, 10, 25, 10])[0]


def skewed_rates(rng):
    """Draw the rates on the bad and the good side, with fewer steady bugs and more low rates than the prior expects."""
    bad = log_uniform(rng, 0.15, 1)
    steady = (1.0, 0.0)
    flaky_bug = (bad, 0.0)
    flaky_test = (1.0, log_uniform(rng, 0.01, 0.5))
    both_flaky = (bad, log_uniform(rng, 0.01, bad / 2))
    always_fails = (1.0, 1.0)
    no_culprit = (bad, bad)
    kinds = [steady, flaky_bug, flaky_test, both_flaky, always_fails, no_culprit]
    return rng.choices(kinds, weights=[10, 30, 10, 38, 2, 10])[0]


RATES = {"even": even_rates, "skewed": skewed_rates}


def hints_around(world, suspect, *, spares=None):
    """Return a prior whose circles all hold one commit, and others at random. None holds the one that it `spares`."""
    rng = random.Random(world.seed + " hints")
    commits = range(1, world.commits + 1)
    others = [commit for commit in commits if commit != spares]
    sizes = {Hint.LOADED: len(others) // 2, Hint.EXECUTED: len(others) // 10, Hint.IN_TRACEBACK: 1, Hint.NAMED: 0}
    circles = {hint: {suspect, *rng.sample(others, size)} for hint, size in sizes.items()}
    return prior_from(circles, world.commits + 1, commits)


def misleading_hints(world):
    """Every hint, and the user, point to one innocent commit. In half of the histories, it is beside the culprit."""
    rng = random.Random(world.seed + " suspect")
    innocent = [commit for commit in range(1, world.commits + 1) if commit != world.culprit]
    beside = [commit for commit in innocent if abs(commit - world.culprit) == 1]
    return hints_around(world, rng.choice(rng.choice([innocent, beside])), spares=world.culprit)


def runs_above(world, bad_rate, good_rate):
    """Return the results of six runs on each side at the level above."""
    rng = random.Random(world.seed + " above")
    bad, good = (sum(rng.random() < rate for _ in range(6)) for rate in (bad_rate, good_rate))
    return Tally(bad, 6 - bad, good, 6 - good)


# What a search is told beforehand, as fields of its problem.
PRIORS = {
    "none": lambda world: {},
    "helpful": lambda world: {"prior": hints_around(world, world.culprit)},
    "misleading": lambda world: {"prior": misleading_hints(world)},
    "same-above": lambda world: {"earlier": runs_above(world, world.bad_rate, world.good_rate)},
    "steady-above": lambda world: {"earlier": runs_above(world, 1, 0)},
}

BANDS = {
    "Steady": lambda world: world.bad_rate == 1 and world.good_rate == 0,
    "Bad side 0.7 to 1": lambda world: world.has_culprit and 0.7 <= world.bad_rate < 1,
    "Bad side 0.5 to 0.7": lambda world: world.has_culprit and 0.5 <= world.bad_rate < 0.7,
    "Bad side 0.3 to 0.5": lambda world: world.has_culprit and 0.3 <= world.bad_rate < 0.5,
    "Bad side under 0.3": lambda world: world.has_culprit and world.bad_rate < 0.3,
    "Flaky, good side 0": lambda world: world.bad_rate < 1 and world.good_rate == 0,
    "Good side up to 0.05": lambda world: world.has_culprit and 0 < world.good_rate < 0.05,
    "Good side 0.05 to 0.15": lambda world: world.has_culprit and 0.05 <= world.good_rate < 0.15,
    "Good side over 0.15": lambda world: world.has_culprit and world.good_rate >= 0.15,
    "Any culprit": lambda world: world.has_culprit,
    "No culprit": lambda world: not world.has_culprit,
    "All": lambda world: True,
}


def draw_world(seed, draw_rates):
    """Draw a history of 4 to 1,024 commits."""
    rng = random.Random(seed)
    commits = round(log_uniform(rng, 4, 1024))
    return World(seed, commits, rng.randint(1, commits), *draw_rates(rng))


def ours(world, told):
    """Search one world. To deny a culprit that exists is as wrong as to blame another commit."""
    answer, seen, _ = solve(line(world.commits, **told(world)), world.observer(), limit=MOST_RUNS)
    if answer.status in ("found", "range"):
        right = world.has_culprit and world.culprit in answer.nodes
    elif answer.status in ("no-culprit", "good-end-fails"):
        right = not world.has_culprit
    else:
        return Result(world, "unsure", len(seen))
    if not right:
        return Result(world, "wrong", len(seen), answer.confidence)
    if answer.status == "range":
        return Result(world, "unsure", len(seen))
    return Result(world, "right", len(seen), answer.confidence)


def theirs(world):
    """Search one world as `git bayesect run` does, and return its result at each threshold for stopping."""
    from git_bayesect import Bisector  # --no-peer does without it

    observe = world.observer()
    bisector = Bisector([1.0] * (world.commits + 1))
    results = {}
    for runs in range(1, MOST_RUNS + 1):
        index = bisector.select()  # its index 0 is the newest commit
        bisector.record(index, observe(world.commits - index) == "bad")
        blamed = world.commits - int(bisector.distribution.argmax())
        verdict = "right" if world.has_culprit and blamed == world.culprit else "wrong"
        for threshold in PEER_THRESHOLDS:
            if bisector.distribution.max() >= threshold:
                results.setdefault(threshold, Result(world, verdict, runs))
        if len(results) == len(PEER_THRESHOLDS):
            break
    return {threshold: results.get(threshold, Result(world, "unsure", MOST_RUNS)) for threshold in PEER_THRESHOLDS}


def summary(results, band):
    """Return the trials of a band, the shares that are right, unsure and wrong, and the mean of their runs."""
    results = [result for result in results if BANDS[band](result.world)]
    if not results:
        return [0, "", "", "", ""]
    shares = [fmean(result.verdict == verdict for result in results) for verdict in ("right", "unsure", "wrong")]
    return [len(results), *(f"{share:.2%}" for share in shares), f"{fmean(result.runs for result in results):.1f}"]


def print_bands(results):
    """Print our results for each band, and how well the stated confidences foretold them."""
    harness.heading("Band", "Trials", "Right", "Unsure", "Wrong", "Runs")
    for band in BANDS:
        harness.row(band, *summary(results, band))
    answered = [result for result in results if result.verdict != "unsure"]
    expected = sum(1 - result.confidence for result in answered)
    wrong = sum(result.verdict == "wrong" for result in answered)
    print(f"\nThe stated confidences predict {expected:.1f} wrong answers, and {wrong} were wrong.\n")


def print_peer(worlds):
    """Print git-bayesect's results in the same worlds."""
    searches = [theirs(world) for world in worlds]
    harness.heading("Band", "git-bayesect stops at", "Trials", "Right", "Unsure", "Wrong", "Runs")
    for band in BANDS:
        for threshold in PEER_THRESHOLDS:
            harness.row(band, threshold, *summary([search[threshold] for search in searches], band))
    print()


def print_steady():
    """Print how many runs a failure takes that shows every time."""
    harness.heading("Commits", "Runs for a steady failure", "Most", "Most with `--deterministic`")
    for commits in (16, 128, 1024):
        # Every culprit is tried, or an even spread of them. An odd stride favours no side of any halving.
        culprits = range(1, commits + 1, commits // 256 * 2 + 1)
        observers = [flaky(random.Random(0), culprit, 1) for culprit in culprits]
        runs = [len(solve(line(commits), observe)[1]) for observe in observers]
        trusting = [len(solve(line(commits, deterministic=True), observe)[1]) for observe in observers]
        harness.row(commits, f"{fmean(runs):.1f}", max(runs), max(trusting))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", type=int, nargs="?", default=2000)
    parser.add_argument("--rates", choices=RATES, default="skewed", help="how the failure rates are drawn")
    parser.add_argument("--seed", default="0", help="another word draws other histories")
    parser.add_argument("--priors", choices=PRIORS, default="none", help="what our search is told beforehand")
    parser.add_argument("--no-peer", action="store_true", help="leave out git-bayesect")
    options = parser.parse_args()
    warnings.simplefilter("ignore", RuntimeWarning)  # git-bayesect takes logarithms of zero

    seeds = [f"{options.rates} {options.seed} {trial}" for trial in range(options.trials)]
    worlds = [draw_world(seed, RATES[options.rates]) for seed in seeds]
    print_bands([ours(world, PRIORS[options.priors]) for world in worlds])
    if not options.no_peer:
        print_peer(worlds)
    if options.priors == "none":
        print_steady()


if __name__ == "__main__":
    main()
