"""Takes each probe to a node, and its outcome back. `executors/protocol.py` says what each public method is for."""

from __future__ import annotations

import contextlib
import math
import os
import platform
import time
import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from matrix_bisect.config.options import Options
from matrix_bisect.envs.checkouts.slots import Checkouts
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.indexes.releases import Release
from matrix_bisect.envs.jobs import Job
from matrix_bisect.executors.devices.demand import Demand
from matrix_bisect.executors.devices.masks import parse_devices
from matrix_bisect.executors.probe.health import describe_retirement, health_check_of
from matrix_bisect.executors.remote.agent import Agent, has_built_environment
from matrix_bisect.executors.remote.following import Follower, log_size
from matrix_bisect.executors.remote.messages import AgentSettings, DeadDevices, Order
from matrix_bisect.executors.remote.node import NodeLost
from matrix_bisect.executors.remote.packer import Packer
from matrix_bisect.executors.remote.upload import Upload
from matrix_bisect.model.events import Activity
from matrix_bisect.model.probe import Outcome, Probe
from matrix_bisect.model.recipe import Recipe
from matrix_bisect.support.errors import InfraError, UsageError
from matrix_bisect.support.process import Cancelled, Control
from matrix_bisect.support.secrets import redact
from matrix_bisect.support.serial import digest

from .connection import connect
from .fleet import Fleet
from .node import RayNode
from .seating import Seat, Seating

_MOST_LOSSES = 3  # a probe that takes down every node it touches must not get them all
_SECONDS_BEFORE_ASKING_AGAIN = 0.2
_DIFFERENT_HARDWARE = (
    "probes with the same needs ran on different hardware; if the failure may depend on it, "
    "use a cell whose `requires` fits one kind of card"
)


@dataclass
class _Dispatch:
    """One probe, from when it is packed until some node has given its outcome."""

    probe: Probe
    upload: Upload
    job: Job
    demand: Demand
    environment_key: str
    notes: list[str]
    losses: int = 0


