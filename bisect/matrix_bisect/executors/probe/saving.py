"""Saves the files that --compare and --keep name, in a folder beside the probe's log."""

from __future__ import annotations

import contextlib
import glob
import os
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePath

from matrix_bisect.config.command_lines import fill
from matrix_bisect.envs.jobs import Job
from matrix_bisect.model.probe import STDOUT, Outcome, Probe
from matrix_bisect.support.files import OWN_FOLDER_MARK, cache_folder, files_folder, lock
from matrix_bisect.support.serial import digest
from matrix_bisect.support.units import format_size

from .folders import sources_of
from .stage import Stage

_MOST_KEPT_FILES = 500
_MOST_KEPT_BYTES = 256 << 20

_Stamp = tuple[int, int, int]  # changes whenever a file is written


class Saver:
    """
    Saves one probe's files. Its command runs inside `watching`.

    Many points may run in one folder. So a file there counts only if this very command wrote it, and two probes that
    write to one path take turns.
    """

    def __init__(self, probe: Probe, stage: Stage, job: Job) -> None:
        self._stage = stage
        self._job = job
        self._recipe = probe.recipe
        self._folder = files_folder(job.log)
        self._compared = {name: stage.cwd / self._filled(name) for name in probe.compare if name != STDOUT}
        self._globs = probe.keep
        self._before: dict[Path, _Stamp | None] = {}
        self.stdout = self._folder / "stdout" if STDOUT in probe.compare else None

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Wait for the paths to be free, and note what is there already."""
        paths = [*self._compared.values(), *(self._stage.cwd / self._filled(pattern) for pattern in self._globs)]
        with contextlib.ExitStack() as locks:
            for path in sorted({os.path.abspath(path) for path in paths if not self._is_private(path)}):
                lock_file = cache_folder() / "locks" / f"output-{digest(path)}.lock"
                locks.enter_context(lock(lock_file, check=self._job.control.check))
            if paths or self.stdout:
                self._folder.mkdir(parents=True, exist_ok=True)
            if self.stdout:
                self.stdout.write_bytes(b"")
            self._before = {path: _stamp(path) for path in [*self._compared.values(), *self._matches().values()]}
            yield

    def save(self, outcome: Outcome) -> Outcome:
        """Return the outcome with the files that its command left."""
        outcome = self._save_kept(outcome)  # first, as it may include a file that is then moved
        outputs = {STDOUT: self.stdout.name} if self.stdout else {}
        for number, (name, path) in enumerate(self._compared.items()):
            if not self._was_written(path):
                continue
            outputs[name] = f"output-{number}"
            if self._before[path] is None and not path.is_symlink():
                # The next probe then cannot append to it, or take it for work that is done.
                shutil.move(path, self._folder / outputs[name])
            else:
                shutil.copyfile(path, self._folder / outputs[name])
        return replace(outcome, outputs=outputs)

    def _save_kept(self, outcome: Outcome) -> Outcome:
        found = self._in_compile_caches()
        for name, path in self._matches().items():
            if self._is_the_points_own(path) or self._was_written(path):
                found[name] = path
        kept: dict[str, str] = {}
        room = _MOST_KEPT_BYTES
        # In the order of their making, by which those with generated names are paired.
        for name, path in sorted(found.items(), key=lambda item: (item[1].stat().st_mtime_ns, item[0])):
            size = path.stat().st_size
            if size <= room and len(kept) < _MOST_KEPT_FILES:
                room -= size
                kept[name] = f"kept-{len(kept)}"
                shutil.copyfile(path, self._folder / kept[name])
        notes = outcome.notes
        if len(kept) < len(found):
            limit = f"{_MOST_KEPT_FILES} files and {format_size(_MOST_KEPT_BYTES)}"
            notes += (f"--keep saves at most {limit} from a probe, so some were left out",)
        return replace(outcome, kept=kept, notes=notes)

    def _is_the_points_own(self, path: Path) -> bool:
        """Return whether a path lies where no other point has been: there, what a build or setup made counts too."""
        places = self._places()
        if not any(source.commit for source in sources_of(self._recipe)):
            del places["checkout"]  # which is then the user's own tree
        return any(Path(os.path.abspath(path)).is_relative_to(place) for place in places.values())

    def _is_private(self, path: Path) -> bool:
        """Return whether no other probe can write to a path. Those at one point share the folder of their setup."""
        return not self._recipe.setup and path.is_relative_to(self._places()["work"])

    def _was_written(self, path: Path) -> bool:
        return path.is_file() and _stamp(path) != self._before.get(path)

    def _matches(self) -> dict[str, Path]:
        """Return the files that the globs match, by names that are the same at every point."""
        if not self._globs:
            return {}
        places, cwd = self._places(), self._stage.cwd
        escaped = {name: glob.escape(place) for name, place in places.items()}
        found = {}
        for pattern in self._globs:
            for match in glob.glob(fill(pattern, escaped), root_dir=cwd, recursive=True):
                if (cwd / match).is_file():
                    found[_with_placeholder(match, pattern, places)] = cwd / match
        return found

    def _in_compile_caches(self) -> dict[str, Path]:
        """Return the files in the point's compile caches whose paths end as a glob does."""
        caches = self._stage.caches
        patterns = [pattern.removeprefix("**/") for pattern in self._globs if not pattern.startswith(("/", "{"))]
        if caches is None or not patterns:
            return {}
        found = {}
        for folder, _, names in os.walk(caches):  # which follows none of the links into the user's home
            for path in (Path(folder, name) for name in names if name != OWN_FOLDER_MARK):
                inside = PurePath(path.relative_to(caches))
                if any(map(inside.match, patterns)) and path.is_file() and not path.is_symlink():
                    found[f"{{caches}}/{inside}"] = path
        return found

    def _filled(self, path: str) -> str:
        return fill(path, self._places())

    def _places(self) -> dict[str, str]:
        variables, environment = self._stage.variables, self._stage.environment
        places = {"work": variables["BISECT_WORK"], "checkout": variables["BISECT_CHECKOUT"]}
        if environment:
            places |= {"env": str(environment.prefix), "site-packages": str(environment.site_packages)}
        return places


def _with_placeholder(match: str, pattern: str, places: dict[str, str]) -> str:
    """Return a path with the placeholder that its glob began with, in place of that folder."""
    for name, place in places.items():
        if pattern.startswith(f"{{{name}}}"):
            return f"{{{name}}}{match.removeprefix(place)}"
    return match


def _stamp(path: Path) -> _Stamp | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns
