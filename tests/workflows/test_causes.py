"""A sweep has one finding for each cause, however alike the failures read."""

import json

import pytest

from kit import write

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