class RayExecutor:
    """Runs probes on the nodes of a Ray cluster, or of a private one on this machine."""

    shares_files = False
    outlives_us = False
    runtimes = ()

    def __init__(self, options: Options, run_id: str) -> None:
        self._options = options
        self._packer = Packer()
        self._checkouts = Checkouts()
        self._last_used: RayNode | None = None
        self._guesses = Control(run_id)
        self._first_hardware: dict[Demand, tuple[str, ...]] = {}

        address = options.ray_address or os.environ.get("RAY_ADDRESS") or "local"
        is_private = address == "local"
        owner = digest(platform.node(), os.getcwd())
        settings = AgentSettings(run_id, owner, options.devices, is_private, health_check_of(options))
        named_devices = parse_devices(options.devices, []) if options.devices else []
        cpus = max(options.jobs or 1, os.cpu_count() or 1, len(named_devices))
        with contextlib.ExitStack() as stack:
            stack.enter_context(connect(None if is_private else address, cpus))
            self._fleet = stack.enter_context(contextlib.closing(Fleet(settings)))
            self._fleet.begin()
            most_devices = max(len(node.usable) for node in self._fleet.working)
            _check_device_options(options, most_devices, names_devices=bool(named_devices))
            self._slotted = bool(options.devices and most_devices)
            self._seating = Seating(self._fleet, options, slotted=self._slotted)
            self.slots = options.jobs or sum(map(self._seating.capacity, self._nodes_to_resolve(Recipe(None))))
            self._background = stack.enter_context(ThreadPoolExecutor(1))
            stack.callback(self._guesses.cancelled.set)
            self._cleanup = stack.pop_all()

    def run(self, probe: Probe, job: Job) -> Outcome:
        import ray

        notes: list[str] = []
        try:
            outcome = self._run_somewhere(self._dispatch(probe, job, notes))
        except SetupFailed as failure:
            outcome = Outcome(failure.kind, redact(failure.reason))
        except Cancelled:
            outcome = Outcome("cancelled")
        except (InfraError, UsageError, OSError, ray.exceptions.RayError) as error:
            outcome = Outcome("infra", redact(str(error)))
        log = str(job.log) if job.log.exists() else None
        return replace(outcome, log=log, notes=(*outcome.notes, *notes, *self._fleet.troubles))

    def prepare(self, probes: Sequence[Probe]) -> None:
        if self._last_used:
            self._background.submit(self._prepare_on, self._last_used, probes)

    def lack(self, recipe: Recipe) -> str | None:
        return self._fleet.lack(recipe, self._demand(recipe))

    def releases(self, package: str, recipe: Recipe) -> list[Release]:
        upload = self._packer.for_packages(recipe.wanted)
        for _ in range(_MOST_LOSSES):
            node = self._nodes_to_resolve(recipe)[0]
            with contextlib.suppress(NodeLost):
                return node.releases(package, recipe.wanted, upload, self._checkouts)
        raise SetupFailed("infra", f"{_MOST_LOSSES} nodes were lost while the releases of {package} were listed")

    def close(self) -> None:
        self._cleanup.close()

    def _demand(self, recipe: Recipe) -> Demand:
        return Demand.of(recipe, self._options.devices_per_probe, slotted=self._slotted)

    def _demand_to_resolve(self, recipe: Recipe) -> Demand:
        """Return what a node should have to resolve a recipe. That needs no GPU, but is best done where it will run."""
        if self.lack(recipe):
            return Demand()
        return self._demand(recipe)

    def _nodes_to_resolve(self, recipe: Recipe) -> list[RayNode]:
        return self._fleet.able(recipe, self._demand_to_resolve(recipe))

    def _prepare_on(self, node: RayNode, probes: Sequence[Probe]) -> None:
        """Have a node install these. It is a guess, so whatever goes wrong is left for the real probe to report."""
        moved = []
        for probe in probes:
            if node in self._fleet.able(probe.recipe, self._demand(probe.recipe)):
                packed, upload = self._packer.pack(replace(probe, stage="install"))
                node.deliver(upload, self._checkouts, Job(Path(os.devnull), self._guesses))
                moved.append(upload.probe_for(packed, node.facts.root))
        node.call(Agent.prepare, moved, check=self._guesses.check, patience=math.inf)

    def _dispatch(self, probe: Probe, job: Job, notes: list[str]) -> _Dispatch:
        recipe = probe.recipe
        demand = self._demand(recipe) if probe.stage == "run" else self._demand_to_resolve(recipe)
        self._fleet.able(recipe, demand)  # this raises if no node could run it, before any folder is listed
        probe, upload = self._packer.pack(probe)
        notes += upload.notes
        # Timings can be compared only on one machine, so a timed search does not go where its environment is.
        environment_key = "" if probe.timed else digest(recipe.packages, recipe.project, recipe.dependency)
        return _Dispatch(probe, upload, job, demand, environment_key, notes)

    def _run_somewhere(self, dispatch: _Dispatch) -> Outcome:
        """Try one seat after another, until a node gives an outcome."""
        recipe = dispatch.probe.recipe
        control = dispatch.job.control
        while True:
            with self._seating.take(recipe, dispatch.demand, dispatch.environment_key, control.check) as seat:
                logged_before = log_size(dispatch.job)
                try:
                    result = self._run_at(seat, dispatch)
                except NodeLost as lost:
                    _forget_lost_run(dispatch, seat.node, lost, logged_before)
                    continue
                _learn_about_node(seat.node, result, dispatch)
            if isinstance(result, Outcome):
                return self._finish(result, dispatch)
            if result is None:
                control.report(Activity("waiting", "for a node"))
                control.cancelled.wait(_SECONDS_BEFORE_ASKING_AGAIN)

    def _run_at(self, seat: Seat, dispatch: _Dispatch) -> Outcome | DeadDevices | None:
        """Run the probe on a seat's node. Return None if others are using that node."""
        node = seat.node
        job = dispatch.job
        node.deliver(dispatch.upload, self._checkouts, job)
        probe = dispatch.upload.probe_for(dispatch.probe, node.facts.root)
        demand = dispatch.demand if probe.stage == "run" else Demand()
        with node.reserve(seat.devices if demand.number else (), job.control.check) as gpus:
            if gpus is None:
                return None
            # First the cards that Ray has reserved, and then those that no other probe of ours counts on.
            usable = sorted(node.usable, key=lambda device: (device.id not in gpus, device not in seat.devices))
            order = Order(uuid.uuid4().hex, probe, job.control.cap, dispatch.environment_key, demand, usable)
            held = node.call(Agent.start, order)
            if held is None:
                return None
            seat.devices = held
            self._last_used = node
            return Follower(node, order.ticket, job).wait()

    def _finish(self, outcome: Outcome, dispatch: _Dispatch) -> Outcome:
        point = outcome.point
        if outcome.ran:
            first_hardware = self._first_hardware.setdefault(dispatch.demand, point.hardware)
            if point.hardware != first_hardware:
                dispatch.notes.append(_DIFFERENT_HARDWARE)
        if point.env:  # the node has masked the secrets among them
            point = replace(point, env=dispatch.probe.recipe.env)
        return replace(outcome, point=point)


def _check_device_options(options: Options, most_devices: int, *, names_devices: bool) -> None:
    per_probe = options.devices_per_probe
    if per_probe and per_probe > most_devices:
        raise UsageError(f"--devices-per-probe {per_probe} is more than the {most_devices} devices of any one node")
    if names_devices and not most_devices:
        raise UsageError(f"--devices {options.devices}: no node of the cluster has these")


def _forget_lost_run(dispatch: _Dispatch, node: RayNode, lost: NodeLost, logged_before: int) -> None:
    """Get ready to run the probe again. Raise SetupFailed if it has lost too many nodes."""
    dispatch.losses += 1
    if dispatch.losses == _MOST_LOSSES:
        raise SetupFailed("infra", f"this probe lost its node {dispatch.losses} times: {lost}") from None
    dispatch.notes.append(f"the node {node.name} was lost ({lost}); its probe was run again")
    if dispatch.job.log.exists():  # what the cut-off run printed must not be judged
        os.truncate(dispatch.job.log, logged_before)


def _learn_about_node(node: RayNode, result: Outcome | DeadDevices | None, dispatch: _Dispatch) -> None:
    """Remember what a result says of its node, for choosing the next seat."""
    if isinstance(result, DeadDevices):
        node.retired.update(result.devices)
        dispatch.notes.append(f"on the node {node.name}, {describe_retirement(result.devices)}")
    elif result is None or result.kind == "infra":
        node.passed_over = time.monotonic()
    elif dispatch.environment_key and has_built_environment(result):
        node.environments.add(dispatch.environment_key)
