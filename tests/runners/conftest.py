"""Runs real commands through the runners, without the cost of an environment or of a `bisect` process."""

import itertools
import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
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

    def run(line, files=None, *, env=None, select=None, timeout=300, test_timeout=None, footprint=False):
        write(project, files or {})
        commands = (tuple(shlex.split(line)),)
        if select:
            commands = select_in(commands, select)
        wanted = Probe(Recipe(), commands, str(project), timeout, test_timeout, select and tuple(select))
        wanted = replace(wanted, footprint=footprint)
        variables = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", **(env or {})}
        job = Job(log=tmp_path / f"{next(numbers)}.log", control=Control())
        outcome = Attempts(wanted, Stage(project, variables, Point()), job).run()
        run.output = job.log.read_text()
        print(run.output)
        return replace(outcome, log=str(job.log))

    return run


GTEST = """
    #include <fstream>
    #include <gtest/gtest.h>
    int setting(const char *name) { return getenv(name) ? atoi(getenv(name)) : 0; }
    std::string word_in(const char *file) { std::string word; std::ifstream(file) >> word; return word; }
    TEST(Files, DISABLED_Forward) { EXPECT_EQ(word_in("forward"), "ok"); }
    TEST(Files, DISABLED_Backward) { EXPECT_EQ(word_in("backward"), "ok"); }
    TEST(Gemm, Passes) {}
    TEST(Gemm, Skips) { GTEST_SKIP() << "no GPU"; }
    TEST(Gemm, DISABLED_Slow) {}
    TEST(Gemm, Checks) {
      int rows = setting("ROWS"), columns = setting("COLS");  // terminals set COLUMNS
      EXPECT_EQ(rows, 0);
      EXPECT_EQ(columns, 0);
    }
    TEST(Gemm, Crashes) { if (setting("CRASH")) abort(); }
"""


@pytest.fixture(scope="session")
def gtest(tmp_path_factory):
    """A program that is built with GoogleTest."""
    if not shutil.which("g++") or not Path("/usr/include/gtest").is_dir():
        pytest.skip("GoogleTest is not installed")
    folder = write(tmp_path_factory.mktemp("gtest"), {"gemm_test.cc": GTEST})
    command = ["g++", "gemm_test.cc", "-o", "gemm_test", "-lgtest", "-lgtest_main", "-pthread"]
    subprocess.run(command, cwd=folder, check=True)
    return folder / "gemm_test"
