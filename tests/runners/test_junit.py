"""ctest, GoogleTest and whatever else writes JUnit XML report each test."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from kit import write
from matrix_bisect.failures.signature import same_cause, same_failure

needs_ctest = pytest.mark.skipif(not shutil.which("ctest"), reason="CMake is not installed")

CTEST = {
    "CTestTestfile.cmake": """
        add_test(passes true)
        add_test(forward sh -c "echo starting; echo 'error: tensor shape mismatch'; exit 1")
        add_test("backward (fp16)" sh -c "echo 'error: gradient is NaN' >&2; exit 1")
        add_test(silent false)
        add_test(mute false)
        add_test(crashes sh -c "kill -SEGV $$")
        add_test(hangs sleep 600)
        set_tests_properties(hangs PROPERTIES TIMEOUT 0.2)
        add_test(skips sh -c "echo no GPU; exit 77")
        set_tests_properties(skips PROPERTIES SKIP_RETURN_CODE 77)
        add_test(disabled false)
        set_tests_properties(disabled PROPERTIES DISABLED TRUE)
        add_test(unbuilt ./no-such-program)
    """
}
FAILING = ("forward", "backward (fp16)", "silent", "mute", "unbuilt")


def outcomes(outcome):
    return {test.id: test.outcome for test in outcome.tests}


@needs_ctest
@pytest.mark.parametrize("line", ["ctest", "ctest -j4 --output-junit out.xml", "sh -c 'ctest --output-on-failure'"])
def test_ctest_gives_each_test_a_signature_from_its_own_output(probe, line):
    outcome = probe(line, CTEST)
    results = {test.id.within_file: test for test in outcome.tests}
    others = {"passes": "pass", "crashes": "crash", "hangs": "hang", "skips": "skipped", "disabled": "skipped"}
    assert {name: test.outcome for name, test in results.items()} == others | dict.fromkeys(FAILING, "fail")
    assert results["forward"].signature.text == "Failed: error: tensor shape mismatch"
    assert results["backward (fp16)"].signature.text == "Failed: error: gradient is NaN"
    assert outcome.reason.startswith("ctest::crashes: SIGSEGV")
    assert not same_cause(results["forward"].signature, results["backward (fp16)"].signature)
    assert not same_cause(results["silent"].signature, results["mute"].signature)


@needs_ctest
def test_a_quiet_ctest_is_read_from_its_file(probe):
    outcome = probe("ctest -Q -R 'passes|forward|skips|unbuilt'", CTEST)
    assert list(outcomes(outcome).values()) == ["pass", "fail", "skipped", "fail"]


@needs_ctest
@pytest.mark.parametrize(("pattern", "reason"), [("skips", "every test was skipped: no GPU"), ("zzz", "no test ran")])
def test_a_ctest_that_ran_nothing_is_empty(probe, pattern, reason):
    outcome = probe(f"ctest -R {pattern}", CTEST)
    assert (outcome.kind, outcome.reason) == ("empty", reason)


@needs_ctest
def test_ctest_runs_a_selected_test_alone_and_a_suite_inside_it_runs_whole(probe):
    assert outcomes(probe("ctest", CTEST, select=["ctest::backward (fp16)"])) == {"ctest::backward (fp16)": "fail"}
    files = {
        "CTestTestfile.cmake": "add_test(python python -m unittest)",
        "test_it.py": "import unittest\nclass T(unittest.TestCase):\n    def test_a(self): self.fail()",
    }
    assert outcomes(probe("ctest", files, select=["ctest::python"])) == {"ctest::python": "fail"}


@needs_ctest
def test_the_test_that_ctest_was_running_at_the_cap_is_named(probe):
    outcome = probe("ctest", {"CTestTestfile.cmake": "add_test(first true)\nadd_test(waits sleep 600)"}, timeout=3)
    assert (outcome.kind, outcomes(outcome)) == ("hang", {"ctest::first": "pass", "ctest::waits": "hang"})


def test_googletest(probe, gtest):
    expected = {"Gemm::Passes": "pass", "Gemm::Skips": "skipped", "Gemm::Checks": "fail"}
    rows = probe(f"{gtest}", env={"ROWS": "3"})
    disabled = dict.fromkeys(["Gemm::DISABLED_Slow", "Files::DISABLED_Forward", "Files::DISABLED_Backward"], "skipped")
    assert outcomes(rows) == expected | disabled | {"Gemm::Crashes": "pass"}
    assert rows.reason == "Gemm::Checks: Failure: rows [3] != 0"
    assert same_failure(rows.signature, probe(f"{gtest} --gtest_output=xml:out.xml", env={"ROWS": "4"}).signature)
    assert not same_failure(rows.signature, probe(f"{gtest}", env={"COLS": "3"}).signature)

    # It writes no file when it crashes, and the one from before is still there.
    crashed = probe(f"{gtest} --gtest_output=xml:out.xml", env={"ROWS": "3", "CRASH": "1"})
    assert outcomes(crashed) == expected | {"Gemm::Crashes": "crash"}
    assert crashed.reason.startswith("Gemm::Crashes: SIGABRT")
    assert same_failure(rows.signature, crashed.tests[2].signature)

    assert outcomes(probe(f"sh -c {gtest}", select=["Gemm::Passes"])) == {"Gemm::Passes": "pass"}
    assert probe(f"{gtest} --gtest_color=no", select=["Gemm::Skips"]).kind == "empty"

    inner = f"import subprocess, unittest\nclass T(unittest.TestCase):\n    def test_a(self): subprocess.run('{gtest}')"
    assert outcomes(probe("python -m unittest", {"test_it.py": inner})) == {"test_it.py::T::test_a": "pass"}
    if shutil.which("ctest"):
        under_ctest = probe("ctest", {"CTestTestfile.cmake": f"add_test(gemm {gtest})"}, env={"ROWS": "3"})
        assert (len(under_ctest.tests), under_ctest.reason) == (1, "ctest::gemm: Failure: rows [3] != 0")


REPORT = """<?xml version="1.0"?>
<testsuites><testsuite name="all">
  <testcase classname="io.Reader" name="reads" time="1,200.5"/>
  <testcase classname="io.Reader" name="seeks">
    <failure message="offset is past the end">at Reader.seek</failure>
  </testcase>
  <testcase name="closes"><error/><system-err>fatal: handle was closed twice</system-err></testcase>
  <testcase classname="io.Reader" name="maps"><skipped message="no mmap"/></testcase>
