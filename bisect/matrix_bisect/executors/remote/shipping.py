"""Sends a node the files and the git objects that it lacks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from matrix_bisect.envs.checkouts.git import Repository
from matrix_bisect.envs.checkouts.slots import Checkouts
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.jobs import Job

from .git_input import as_lines, feed_git
from .listing import Entry
from .mirror import Mirror, Piece, Store
from .upload import Parcel, Revision, Upload

_BYTES_AT_ONCE = 8 << 20
_OBJECTS_AT_ONCE = 5000


@dataclass
class Delivered:
    """What one node is known to have."""

    parcels: set[Parcel] = field(default_factory=set)
    revisions: set[Revision] = field(default_factory=set)
    commits: dict[Store, set[str]] = field(default_factory=dict)
    objects: dict[Store, set[str]] = field(default_factory=lambda: defaultdict(set))

    def covers(self, upload: Upload) -> bool:
        """Return whether the node has all of an upload."""
        return self.parcels.issuperset(upload.parcels) and self.revisions.issuperset(upload.revisions)


@dataclass(frozen=True)
class Shipment:
    """One delivery to one node."""

    call: Callable[..., Any]  # runs a method of the node's mirror
    delivered: Delivered
    checkouts: Checkouts
    job: Job

    def send(self, upload: Upload) -> None:
        """Send the parts of an upload that the node has not had in this run."""
        for parcel in upload.parcels:
            if parcel not in self.delivered.parcels:
                needed = self.call(Mirror.offer, parcel.entries)
                for pieces in _batches(needed):
                    self.call(Mirror.write, pieces)
                self.delivered.parcels.add(parcel)
        for revision in upload.revisions:
            if revision not in self.delivered.revisions:
                store = Store(revision.alias or str(revision.repository.path))
                self._send_commit(store, revision.repository, revision.commit)
                if revision.changed is not None:
                    self.call(Mirror.set_head, store, revision.commit, revision.changed)
                self.delivered.revisions.add(revision)

    def _send_commit(self, store: Store, repository: Repository, commit: str) -> None:
        """Send a commit's files and submodules, and the history without its files. Builds take a version from that."""
        if store not in self.delivered.commits:
            self._open(store, repository)
        sent = self.delivered.commits[store]
        if commit in sent:
            return
        unsent = as_lines([commit, *(f"^{other}" for other in sent)])
        history = feed_git(repository, unsent, "rev-list", "--stdin", "--not", "--tags").decode().split()
        objects = [*history, repository.run("rev-parse", f"{commit}^{{tree}}")]
        has_submodules = False
        for line in repository.listing("ls-tree", "-r", "-t", "-z", commit):
            _mode, kind, id, *_path = line.split(maxsplit=3)
            if kind == "commit":
                has_submodules = True
            else:
                objects.append(id)
        self._send_objects(store, repository, objects)
        if has_submodules:
            names = _submodule_names(repository, commit)
            for path, inner, pinned in self.checkouts.submodules(repository, commit, self.job):
                self._send_commit(Store(store.path, (*store.submodules, names[path])), inner, pinned)
        sent.add(commit)

    def _open(self, store: Store, repository: Repository) -> None:
        """Have the node open a store, and send the tags with the history behind them."""
        shallow = (repository.common_folder / "shallow").read_bytes() if repository.is_shallow else b""
        self.call(Mirror.open_store, store, repository.run("rev-parse", "--show-object-format"), shallow)
        tags = repository.run("for-each-ref", "--format=%(objectname) %(refname)", "refs/tags").splitlines()
        history = repository.run("rev-list", "--tags").split()
        self._send_objects(store, repository, [*history, *(tag.split()[0] for tag in tags)])
        self.call(Mirror.set_tags, store, tags)
        self.delivered.commits[store] = set()

    def _send_objects(self, store: Store, repository: Repository, ids: Sequence[str]) -> None:
        known = self.delivered.objects[store]
        new = [id for id in dict.fromkeys(ids) if id not in known]
        missing = self.call(Mirror.missing_objects, store, new) if new else []
        for at in range(0, len(missing), _OBJECTS_AT_ONCE):
            batch = missing[at : at + _OBJECTS_AT_ONCE]
            pack = feed_git(repository, as_lines(batch), "pack-objects", "--stdout", "--quiet")
            self.call(Mirror.add_objects, store, pack)
        known.update(new)


def _submodule_names(repository: Repository, commit: str) -> dict[str, str]:
    """Return the name of each submodule in a commit, by its path."""
    listed = repository.ask("config", "--blob", f"{commit}:.gitmodules", "-z", "--list") or ""
    names = {}
    for setting in listed.split("\0"):
        key, _, value = setting.partition("\n")
        if key.endswith(".path"):
            names[value] = key.removeprefix("submodule.").removesuffix(".path")
    for name in names.values():
        if name.startswith("/") or ".." in name.split("/"):
            raise SetupFailed("unbuildable", f"the name of the submodule {name!r} leads out of the repository")
    return names


def _batches(entries: Sequence[Entry]) -> Iterator[list[Piece]]:
    """Yield the files' content in batches of one size. Small files go together, and a large one in pieces."""
    batch: list[Piece] = []
    room = _BYTES_AT_ONCE
    for entry in entries:
        try:
            file = open(entry.path, "rb")  # noqa: SIM115
        except FileNotFoundError:
            continue  # such as an editor's, which was there when the folder was listed
        with file:
            is_last = False
            while not is_last:
                offset = file.tell()
                data = file.read(room)
                is_last = len(data) < room
                room -= len(data)
                batch.append(Piece(entry, offset, data, is_last))
                if not room:
                    yield batch
                    batch = []
                    room = _BYTES_AT_ONCE
    if batch:
        yield batch
