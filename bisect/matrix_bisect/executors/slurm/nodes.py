"""What a run learns about the nodes from its jobs. A point is planned on the driver, which knows nothing of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from matrix_bisect.executors.devices.demand import Demand
from matrix_bisect.model.hardware import UNSEEN_HARDWARE
from matrix_bisect.model.probe import Outcome, Probe

from .folder import Lost, Node

_DIFFERENT_HARDWARE = (
    "probes with the same needs ran on different hardware; if the failure may depend on it, "
    "choose one kind of node, as with --slurm-flag=--constraint=FEATURE"
)
_UNSEEN = Node(hardware=UNSEEN_HARDWARE, key="unseen")


class Nodes:
    """The nodes that one run's jobs have had."""

    def __init__(self) -> None:
        self.faulty: set[str] = set()  # names of nodes that no further job may have
        self._latest: dict[Demand, Node] = {}
        self._timing: dict[Demand, str] = {}

    def for_timing(self, demand: Demand) -> str:
        """Return the node of the first timed probe, if there was one. Numbers can be compared only on one machine."""
        return self._timing.get(demand, "")

    def as_planned_here(self, keys: Sequence[str], demand: Demand) -> tuple[str, ...]:
        """Return the driver's part of those keys of points whose node is like the one that Slurm gives us now."""
        suffix = _suffix(self._latest.get(demand, _UNSEEN))
        return tuple(key.removesuffix(suffix) for key in keys if key.endswith(suffix))

    def complete(self, outcome: Outcome, probe: Probe, demand: Demand, node: Node | None) -> Outcome:
        """Return the outcome with its node in its point. One that had no job is taken to have the latest such node."""
        latest = self._latest.get(demand)
        notes = outcome.notes
        if node and node.key:
            if latest and latest.hardware != node.hardware:
                notes += (_DIFFERENT_HARDWARE,)
            if probe.timed:
                self._timing.setdefault(demand, node.name)
            self._latest[demand] = node
        else:
            node = latest or _UNSEEN
        point = outcome.point
        key = point.key and point.key + _suffix(node)
        point = replace(point, key=key, hardware=node.hardware, host=node.name or point.host, machine=node.machine)
        return replace(outcome, point=point, notes=notes)

    def learn_of_loss(self, demand: Demand, node: Node | None, lost: Lost) -> list[str]:
        """Keep further jobs from a node that has failed, and return notes about that."""
        if not node or not node.name or not lost.is_the_nodes_fault:
            return []
        self.faulty.add(node.name)
        notes = [f"no further job of this run goes to the node {node.name}"]
        if self._timing.get(demand) == node.name:
            del self._timing[demand]
            notes.append(f"the numbers from {node.name} are compared with those of another node; check the answer")
        return notes


def _suffix(node: Node) -> str:
    return f"-{node.key}"
