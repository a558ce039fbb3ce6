"""What a sweep must call news, and what it must not. The nights are built here, so nothing runs."""

import json
import random
from dataclasses import replace
from datetime import date, timedelta

import pytest

from matrix_bisect.commands.ci.export import CiJob
from matrix_bisect.commands.sweep import causes
from matrix_bisect.commands.sweep.lanes import Lane
from matrix_bisect.commands.sweep.old_ids import with_tonights_ids
from matrix_bisect.commands.sweep.state import Sweep
from matrix_bisect.commands.sweep.tonight import failing_since
from matrix_bisect.config.options import Options
from matrix_bisect.config.project import make_request
from matrix_bisect.model.results import CellResult, Culprit, SweepResult
from matrix_bisect.model.signature import Signature
from matrix_bisect.report import jobs
from matrix_bisect.report.matrix import grid
from matrix_bisect.runtime.session import Session
from matrix_bisect.store.history import History
from nights import COLOUR, SHAPE, A, B, C, Nights, cell


@pytest.fixture
def night(tmp_path):
    with History(tmp_path / "home") as history:
        yield Nights(tmp_path, history)


def blaming_one_release(findings, *directions):
    culprits = [Culprit(kind="version", name="lib", value="2", previous="1", direction=way) for way in directions]
    return [
        replace(tracked, finding=replace(tracked.finding, culprits=(culprit,)))
        for tracked, culprit in zip(findings, culprits, strict=True)
    ]


def test_another_failure_from_the_same_release_is_news(night):
    night(cell({A: SHAPE}))
    night(cell({A: SHAPE, C: COLOUR}))
    joined = causes.join(blaming_one_release(night.open, "introduced", "introduced"))
    assert [(one.finding.state, *one.finding.tests) for one in joined] == [("new", C), ("ongoing", A)]


def test_the_failures_of_one_night_join_unless_the_release_fixes_one(night):
    night(cell({A: SHAPE, C: COLOUR}))
    assert len(causes.join(blaming_one_release(night.open, "introduced", "introduced"))) == 1
    fixed, broken = (one.finding for one in causes.join(blaming_one_release(night.open, "fixed", "introduced")))
    assert causes.harm_of_the_fix(fixed, [broken]) == [f"lib 2 fixes this, but brings another failure: {broken.title}"]
    assert causes.harm_of_the_fix(broken, [fixed]) == []


def test_failures_past_the_limit_are_news_only_once(night):
    letters = random.Random(0)
    failures = {
        f"test_it.py::test_{number}": " ".join("".join(letters.choices("bcdfgklmnprstvz", k=7)) for _ in range(4))
        for number in range(64)
    }

    def states(tests):
        made = cell(tests)
        apart = [replace(test, signature=replace(test.signature, place="")) for test in made.tests]
        return [state for state, *_ in night(replace(made, tests=tuple(apart)))]

    assert states(failures) == ["new-lane"] * 60
    assert states(failures) == ["ongoing"] * 60
    assert states(failures | {"test_it.py::test_63": COLOUR}) == ["new-lane"] + ["ongoing"] * 60


def upgraded(night, tonight):
    """Return the findings of a night, when those that are open were stored by an older release."""
    lane = Lane(night.history, tonight, night.history.nights("m", tonight.id), str(night.folder))
    night.open = [with_tonights_ids(tracked, {tonight.id: lane}) for tracked in night.open]
    return night(tonight)


@pytest.mark.parametrize(
    ("printed", "old"),
    [
        ("2/2 Test  #2: backward ......***Failed    0.01 sec", "ctest::backward"),
        ("[  FAILED  ] Conv/Grad.Backward/1, where GetParam() = 4", "Conv/Grad::Backward/1"),
    ],
)
def test_a_failure_of_a_whole_cell_goes_on_in_the_tests_that_its_log_named(night, printed, old):
    (log := night.folder / "log").write_text(f"1/2 Test  #1: forward ......   Passed    0.01 sec\n{printed}\n")
    whole = Signature("fail", "Errors while running", cause="exit 8", message="Errors while running")
    night(cell({}, status="fail", signature=whole, log=str(log)))
    (stored,) = night.findings
    tonight = cell({old: SHAPE, "ctest::forward": COLOUR})
    assert [(state == "ongoing", test) for state, test in upgraded(night, tonight)] == [
        (False, "ctest::forward"),
        (True, old),
    ]
    assert night.findings[1].fingerprint == stored.fingerprint
    assert [state for state, _ in upgraded(night, tonight)] == ["ongoing", "ongoing"]


