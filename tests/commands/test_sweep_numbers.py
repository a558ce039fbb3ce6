"""Numbers in a matrix, and their steps in a sweep."""

import pytest

from kit import write
from matrix_bisect.commands.sweep.lanes import PastNight
from matrix_bisect.commands.sweep.steps import nights_from
from matrix_bisect.model.results import Sighting

MATRIX = """
    command = "python bench.py"
    metric = ['latency: (\\S+)', 'throughput: (\\S+)']
    better = { throughput = "higher" }
    axes.lib = { package = "lib", values = ["latest"] }
"""
BENCH = """
    import os, lib
    print("latency:", lib.LATENCY * float(os.environ.get("LOAD", 1)), "throughput:", lib.THROUGHPUT)
"""


@pytest.fixture
def publish(bisect, index):
    write(bisect.cwd, {"m.toml": MATRIX, "bench.py": BENCH})
    return lambda version, latency, rate=50: index.add("lib", version, f"LATENCY = {latency}; THROUGHPUT = {rate}")


def findings(result):
    return [(one["state"], *(culprit["value"] for culprit in one["culprits"][-1:])) for one in result.json["findings"]]


def test_a_step_is_bisected_followed_and_closed(bisect, publish):
    publish("1", 10)
    shown = bisect.text("matrix", "m.toml").out
    assert ["lib=latest", "10", "50"] in [line.split() for line in shown.splitlines()]

    for version, latency in (("2", 10), ("3", 15), ("4", 15)):
        publish(version, latency)
    night = bisect("sweep", "m.toml", "--out", "report")
    assert (night.status, findings(night)) == (1, [("new", "3")])
    assert "latency 10 → 15 (+50%)" in night.json["findings"][0]["title"]
    assert "^ 3: 10 → 15" in (bisect.cwd / night.json["findings"][0]["draft"]).read_text()

    assert findings(bisect("sweep", "m.toml")) == [("ongoing", "3")]
    publish("5", 10)
    assert findings(bisect("sweep", "m.toml")) == [("fixed", "3")]
    assert findings(bisect("sweep", "m.toml")) == []


def test_a_busy_machine_and_an_improvement_raise_no_alarm(bisect, publish):
    publish("1", 10)
    bisect("sweep", "m.toml")
    publish("2", 10, rate=80)
    night = bisect("sweep", "m.toml")
    assert findings(night) == [] and "has improved: throughput 50 → 80" in str(night.json["notes"])

    publish("3", 10, rate=80)
    night = bisect("sweep", "m.toml", env={"LOAD": "2"})
    assert (night.status, findings(night)) == (0, [("flaky",)])


def test_a_night_in_the_same_second_as_a_new_start_does_not_count():
    nights = [PastNight(Sighting(cell="a", run=run, time="2026-01-01T00:00:00Z"), None) for run in ("z", "m", "a")]
    assert nights_from(nights[1].sighting, nights) == nights[1:]
    assert nights_from(Sighting(cell="a", run="forgotten", time="2025-01-01T00:00:00Z"), nights) == nights
