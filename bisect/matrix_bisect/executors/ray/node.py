"""One node of a Ray cluster: its relay, and the resources that we hold on it."""

from __future__ import annotations

import contextlib
import functools
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.executors.remote.agent import Agent
from matrix_bisect.executors.remote.code import zipped_package
from matrix_bisect.executors.remote.messages import AgentSettings
from matrix_bisect.executors.remote.node import SECONDS_TO_ANSWER, Node, NodeLost
from matrix_bisect.model.hardware import Device
from matrix_bisect.support.text import shorten

from . import relay
from .reservations import Reservations
from .resources import allowance_of, bundle_for

_SECONDS_BETWEEN_CHECKS = 0.5
_SECONDS_TO_CLOSE = 40.0
_IMPORT_ERRORS = ("ImportError", "ModuleNotFoundError")  # as Python names them in a traceback


@functools.cache
def _remote(thing: Any) -> Any:
    """Return Ray's wrapper of a class or function in the relay's module."""
    import ray

    ray.cloudpickle.register_pickle_by_value(relay)
    return ray.remote(thing)


class RayNode(Node):
    """A node whose agent is reached through a Ray actor."""

    def __init__(self, listed: Mapping[str, Any]) -> None:
        """`listed` is its entry in `ray.nodes()`."""
        self.id: str = listed["NodeID"]
        super().__init__(f"{listed['NodeManagerHostname']} ({self.id[:8]})")
        self.resources: dict[str, float] = listed["Resources"]
        self.passed_over = -math.inf  # when it last turned out to be busy or faulty
        self._relay: Any = None
        self._reservations = Reservations(self.id)

    def begin(self, settings: AgentSettings) -> None:
        """Start the relay and the agent. If that fails, `trouble` says why."""
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        here = NodeAffinitySchedulingStrategy(self.id, soft=False)
        self._relay = _remote(relay.Relay).options(num_cpus=0, scheduling_strategy=here).remote()
        try:
            self._await(self._relay.start.remote(*zipped_package()), lambda: None, SECONDS_TO_ANSWER)
            self.begin_agent(settings, allowance_of(self.resources))
        except (NodeLost, SetupFailed) as error:
            self.trouble = str(error)
            if any(name in self.trouble for name in _IMPORT_ERRORS):
                self.trouble += "; it needs 'matrix-bisect[ray]' in the driver's version, for the dependencies"
            self.disconnect()

    def close(self) -> None:
        """Stop the agent, and give back what is reserved."""
        if self.began and not self.trouble:
            with contextlib.suppress(NodeLost, SetupFailed):
                self.call(Agent.close, patience=_SECONDS_TO_CLOSE)
        self.lose("the run is over")
        self._reservations.close()

    def ask(self, question: bytes, check: Callable[[], None], patience: float) -> bytes:
        answer: bytes | str = self._await(self._relay.ask.remote(question), check, patience)
        if isinstance(answer, str):  # the last line that it printed before it died
            raise self.lose(answer or "its agent was killed")
        return answer

    def disconnect(self) -> None:
        import ray

        with contextlib.suppress(ray.exceptions.RayError, ValueError):
            ray.kill(self._relay)

    @contextlib.contextmanager
    def reserve(self, devices: Sequence[Device], check: Callable[[], None]) -> Iterator[list[str] | None]:
        """
        Hold the resources for one probe with these devices, and yield the ids of the GPUs that Ray chose.

        Yield None if the cluster's other work has the resources for now.
        """
        from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

        bundle = bundle_for(devices, self.facts.devices, self.resources)
        with self._reservations.hold(bundle) as reservation:
            if reservation is None:
                yield None
                return
            if "GPU" in bundle and reservation.gpus is None:
                inside = PlacementGroupSchedulingStrategy(reservation.group)
                task = _remote(relay.given_gpus).options(num_cpus=0, num_gpus=bundle["GPU"], scheduling_strategy=inside)
                reservation.gpus = self._await(task.remote(), check, SECONDS_TO_ANSWER)
            yield reservation.gpus or []

    def _await(self, reference: Any, check: Callable[[], None], patience: float) -> Any:
        """Return the value of a remote call. Any failure loses the node."""
        import ray

        deadline = time.monotonic() + patience
        while not self.trouble:
            try:
                return ray.get(reference, timeout=_SECONDS_BETWEEN_CHECKS)
            except ray.exceptions.GetTimeoutError:
                check()
                if time.monotonic() > deadline:
                    raise self.lose(f"it gave no answer in {patience:.0f} s") from None
            except ray.exceptions.RayTaskError as error:
                raise self.lose(f"{type(error.cause).__name__}: {shorten(str(error.cause), 300)}") from None
            except ray.exceptions.RayError:
                raise self.lose("Ray lost touch with it") from None
        raise NodeLost(self.trouble)
