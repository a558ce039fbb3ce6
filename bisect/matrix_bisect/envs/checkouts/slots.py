"""
Checkouts of our own.

Each is a separate repository that borrows the user's objects, not a `git worktree`, which would show up in
the user's list. They are kept, so that going to the next commit touches only the files that differ.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import shlex
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.uv import Job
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

from .borrowing import Lender
from .git import GitFailed, InstallerSettings, Repository, is_url, mirror
from .leftovers import clear_untracked, remove_or_fail
from .submodules import Submodule, absolute_url, local_copies, submodules_at


@dataclass(frozen=True)
class Checkout:
    top: Path
    folder: Path  # the source's folder, within `top`
    tree: str  # equal for equal content
    commit: str | None
    leftovers: bool = False  # build products of an earlier commit were kept


@dataclass(frozen=True)
class _Use:
    """What a checkout and all its submodules have in common."""

    slot: Path
    incremental: bool
    job: Job


@dataclass
class Checkouts:
    _lenders: dict[Path, Lender] = field(default_factory=dict)  # by the repository's path
    _lent: dict[Path, Lender] = field(default_factory=dict)  # by the checkout's path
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
            yield self._fill(source, top, _Use(slot, incremental, job))

    def _fill(self, source: Source, top: Path, use: _Use) -> Checkout:
        origin = Path(source.path)
        if source.commit:
            leftovers = self._check_out(Repository(origin), source.commit, top, use)
            content = self._tree_at(top, source.commit)
            for path in source.carry:
                _copy(origin / path, top / path, top)
            if source.carry:
                content = digest(content, [(path, tree_digest(origin / path)) for path in source.carry])
            return Checkout(top, top / source.folder, content, source.commit, leftovers)
        repository = Repository.around(origin)
        head = repository and repository.find("HEAD")
        if repository and head and repository.ask("check-ignore", origin) is None:
            leftovers = self._check_out(repository, head, top, use)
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

    def _lender(self, repository: Repository) -> Lender:
        return self._lenders.setdefault(repository.path, Lender(repository))

    def _check_out(self, origin: Repository, commit: str, top: Path, use: _Use) -> bool:
        """Put a commit and its submodules in `top`. Return whether earlier build products were kept."""
        lender = self._lender(origin)
        is_new = not (top / ".git").is_dir()
        if is_new:
            remove_or_fail(top)
        try:
            self._switch(lender, commit, top, use)
        except GitFailed:
            if is_new:
                raise
            remove_or_fail(top)  # an earlier run may have damaged it
            self._switch(lender, commit, top, use)
        leftovers = not is_new and clear_untracked(Repository(top), keep_build_products=use.incremental)
        if not (top / ".gitmodules").exists():
            return leftovers
        for submodule in submodules_at(lender, commit):
            folder = top / submodule.path
            if repository := self._find_submodule(lender, submodule, use.job):
                leftovers |= self._check_out(repository, submodule.commit, folder, use)
            else:
                remove_or_fail(folder)
                folder.mkdir()
        return leftovers

    def _switch(self, lender: Lender, commit: str, top: Path, use: _Use) -> None:
        if self._lent.get(top) is not lender or not (top / ".git").is_dir():
            # LFS downloads lie beside the checkout, so that a clean one does not fetch them again.
            lender.lend_to(top, lfs_storage=use.slot / ".lfs")
            self._lent[top] = lender
        lender.borrower(top).run("checkout", "--quiet", "--force", "--detach", commit)

    def submodules(self, origin: Repository, commit: str, job: Job) -> Iterator[tuple[str, Repository, str]]:
        """Yield each submodule's path, a repository that has its commit, and that commit."""
        lender = self._lender(origin)
        for submodule in submodules_at(lender, commit):
            if repository := self._find_submodule(lender, submodule, job):
                yield submodule.path, repository, submodule.commit

    def _find_submodule(self, parent: Lender, submodule: Submodule, job: Job) -> Repository | None:
        """Return a repository that has the submodule's commit, or None where the user does without it."""
        copies = local_copies(parent.repository, submodule)
        for copy in copies:
            if copy.find(submodule.commit):
                return copy
        if submodule.optional and not copies:
            return None
        url = absolute_url(submodule.url, parent.url)
        remedy = f"to do without it, run `git config {shlex.quote(f'submodule.{submodule.name}.update')} none`"
        if is_url(url) or os.path.isdir(url):
            try:
                found = self.open(url, job, parent.transport)
            except GitFailed as failure:
                raise GitFailed(f"the submodule {submodule.path}: {failure}; {remedy}") from None
            if is_url(url) and not found.find(submodule.commit):
                with contextlib.suppress(GitFailed):  # it may be on no branch, as a pull request's commit is
                    mirror(url, job, parent.transport, commit=submodule.commit)
            if found.find(submodule.commit):
                return found
        problem = f"the submodule {submodule.path} needs {submodule.commit[:10]}, which {url} does not have"
        raise SetupFailed("unbuildable", f"{problem}; {remedy}")

    def open(self, place: str, job: Job, settings: InstallerSettings = ()) -> Repository:
        """Return the repository at a path, or our mirror of the one at a URL."""
        if not is_url(place):
            return Repository(Path(place))
        if place not in self._mirrors:
            self._mirrors[place] = mirror(place, job, settings)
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
