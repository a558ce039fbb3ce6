"""Runs probes on this machine. `protocol.py` says what each public method is for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from matrix_bisect.config.options import Options
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.indexes.releases import Release
from matrix_bisect.envs.jobs import Job
from matrix_bisect.model.probe import Outcome, Probe
from matrix_bisect.model.recipe import Recipe
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.process import Cancelled

from .devices.demand import Demand
from .devices.detection import detect
from .devices.masks import parse_devices
from .devices.pool import DevicePool
from .probe.background import BackgroundInstaller
from .probe.health import DeviceDied, describe_retirement, health_check_of
from .probe.runner import ProbeRunner, missing_software


class LocalExecutor:
    """Gives each probe the devices that it needs, and runs it here."""

    shares_files = True
    outlives_us = False
    runtimes = ()

    def __init__(self, options: Options, run_id: str) -> None:
        devices = detect()
        if options.devices:
            devices = parse_devices(options.devices, devices)
        per_probe = options.devices_per_probe
        if per_probe and per_probe > len(devices):
            raise UsageError(f"--devices-per-probe {per_probe} is more than the {len(devices)} devices to be had")

        self._per_probe = per_probe
        self._slotted = bool(options.devices and devices)
        self._pool = DevicePool(devices)
        self._runner = ProbeRunner(health_check_of(options))
        self._background = BackgroundInstaller(self._runner, run_id)
        default_slots = len(devices) // (per_probe or 1) if self._slotted else 1
        self.slots = options.jobs or default_slots

    def run(self, probe: Probe, job: Job) -> Outcome:
        self._background.make_way(probe)
        demand = self._demand(probe.recipe if probe.stage == "run" else Recipe())
        notes: list[str] = []
        try:
            while True:
                with self._pool.hold(demand, job.control.check) as held:
                    try:
                        outcome = self._runner.run(probe, job, held, self._pool.devices)
                        return replace(outcome, notes=(*outcome.notes, *notes))
                    except DeviceDied as died:
                        self._pool.retired.update(died.devices)
                        notes.append(describe_retirement(died.devices))
        except SetupFailed as failure:
            return Outcome(failure.kind, failure.reason, notes=tuple(notes))
        except Cancelled:
            return Outcome("cancelled")

    def prepare(self, probes: Sequence[Probe]) -> None:
        self._background.want(probes)

    def lack(self, recipe: Recipe) -> str | None:
        problems = [self._pool.lack(self._demand(recipe)), *missing_software(recipe)]
        return "; ".join(filter(None, problems)) or None

    def releases(self, package: str, recipe: Recipe) -> list[Release]:
        return self._runner.releases(package, recipe.wanted)

    def close(self) -> None:
        self._background.close()
        self._runner.close()

    def _demand(self, recipe: Recipe) -> Demand:
        demand = Demand.of(recipe, self._per_probe, slotted=self._slotted)
        number_was_given = recipe.devices or self._per_probe or self._slotted
        if recipe.requires and not number_was_given:
            return replace(demand, takes_all=True)  # as the command would if the user ran it
        return demand
