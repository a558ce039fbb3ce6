"""What the rest of the program knows of the place where probes run."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Sequence
from typing import ClassVar, Protocol

from matrix_bisect.config.options import EXECUTORS, Options
from matrix_bisect.envs.indexes.releases import Release
from matrix_bisect.envs.jobs import Job
from matrix_bisect.model.probe import Outcome, Probe
from matrix_bisect.model.recipe import Recipe


class Executor(Protocol):
    """
    A place where probes run. Each is listed in `config.options.EXECUTORS`, and made as `Class(options, run_id)`.

    The scheduler does the queueing, reuse and storing, so an executor only has to run one probe when it is asked.
    """

    shares_files: ClassVar[bool]  # whether a path on this machine means the same to its probes
    outlives_us: ClassVar[bool]  # whether its probes go on when this process is killed
    runtimes: ClassVar[tuple[str, ...]]  # those that may run an image unasked; with none, each machine chooses
    slots: int  # how many probes it can run at once

    def run(self, probe: Probe, job: Job) -> Outcome:
        """
        Run a probe to its end, and write its output to `job.log`. Up to `slots` threads call this at once.

        Trouble is an outcome and no exception: "infra" for a fault of the machine, and "cancelled" once
        `job.control` says to stop. If `probe.timed`, nothing else should run on its machine meanwhile.

        Where probes outlive us, a resumed run passes the same `job.log` again, and the probe is then picked up.
        """

    def prepare(self, probes: Sequence[Probe]) -> None:
        """Get ready for probes that will probably be next. This returns at once, and may do nothing."""

    def lack(self, recipe: Recipe) -> str | None:
        """Say what hardware or software is missing for a recipe, if any is. Nothing is downloaded to find out."""

    def releases(self, package: str, recipe: Recipe) -> list[Release]:
        """Return a package's releases, as a machine that could run the recipe sees them."""

    def close(self) -> None:
        """Stop all work, and give back whatever is held."""


def executor_class(options: Options) -> type[Executor]:
    """Import the class of the executor that `--executor` names. Nothing is started."""
    found: type[Executor] = pkgutil.resolve_name(EXECUTORS[options.executor])
    return found


def make_executor(options: Options, run_id: str) -> Executor:
    """Start the executor that `--executor` names."""
    start: Callable[..., Executor] = executor_class(options)
    return start(options, run_id)
