"""Lends this machine's devices to probes, so that no two hold the same one."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence

from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.model.hardware import Device

from .demand import ALL_DEVICES_DEAD, Demand

_SECONDS_BETWEEN_CHECKS = 0.1


class DevicePool:
    """The devices of one machine, and which of them are held or dead."""

    def __init__(self, devices: Sequence[Device]) -> None:
        self.devices = list(devices)
        self.retired: set[Device] = set()  # those that failed their health check
        self._held: set[Device] = set()
        self._changed = threading.Condition()

    def lack(self, demand: Demand) -> str | None:
        """Say what is missing, if these devices could never meet the demand."""
        if demand.is_met_by(self.devices):
            return None
        models = dict.fromkeys(device.model for device in self.devices)
        return f"{demand}; this machine has {'; '.join(models) or 'no GPU'}"

    @contextlib.contextmanager
    def hold(self, demand: Demand, check: Callable[[], None]) -> Iterator[list[Device]]:
        """Wait until enough devices are free, and lend them. `check` is called meanwhile, and may raise to give up."""
        if lack := self.lack(demand):
            raise SetupFailed("unavailable", lack)
        with self._changed:
            while (held := self._choose_free(demand)) is None:
                check()
                self._changed.wait(_SECONDS_BETWEEN_CHECKS)
            self._held.update(held)
        try:
            yield held
        finally:
            with self._changed:
                self._held.difference_update(held)
                self._changed.notify_all()

    def _choose_free(self, demand: Demand) -> list[Device] | None:
        alive = [device for device in self.devices if device not in self.retired]
        if not demand.is_met_by(alive):
            raise SetupFailed("infra", ALL_DEVICES_DEAD)
        return demand.choose([device for device in alive if device not in self._held])
