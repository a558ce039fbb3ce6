"""Real regressions in public packages. Each folder of cases/ has a reproducer and the true answer."""

import re
import shutil
from pathlib import Path

import pytest
import tomli

from kit import TOP, Bisect, write

pytestmark = pytest.mark.acceptance
CASES = Path(__file__).parent / "cases"
slow = pytest.mark.slow


@pytest.fixture
def bisect(tmp_path, tmp_path_factory):
    bisect = Bisect(tmp_path)
    bisect.env["BISECT_CACHE"] = str(tmp_path_factory.getbasetemp() / "cache")
    return bisect


def load(bisect, name):
    shutil.copytree(CASES / name, bisect.cwd, dirs_exist_ok=True)
    return tomli.loads((CASES / name / "case.toml").read_text())


def search(bisect, name, *more, pins=True):
    case = load(bisect, name)
    options = [f"--with={line}" for line in case["extra_requirements"] if pins]
    options += [f"--env={key}={value}" for key, value in case.get("env", {}).items()]
    options += ["--package", case["package"], "--good", case["good"], "--bad", case["bad"]]
    options += ["--timeout", case.get("timeout_seconds", 300)]
    result = bisect("run", *options, *more, "--", "python", "repro.py")
    assert (result.status, result.json["status"], result.json["direction"]) == (0, "found", case["direction"])
    assert result.culprits() == [("version", case["package"], case["expected"])]
    return case, result.json


@pytest.mark.parametrize(
    "name",
    [
        "werkzeug-merge-slashes",
        "werkzeug-fixed-branch-rule",
        "packaging-legacy-specifier",
        "jinja-lstrip-inline",
        "typer-help-brackets",
        "rich-zero-width-hang",
        "jsonschema-ref-slowdown",
        "pytest-warns-diverged-tags",
        "cutlass-sm100f-ffi-segfault",
        pytest.param("cutlass-make-fragment-removed", marks=slow),
        pytest.param("cutlass-operror-removed", marks=slow),
        pytest.param("cutlass-sm110a-compile", marks=slow),
    ],
)
def test_the_release_is_found_without_being_told_the_failure(bisect, name):
    case, result = search(bisect, name)
    assert re.search(case.get("failure_pattern", "SIGSEGV"), result["signature"]["text"])
    assert result["culprits"][0]["yanked"] == (case["expected"] in case.get("yanked", []))


def test_old_releases_are_rescued_with_the_dependencies_of_their_day(bisect):
    _, result = search(bisect, "jinja-lstrip-inline", pins=False)
    assert "separator lost" in result["signature"]["text"]
    assert any("release date" in note for note in result["notes"])


@slow
def test_a_scan_lists_each_transition_and_names_the_lasting_fix(bisect):
    case, result = search(bisect, "pytest-maxfail-teardown", "--scan")
    words = {"good": "pass", "bad": "fail"}
    assert [f"{t['value']}: {words[t['to']]}" for t in result["transitions"]] == case["transitions"]


@slow
def test_a_slowdown_is_found_by_the_number_that_it_prints(bisect):
    search(bisect, "jsonschema-ref-slowdown", "--metric", r"ref=([\d.]+)ms", "--slower-than", "10")


@pytest.mark.parametrize(
    "ends",
    [
        ("--good", "good.txt", "--bad", "bad.txt"),
        ("-r", "requirements.in", "--good", "date:2022-11-15", "--bad", "date:2024-06-01"),
    ],
)
def test_two_locks_or_two_dates_lead_to_the_release(bisect, ends):
    load(bisect, "lock-flask-werkzeug")
    result = bisect("run", *ends, "--", "python", "repro.py")
    assert result.culprits() == [("pin", "werkzeug", "3.0.3"), ("version", "werkzeug", "3.0.0")]
    assert result.json["constraint"] == "werkzeug<3"


@slow
def test_the_wheel_of_an_extra_wins_where_wheels_collide(bisect):
    matrix = """
        requirements = ["nvidia-cutlass-dsl[cu13]==4.5.0"]
        command = ["python", "-c", "import cutlass; assert cutlass.CUDA_VERSION.major == 13"]
    """
    result = bisect("matrix", write(bisect.cwd, {"m.toml": matrix}) / "m.toml")
    assert result.by_id() == {"default": "pass"}
    assert any("libs-cu13 was installed last" in note for note in result.json["notes"])


@slow
def test_the_example_matrix_states_the_rule_and_leads_to_the_fix(bisect):
    result = bisect("matrix", TOP / "matrices/sm100f.toml").json
    rules = {rule["signature"].partition(" ")[0]: rule for rule in result["rules"]}
    assert rules[""]["text"] == "fails if and only if cutlass < 4.6 and arch = sm_100f"
    assert rules["SIGSEGV"]["text"].endswith("arch = sm_100f and ffi = on")
    assert rules["DSLRuntimeError:"]["text"].endswith("arch = sm_100f and ffi = off")
    deeper = bisect.sh(rules["SIGSEGV"]["deeper"] + " --json -")
    assert (deeper.json["direction"], deeper.culprits()[-1]) == ("fixed", ("version", "nvidia-cutlass-dsl", "4.6.0"))


@slow
def test_a_new_lane_is_drafted_against_the_release_before_it(bisect):
    load(bisect, "cutlass-operror-removed")
    matrix = """
        command = ["python", "repro.py"]
        env = { CUTE_DSL_ARCH = "sm_100a" }
        [axes.cutlass]
        package = "nvidia-cutlass-dsl"
        values = [%s]
    """
    assert bisect("sweep", write(bisect.cwd, {"m.toml": matrix % '"4.6.1"'}) / "m.toml").status == 0
    result = bisect("sweep", write(bisect.cwd, {"m.toml": matrix % '"4.6.1", "4.7.0"'}) / "m.toml")
    (finding,) = result.json["findings"]
    assert (result.status, finding["state"]) == (1, "new-lane")
    assert "nvidia-cutlass-dsl 4.6.3 → 4.7.0" in Path(finding["draft"]).read_text()


@slow
def test_the_shipped_matrix_runs_its_public_cells(bisect):
    result = bisect("matrix", "--only", "torch=none", cwd=TOP)
    expected = {"4.5.0": "known", "4.6.1": "pass", "4.7.0": "pass", "4.7.0-internal": "unavailable"}
    assert [cell["status"] for cell in result.json["cells"]] == [s for s in expected.values() for _ in range(2)]
    assert result.status == 0
