"""
Holds Ray resources on one node while a probe runs.

Each reservation is a placement group, which needs no worker process and which Ray takes back if the driver dies.
Ray needs up to a second to grant again what was just given back, so one passes from a probe to the next.
"""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

_TO_GRANT = 1.5
_SPARE_FOR = 1.0
_FAIR_SHARE = 60.0  # after this long it is given back, so that the cluster's other work gets its turn


@dataclass(eq=False)
class Reservation:
    bundle: dict[str, float]
    group: Any
    gpus: list[str] | None = None  # which cards Ray means, once that has been asked
    since: float = field(default_factory=time.monotonic)


class Reservations:
    def __init__(self, node_id: str) -> None:
        self._node_id = node_id
        self._spare: dict[Reservation, threading.Timer] = {}
        self._lock = threading.RLock()

    @contextlib.contextmanager
    def hold(self, bundle: dict[str, float]) -> Iterator[Reservation | None]:
        """None if others have these resources for now."""
        reservation = self._reuse(bundle) or self._ask(bundle)
        try:
            yield reservation
        finally:
            if reservation and time.monotonic() > reservation.since + _FAIR_SHARE:
                _give_back(reservation)
            elif reservation:
                with self._lock:
                    timer = self._spare[reservation] = threading.Timer(_SPARE_FOR, self._expire, [reservation])
                    timer.daemon = True
                    timer.start()

    def close(self) -> None:
        with self._lock:
            for reservation in list(self._spare):
                self._expire(reservation)

    def _reuse(self, bundle: dict[str, float]) -> Reservation | None:
        with self._lock:
            if found := next((spare for spare in self._spare if spare.bundle == bundle), None):
                self._spare.pop(found).cancel()
            else:
                self.close()  # the spare ones may hold just what is wanted
            return found

    def _ask(self, bundle: dict[str, float]) -> Reservation | None:
        from ray.util import placement_group

        group = placement_group([bundle], bundle_label_selector=[{"ray.io/node-id": self._node_id}])
        if group.wait(_TO_GRANT):
            return Reservation(bundle, group)
        _give_back(Reservation(bundle, group))
        return None

    def _expire(self, reservation: Reservation) -> None:
        with self._lock:
            if timer := self._spare.pop(reservation, None):
                timer.cancel()
                _give_back(reservation)


def _give_back(reservation: Reservation) -> None:
    import ray

    with contextlib.suppress(ray.exceptions.RayError, OSError):
        ray.util.remove_placement_group(reservation.group)
