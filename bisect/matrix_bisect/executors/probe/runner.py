"""The one path from a probe to its outcome, on the machine that runs it."""

from __future__ import annotations

import errno
import os
import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.indexes.locations import locate_index
from matrix_bisect.envs.jobs import Job
from matrix_bisect.envs.venv import bytecode
from matrix_bisect.envs.venv.pythons import find_python
from matrix_bisect.executors.devices import mask_variables, responds
from matrix_bisect.model.hardware import Device
from matrix_bisect.model.probe import FAILURES, Outcome, Point, Probe
from matrix_bisect.model.reason import Reason
from matrix_bisect.model.recipe import Command, Recipe
from matrix_bisect.support import process
from matrix_bisect.support.errors import BisectError
from matrix_bisect.support.process import Cancelled
from matrix_bisect.support.secrets import redact

from .attempts import Attempts
from .planner import Plan
from .stage import EnvironmentPreparer, Stage

_DEVICE_TROUBLE = ("cuda", "xpu", "gpu", "device", "level_zero", "sycl", "cudnn", "nccl")


class DeviceDied(Exception):
    """The outcome is the device's doing, so the probe must run elsewhere."""

    def __init__(self, devices: Sequence[Device]) -> None:
        self.devices = devices


def missing_software(recipe: Recipe) -> list[str]:
    """The Python and the indexes that this machine lacks. Nothing is downloaded to find out."""
    wanted, problems = recipe.wanted, []
    checks: list[Callable[[], object]] = [partial(find_python, wanted.python, wanted.base_env)]
    checks += [partial(locate_index, index) for index in dict.fromkeys(wanted.ties.values())]
    for check in checks if recipe.packages else []:
        try:
            check()
        except SetupFailed as failure:
            problems.append(failure.reason)
    return problems


class Runner:
    def __init__(self, health_check: Command = ()) -> None:
        self.preparer = EnvironmentPreparer()
        self.health_check = health_check
        self._copy = False  # a test has written through a hard link, so stop sharing files

    def close(self) -> None:
        self.preparer.close()

    def run(self, probe: Probe, job: Job, held: Sequence[Device], visible: Sequence[Device]) -> Outcome:
        """It raises only `DeviceDied`: every other trouble is an outcome."""
        started, point = time.monotonic(), Point()
        hardware = tuple(dict.fromkeys(device.model for device in held or visible))
        try:
            job.log.parent.mkdir(parents=True, exist_ok=True)
            while True:
                try:
                    with self.preparer.plan(probe, hardware, job) as plan:
                        point = plan.point
                        outcome = replace(self._follow(probe, plan, job, held), chosen=plan.chosen)
                    break
                except SetupFailed as failure:
                    if not self.preparer.planner.memory.leave_out(failure):
                        raise
        except SetupFailed as failure:
            outcome = Outcome(failure.kind, failure.reason, point, package=failure.package, code=failure.code)
        except Cancelled:
            outcome = Outcome("cancelled", point=point)
        except OSError as error:
            full = "the disk is full: " if error.errno in (errno.ENOSPC, errno.EDQUOT) else ""
            outcome = Outcome("infra", f"{full}{error}", point)
        except BisectError as error:
            outcome = Outcome("infra", str(error), point)
        return replace(
            outcome,
            reason=redact(outcome.reason),
            build_seconds=max(0.0, time.monotonic() - started - outcome.seconds),
            log=str(job.log) if job.log.exists() else None,
        )

    def _follow(self, probe: Probe, plan: Plan, job: Job, held: Sequence[Device]) -> Outcome:
        """Go as far as the probe asks."""
        if probe.stage in ("build-tools", "resolve") or plan.point.key in probe.known_points:
            notes = plan.resolution.notes if plan.resolution else ()  # a resolution has notes only about dates
            return Outcome(
                "pass", point=plan.point, notes=notes, code=Reason.NO_UPLOAD_TIMES if notes else Reason.OTHER
            )
        return self._perform(probe, plan, job, held)

    def _perform(self, probe: Probe, plan: Plan, job: Job, held: Sequence[Device]) -> Outcome:
        with self.preparer.stage(probe, plan, job, private=self._copy) as stage:
            environment = stage.environment
            if probe.stage == "install":
                packages = {name: m.package for name, m in environment.members.items()} if environment else {}
                return Outcome("pass", point=stage.point, notes=stage.notes, packages=packages)
            cold = bool(environment and environment.members and bytecode.is_cold(environment))
            if environment and cold:
                bytecode.borrow(environment)
            job.control.report("running")
            stage = replace(stage, variables={**stage.variables, **mask_variables(held)})
            outcome = replace(Attempts(probe, stage, job).run(), point=stage.point, notes=stage.notes, cold=cold)
            outcome = replace(outcome, shortcuts=stage.shortcuts)
            if environment and cold and stage.lease:
                bytecode.lend(environment)
            self._check_machine(outcome, stage, job, held)
            damage = stage.lease and stage.lease.damage()
        if not damage:
            return outcome
        note = f"the environment was changed while the command ran ({', '.join(damage.paths[:3])})"
        if not damage.shared:
            return replace(outcome, notes=(*outcome.notes, f"{note}, so it will not be used again"))
        # The file is linked into other environments too, and the writer may have been a probe in one of them.
        self._copy = True
        again = self._perform(probe, plan, job, held)
        return replace(again, notes=(*again.notes, f"{note}; from then on each probe got a copy of its own"))

    def _check_machine(self, outcome: Outcome, stage: Stage, job: Job, held: Sequence[Device]) -> None:
        """A failure that the machine caused must not count against the code."""
        if outcome.kind not in FAILURES:
            return
        texts = " ".join(found.text for found in outcome.signatures).lower()
        if "no space left on device" in texts or "disk quota exceeded" in texts or _is_full(stage.cwd, job.log):
            raise SetupFailed("infra", f"the disk is full ({outcome.reason})")
        if stage.environment and not (stage.environment.prefix / "pyvenv.cfg").exists():
            raise SetupFailed("infra", "the environment was deleted while the command ran")
        suspect = any(found.kind != "fail" for found in outcome.signatures) or any(w in texts for w in _DEVICE_TROUBLE)
        if suspect and (dead := [device for device in held if not self._is_healthy(device, stage, job)]):
            raise DeviceDied(dead)

    def _is_healthy(self, device: Device, stage: Stage, job: Job) -> bool:
        if not self.health_check:
            return responds(device)
        variables = {**stage.variables, **mask_variables([device])}
        ended = process.run(self.health_check, cwd=stage.cwd, env=variables, log=job.log, cap=120, control=job.control)
        if ended.unstarted:
            raise SetupFailed("infra", f"the health check could not be started: {ended.unstarted}")
        return ended.returncode == 0


def _is_full(cwd: Path, log: Path) -> bool:
    folders = [cwd, log.parent, Path(os.environ.get("TMPDIR") or "/tmp")]
    usable = [folder for folder in folders if os.access(folder, os.W_OK)]
    return any(0 <= usage.free < 64 << 10 < usage.total for usage in map(shutil.disk_usage, usable))
