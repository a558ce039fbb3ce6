"""What some runs show about a rate of failure."""

import random

import pytest

from matrix_bisect.search.rates import fails_less_often, passes_beyond_luck


def test_the_exact_test_on_fishers_own_table():
    """Four cups of each kind, all told apart, have a chance of 1 in 70."""
    assert fails_less_often([False] * 4, [True] * 4, 1 - 1 / 69)
    assert not fails_less_often([False] * 4, [True] * 4, 1 - 1 / 71)


@pytest.mark.parametrize("runs", [4, 30])
def test_a_failure_that_is_still_there_seldom_passes_for_gone(runs):
    dice = random.Random(runs)
    fooled = trials = 0
    while trials < 4000:
        rate = dice.random()
        failed = sum(dice.random() < rate for _ in range(runs))
        if failed:
            trials += 1
            fooled += all(dice.random() > rate for _ in range(passes_beyond_luck(failed, runs - failed, 0.95)))
    assert 0.02 < fooled / trials < 0.06
