"""What workflows know of the place where probes run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from matrix_bisect.config.options import Options
from matrix_bisect.envs.indexes.releases import Release
from matrix_bisect.envs.jobs import Job
from matrix_bisect.model.probe import Outcome, Probe
from matrix_bisect.model.recipe import Recipe


class Executor(Protocol):
    slots: int

    def run(self, probe: Probe, job: Job) -> Outcome:
        """Blocks until the outcome is known. It is called from up to `slots` threads at once."""

    def prepare(self, probes: Sequence[Probe]) -> None:
        """These will probably be wanted next. It returns at once."""

    def lack(self, recipe: Recipe) -> str | None:
        """What would have to be there for this to run, found without any download."""

    def releases(self, package: str, recipe: Recipe) -> list[Release]:
        """As seen from a machine that could run the recipe."""

    def close(self) -> None: ...


def make_executor(options: Options, mark: str) -> Executor:
    if options.executor == "ray":
        from .ray import RayExecutor

        return RayExecutor(options, mark)
    from .local import LocalExecutor

    return LocalExecutor(options, mark)
