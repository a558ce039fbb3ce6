"""A node's copy of the driver's files and commits. The driver's `/a/b` is `root/a/b`."""

from __future__ import annotations

import contextlib
import itertools
import os
import stat
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from matrix_bisect.envs.checkouts.git import Repository
from matrix_bisect.envs.jobs import scratch
from matrix_bisect.support.files import cache_folder, make_own_folder, remove, try_lock
from matrix_bisect.support.serial import digest

from .listing import Entry


@dataclass(frozen=True)
class Piece:
    entry: Entry
    offset: int
    data: bytes
    last: bool


@dataclass(frozen=True)
class Store:
    """A repository on the node. A submodule's lies inside its parent's, where git itself would keep it."""

    path: str  # of the outermost repository, on the driver
    submodules: tuple[str, ...] = ()


def feed(repository: Repository, data: bytes, *arguments: str) -> bytes:
    """Run git with this as its input."""
    with scratch() as folder:
        (folder / "input").write_bytes(data)
        return repository.run_bytes(*arguments, stdin=folder / "input")


def lines(items: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{item}\n" for item in items))


class Mirror:
    """
    Each run starts with an empty root, so that nothing which the driver has deleted or a test has written lives
    on. What is unchanged since the last run is moved over from that run's root, and need not be sent.
    """

    def __init__(self, owner: str) -> None:
        self._stack = contextlib.ExitStack()
        # Laid out and locked like a checkout, so that `bisect gc` treats it as one.
        homes = make_own_folder(cache_folder() / "checkouts").resolve() / digest("mirror", owner)
        number = next(n for n in itertools.count() if self._stack.enter_context(try_lock(homes / f"{n}.lock")))
        self._home = homes / str(number)
        self.root, self._earlier = self._home / "root", self._home / "earlier"
        if self.root.exists() and any(self.root.iterdir()):
            remove(self._earlier)
            self.root.rename(self._earlier)
        self.root.mkdir(parents=True, exist_ok=True)
        os.utime(self._home)

    def close(self) -> None:
        self._stack.close()

    def offer(self, entries: Sequence[Entry]) -> list[Entry]:
        """The files whose content is needed."""
        needed = []
        for entry in entries:
            target, earlier = Path(f"{self.root}{entry.path}"), Path(f"{self._earlier}{entry.path}")
            if os.path.lexists(target):
                continue
            target.parent.mkdir(parents=True, exist_ok=True)
            if stat.S_ISDIR(entry.mode):
                target.mkdir()
            elif entry.link:
                target.symlink_to(entry.link)
            elif self._is_reusable(earlier, entry):
                earlier.rename(target)
            else:
                needed.append(entry)
        return needed

    def _is_reusable(self, path: Path, entry: Entry) -> bool:
        try:
            status = path.lstat()
        except OSError:
            return False
        same = (status.st_mode, status.st_size, status.st_mtime_ns) == (entry.mode, entry.size, entry.modified)
        return same and path.resolve() == path  # behind a link that a test left, it is not ours to move

    def write(self, pieces: Sequence[Piece]) -> None:
        for piece in pieces:
            entry, aside = piece.entry, self._home / "arriving"
            with aside.open("ab" if piece.offset else "wb") as file:
                file.write(piece.data)
            if piece.last:
                aside.chmod(stat.S_IMODE(entry.mode))
                os.utime(aside, ns=(entry.modified, entry.modified))
                aside.replace(f"{self.root}{entry.path}")

    def _repository(self, store: Store) -> Repository:
        inner = (part for name in store.submodules for part in ("modules", name))
        return Repository(Path(self._home, "git", digest(store.path), *inner))

    def open_store(self, store: Store, object_format: str, shallow: bytes) -> None:
        """Its objects are kept from run to run."""
        repository = self._repository(store)
        repository.path.mkdir(parents=True, exist_ok=True)
        for stale in (*repository.path.glob("*.lock"), *(repository.path / n for n in ("packed-refs", "shallow"))):
            stale.unlink(missing_ok=True)
        (repository.path / "HEAD").write_text("ref: refs/heads/none\n")
        repository.run("init", "--quiet", "--bare", "--template=", f"--object-format={object_format}")
        if shallow:
            (repository.path / "shallow").write_bytes(shallow)
        if not store.submodules:
            repository.run("config", "core.bare", "false")
            top = Path(f"{self.root}{store.path}")
            top.mkdir(parents=True, exist_ok=True)
            (top / ".git").write_text(f"gitdir: {repository.path}\n")

    def missing_objects(self, store: Store, ids: Sequence[str]) -> list[str]:
        answers = feed(self._repository(store), lines(ids), "cat-file", "--batch-check").decode().splitlines()
        return [answer.split()[0] for answer in answers if answer.endswith(" missing")]

    def add_objects(self, store: Store, pack: bytes) -> None:
        feed(self._repository(store), pack, "index-pack", "--stdin")

    def set_tags(self, store: Store, tags: Sequence[str]) -> None:
        (self._repository(store).path / "packed-refs").write_bytes(lines(tags))

    def set_head(self, store: Store, commit: str, changed: Sequence[str]) -> None:
        """Makes `git status` say here what it says in the driver's working tree."""
        (self._repository(store).path / "HEAD").write_text(f"{commit}\n")
        tree = Repository(Path(f"{self.root}{store.path}"))
        tree.run("read-tree", commit)
        tree.ask("update-index", "-q", "--refresh")
        # A submodule here is plain files, whose changes git would not see.
        if submodules := [path for path in changed if (tree.path / path).is_dir() and not path.endswith("/")]:
            tree.run("update-index", "--force-remove", "--", *submodules)
