"""The nodes that take probes: which of them could run one, and which should."""

from __future__ import annotations

import contextlib
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.executors.remote.agent import Terms
from matrix_bisect.model.hardware import Device, describe_needs
from matrix_bisect.model.recipe import Recipe
from matrix_bisect.support.errors import InfraError, UsageError

from .node import Node, NodeLost
from .resources import Demand

_LOOK_EVERY = 2.0
_MOST_STARTS = 3
_SHUNNED_FOR = 5.0


@dataclass(eq=False)
class Seat:
    node: Node
    devices: Sequence[Device]


class Fleet:
    def __init__(self, terms: Terms) -> None:
        self._terms = terms
        self._nodes: list[Node] = []  # the lost ones too
        self._seats: set[Seat] = set()
        self._changed, self._looking = threading.Condition(), threading.Lock()
        self._closing = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)

    def begin(self) -> None:
        self._look()
        if not self.working:
            why = "; ".join(self.troubles) or "none has a CPU to give; start one with `ray start --num-cpus N`"
            raise InfraError(f"no node of the Ray cluster can run probes: {why}")
        self._watcher.start()

    def close(self) -> None:
        self._closing.set()
        with ThreadPoolExecutor(32) as pool:
            list(pool.map(Node.close, self._nodes.copy()))
        if self._watcher.is_alive():
            self._watcher.join()

    @property
    def working(self) -> list[Node]:
        return [node for node in self._nodes if node.began and not node.trouble]

    @property
    def troubles(self) -> list[str]:
        """Of the nodes that never got as far as taking a probe."""
        began = {node.id for node in self._nodes if node.began}
        failed = {node.id: node for node in reversed(self._nodes) if node.trouble and node.id not in began}
        return [f"the node {node.name} cannot be used: {node.trouble}" for node in failed.values()]

    def _watch(self) -> None:
        while not self._closing.wait(_LOOK_EVERY):
            with contextlib.suppress(InfraError, UsageError):  # whoever needs the answer will ask again
                self._look()

    def _look(self) -> None:
        """Takes on the nodes that have joined, and starts again an agent that died on a live node."""
        import ray

        with self._looking:
            try:
                listed = {entry["NodeID"]: entry for entry in ray.nodes() if entry["Alive"]}
            except (ray.exceptions.RayError, OSError) as error:
                raise InfraError(f"the head of the Ray cluster does not answer: {error}") from None
            for node in self.working:
                if node.id not in listed:
                    node.lose("it left the cluster")
            starts, latest = Counter(node.id for node in self._nodes), {node.id: node for node in self._nodes}
            settled = {id for id, n in latest.items() if not (n.began and n.trouble) or starts[id] == _MOST_STARTS}
            new = [
                Node(e) for id, e in sorted(listed.items()) if id not in settled and e["Resources"].get("CPU", 0) >= 1
            ]
            for node in new:
                node.retired = latest[node.id].retired if node.id in latest else node.retired
            self._nodes += new
            if new and not self._closing.is_set():
                with ThreadPoolExecutor(32) as pool:
                    try:
                        list(pool.map(lambda node: node.begin(self._terms), new))
                    except BaseException:  # or an interrupt would wait for the slowest
                        for node in new:
                            node.lose("its start was given up")
                        raise

    def able(self, recipe: Recipe, demand: Demand) -> list[Node]:
        """Those that could run it, now or once they are free. Raises if there is none."""
        if nodes := self._able(recipe, demand):
            return nodes
        if lack := self.lack(recipe, demand):
            raise SetupFailed("unavailable", lack)
        self._look()
        if nodes := self._able(recipe, demand):
            return nodes
        fitting = [node for node in self._nodes if node.began and demand.choose(node.about.devices) is not None]
        if any(not node.trouble and demand.choose(node.usable) is None for node in fitting):
            raise SetupFailed("infra", "every device that could run this has failed its health check")
        lost = "; ".join(dict.fromkeys(f"{node.name}: {node.trouble}" for node in fitting if node.trouble))
        raise SetupFailed("infra", f"every node that could run this was lost ({lost})")

    def _able(self, recipe: Recipe, demand: Demand) -> list[Node]:
        fitting = [node for node in self.working if demand.choose(node.usable) is not None]
        return [node for node in fitting if not _missing(node, recipe) and not node.trouble]

    def lack(self, recipe: Recipe, demand: Demand) -> str | None:
        """What the cluster never had. That a node was lost is a fault, and no lack."""
        nodes = [node for node in self._nodes if node.began]
        fitting = [node for node in nodes if demand.choose(node.about.devices) is not None]
        missing = [_missing(node, recipe) for node in fitting or nodes]
        problems = [] if [] in missing else [f"{text} (asked of each node)" for text in min(missing, key=len)]
        if not fitting:
            models = Counter(
                device.model for node in {n.id: n for n in nodes}.values() for device in node.about.devices
            )
            have = "; ".join(f"{number} of {model}" for model, number in models.items()) or "no GPU"
            one = " on one node" if demand.number > 1 else ""
            problems.insert(0, f"{describe_needs(demand.requires, demand.number)}{one}; the cluster has {have}")
        return "; ".join([*problems, *self.troubles]) if problems else None

    @contextlib.contextmanager
    def seat(
        self, recipe: Recipe, demand: Demand, warmth: str, room: Callable[[Node], int], check: Callable[[], None]
    ) -> Iterator[Seat]:
        """Waits for a node with room for one more of our probes. One that has the environment comes first."""
        while True:
            check()
            nodes = self.able(recipe, demand)
            with self._changed:
                if seat := self._best(nodes, demand, warmth, room):
                    self._seats.add(seat)
                    break
                self._changed.wait(0.1)
        try:
            yield seat
        finally:
            with self._changed:
                self._seats.remove(seat)
                self._changed.notify_all()

    def _best(self, nodes: Sequence[Node], demand: Demand, warmth: str, room: Callable[[Node], int]) -> Seat | None:
        load = Counter(seat.node for seat in self._seats)
        held = {(seat.node, device) for seat in self._seats for device in seat.devices}
        recently = time.monotonic() - _SHUNNED_FOR

        def rank(node: Node) -> tuple[float, bool, float, int]:
            # Between equals, the one with fewer GPUs: a probe that needs none must not keep them waiting.
            return max(node.passed_over, recently), warmth not in node.warm, load[node] / room(node), len(node.usable)

        for node in sorted(nodes, key=rank):
            devices = demand.choose([device for device in node.usable if (node, device) not in held])
            if load[node] < room(node) and devices is not None:
                return Seat(node, devices)
        return None


def _missing(node: Node, recipe: Recipe) -> list[str]:
    try:
        return node.missing_software(recipe)
    except NodeLost:
        return []
    except SetupFailed as failure:
        return [failure.reason]
