"""Builds the environments that will probably be wanted next, while a test runs."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from matrix_bisect.envs.builds.native import has_native_sources
from matrix_bisect.envs.checkouts.git import Repository
from matrix_bisect.envs.jobs import Job
from matrix_bisect.envs.project.folders import project_folder
from matrix_bisect.model.probe import Probe
from matrix_bisect.model.recipe import Recipe, Source
from matrix_bisect.support.process import Control
from matrix_bisect.support.serial import digest

from .folders import sources_of
from .runner import ProbeRunner


@dataclass(frozen=True)
class _Install:
    probe: Probe
    control: Control

    @property
    def is_guess(self) -> bool:
        """Whether it may never be needed. A project is really built only for an end or a proof, which will be run."""
        return not (self.probe.recipe.project and "copied-sources" in self.probe.avoid)


class BackgroundInstaller:
    """Installs one environment at a time, in a thread of its own."""

    def __init__(self, runner: ProbeRunner, run_id: str) -> None:
        self._runner = runner
        self._run_id = run_id
        self._queue: list[Probe] = []
        self._done: set[str] = set()
        self._current: _Install | None = None
        self._thread: threading.Thread | None = None
        self._lock = threading.Lock()

    def want(self, probes: Sequence[Probe]) -> None:
        """Queue these probes in place of those that were wanted before."""
        with self._lock:
            self._queue = [probe for probe in probes if _is_worth_it(probe.recipe)]
            if self._queue and self._thread is None:
                self._thread = threading.Thread(target=self._work, daemon=True)
                self._thread.start()

    def make_way(self, probe: Probe) -> None:
        """Drop the guesses that would compete with a real probe, which starts now."""
        with self._lock:
            self._done.add(_key(probe))
            self._queue = []
            current = self._current
            if current and current.is_guess and _key(current.probe) != _key(probe):
                current.control.cancelled.set()

    def close(self) -> None:
        """Stop installing, and wait until it has stopped."""
        with self._lock:
            self._queue = []
            thread = self._thread
            if self._current:
                self._current.control.cancelled.set()
        if thread:
            thread.join()

    def _work(self) -> None:
        while install := self._take_next():
            probe = replace(install.probe, stage="install", known_points=())
            self._runner.run(probe, Job(Path(os.devnull), install.control), held=(), visible=())

    def _take_next(self) -> _Install | None:
        with self._lock:
            self._queue = [probe for probe in self._queue if _key(probe) not in self._done]
            if not self._queue:
                self._thread = None
                self._current = None
                return None
            self._current = _Install(self._queue.pop(0), Control(self._run_id))
            if not self._current.is_guess:
                self._done.add(_key(self._current.probe))
            return self._current


def _key(probe: Probe) -> str:
    """Return a key that is equal for two probes which install the same."""
    return digest(probe.recipe, "copied-sources" in probe.avoid)


def _is_worth_it(recipe: Recipe) -> bool:
    """Return whether there is something to install that will not slow the running test down."""
    sources = sources_of(recipe)
    if not sources:
        return bool(recipe.wanted.requirements)
    if any(source.build or _has_native_code(source.path) for source in sources):
        return False  # a compiler would take the test's cores, and a second checkout cannot build incrementally
    return any(_is_installed(source) for source in sources)


@functools.cache
def _has_native_code(repository: str) -> bool:
    paths = Repository(Path(repository)).ask("ls-tree", "-r", "--name-only", "-z", "HEAD") or ""
    return has_native_sources(paths.split("\0"))


def _is_installed(source: Source) -> bool:
    top = Path(source.path)
    return source.install and bool(source.package or project_folder(top / source.folder, top))
