"""The local executor, called directly."""

import contextlib

import pytest

from matrix_bisect.config.options import Options
from matrix_bisect.envs.jobs import Job
from matrix_bisect.executors.protocol import make_executor
from matrix_bisect.model.probe import Probe
from matrix_bisect.model.recipe import Packages, Recipe


@pytest.fixture
def run(tmp_path, monkeypatch):
    """A function that runs one line of shell under a recipe, and returns the outcome."""
    monkeypatch.setenv("BISECT_CACHE", str(tmp_path / "cache"))

    def run(recipe, line):
        return executor.run(Probe(recipe, (("sh", "-c", line),), str(tmp_path), 60), Job(tmp_path / "log"))

    with contextlib.closing(make_executor(Options(), "test")) as executor:
        yield run


@pytest.mark.parametrize("packages", [Packages(), None], ids=["own environment", "environment on PATH"])
def test_an_unset_variable_is_absent_and_not_merely_empty(run, monkeypatch, packages):
    monkeypatch.setenv("FLAG", "1")
    assert run(Recipe(packages), "printenv FLAG").kind == "pass"
    assert run(Recipe(packages, unset=("FLAG", "NEVER_SET")), "printenv FLAG").kind == "fail"
    assert run(Recipe(packages, env={"FLAG": "2"}, unset=("FLAG",)), "printenv FLAG").kind == "fail"


def test_inherited_empty_and_unset_are_three_points(run):
    recipes = [Recipe(), Recipe(env={"FLAG": ""}), Recipe(unset=("FLAG",))]
    assert len({run(recipe, "true").point.key for recipe in recipes}) == 3


def test_the_command_stays_in_its_environment_whatever_is_unset(run):
    recipe = Recipe(unset=("PATH", "BISECT_WORK"))
    assert run(recipe, 'test "$(command -v python)" = "$VIRTUAL_ENV/bin/python" -a -d "$BISECT_WORK"').kind == "pass"
