"""A sweep has one finding for each cause, however alike the failures read."""

import json
import shutil

import pytest

from kit import DATA, write

TESTS = """
    import os, pytest, a, b, close
    def test_a(): close.check(a.ok)
    def test_b(): close.check(b.ok)
    @pytest.mark.parametrize("version", [a.VERSION])
    def test_named_by_version(version): pass
"""
CLOSE = "def check(ok):\n    if not ok: raise AssertionError('Tensor-likes are not close')"
AXES = "".join(f'axes.{name} = {{ package = "{name}", values = ["latest"] }}\n' for name in "ab")


@pytest.fixture
def night(bisect, index):
    write(bisect.cwd, {"m.toml": AXES, "test_it.py": TESTS, "close.py": CLOSE})

    def sweep(*more, **releases):
        for name, (version, ok) in releases.items():
            index.add(name, version, f"ok = {ok}")
        findings = bisect("sweep", "m.toml", "--deterministic", "--repeats", "1", *more).json["findings"]
        return [
            (f["state"], *(test.rpartition("_")[2] for test in f["tests"]), *(c["name"] for c in f["culprits"][-1:]))
            for f in findings
        ]

    return sweep


def test_two_causes_behind_one_check_on_one_night_and_on_two(night, bisect):
    assert night(a=("1", True), b=("1", True)) == []
    assert night(a=("2", False), b=("2", False)) == [("new", "a", "a"), ("new", "b", "b")]
    assert night(b=("3", True)) == [("ongoing", "a", "a"), ("fixed", "b", "b")]
    assert night(b=("4", False)) == [("new", "b", "b"), ("ongoing", "a", "a")]
    write(bisect.cwd, {"test_it.py": TESTS.replace("    def test_a", "    @pytest.mark.xfail\n    def test_a")})
    assert sorted(night()) == [("ongoing", "a", "a"), ("ongoing", "b", "b")]


def test_a_failure_that_an_issue_spells_without_an_exception_is_not_matched_by_another(night, bisect):
    bodies = ["FAILED test_it.py::test_a - assert 3 == 4", "test_it.py::test_a\nCUDA error: an illegal access"]
    bodies += ["test_it.py::test_a\nE   Failed: DID NOT RAISE", "Note that test_it.py::test_a passes."]
    bodies += ["test_it.py::test_b\nE   Tensor-likes are not close"]
    write(bisect.cwd, {"issues.json": json.dumps([{"number": n, "body": body} for n, body in enumerate(bodies, 1)])})
    assert night("--issues", "issues.json", a=("1", False), b=("1", False)) == [("new-lane", "a"), ("known", "b")]


def test_two_checks_of_one_test_are_two_findings_and_a_new_layout_is_none(bisect):
    def states(values, checks):
        write(bisect.cwd, {"test_it.py": f"import close\na, b = {values}\ndef test_it():\n{checks}"})
        return sorted(finding["state"] for finding in bisect("sweep", "m.toml", "--repeats", "1").json["findings"])

    write(bisect.cwd, {"m.toml": "", "close.py": CLOSE})
    assert states("0, 1", "  close.check(a)\n  close.check(b)") == ["new-lane"]
    laid_out_anew = "\n    close.check(\n        a,\n    )\n    close.check(b)"
    assert states("0, 1", laid_out_anew) == ["ongoing"]
    assert states("1, 0", laid_out_anew) == ["new-lane", "ongoing"]


def test_an_issue_about_one_error_code_does_not_cover_another(bisect):
    tests = "import pytest\n@pytest.mark.parametrize('n', [2, 700])\n"
    tests += "def test_it(n): raise RuntimeError(f'kernel launch gave error {n}')"
    issue = {"number": 1, "body": "test_it.py::test_it\nRuntimeError: kernel launch gave error 700"}
    write(bisect.cwd, {"m.toml": "", "test_it.py": tests, "issues.json": json.dumps([issue])})
    findings = bisect("sweep", "m.toml", "--repeats", "1", "--issues", "issues.json").json["findings"]
    assert {f["state"]: f["tests"] for f in findings} == {
        "new-lane": ["test_it.py::test_it[2]"],
        "known": ["test_it.py::test_it[700]"],
    }


def test_findings_that_were_stored_with_masked_signatures_go_on_in_their_real_words(bisect, index):
    """The history is one night of this suite, as commit 4eb93f2 stored it."""
    stored = DATA / "masked-signatures"
    bisect.home.mkdir()
    shutil.copy(stored / "history.sqlite", bisect.home)
    write(bisect.cwd, {name: (stored / name).read_text() for name in ("m.toml", "test_it.py")})
    index.add("lib", "1.1", (stored / "lib.py").read_text())
    before = bisect("show").json["findings"]
    after = bisect("sweep", "m.toml").json["findings"]
    assert len(before) == 4 and before[0]["title"].endswith("not close, by <n>")
    assert [(f["state"], f["fingerprint"], f["tests"]) for f in after] == [
        ("ongoing", f["fingerprint"], f["tests"]) for f in before
    ]
    assert after[0]["title"].endswith("not close, by 1.5")


def test_a_suite_that_unittest_runs(night, bisect):
    tests = "import a, unittest\nclass T(unittest.TestCase):\n    def test_a(self): self.assertTrue(a.ok)"
    write(bisect.cwd, {"m.toml": f'command = "python -m unittest"\n{AXES}', "test_it.py": tests})
    assert night(a=("1", True), b=("1", True)) == []
    assert night(a=("2", False)) == [("new", "a", "a")]
    assert night(a=("3", True)) == [("fixed", "a", "a")]


def test_a_new_test_that_fails_is_laid_at_the_commit_that_added_it(night, bisect, repo):
    repo.commit({"m.toml": "", "test_it.py": "def test_a(): pass"})
    night()
    repo.commit()
    culprit = repo.commit({"test_new.py": "def test_b(): assert 0"})
    repo.commit()
    assert night() == [("new", "b", "work")]
    assert bisect("show").json["findings"][0]["culprits"][0]["value"] == culprit


def test_a_new_lane_that_skips_everything_is_searched(night, bisect, index):
    for version in "123":
        index.add("a", version, f"ok = {version == '1'}")
    tests = "import a, pytest\npytestmark = pytest.mark.skipif(not a.ok, reason='no backend')\ndef test_a(): pass"
    write(bisect.cwd, {"m.toml": 'axes.a = { package = "a", values = ["1", "3"] }', "test_it.py": tests})
    assert night() == [("new-lane", "a")]
    assert bisect("show").json["findings"][0]["culprits"][-1]["value"] == "2"


def test_bundles_keep_to_their_own_matrix_and_night(bisect, tmp_path):
    def job(matrix, night):
        env = {"BISECT_NIGHT": night, "BISECT_HOME": str(tmp_path / "runner")}
        bisect("matrix", f"{matrix}/m.toml", "--bundle", f"{night}/{matrix}.bundle", env=env)

    def states(matrix, night):
        result = bisect("sweep", f"{matrix}/m.toml", "--no-run", env={"BISECT_NIGHT": night})
        return [finding["state"] for finding in result.json["findings"]]

    write(bisect.cwd, {"cpu/m.toml": 'command = "sleep 1; test ! -e broken"', "gpu/m.toml": 'command = "true"'})
    job("cpu", "monday")
    write(bisect.cwd, {"cpu/broken": ""})
    job("cpu", "tuesday")
    job("gpu", "tuesday")
    for night in ("tuesday", "monday"):
        bisect("merge", night)
    assert (states("cpu", "tuesday"), states("gpu", "tuesday")) == (["new"], [])
    assert states("gpu", "wednesday") == ["infra"]
