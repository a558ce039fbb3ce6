"""Nights of `bisect sweep`, against a local index and a real repository."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from kit import write

MATRIX = """
    root = ".."
    axes.lib = { package = "lib", values = ["latest"] }
    axes.arch = { env = "ARCH", values = [%s] }
"""
TESTS = """
    import os, pytest, app, lib
    def test_shape(): lib.work()
    def test_size(): assert lib.size == 1, "a different symptom"
    def test_app(): assert app.ok, "the app is unwell"
    def test_arch(): assert os.environ["ARCH"] != "new", "no kernel image for this card"
    @pytest.mark.skipif(not hasattr(lib, "fast"), reason="no fast path")
    @pytest.mark.parametrize("n", range(4))
    def test_fast(n): pass
"""
# The same suite, for the tests of many runs. unittest starts several times faster than pytest.
UNITTESTS = """
    import os, unittest, app, lib
    class T(unittest.TestCase):
        def test_shape(self): lib.work()
        def test_size(self): assert lib.size == 1, "a different symptom"
        def test_app(self): assert app.ok, "the app is unwell"
        def test_arch(self): assert os.environ["ARCH"] != "new", "no kernel image for this card"
    for n in range(4):
        setattr(T, f"test_fast{n}", unittest.skipUnless(hasattr(lib, "fast"), "no fast path")(lambda self: None))
