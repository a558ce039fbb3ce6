"""No result is lost when pytest crashes, hangs or is killed."""

import json
import shutil
import sys
from xml.etree import ElementTree

import pytest

from kit import Bisect, alive, write

TESTS = """
    import ctypes, os, pytest
    def test_first(): pass
    def test_crash(): ctypes.string_at(0)
    def test_between(): assert 1 == 2
    def test_deadlock():
        mutex = ctypes.create_string_buffer(64)
        for _ in range(2):
            ctypes.PyDLL(None).pthread_mutex_lock(mutex)
    def test_skip(): pytest.skip("no GPU")
    def test_last(): pass
"""
EXPECTED = {"first": "pass", "crash": "crash", "between": "fail", "deadlock": "hang", "skip": "skipped", "last": "pass"}


def run(bisect, settings, files):
    write(bisect.cwd, {"m.toml": settings, **files})
    (cell,) = bisect("matrix", "m.toml").json["cells"]
    return cell, {test["id"].rpartition("test_")[2]: test["outcome"] for test in cell["tests"]}


@pytest.mark.parametrize("options", [[], ["-n", "2"], ["-n", "1", "--max-worker-restart", "0"]], ids=" ".join)
def test_the_rest_still_runs_and_the_users_junit_file_is_whole(bisect, options):
    command = json.dumps(["pytest", "--junitxml=out.xml", *options])
    settings = f'requirements = ["pytest-xdist"]\ncommand = {command}\ntest-timeout = "1s"'
    cell, outcomes = run(bisect, settings, {"test_a.py": TESTS})
    assert (cell["status"], outcomes) == ("crash", EXPECTED)
    cases = ElementTree.parse(bisect.cwd / "out.xml").findall(".//testcase")
    failed = {case.get("name")[5:] for case in cases if case.findall("failure") + case.findall("error")}
    assert ({case.get("name")[5:] for case in cases}, failed) == (EXPECTED.keys(), {"crash", "between", "deadlock"})


def test_a_run_that_is_cut_off_names_what_was_in_flight_and_what_never_ran(bisect):
    tests = "import time\ndef test_done(): pass\ndef test_busy():\n    while True: pass\ndef test_never(): pass\n"
    cell, outcomes = run(bisect, 'timeout = "4s"', {"test_a.py": tests})
    assert (cell["status"], outcomes) == ("hang", {"done": "pass", "busy": "hang", "never": "not-run"})
    assert "spinning" in cell["tests"][1]["detail"] and "line 4 in test_busy" in cell["tests"][1]["detail"]


def test_a_wrapper_script_and_several_passes_are_one_run(bisect):
    script = "export PYTHONPATH=$PWD\nfor folder in a b; do (cd $folder && pytest -m 'not alone'); done; exit 0\n"
    files = {
        "run.sh": script,
        "a/test_a.py": "import os\ndef test_one(): os._exit(0)\ndef test_two(): pass",
        "b/test_b.py": "import pytest\ndef test_three(): pass\n@pytest.mark.alone\ndef test_four(): pass",
    }
    cell, outcomes = run(bisect, 'commands = [["sh", "run.sh"], ["pytest", "b", "-m", "alone"]]', files)
    assert (cell["status"], outcomes) == ("crash", {"one": "crash", "two": "pass", "three": "pass", "four": "pass"})
    assert {test["id"].partition("::")[0] for test in cell["tests"]} == {"a/test_a.py", "b/test_b.py"}


def test_nothing_outlives_a_probe_not_even_a_daemon_of_one_that_passed(bisect, tmp_path):
    daemon = f"import os, time; os.setsid(); print(os.getpid(), file=open('{tmp_path}/pid', 'w')); time.sleep(600)"
    script = f'env -i {sys.executable} -c "{daemon}" &\nuntil test -s {tmp_path}/pid; do sleep 0.02; done\n'
    cell, _ = run(bisect, 'command = "sh run.sh"', {"run.sh": script})
    assert cell["status"] == "pass" and not alive((tmp_path / "pid").read_text())


def test_output_without_end_is_a_hang_with_a_bounded_log(bisect):
    cell, _ = run(bisect, f'command = "{shutil.which("yes")}"\ntimeout = "1s"', {})
    assert cell["status"] == "hang"
    assert sum(file.stat().st_size for file in bisect.home.rglob("*.log")) < 34 << 20


@pytest.mark.acceptance
@pytest.mark.parametrize("version", ["4.6.11", "6.2.5", "8.3.5"])
def test_the_plugin_suits_python_3_8_and_old_pytests(tmp_path, version):
    settings = f'python = "3.8"\nrequirements = ["pytest=={version}"]\ntest-timeout = "1s"'
    cell, outcomes = run(Bisect(tmp_path), settings, {"test_a.py": TESTS})
    if cell["status"] == "unavailable":
        pytest.skip(cell["reason"])
    assert (cell["point"]["python"][:4], outcomes) == ("3.8.", EXPECTED)
