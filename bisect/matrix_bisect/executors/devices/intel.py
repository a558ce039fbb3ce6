"""
Intel's cards.

Both tools list only what the mask and the selector show, numbered from 0, so they are asked without those. xpu-smi
counts whole cards by PCI address. A mask counts stacks, of which a card may have two, except under COMPOSITE.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from matrix_bisect.model.hardware import Device

from .masks import MASKS, SELECTOR, inherited_mask
from .tools import ask

_FILTERS = (MASKS["xpu"], SELECTOR, "SYCL_DEVICE_FILTER", "SYCL_DEVICE_ALLOWLIST")
_PCI_ORDER = ("ZE_ENABLE_PCI_ID_DEVICE_ORDER", "1")  # as xpu-smi sets it for itself
# [level_zero:gpu][level_zero:0] Intel(R) Level-Zero, Intel(R) Arc(TM) Pro B60 Graphics 20.1.0 [1.6.33578]
_SYCL_DEVICE = re.compile(r"\[level_zero:gpu\]\[level_zero:(\d+)\] [^,]*, (.*?)(?: [\d.]+)? \[(.*)\]")


@dataclass(frozen=True)
class _Card:
    device: Device
    entries: Sequence[str]  # those of a mask that mean this card, or one of its stacks


def visible() -> list[Device]:
    """Return the working cards, or else the cards and stacks that the inherited mask shows, under its ids."""
    cards = _cards()
    mask = inherited_mask("xpu")
    if mask is None:
        return [replace(card.device, mask=",".join(card.entries)) for card in cards]
    devices = []
    for id in mask:
        number, has_stack, _ = id.partition(".")  # CARD.STACK
        for card in cards:
            if number in ([card.device.id] if has_stack else card.entries):
                devices.append(replace(card.device, id=id))
    return devices


def broken() -> list[str]:
    """Return a line for each card that xpu-smi lists in a state in which it cannot compute."""
    return [
        f"xpu:{entry.get('device_id')} {entry.get('device_name', '')}: {entry['device_state']}"
        for entry in _discover().get("device_list") or ()
        if not _works(entry)
    ]


def responds(device: Device) -> bool:
    """
    Return whether a card works, and still has its number.

    The cards after a lost one move up, so that their masks lead to another card or to none.
    """
    return any(listed.address == device.address for listed in _by_xpu_smi() or _by_sycl_ls())


def _cards() -> list[_Card]:
    listed = _by_xpu_smi()
    if not listed:  # sycl-ls counts just as a mask does
        return [_Card(device, [device.id]) for device in _by_sycl_ls()]
    counts_stacks = os.environ.get("ZE_FLAT_DEVICE_HIERARCHY") != "COMPOSITE"
    details: dict[str, dict[str, Any]] = {}  # by model. The list leaves them out, and each call takes a while
    cards = []
    stacks_so_far = 0
    for device in listed:
        if device.name not in details:
            details[device.name] = _discover("-d", device.id)
        about = details[device.name]
        stacks = _count_stacks(about)
        entries = [device.id]
        if counts_stacks:
            entries = [str(stacks_so_far + stack) for stack in range(stacks)]
        stacks_so_far += stacks
        cards.append(_Card(replace(device, driver=str(about.get("driver_version", ""))), entries))
    return cards


def _count_stacks(details: dict[str, Any]) -> int:
    tiles = str(details.get("number_of_tiles"))
    return max(1, int(tiles)) if tiles.isdigit() else 1


def _by_xpu_smi() -> list[Device]:
    devices = []
    for entry in _discover().get("device_list") or ():
        if _works(entry) and "device_id" in entry:
            id = str(entry["device_id"])
            address = f"{id} at {entry.get('pci_bdf_address')}"
            devices.append(Device("xpu", id, entry.get("device_name", ""), address=address, numbering=(_PCI_ORDER,)))
    return devices


def _by_sycl_ls() -> list[Device]:
    listed = _SYCL_DEVICE.findall(ask("sycl-ls", without=_FILTERS))
    # It gives no addresses. So once the list is shorter, any card may be the lost one.
    return [Device("xpu", id, name, driver=driver, address=f"{id} of {len(listed)}") for id, name, driver in listed]


def _works(entry: dict[str, Any]) -> bool:
    return bool(entry.get("device_state", "normal") == "normal")  # before version 2, xpu-smi gives no state


def _discover(*selection: str) -> dict[str, Any]:
    try:
        answer = json.loads(ask("xpu-smi", "discovery", *selection, "-j", without=_FILTERS))
    except ValueError:
        return {}
    return answer if isinstance(answer, dict) else {}
