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

_SECONDS_TO_GRANT = 1.5
_SECONDS_KEPT_SPARE = 1.0
_LONGEST_HOLD = 60.0  # after so many seconds it is not passed on, so that the cluster's other work gets its turn


@dataclass(eq=False)
class Reservation:
    """A bundle of resources that Ray has granted, and the placement group that holds it."""

    bundle: dict[str, float]
    group: Any
    gpus: list[str] | None = None  # which cards Ray means, once that has been asked
    since: float = field(default_factory=time.monotonic)


class Reservations:
    """Our reservations on one node."""

    def __init__(self, node_id: str) -> None:
        self._node_id = node_id
        self._spare: dict[Reservation, threading.Timer] = {}
        self._lock = threading.RLock()

    @contextlib.contextmanager
    def hold(self, bundle: dict[str, float]) -> Iterator[Reservation | None]:
        """Lend a reservation of these resources, or None if others have them for now."""
        reservation = self._reuse(bundle) or self._ask(bundle)
        try:
            yield reservation
        finally:
            if reservation:
                self._release(reservation)

    def close(self) -> None:
        """Give back the spare reservations."""
        with self._lock:
            for reservation in list(self._spare):
                self._expire(reservation)

    def _release(self, reservation: Reservation) -> None:
        """Keep a reservation for a moment, in case the next probe wants the same."""
        if time.monotonic() > reservation.since + _LONGEST_HOLD:
            _give_back(reservation)
            return
        timer = threading.Timer(_SECONDS_KEPT_SPARE, self._expire, [reservation])
        timer.daemon = True
        with self._lock:
            self._spare[reservation] = timer
            timer.start()

    def _reuse(self, bundle: dict[str, float]) -> Reservation | None:
        with self._lock:
            for spare in self._spare:
                if spare.bundle == bundle:
                    self._spare.pop(spare).cancel()
                    return spare
            self.close()  # the spare ones may hold just what is wanted
            return None

    def _ask(self, bundle: dict[str, float]) -> Reservation | None:
        from ray.util import placement_group

        group = placement_group([bundle], bundle_label_selector=[{"ray.io/node-id": self._node_id}])
        if group.wait(_SECONDS_TO_GRANT):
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
