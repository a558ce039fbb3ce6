"""What the cluster's nodes have, and what a job must ask for to get the devices that its probe needs."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from matrix_bisect.executors.devices.demand import Demand
from matrix_bisect.model.hardware import Device
from matrix_bisect.support.errors import UsageError, did_you_mean

from .cards import card_of

# Prints a line for each group of nodes that are alike: partition, time limit, nodes, their number, gres, features.
SINFO = ("sinfo", "--noheader", "--all", "--format=%P|%l|%N|%D|%G|%f")
_GPUS = re.compile(r"(?:^|,)gpu(?::(?!no_consume:)(?:\(null\)|(?P<type>[^:,()]+)))?(?::no_consume)?:(?P<number>\d+)\b")
_TIME_LIMIT = re.compile(r"(?:(?:(\d+)-)?(\d+):)?(\d+):\d+")


@dataclass(frozen=True)
class GpuKind:
    """GPUs that are alike, as far as Slurm tells."""

    type: str = ""  # as in `--gres=gpu:TYPE:2`; many clusters name none
    card: Device | None = None  # None if no label says which it is

    def cards(self, number: int) -> list[Device]:
        """Return so many of its cards, or none if they are unknown."""
        return [replace(self.card, id=str(at)) for at in range(number)] if self.card else []


@dataclass(frozen=True)
class NodeGroup:
    """Nodes of one partition that have the same."""

    partition: str
    is_default: bool
    most_minutes: float
    nodes: str  # in Slurm's short form, such as gpu[01-16]
    size: int
    gpus: Mapping[GpuKind, int]  # on each node


@dataclass(frozen=True)
class Placement:
    """What a job asks Slurm for."""

    partitions: tuple[str, ...] = ()  # none leaves the choice to Slurm
    gpu: GpuKind = GpuKind()
    gpus: int = 0
    excluded: tuple[str, ...] = ()  # nodes with other GPUs, which the type alone does not rule out
    most_minutes: float = math.inf


class Cluster:
    """The nodes that this run's jobs may use."""

    def __init__(self, listing: str, partitions: Sequence[str], declared: Mapping[str, Device]) -> None:
        """`listing` is what `SINFO` prints. Without `partitions`, jobs go to the default one."""
        self._all = list(_read_groups(listing, declared))
        self._names_partitions = bool(partitions)
        known = sorted({group.partition for group in self._all})
        for name in partitions:
            if name not in known:
                raise UsageError(f"the cluster has no partition {name!r}{did_you_mean(name, known)}")
        if partitions:
            self._usable = [group for group in self._all if group.partition in partitions]
        else:
            self._usable = [group for group in self._all if group.is_default] or self._all

    def place(self, demand: Demand) -> Placement | None:
        """
        Return what to ask for, or None if no node will do.

        Of the GPUs that fit, all probes get the kind that there is most of, since a search compares them.
        """
        if not demand.number:
            return self._on(self._usable)
        offered = _offered(self._usable, demand)
        if not offered:
            return None
        gpu = max(offered, key=offered.__getitem__)
        placement = self._on([group for group in self._usable if group.gpus.get(gpu, 0) >= demand.number])
        excluded = [
            group.nodes
            for group in self._usable
            if group.partition in (placement.partitions or [group.partition]) and _could_give_another(group, gpu)
        ]
        return replace(placement, gpu=gpu, gpus=demand.number, excluded=tuple(dict.fromkeys(excluded)))

    def lack(self, demand: Demand) -> str | None:
        """Say what is missing, if no node could meet the demand."""
        if self.place(demand):
            return None
        most: Counter[str] = Counter()
        for group in self._usable:
            most |= Counter({_name_of(gpu): number for gpu, number in group.gpus.items()})
        has = " and ".join(f"{name} (up to {number} on a node)" for name, number in most.items()) or "no GPU"
        lack = f"{demand}; in {' and '.join(_partitions_of(self._usable))}, Slurm has {has}"
        others = [group for group in self._all if _offered([group], demand)]
        if others:
            return f"{lack}; try --slurm-partition {','.join(_partitions_of(others))}"
        return lack

    def _on(self, groups: Sequence[NodeGroup]) -> Placement:
        partitions = _partitions_of(groups) if self._names_partitions else ()
        return Placement(partitions, most_minutes=max((group.most_minutes for group in groups), default=math.inf))


def _offered(groups: Sequence[NodeGroup], demand: Demand) -> Counter[GpuKind]:
    """Return how many GPUs there are of each kind that fits. Unknown cards may fit, so they are the last resort."""
    fitting: Counter[GpuKind] = Counter()
    unknown: Counter[GpuKind] = Counter()
    for group in groups:
        for gpu, number in group.gpus.items():
            if demand.is_met_by(gpu.cards(number)):
                fitting[gpu] += number * group.size
            elif not gpu.card and number >= demand.number:
                unknown[gpu] += number * group.size
    return fitting or unknown


def _could_give_another(group: NodeGroup, wanted: GpuKind) -> bool:
    """Return whether a job that asks for the type of `wanted` could get some other GPU on these nodes."""
    return any(gpu != wanted and wanted.type in ("", gpu.type) for gpu in group.gpus)


def _partitions_of(groups: Sequence[NodeGroup]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(group.partition for group in groups))


def _name_of(gpu: GpuKind) -> str:
    if not gpu.card:
        return gpu.type or "GPUs of no type"
    if gpu.card.capability:
        return f"{gpu.card.name} with capability {gpu.card.capability}"
    return gpu.card.name


def _read_groups(listing: str, declared: Mapping[str, Device]) -> Iterator[NodeGroup]:
    for line in listing.splitlines():
        if line.count("|") != 5:
            continue
        marked_partition, time_limit, nodes, size, gres, features = map(str.strip, line.split("|"))
        partition = marked_partition.removesuffix("*")
        gpus: Counter[GpuKind] = Counter()
        for found in _GPUS.finditer(gres):
            type = found["type"] or ""
            card = card_of([type, *features.split(","), partition], declared)
            gpus[GpuKind(type, card)] += int(found["number"])
        yield NodeGroup(partition, partition != marked_partition, _minutes(time_limit), nodes, int(size), gpus)


def _minutes(time_limit: str) -> float:
    """Return the minutes of a limit such as `30:00`, `2-00:00:00` or `infinite`."""
    found = _TIME_LIMIT.fullmatch(time_limit)
    if not found:
        return math.inf
    days, hours, minutes = map(int, found.groups("0"))
    return (days * 24 + hours) * 60 + minutes
