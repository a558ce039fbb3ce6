"""Takes each probe to a node, and its outcome and its log back."""

from __future__ import annotations

import contextlib
import math
import os
import platform
import time
import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from matrix_bisect.config.command_lines import parse_command
from matrix_bisect.config.options import Options
from matrix_bisect.envs.checkouts.slots import Checkouts
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.indexes.releases import Release
from matrix_bisect.envs.jobs import Job
from matrix_bisect.executors.devices import parse_devices
from matrix_bisect.executors.local import retirement
from matrix_bisect.executors.remote.agent import Agent, Order, Terms
from matrix_bisect.executors.remote.upload import Packer, Upload, rewrite, with_configured_constraints
from matrix_bisect.model.hardware import Device
from matrix_bisect.model.probe import Outcome, Probe
from matrix_bisect.model.recipe import Recipe
from matrix_bisect.support.errors import InfraError, UsageError
from matrix_bisect.support.process import Cancelled, Control
from matrix_bisect.support.secrets import redact
from matrix_bisect.support.serial import digest

from .connection import connect
from .fleet import Fleet, Seat
from .node import Node, NodeLost
from .resources import Demand, bundle

_MOST_LOSSES = 3  # a probe that takes down every node it touches must not get them all
_SILENCE = 120.0
_TO_STOP = 30.0
_UNLIKE = (
    "probes with the same needs ran on different hardware; if the failure may depend on it, "
    "use a cell whose `requires` fits one kind of card"
)


