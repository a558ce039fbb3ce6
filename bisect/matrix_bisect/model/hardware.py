"""Devices, and what a cell asks of them."""

from __future__ import annotations

import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass

from matrix_bisect.support.errors import UsageError

_NEED = re.compile(r"(cuda|xpu)(?:\s*(>=|<=|==|!=|>|<)\s*(\d{1,3})(?:\.(\d{1,2}|\*))?|:\s*(\S.*))?")
_COMPARE = {
    ">=": operator.ge,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    ">": operator.gt,
    "<": operator.lt,
}


@dataclass(frozen=True)
class Device:
    kind: str  # "cuda" or "xpu"
    id: str  # as the device mask spells it
    name: str = ""
    capability: str = ""
    driver: str = ""

    @property
    def model(self) -> str:
        """The same for two cards that should behave the same."""
        details = [
            f"compute capability {self.capability}" if self.capability else "",
            f"driver {self.driver}" if self.driver else "",
        ]
        return ", ".join(filter(None, [self.name or self.kind, *details]))


@dataclass(frozen=True)
class Need:
    """One `requires` entry, such as `cuda>=9.0` or `xpu:B60`."""

    text: str
    kind: str
    comparison: str | None
    capability: tuple[int, ...]
    name: str | None

    @classmethod
    def parse(cls, text: str) -> Need:
        found = _NEED.fullmatch(text.strip())
        if not found:
            raise UsageError(f"{text!r} is no hardware need; write cuda>=9.0, cuda==10.*, xpu or xpu:B60")
        kind, comparison, major, minor, name = found.groups()
        capability = () if major is None else (int(major),) if minor == "*" else (int(major), int(minor or 0))
        return cls(text, kind, comparison, capability, name)

    def met_by(self, device: Device) -> bool:
        if device.kind != self.kind:
            return False
        if self.name:
            return bool(re.search(rf"(?i)(?<![a-z\d]){re.escape(self.name)}(?![a-z\d])", device.name))
        if self.comparison:
            have = tuple(map(int, re.findall(r"\d+", device.capability)))[: len(self.capability)]
            return bool(have and _COMPARE[self.comparison](have, self.capability))
        return True

    def __str__(self) -> str:
        return f"an {'NVIDIA' if self.kind == 'cuda' else 'Intel'} GPU ({self.text})"


def suitable(requires: Sequence[str], devices: Sequence[Device]) -> dict[str, list[Device]]:
    """For each kind of device that is required, those that meet every need of that kind."""
    needs = [Need.parse(text) for text in requires]
    return {
        kind: [device for device in devices if all(n.met_by(device) for n in needs if n.kind == kind)]
        for kind in dict.fromkeys(need.kind for need in needs)
    }


def describe_needs(requires: Sequence[str], number: int | None) -> str:
    needs = " and ".join(str(Need.parse(text)) for text in requires) or "a GPU"
    return f"needs {needs}" + (f", {number} at once" if number and number > 1 else "")
