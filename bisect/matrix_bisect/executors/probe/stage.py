"""A point that is ready for its command."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.images.container import Container
from matrix_bisect.envs.venv.cache import Lease
from matrix_bisect.envs.venv.environment import Environment
from matrix_bisect.model.probe import Point, Shortcut

_PYTHON_OR_PYTEST = re.compile(r"python[\d.]*|py\.?test")


@dataclass(frozen=True)
class Stage:
    """Where a probe's commands run, and with which variables."""

    cwd: Path
    variables: dict[str, str]
    point: Point
    environment: Environment | None = None  # None for the environment on PATH
    lease: Lease | None = None  # None where the environment is not shared
    guarded: bool = False  # it has packages under test, which no other copy may stand in for
    notes: tuple[str, ...] = ()
    shortcuts: tuple[Shortcut, ...] = ()
    caches: Path | None = None  # the folder that holds the point's compile caches
    container: Container | None = None  # every command runs in this

    @contextlib.contextmanager
    def entered(self, command: Sequence[str]) -> Iterator[tuple[Sequence[str], dict[str, str]]]:
        """Lend the words and the variables with which to start a command here, on the user's terminal."""
        variables = {**self.variables, "PWD": str(self.cwd)}
        if not self.container:
            yield command, variables
            return
        with self.container.entered(command, self.cwd, variables) as words:
            yield words, dict(os.environ)


def check_interpreter(program: str, stage: Stage) -> None:
    """Raise SetupFailed if a program is another Python than the point's. It would silently test something else."""
    if not stage.guarded or not stage.environment:
        return
    if stage.container:  # its PATH cannot be searched from here; a pytest is checked once it has run
        found = program if os.path.isabs(program) else None
    else:
        found = shutil.which(program, path=stage.variables.get("PATH"))
    if not found or not _PYTHON_OR_PYTEST.fullmatch(Path(found).name):
        return
    is_a_wrapper_of_the_project = not os.path.isabs(found) and "bin" not in found
    if not Path(found).is_relative_to(stage.environment.prefix) and not is_a_wrapper_of_the_project:
        raise SetupFailed("unbuildable", foreign_python(found))


def foreign_python(what: str) -> str:
    """Return the error for a Python or a test runner that is not the point's."""
    return (
        f"{what} belongs to another environment, so it would not see the versions under test; "
        "call `python` or `pytest` by that name, and install pytest with the point (--with pytest)"
    )
