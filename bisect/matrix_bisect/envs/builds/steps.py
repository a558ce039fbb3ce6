"""Runs the commands of the user's that prepare a point: a build, or a step of its setup."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.images.container import Container, runner_for
from matrix_bisect.envs.jobs import Job
from matrix_bisect.envs.venv.environment import Environment
from matrix_bisect.failures import signature
from matrix_bisect.model.reason import Reason
from matrix_bisect.model.recipe import Command
from matrix_bisect.support.text import read_tail
from matrix_bisect.support.units import format_duration


def places(environment: Environment, checkout: Path, work: Path) -> dict[str, str]:
    """Return what the placeholders in a command, such as {checkout}, stand for."""
    return {
        "env": str(environment.prefix),
        "site-packages": str(environment.site_packages),
        "checkout": str(checkout),
        "work": str(work),
    }


def run_step(
    what: str,
    command: Command,
    cwd: Path,
    variables: Mapping[str, str],
    cap: float,
    job: Job,
    container: Container | None = None,
) -> None:
    """Run a command, which messages call `what`. If it fails, raise SetupFailed: the point is unbuildable."""
    ended = runner_for(container)(command, cwd=cwd, env=variables, log=job.log, cap=cap, control=job.control)
    if ended.unstarted:
        raise SetupFailed("unbuildable", f"{what} could not start: {ended.unstarted}")
    if ended.returncode is None:
        raise SetupFailed("unbuildable", f"{what} ran past {format_duration(cap)}", code=Reason.TIMED_OUT)
    if ended.returncode == 0:
        return
    output = read_tail(job.log)
    if "No space left on device" in output:
        raise SetupFailed("infra", f"{what} failed: the disk is full")
    failure = signature.of_output(ended.returncode, ended.stderr, output)
    raise SetupFailed("unbuildable", f"{what} failed: {failure.text}")


def was_cut_short(failure: SetupFailed) -> bool:
    """Return whether a build was stopped, and did not fail by itself."""
    return failure.code is Reason.TIMED_OUT or failure.kind == "infra"


@contextlib.contextmanager
def marked_as_building(marker: Path) -> Iterator[None]:
    """Keep a marker while a build runs. It stays if the build was cut short, and may have left half a file."""
    marker.touch()
    try:
        yield
    except SetupFailed as failure:
        if not was_cut_short(failure):
            marker.unlink()
        raise
    marker.unlink()
