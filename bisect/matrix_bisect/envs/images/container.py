"""
Runs commands inside an image, in the same way under every runtime.

A runtime only has to start `inside/start.sh`, whose first lines say how it talks to us. So no variable is ever on a
command line, and a fault of the runtime is never taken for the command's exit status.
"""

from __future__ import annotations

import contextlib
import os
import shlex
import signal
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import psutil

from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.jobs import Job
from matrix_bisect.model.recipe import Command
from matrix_bisect.runners.protocol import HOOKS
from matrix_bisect.support import process
from matrix_bisect.support.files import cache_folder, lock, remove
from matrix_bisect.support.process import Control, Ended, Tree, Watcher
from matrix_bisect.support.serial import digest

from .runtimes.protocol import INSIDE, Mount, Runtime, Start
from .tools import fault

_SECONDS_TO_START = 600.0  # some runtimes unpack the whole image each time
_SECONDS_TO_DIE = 20
_SECONDS_TO_ANSWER = 3600.0
_SHELL_ADDS_TO_A_SIGNAL = 128


@dataclass(frozen=True)
class Container:
    """An image that has been pulled, and what it sees of this machine. Each command gets a new instance of it."""

    reference: str  # pinned
    runtime: Runtime
    image: str  # what the runtime calls it
    folder: Path  # ours, for all that we keep about the image
    mounts: tuple[Mount, ...] = ()
    own_variables: tuple[str, ...] = ()  # the names of those that the image sets

    @property
    def key(self) -> str:
        """A name that is equal for the same image under the same runtime."""
        return self.folder.name

    def seeing(self, paths: Iterable[str | Path]) -> Container:
        """Return this container with these files and folders as well, to be read only."""
        added = [Mount(str(path), writable=False) for path in paths if os.path.exists(path)]
        return replace(self, mounts=(*self.mounts, *added))

    def run(
        self,
        argv: Sequence[str],
        *,
        cwd: Path,
        env: Mapping[str, str],
        log: Path,
        cap: float | Callable[[], float],
        control: Control,
        watch: Watcher | None = None,
        tree: Tree | None = None,
        stdout: Path | None = None,
    ) -> Ended:
        """Do what `process.run` does, inside. The container's start counts neither as time nor against the cap."""
        outside = Tree()
        with self._instance(argv, cwd, env, interactive=False) as instance:
            following = _Following(instance, cap, watch, tree or Tree())
            with contextlib.closing(following):
                ended = process.run(
                    instance.command,
                    cwd=Path("/"),
                    env=os.environ | {name: env[name] for name in [process.EVENTS_FOLDER] if name in env},
                    log=log,
                    cap=following.cap,
                    control=control,
                    watch=following.watch,
                    tree=outside,
                    stdout=stdout,
                )
            if tree and following.is_our_descendant:
                tree.largest_process = max(tree.largest_process, outside.largest_process)
            return self._as_seen_inside(ended, instance, argv[0])

    @contextlib.contextmanager
    def entered(self, argv: Sequence[str], cwd: Path, env: Mapping[str, str]) -> Iterator[list[str]]:
        """Lend a command that runs `argv` inside, on the user's terminal."""
        with self._instance(argv, cwd, env, interactive=True) as instance:
            yield instance.command

    def answer(self, command: Callable[[str], Command], job: Job | None = None) -> Path:
        """
        Return a folder that a command has filled, with its output in the file `stdout`. It runs once for each image.

        `command` is given the folder's path. The command has the image's variables, and sees no file of the user's.
        """
        control = job.control if job else Control()
        folder = self.folder / "answers" / digest(command(""))
        with lock(folder.with_suffix(".lock"), check=control.check):
            if folder.exists():
                return folder
            unfinished = folder.with_suffix(".unfinished")
            remove(unfinished)
            unfinished.mkdir()
            words = command(str(unfinished))
            ended = replace(self, mounts=(), own_variables=()).run(
                words,
                cwd=Path("/"),
                env={},
                log=Path(os.devnull),
                cap=_SECONDS_TO_ANSWER,
                control=control,
                stdout=unfinished / "stdout",
            )
            if ended.returncode != 0:
                raise fault(f"read {self.reference}", ended.unstarted or ended.stderr or f"{words[0]} failed in it")
            unfinished.rename(folder)
        return folder

    @contextlib.contextmanager
    def _instance(
        self, argv: Sequence[str], cwd: Path, env: Mapping[str, str], *, interactive: bool
    ) -> Iterator[_Instance]:
        """Lend an instance that is ready to be started. It does not outlive the block."""
        name = f"bisect-{uuid.uuid4().hex[:12]}"
        folder = self.folder / "running" / name
        inner = ("/bin/sh", str(INSIDE / "start.sh"), str(folder))
        instance = _Instance(
            self.runtime.command(Start(self.image, folder, inner, self._mounts(), interactive)), folder
        )
        folder.mkdir(mode=0o700, parents=True)
        try:
            (folder / "command").write_bytes(os.fsencode(self._script(argv, cwd, env)))
            os.mkfifo(folder / "lifeline")
            with (folder / "lifeline").open("r+b", buffering=0):
                yield instance
        finally:
            if not instance.has("ended"):
                self.runtime.remove(name)
            remove(folder)

    def _mounts(self) -> list[Mount]:
        """Return every mount, outer ones first, without those that another already shows."""
        ours = [Mount(str(cache_folder())), Mount(str(HOOKS), writable=False), Mount(str(INSIDE), writable=False)]
        wanted = [*ours, *self.mounts]
        wanted += [replace(mount, path=os.path.realpath(mount.path)) for mount in wanted]  # tools resolve links
        mounts: list[Mount] = []
        for mount in sorted(wanted, key=lambda mount: (len(mount.path), not mount.writable)):
            around = [outer for outer in mounts if Path(mount.path).is_relative_to(outer.path)]
            if not any(outer.writable or not mount.writable for outer in around):
                mounts.append(mount)
        return mounts

    def _script(self, argv: Sequence[str], cwd: Path, env: Mapping[str, str]) -> str:
        """Return the shell code that sets up a command."""
        lines = [f"unset {name}" for name in self.own_variables if name not in env and _suits_a_shell(name)]
        lines += [f"export {name}={shlex.quote(value)}" for name, value in env.items() if _suits_a_shell(name)]
        if libraries := self.runtime.library_folder():
            lines.append(f'export LD_LIBRARY_PATH="${{LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}}{libraries}"')
        lines += [f"cd {shlex.quote(str(cwd))} || exit 125", f"set -- {shlex.join(argv)}"]
        return "\n".join(lines) + "\n"

    def _as_seen_inside(self, ended: Ended, instance: _Instance, program: str) -> Ended:
        """Return how the command ended, given how the runtime did. Raise SetupFailed if that is at fault."""
        said = ended.unstarted or ended.stderr
        if not instance.has("started"):
            raise fault(f"start {self.reference} with {self.runtime.name}", said or "it did not answer")
        if instance.has("unstarted"):
            return Ended(None, unstarted=f"the image has no program {program!r}")
        if ended.timed_out:
            return replace(ended, seconds=time.time() - instance.time_of("started"))
        if instance.status is None:
            last_words = said.strip().rpartition("\n")[2]
            raise SetupFailed("infra", f"the container was ended from outside while the command ran: {last_words}")
        seconds = min(ended.seconds, instance.time_of("ended") - instance.time_of("started"))
        return replace(ended, returncode=instance.status, seconds=seconds)


