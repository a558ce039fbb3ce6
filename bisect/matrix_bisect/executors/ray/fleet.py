"""Keeps an agent on each node of the cluster, and says which nodes could run a probe."""

from __future__ import annotations

import contextlib
import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.executors.devices.demand import ALL_DEVICES_DEAD, Demand
from matrix_bisect.executors.remote.messages import AgentSettings
from matrix_bisect.executors.remote.node import NodeLost
from matrix_bisect.model.recipe import Recipe
from matrix_bisect.support.errors import InfraError, UsageError

from .node import RayNode

_SECONDS_BETWEEN_REFRESHES = 2.0
_MOST_STARTS = 3  # of an agent on one node
_NODES_AT_ONCE = 32


class Fleet:
    """The nodes that take probes. It follows the cluster as nodes join and leave."""

    def __init__(self, settings: AgentSettings) -> None:
        self._settings = settings
        self._nodes: list[RayNode] = []  # one for each start of an agent, the lost ones too
        self._refreshing = threading.Lock()
        self._closing = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)

    def begin(self) -> None:
        """Start an agent on every node. Raise InfraError if none starts."""
        self._refresh()
        if not self.working:
            why = "; ".join(self.troubles) or "none has a CPU to give; start one with `ray start --num-cpus N`"
            raise InfraError(f"no node of the Ray cluster can run probes: {why}")
        self._watcher.start()

    def close(self) -> None:
        """Stop every agent."""
        self._closing.set()
        with ThreadPoolExecutor(_NODES_AT_ONCE) as pool:
            list(pool.map(RayNode.close, self._nodes.copy()))
        if self._watcher.is_alive():
            self._watcher.join()

    @property
    def working(self) -> list[RayNode]:
        """The nodes that can take a probe now."""
        return [node for node in self._nodes if node.began and not node.trouble]

    @property
    def troubles(self) -> list[str]:
        """A note on each node that never got as far as taking a probe."""
        began = {node.id for node in self._nodes if node.began}
        failed = {node.id: node for node in reversed(self._nodes) if node.trouble and node.id not in began}
        return [f"the node {node.name} cannot be used: {node.trouble}" for node in failed.values()]

    def able(self, recipe: Recipe, demand: Demand) -> list[RayNode]:
        """Return the nodes that could run a recipe, now or once they are free. Raise SetupFailed if there is none."""
        if nodes := self._able(recipe, demand):
            return nodes
        if lack := self.lack(recipe, demand):
            raise SetupFailed("unavailable", lack)
        self._refresh()
        if nodes := self._able(recipe, demand):
            return nodes

        equipped = self._ever_equipped(demand)
        if any(not node.trouble and not demand.is_met_by(node.usable) for node in equipped):
            raise SetupFailed("infra", ALL_DEVICES_DEAD)
        losses = dict.fromkeys(f"{node.name}: {node.trouble}" for node in equipped if node.trouble)
        raise SetupFailed("infra", f"every node that could run this was lost ({'; '.join(losses)})")

    def lack(self, recipe: Recipe, demand: Demand) -> str | None:
        """Say what the cluster never had, if anything. That a node was lost is a fault, and no lack."""
        began = [node for node in self._nodes if node.began]
        equipped = self._ever_equipped(demand)
        problems = []
        if not equipped:
            where = " on one node" if demand.number > 1 else ""
            problems.append(f"{demand}{where}; the cluster has {_describe_devices(began)}")
        least_missing = min((_missing_software(node, recipe) for node in equipped or began), key=len)
        problems += [f"{text} (asked of each node)" for text in least_missing]
        if not problems:
            return None
        return "; ".join([*problems, *self.troubles])

    def _able(self, recipe: Recipe, demand: Demand) -> list[RayNode]:
        equipped = [node for node in self.working if demand.is_met_by(node.usable)]
        # A node may be lost while it is asked, so its trouble is looked at afterwards.
        return [node for node in equipped if not _missing_software(node, recipe) and not node.trouble]

    def _ever_equipped(self, demand: Demand) -> list[RayNode]:
        """Return the nodes that had the devices at their start, whatever has happened since."""
        return [node for node in self._nodes if node.began and demand.is_met_by(node.facts.devices)]

    def _watch(self) -> None:
        while not self._closing.wait(_SECONDS_BETWEEN_REFRESHES):
            with contextlib.suppress(InfraError, UsageError):  # whoever needs the answer will ask again
                self._refresh()

    def _refresh(self) -> None:
        """Give up the nodes that have left, and start an agent on each that needs one."""
        with self._refreshing:
            listed = _live_nodes()
            for node in self.working:
                if node.id not in listed:
                    node.lose("it left the cluster")
            new = self._nodes_to_start(listed)
            self._nodes += new
            if new and not self._closing.is_set():
                self._start(new)

    def _nodes_to_start(self, listed: Mapping[str, Any]) -> list[RayNode]:
        """Return the nodes that have just joined, and those whose agent has died while they live on."""
        starts = Counter(node.id for node in self._nodes)
        latest = {node.id: node for node in self._nodes}
        new = []
        for id, entry in sorted(listed.items()):
            if entry["Resources"].get("CPU", 0) < 1:
                continue
            earlier = latest.get(id)
            if earlier is None:
                new.append(RayNode(entry))
            elif earlier.began and earlier.trouble and starts[id] < _MOST_STARTS:
                again = RayNode(entry)
                again.retired = earlier.retired
                new.append(again)
        return new

    def _start(self, nodes: Sequence[RayNode]) -> None:
        with ThreadPoolExecutor(_NODES_AT_ONCE) as pool:
            try:
                list(pool.map(lambda node: node.begin(self._settings), nodes))
            except BaseException:  # or an interrupt would wait for the slowest
                for node in nodes:
                    node.lose("its start was given up")
                raise


def _live_nodes() -> dict[str, Any]:
    """Return Ray's entry for each live node, by its id."""
    import ray

    try:
        return {entry["NodeID"]: entry for entry in ray.nodes() if entry["Alive"]}
    except (ray.exceptions.RayError, OSError) as error:
        raise InfraError(f"the head of the Ray cluster does not answer: {error}") from None


def _describe_devices(nodes: Sequence[RayNode]) -> str:
    each_once = {node.id: node for node in nodes}.values()
    models = Counter(device.model for node in each_once for device in node.facts.devices)
    return "; ".join(f"{number} of {model}" for model, number in models.items()) or "no GPU"


def _missing_software(node: RayNode, recipe: Recipe) -> list[str]:
    try:
        return node.missing_software(recipe)
    except NodeLost:
        return []
    except SetupFailed as failure:
        return [failure.reason]
