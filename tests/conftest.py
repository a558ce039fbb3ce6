"""The fixtures that most tests use. Their parts are in kit/."""

import os

import pytest
from hypothesis import settings

from kit import Bisect, Index, Repo, repack

# numpy's threads are of no use to a search, and spin on the cores that other tests need. No test has imported it yet.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--no-fork", action="store_true", help="start a new interpreter for every run of bisect")


def pytest_configure(config):
    Bisect.may_fork = not config.getoption("--no-fork")


@pytest.fixture(scope="session")
def runner_wheels(tmp_path_factory):
    """A folder with wheels of pytest, pytest-xdist and all that they need."""
    folder = tmp_path_factory.mktemp("wheels")
    repack(folder, "pytest", "pluggy", "iniconfig", "packaging", "pygments", "pytest-xdist", "execnet")
    repack(folder, "exceptiongroup", "tomli", "typing-extensions")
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
def bisect(tmp_path, index):
    """The command, with `index` as its only index."""
    return Bisect(tmp_path, index.url)


@pytest.fixture
def repo(bisect):
    """A repository in the folder where the command runs."""
    return Repo(bisect.cwd)
