"""What a container runtime must do for us. `apptainer.py` is the smallest."""

from __future__ import annotations

import contextlib
import pkgutil
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Protocol

from matrix_bisect.config.options import RUNTIMES
from matrix_bisect.config.references import Reference
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.jobs import Job
from matrix_bisect.model.recipe import Command

INSIDE = Path(__file__).parents[1] / "inside"  # the scripts that run in containers


@dataclass(frozen=True)
class Mount:
    """A file or a folder of this machine, which a container sees under the same path."""

    path: str
    writable: bool = True

    @property
    def as_option(self) -> str:
        """`PATH:PATH:MODE`, which is how most runtimes take it."""
        if ":" in self.path or "," in self.path:
            raise SetupFailed("unavailable", f"{self.path} cannot be mounted, as its path has a colon or a comma")
        return f"{self.path}:{self.path}:{'rw' if self.writable else 'ro'}"


@dataclass(frozen=True)
class Start:
    """One container to start."""

    image: str  # as `Runtime.pull` returned it
    folder: Path  # ours, for this container alone
    command: Command  # takes the place of the image's own entry point
    mounts: Sequence[Mount]
    interactive: bool  # it reads our standard input

    @property
    def name(self) -> str:
        """No other container has this name."""
        return self.folder.name


class Runtime(Protocol):
    """A program that starts containers. Derive from this class."""

    name: ClassVar[str]
    programs: ClassVar[tuple[str, ...]]  # it needs all of these on PATH

    def lack(self) -> str | None:
        """Say why it cannot be used on this machine, if it cannot."""
        missing = [program for program in self.programs if not shutil.which(program)]
        return f"{' and '.join(missing)} not on PATH" if missing else None

    def pin(self, reference: Reference, job: Job) -> str | None:
        """Return the digest of a tag, if it has a way of its own to find that."""
        return None

    def stored_tags(self, reference: Reference) -> list[str]:
        """Return the tags of an image's repository that it has on this machine, if it keeps images by tag."""
        return []

    def pull(self, pinned: Reference, folder: Path, job: Job) -> str:
        """Get an image unless it is here already, and return its name for `Start`. Its files may go in `folder`."""

    def command(self, start: Start) -> list[str]:
        """Return a command that runs a container to its end, with the image's variables and this machine's GPUs."""

    def library_folder(self) -> str | None:
        """Return a folder inside the container that must be added to LD_LIBRARY_PATH."""
        return None

    def remove(self, name: str) -> None:
        """Remove what may be left of a container whose command was killed."""


def find_runtime(name: str | None) -> Runtime:
    """Return the runtime of this name, or else the first that this machine has. Raise SetupFailed if there is none."""
    lacks = []
    for candidate in [name] if name else RUNTIMES:
        runtime: Runtime = pkgutil.resolve_name(RUNTIMES[candidate])()
        lack = runtime.lack()
        if not lack:
            return runtime
        lacks.append(f"{candidate}: {lack}")
    raise SetupFailed("unavailable", f"needs a container runtime ({'; '.join(lacks)})")


def first_usable_runtime(names: Sequence[str]) -> str | None:
    """Return the first of these that this machine has. If it has none, return the first, which will say why not."""
    for name in names:
        with contextlib.suppress(SetupFailed):
            return find_runtime(name).name
    return names[0] if names else None


def runtimes_on_path() -> list[str]:
    """Return the names of the runtimes whose programs are installed. None of them is started."""
    return [name for name, path in RUNTIMES.items() if all(map(shutil.which, pkgutil.resolve_name(path).programs))]
