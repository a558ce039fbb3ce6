"""A node's copy of the driver's files and commits. The driver's `/a/b` is `root/a/b`."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from matrix_bisect.envs.checkouts.git import Repository
from matrix_bisect.support.files import cache_folder, make_own_folder, remove, try_lock
from matrix_bisect.support.serial import digest

from .git_input import as_lines, feed_git
from .listing import Entry


@dataclass(frozen=True)
class Piece:
    """Part or all of one file's content."""

    entry: Entry
    offset: int
    data: bytes
    is_last: bool


@dataclass(frozen=True)
class Store:
    """A repository on the node. A submodule's lies inside its parent's, where git itself would keep it."""

    path: str  # of the outermost repository, on the driver
    submodules: tuple[str, ...] = ()


class Mirror:
    """
    Receives what a `Shipment` sends.

    Each run starts with an empty root, so that nothing which the driver has deleted or a test has written lives
    on. What is unchanged since the last run is moved over from that run's root, and need not be sent.
    """

    def __init__(self, owner: str) -> None:
        self._stack = contextlib.ExitStack()
        # Laid out and locked like a checkout, so that `bisect gc` treats it as one.
        homes = make_own_folder(cache_folder() / "checkouts").resolve() / digest("mirror", owner)
        number = 0
        while not self._stack.enter_context(try_lock(homes / f"{number}.lock")):
            number += 1  # another run from the same folder has this one
        self._home = homes / str(number)
        self.root = self._home / "root"
        self._earlier = self._home / "earlier"
        if self.root.exists() and any(self.root.iterdir()):
            remove(self._earlier)
            self.root.rename(self._earlier)
        self.root.mkdir(parents=True, exist_ok=True)
        os.utime(self._home)

    def close(self) -> None:
        """Let another run have this mirror."""
        self._stack.close()

    def offer(self, entries: Sequence[Entry]) -> list[Entry]:
        """Create the entries that need no sending, and return the files whose content is needed."""
        needed = []
        for entry in entries:
            target = self._copy_of(entry.path)
            earlier = Path(f"{self._earlier}{entry.path}")
            if os.path.lexists(target):
                continue
            target.parent.mkdir(parents=True, exist_ok=True)
            if stat.S_ISDIR(entry.mode):
                target.mkdir()
            elif entry.link:
                target.symlink_to(entry.link)
            elif _is_reusable(earlier, entry):
                earlier.rename(target)
            else:
                needed.append(entry)
        return needed

    def write(self, pieces: Sequence[Piece]) -> None:
        """Write pieces of files, in order. A file appears under its name only once it is whole."""
        aside = self._home / "arriving"
        for piece in pieces:
            entry = piece.entry
            with aside.open("ab" if piece.offset else "wb") as file:
                file.write(piece.data)
            if piece.is_last:
                aside.chmod(stat.S_IMODE(entry.mode))
                os.utime(aside, ns=(entry.modified, entry.modified))
                aside.replace(self._copy_of(entry.path))

    def open_store(self, store: Store, object_format: str, shallow: bytes) -> None:
        """Create a repository, or reset an earlier run's. Only its objects are kept from run to run."""
        repository = self._repository(store)
        repository.path.mkdir(parents=True, exist_ok=True)
        for stale in (*repository.path.glob("*.lock"), repository.path / "packed-refs", repository.path / "shallow"):
            stale.unlink(missing_ok=True)
        (repository.path / "HEAD").write_text("ref: refs/heads/none\n")
        repository.run("init", "--quiet", "--bare", "--template=", f"--object-format={object_format}")
        if shallow:
            (repository.path / "shallow").write_bytes(shallow)
        if not store.submodules:
            repository.run("config", "core.bare", "false")
            top = self._copy_of(store.path)
            top.mkdir(parents=True, exist_ok=True)
            (top / ".git").write_text(f"gitdir: {repository.path}\n")

    def missing_objects(self, store: Store, ids: Sequence[str]) -> list[str]:
        """Return those of the objects that the store lacks."""
        answers = feed_git(self._repository(store), as_lines(ids), "cat-file", "--batch-check").decode().splitlines()
        return [answer.split()[0] for answer in answers if answer.endswith(" missing")]

    def add_objects(self, store: Store, pack: bytes) -> None:
        """Add the objects in a git pack to the store."""
        feed_git(self._repository(store), pack, "index-pack", "--stdin")

    def set_tags(self, store: Store, tags: Sequence[str]) -> None:
        """Replace the store's tags. Each is an id, a space, and the name of the ref."""
        (self._repository(store).path / "packed-refs").write_bytes(as_lines(tags))

    def set_head(self, store: Store, commit: str, changed: Sequence[str]) -> None:
        """Make `git status` say here what it says in the driver's working tree."""
        (self._repository(store).path / "HEAD").write_text(f"{commit}\n")
        tree = Repository(self._copy_of(store.path))
        tree.run("read-tree", commit)
        tree.ask("update-index", "-q", "--refresh")
        # A submodule here is plain files, whose changes git would not see.
        submodules = [path for path in changed if (tree.path / path).is_dir() and not path.endswith("/")]
        if submodules:
            tree.run("update-index", "--force-remove", "--", *submodules)

    def _copy_of(self, driver_path: str) -> Path:
        return Path(f"{self.root}{driver_path}")

    def _repository(self, store: Store) -> Repository:
        folder = self._home / "git" / digest(store.path)
        for name in store.submodules:
            folder = folder / "modules" / name
        return Repository(folder)


def _is_reusable(path: Path, entry: Entry) -> bool:
    """Return whether a file from the earlier run is still what the driver has."""
    try:
        status = path.lstat()
    except OSError:
        return False
    is_unchanged = (status.st_mode, status.st_size, status.st_mtime_ns) == (entry.mode, entry.size, entry.modified)
    return is_unchanged and path.resolve() == path  # behind a link that a test left, it is not ours to move
