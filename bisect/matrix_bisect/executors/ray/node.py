"""One node of the cluster, as the driver sees it."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import io
import math
import pickle
import threading
import time
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

from matrix_bisect.envs.checkouts.slots import Checkouts
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.jobs import Job
from matrix_bisect.executors.remote.agent import About, Agent, Terms
from matrix_bisect.executors.remote.shipping import Delivered, Shipment
from matrix_bisect.executors.remote.upload import Upload, on_this_disk, without_secrets
from matrix_bisect.model.hardware import Device
from matrix_bisect.model.recipe import Packages, Recipe
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.serial import digest
from matrix_bisect.support.text import shorten

from . import relay
from .reservations import Reservations

T = TypeVar("T")
_TO_START = 120.0


class NodeLost(Exception):
    """The node, or our agent on it, is gone."""


@functools.cache
def _code() -> tuple[str, bytes]:
    """This package as a zip file, with a name for its content."""
    top, archive, hasher = Path(__file__).parents[2], io.BytesIO(), hashlib.sha256()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as files:
        for path in sorted(top.rglob("*.py")):
            name, content = str(path.relative_to(top.parent)), path.read_bytes()
            files.writestr(name, content)
            hasher.update(f"{name}\0{len(content)}\0".encode() + content)
    return hasher.hexdigest()[:20], archive.getvalue()


@functools.cache
def _remotes() -> tuple[Any, Any]:
    import ray

    ray.cloudpickle.register_pickle_by_value(relay)
    return ray.remote(relay.Relay), ray.remote(relay.given_gpus)


class Node:
    def __init__(self, listed: Mapping[str, Any]) -> None:
        """`listed` is its entry in `ray.nodes()`."""
        self.id: str = listed["NodeID"]
        self.name = f"{listed['NodeManagerHostname']} ({self.id[:8]})"
        self.resources: dict[str, float] = listed["Resources"]
        self.about = About("", "", (), frozenset())
        self.began = False
        self.trouble = ""  # why it can no longer be used
        self.warm: set[str] = set()
        self.retired: set[Device] = set()
        self.passed_over = -math.inf  # when it last turned out to be busy or faulty
        self._actor: Any = None
        self._reservations = Reservations(self.id)
        self._lacks: dict[str, list[str]] = {}
        self._delivered, self._sending = Delivered(), threading.Lock()

    @property
    def usable(self) -> list[Device]:
        return [device for device in self.about.devices if device not in self.retired]

    def begin(self, terms: Terms) -> None:
        """Starts the agent. If that fails, `trouble` says why."""
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        here = NodeAffinitySchedulingStrategy(self.id, soft=False)
        self._actor = _remotes()[0].options(num_cpus=0, scheduling_strategy=here).remote()
        try:
            self._await(self._actor.start.remote(*_code()), patience=_TO_START)
            self.about = self.call(Agent.begin, terms, self.resources, patience=_TO_START)
        except (NodeLost, SetupFailed) as error:
            lacking = "ImportError" in str(error) or "ModuleNotFoundError" in str(error)
            remedy = "; it needs 'matrix-bisect[ray]' in the driver's version, for the dependencies" if lacking else ""
            self.trouble = f"{error}{remedy}"
            self.lose(self.trouble)
        else:
            self.warm, self.began = set(self.about.warm), True

    def call(
        self,
        method: Callable[..., T],
        *arguments: Any,
        check: Callable[[], None] = lambda: None,
        patience: float = math.inf,
    ) -> T:
        """Runs a method of the agent. `check` is called meanwhile, and may raise to give up."""
        answer = self._await(self._actor.ask.remote(pickle.dumps((method, arguments))), check, patience)
        if isinstance(answer, str):
            raise self.lose(answer or "its agent was killed")
        kind, value = pickle.loads(answer)
        if kind == "usage":
            raise UsageError(self.driver_paths(value))
        if kind:
            raise SetupFailed(kind, f"on the node {self.name}: {self.driver_paths(value)}")
        result: T = value
        return result

    def _await(self, reference: Any, check: Callable[[], None] = lambda: None, patience: float = math.inf) -> Any:
        import ray

        deadline = time.monotonic() + patience
        while not self.trouble:
            try:
                return ray.get(reference, timeout=0.5)
            except ray.exceptions.GetTimeoutError:
                check()
                if time.monotonic() > deadline:
                    raise self.lose(f"it gave no answer in {patience:.0f} s") from None
            except ray.exceptions.RayTaskError as error:
                raise self.lose(f"{type(error.cause).__name__}: {shorten(str(error.cause), 300)}") from None
            except ray.exceptions.RayError:
                raise self.lose("Ray lost touch with it") from None
        raise NodeLost(self.trouble)

    def lose(self, why: str) -> NodeLost:
        """Whatever it still runs for us dies with the actor."""
        import ray

        self.trouble = self.trouble or why
        with contextlib.suppress(ray.exceptions.RayError, ValueError):
            ray.kill(self._actor)
        return NodeLost(self.trouble)

    def close(self) -> None:
        if self.began and not self.trouble:
            with contextlib.suppress(NodeLost, SetupFailed):
                self.call(Agent.close, patience=40)
        self.lose("the run is over")
        self._reservations.close()

    def driver_paths(self, text: str) -> str:
        root = self.about.root
        return text.replace(root, "").replace(quote(root), "") if root else text

    def missing_software(self, recipe: Recipe) -> list[str]:
        """An index on the driver's disk will be sent, so the node is not asked for it."""
        wanted = recipe.wanted
        ties = {name: tie for name, tie in wanted.ties.items() if not on_this_disk(tie.url or tie.find_links)}
        asked = recipe.packages and without_secrets(Packages(wanted.python, ties=ties, base_env=wanted.base_env))
        if (key := digest(asked)) not in self._lacks:
            self._lacks[key] = self.call(Agent.lack, Recipe(asked), patience=_TO_START)
        return self._lacks[key]

    def deliver(self, upload: Upload, checkouts: Checkouts, job: Job) -> None:
        def call(*arguments: Any) -> Any:
            job.control.check()
            # Never left half done: the next delivery must not overtake it.
            return self.call(Agent.receive, *arguments, patience=3600)

        if self._delivered.covers(upload):
            return
        job.control.report("sending files")
        while not self._sending.acquire(timeout=0.1):
            job.control.check()
        try:
            Shipment(call, self._delivered, checkouts, job).send(upload)
        finally:
            self._sending.release()

    @contextlib.contextmanager
    def reserve(self, bundle: dict[str, float], check: Callable[[], None]) -> Iterator[list[str] | None]:
        """The ids of the GPUs among these resources, or None if the cluster's other work has them for now."""
        from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

        with self._reservations.hold(bundle) as held:
            if held and held.gpus is None and "GPU" in bundle:
                inside = PlacementGroupSchedulingStrategy(held.group)
                task = _remotes()[1].options(num_cpus=0, num_gpus=bundle["GPU"], scheduling_strategy=inside)
                held.gpus = self._await(task.remote(), check, _TO_START)
            yield (held.gpus or []) if held else None
