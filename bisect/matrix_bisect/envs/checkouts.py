"""
Checkouts of our own.

Each is a separate repository that borrows the user's objects, not a `git worktree`, which would show up in
the user's list. They are kept, so that going to the next commit touches only the files that differ.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urljoin

from matrix_bisect.model.recipe import Source
from matrix_bisect.support.files import (
    cache_folder,
    is_generated,
    make_own_folder,
    remove,
    source_files,
    tree_digest,
    try_lock,
)
from matrix_bisect.support.serial import digest

from .errors import SetupFailed
from .git import GitFailed, Repository, is_url, mirror
from .leftovers import clear_untracked, remove_or_fail
from .uv import Job


@dataclass(frozen=True)
class Checkout:
    top: Path
    folder: Path  # the source's folder, within `top`
    tree: str  # equal for equal content
    commit: str | None
    leftovers: bool = False  # build products of an earlier commit were kept


@dataclass
class Checkouts:
    _ready: set[Path] = field(default_factory=set)
    _mirrors: dict[str, Repository] = field(default_factory=dict)
    _trees: dict[str, str] = field(default_factory=dict)  # by commit

    @contextlib.contextmanager
    def use(self, source: Source, flavour: str, job: Job, *, clean: bool = False) -> Iterator[Checkout]:
        """
        Lend a checkout of `source`, in which the caller may write.

        What a build command left behind is kept for the next commit of the same `flavour`, and for no other.
        Bytecode is kept for the files that did not change. With `clean`, nothing at all is kept.
        """
        incremental = bool(source.build and source.build.command)
        key = digest(source.path, source.commit is None, flavour)
        if clean and incremental:
            key = digest(key, "clean")  # the incremental build's products may have taken hours
        with _free_slot(make_own_folder(cache_folder() / "checkouts") / key) as slot:
            job.control.report("checking out")
            top = slot / (Path(source.path).name or "checkout")
            # A build that was killed may have left half a file that looks up to date.
            killed_build = slot.with_suffix(".building")
            if clean or killed_build.exists():
                remove_or_fail(top)
                killed_build.unlink(missing_ok=True)
            if incremental and top.exists():
                _wait_for_next_second(slot)
            yield self._fill(source, top, incremental, job)

    def _fill(self, source: Source, top: Path, incremental: bool, job: Job) -> Checkout:
        origin = Path(source.path)
        if source.commit:
            leftovers = self._check_out(Repository(origin), source.commit, top, incremental, job)
            content = self._tree_at(top, source.commit)
            for path in source.carry:
                _copy(origin / path, top / path, top)
            if source.carry:
                content = digest(content, [(path, tree_digest(origin / path)) for path in source.carry])
            return Checkout(top, top / source.folder, content, source.commit, leftovers)
        repository = Repository.around(origin)
        head = repository and repository.find("HEAD")
        if repository and head and repository.ask("check-ignore", origin) is None:
            leftovers = self._check_out(repository, head, top, incremental, job)
            changed = [path for path in repository.changed_files() if not _in_generated(repository.path, path)]
            for path in changed:
                _copy(repository.path / path, top / path, top)
            changes = [(path, tree_digest(repository.path / path)) for path in changed]
            content = digest(self._tree_at(top, head), changes)
            return Checkout(top, top / origin.relative_to(repository.path), content, head, leftovers)
        root = project_folder(origin, Path(origin.anchor), levels=2) or origin
        remove_or_fail(top)
        _copy(root, top, top.parent)
        return Checkout(top, top / origin.relative_to(root), tree_digest(root) or "", None)

    def _tree_at(self, top: Path, commit: str) -> str:
        """Return the tree of the commit that is checked out in `top`."""
        if commit not in self._trees:
            self._trees[commit] = Repository(top).run("rev-parse", "HEAD^{tree}")
        return self._trees[commit]

    def _check_out(self, origin: Repository, commit: str, top: Path, incremental: bool, job: Job) -> bool:
        """Put a commit and its submodules in `top`. Return whether earlier build products were kept."""
        here = Repository(top)
        is_new = not (top / ".git").is_dir()
        if is_new:
            remove_or_fail(top)
        try:
            self._switch(origin, commit, here)
        except GitFailed:
            if is_new:
                raise
            remove_or_fail(top)  # an earlier run may have damaged it
            self._switch(origin, commit, here)
        leftovers = not is_new and clear_untracked(here, keep_build_products=incremental)
        if (top / ".gitmodules").exists():
            for path, repository, pinned in self.submodules(origin, commit, job):
                leftovers |= self._check_out(repository, pinned, top / path, incremental, job)
        return leftovers

    def _switch(self, origin: Repository, commit: str, here: Repository) -> None:
        if here.path not in self._ready or not (here.path / ".git").is_dir():
            _borrow(origin, here.path)
            self._ready.add(here.path)
        here.run("checkout", "--quiet", "--force", "--detach", commit)

    def submodules(self, origin: Repository, commit: str, job: Job) -> Iterator[tuple[str, Repository, str]]:
        """Each one's path, a repository that has its commit, and that commit. The user's copy comes first."""
        listed = origin.ask("config", "--blob", f"{commit}:.gitmodules", "-z", "--list") or ""
        config = dict(entry.partition("\n")[::2] for entry in listed.split("\0"))
        for key, path in config.items():
            entry = origin.run("ls-tree", commit, "--", path).split() if key.endswith(".path") else []
            if entry[:1] == ["160000"]:
                name = key.removeprefix("submodule.").removesuffix(".path")
                url = origin.ask("config", f"submodule.{name}.url") or config.get(f"submodule.{name}.url", "")
                yield path, self._find_submodule(origin, name, path, url, entry[2], job), entry[2]

    def _find_submodule(self, origin: Repository, name: str, path: str, url: str, commit: str, job: Job) -> Repository:
        for folder in (origin.common_folder / "modules" / name, origin.path / path):
            if ((folder / "HEAD").exists() or (folder / ".git").exists()) and Repository(folder).find(commit):
                return Repository(folder)
        if url.startswith("."):
            mirrored = next((place for place, found in self._mirrors.items() if found == origin), str(origin.path))
            parent = origin.ask("config", "remote.origin.url") or mirrored
            url = urljoin(f"{parent}/", url) if "://" in parent else os.path.normpath(f"{parent}/{url}")
        found = self.open(url, job) if is_url(url) or os.path.isdir(url) else None
        if not found or not found.find(commit):
            raise SetupFailed("unbuildable", f"the submodule {path} needs {commit[:10]}, which {url} does not have")
        return found

    def open(self, place: str, job: Job) -> Repository:
        if not is_url(place):
            return Repository(Path(place))
        if place not in self._mirrors:
            self._mirrors[place] = mirror(place, job)
        return self._mirrors[place]


@contextlib.contextmanager
def _free_slot(home: Path) -> Iterator[Path]:
    """Lock the first numbered folder in `home` that nobody is using."""
    for number in itertools.count():
        slot = home / str(number)
        with try_lock(slot.with_suffix(".lock")) as free:
            if not free:
                continue
            try:
                yield slot
            finally:
                with contextlib.suppress(OSError):
                    os.utime(slot)
            return


def _wait_for_next_second(slot: Path) -> None:
    """Wait until new files look newer than the last build, to a build tool that compares whole seconds."""
    remaining = int(slot.stat().st_mtime) + 1 - time.time()
    time.sleep(max(0.0, min(1.0, remaining)))


def _borrow(origin: Repository, top: Path) -> None:
    top.mkdir(parents=True, exist_ok=True)
    here, theirs, ours = Repository(top), origin.common_folder, top / ".git"
    for stale in ours.glob("*.lock"):
        stale.unlink()
    here.run("init", "--quiet", "--template=", f"--object-format={origin.run('rev-parse', '--show-object-format')}")
    (ours / "objects/info/alternates").write_text(f"{theirs / 'objects'}\n")
    # Some builds take an untracked file for a change, and mark their version as dirty.
    (ours / "info").mkdir(exist_ok=True)
    (ours / "info/exclude").write_text("__pycache__/\n")
    (ours / "shallow").unlink(missing_ok=True)
    if origin.is_shallow:
        shutil.copy(theirs / "shallow", ours / "shallow")
    # Builds take their version from tags.
    tags = origin.run("for-each-ref", "--format=%(objectname) %(refname)", "refs/tags")
    (ours / "packed-refs").write_bytes(os.fsencode(tags + "\n" if tags else ""))
    if origin.ask("config", "remote.origin.promisor") == "true":  # a partial clone fetches files as needed
        here.run("config", "remote.origin.url", origin.run("config", "remote.origin.url"))
        here.run("config", "remote.origin.promisor", "true")


def _in_generated(top: Path, path: str) -> bool:
    return any(is_generated(top / parent) for parent in list(Path(path).parents)[:-1])


def _copy(source: Path, target: Path, top: Path) -> None:
    """Make `target` like `source`. A link in the checkout is replaced, never written through."""
    for parent in reversed(target.relative_to(top).parents):
        if (top / parent).is_symlink() or (top / parent).is_file():
            (top / parent).unlink()
    remove(target)
    if source.is_dir():
        target.mkdir(parents=True)
    for file in filter(os.path.isfile, source_files(source)):
        copy = target / file.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)


def is_installable(folder: Path) -> bool:
    if (folder / "setup.py").is_file():
        return True
    text = (folder / "pyproject.toml").read_text(errors="replace") if (folder / "pyproject.toml").is_file() else ""
    return any(
        line.strip("\ufeff \t").startswith(("[project]", "[build-system]", "[tool.poetry]"))
        for line in text.splitlines()
    )


def project_folder(start: Path, top: Path, levels: int | None = None) -> Path | None:
    """The nearest folder that can be installed, from `start` up to `top`."""
    folders = [folder for folder in (start, *start.parents) if folder.is_relative_to(top)]
    return next(filter(is_installable, folders[:levels]), None)
