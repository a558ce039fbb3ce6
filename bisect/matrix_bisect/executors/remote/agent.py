"""Works for one driver on one node. The driver calls its public methods through `Node.call`."""

from __future__ import annotations

import contextlib
import os
import queue
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from matrix_bisect.envs.indexes.releases import Release
from matrix_bisect.envs.jobs import Job, scratch
from matrix_bisect.executors.devices.detection import detect
from matrix_bisect.executors.probe.background import BackgroundInstaller
from matrix_bisect.executors.probe.health import DeviceDied
from matrix_bisect.executors.probe.runner import ProbeRunner, missing_software
from matrix_bisect.model.events import Activity
from matrix_bisect.model.hardware import Device
from matrix_bisect.model.probe import Outcome, Probe
from matrix_bisect.model.recipe import Packages, Recipe
from matrix_bisect.support import secrets
from matrix_bisect.support.files import cache_folder, files_folder
from matrix_bisect.support.process import Control
from matrix_bisect.support.serial import digest

from .messages import AgentSettings, Allowance, DeadDevices, FilePart, NodeFacts, Order, Update
from .mirror import Mirror
from .node_devices import allowed_devices, claim, undetected_devices
from .rewriting import rewrite

_SECONDS_BETWEEN_UPDATES = 0.2
_SECONDS_TO_STOP = 30
_LOG_BYTES_AT_ONCE = 4 << 20
_MOST_ENVIRONMENTS_REMEMBERED = 5000
_OF_THE_SHELL = re.compile(r"_|(OLD)?PWD|SHLVL|TERM.*|HOSTNAME|INVOCATION_ID|JOURNAL_STREAM|(BISECT|SSH|TMUX|XDG).*")


@dataclass
class _RunningOrder:
    job: Job
    activities: queue.SimpleQueue[Activity]
    cleanup: contextlib.ExitStack
    result: futures.Future[Outcome | DeadDevices] = field(default_factory=futures.Future)
    bytes_sent: int = 0

    def next_update(self) -> Update:
        """Wait a moment for the end, and return what the driver has not been told yet."""
        has_ended = bool(futures.wait([self.result], _SECONDS_BETWEEN_UPDATES).done)
        log = b""
        with contextlib.suppress(FileNotFoundError), self.job.log.open("rb") as file:
            file.seek(self.bytes_sent)
            log = file.read(_LOG_BYTES_AT_ONCE)
        has_more = len(log) == _LOG_BYTES_AT_ONCE
        is_last = has_ended and not has_more
        is_one_huge_line = has_more and b"\n" not in log
        if not is_last and not is_one_huge_line:
            log = log[: log.rfind(b"\n") + 1]  # whole lines, in which the driver can find the paths
        self.bytes_sent += len(log)

        activities = [self.activities.get() for _ in range(self.activities.qsize())]
        if not is_last:
            return Update(activities, log, None)
        if part := next(self._file_parts, None):
            return Update(activities, log, None, part)
        self.cleanup.close()
        return Update(activities, log, self.result.result())

    @cached_property
    def _file_parts(self) -> Iterator[FilePart]:
        return _parts_of_files(files_folder(self.job.log))


def _parts_of_files(folder: Path) -> Iterator[FilePart]:
    """Yield the files in a folder, piece by piece. An empty file has one piece."""
    for path in sorted(folder.glob("*")):
        with path.open("rb") as file:
            for offset in range(0, path.stat().st_size or 1, _LOG_BYTES_AT_ONCE):
                yield FilePart(path.name, offset, file.read(_LOG_BYTES_AT_ONCE))


