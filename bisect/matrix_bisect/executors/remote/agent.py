"""The process that works for one driver on one node. It knows nothing of Ray."""

from __future__ import annotations

import contextlib
import os
import pickle
import platform
import queue
import re
import threading
import traceback
from collections.abc import Callable, Collection, Sequence
from concurrent import futures
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection
from typing import Any

from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.indexes.releases import Release
from matrix_bisect.envs.jobs import Job, scratch
from matrix_bisect.executors.devices import MASKS, detect, parse_devices
from matrix_bisect.executors.local import Ahead
from matrix_bisect.executors.probe.runner import DeviceDied, Runner, missing_software
from matrix_bisect.executors.ray.resources import Demand, Resources, declared_devices, within_allowance
from matrix_bisect.model.hardware import Device
from matrix_bisect.model.probe import Outcome, Probe
from matrix_bisect.model.recipe import Command, Packages, Recipe
from matrix_bisect.support import secrets
from matrix_bisect.support.errors import BisectError, UsageError
from matrix_bisect.support.files import cache_folder, try_lock
from matrix_bisect.support.process import Control
from matrix_bisect.support.serial import digest

from .mirror import Mirror
from .upload import rewrite

_PULSE = 0.2
_LOG_AT_ONCE = 4 << 20
_MOST_WARM = 5000
_OF_THE_SHELL = re.compile(r"_|(OLD)?PWD|SHLVL|TERM.*|HOSTNAME|INVOCATION_ID|JOURNAL_STREAM|(BISECT|SSH|TMUX|XDG).*")


@dataclass(frozen=True)
class Terms:
    """What the driver tells every node once."""

    mark: str
    owner: str  # the same for later runs from the same folder, which find their files there
    devices: str | None = None
    private: bool = False
    health_check: Command = ()


@dataclass(frozen=True)
class About:
    host: str
    root: str
    devices: tuple[Device, ...]
    warm: frozenset[str]


@dataclass(frozen=True)
class Order:
    ticket: str
    probe: Probe
    cap: float | None
    warmth: str  # names its environment
    demand: Demand
    usable: Sequence[Device] = ()  # those that Ray has reserved come first


@dataclass(frozen=True)
class Update:
    activities: list[str]
    log: bytes
    result: Outcome | list[Device] | None  # at the end: the outcome, or the devices that died


@dataclass
class _Work:
    job: Job
    activities: queue.SimpleQueue[str]
    cleanup: contextlib.ExitStack
    result: futures.Future[Outcome | list[Device]] = field(default_factory=futures.Future)
    sent: int = 0


