"""NVIDIA's cards. nvidia-smi ignores the mask and counts by PCI bus, while CUDA counts the fastest card first."""

from __future__ import annotations

import os
import re
import shutil
import sys
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace

from matrix_bisect.model.hardware import Device

from .masks import CUDA_ORDER, MASKS, PCI_ORDER, inherited_mask
from .tools import ask

_QUERY = ("nvidia-smi", "--query-gpu=index,name,compute_cap,driver_version,uuid", "--format=csv,noheader")
_BROKEN = re.compile(r"Unable to determine the device handle|GPU is lost|GPU requires reset|Unknown Error")
_MOST_CARDS = 16  # that are asked for one by one
# Prints the UUID of each card, in CUDA's order. It runs in a process of its own, so that we never load the driver.
_ASK_CUDA = """
import ctypes
cuda, device, uuid = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.create_string_buffer(16)
number = 0
cuda.cuInit(0)
while cuda.cuDeviceGet(ctypes.byref(device), number) == 0 and cuda.cuDeviceGetUuid(uuid, device) == 0:
    print(uuid.raw.hex())
    number += 1
"""


def visible() -> list[Device]:
    """Return the working cards that the inherited mask shows, in its order and under its ids."""
    listing = _listing()
    cards = _read_cards(listing)
    mask = inherited_mask("cuda")
    if mask is None:
        return list(cards.values())
    if any(id.isdigit() for id in mask):
        cards = _numbered_as_in_the_mask(cards)
    devices = []
    for id in mask:
        if card := _find(id, cards):
            devices.append(replace(card, id=id))
        elif not _BROKEN.search(listing):  # CUDA reads a mask only as far as its first entry that names no card
            break
    return devices


def broken() -> list[str]:
    """Return what nvidia-smi says of the cards that it cannot reach."""
    return [line.strip() for line in ask(*_QUERY).splitlines() if _BROKEN.search(line)]


def responds(device: Device) -> bool:
    """Return whether nvidia-smi still reaches a card."""
    if not shutil.which("nvidia-smi"):
        return True
    return bool(_read_cards(ask(*_QUERY, "-i", device.address)))


def _listing() -> str:
    """Return nvidia-smi's list. With some drivers one lost card empties it, though the others answer by number."""
    listing = ask(*_QUERY)
    if _BROKEN.search(listing) and not _read_cards(listing):
        return "\n".join(ask(*_QUERY, "-i", str(number)) for number in range(_MOST_CARDS))
    return listing


def _read_cards(listing: str) -> dict[str, Device]:
    """Return the working cards in a list, by UUID."""
    cards = {}
    for line in listing.splitlines():
        cells = [cell.strip() for cell in line.split(",")]
        if len(cells) >= 4 and cells[0].isdigit() and not _BROKEN.search(line):
            index, name, capability, driver, *rest = cells
            card = Device("cuda", index, name, capability, driver, address=index, numbering=(PCI_ORDER,))
            cards[rest[0] if rest else index] = card
    return cards


def _numbered_as_in_the_mask(cards: dict[str, Device]) -> dict[str, Device]:
    """Return the cards with the numbers that CUDA gives them. Where it cannot be asked, nvidia-smi's stay."""
    are_all_alike = len({card.name for card in cards.values()}) <= 1
    if are_all_alike or (CUDA_ORDER, os.environ.get(CUDA_ORDER)) == PCI_ORDER:
        return cards
    order = _cudas_order()
    if set(order) != cards.keys():
        return cards
    return {key: replace(cards[key], id=str(number), numbering=()) for number, key in enumerate(order)}


def _cudas_order() -> Sequence[str]:
    printed = ask(sys.executable, "-I", "-c", _ASK_CUDA, without=[MASKS["cuda"]])
    return [f"GPU-{uuid.UUID(digits)}" for digits in re.findall(r"(?m)^[0-9a-f]{32}$", printed)]


def _find(id: str, cards: Mapping[str, Device]) -> Device | None:
    """Return the card that an entry of a mask means: a number, the start of a UUID, or a MIG slice."""
    for key, card in cards.items():
        starts_the_uuid = not id.isdigit() and key.startswith(id)
        if card.id == id or starts_the_uuid:
            return card
    if id.startswith("MIG-") and cards:  # our query does not say which card a slice belongs to
        return replace(next(iter(cards.values())), address="")
    return None