class Agent:
    """Runs probes on the node. The driver calls `begin` first, and then the others from many threads."""

    def begin(self, settings: AgentSettings, allowance: Allowance) -> NodeFacts:
        """Get ready for probes, and say what this node has."""
        self._run_id = settings.run_id
        self._orders: dict[str, _RunningOrder] = {}
        self._mirror = Mirror(settings.owner)

        detected = detect()
        undetected = undetected_devices(allowance, detected)
        self._devices = allowed_devices([*detected, *undetected], allowance, settings)
        health_check = settings.health_check
        if not health_check and any(device.name for device in undetected):
            # The vendor's tool never listed these cards, so its silence does not mean that one has died.
            health_check = ("true",)
        self._runner = ProbeRunner(health_check)
        self._background = BackgroundInstaller(self._runner, settings.run_id)

        # The driver cannot see this node's variables, so they go into each point's key. When they change, no stored
        # outcome stands in for a run.
        variables = {name: value for name, value in os.environ.items() if not _OF_THE_SHELL.fullmatch(name)}
        self._key_suffix = f"-{digest(variables)}"
        return NodeFacts(str(self._mirror.root), tuple(self._devices), _remembered_environments())

    def receive(self, method: Callable[..., Any], *arguments: Any) -> Any:
        """Call a method of the mirror."""
        return method(self._mirror, *arguments)

    def lack(self, recipe: Recipe) -> list[str]:
        """Say which Python and indexes this node lacks."""
        return [secrets.redact(problem) for problem in missing_software(recipe)]

    def releases(self, package: str, wanted: Packages) -> list[Release]:
        """Return a package's releases, as this node's indexes list them."""
        return [rewrite(release, secrets.redact) for release in self._runner.releases(package, wanted)]

    def prepare(self, probes: Sequence[Probe]) -> None:
        """Install these probes' environments in the background."""
        self._background.want(probes)

    def start(self, order: Order) -> list[Device] | None:
        """Start a probe, and return the devices that it holds. Return None if any driver's probe has them for now."""
        with contextlib.ExitStack() as cleanup:
            locks = cleanup.enter_context(contextlib.ExitStack())
            held = claim(order.demand, order.usable, locks)
            if held is None:
                return None
            activities = queue.SimpleQueue[Activity]()
            log = cleanup.enter_context(scratch()) / "log"
            job = Job(log, Control(self._run_id, activities.put, order.cap))
            running = _RunningOrder(job, activities, cleanup.pop_all())
        self._orders[order.ticket] = running

        def work() -> None:
            try:
                with locks:
                    result = self._run(order, job, held)
            except Exception as error:
                running.result.set_exception(error)
            else:
                running.result.set_result(result)

        threading.Thread(target=work, daemon=True).start()
        return held

    def follow(self, ticket: str, cap: float | None, cancelled: bool) -> Update:
        """Pass the driver's wishes on to a running probe, and return what has happened since the last call."""
        running = self._orders[ticket]
        running.job.control.cap = cap
        if cancelled:
            running.job.control.cancelled.set()
        update = running.next_update()
        if update.result:
            del self._orders[ticket]
        return update

    def close(self) -> None:
        """Stop every probe, and give the mirror back."""
        left = [self._orders.pop(ticket) for ticket in list(self._orders)]
        for running in left:
            running.job.control.cancelled.set()
        futures.wait([running.result for running in left], _SECONDS_TO_STOP)
        for running in left:
            running.cleanup.close()
        self._background.close()
        self._runner.close()
        self._mirror.close()

    def _run(self, order: Order, job: Job, held: Sequence[Device]) -> Outcome | DeadDevices:
        suffix = self._key_suffix
        known_here = tuple(key.removesuffix(suffix) for key in order.probe.known_points if key.endswith(suffix))
        secrets.learn_variables(order.probe.recipe.env)
        self._background.make_way(order.probe)
        try:
            outcome = self._runner.run(replace(order.probe, known_points=known_here), job, held, self._devices)
        except DeviceDied as died:
            return DeadDevices(died.devices)

        if order.environment_key and has_built_environment(outcome):
            with contextlib.suppress(OSError):
                (_environment_marks() / order.environment_key).touch()
        if outcome.point.key:
            outcome = replace(outcome, point=replace(outcome.point, key=outcome.point.key + suffix))
        return rewrite(outcome, secrets.redact)


def has_built_environment(outcome: Outcome) -> bool:
    """Return whether a probe got far enough to leave its environment on the node."""
    return outcome.ran or bool(outcome.packages)


def _environment_marks() -> Path:
    """Return the folder with an empty file for each environment that this node has built."""
    return cache_folder() / "warm"


def _remembered_environments() -> frozenset[str]:
    """Return the keys of the environments that were built here, and forget the oldest for next time."""
    folder = _environment_marks()
    folder.mkdir(exist_ok=True)
    marks = sorted(folder.glob("[0-9a-f]" * 20), key=os.path.getmtime)
    for old in marks[:-_MOST_ENVIRONMENTS_REMEMBERED]:
        old.unlink(missing_ok=True)
    return frozenset(mark.name for mark in marks)
