"""Which of a node's devices the agent may use, and how it keeps them from other drivers."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from matrix_bisect.executors.devices.demand import Demand
from matrix_bisect.executors.devices.masks import MASKS, inherited_mask, parse_devices
from matrix_bisect.model.hardware import Device
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.files import cache_folder, try_lock
from matrix_bisect.support.serial import digest

from .messages import AgentSettings, Allowance


def undetected_devices(allowance: Allowance, detected: Sequence[Device]) -> list[Device]:
    """Return the declared devices of each kind that no tool lists, with the ids that they have on this node."""
    devices = []
    for kind in MASKS:
        if any(device.kind == kind for device in detected):
            continue
        declared = [device for device in allowance.declared if device.kind == kind]
        ids = inherited_mask(kind)
        if ids is None:
            ids = [str(number) for number in range(len(declared))]
        devices += [replace(device, id=id) for device, id in zip(declared, ids, strict=False)]
    return devices


def gpu_kind(devices: Sequence[Device]) -> str:
    """Return the kind of device that a cluster counts as the GPUs of a node with these."""
    return "cuda" if any(device.kind == "cuda" for device in devices) else "xpu"


def allowed_devices(present: Sequence[Device], allowance: Allowance, settings: AgentSettings) -> list[Device]:
    """Return the devices that both the cluster and `--devices` let us use."""
    devices = list(present)
    if allowance.most_gpus is not None:
        gpus = [device for device in present if device.kind == gpu_kind(present)]
        devices = [device for device in present if device not in gpus[allowance.most_gpus :]]
    if not settings.devices or settings.devices == "auto":
        return devices
    if settings.on_the_driver:  # only here does the user know of cards that nothing reports
        return parse_devices(settings.devices, devices)
    try:
        named = {(device.kind, device.id) for device in parse_devices(settings.devices, [])}
    except UsageError:  # this node's mask shows fewer
        return []
    return [device for device in devices if (device.kind, device.id) in named]


def claim(demand: Demand, usable: Sequence[Device], locks: contextlib.ExitStack) -> list[Device] | None:
    """
    Lock enough devices for a demand until `locks` is closed. Return None if too few are free.

    A lock on each card also covers those that the cluster does not know, or cannot tell apart.
    """
    free = list(usable)
    while (chosen := demand.choose(free)) is not None:
        with contextlib.ExitStack() as attempt:
            taken = [device for device in chosen if not attempt.enter_context(try_lock(_lock_file(device)))]
            if not taken:
                locks.push(attempt.pop_all())
                return chosen
        free = [device for device in free if device not in taken]
    return None


def _lock_file(device: Device) -> Path:
    return cache_folder() / "locks" / f"{digest(device.kind, device.id)}.lock"
