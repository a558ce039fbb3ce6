"""
Checkouts of our own.

Each is a separate repository that borrows the user's objects, not a `git worktree`, which would show up in
the user's list. They are kept, so that going to the next commit touches only the files that differ.

A checkout lies in a slot: a numbered folder in the cache, which one probe at a time has locked.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.jobs import Job
from matrix_bisect.envs.project.folders import project_folder
from matrix_bisect.model.events import Activity
from matrix_bisect.model.recipe import Edit, Source
from matrix_bisect.support.files import cache_folder, make_own_folder, tree_digest, try_lock
from matrix_bisect.support.serial import digest

from .borrowing import Lender
from .clean_builds import CleanBuilds
from .editing import rewrite_word, stage_submodule
from .git import GitFailed, Repository
from .leftovers import clear_untracked, remove_or_fail
from .submodules import Submodule, SubmoduleFinder, staged_submodules, submodules_at
from .undoing import undo
from .working_tree import copy_into, uncommitted_files


@dataclass(frozen=True)
class Checkout:
    """A copy of a source, in which one probe may write."""

    top: Path
    folder: Path  # the source's folder, within `top`
    tree: str  # equal for equal content
    commit: str | None
    leftovers: bool = False  # build products of an earlier commit were kept

    @property
    def slot(self) -> Path:
        """The folder around the checkout. What is put there stays for the next commit."""
        return self.top.parent

    @property
    def build_marker(self) -> Path:
        """A file that must exist while a build command runs. If it is left behind, the checkout is made anew."""
        return _build_marker(self.slot)


class FoundSubmodule(NamedTuple):
    """A submodule, with a repository that has its commit."""

    path: str
    repository: Repository
    commit: str


@dataclass(frozen=True)
class _Use:
    """What a checkout and all its submodules have in common."""

    slot: Path
    incremental: bool  # build products are kept
    job: Job
    # Submodules that an edit fills. Checked out twice, they would seem to a build to have changed more than they have.
    filled_later: frozenset[Path] = frozenset()


class Checkouts:
    """Lends checkouts, and remembers what it has learnt about their repositories."""

    def __init__(self) -> None:
        self._lenders: dict[Path, Lender] = {}  # by the repository's path
        self._lent: dict[Path, Lender] = {}  # by the checkout's path
        self._trees: dict[str, str] = {}  # by commit
        self._finder = SubmoduleFinder()
        self._clean_builds = CleanBuilds()

    @contextlib.contextmanager
    def use(self, source: Source, flavour: str, job: Job, *, clean: bool = False) -> Iterator[Checkout]:
        """
        Lend a checkout of `source`, in which the caller may write.

        What a build command left behind is kept for the next commit of the same `flavour`, and for no other.
        Bytecode is kept for the files that did not change. With `clean`, nothing of any other commit or run is kept.
        """
        incremental = bool(source.build and source.build.command)
        key = digest(source.path, source.commit is None, flavour)
        is_clean_build = clean and incremental
        if is_clean_build:  # it gets a place of its own, as the incremental build's products may have taken hours
            key = digest(key, "clean", self._clean_builds.place_for(source))
        home = make_own_folder(cache_folder() / "checkouts") / key
        with _free_slot(home) as slot:
            job.control.report(Activity("checking out"))
            top = slot / (Path(source.path).name or "checkout")
            is_repeat = is_clean_build and self._clean_builds.is_in(slot, source)
            # A build that was killed may have left half a file that looks up to date.
            if (clean and not is_repeat) or _build_marker(slot).exists():
                remove_or_fail(top)
                _build_marker(slot).unlink(missing_ok=True)
            if incremental and top.exists() and not is_repeat:
                _wait_for_next_second(slot)
            use = _Use(slot, incremental, job)
            if source.commit:
                checkout = self._fill_from_commit(source, source.commit, top, use)
            else:
                checkout = self._fill_from_folder(Path(source.path), top, use)
            if is_clean_build:
                self._clean_builds.record(slot, source)
                checkout = replace(checkout, leftovers=False)
            yield checkout

    def submodules(self, origin: Repository, commit: str, job: Job) -> Iterator[FoundSubmodule]:
        """Yield the submodules of a commit, but for those that the user does without."""
        lender = self._lender(origin)
        for submodule in submodules_at(lender, commit):
            repository = self._finder.find(lender, submodule, job)
            if repository:
                yield FoundSubmodule(submodule.path, repository, submodule.commit)

    def _fill_from_commit(self, source: Source, commit: str, top: Path, use: _Use) -> Checkout:
        """Put a commit in `top`, and lay over it the files that are carried from the user's working tree."""
        origin = Path(source.path)
        use = replace(use, filled_later=frozenset(top / edit.path for edit in source.edits if edit.kind == "submodule"))
        leftovers = self._check_out(Repository(origin), commit, top, use)
        tree = self._tree_at(top, commit)
        for edit in source.edits:
            leftovers |= self._edit(edit, top, use)
            tree = digest(tree, replace(edit, repository=""))
        if source.carry:
            for path in source.carry:
                copy_into(top, origin / path, top / path)
            carried = [(path, tree_digest(origin / path)) for path in source.carry]
            tree = digest(tree, carried)
        return Checkout(top, top / source.folder, tree, commit, leftovers)

    def _fill_from_folder(self, origin: Path, top: Path, use: _Use) -> Checkout:
        """Put a folder in `top` as it stands. In a repository, that is HEAD and the changes to it."""
        repository = Repository.around(origin)
        if repository is None:
            return _copy_whole(origin, top)
        head = repository.find("HEAD")
        if not head or repository.is_ignored(origin):
            return _copy_whole(origin, top)

        leftovers = self._check_out(repository, head, top, use)
        changed = uncommitted_files(repository)
        for path in changed:
            copy_into(top, repository.path / path, top / path)
        changes = [(path, tree_digest(repository.path / path)) for path in changed]
        tree = digest(self._tree_at(top, head), changes)
        return Checkout(top, top / origin.relative_to(repository.path), tree, head, leftovers)

    def _check_out(self, origin: Repository, commit: str, top: Path, use: _Use) -> bool:
        """Put a commit and its submodules in `top`. Return whether earlier build products were kept."""
        lender = self._lender(origin)
        if (top / ".git").is_dir():
            leftovers = self._reuse(lender, commit, top, use)
        else:
            remove_or_fail(top)
            self._switch(lender, commit, top, use)
            leftovers = False
        if not (top / ".gitmodules").exists():
            return leftovers

        for submodule in submodules_at(lender, commit):
            leftovers |= self._fill_submodule(lender, submodule, top / submodule.path, use)
        return leftovers

    def _fill_submodule(self, parent: Lender, submodule: Submodule, folder: Path, use: _Use) -> bool:
        """Put a submodule in its folder. Return whether earlier build products were kept."""
        if folder in use.filled_later:
            return False
        repository = self._finder.find(parent, submodule, use.job)
        if repository:
            return self._check_out(repository, submodule.commit, folder, use)
        # git leaves an empty folder for a submodule that it passes over.
        remove_or_fail(folder)
        folder.mkdir()
        return False

    def _edit(self, edit: Edit, top: Path, use: _Use) -> bool:
        """Make one edit to the checkout in `top`. Return whether earlier build products were kept."""
        place = top / edit.path
        if edit.kind == "text":
            rewrite_word(top, edit)
            return False
        if edit.kind == "undo":
            if not edit.path:
                raise SetupFailed("conflict", f"{edit.value[:10]} cannot be reverted, as the project fetches it itself")
            return self._undo(edit, place, use)
        stage_submodule(top, edit)
        return self._check_out(Repository(Path(edit.repository)), edit.value, place, use)

    def _undo(self, edit: Edit, top: Path, use: _Use) -> bool:
        """Revert a commit, and put back the submodules that it moved. Return whether build products were kept."""
        lender, checkout = self._lent[top], Repository(top)
        before = staged_submodules(checkout)
        undo(checkout, edit.value, edit.spared, forced=edit.forced)
        after = staged_submodules(checkout)
        if after == before:
            return False

        # The commit may have removed a submodule, which only its parent declares.
        declared = [*submodules_at(lender, f"{edit.value}^"), *submodules_at(lender, checkout.commit("HEAD"))]
        leftovers = False
        for path, submodule in {one.path: one for one in declared}.items():
            if (path in before, before.get(path)) == (path in after, after.get(path)):
                continue
            if pinned := after.get(path, submodule.commit):
                leftovers |= self._fill_submodule(lender, replace(submodule, commit=pinned), top / path, use)
            elif (top / path / ".git").exists():
                remove_or_fail(top / path)
        return leftovers

    def _reuse(self, lender: Lender, commit: str, top: Path, use: _Use) -> bool:
        """Move a checkout that was used before to a commit. Return whether earlier build products were kept."""
        try:
            self._switch(lender, commit, top, use)
        except GitFailed:
            remove_or_fail(top)  # an earlier run may have damaged it
            self._switch(lender, commit, top, use)
        return clear_untracked(Repository(top), keep_build_products=use.incremental)

    def _switch(self, lender: Lender, commit: str, top: Path, use: _Use) -> None:
        is_set_up = self._lent.get(top) is lender and (top / ".git").is_dir()
        if not is_set_up:
            # LFS downloads lie beside the checkout, so that a clean one does not fetch them again.
            lender.lend_to(top, lfs_storage=use.slot / ".lfs")
            self._lent[top] = lender
        lender.borrower(top).run("checkout", "--quiet", "--force", "--detach", commit)

    def _tree_at(self, top: Path, commit: str) -> str:
        """Return the tree of the commit that is checked out in `top`."""
        if commit not in self._trees:
            self._trees[commit] = Repository(top).run("rev-parse", "HEAD^{tree}")
        return self._trees[commit]

    def _lender(self, repository: Repository) -> Lender:
        return self._lenders.setdefault(repository.path, Lender(repository))


def _copy_whole(origin: Path, top: Path) -> Checkout:
    """Copy a folder that git does not track. If the folder just above it is the project, copy that one."""
    root = project_folder(origin, Path(origin.anchor), levels=2) or origin
    remove_or_fail(top)
    copy_into(top.parent, root, top)
    return Checkout(top, top / origin.relative_to(root), tree_digest(root) or "", commit=None)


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
                    os.utime(slot)  # its time now says when it was last used
            return


def _build_marker(slot: Path) -> Path:
    return slot.with_suffix(".building")


def _wait_for_next_second(slot: Path) -> None:
    """Wait until new files look newer than the last build, to a build tool that compares whole seconds."""
    next_second = int(slot.stat().st_mtime) + 1
    remaining = next_second - time.time()
    if remaining > 0:
        time.sleep(min(remaining, 1.0))  # the clock of a network's file system may be far ahead of ours
