"""Translates between a node's devices and its Ray resources."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from matrix_bisect.executors.remote.messages import Allowance
from matrix_bisect.executors.remote.node_devices import gpu_kind
from matrix_bisect.model.hardware import Device, Need

Resources = Mapping[str, float]
# The name of a resource that declares devices: `cuda`, `cuda:9.0` or `xpu:B60`.
_DECLARATION = re.compile(r"(?P<kind>cuda|xpu)(?::(?:(?P<capability>\d+\.\d+)|(?P<name>\S.*)))?")


def allowance_of(resources: Resources) -> Allowance:
    """Return what `ray start` was told of a node's devices. With `--num-gpus 2`, it lends only its first two."""
    declared = []
    for resource, amount in sorted(resources.items()):
        if found := _DECLARATION.fullmatch(resource):
            device = Device(found["kind"], "", found["name"] or "", found["capability"] or "")
            declared += [device] * int(amount)
    most_gpus = int(resources["GPU"]) if resources.get("GPU") else None
    return Allowance(most_gpus, tuple(declared))


def bundle_for(held: Sequence[Device], devices: Sequence[Device], resources: Resources) -> dict[str, float]:
    """Return what to reserve on a node for a probe that holds some of its devices, so that nobody else gets them."""
    wanted = Counter({"CPU": 1})
    for device in held:
        if device.kind == gpu_kind(devices):
            wanted["GPU"] += 1
        wanted.update(resource for resource in resources if _describes(resource, device))
    return {name: min(amount, resources[name]) for name, amount in wanted.items() if resources.get(name)}


def _describes(resource: str, device: Device) -> bool:
    found = _DECLARATION.fullmatch(resource)
    if not found:
        return False
    if found["capability"]:
        return device.kind == found["kind"] and device.capability == found["capability"]
    return Need.parse(resource).met_by(device)
