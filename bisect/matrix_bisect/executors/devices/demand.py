"""How many devices a probe holds, and of what sort."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from matrix_bisect.model.hardware import Device, describe_needs, suitable
from matrix_bisect.model.recipe import Recipe

from .masks import MASKS

ALL_DEVICES_DEAD = "every device that could run this has failed its health check"


@dataclass(frozen=True)
class Demand:
    """A probe's need for `number` devices of each kind that it requires, or of any one kind if it requires none."""

    requires: tuple[str, ...] = ()
    number: int = 0
    takes_all: bool = False  # it holds every device that fits, and not only `number` of them

    @classmethod
    def of(cls, recipe: Recipe, per_probe: int | None, *, slotted: bool) -> Demand:
        """Return what a recipe needs. `slotted` means that `--devices` gives every probe a device."""
        at_least = 1 if recipe.requires or slotted else 0
        return cls(recipe.requires, recipe.devices or per_probe or at_least)

    def choose(self, devices: Sequence[Device]) -> list[Device] | None:
        """Return the first devices that will do, or None if there are too few."""
        if self.requires:
            groups = list(suitable(self.requires, devices).values())
        else:
            by_kind = [[device for device in devices if device.kind == kind] for kind in MASKS]
            groups = [max(by_kind, key=len)]
        chosen = []
        for group in groups:
            if len(group) < self.number:
                return None
            chosen += group if self.takes_all else group[: self.number]
        return chosen

    def is_met_by(self, devices: Sequence[Device]) -> bool:
        """Return whether these devices are enough."""
        return self.choose(devices) is not None

    def __str__(self) -> str:
        return describe_needs(self.requires, self.number)