class RayExecutor:
    def __init__(self, options: Options, mark: str) -> None:
        address = options.ray_address or os.environ.get("RAY_ADDRESS") or "local"
        private = address == "local"
        health_check = parse_command(options.health_check) if options.health_check else ()
        named = parse_devices(options.devices, []) if options.devices else []
        self._options, self._packer, self._checkouts = options, Packer(), Checkouts()
        self._latest: Node | None = None
        self._guesses = Control(mark)
        self._first_hardware: dict[Demand, tuple[str, ...]] = {}
        with contextlib.ExitStack() as stack:
            cpus = max(options.jobs or 1, os.cpu_count() or 1, len(named))
            stack.enter_context(connect(None if private else address, cpus))
            terms = Terms(mark, digest(platform.node(), os.getcwd()), options.devices, private, health_check)
            self._fleet = stack.enter_context(contextlib.closing(Fleet(terms)))
            self._fleet.begin()
            most = max(len(node.usable) for node in self._fleet.working)
            if (per_probe := options.devices_per_probe) and per_probe > most:
                raise UsageError(f"--devices-per-probe {per_probe} is more than the {most} devices of any one node")
            if named and not most:
                raise UsageError(f"--devices {options.devices}: no node of the cluster has these")
            self._slotted = bool(options.devices and most)
            self.slots = options.jobs or sum(
                self._room(node) for node in self._fleet.able(Recipe(None), self._wish(Recipe(None)))
            )
            self._ahead = stack.enter_context(ThreadPoolExecutor(1))
            stack.callback(self._guesses.cancelled.set)
            self._stack = stack.pop_all()

    def close(self) -> None:
        self._stack.close()

    def _room(self, node: Node) -> int:
        """Without `-j`, each node runs as many probes at once as the local executor would there."""
        own = len(node.about.devices) // (self._options.devices_per_probe or 1) if self._slotted else 1
        return min(self._options.jobs or own or 1, int(node.resources["CPU"]))

    def _demand(self, recipe: Recipe) -> Demand:
        one = 1 if recipe.requires or self._slotted else 0
        return Demand(recipe.requires, recipe.devices or self._options.devices_per_probe or one)

    def _wish(self, recipe: Recipe) -> Demand:
        """Resolving needs no GPU, but is best done on a node where the probe will run."""
        demand = self._demand(recipe)
        return Demand() if self._fleet.lack(recipe, demand) else demand

    def lack(self, recipe: Recipe) -> str | None:
        return self._fleet.lack(recipe, self._demand(recipe))

    def releases(self, package: str, recipe: Recipe) -> list[Release]:
        upload = self._packer.for_packages(recipe.wanted)
        for _ in range(_MOST_LOSSES):
            node = self._fleet.able(recipe, self._wish(recipe))[0]
            with contextlib.suppress(NodeLost):
                node.deliver(upload, self._checkouts, Job(Path(os.devnull)))
                found = node.call(Agent.releases, package, upload.packages_for(recipe.wanted, node.about.root))
                return [rewrite(release, node.driver_paths) for release in found]
        raise SetupFailed("infra", f"{_MOST_LOSSES} nodes were lost while the releases of {package} were listed")

    def prepare(self, probes: Sequence[Probe]) -> None:
        if self._latest:
            self._ahead.submit(self._prepare, self._latest, probes)

    def _prepare(self, node: Node, probes: Sequence[Probe]) -> None:
        """It is a guess, so whatever goes wrong is left for the real probe to report."""
        moved = []
        for probe in probes:
            demand = self._demand(probe.recipe)
            if node in self._fleet.able(probe.recipe, demand):
                probe, upload = self._pack(replace(probe, stage="install"))
                node.deliver(upload, self._checkouts, Job(Path(os.devnull), self._guesses))
                moved.append(upload.probe_for(probe, node.about.root))
        node.call(Agent.prepare, moved, check=self._guesses.check)

    def _pack(self, probe: Probe) -> tuple[Probe, Upload]:
        if wanted := probe.recipe.packages:
            probe = replace(probe, recipe=replace(probe.recipe, packages=with_configured_constraints(wanted)))
        return probe, self._packer.for_probe(probe)

    def run(self, probe: Probe, job: Job) -> Outcome:
        import ray

        notes: list[str] = []
        try:
            outcome = self._run_somewhere(probe, job, notes)
        except SetupFailed as failure:
            outcome = Outcome(failure.kind, redact(failure.reason))
        except Cancelled:
            outcome = Outcome("cancelled")
        except (InfraError, UsageError, OSError, ray.exceptions.RayError) as error:
            outcome = Outcome("infra", redact(str(error)))
        log = str(job.log) if job.log.exists() else None
        return replace(outcome, log=log, notes=(*outcome.notes, *notes, *self._fleet.troubles))

    def _run_somewhere(self, probe: Probe, job: Job, notes: list[str]) -> Outcome:
        recipe, losses = probe.recipe, 0
        demand = self._demand(recipe) if probe.stage == "run" else self._wish(recipe)
        self._fleet.able(recipe, demand)
        probe, upload = self._pack(probe)
        notes += upload.notes
        # Timings can be compared only on one machine, so a timed search does not go where it is warm.
        timed = self._options.slower_than or self._options.metric
        warmth = "" if timed else digest(recipe.packages, recipe.project, recipe.dependency)
        while True:
            with self._fleet.seat(recipe, demand, warmth, self._room, job.control.check) as seat:
                node, logged = seat.node, job.log.stat().st_size if job.log.exists() else 0
                try:
                    node.deliver(upload, self._checkouts, job)
                    moved = upload.probe_for(probe, node.about.root)
                    held = demand if probe.stage == "run" else Demand()
                    result = self._attempt(seat, Order(uuid.uuid4().hex, moved, job.control.cap, warmth, held), job)
                except NodeLost as lost:
                    if (losses := losses + 1) == _MOST_LOSSES:
                        raise SetupFailed("infra", f"this probe lost its node {losses} times: {lost}") from None
                    notes.append(f"the node {node.name} was lost ({lost}); its probe was run again")
                    if job.log.exists():  # what the cut-off run printed must not be judged
                        os.truncate(job.log, logged)
                    continue
                if isinstance(result, list):
                    node.retired.update(result)
                    notes.append(f"on the node {node.name}, {retirement(result)}")
                elif result is None or result.kind == "infra":
                    node.passed_over = time.monotonic()
                elif warmth and (result.ran or result.packages):
                    node.warm.add(warmth)
            if isinstance(result, Outcome):
                if (
                    result.ran
                    and self._first_hardware.setdefault(demand, result.point.hardware) != result.point.hardware
                ):
                    notes.append(_UNLIKE)
                return replace(result, point=replace(result.point, env=recipe.env if result.point.env else {}))
            if result is None:
                job.control.report("waiting for a node")
                job.control.cancelled.wait(0.2)

    def _attempt(self, seat: Seat, order: Order, job: Job) -> Outcome | list[Device] | None:
        """The outcome, or the devices that died, or None if others are using the node."""
        node = seat.node
        wanted = bundle(seat.devices if order.demand.number else (), node.about.devices, node.resources)
        with node.reserve(wanted, job.control.check) as gpus:
            if gpus is None:
                return None
            usable = sorted(node.usable, key=lambda device: (device.id not in gpus, device not in seat.devices))
            if (held := node.call(Agent.start, replace(order, usable=usable), patience=_SILENCE)) is None:
                return None
            seat.devices, self._latest = held, node
            return self._follow(node, order.ticket, job)

    def _follow(self, node: Node, ticket: str, job: Job) -> Outcome | list[Device]:
        control, deadline = job.control, math.inf
        log_start = job.log.stat().st_size if job.log.exists() else 0
        received = bytearray()

        def as_stored(log: bytes) -> bytes:
            return os.fsencode(redact(node.driver_paths(os.fsdecode(log))))

        def check() -> None:
            nonlocal deadline
            deadline = min(deadline, time.monotonic() + _TO_STOP) if control.cancelled.is_set() else deadline
            if time.monotonic() > deadline:
                raise node.lose("it did not stop a probe that was cancelled")

        try:
            while True:
                cancelled = control.cancelled.is_set()
                progress = node.call(Agent.follow, ticket, control.cap, cancelled, check=check, patience=_SILENCE)
                if progress.log or (isinstance(progress.result, Outcome) and progress.result.log):
                    job.log.parent.mkdir(parents=True, exist_ok=True)
                    with job.log.open("ab") as log:
                        log.write(as_stored(progress.log))
                    received += progress.log
                for activity in progress.activities:
                    control.report(activity)
                if isinstance(progress.result, Outcome):
                    # Our copy of the log has other paths in it, so the command's output begins at another byte.
                    before = as_stored(bytes(received[: progress.result.output_start]))
                    return replace(rewrite(progress.result, node.driver_paths), output_start=log_start + len(before))
                if progress.result:
                    return progress.result
        except OSError:  # we cannot keep its log, and it must not run on without us
            node.call(Agent.follow, ticket, None, True, patience=_SILENCE)
            raise
