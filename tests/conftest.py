"""The fixtures that most tests use. Their parts are in kit/."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from uv import find_uv_bin

from kit import Bisect, Index, Repo, make_pytest_wheels

# numpy's threads are of no use to a search, and spin on the cores that other tests need. No test has imported it yet.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--no-fork", action="store_true", help="start a new interpreter for every run of bisect")


def pytest_configure(config):
    Bisect.may_fork = not config.getoption("--no-fork")


@pytest.hookimpl(wrapper=True)
def pytest_xdist_auto_num_workers():
    """Start one worker more than there are cores, since many tests wait for a cap or for a retry."""
    cores = yield
    return cores + 1


@pytest.fixture(scope="session")
def runner_wheels():
    """A folder with wheels of pytest and pytest-xdist."""
    with tempfile.TemporaryDirectory() as folder:  # not among the tests' folders, which a cluster's nodes cannot see
        yield make_pytest_wheels(Path(folder))


@pytest.fixture(scope="session")
def new_uv_cache(tmp_path_factory):
    """A cache in which uv has looked at our Python, as it would at the start of each test. It holds no package."""
    folder = tmp_path_factory.mktemp("uv")
    python = os.path.realpath(sys.executable)
    command = [find_uv_bin(), "python", "find", "--no-config", "--no-project", "--cache-dir", folder, python]
    subprocess.run(command, check=True, capture_output=True)
    return folder


@pytest.fixture
def make_index(tmp_path):
    """A function that starts an empty index. Each is closed after the test."""
    made = []

    def make(**options):
        made.append(Index(tmp_path / f"index{len(made)}", **options))
        return made[-1]

    yield make
    for index in made:
        index.close()


@pytest.fixture
def index(make_index, runner_wheels):
    """An index that has pytest."""
    index = make_index()
    index.link(runner_wheels)
    return index


@pytest.fixture
def bisect(tmp_path, index, new_uv_cache):
    """The command, with `index` as its only index."""
    bisect = Bisect(tmp_path, index.url)
    shutil.copytree(new_uv_cache, bisect.cache / "uv")
    return bisect


@pytest.fixture
def few_pythons(bisect, tmp_path):
    """Hides pyenv from a command that starts every Python it can find."""
    folders = [folder for folder in bisect.env["PATH"].split(os.pathsep) if not folder.endswith("/shims")]
    bisect.env |= {"PATH": os.pathsep.join(folders), "PYENV_ROOT": str(tmp_path / "no-pyenv")}


@pytest.fixture
def repo(bisect):
    """A repository in the folder where the command runs."""
    return Repo(bisect.cwd)
