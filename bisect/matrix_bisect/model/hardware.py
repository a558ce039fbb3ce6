"""Devices, and what a cell asks of them."""

from __future__ import annotations

import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from matrix_bisect.support.errors import UsageError

_NEED = re.compile(
    r"""
    (?P<kind>cuda|xpu)
    (?:
        \s* (?P<comparison>>=|<=|==|!=|>|<) \s* (?P<major>\d{1,3}) (?:\.(?P<minor>\d{1,2}|\*))?
        | : \s* (?P<name>\S.*)
    )?
    """,
    re.VERBOSE,
)
# The hardware of a point whose probe ended before a cluster had given it a node.
UNSEEN_HARDWARE = ("unknown, as no job ran",)
_MAKERS = {"cuda": "NVIDIA", "xpu": "Intel"}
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
    """One GPU of a machine."""

    kind: str  # "cuda" or "xpu"
    id: str  # as the device mask spells it
    name: str = ""
    capability: str = ""
    driver: str = ""
    address: str = field(default="", compare=False)  # by which the vendor's tool finds it again; empty if none can
    mask: str = field(default="", compare=False)  # its entries in a mask, where those are not just its id
    numbering: tuple[tuple[str, str], ...] = field(default=(), compare=False)  # the variables under which they hold

    @property
    def model(self) -> str:
        """A description that is the same for two cards which should behave the same."""
        parts = [self.name or self.kind]
        if self.capability:
            parts.append(f"compute capability {self.capability}")
        if self.driver:
            parts.append(f"driver {self.driver}")
        return ", ".join(parts)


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
        """Return the need that a text names, or raise UsageError."""
        found = _NEED.fullmatch(text.strip())
        if not found:
            raise UsageError(f"{text!r} is no hardware need; write cuda>=9.0, cuda==10.*, xpu or xpu:B60")
        capability = _capability(found["major"], found["minor"])
        return cls(text, found["kind"], found["comparison"], capability, found["name"])

    def met_by(self, device: Device) -> bool:
        """Return whether a device will do."""
        if device.kind != self.kind:
            return False
        if self.name:
            whole_word = rf"(?<![a-z\d]){re.escape(self.name)}(?![a-z\d])"  # so that A10 is not found in A100
            return bool(re.search(whole_word, device.name, re.IGNORECASE))
        if self.comparison:
            numbers = tuple(map(int, re.findall(r"\d+", device.capability)))
            compare = _COMPARE[self.comparison]
            return bool(numbers and compare(numbers[: len(self.capability)], self.capability))
        return True

    def __str__(self) -> str:
        return f"an {_MAKERS[self.kind]} GPU ({self.text})"


def _capability(major: str | None, minor: str | None) -> tuple[int, ...]:
    """Return the numbers that a need compares: both for `10.0` and `10`, and only the first for `10.*`."""
    if major is None:
        return ()
    if minor == "*":
        return (int(major),)
    return int(major), int(minor or 0)


def suitable(requires: Sequence[str], devices: Sequence[Device]) -> dict[str, list[Device]]:
    """Return, for each kind of device that is required, those that meet every need of that kind."""
    found: dict[str, list[Device]] = {}
    for need in map(Need.parse, requires):
        so_far = found.get(need.kind, devices)
        found[need.kind] = [device for device in so_far if need.met_by(device)]
    return found


def describe_needs(requires: Sequence[str], number: int | None) -> str:
    """Return words such as "needs an NVIDIA GPU (cuda>=9.0), 2 at once"."""
    needs = " and ".join(str(Need.parse(text)) for text in requires) or "a GPU"
    if number and number > 1:
        return f"needs {needs}, {number} at once"
    return f"needs {needs}"
