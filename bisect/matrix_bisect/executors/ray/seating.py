"""Chooses a node for each probe, and keeps count of how many of our probes each one runs."""

from __future__ import annotations

import contextlib
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from matrix_bisect.config.options import Options
from matrix_bisect.executors.devices.demand import Demand
from matrix_bisect.model.hardware import Device
from matrix_bisect.model.recipe import Recipe

from .fleet import Fleet
from .node import RayNode

_SECONDS_SHUNNED = 5.0  # for which a node that was busy or faulty comes last
_SECONDS_BETWEEN_CHECKS = 0.1


@dataclass(eq=False)
class Seat:
    """One probe's place on a node."""

    node: RayNode
    devices: Sequence[Device]


class Seating:
    """Gives out the seats of a fleet. `slotted` means that `--devices` gives every probe a device."""

    def __init__(self, fleet: Fleet, options: Options, *, slotted: bool) -> None:
        self._fleet = fleet
        self._options = options
        self._slotted = slotted
        self._taken: set[Seat] = set()
        self._changed = threading.Condition()

    def capacity(self, node: RayNode) -> int:
        """Return how many probes a node runs at once. Without `-j`, it is as many as the local executor would."""
        by_default = 1
        if self._slotted:
            by_default = len(node.facts.devices) // (self._options.devices_per_probe or 1) or 1
        return min(self._options.jobs or by_default, int(node.resources["CPU"]))

    @contextlib.contextmanager
    def take(self, recipe: Recipe, demand: Demand, environment_key: str, check: Callable[[], None]) -> Iterator[Seat]:
        """Wait for a free seat, and lend it. `check` is called meanwhile, and may raise to give up."""
        while True:
            check()
            nodes = self._fleet.able(recipe, demand)
            with self._changed:
                if seat := self._best(nodes, demand, environment_key):
                    self._taken.add(seat)
                    break
                self._changed.wait(_SECONDS_BETWEEN_CHECKS)
        try:
            yield seat
        finally:
            with self._changed:
                self._taken.remove(seat)
                self._changed.notify_all()

    def _best(self, nodes: Sequence[RayNode], demand: Demand, environment_key: str) -> Seat | None:
        load = Counter(seat.node for seat in self._taken)
        held = {(seat.node, device) for seat in self._taken for device in seat.devices}
        long_ago = time.monotonic() - _SECONDS_SHUNNED

        def rank(node: RayNode) -> tuple[float, bool, float, int]:
            return (
                max(node.passed_over, long_ago),
                environment_key not in node.environments,
                load[node] / self.capacity(node),
                len(node.usable),  # a probe that needs no GPU must not keep one waiting
            )

        for node in sorted(nodes, key=rank):
            free = [device for device in node.usable if (node, device) not in held]
            devices = demand.choose(free)
            if devices is not None and load[node] < self.capacity(node):
                return Seat(node, devices)
        return None
