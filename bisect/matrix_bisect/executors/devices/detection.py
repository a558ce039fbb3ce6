"""Asks the vendors' tools which GPUs this machine has, and whether one is still alive."""

from __future__ import annotations

from matrix_bisect.model.hardware import Device

from . import intel, nvidia


def detect() -> list[Device]:
    """Return the working GPUs that this process can see."""
    return [*nvidia.visible(), *intel.visible()]


def broken_cards() -> list[str]:
    """Return a line for each card that the vendor's tool knows of, and reports as broken."""
    return [*nvidia.broken(), *intel.broken()]


def responds(device: Device) -> bool:
    """Return whether the vendor's tool still lists a device as working. One that it never listed is taken to be."""
    if not device.address:
        return True
    if device.kind == "xpu":
        return intel.responds(device)
    return nvidia.responds(device)
