"""The program of each job. It runs the commands of probes on the node, and needs no network."""

from __future__ import annotations

import contextlib
import os
import platform
import shutil
import signal
import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.jobs import Job
from matrix_bisect.executors.devices.detection import detect
from matrix_bisect.executors.devices.masks import inherited_mask
from matrix_bisect.executors.probe.health import DeviceDied
from matrix_bisect.executors.probe.planner import describe_machine, machine
from matrix_bisect.executors.probe.runner import describe_fault, run_and_check
from matrix_bisect.model.hardware import Device
from matrix_bisect.model.probe import Outcome
from matrix_bisect.support import secrets
from matrix_bisect.support.errors import BisectError
from matrix_bisect.support.process import Cancelled, Control
from matrix_bisect.support.serial import digest

from . import commands, spares
from .commands import SlurmFailed
from .flags import is_of_an_allocation
from .folder import JobFolder, Lost, Node, Order, Report
from .following import MUST_BE_SHARED

_SECONDS_BETWEEN_LOOKS = 1.0
_SECONDS_FOR_A_SIGNAL = 2.0
_STOPPED = Lost("Slurm stopped it, as it does on preemption, scancel and the time limit")


def main(path: str) -> None:
    """Carry out the order in a job's folder, and then those that the driver hands over."""
    began = time.monotonic()
    folder = JobFolder(Path(path))
    worker = Worker()
    order = folder.take_order()
    if not order and not folder.report():
        folder.leave_report(Report(Lost("it was put back in the queue")))
    while order:
        report = worker.carry_out(folder, order)
        # After a crash or a hang, Slurm's epilog gets its chance to check the node.
        ended_plainly = isinstance(report.result, Outcome) and report.result.kind in ("pass", "fail")
        if ended_plainly and time.monotonic() - began < spares.OLDEST_AGE:
            with contextlib.suppress(OSError):
                report = replace(report, spare=folder.create_spare())
        folder.leave_report(report)
        successor = report.spare and spares.wait_for_a_successor(report.spare, worker.is_ending)
        if not successor:
            return
        folder = successor
        order = folder.take_order()


class Worker:
    """Carries out one job's orders, one after the other, and listens to Slurm's signals."""

    def __init__(self) -> None:
        self._id = os.environ["SLURM_JOB_ID"]
        self._node = Node(os.environ.get("SLURMD_NODENAME") or platform.node(), machine=describe_machine())
        # The mark is not the run's, as `resume` ends the processes with that one, and this node may be its machine.
        self._control = Control(f"slurm-{self._id}")
        self.is_ending = self._control.cancelled
        self._was_suspended = threading.Event()
        signal.signal(signal.SIGTERM, lambda *_: self.is_ending.set())
        signal.signal(signal.SIGCONT, lambda *_: self._was_suspended.set())

    def carry_out(self, folder: JobFolder, order: Order) -> Report:
        """Run the probe, and return what came of it."""
        folder.id = self._id
        folder.node = self._node.name
        secrets.take_over(order.secrets)
        self._was_suspended.clear()
        with self._following_the_driver(folder):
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
        if self._was_suspended.is_set() and (has_hung or order.probe.timed):
            return Lost("it was suspended, and that time would count against the command")
        return replace(outcome, chosen=order.chosen)

    def _run(self, order: Order) -> Outcome:
        stage = order.stage
        needed = [order.log, stage.cwd]
        if stage.container:
            needed.append(stage.container.folder)
        elif stage.environment:
            needed.append(stage.environment.prefix / "bin/python")
        for path in needed:
            if not os.path.exists(path):
                raise SetupFailed("infra", f"the node {self._node.name} has no {path.resolve()}: {MUST_BE_SHARED}")

        visible = detect()
        held = self._devices_held(order, visible)
        hardware = tuple(dict.fromkeys(device.model for device in held or visible))
        self._node = replace(self._node, hardware=hardware, key=digest(hardware, machine()))
        stage = replace(stage, variables=variables_on_the_node(order))
        return run_and_check(order.probe, stage, Job(order.log, self._control), held, order.health_check)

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

    @contextlib.contextmanager
    def _following_the_driver(self, folder: JobFolder) -> Iterator[None]:
        """During the block, take over each new cap, and stop if the driver says so."""
        is_done = threading.Event()

        def follow() -> None:
            while not is_done.wait(_SECONDS_BETWEEN_LOOKS):
                self._read_cap(folder)

        self._read_cap(folder)
        thread = threading.Thread(target=follow)
        thread.start()
        try:
            yield
        finally:
            is_done.set()
            thread.join()

    def _read_cap(self, folder: JobFolder) -> None:
        with contextlib.suppress(OSError):  # a fault of the file system is no wish of the driver's
            try:
                self._control.cap = folder.cap()
            except FileNotFoundError:
                self.is_ending.set()

    def _was_stopped(self) -> bool:
        """
        Return whether Slurm has begun to end this job.

        Its signal may reach the command before us, and would then pass for a crash. So the controller is asked.
        """
        if self.is_ending.is_set():
            return True
        try:
            listed = commands.list_jobs(f"--jobs={self._id}").get(self._id)
        except SlurmFailed:
            listed = None
        if listed is None:
            time.sleep(_SECONDS_FOR_A_SIGNAL)
            return self.is_ending.is_set()
        return listed.has_ended or listed.state == "COMPLETING" or listed.is_preempted


def variables_on_the_node(order: Order) -> dict[str, str]:
    """Return the stage's variables, with what Slurm and its prologs have set for this job, such as TMPDIR."""
    own = {name: value for name, value in order.stage.variables.items() if name in order.own_variables}
    inherited = {name: value for name, value in order.stage.variables.items() if not is_of_an_allocation(name)}
    set_here = {name: value for name, value in os.environ.items() if order.submitted_variables.get(name) != value}
    for name in order.probe.recipe.unset:
        set_here.pop(name, None)
    if order.stage.container:  # the node's PATH, TMPDIR and the like name folders that an image lacks
        set_here = {name: value for name, value in set_here.items() if is_of_an_allocation(name)}
    return inherited | set_here | own


def _under_their_ids(cards: list[Device]) -> list[Device]:
    """Return cards that no tool lists, with the ids in the mask that Slurm has set."""
    ids = inherited_mask(cards[0].kind) if cards else None
    if ids is None:
        return cards
    return [replace(card, id=id) for card, id in zip(cards, ids, strict=False)]
