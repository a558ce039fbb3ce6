"""Reading named numbers from an outcome."""

import json

import pytest

from matrix_bisect.failures.metrics import Metrics
from matrix_bisect.model.probe import Outcome
from matrix_bisect.support.readings import format_change


@pytest.fixture
def read(tmp_path):
    def read(output, *specifications, kind="pass", measures=()):
        (tmp_path / "log").write_text(output)
        outcome = Outcome(kind, ran=True, log=str(tmp_path / "log"), seconds=2.0, measured={"memory": 512.0})
        return Metrics.parse(specifications, measures).read(outcome)

    return read


def test_a_pattern_is_named_by_its_words_or_its_groups(read):
    output = "latency: 9 ms\nlatency: 1,200.5 ms, -3e-4 lost\n"
    assert read(output, r"latency: (\S+)", r"(\S+) lost") == {"latency": 1200.5, r"(\S+) lost": -3e-4}
    assert read(output, r"(?P<slow>\S+) ms, (?P<lost>\S+)") == {"slow": 1200.5, "lost": -3e-4}
    assert read("gpt2: 4 ms\nbert: 7 ms\n", r"(?P<name>\w+): (?P<value>\d+)") == {"gpt2": 4, "bert": 7}
    assert len(read("time: 4 7\n", r"time: (\d)", r"time: \d (\d)")) == 2


@pytest.mark.parametrize(("printed", "word"), [("nan", "nan"), ("-NaN", "nan"), ("Infinity", "inf"), ("-inf", "-inf")])
def test_nan_and_inf_are_read_even_by_a_pattern_of_digits(read, printed, word):
    for number in (r"\S+", r"[\d.]+", r"\d+\.\d+", r"[\d.e+-]+"):
        assert read(f"info\nerror: 0.5\nerror: {printed}\n", f"error: ({number})") == {"error": word}


def test_a_stray_nan_is_not_taken_for_the_number(read):
    assert read("took 12\nresult: nan\n", r"(\d+)") == {r"(\d+)": 12}
    assert read("nan check: 12\n", r"nan check: (\d+)") == {"nan check": 12}


def test_time_and_memory_count_only_for_a_command_that_passed(read):
    assert read("", measures=("time", "memory", "gpu-memory")) == {"time": 2.0, "memory": 512.0}
    assert read("rate 3", r"rate (\d)", kind="fail", measures=("time",)) == {"rate": 3}


def test_the_json_of_both_benchmark_tools(read):
    of_pytest = {"machine_info": {}, "benchmarks": [{"fullname": "b.py::test_sort[9]", "stats": {"median": 0.5}}]}
    run = {"name": "BM_Copy/8", "run_name": "BM_Copy/8", "time_unit": "us"}
    runs = [
        {**run, "real_time": 2},
        {**run, "real_time": 900, "name": "BM_Copy/8_stddev", "aggregate_name": "stddev"},
        {"name": "BM_Broken", "error_occurred": True},
    ]
    output = f"..{json.dumps(of_pytest, indent=4)}\n2 passed\n{json.dumps({'context': {}, 'benchmarks': runs})}"
    assert read(output, "benchmark-json:-") == {"b.py::test_sort[9]": 0.5, "BM_Copy/8": 2e-6}
    assert read('{"benchmarks": [{"name": 3}]} {"context": {', "benchmark-json:-") == {}


def test_a_change_is_written_with_its_ratio():
    assert format_change(100.0, 103.0) == "100 → 103 (+3.0%)"
    assert format_change(1e-7, 1e-2) == "1e-07 → 0.01 (100,000x)"
    assert format_change(2.0**20, "crash", "bytes") == "1.0 MiB → crash"
