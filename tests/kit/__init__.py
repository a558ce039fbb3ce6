"""Real parts for tests: wheels, an index server, git repositories, and the command itself."""

from .command import Bisect, Ran, alive, wait_for
from .files import DATA, TOP, write
from .index import Index, Reply
from .packages import BACKEND, make_sdist, make_wheel, project_files, repack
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
    "make_sdist",
    "make_wheel",
    "project_files",
    "repack",
    "wait_for",
    "write",
]
