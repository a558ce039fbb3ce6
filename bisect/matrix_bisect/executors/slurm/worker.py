"""The program of each job. It runs one probe's commands on the node, and needs no network."""

from __future__ import annotations

import contextlib
import os
import platform
import shutil
import signal
import threading
import time
from dataclasses import replace
from pathlib import Path

from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.jobs import Job
from matrix_bisect.executors.devices.detection import detect
from matrix_bisect.executors.devices.masks import inherited_mask
from matrix_bisect.executors.probe.health import DeviceDied
from matrix_bisect.executors.probe.planner import machine
from matrix_bisect.executors.probe.runner import describe_fault, run_and_check
from matrix_bisect.model.hardware import Device
from matrix_bisect.model.probe import Outcome
from matrix_bisect.support import secrets
from matrix_bisect.support.errors import BisectError
from matrix_bisect.support.process import Cancelled, Control
from matrix_bisect.support.serial import digest

from . import commands
from .commands import SlurmFailed
from .flags import is_of_an_allocation
from .folder import JobFolder, Lost, Node, Order, Report
from .following import MUST_BE_SHARED

_SECONDS_BETWEEN_LOOKS = 1.0
_SECONDS_FOR_A_SIGNAL = 2.0
_STOPPED = Lost("Slurm stopped it, as it does on preemption, scancel and the time limit")


def main(path: str) -> None:
    """Carry out the order in a job's folder, and leave a report there."""
    folder = JobFolder(Path(path))
    worker = Worker(folder)
    signal.signal(signal.SIGTERM, lambda *_: worker.control.cancelled.set())
    signal.signal(signal.SIGCONT, lambda *_: worker.was_suspended.set())
    if order := folder.take_order():
        folder.leave_report(worker.carry_out(order))
    elif not folder.report():
        folder.leave_report(Report(Lost("it was put back in the queue")))


class Worker:
    """Carries out one order."""

    def __init__(self, folder: JobFolder) -> None:
        self._folder = folder
        self._id = os.environ["SLURM_JOB_ID"]
        self._node = Node(os.environ.get("SLURMD_NODENAME") or platform.node())
        # The mark is not the run's, as `resume` ends the processes with that one, and this node may be its machine.
        self.control = Control(f"slurm-{self._id}")
        self.was_suspended = threading.Event()

    def carry_out(self, order: Order) -> Report:
        """Run the probe, and return what came of it."""
        self._folder.id = self._id
        self._folder.node = self._node.name
        secrets.take_over(order.secrets)
        self._read_cap()
        threading.Thread(target=self._follow_the_driver, daemon=True).start()
        result = self._result_of(order)
        if self._was_stopped():
            result = _STOPPED
        return Report(result, self._node)

    def _result_of(self, order: Order) -> Outcome | Lost:
        point = order.stage.point
        try:
            outcome = self._run(order)
        except SetupFailed as failure:
            return Outcome(failure.kind, failure.reason, point, code=failure.code)
        except DeviceDied:
            return Lost("a GPU failed its health check", is_the_nodes_fault=True)
        except Cancelled:
            return _STOPPED
        except (OSError, BisectError) as error:
            return Outcome("infra", describe_fault(error), point)

        has_hung = any(part == "hang" for part in (outcome.kind, *(test.outcome for test in outcome.tests)))
        if self.was_suspended.is_set() and (has_hung or order.probe.timed):
            return Lost("it was suspended, and that time would count against the command")
        return replace(outcome, chosen=order.chosen)

    def _run(self, order: Order) -> Outcome:
        stage = order.stage
        needed = [order.log, stage.cwd]
        if stage.environment:
            needed.append(stage.environment.prefix / "bin/python")
        for path in needed:
            if not os.path.exists(path):
                raise SetupFailed("infra", f"the node {self._node.name} has no {path.resolve()}: {MUST_BE_SHARED}")

        visible = detect()
        held = self._devices_held(order, visible)
        hardware = tuple(dict.fromkeys(device.model for device in held or visible))
        self._node = replace(self._node, hardware=hardware, key=digest(hardware, machine()))
        stage = replace(stage, variables=variables_on_the_node(order))
        return run_and_check(order.probe, stage, Job(order.log, self.control), held, order.health_check)

    def _devices_held(self, order: Order, visible: list[Device]) -> list[Device]:
        """Return the probe's devices. The vendor's tool has the last word on what they are, and not Slurm's labels."""
        demand = order.demand
        if not demand.number:
            return []
        are_nvidias = any(card.kind == "cuda" for card in order.cards)
        if are_nvidias and len(visible) < demand.number and shutil.which("nvidia-smi"):
            raise DeviceDied([])
        given = visible or _under_their_ids(order.cards)
        held = demand.choose(given)
        if held is not None:
            return held
        if not given and not demand.requires:  # any GPU will do, and Slurm's own mask shows it
            return []
        models = "; ".join(dict.fromkeys(device.model for device in given)) or "GPUs that no tool lists"
        remedy = "--slurm-gpu says which nodes have which card"
        raise SetupFailed("unavailable", f"{demand}; on {self._node.name}, Slurm gave it {models}; {remedy}")

    def _follow_the_driver(self) -> None:
        while not self.control.cancelled.wait(_SECONDS_BETWEEN_LOOKS):
            self._read_cap()

    def _read_cap(self) -> None:
        with contextlib.suppress(OSError):  # a fault of the file system is no wish of the driver's
            try:
                self.control.cap = self._folder.cap()
            except FileNotFoundError:
                self.control.cancelled.set()

    def _was_stopped(self) -> bool:
        """
        Return whether Slurm has begun to end this job.

        Its signal may reach the command before us, and would then pass for a crash. So the controller is asked.
        """
        if self.control.cancelled.is_set():
            return True
        try:
            listed = commands.list_jobs(f"--jobs={self._id}").get(self._id)
        except SlurmFailed:
            listed = None
        if listed is None:
            time.sleep(_SECONDS_FOR_A_SIGNAL)
            return self.control.cancelled.is_set()
        return listed.has_ended or listed.state == "COMPLETING" or listed.is_preempted


def variables_on_the_node(order: Order) -> dict[str, str]:
    """Return the stage's variables, with what Slurm and its prologs have set for this job, such as TMPDIR."""
    own = {name: value for name, value in order.stage.variables.items() if name in order.own_variables}
    inherited = {name: value for name, value in order.stage.variables.items() if not is_of_an_allocation(name)}
    set_here = {name: value for name, value in os.environ.items() if order.submitted_variables.get(name) != value}
    for name in order.probe.recipe.unset:
        set_here.pop(name, None)
    return inherited | set_here | own


def _under_their_ids(cards: list[Device]) -> list[Device]:
    """Return cards that no tool lists, with the ids in the mask that Slurm has set."""
    ids = inherited_mask(cards[0].kind) if cards else None
    if ids is None:
        return cards
    return [replace(card, id=id) for card, id in zip(cards, ids, strict=False)]
