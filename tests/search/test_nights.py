"""Steps in a number that is measured once a night."""

import random

import pytest

from matrix_bisect.search.nights import NightlyStep, find_step


def nights(dice, count, level=100.0, noise=0.02):
    return [level * dice.gauss(1, noise) for _ in range(count)]


@pytest.mark.parametrize(
    ("readings", "step"),
    [
        ([10], None),
        ([10, 10, 10], None),
        ([10, 20], NightlyStep(1, 10, 20)),
        ([10, 10.4], None),  # two nights cannot tell that from noise
        ([10, 10, 10, 10.4], NightlyStep(3, 10, 10.4)),
        ([10, 10, 10, 10.04], None),  # too small to matter
        ([10, 10, 30, 10], None),
        ([10, 10, 30, 10, 10, 12, 12], NightlyStep(5, 10, 12)),
        ([0, 0, 0, -1], NightlyStep(3, 0, -1)),
        ([1e-7, 2e-7, "nan", "nan"], NightlyStep(2, 2e-7, "nan")),
        (["nan", "nan"], None),
        ([1, "inf", 1], None),
    ],
)
def test_plain_cases(readings, step):
    assert find_step(readings) == step


@pytest.mark.parametrize("series", [1, 50])
def test_noise_seldom_raises_a_suspicion(series):
    dice, trials = random.Random(1), 400
    alarms = sum(find_step(nights(dice, dice.randint(8, 30)), series) is not None for _ in range(trials))
    assert alarms <= 0.02 * trials / series


def test_a_large_step_shows_at_once_and_a_small_one_within_a_week():
    dice = random.Random(2)
    at_once = [find_step(nights(dice, 20) + nights(dice, 1, level=125)) for _ in range(50)]
    in_a_week = [find_step(nights(dice, 20) + nights(dice, 7, level=106)) for _ in range(50)]
    assert all(step and step.start == 20 for step in at_once)
    assert sum(bool(step and abs(step.start - 20) <= 1) for step in in_a_week) >= 43