@dataclass(frozen=True)
class _Instance:
    """One container, for one command."""

    command: list[str]  # starts it
    folder: Path

    def has(self, event: str) -> bool:
        return (self.folder / event).exists()

    def time_of(self, event: str) -> float:
        return (self.folder / event).stat().st_mtime

    @cached_property
    def status(self) -> int | None:
        """The command's return code, which is negative after a signal. Ask only once the container has ended."""
        try:
            status = int((self.folder / "ended").read_text())
        except (OSError, ValueError):
            return None
        if status - _SHELL_ADDS_TO_A_SIGNAL in range(1, signal.SIGSYS + 1):
            return _SHELL_ADDS_TO_A_SIGNAL - status
        return status

    def find_first_process(self, among: Iterable[psutil.Process]) -> psutil.Process | None:
        """Return the shell that runs `start.sh`. Its watcher has the same command line, and is its child."""
        shells = {}
        for candidate in among:
            with contextlib.suppress(psutil.Error):
                if candidate.cmdline()[1:] == [str(INSIDE / "start.sh"), str(self.folder)]:
                    shells[candidate] = candidate.ppid()
        pids = {shell.pid for shell in shells}
        return next((shell for shell, parent in shells.items() if parent not in pids), None)


class _Following:
    """Shows a watcher the processes inside a container. Under Docker or Slurm they are not descendants of ours."""

    def __init__(
        self, instance: _Instance, cap: float | Callable[[], float], watch: Watcher | None, tree: Tree
    ) -> None:
        self.is_our_descendant = False
        self._instance = instance
        self._cap = cap if callable(cap) else lambda: cap
        self._watch = watch
        self._tree = tree
        self._began = time.monotonic()
        self._start_seconds: float | None = None
        self._first: psutil.Process | None = None

    def cap(self) -> float:
        """Return the cap of the runtime's command, which must first start the container."""
        if self._start_seconds is None:
            return _SECONDS_TO_START
        return self._start_seconds + self._cap()

    def watch(self, supervisor: psutil.Process, is_last_call: bool) -> None:
        """Call the watcher with the container's first process, once there is one."""
        if self._start_seconds is None and self._instance.has("started"):
            self._start_seconds = time.monotonic() - self._began
            self._find_first_process(supervisor)
        if self._first and self._watch:
            with contextlib.suppress(psutil.NoSuchProcess):
                self._watch(self._first, is_last_call)

    def close(self) -> None:
        """End the container if it is still there, and wait for that, since the next probe may need its GPU."""
        if self._first is None:
            return
        self._tree.supervisors.remove(self._first.pid)
        with contextlib.suppress(psutil.Error):
            left = [self._first, *self._first.children(recursive=True)]
            for member in left:
                with contextlib.suppress(psutil.Error):
                    member.kill()
            psutil.wait_procs(left, _SECONDS_TO_DIE)

    def _find_first_process(self, supervisor: psutil.Process) -> None:
        self._first = self._instance.find_first_process(supervisor.children(recursive=True))
        self.is_our_descendant = self._first is not None
        if self._first is None:
            self._first = self._instance.find_first_process(psutil.process_iter())
        if self._first:
            self._tree.supervisors.append(self._first.pid)


def runner_for(container: Container | None) -> Callable[..., Ended]:
    """Return `process.run`, or what takes its place for a command that belongs in a container."""
    return container.run if container else process.run


def _suits_a_shell(name: str) -> bool:
    return name.isascii() and name.isidentifier()
