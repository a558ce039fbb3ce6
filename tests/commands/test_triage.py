"""`bisect triage`, on a suite that crashes, hangs and poisons on purpose."""

import re
import shutil

import pytest

from kit import DATA, alive, write

TRIAGE = DATA / "triage"


@pytest.fixture
def suite(bisect):
    shutil.copytree(TRIAGE / "suite", bisect.cwd, dirs_exist_ok=True)


def verdicts(result):
    return {
        id.rpartition("/")[2].partition("::")[2] or id: verdict
        for id, verdict in result.by_id("tests", "verdict").items()
    }


@pytest.mark.usefixtures("suite")
def test_crashes_and_hangs_get_their_verdicts_whatever_options_are_inherited(bisect, tmp_path):
    names = "tests/test_crash.py\ntests/test_hang.py\ntests/test_collect_error.py\ntests/test_crash.py::test_gone\n"
    env = {
        "SUITE_PIDS": str(tmp_path / "pids"),
        "PYTEST_ADDOPTS": "-n 2 --tx popen -m L0 --timeout 1 --timeout_method=thread -x",
    }
    result = bisect("triage", "-", "--timeout", "7", "-j", "4", "--repeats", "1", input=names, env=env)
    crashes = ("test_segfault", "test_abort", "test_exit_70", "test_exit_0", "test_teardown_crash")
    assert verdicts(result) == {
        **dict.fromkeys(("test_ok_before", "test_ok_after", "test_slow_but_passes", "test_ok_after_hangs"), "pass"),
        **dict.fromkeys(crashes, "crash"),
        **dict.fromkeys(("test_hang_c_gil_released", "test_hang_c_gil_held", "test_hang_grandchild"), "hang"),
        "tests/test_collect_error.py": "fail",
        "test_gone": "missing",
    }
    assert (result.status, result.json["unmatched"]) == (0, ["tests/test_crash.py::test_gone"])
    reasons, details = (result.by_id("tests", field) for field in ("reason", "detail"))
    assert [reasons[f"tests/test_crash.py::{name}"].split(" in ")[0] for name in crashes[:3]] == [
        "SIGSEGV",
        "SIGABRT",
        "exit status 70",
    ]
    assert re.search(r"(?s)blocked.*in _deadlock", details["tests/test_hang.py::test_hang_c_gil_held"])
    assert [line for line in (tmp_path / "pids").read_text().splitlines() if alive(line.split()[0])] == []


@pytest.mark.usefixtures("suite")
def test_a_real_log_leads_to_the_tests_that_did_the_poisoning(bisect, tmp_path):
    result = bisect(
        "triage", TRIAGE / "logs/serial-plain.log", "-j", "2", "--repeats", "1", "--markdown", tmp_path / "r.md"
    )
    causes = {id: caused_by for id, caused_by in result.by_id("tests", "caused_by").items() if caused_by}
    assert causes == {
        "tests/test_order.py::test_victim": ["tests/test_order.py::test_polluter"],
        **{f"tests/test_poison.py::test_later[{n}]": ["tests/test_poison.py::test_poisoner"] for n in range(4)},
    }
    assert sorted(verdicts(result).values()) == ["collateral"] * 5 + ["fail"] * 15
    assert result.err.count("for what poisons") == 2
    report = (tmp_path / "r.md").read_text()
    assert "## Failures (15)" in report and "### Collateral (5)" in report and "## Environment" in report
    listed = bisect("triage", "--list", input="Cases:" + report.partition("\nCases:")[2].partition("```")[0])
    assert set(listed.by_id("tests", "id")) == {id for id, v in result.by_id("tests", "verdict").items() if v == "fail"}


@pytest.mark.usefixtures("suite")
def test_a_log_of_dots_alone_still_leads_to_the_poisoner(bisect):
    log = bisect.sh("pytest -n 1 tests/test_poison.py").out
    assert "..FFFF" in log
    causes = bisect("triage", "--repeats", "1", "-j", "2", input=log).by_id("tests", "caused_by")
    assert list(causes.values()) == [["tests/test_poison.py::test_poisoner"]] * 4


