"""Real parts for tests: wheels, an index server, git repositories, and the command itself."""

from .command import Bisect, Ran, alive, wait_for
from .files import DATA, TOP, write
from .index import Index, Reply
from .packages import BACKEND, make_sdist, make_wheel, project_files
from .pytest_wheels import make_pytest_wheels
from .repo import Repo

__all__ = [
    "BACKEND",
    "DATA",
    "TOP",
    "Bisect",
    "Index",
    "Ran",
    "Reply",
    "Repo",
    "alive",
    "make_pytest_wheels",
    "make_sdist",
    "make_wheel",
    "project_files",
    "wait_for",
    "write",
]
