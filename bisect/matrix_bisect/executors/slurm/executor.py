"""Runs each probe as a Slurm job. `executors/protocol.py` says what each public method is for."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Sequence
from dataclasses import replace

from matrix_bisect.config.options import Options
from matrix_bisect.envs.indexes.releases import Release
from matrix_bisect.envs.jobs import Job
from matrix_bisect.executors.devices.demand import Demand
from matrix_bisect.executors.probe.background import BackgroundInstaller
from matrix_bisect.executors.probe.health import health_check_of
from matrix_bisect.executors.probe.runner import missing_software
from matrix_bisect.model.probe import Outcome, Probe
from matrix_bisect.model.recipe import Recipe
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.process import Cancelled
from matrix_bisect.support.secrets import redact

from . import commands
from .cards import parse_declarations
from .cluster import SINFO, Cluster
from .commands import SlurmFailed
from .flags import Flags
from .folder import JobFolder
from .nodes import Nodes
from .runner import Dispatch, JobLost, SlurmRunner

_DEFAULT_SLOTS = 4
_MOST_LOSSES = 3  # a probe that takes down every node it touches must not get them all


class SlurmExecutor:
    """Keeps up to `slots` jobs in Slurm's queue, and runs a probe again if its job is lost."""

    shares_files = True
    outlives_us = True
    # These keep an image in BISECT_CACHE, where the nodes see it. Docker and Podman would keep it on this machine.
    runtimes = ("pyxis", "apptainer", "bwrap")

    def __init__(self, options: Options, run_id: str) -> None:
        if options.devices not in (None, "auto"):
            raise UsageError(f"--devices {options.devices}: Slurm chooses the devices; write --devices auto")
        self._flags = Flags.of(options)
        declared = parse_declarations(options.slurm_gpu)
        if not shutil.which("sbatch"):
            raise UsageError("--executor slurm needs sbatch on PATH: run this on a login node of the cluster")
        self._cluster = Cluster(commands.call(*SINFO), self._flags.partitions, declared)

        self.slots = options.jobs or _DEFAULT_SLOTS
        self._options = options
        self._run_id = run_id
        self._nodes = Nodes()
        self._runner = SlurmRunner(run_id, health_check_of(options))
        self._background = BackgroundInstaller(self._runner, run_id)

    def run(self, probe: Probe, job: Job) -> Outcome:
        self._background.make_way(probe)
        demand = self._demand(probe.recipe)
        if probe.stage == "run" and (lack := self._cluster.lack(demand)):
            return Outcome("unavailable", lack)
        notes: list[str] = []
        for losses in range(_MOST_LOSSES):
            dispatch = self._dispatch(probe, demand)
            dispatch.needs_a_new_job = losses > 0  # a spare one has used up some of its time limit
            try:
                outcome = self._pick_up(job, dispatch) or self._run_anew(probe, job, dispatch)
            except Cancelled:
                return Outcome("cancelled")
            except JobLost as loss:
                why = loss.lost.why
                notes.append(f"the Slurm job {loss.id} was lost ({why}); its probe was run again")
                notes += self._nodes.learn_of_loss(demand, dispatch.node, loss.lost)
                with contextlib.suppress(OSError):
                    os.truncate(job.log, 0)  # what the cut-off run printed must not be judged
                continue
            outcome = self._nodes.complete(outcome, probe, demand, dispatch.node)
            return replace(outcome, notes=(*outcome.notes, *notes))
        return Outcome("infra", f"this probe lost its Slurm job {_MOST_LOSSES} times: {why}")

    def prepare(self, probes: Sequence[Probe]) -> None:
        self._background.want(probes)

    def lack(self, recipe: Recipe) -> str | None:
        problems = [self._cluster.lack(self._demand(recipe)), *missing_software(recipe)]
        return "; ".join(filter(None, problems)) or None

    def releases(self, package: str, recipe: Recipe) -> list[Release]:
        return self._runner.releases(package, recipe.wanted)

    def close(self) -> None:
        self._background.close()
        # These are jobs of a killed run that were not wanted again, and any that did not stop when they were told to.
        left = JobFolder.of_run(self._run_id)
        with contextlib.suppress(SlurmFailed):
            commands.cancel([folder.id for folder in left if folder.id and not folder.is_spare])
        for folder in left:
            folder.remove()
        self._runner.close()

    def _demand(self, recipe: Recipe) -> Demand:
        return Demand.of(recipe, self._options.devices_per_probe, slotted=bool(self._options.devices))

    def _dispatch(self, probe: Probe, demand: Demand) -> Dispatch:
        placement = self._cluster.place(demand)
        if placement is None:  # the probe is only resolved or installed, which needs no job
            return Dispatch(demand, cards=[], flags=[])
        node = self._nodes.for_timing(demand) if probe.timed else ""
        flags = self._flags.for_job(probe, placement, node=node, avoid=self._nodes.faulty.copy())
        return Dispatch(demand, placement.gpu.cards(placement.gpus), flags)

    def _pick_up(self, job: Job, dispatch: Dispatch) -> Outcome | None:
        """Return the outcome of the job that a killed run left for this log, if it left one."""
        for folder in JobFolder.of_run(self._run_id, job.log):
            if not folder.id or not job.log.exists():
                folder.remove()
                continue
            outcome = self._runner.follow(folder, job, dispatch, is_picked_up=True)
            return replace(outcome, reason=redact(outcome.reason), log=str(job.log))
        return None

    def _run_anew(self, probe: Probe, job: Job, dispatch: Dispatch) -> Outcome:
        known_points = self._nodes.as_planned_here(probe.known_points, dispatch.demand)
        return self._runner.run_as_job(replace(probe, known_points=known_points), job, dispatch)