def test_siblings_test_the_pattern_and_flakiness_gets_a_rate(bisect, tmp_path):
    tests = f"""
        import os, pytest
        @pytest.mark.parametrize("dtype", ["float32", "complex128"])
        @pytest.mark.parametrize("op", ["add", "mul"])
        def test_op(op, dtype): assert dtype != "complex128"
        def test_shaky():
            with open("{tmp_path}/runs", "a") as runs:
                runs.write("x")
            assert os.path.getsize("{tmp_path}/runs") % 2
        def test_skips(): pytest.skip("needs SM100")
    """
    write(bisect.cwd, {"test_a.py": tests})
    names = [f"test_a.py::{name}" for name in ("test_op[add-complex128]", "test_shaky", "test_skips")]
    result = bisect("triage", *names, "--siblings", "--repeats", "2", "-j", "2", "--with", "pytest")
    (pattern,) = result.json["patterns"]
    assert (pattern["token"], pattern["text"]) == ("complex128", "complex128: 2 of 2 fail; float32: 0 of 2")
    assert (verdicts(result)["test_shaky"], verdicts(result)["test_skips"]) == ("flaky", "skipped")
    assert result.by_id("tests", "rate")[names[1]] == 0.5


def test_the_printed_reproducer_works_from_another_folder_and_under_a_marker_filter(bisect):
    write(bisect.cwd / "t", {"pytest.ini": "[pytest]\naddopts = -m L0", "test_a.py": "def test_a(): assert 0"})
    (test,) = bisect("triage", "test_a.py::test_a", "--root", "t", "--repeats", "1").json["tests"]
    assert "1 failed" in bisect.sh(test["reproduce"]).out


def test_a_name_that_fits_two_files_is_reported_and_nothing_runs_under_list(bisect):
    test = "def test_x(): open('ran', 'w')\n"
    write(bisect.cwd, {"a/test_ops.py": test, "b/test_ops.py": test})
    result = bisect("triage", "--list", input="test_ops.py::test_x\nCases:\nop_ut,vendor.b.test_ops,test_x\n")
    assert (list(result.by_id("tests", "id")), result.json["unmatched"]) == (
        ["b/test_ops.py::test_x"],
        ["test_ops.py::test_x"],
    )
    assert not (bisect.cwd / "ran").exists()


def test_a_dead_device_is_retired_and_its_test_is_not_blamed(bisect, tmp_path):
    tests = f"""
        import os, pytest
        @pytest.mark.parametrize("n", range(3))
        def test_n(n):
            device = os.environ["CUDA_VISIBLE_DEVICES"]
            open("{tmp_path}/seen-" + device, "w").close()
            if device == "5":
                os.abort()
    """
    write(bisect.cwd, {"test_a.py": tests})
    options = ("--devices", "cuda:1-2", "--health-check", "test $CUDA_VISIBLE_DEVICES != 5", "--repeats", "1")
    result = bisect("triage", "test_a.py", *options, env={"CUDA_VISIBLE_DEVICES": "4,5,6,7"})
    assert set(verdicts(result).values()) == {"pass"}
    assert sorted(file.name for file in tmp_path.glob("seen-*")) == ["seen-5", "seen-6"]
    assert "cuda:5 failed its health check" in result.json["notes"][0]


def test_a_stored_run_is_triaged_in_its_cell_and_the_hunt_line_works(bisect, repo, index):
    index.add("lib", "1")
    tests = """
        import lib, os
        state = []
        def test_a(): state.append(1)
        def test_b(): assert not state
        def test_c(): assert {}
    """
    repo.commit(
        {
            "matrices/default.toml": 'root = ".."\naxes.lib = { package = "lib", values = ["1"] }',
            "test_it.py": tests.format(True),
        }
    )
    culprit = repo.commit({"test_it.py": tests.format(False)})
    result = bisect("triage", bisect("matrix").json["id"], "--cell", "lib=1", "--repeats", "1")
    assert verdicts(result) == {"test_b": "collateral", "test_c": "fail"}
    hunt = result.by_id("tests", "hunt")["test_it.py::test_c"].replace(
        "bisect run", "bisect run --deterministic --json -"
    )
    assert bisect.sh(hunt).culprits()[0][2] == culprit