</testsuite></testsuites>
"""
IN_REPORT = {
    "io.Reader::reads": "pass",
    "io.Reader::seeks": "fail",
    "all::closes": "fail",
    "io.Reader::maps": "skipped",
}


@pytest.mark.parametrize(
    ("script", "arguments", "env"),
    [
        ('cp report "$BISECT_JUNIT"', "", {}),
        ("mkdir -p out/a; cp report out/a/TEST-1.xml; exit 1", "", {"BISECT_JUNIT": "out/**/TEST-*.xml"}),
        ("mkdir out; cp report out/1.xml; exit 1", "", {"BISECT_JUNIT": "out"}),
        ('cp report "$2"; exit 1', "--junit-file out.xml", {}),
    ],
)
def test_any_command_that_writes_a_junit_file(probe, script, arguments, env):
    outcome = probe(f"sh run.sh {arguments}", {"run.sh": script, "report": REPORT}, env=env)
    assert (outcome.kind, outcomes(outcome)) == ("fail", IN_REPORT)
    texts = [found.text for found in outcome.signatures]
    assert texts == ["Failed: offset is past the end", "Failed: fatal: handle was closed twice"]


def test_the_file_of_an_earlier_run_is_never_read(probe):
    outcome = probe("sh -c 'echo error: no compiler; exit 1'", {"out.xml": REPORT}, env={"BISECT_JUNIT": "out.xml"})
    assert (outcome.reason, outcome.tests) == ("error: no compiler", ())
    assert outcomes(probe("cp -p out.xml copy.xml", env={"BISECT_JUNIT": "*.xml"})) == IN_REPORT


def test_a_file_that_is_cut_short_gives_what_it_has(probe):
    files = {"report": REPORT[: REPORT.index('<testcase name="closes"') + 10]}
    assert list(outcomes(probe("sh -c 'cp report $BISECT_JUNIT'", files))) == ["io.Reader::reads", "io.Reader::seeks"]


def test_probes_that_write_one_file_do_not_read_each_others(probe, project):
    write(
        project,
        {"run.sh": 'echo "<testsuite><testcase classname=\\"a\\" name=\\"$1\\"/></testsuite>" >o.xml; sleep .2'},
    )
    with ThreadPoolExecutor() as pool:
        ran = pool.map(lambda name: probe(f"sh run.sh {name}", env={"BISECT_JUNIT": "o.xml"}), "xyz")
    assert [list(outcomes(outcome)) for outcome in ran] == [["a::x"], ["a::y"], ["a::z"]]
