"""Watches the memory of a probe's processes while they run."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent import futures
from typing import Protocol

import psutil

from matrix_bisect.support.process import Tree

from .memory_meter import MemoryMeter

_SHORTEST_PAUSE = 0.004
_PAUSE_PER_SAMPLE = 4  # times as long as the sample took, so that watching takes a fifth of one core at most


class Meter(Protocol):
    """Finds the peak of one kind of memory."""

    @property
    def peak(self) -> int:
        """The highest use so far, in bytes."""

    def sample(self, processes: Sequence[psutil.Process]) -> None:
        """Look at the command's processes once more."""

    def close(self) -> None:
        """Let go of what it holds. `peak` can still be read."""


@contextlib.contextmanager
def metering(names: Collection[str], tree: Tree, variables: Mapping[str, str]) -> Iterator[dict[str, Meter]]:
    """Keep the meters for these values of --measure running, and lend them by their names."""
    meters: dict[str, Meter] = {}
    if "memory" in names:
        meters["memory"] = MemoryMeter(tree)
    if "gpu-memory" in names:
        from .gpu_meter import GpuMeter  # only now, as its library is slow to import

        meters["gpu-memory"] = GpuMeter(variables)
    if not meters:
        yield meters
        return

    finished = threading.Event()
    with futures.ThreadPoolExecutor(1) as thread:
        sampling = thread.submit(_keep_sampling, meters.values(), tree, finished)
        try:
            yield meters
        finally:
            finished.set()
    sampling.result()  # if the sampling broke off, the peaks are too low, and must not be used


def _keep_sampling(meters: Collection[Meter], tree: Tree, finished: threading.Event) -> None:
    with contextlib.ExitStack() as cleanup:
        for meter in meters:
            cleanup.callback(meter.close)
        pause = 0.0
        while not finished.wait(pause):
            began = time.thread_time()
            processes = tree.processes()
            for meter in meters:
                meter.sample(processes)
            pause = max(_SHORTEST_PAUSE, _PAUSE_PER_SAMPLE * (time.thread_time() - began))