class Agent:
    def begin(self, terms: Terms, resources: Resources) -> About:
        self._mark, self._work = terms.mark, dict[str, _Work]()
        self._mirror = Mirror(terms.owner)
        found = detect()
        unseen = [kind for kind in MASKS if all(device.kind != kind for device in found)]
        declared = [device for kind in unseen for device in declared_devices(resources, kind, _mask(kind))]
        self._devices = _selected(within_allowance([*found, *declared], resources), terms)
        # The vendor's tool never listed a declared card, so its silence does not mean that the card has died.
        self._runner = Runner(terms.health_check or (("true",) if any(device.name for device in declared) else ()))
        self._ahead = Ahead(self._runner, terms.mark)
        self._variables = digest({name: v for name, v in os.environ.items() if not _OF_THE_SHELL.fullmatch(name)})
        self._warm = cache_folder() / "warm"
        self._warm.mkdir(exist_ok=True)
        marks = sorted(self._warm.glob("[0-9a-f]" * 20), key=os.path.getmtime)
        for old in marks[:-_MOST_WARM]:
            old.unlink(missing_ok=True)
        return About(platform.node(), str(self._mirror.root), tuple(self._devices), frozenset(m.name for m in marks))

    def receive(self, method: Callable[..., Any], *arguments: Any) -> Any:
        return method(self._mirror, *arguments)

    def lack(self, recipe: Recipe) -> list[str]:
        return list(map(secrets.redact, missing_software(recipe)))

    def releases(self, package: str, wanted: Packages) -> list[Release]:
        return [rewrite(found, secrets.redact) for found in self._runner.preparer.resolver.releases(package, wanted)]

    def prepare(self, probes: Sequence[Probe]) -> None:
        self._ahead.want(probes)

    def start(self, order: Order) -> list[Device] | None:
        """The devices that it holds. None if another probe, of any driver, has them for now."""
        with contextlib.ExitStack() as stack:
            locks = stack.enter_context(contextlib.ExitStack())
            if (held := _claim(order.demand, order.usable, locks)) is None:
                return None
            activities = queue.SimpleQueue[str]()
            job = Job(stack.enter_context(scratch()) / "log", Control(self._mark, activities.put, order.cap))
            work = self._work[order.ticket] = _Work(job, activities, stack.pop_all())

        def perform() -> None:
            try:
                with locks:
                    result = self._run(order, job, held)
            except Exception as error:
                work.result.set_exception(error)
            else:
                work.result.set_result(result)

        threading.Thread(target=perform, daemon=True).start()
        return held

    def _run(self, order: Order, job: Job, held: Collection[Device]) -> Outcome | list[Device]:
        # The driver cannot see this node's variables, so they go into the point's key: when they change, no
        # stored outcome stands in for a run.
        suffix = f"-{self._variables}"
        known = tuple(key.removesuffix(suffix) for key in order.probe.known_points if key.endswith(suffix))
        secrets.learn_variables(order.probe.recipe.env)
        self._ahead.make_way(order.probe)
        try:
            outcome = self._runner.run(replace(order.probe, known_points=known), job, list(held), self._devices)
        except DeviceDied as died:
            return list(died.devices)
        if order.warmth and (outcome.ran or outcome.packages):
            with contextlib.suppress(OSError):
                (self._warm / order.warmth).touch()
        point = replace(outcome.point, key=outcome.point.key and outcome.point.key + suffix)
        return rewrite(replace(outcome, point=point), secrets.redact)

    def follow(self, ticket: str, cap: float | None, cancelled: bool) -> Update:
        """What has happened since the last call. It waits a moment for the end."""
        work = self._work[ticket]
        work.job.control.cap = cap
        if cancelled:
            work.job.control.cancelled.set()
        done = bool(futures.wait([work.result], _PULSE).done)
        log = b""
        with contextlib.suppress(FileNotFoundError), work.job.log.open("rb") as file:
            file.seek(work.sent)
            log = file.read(_LOG_AT_ONCE)
        done = done and len(log) < _LOG_AT_ONCE
        if not done and (b"\n" in log or len(log) < _LOG_AT_ONCE):
            log = log[: log.rfind(b"\n") + 1]  # whole lines, in which the driver can find the paths
        work.sent += len(log)
        activities = [work.activities.get() for _ in range(work.activities.qsize())]
        if done:
            self._work.pop(ticket).cleanup.close()
        return Update(activities, log, work.result.result() if done else None)

    def close(self) -> None:
        left = [self._work.pop(ticket) for ticket in list(self._work)]
        for work in left:
            work.job.control.cancelled.set()
        futures.wait([work.result for work in left], 30)
        for work in left:
            work.cleanup.close()
        self._ahead.close()
        self._runner.close()
        self._mirror.close()


def _mask(kind: str) -> list[str] | None:
    mask = os.environ.get(MASKS[kind])
    return mask.split(",") if mask else [] if mask == "" and kind == "cuda" else None


def _selected(devices: list[Device], terms: Terms) -> list[Device]:
    """`--devices` counts on each node. Only on the user's own machine is a card that nothing reports believed in."""
    if not terms.devices or terms.private:
        return parse_devices(terms.devices, devices) if terms.devices else devices
    try:
        named = {(device.kind, device.id) for device in parse_devices(terms.devices, [])}
    except UsageError:  # the node's mask shows fewer
        return []
    return [device for device in devices if terms.devices == "auto" or (device.kind, device.id) in named]


def _claim(demand: Demand, usable: Sequence[Device], stack: contextlib.ExitStack) -> list[Device] | None:
    """By a lock on each card, which also covers those that Ray does not know or cannot tell apart."""
    free = list(usable)
    while (chosen := demand.choose(free)) is not None:
        with contextlib.ExitStack() as attempt:
            locks = {device: cache_folder() / "locks" / f"{digest(device.kind, device.id)}.lock" for device in chosen}
            taken = [device for device, path in locks.items() if not attempt.enter_context(try_lock(path))]
            if not taken:
                stack.push(attempt.pop_all())
                return chosen
        free = [device for device in free if device not in taken]
    return None


def serve(descriptor: str) -> None:
    """Answers each question in a thread of its own, until the relay is gone."""
    secrets.learn_variables()
    os.set_inheritable(int(descriptor), False)
    connection, agent, sending = Connection(int(descriptor)), Agent(), threading.Lock()

    def answer(number: int, question: bytes) -> None:
        reply: tuple[str | None, Any]  # the kind of trouble, if any, and the value or the reason
        try:
            method, arguments = pickle.loads(question)
            reply = None, method(agent, *arguments)
        except SetupFailed as failure:
            reply = failure.kind, secrets.redact(failure.reason)
        except (BisectError, OSError) as error:
            reply = "usage" if isinstance(error, UsageError) else "infra", secrets.redact(str(error))
        except Exception:
            reply = "infra", secrets.redact(traceback.format_exc())
        with sending, contextlib.suppress(OSError):
            connection.send((number, pickle.dumps(reply)))

    with contextlib.suppress(EOFError, OSError):
        while True:
            threading.Thread(target=answer, args=connection.recv(), daemon=True).start()
    agent.close()
