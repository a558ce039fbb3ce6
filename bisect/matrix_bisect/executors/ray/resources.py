"""From what a recipe needs to a node's devices, and from those to Ray resources."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from matrix_bisect.executors.devices import MASKS
from matrix_bisect.model.hardware import Device, Need, suitable

Resources = Mapping[str, float]
_DECLARED = re.compile(r"(cuda|xpu)(?::(?:(\d+\.\d+)|(\S.*)))?")


@dataclass(frozen=True)
class Demand:
    """`number` devices of each kind that is required, or of any one kind if none is."""

    requires: tuple[str, ...] = ()
    number: int = 0

    def choose(self, devices: Sequence[Device]) -> list[Device] | None:
        """The first that will do, or None if there are too few."""
        if self.requires:
            groups = list(suitable(self.requires, devices).values())
        else:
            groups = [max(([device for device in devices if device.kind == kind] for kind in MASKS), key=len)]
        if any(len(group) < self.number for group in groups):
            return None
        return [device for group in groups for device in group[: self.number]]


def declared_devices(resources: Resources, kind: str, mask: Sequence[str] | None) -> list[Device]:
    """Those that resources such as `cuda:9.0` and `xpu:B60` stand for, numbered in the order of their names."""
    models = [
        (found[3] or "", found[2] or "")
        for name, amount in sorted(resources.items())
        if (found := _DECLARED.fullmatch(name)) and found[1] == kind
        for _ in range(int(amount))
    ]
    ids = map(str, range(len(models))) if mask is None else mask
    return [Device(kind, id, *model) for id, model in zip(ids, models, strict=False)]


def gpu_kind(devices: Sequence[Device]) -> str:
    """What Ray's own `GPU` resource counts on a node with these devices."""
    return "cuda" if any(device.kind == "cuda" for device in devices) else "xpu"


def within_allowance(devices: Sequence[Device], resources: Resources) -> list[Device]:
    """A node that was started with `--num-gpus 2` lends its first two cards and no more."""
    counted = [device for device in devices if device.kind == gpu_kind(devices)]
    beyond = counted[int(resources["GPU"]) :] if resources.get("GPU") else []
    return [device for device in devices if device not in beyond]


def bundle(held: Sequence[Device], devices: Sequence[Device], resources: Resources) -> dict[str, float]:
    """What to reserve on a node for one probe, so that Ray gives it to nobody else."""
    wanted = Counter({"CPU": 1})
    for device in held:
        wanted["GPU"] += device.kind == gpu_kind(devices)
        wanted.update(name for name in resources if _describes(name, device))
    return {name: min(amount, resources[name]) for name, amount in wanted.items() if amount and resources.get(name)}


def _describes(resource: str, device: Device) -> bool:
    found = _DECLARED.fullmatch(resource)
    if found and found[2]:
        return (device.kind, device.capability) == (found[1], found[2])
    return bool(found) and Need.parse(resource).met_by(device)