"""
OK = "size = fast = 1\ndef work(): pass"
BROKEN = "size = fast = 2\ndef work(): raise ValueError('the widget lost its shape')"
under_each_runner = pytest.mark.parametrize("runner", ["unittest", pytest.param("pytest", marks=pytest.mark.stress)])


@pytest.fixture
def runner():
    return "pytest"


@pytest.fixture
def matrix(runner):
    """The matrix file, with a gap for the values of `arch`."""
    return {"pytest": MATRIX, "unittest": MATRIX + 'command = "python -m unittest"'}[runner]


@pytest.fixture
def night(bisect, repo, index, runner, matrix):
    index.add("lib", "1.0", OK)
    tests = {"pytest": TESTS, "unittest": UNITTESTS}[runner]
    repo.commit({"matrices/default.toml": matrix % '"a", "b"', "test_it.py": tests, "app.py": "ok = True"})

    def sweep(*more, **options):
        result = bisect("sweep", "--deterministic", "--repeats", "1", "--out", bisect.folder / "out", *more, **options)
        return result.status, result.json["findings"]

    return sweep


def brief(findings):
    return [(f["state"], *(c["value"] for c in f["culprits"][-1:])) for f in findings]


@under_each_runner
def test_a_fortnight(night, bisect, repo, index, tmp_path, runner, matrix):
    assert night() == (0, [])

    index.add("lib", "1.1", OK)
    index.add("lib", "1.2", BROKEN)
    index.add("lib", "1.3", BROKEN)
    (index.folder / "lib-1.0-py3-none-any.whl").unlink()  # pruned, as nightlies are
    env = {"CI_JOB_URL": "https://ci.example.org/jobs/7", "GITHUB_STEP_SUMMARY": str(tmp_path / "summary")}
    status, (found,) = night(env=env)
    assert (status, brief([found]), len(found["cells"]), len(found["tests"])) == (1, [("new", "1.2")], 2, 2)
    draft = Path(found["draft"]).read_text()
    for part in (
        "ci.example.org/jobs/7",
        "lib 1.1 → 1.2",
        "Last good",
        "Tracker check",
        "lib==1.3",
        "lib<1.2",
        found["fingerprint"],
    ):
        assert part in draft
    for line in (found["reproduce"], found["elsewhere"] + " --override lib==1.3"):
        again = bisect.sh(line)
        assert "lost its shape" in {"pytest": again.out, "unittest": again.err}[runner]
    assert (
        "lost its shape" in (tmp_path / "summary").read_text()
        and "lost its shape" in (tmp_path / "out/index.html").read_text()
    )
    assert ElementTree.parse(tmp_path / "out/junit.xml").find("testsuite").get("failures") == "1"

    status, (ongoing,) = night()
    assert (status, ongoing["state"], ongoing["since"], ongoing["draft"]) == (0, "ongoing", found["since"], None)
    test = {"pytest": "test_it.py::test_shape", "unittest": "test_it.py::T::test_shape"}[runner]
    asked = bisect("history", "--cell", "arch=a", "--test", test).json
    assert "changed since: lib 1.0 → 1.3" in asked["notes"][0]

    index.fault = lambda path: 503
    status, findings = night()
    assert (status, sorted(f["state"] for f in findings)) == (3, ["infra", "ongoing"])
    index.fault = lambda path: None

    index.add("lib", "1.4", OK)
    status, findings = night()
    assert (status, brief(findings)) == (0, [("fixed", "1.2")])

    repo.commit()
    culprit = repo.commit({"app.py": "ok = False"})
    repo.commit()
    index.add("lib", "1.5", OK)
    status, findings = night()
    assert (status, brief(findings)) == (1, [("new", culprit)])

    repo.commit({"app.py": "ok = True", "matrices/default.toml": matrix % '"a", "new"'})
    status, findings = night()
    assert (status, brief(findings)) == (1, [("new-lane", "new"), ("fixed", culprit)])
    assert [c["kind"] for c in findings[0]["culprits"]] == ["axis"]

    index.add("lib", "1.6", OK.replace("fast = ", ""))
    status, findings = night()
    assert (status, brief(findings), len(findings[0]["tests"])) == (1, [("lost", "1.6"), ("ongoing", "new")], 4)
    assert bisect.text("report", "--out", tmp_path / "again").status == 0
    assert len(list((tmp_path / "again/drafts").glob("*.md"))) == 1


@under_each_runner
def test_a_search_that_the_budget_cuts_short_goes_on_the_next_night(night, index):
    night("--only", "arch=a")
    index.add("lib", "1.1", BROKEN.replace("fast = 2", "fast = 1"))
    status, (found,) = night("--only", "arch=a", "--budget", "1ms")
    assert (status, found["state"], found["pending"], found["search"]["candidates"]) == (1, "new", True, ["lib"])
    status, findings = night("--only", "arch=a")
    assert (status, brief(findings), findings[0]["pending"]) == (0, [("ongoing", "1.1")], False)


def test_a_tracker_match_needs_the_test_and_the_failure(night, bisect, index):
    index.add("lib", "1.1", BROKEN)
    issues = [
        {
            "iid": 1,
            "title": "Shapes",
            "state": "opened",
            "description": "Cases:\nop_ut,ci.test_it,test_shape\n\nValueError: the widget lost its shape",
        },
        {"number": 2, "title": "test_size fails", "body": "test_it.py::test_size - OSError: out of memory"},
        {"number": 3, "title": "The latest lane is slow", "body": "since Monday"},
        {"number": 4, "title": "App trouble", "body": "`test_it.py::test_app`"},
    ]
    write(bisect.folder, {"issues.json": json.dumps(issues)})
    result = bisect("sweep", "--only", "arch=a", "--repeats", "1", "--issues", bisect.folder / "issues.json").json
    matches = {
        f["tests"][0]: (f["state"], [(m["source"], m["same"]) for m in f["tracker"]]) for f in result["findings"]
    }
    assert matches == {
        "test_it.py::test_shape": ("known", [("#1", True)]),
        "test_it.py::test_size": ("new-lane", [("#2", False), ("#3", False)]),
    }
    assert result["now_passing"] == ["#4 (App trouble): every test that it names passed"]
    assert "similar, not the same" in Path(result["findings"][0]["draft"]).read_text()


def test_outside_git_with_a_flake_a_deleted_test_and_a_new_driver(bisect, tmp_path):
    smi = write(
        tmp_path,
        {"bin/nvidia-smi": f"#!/bin/sh\necho 0, H100, 9.0, $(cat {tmp_path}/driver), GPU-1\n", "driver": "580"},
    )
    (smi / "bin/nvidia-smi").chmod(0o755)
    bisect.env["PATH"] = f"{tmp_path}/bin:{bisect.env['PATH']}"
    tests = f"""
        import os
        def test_driver(): assert open("{tmp_path}/driver").read() == "580", "launch refused"
        def test_shaky():
            if os.path.exists("{tmp_path}/once"):
                os.remove("{tmp_path}/once")
                raise TimeoutError("connection dropped")
    """
    write(bisect.cwd, {"m.toml": 'requires = "cuda>=9.0"', "test_a.py": tests + "    def test_old(): pass\n"})
    assert bisect("sweep", "m.toml").json["cells"][0]["status"] == "pass"
    write(tmp_path, {"once": "", "work/test_a.py": tests})
    result = bisect("sweep", "m.toml")
    assert (result.status, brief(result.json["findings"])) == (0, [("flaky",)])
    write(tmp_path, {"driver": "590"})
    (found,) = bisect("sweep", "m.toml", "--repeats", "1").json["findings"]
    assert (found["state"], found["culprits"]) == ("new", []) and "driver 590" in found["hardware_change"]


@under_each_runner
def test_a_plain_ci_fleet_gets_automatic_bisection(night, bisect, index, tmp_path):
    def pipeline(number, *export):
        for at, job in enumerate(json.loads(bisect.text("export", *export).out)["include"]):
            more = " --deterministic --repeats 1" if "--pending" in export else ""
            env = {"CI_PIPELINE_ID": str(number), "BISECT_HOME": f"{tmp_path}/runner{number}{at}"}
            bisect.typed(job["command"] + more, env=env)
        assert bisect("merge", "bundles").status == 0
        return night("--no-run")

    assert pipeline(1) == (0, [])
    index.add("lib", "1.1", BROKEN.replace("fast = 2", "fast = 1"))
    status, findings = pipeline(2)
    assert (status, brief(findings), findings[0]["pending"]) == (1, [("new",)], True)
    status, findings = pipeline(2, "--pending")
    assert (status, brief(findings)) == (1, [("new", "1.1")])
    assert "lib 1.0 → 1.1" in Path(findings[0]["draft"]).read_text()
    assert "lib==1.0" in (Path(findings[0]["draft"]).with_suffix(".repro") / "good.txt").read_text()
    assert [job["command"] for job in json.loads(bisect.text("export", "--pending").out)["include"]] == ["true"]


@pytest.mark.parametrize("fault", [401, 404, 429])
def test_an_index_that_refuses_a_pinned_package_is_no_finding(bisect, index, fault):
    index.add("lib", "1")
    write(bisect.cwd, {"m.toml": 'command = "true"\nrequirements = ["lib==1"]'})
    assert bisect("sweep", "m.toml").status == 0
    index.fault = lambda path: fault
    result = bisect("sweep", "m.toml")
    assert (result.status, brief(result.json["findings"])) == (3, [("infra",)])
    assert str(fault) in result.json["cells"][0]["reason"]


def test_overlapping_sweeps_report_a_finding_once(bisect):
    write(bisect.cwd, {"m.toml": 'command = "test ! -e broken"'})
    bisect("sweep", "m.toml")
    write(bisect.cwd, {"broken": ""})
    sweeps = [bisect.start("sweep", "m.toml", "--json", "-") for _ in range(3)]
    states = [f["state"] for sweep in sweeps for f in json.loads(sweep.communicate()[0])["findings"]]
    assert sorted(states) == ["new", "ongoing", "ongoing"]
