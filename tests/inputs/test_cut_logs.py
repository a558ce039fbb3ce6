"""Logs that end before pytest's summary, and the less common ways in which pytest prints a result."""

import pytest

from matrix_bisect.commands.sweep.tracker import Tracker
from matrix_bisect.inputs.failures.console import ConsoleReader
from matrix_bisect.inputs.failures.mentions import Mentions
from matrix_bisect.inputs.failures.names import Suite
from matrix_bisect.inputs.failures.trackers import Issue
from matrix_bisect.model.signature import Signature

OK, BAD = "t/test_a.py::test_ok", "t/test_a.py::test_bad"
GEMMS = [f"t/test_k.py::{scope}::test_gemm[{n}]" for scope in ("TestCpu", "TestXpu") for n in (1, 2)]
TWINS = ["one/test_b.py::TestB::test_x", "two/test_b.py::TestB::test_x"]
SUITE = Suite([OK, BAD, *GEMMS, *TWINS])
START = "===== test session starts =====\ncollected 6 items\n\n"
DUMP = 'Thread 0x7f (most recent call first):\n  File "/ci/t/{}", line 2 in {}\n'
SLOW = "t/test_a.py .Timeout (0:00:01)!\n" + DUMP.format("test_a.py", "test_bad")
HEADING = "===== FAILURES =====\n_____ TestB.test_x _____\n\nE   KeyError\n\ntwo/test_b.py:287: KeyError\n"
LOGS = {
    "times": (f"{OK} \n[gw0] 374.7us PASSED {OK} \n{BAD} \n[gw0] 1m 5s FAILED {BAD} \n", [BAD]),
    "times after output": (f"{OK} hello\nPASSED 1.472ms\n{BAD} FAILED 2.001s\n", [BAD]),
    "subtest": (f"{BAD} \n[gw0] [ 66%] SUBFAILED[m] (k='a) b') {BAD} \n[gw0] [100%] FAILED {BAD} \n", [BAD]),
    "rerun": (f"{BAD} RERUN [ 50%]\n{BAD} PASSED [ 50%]\n=== 1 passed, 1 rerun in 0.1s ===\n", [BAD]),
    "hung": (SLOW, [BAD]),
    "only slow": (SLOW + ".\n=== 6 passed in 3.1s ===\n", []),
    "frame": (".Fatal Python error: Aborted\n\n" + DUMP.format("test_k.py", "test_gemm"), GEMMS),
    "heading": (HEADING, [TWINS[1]]),
    "build service": ("".join(f"[  140s] {line}\n" for line in HEADING.splitlines()), [TWINS[1]]),
    "dots": ("t/test_a.py .F   [ 33%]\nt/test_k.py ....   [100%]\n", [OK, BAD]),
    "dots that stop": ("t/test_a.py ..   [ 33%]\nt/test_k.py .", GEMMS),
    "green dots": ("t/test_a.py ..   [ 33%]\nt/test_k.py ....   [100%]\n", []),
}


@pytest.mark.parametrize(("log", "expected"), LOGS.values(), ids=LOGS)
def test_a_log_gives_the_tests_to_run(log, expected):
    ConsoleReader(mentions := Mentions()).read((START + log).split("\n"))
    matches = [SUITE.find(name.text, weak=name.weak, near=name.near) for name in mentions.names]
    assert [match.problem for match in matches if match.problem] == []
    assert {id for match in matches for id in match.ids} == set(expected)


def test_a_heading_that_fits_two_files_is_not_guessed():
    assert "fits 2 tests" in SUITE.find("TestB.test_x", weak=True, near="lib/base.py").problem


def test_dots_in_an_issue_make_no_test_known():
    tracker = Tracker([Issue("#1", "Red", START + LOGS["dots"][0], "", open=True)], SUITE.ids)
    assert tracker.same(OK, Signature("fail", "KeyError")) is None
