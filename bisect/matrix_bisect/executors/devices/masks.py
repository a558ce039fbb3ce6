"""The variables that limit which GPUs a process sees, and `--devices`, which counts within them."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterator, Sequence

from matrix_bisect.model.hardware import Device
from matrix_bisect.support.errors import UsageError

MASKS = {"cuda": "CUDA_VISIBLE_DEVICES", "xpu": "ZE_AFFINITY_MASK"}  # by kind of device
CUDA_ORDER = "CUDA_DEVICE_ORDER"
PCI_ORDER = (CUDA_ORDER, "PCI_BUS_ID")  # the order in which nvidia-smi counts
SELECTOR = "ONEAPI_DEVICE_SELECTOR"  # picks among the devices that Intel's mask shows
_SELECTED_BY_NUMBER = re.compile(r"level_zero:(\d+(?:,\d+)*)")
_RANGE = re.compile(r"(?:(?P<kind>cuda|xpu):)?(?P<first>\d{1,3})(?:-(?P<last>\d{1,3}))?")


def inherited_mask(kind: str) -> list[str] | None:
    """Return the ids that this process may see, or None if it may see every device of this kind."""
    mask = os.environ.get(MASKS[kind])
    if kind == "xpu":
        return _intel_mask(mask)
    if mask is None:
        return None
    # CUDA reads a mask only as far as its first invalid entry.
    return list(itertools.takewhile(lambda id: id and not id.startswith("-"), map(str.strip, mask.split(","))))


def mask_variables(devices: Sequence[Device]) -> dict[str, str]:
    """Return the variables that show a command only these devices."""
    variables = {}
    for kind, name in MASKS.items():
        if entries := [device.mask or device.id for device in devices if device.kind == kind]:
            variables[name] = ",".join(entries)
    for device in devices:
        variables.update(device.numbering)
    is_numbered_by_the_option = MASKS["cuda"] in variables and inherited_mask("cuda") is None
    if is_numbered_by_the_option and CUDA_ORDER not in os.environ:
        variables.update([PCI_ORDER])
    if MASKS["xpu"] in variables and _selected_numbers():
        variables[SELECTOR] = "level_zero:gpu"  # its numbers would count within the new mask
    return variables


def _intel_mask(mask: str | None) -> list[str] | None:
    """Return the ids that both the mask and the selector show. An empty mask hides none of Intel's cards."""
    selected = _selected_numbers()
    if not mask:
        return [str(number) for number in selected] or None
    ids = [id for id in map(str.strip, mask.split(",")) if id and not id.startswith("-")]
    if selected:
        return [ids[number] for number in selected if number < len(ids)]
    return ids


def _selected_numbers() -> list[int]:
    found = _SELECTED_BY_NUMBER.fullmatch(os.environ.get(SELECTOR, ""))
    return [int(number) for number in found[1].split(",")] if found else []


def parse_devices(option: str, present: Sequence[Device]) -> list[Device]:
    """
    Return the devices that `--devices` names.

    Its numbers count within the inherited mask. If no device of a kind is present, the numbers are taken on trust.
    """
    if option == "auto":
        return list(present)
    devices = []
    for kind, number in _numbers(option):
        id = str(number)
        mask = inherited_mask(kind)
        if mask is not None:
            if number >= len(mask):
                raise UsageError(f"--devices {option}: {MASKS[kind]} lets only {len(mask)} be seen, counted from 0")
            id = mask[number]
        known = {device.id: device for device in present if device.kind == kind}
        if known and id not in known:
            raise UsageError(f"--devices {option}: this machine has no {kind}:{number}")
        devices.append(known.get(id, Device(kind, id)))
    return list(dict.fromkeys(devices))


def _numbers(option: str) -> Iterator[tuple[str, int]]:
    """Yield the kind and the number of each device. A part that names no kind is of the kind before it."""
    misspelt = UsageError(f"--devices {option}: write cuda:0-7, xpu:0,2 or auto")
    kind = ""
    for part in option.replace(" ", "").split(","):
        found = _RANGE.fullmatch(part)
        if not found:
            raise misspelt
        kind = found["kind"] or kind
        first = int(found["first"])
        last = int(found["last"] or first)
        if not kind or last < first:
            raise misspelt
        for number in range(first, last + 1):
            yield kind, number
