"""Finds the peak GPU memory of a command, from NVIDIA's management library."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import psutil
import pynvml

from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.executors.devices.masks import MASKS


class GpuMeter:
    """
    The highest GPU memory use of a command so far. Make it before the command starts.

    The driver lists the memory of each process, by the host's process ids. In a container those are not ours, so
    there the growth on the command's devices stands in for it.
    """

    def __init__(self, variables: Mapping[str, str]) -> None:
        try:
            pynvml.nvmlInit()
        except pynvml.NVMLError as error:
            raise _unavailable(f"its driver does not answer ({error})") from None
        try:
            self._cards = [pynvml.nvmlDeviceGetHandleByIndex(at) for at in range(pynvml.nvmlDeviceGetCount())]
            self._visible = _visible(self._cards, variables.get(MASKS["cuda"]))
            self._used_at_first = self._used()
        except pynvml.NVMLError as error:
            self.close()
            raise _unavailable(f"the driver does not tell its memory ({error})") from None
        if not self._visible:
            self.close()
            raise _unavailable("the command can see none")
        # In a container, the id of a stranger on the host may by chance be that of one of our processes.
        self._strangers = set(self._by_process())
        self._highest_own = 0
        self._highest_growth = 0

    @property
    def peak(self) -> int:
        """The peak in bytes, on all devices together."""
        return self._highest_own or self._highest_growth

    def sample(self, processes: Sequence[psutil.Process]) -> None:
        """Look at the devices once more. `processes` are the command's."""
        ours = {process.pid for process in processes} - self._strangers
        own = sum(used for pid, used in self._by_process().items() if pid in ours)
        self._highest_own = max(self._highest_own, own)
        with contextlib.suppress(pynvml.NVMLError):  # the health check deals with a device that has died
            self._highest_growth = max(self._highest_growth, self._used() - self._used_at_first)

    def close(self) -> None:
        """Let go of the driver."""
        pynvml.nvmlShutdown()

    def _used(self) -> int:
        return sum(pynvml.nvmlDeviceGetMemoryInfo(device).used for device in self._visible)

    def _by_process(self) -> dict[int, int]:
        """Return the bytes that each process has on all cards, as far as the driver tells."""
        used: dict[int, int] = {}
        for card in self._cards:
            with contextlib.suppress(pynvml.NVMLError):
                for process in pynvml.nvmlDeviceGetComputeRunningProcesses(card):
                    used[process.pid] = used.get(process.pid, 0) + (process.usedGpuMemory or 0)
        return used


def _visible(cards: Sequence[Any], mask: str | None) -> list[Any]:
    """Return the devices that a value of CUDA_VISIBLE_DEVICES shows."""
    if mask is None:
        return list(cards)
    devices: list[Any] = []
    for id in filter(None, map(str.strip, mask.split(","))):
        if id.isdigit():
            devices += cards[int(id) : int(id) + 1]
        elif id.startswith("MIG-"):
            devices.append(pynvml.nvmlDeviceGetHandleByUUID(id))
        else:
            devices += [card for card in cards if pynvml.nvmlDeviceGetUUID(card).startswith(id)]
    return devices


def _unavailable(why: str) -> SetupFailed:
    return SetupFailed("unavailable", f"--measure gpu-memory needs an NVIDIA GPU, and {why}")
