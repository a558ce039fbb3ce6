"""Asks the vendors' tools which GPUs this machine has, and whether one is still alive."""

from __future__ import annotations

import contextlib
import json
import re
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import replace

from matrix_bisect.model.hardware import Device

from .masks import inherited_mask

_SECONDS_TO_ANSWER = 30
_NVIDIA_QUERY = ("--query-gpu=index,name,compute_cap,driver_version,uuid", "--format=csv,noheader")
# [level_zero:gpu][level_zero:0] Intel(R) Level-Zero, Intel(R) Arc(TM) Pro B60 Graphics 20.1.0 [1.6.33578]
_SYCL_DEVICE = re.compile(r"\[level_zero:gpu\]\[level_zero:(\d+)\] [^,]*, (.*?)(?: [\d.]+)? \[(.*)\]")


def detect() -> list[Device]:
    """Return the GPUs that this process can see."""
    return [*_visible("cuda", _nvidia_cards()), *_visible("xpu", _intel_cards())]


def responds(device: Device) -> bool:
    """Return whether the vendor's tool still lists a device. One that it never listed is taken to be alive."""
    if not device.name:
        return True
    if device.kind == "xpu":
        return _card_of(device.id) in _intel_cards()
    if _is_mig(device.id) or not shutil.which("nvidia-smi"):
        return True
    return bool(_nvidia_cards("-i", device.id))


def _visible(kind: str, cards: Mapping[str, Device]) -> list[Device]:
    """Return the cards that the inherited mask shows, in its order and under its ids."""
    mask = inherited_mask(kind)
    if mask is None:
        return list(cards.values())
    visible = []
    for id in mask:
        if card := _find(id, cards):
            visible.append(replace(card, id=id))
    return visible


def _find(id: str, cards: Mapping[str, Device]) -> Device | None:
    """Return the card that an entry of a mask means: a number, a tile, the start of a UUID, or a MIG slice."""
    for uuid, card in cards.items():
        starts_the_uuid = not id.isdigit() and uuid.startswith(id)
        if card.id == _card_of(id) or starts_the_uuid:
            return card
    if _is_mig(id):  # our query does not say which card a slice belongs to
        return next(iter(cards.values()), None)
    return None


def _card_of(id: str) -> str:
    """Return the card's own id. Intel spells one tile of a card as CARD.TILE."""
    return id.partition(".")[0]


def _is_mig(id: str) -> bool:
    return id.startswith("MIG-")


def _nvidia_cards(*selection: str) -> dict[str, Device]:
    """Return the cards that nvidia-smi lists, by UUID."""
    cards = {}
    for line in _output("nvidia-smi", *_NVIDIA_QUERY, *selection).splitlines():
        cells = [cell.strip() for cell in line.split(",")]
        if len(cells) >= 4 and cells[0].isdigit():
            index, name, capability, driver, *uuid = cells
            cards[uuid[0] if uuid else index] = Device("cuda", index, name, capability, driver)
    return cards


def _intel_cards() -> dict[str, Device]:
    """Return the cards that xpu-smi lists, or else those that sycl-ls does, by id."""
    cards = {}
    with contextlib.suppress(ValueError, KeyError, TypeError):
        for entry in json.loads(_output("xpu-smi", "discovery", "-j"))["device_list"]:
            id = str(entry["device_id"])
            cards[id] = Device("xpu", id, entry.get("device_name", ""))
        return cards
    listed = _SYCL_DEVICE.findall(_output("sycl-ls"))
    return {id: Device("xpu", id, name, driver=driver) for id, name, driver in listed}


def _output(*command: str) -> str:
    """Return what a tool prints, or nothing if it is absent or fails."""
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=_SECONDS_TO_ANSWER, check=True).stdout
    except (OSError, subprocess.SubprocessError, UnicodeError):
        return ""
