"""What the driver and a node's agent tell each other."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from matrix_bisect.executors.devices.demand import Demand
from matrix_bisect.model.events import Activity
from matrix_bisect.model.hardware import Device
from matrix_bisect.model.probe import Kind, Outcome, Probe
from matrix_bisect.model.recipe import Command


@dataclass(frozen=True)
class AgentSettings:
    """What the driver tells every node once."""

    run_id: str
    owner: str  # the same for later runs from the same folder, which then find their files on the node
    devices: str | None = None  # the value of --devices
    on_the_driver: bool = False  # the node is the user's own machine
    health_check: Command = ()


@dataclass(frozen=True)
class Allowance:
    """What a cluster says of one node's devices."""

    most_gpus: int | None = None  # None: all that the node has
    declared: tuple[Device, ...] = ()  # without ids; believed only if no tool on the node lists any of their kind


@dataclass(frozen=True)
class NodeFacts:
    """What a node says of itself, once its agent has started."""

    root: str = ""  # of its mirror
    devices: tuple[Device, ...] = ()
    environments: frozenset[str] = frozenset()  # the keys of those that it has built before


@dataclass(frozen=True)
class Order:
    """A probe for a node to run."""

    ticket: str  # names the order in later questions
    probe: Probe
    cap: float | None
    environment_key: str  # empty if the node need not remember that it built the environment
    demand: Demand
    usable: Sequence[Device] = ()  # in order of preference


@dataclass(frozen=True)
class DeadDevices:
    """Stands in for an outcome that these devices spoilt."""

    devices: Sequence[Device]


@dataclass(frozen=True)
class FilePart:
    """A piece of a file that was saved with a probe's log."""

    name: str
    offset: int
    data: bytes


@dataclass(frozen=True)
class Update:
    """What has happened to an order since the driver last asked."""

    activities: list[Activity]
    log: bytes
    result: Outcome | DeadDevices | None  # None while it runs
    file: FilePart | None = None  # the files come after the log, and before the result


@dataclass(frozen=True)
class Refusal:
    """An exception in the agent, on its way to the driver."""

    kind: Kind
    reason: str
    is_usage_error: bool = False
