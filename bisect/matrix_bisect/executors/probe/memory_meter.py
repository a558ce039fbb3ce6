"""
Finds the peak memory of a command's whole process tree, from Linux's /proc.

A sample adds up each process's proportional set size, in which a page that N processes share counts as 1/N. What
happens between two samples shows in the peaks that the kernel keeps for each single process.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from matrix_bisect.support.process import Tree

_NUMBER = re.compile(r"^(\w+):\s+(\d+)", re.MULTILINE)


@dataclass(frozen=True)
class _Usage:
    """The memory of one process, in bytes."""

    parent: int
    size: int  # of its address space
    resident: int
    proportional: int
    peak: int  # the highest that `resident` has ever been

    def borrows_from(self, parent: _Usage) -> bool:
        """Return whether it runs in its parent's memory, as a child does between `vfork` and `exec`."""
        looks_alike = (self.size, self.resident) == (parent.size, parent.resident)
        return looks_alike and self.proportional > self.resident / 2  # a forked copy has half of each page at most


class MemoryMeter:
    """The highest memory use of a tree so far."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._highest = 0
        self._last: dict[int, _Usage] = {}

    @property
    def peak(self) -> int:
        """The peak in bytes. A process that came and went between two samples is known only by its own peak."""
        return max(self._highest, self._tree.largest_process)

    def sample(self, processes: Sequence[psutil.Process]) -> None:
        """Look at the tree's processes once more."""
        usages = _usages(processes)
        if len(usages) > 1 and _total(usages) > self._highest:
            # If a process exits while we read, its share of a page passes to the others, and counts twice.
            usages = min(usages, _usages(processes), key=_total)
        self._highest = max(self._highest, _total(usages), self._spike_before(usages))
        self._last = usages

    def _spike_before(self, usages: dict[int, _Usage]) -> int:
        """Return the total at a peak that one process has reached, and left again, since the last sample."""
        highest = 0
        for pid, now in usages.items():
            before = self._last.get(pid)
            if before and now.peak > before.peak:
                from_before = _total(self._last) + now.peak - before.resident
                from_now = _total(usages) + now.peak - now.resident
                highest = max(highest, min(from_before, from_now))
        return highest

    def close(self) -> None:
        """It holds nothing."""


def _total(usages: dict[int, _Usage]) -> int:
    return sum(usage.proportional for usage in usages.values())


def _usages(processes: Sequence[psutil.Process]) -> dict[int, _Usage]:
    """Return the memory of those processes that are alive and have their own, by pid."""
    usages: dict[int, _Usage] = {}
    for process in processes:
        with contextlib.suppress(OSError, KeyError, psutil.Error):  # it has ended, or is about to
            usages[process.pid] = _read(process.pid)
    return {
        pid: usage
        for pid, usage in usages.items()
        if usage.parent not in usages or not usage.borrows_from(usages[usage.parent])
    }


def _read(pid: int) -> _Usage:
    text = Path(f"/proc/{pid}/status").read_text(errors="replace")
    with contextlib.suppress(FileNotFoundError):  # some sandboxes lack it
        text += Path(f"/proc/{pid}/smaps_rollup").read_text()
    numbers = {name: int(number) for name, number in _NUMBER.findall(text)}
    resident = numbers["VmRSS"] << 10
    return _Usage(
        parent=numbers["PPid"],
        size=numbers["VmSize"] << 10,
        resident=resident,
        proportional=numbers["Pss"] << 10 if "Pss" in numbers else psutil.Process(pid).memory_full_info().pss,
        peak=max(resident, numbers.get("VmHWM", 0) << 10),
    )
