"""Lends each probe its plan and its stage. Probes that follow each other at one point share one `setup`."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from matrix_bisect.envs.jobs import Job
from matrix_bisect.model.probe import Probe
from matrix_bisect.support.serial import digest

from .planner import Plan, Planner
from .stage import Stage
from .staging import set_stage, work_folder


@dataclass
class _SharedStage:
    """A stage that is kept after its probe, as its `setup` may have been slow."""

    cleanup: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)
    lock: threading.Lock = field(default_factory=threading.Lock)
    stage: Stage | None = None
    users: int = 0


class EnvironmentPreparer:
    """Does all that comes before a probe's command. Many threads may use it at once."""

    def __init__(self) -> None:
        self.planner = Planner()
        self._shared: dict[str, _SharedStage] = {}
        self._lock = threading.Lock()

    def close(self) -> None:
        """Remove the stages that were kept, and what the builds shared."""
        self.planner.memory.builds.close()
        while self._shared:
            _, shared = self._shared.popitem()
            shared.cleanup.close()

    @contextlib.contextmanager
    def plan(self, probe: Probe, hardware: tuple[str, ...], job: Job) -> Iterator[Plan]:
        """Lend a probe's plan, with a work folder of its own."""
        with work_folder() as work, self.planner.plan(probe, hardware, work, job) as plan:
            yield plan

    @contextlib.contextmanager
    def stage(self, probe: Probe, plan: Plan, job: Job, *, private: bool = False) -> Iterator[Stage]:
        """Lend the stage for a plan. With `private`, the environment shares no file with any other."""
        has_checkout = plan.project or plan.dependency  # which is given back after this probe
        if not probe.recipe.setup or probe.stage != "run" or has_checkout:
            with contextlib.ExitStack() as stack:
                yield set_stage(probe, plan, job, stack, private=private)
            return
        with self._share(digest(plan.point.key, probe.recipe, probe.folder)) as shared:
            with shared.lock:
                if shared.stage is None:
                    work = shared.cleanup.enter_context(work_folder())
                    shared.stage = set_stage(probe, replace(plan, work=work), job, shared.cleanup, private=private)
            yield shared.stage

    @contextlib.contextmanager
    def _share(self, key: str) -> Iterator[_SharedStage]:
        with self._lock:
            # Setup may write to a folder that all points share, so this point's setup undoes that of the others.
            idle = [other for other, shared in self._shared.items() if other != key and not shared.users]
            for other in idle:
                self._shared.pop(other).cleanup.close()
            shared = self._shared.setdefault(key, _SharedStage())
            shared.users += 1
        try:
            yield shared
        finally:
            with self._lock:
                shared.users -= 1