def test_a_timeout_that_was_stored_as_a_crash_goes_on(night):
    def ending(kind, cause):
        made = cell({B: SHAPE})
        failure = Signature(kind, cause, made.tests[0].id, cause)
        return replace(made, signature=failure, tests=(replace(made.tests[0], outcome=kind, signature=failure),))

    night(ending("crash", "exit status 1"))
    assert upgraded(night, ending("hang", "pytest-timeout")) == [("ongoing", B)]
    assert night.comparison.was_seen(night.open[0])


def test_a_matrix_with_other_options_is_no_night_of_the_sweep(night, monkeypatch):
    monkeypatch.setenv("BISECT_HOME", str(night.history.home))

    def request(kind, **options):
        return make_request(kind, Options(matrix=str(night.folder / "m.toml"), **options), cwd=night.folder)

    session = Session(request("sweep", env=("MODE=1",)))
    state = Sweep.begin(session)
    for run, options in {"same": {"env": ("MODE=1",), "jobs": 2}, "other": {"env": ("MODE=2",)}, "none": {}}.items():
        night.history.start_run(run, "matrix", "2026-01-01", request("matrix", **options))
        night.history.add_cell(state.name, run, "2026-01-01", cell({A: "pass"}))
    assert [one.run for one in state.nights_of("arch=old")] == ["same"]
    session.close()

    # An older release stored only the options that it had.
    session = Session(request("sweep"))
    night.history.start_run("old", "matrix", "2026-01-02", {"options": {"env": []}})
    night.history.add_cell(state.name, "old", "2026-01-02", cell({A: "pass"}))
    assert [one.run for one in Sweep.begin(session).nights_of("arch=old")] == ["old", "none"]
    session.close()


def test_a_cell_is_red_since_the_night_after_its_last_pass_however_long_ago(night, monkeypatch):
    monkeypatch.setenv("BISECT_HOME", str(night.history.home))
    session = Session(make_request("sweep", Options(matrix=str(night.folder / "m.toml")), cwd=night.folder))
    state = Sweep.begin(session)
    statuses = ["fail", "pass", "crash", "infra", *["fail"] * 100]
    for number, status in enumerate(statuses):
        day = str(date(2020, 1, 1) + timedelta(days=number))
        night.history.add_cell(state.name, day, day, cell({}, status=status))
    since = {status: failing_since(state, cell({}, status=status)) for status in ("hang", "known", "pass")}
    assert since == {"hang": "2020-01-03", "known": state.time, "pass": ""}
    session.close()


def test_a_note_says_which_of_the_searches_it_is_about(night, monkeypatch):
    monkeypatch.setenv("BISECT_HOME", str(night.history.home))
    session = Session(make_request("sweep", Options(), cwd=night.folder))
    session.note("a disk is slow")
    for subject in ("one", "another"):
        with session.noting_about(subject):
            session.note("a disk is slow")
            session.note("the pins matter")
    session.note("the end")
    notes = session.stamp(SweepResult()).notes
    assert notes == ("a disk is slow", "one: the pins matter", "another: the pins matter", "the end")
    session.close()


def test_the_grid_says_what_a_floating_value_came_to():
    cells = [
        CellResult(id=python, status="pass", values={"np": "latest", "py": python}, versions={"np": version})
        for python, version in (("3.9", "2.0.2"), ("3.13", "2.3.1"))
    ]
    assert grid(cells).rows[0][0] == "latest (2.0.2, 2.3.1)"


def test_exported_jobs_are_never_empty_and_outlast_gitlabs_hour():
    assert [job["command"] for job in json.loads(jobs.github([]))["include"]] == ["true"]
    job = CiJob(name="a", cell="a", shard="", tags=(), command="bisect matrix", bundle="b")
    assert json.loads(jobs.gitlab([job]))["a"]["timeout"] == "360 minutes"
