"""Runs probes on this machine."""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from matrix_bisect.config.command_lines import parse_command
from matrix_bisect.config.options import Options
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.indexes.releases import Release
from matrix_bisect.envs.jobs import Job
from matrix_bisect.envs.project.folders import project_folder
from matrix_bisect.model.hardware import Device
from matrix_bisect.model.probe import Outcome, Probe
from matrix_bisect.model.recipe import Recipe, Source
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.process import Cancelled, Control
from matrix_bisect.support.serial import digest

from .devices import DevicePool, detect, parse_devices
from .probe.runner import DeviceDied, Runner, missing_software


def retirement(devices: Sequence[Device]) -> str:
    names = ", ".join(f"{device.kind}:{device.id}" for device in devices)
    return f"{names} failed its health check and was retired; its probe was run again elsewhere"


class LocalExecutor:
    def __init__(self, options: Options, mark: str) -> None:
        present = detect()
        devices = parse_devices(options.devices, present) if options.devices else present
        slotted = bool(options.devices and devices)
        per_probe = options.devices_per_probe
        if per_probe and per_probe > len(devices):
            raise UsageError(f"--devices-per-probe {per_probe} is more than the {len(devices)} devices to be had")
        self.pool = DevicePool(devices, slots=slotted, per_probe=per_probe)
        self.slots = options.jobs or (len(devices) // (per_probe or 1) if slotted else 1)
        self.runner = Runner(parse_command(options.health_check) if options.health_check else ())
        self._ahead = Ahead(self.runner, mark)

    def run(self, probe: Probe, job: Job) -> Outcome:
        notes: list[str] = []
        self._ahead.make_way(probe)
        while True:
            needs = probe.recipe if probe.stage == "run" else Recipe()
            try:
                with self.pool.hold(needs, job.control.check) as held:
                    try:
                        outcome = self.runner.run(probe, job, held, self.pool.devices)
                        return replace(outcome, notes=(*outcome.notes, *notes))
                    except DeviceDied as died:
                        self.pool.retired.update(died.devices)
                        notes.append(retirement(died.devices))
            except SetupFailed as failure:
                return Outcome(failure.kind, failure.reason, notes=tuple(notes))
            except Cancelled:
                return Outcome("cancelled")

    def prepare(self, probes: Sequence[Probe]) -> None:
        self._ahead.want(probes)

    def lack(self, recipe: Recipe) -> str | None:
        return "; ".join(filter(None, [self.pool.lack(recipe), *missing_software(recipe)])) or None

    def releases(self, package: str, recipe: Recipe) -> list[Release]:
        return self.runner.preparer.resolver.releases(package, recipe.wanted)

    def close(self) -> None:
        self._ahead.close()
        self.runner.close()


class Ahead:
    """Builds environments in the background, one at a time, while a test runs."""

    def __init__(self, runner: Runner, mark: str) -> None:
        self._runner, self._mark = runner, mark
        self._queue: list[Probe] = []
        self._done: set[str] = set()
        self._current: tuple[str, Control] | None = None
        self._is_certain = False
        self._thread: threading.Thread | None = None
        self._lock = threading.Lock()

    def want(self, probes: Sequence[Probe]) -> None:
        with self._lock:
            self._queue = [probe for probe in probes if _worth_it(probe.recipe)]
            if self._queue and self._thread is None:
                self._thread = threading.Thread(target=self._work, daemon=True)
                self._thread.start()

    def make_way(self, probe: Probe) -> None:
        """A real probe starts, so a guess that is not this very one must not compete with it."""
        with self._lock:
            self._done.add(_key(probe))
            self._queue = []
            if self._current and self._current[0] != _key(probe) and not self._is_certain:
                self._current[1].cancelled.set()

    def _work(self) -> None:
        while True:
            with self._lock:
                self._queue = [probe for probe in self._queue if _key(probe) not in self._done]
                if not self._queue:
                    self._thread = self._current = None
                    return
                probe, control = self._queue.pop(0), Control(self._mark)
                self._current = _key(probe), control
                # A project is really built only for an end or for a proof. That is no guess, so it is finished.
                self._is_certain = "copied-sources" in probe.avoid and bool(probe.recipe.project)
                if self._is_certain:
                    self._done.add(_key(probe))
            self._runner.run(replace(probe, stage="install", known_points=()), Job(Path(os.devnull), control), (), ())

    def close(self) -> None:
        with self._lock:
            self._queue, thread = [], self._thread
            if self._current:
                self._current[1].cancelled.set()
        if thread:
            thread.join()


def _key(probe: Probe) -> str:
    return digest(probe.recipe, "copied-sources" in probe.avoid)


def _worth_it(recipe: Recipe) -> bool:
    """A compiled build would take the test's cores, and a second checkout would lose its increments."""
    sources = [source for source in (recipe.project, recipe.dependency) if source]
    if any(source.build for source in sources):
        return False
    return any(map(_installs, sources)) if sources else bool(recipe.wanted.requirements)


def _installs(source: Source) -> bool:
    top = Path(source.path)
    return source.install and bool(source.package or project_folder(top / source.folder, top))
