"""Runs real commands through the runners, without the cost of an environment or of a `bisect` process."""

import itertools
import os
import shlex
import sys
from pathlib import Path

import pytest

from kit import write
from matrix_bisect.envs.jobs import Job
from matrix_bisect.executors.probe.attempts import Attempts
from matrix_bisect.executors.probe.stage import Stage
from matrix_bisect.model.probe import Point, Probe
from matrix_bisect.model.recipe import Recipe
from matrix_bisect.runners.selection import select_in
from matrix_bisect.support.process import Control


@pytest.fixture
def project(tmp_path):
    """The folder in which `probe` runs its commands."""
    return tmp_path / "project"


@pytest.fixture
def probe(tmp_path, project, monkeypatch):
    """A function that writes some files, runs a command beside them, and returns its outcome."""
    monkeypatch.setenv("BISECT_CACHE", str(tmp_path / "cache"))
    project.mkdir()
    numbers = itertools.count()

    def run(line, files=None, *, env=None, select=None, timeout=300, test_timeout=None):
        write(project, files or {})
        commands = (tuple(shlex.split(line)),)
        if select:
            commands = select_in(commands, select)
        wanted = Probe(Recipe(), commands, str(project), timeout, test_timeout, select and tuple(select))
        variables = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", **(env or {})}
        job = Job(log=tmp_path / f"{next(numbers)}.log", control=Control())
        outcome = Attempts(wanted, Stage(project, variables, Point()), job).run()
        run.output = job.log.read_text()
        print(run.output)
        return outcome

    return run
