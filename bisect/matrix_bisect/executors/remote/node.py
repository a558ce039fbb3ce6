"""Another machine with an agent on it, as the driver sees it."""

from __future__ import annotations

import abc
import math
import os
import pickle
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

from matrix_bisect.envs.checkouts.slots import Checkouts
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.indexes.releases import Release
from matrix_bisect.envs.jobs import Job
from matrix_bisect.model.events import Activity
from matrix_bisect.model.hardware import Device
from matrix_bisect.model.recipe import Packages, Recipe
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.serial import digest

from .agent import Agent
from .messages import AgentSettings, Allowance, NodeFacts, Refusal
from .packer import on_this_disk
from .rewriting import rewrite, without_secrets
from .shipping import Delivered, Shipment
from .upload import Upload

T = TypeVar("T")
SECONDS_TO_ANSWER = 120.0  # a node that is silent for longer is lost
_SECONDS_TO_RECEIVE = 3600.0
_SECONDS_BETWEEN_CHECKS = 0.1


class NodeLost(Exception):
    """The node, or our agent on it, is gone."""


class Node(abc.ABC):
    """Speaks to one agent. A subclass supplies the transport, which is `ask` and `disconnect`."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.facts = NodeFacts()
        self.began = False
        self.trouble = ""  # why it can no longer be used
        self.environments: set[str] = set()  # the keys of those that it has built
        self.retired: set[Device] = set()  # those that failed their health check
        self._missing_software: dict[str, list[str]] = {}
        self._delivered = Delivered()
        self._sending = threading.Lock()

    @abc.abstractmethod
    def ask(self, question: bytes, check: Callable[[], None], patience: float) -> bytes:
        """
        Carry a question to `server.serve` on the node, and return its answer.

        Call `check` now and then meanwhile. Raise `self.lose(...)` if the agent is gone, or has been silent for
        `patience` seconds.
        """

    @abc.abstractmethod
    def disconnect(self) -> None:
        """Close the connection to the agent, which then ends whatever it still runs."""

    @property
    def usable(self) -> list[Device]:
        """Its devices that are still alive."""
        return [device for device in self.facts.devices if device not in self.retired]

    def begin_agent(self, settings: AgentSettings, allowance: Allowance) -> None:
        """Ask the first question, which makes the agent ready for probes."""
        self.facts = self.call(Agent.begin, settings, allowance)
        self.environments = set(self.facts.environments)
        self.began = True

    def call(
        self,
        method: Callable[..., T],
        *arguments: Any,
        check: Callable[[], None] = lambda: None,
        patience: float = SECONDS_TO_ANSWER,
    ) -> T:
        """Call a method of the agent. `check` is called meanwhile, and may raise to give up."""
        question = pickle.dumps((method, arguments))
        answer: T | Refusal = pickle.loads(self.ask(question, check, patience))
        if not isinstance(answer, Refusal):
            return answer
        reason = self.driver_paths(answer.reason)
        if answer.is_usage_error:
            raise UsageError(reason)
        raise SetupFailed(answer.kind, f"on the node {self.name}: {reason}")

    def lose(self, why: str) -> NodeLost:
        """Give the node up. Return the exception that says so."""
        self.trouble = self.trouble or why
        self.disconnect()
        return NodeLost(self.trouble)

    def driver_paths(self, text: str) -> str:
        """Return a text of the node's, with each path in its mirror spelt as on the driver."""
        root = self.facts.root
        return text.replace(root, "").replace(quote(root), "")

    def missing_software(self, recipe: Recipe) -> list[str]:
        """Say which Python and indexes the node lacks for a recipe. It is asked only once about each."""
        asked = None
        if wanted := recipe.packages:
            # An index on the driver's disk will be sent, so the node need not have it.
            ties = {name: tie for name, tie in wanted.ties.items() if not on_this_disk(tie.url or tie.find_links)}
            asked = without_secrets(Packages(wanted.python, ties=ties, base_env=wanted.base_env, image=wanted.image))
        key = digest(asked)
        if key not in self._missing_software:
            self._missing_software[key] = self.call(Agent.lack, Recipe(asked))
        return self._missing_software[key]

    def releases(self, package: str, wanted: Packages, upload: Upload, checkouts: Checkouts) -> list[Release]:
        """Return a package's releases as the node sees them. `upload` has the indexes on the driver's disk."""
        self.deliver(upload, checkouts, Job(Path(os.devnull)))
        found = self.call(Agent.releases, package, upload.packages_for(wanted, self.facts.root), patience=math.inf)
        return [rewrite(release, self.driver_paths) for release in found]

    def deliver(self, upload: Upload, checkouts: Checkouts, job: Job) -> None:
        """Send the node what it lacks of an upload."""

        def call_mirror(*arguments: Any) -> Any:
            # Cancelling is checked only between calls. The next delivery must not overtake one that is half done.
            job.control.check()
            return self.call(Agent.receive, *arguments, patience=_SECONDS_TO_RECEIVE)

        if self._delivered.covers(upload):
            return
        job.control.report(Activity("sending files"))
        while not self._sending.acquire(timeout=_SECONDS_BETWEEN_CHECKS):
            job.control.check()
        try:
            Shipment(call_mirror, self._delivered, checkouts, job).send(upload)
        finally:
            self._sending.release()
