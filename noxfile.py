# /// script
# dependencies = [
#   "allpairspy>=2.5",
#   "argcomplete>=3",
#   "certifi>=2024.7.4",
#   "charset-normalizer>=3.3.2",
#   "defusedxml>=0.7",
#   "dependency-groups>=1.3",
#   "GitPython>=3.1.41",
#   "Jinja2>=3.1",
#   "MarkupSafe>=2",
#   "ml-dtypes>=0.5",
#   "msgspec>=0.19",
#   "nox>=2025.2.9",
#   "numpy>=1.24",
#   "nvidia-ml-py>=12",
#   "packaging>=24.2",
#   "pip-tools>=7.5",
#   "platformdirs>=4",
#   "poetry-core>=2",
#   "psutil>=6",
#   "pyproject-hooks>=1.2",
#   "requests>=2.32",
#   "rich>=13.7",
#   "tomli>=2.1",
#   "tomli-w>=1",
#   "uv>=0.12.1",
# ]
# ///
"""The block above lets any nox run this file, with or without the project installed."""

import sys
from pathlib import Path

import nox

TOP = Path(__file__).parent
sys.path.insert(0, str(TOP / "bisect"))

from matrix_bisect.nox import add_sessions  # noqa: E402

nox.options.default_venv_backend = "venv"
add_sessions()


@nox.session(default=False)
def tests(session):
    """The ordinary tests, which need no public index."""
    session.install("-e", ".[test]")
    session.run("pytest", "-n", "auto", *session.posargs)


@nox.session(default=False)
def acceptance(session):
    """Real regressions in real packages. Add `-- -m "acceptance and not slow"` for the quick ones."""
    session.install("-e", ".[test]")
    session.run("pytest", "-m", "acceptance", *session.posargs)


@nox.session(default=False, venv_backend="none")
def slurm(session):
    """The tests on a real Slurm, in namespaces of its own. It needs root, and uses the environment that nox is in."""
    pytest = (sys.executable, "-m", "pytest", "-q", "-n", "3", "-m", "slurm")  # they mostly wait for the scheduler
    session.run("tests/sealed", *pytest, "tests/executors/test_slurm.py", *session.posargs)


@nox.session(default=False)
def images(session):
    """Real container images. They need bubblewrap, skopeo, umoci, docker-registry and BusyBox."""
    session.install("-e", ".[test]")
    session.run("pytest", "-n", "2", "-m", "images", *session.posargs)


@nox.session(default=False)
def lint(session):
    """ruff, mypy and import-linter."""
    session.install("-e", ".[lint]")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy")
    session.run("lint-imports")
