"""Which GPUs this machine has, who holds each, and whether one is still alive."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import platform
import re
import shutil
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.model.hardware import Device, describe_needs, suitable
from matrix_bisect.model.recipe import Recipe
from matrix_bisect.support.errors import UsageError

MASKS = {"cuda": "CUDA_VISIBLE_DEVICES", "xpu": "ZE_AFFINITY_MASK"}


def _output(*command: str) -> str | None:
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=30, check=True).stdout
    except (OSError, subprocess.SubprocessError, UnicodeError):
        return None


def _nvidia(*which: str) -> dict[str, Device]:
    """By UUID."""
    query = "--query-gpu=index,name,compute_cap,driver_version,uuid"
    lines = (_output("nvidia-smi", query, "--format=csv,noheader", *which) or "").splitlines()
    rows = [[cell.strip() for cell in line.split(",")] for line in lines]
    return {
        row[4] if row[4:] else row[0]: Device("cuda", *row[:4]) for row in rows if len(row) >= 4 and row[0].isdigit()
    }


def _intel() -> list[Device]:
    with contextlib.suppress(ValueError, KeyError, TypeError):
        listed = json.loads(_output("xpu-smi", "discovery", "-j") or "")["device_list"]
        return [Device("xpu", str(entry["device_id"]), entry.get("device_name", "")) for entry in listed]
    found = re.findall(
        r"\[level_zero:gpu\]\[level_zero:(\d+)\] [^,]*, (.*?)(?: [\d.]+)? \[(.*)\]", _output("sycl-ls") or ""
    )
    return [Device("xpu", id, name, driver=driver) for id, name, driver in found]


def _mask(kind: str) -> list[str] | None:
    mask = os.environ.get(MASKS[kind])
    if mask is None or (kind == "xpu" and not mask):
        return None
    return [id.strip() for id in mask.split(",") if id.strip() and not id.strip().startswith("-")]


def _visible(kind: str, present: Mapping[str, Device]) -> list[Device]:
    """In the order of the mask that is already set."""
    mask, found = _mask(kind), []
    for id in mask or ():
        fitting = [
            d
            for uuid, d in present.items()
            if d.id == id.partition(".")[0] or (not id.isdigit() and uuid.startswith(id))
        ]
        fitting = fitting or (list(present.values()) if id.startswith("MIG-") else [])
        found += [replace(device, id=id) for device in fitting[:1]]
    return list(present.values()) if mask is None else found


def detect() -> list[Device]:
    return [*_visible("cuda", _nvidia()), *_visible("xpu", {device.id: device for device in _intel()})]


@functools.cache
def machine() -> tuple[object, ...]:
    """What else about this machine could change an outcome."""
    cpu = Path("/proc/cpuinfo")
    model = re.search(r"model name.*", cpu.read_text(errors="replace")) if cpu.exists() else None
    return platform.machine(), platform.release(), os.cpu_count(), model and model[0]


def parse_devices(text: str, present: Sequence[Device]) -> list[Device]:
    """Numbers count within the mask that is already set. Devices that no tool reports are taken on trust."""
    if text == "auto":
        return list(present)
    devices, kind = [], ""
    for part in text.replace(" ", "").split(","):
        found = re.fullmatch(r"(?:(cuda|xpu):)?(\d{1,3})(?:-(\d{1,3}))?", part)
        kind = (found and found[1]) or kind
        if not found or not kind or int(found[3] or found[2]) < int(found[2]):
            raise UsageError(f"--devices {text}: write cuda:0-7, xpu:0,2 or auto")
        mask, known = _mask(kind), {device.id: device for device in present if device.kind == kind}
        for number in range(int(found[2]), int(found[3] or found[2]) + 1):
            if mask is not None and number >= len(mask):
                raise UsageError(f"--devices {text}: {MASKS[kind]} lets only {len(mask)} be seen, counted from 0")
            id = str(number) if mask is None else mask[number]
            if known and id not in known:
                raise UsageError(f"--devices {text}: this machine has no {kind}:{number}")
            devices.append(known.get(id, Device(kind, id)))
    return list(dict.fromkeys(devices))


def mask_variables(devices: Sequence[Device]) -> dict[str, str]:
    kinds = dict.fromkeys(device.kind for device in devices)
    variables = {MASKS[kind]: ",".join(device.id for device in devices if device.kind == kind) for kind in kinds}
    if "cuda" in kinds and _mask("cuda") is None and "CUDA_DEVICE_ORDER" not in os.environ:
        variables["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # the order in which nvidia-smi counts
    return variables


def responds(device: Device) -> bool:
    """By the vendor's tool. A device that it never reported cannot be checked this way."""
    if device.name and device.kind == "cuda" and shutil.which("nvidia-smi") and not device.id.startswith("MIG-"):
        return bool(_nvidia("-i", device.id))
    if device.name and device.kind == "xpu":
        return any(found.id == device.id.partition(".")[0] for found in _intel())
    return True


class DevicePool:
    """With `slots`, every probe holds a device. Without, only those that require one do."""

    def __init__(self, devices: Sequence[Device], *, slots: bool, per_probe: int | None) -> None:
        self.devices, self.slots, self.per_probe = list(devices), slots, per_probe
        self.retired: set[Device] = set()
        self._held: set[Device] = set()
        self._changed = threading.Condition()

    def _pick(self, recipe: Recipe, devices: Sequence[Device]) -> list[Device] | None:
        number = recipe.devices or self.per_probe or (1 if self.slots else None)
        if recipe.requires:
            groups = list(suitable(recipe.requires, devices).values())
        else:
            kinds = [[device for device in devices if device.kind == kind] for kind in MASKS]
            groups = [max(kinds, key=len)] if number else []
        if any(len(group) < (number or 1) for group in groups):
            return None
        return [device for group in groups for device in group[:number]]

    def lack(self, recipe: Recipe) -> str | None:
        if self._pick(recipe, self.devices) is not None:
            return None
        have = "; ".join(dict.fromkeys(device.model for device in self.devices)) or "no GPU"
        return f"{describe_needs(recipe.requires, recipe.devices or self.per_probe)}; this machine has {have}"

    @contextlib.contextmanager
    def hold(self, recipe: Recipe, check: Callable[[], None]) -> Iterator[list[Device]]:
        if lack := self.lack(recipe):
            raise SetupFailed("unavailable", lack)
        with self._changed:
            while True:
                alive = [device for device in self.devices if device not in self.retired]
                if self._pick(recipe, alive) is None:
                    raise SetupFailed("infra", "every device that could run this has failed its health check")
                held = self._pick(recipe, [device for device in alive if device not in self._held])
                if held is not None:
                    break
                check()
                self._changed.wait(0.1)
            self._held.update(held)
        try:
            yield held
        finally:
            with self._changed:
                self._held.difference_update(held)
                self._changed.notify_all()
