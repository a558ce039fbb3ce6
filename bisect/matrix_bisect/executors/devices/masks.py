"""The variables that limit which GPUs a process sees, and `--devices`, which counts within them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence

from matrix_bisect.model.hardware import Device
from matrix_bisect.support.errors import UsageError

MASKS = {"cuda": "CUDA_VISIBLE_DEVICES", "xpu": "ZE_AFFINITY_MASK"}  # by kind of device
_RANGE = re.compile(r"(?:(?P<kind>cuda|xpu):)?(?P<first>\d{1,3})(?:-(?P<last>\d{1,3}))?")


def inherited_mask(kind: str) -> list[str] | None:
    """Return the ids that this process may see, or None if it may see every device of this kind."""
    mask = os.environ.get(MASKS[kind])
    if mask is None:
        return None
    if kind == "xpu" and not mask:  # an empty mask hides all of NVIDIA's cards, and none of Intel's
        return None
    ids = [id.strip() for id in mask.split(",")]
    return [id for id in ids if id and not id.startswith("-")]


def mask_variables(devices: Sequence[Device]) -> dict[str, str]:
    """Return the variables that show a command only these devices."""
    variables = {}
    for kind, name in MASKS.items():
        if ids := [device.id for device in devices if device.kind == kind]:
            variables[name] = ",".join(ids)
    ids_are_from_nvidia_smi = MASKS["cuda"] in variables and inherited_mask("cuda") is None
    if ids_are_from_nvidia_smi and "CUDA_DEVICE_ORDER" not in os.environ:
        variables["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # the order in which nvidia-smi counts
    return variables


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
