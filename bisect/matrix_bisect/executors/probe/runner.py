"""Takes a probe through its steps, and turns whatever happens into an outcome."""

from __future__ import annotations

import errno
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.images.runtimes.protocol import find_runtime
from matrix_bisect.envs.indexes.locations import locate_index
from matrix_bisect.envs.indexes.releases import Release
from matrix_bisect.envs.jobs import Job
from matrix_bisect.envs.venv import bytecode
from matrix_bisect.envs.venv.pythons import find_python
from matrix_bisect.executors.devices.masks import mask_variables
from matrix_bisect.model.hardware import Device
from matrix_bisect.model.probe import Outcome, Point, Probe
from matrix_bisect.model.reason import Reason
from matrix_bisect.model.recipe import Command, Packages, Recipe
from matrix_bisect.support.errors import BisectError
from matrix_bisect.support.process import Cancelled
from matrix_bisect.support.secrets import redact

from .health import check_machine
from .images import base_of, contents_of
from .planner import Plan
from .preparer import EnvironmentPreparer
from .recording import run_and_record
from .stage import Stage

_MOST_PATHS_SHOWN = 3


def missing_software(recipe: Recipe) -> list[str]:
    """Say which Python and indexes this machine lacks for a recipe. Nothing is downloaded to find out."""
    wanted = recipe.packages
    if wanted is None:
        return []
    lookups: list[Callable[[], object]] = [partial(find_python, wanted.python, wanted.base_env)]
    if wanted.image:  # which brings its own Python
        lookups = [partial(find_runtime, wanted.image.runtime)]
    lookups += [partial(locate_index, index) for index in dict.fromkeys(wanted.ties.values())]
    problems = []
    for look_up in lookups:
        try:
            look_up()
        except SetupFailed as failure:
            problems.append(failure.reason)
    return problems


class ProbeRunner:
    """Runs probes on the machine that it is on. Every executor has one on each of its machines."""

    def __init__(self, health_check: Command = ()) -> None:
        self._preparer = EnvironmentPreparer()
        self._memory = self._preparer.planner.memory
        self._health_check = health_check
        self._must_copy_files = False  # a test has written through a hard link

    def close(self) -> None:
        """Remove what was kept for later probes."""
        self._preparer.close()

    def releases(self, package: str, wanted: Packages) -> list[Release]:
        """Return a package's releases, as this machine's indexes list them."""
        return self._memory.resolver.releases(package, wanted)

    def run(self, probe: Probe, job: Job, held: Sequence[Device], visible: Sequence[Device]) -> Outcome:
        """
        Run a probe on the devices in `held`. If it holds none, it may use any in `visible`.

        This raises only `DeviceDied`. Every other trouble is an outcome.
        """
        started = time.monotonic()
        hardware = tuple(dict.fromkeys(device.model for device in held or visible))
        point = Point()  # as far as it is known
        outcome = None
        while outcome is None:
            try:
                job.log.parent.mkdir(parents=True, exist_ok=True)
                with self._preparer.plan(probe, hardware, job) as plan:
                    point = plan.point
                    outcome = replace(self._carry_out(probe, plan, job, held), chosen=plan.chosen)
            except SetupFailed as failure:
                if not self._memory.leave_out(failure):
                    outcome = Outcome(failure.kind, failure.reason, point, package=failure.package, code=failure.code)
            except Cancelled:
                outcome = Outcome("cancelled", point=point)
            except (OSError, BisectError) as error:
                outcome = Outcome("infra", describe_fault(error), point)
        return replace(
            outcome,
            reason=redact(outcome.reason),
            build_seconds=max(0.0, time.monotonic() - started - outcome.seconds),
            log=str(job.log) if job.log.exists() else None,
        )

    def run_on_stage(self, probe: Probe, plan: Plan, stage: Stage, job: Job, held: Sequence[Device]) -> Outcome:
        """Run the commands of a probe that is prepared. A subclass may send this one step to another machine."""
        return run_and_check(probe, stage, job, held, self._health_check)

    def _carry_out(self, probe: Probe, plan: Plan, job: Job, held: Sequence[Device]) -> Outcome:
        """Go as far as the probe asks."""
        if probe.stage in ("build-tools", "resolve") or plan.point.key in probe.known_points:
            return _resolved(plan)
        with self._preparer.stage(probe, plan, job, private=self._must_copy_files) as stage:
            if probe.stage == "install":
                return _installed(stage)
            outcome = self.run_on_stage(probe, plan, stage, job, held)
            damage = stage.lease.damage() if stage.lease else None
        if not damage:
            return outcome

        note = f"the environment was changed while the command ran ({', '.join(damage.paths[:_MOST_PATHS_SHOWN])})"
        if not damage.shared:
            return replace(outcome, notes=(*outcome.notes, f"{note}, so it will not be used again"))
        # The file is linked into other environments too, and the writer may have been a probe in one of them.
        self._must_copy_files = True
        again = self._carry_out(probe, plan, job, held)
        return replace(again, notes=(*again.notes, f"{note}; from then on each probe got a copy of its own"))


def _resolved(plan: Plan) -> Outcome:
    if plan.resolution and plan.resolution.notes:  # a resolution has notes only about dates
        return Outcome("pass", point=plan.point, notes=plan.resolution.notes, code=Reason.NO_UPLOAD_TIMES)
    return Outcome("pass", point=plan.point)


def _installed(stage: Stage) -> Outcome:
    members = stage.environment.members if stage.environment else {}
    packages = {name: member.package for name, member in members.items()}
    outcome = Outcome("pass", point=stage.point, notes=stage.notes, packages=packages)
    if not stage.container:
        return outcome
    if base := base_of(stage.container):
        packages = {name: found.describe(base.python.markers) for name, found in base.installed.items()} | packages
    return replace(outcome, packages=packages, contents=contents_of(stage.container))


def run_and_check(probe: Probe, stage: Stage, job: Job, held: Sequence[Device], health_check: Command) -> Outcome:
    """Run a probe's commands on these devices. Raise SetupFailed or DeviceDied if the machine made them fail."""
    stage = replace(stage, variables=stage.variables | mask_variables(held))
    outcome = _run_commands(probe, stage, job)
    check_machine(outcome, stage, job, held, health_check)
    return outcome


def _run_commands(probe: Probe, stage: Stage, job: Job) -> Outcome:
    """Run the probe's commands. A new environment borrows bytecode from older ones first, and lends its own after."""
    environment = stage.environment
    is_cold = bool(environment and environment.members and bytecode.is_cold(environment))
    if environment and is_cold:
        bytecode.borrow(environment)
    outcome = run_and_record(probe, stage, job)
    if environment and is_cold and stage.lease:
        bytecode.lend(environment)
    shortcuts = stage.shortcuts + outcome.shortcuts
    notes = (*stage.notes, *outcome.notes)
    return replace(outcome, point=stage.point, notes=notes, cold=is_cold, shortcuts=shortcuts)


def describe_fault(error: Exception) -> str:
    """Return the reason of the "infra" outcome that an error leads to."""
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"the disk is full: {error}"
    return str(error)
