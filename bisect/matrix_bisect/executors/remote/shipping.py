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

from .listing import Entry
from .mirror import Mirror, Piece, Store, feed, lines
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
        return self.parcels.issuperset(upload.parcels) and self.revisions.issuperset(upload.revisions)


@dataclass(frozen=True)
class Shipment:
    call: Callable[..., Any]  # runs a method of the node's mirror
    delivered: Delivered
    checkouts: Checkouts
    job: Job

    def send(self, upload: Upload) -> None:
        for parcel in upload.parcels:
            if parcel not in self.delivered.parcels:
                for pieces in _batches(self.call(Mirror.offer, parcel.entries)):
                    self.call(Mirror.write, pieces)
                self.delivered.parcels.add(parcel)
        for revision in upload.revisions:
            if revision not in self.delivered.revisions:
                store = Store(str(revision.repository.path))
                self._send_commit(store, revision.repository, revision.commit)
                if revision.changed is not None:
                    self.call(Mirror.set_head, store, revision.commit, revision.changed)
                self.delivered.revisions.add(revision)

    def _send_commit(self, store: Store, repository: Repository, commit: str) -> None:
        """Its own files, and the bare history and the tags, from which builds take their version."""
        if store not in self.delivered.commits:
            self._open(store, repository)
        sent = self.delivered.commits[store]
        if commit in sent:
            return
        known = (f"^{other}" for other in sent)
        history = feed(repository, lines([commit, *known]), "rev-list", "--stdin", "--not", "--tags").decode().split()
        entries = [entry.split(maxsplit=3) for entry in repository.listing("ls-tree", "-r", "-t", "-z", commit)]
        files = [entry[2] for entry in entries if entry[1] != "commit"]
        self._send_objects(store, repository, [*history, repository.run("rev-parse", f"{commit}^{{tree}}"), *files])
        if len(files) < len(entries):
            names = _submodule_names(repository, commit)
            for path, inner, pinned in self.checkouts.submodules(repository, commit, self.job):
                self._send_commit(Store(store.path, (*store.submodules, names[path])), inner, pinned)
        sent.add(commit)

    def _open(self, store: Store, repository: Repository) -> None:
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
            pack = feed(repository, lines(missing[at : at + _OBJECTS_AT_ONCE]), "pack-objects", "--stdout", "--quiet")
            self.call(Mirror.add_objects, store, pack)
        known.update(new)


def _submodule_names(repository: Repository, commit: str) -> dict[str, str]:
    """By path."""
    listed = repository.ask("config", "--blob", f"{commit}:.gitmodules", "-z", "--list") or ""
    pairs = (entry.partition("\n")[::2] for entry in listed.split("\0"))
    names = {path: key.removeprefix("submodule.")[:-5] for key, path in pairs if key.endswith(".path")}
    for name in names.values():
        if name.startswith("/") or ".." in name.split("/"):
            raise SetupFailed("unbuildable", f"the name of the submodule {name!r} leads out of the repository")
    return names


def _batches(entries: Sequence[Entry]) -> Iterator[list[Piece]]:
    """Small files go together, and a large one in pieces."""
    batch: list[Piece] = []
    room = _BYTES_AT_ONCE
    for entry in entries:
        try:
            file = open(entry.path, "rb")  # noqa: SIM115
        except FileNotFoundError:
            continue  # such as an editor's, which was there when the folder was listed
        with file:
            last = False
            while not last:
                offset, data = file.tell(), file.read(room)
                last, room = len(data) < room, room - len(data)
                batch.append(Piece(entry, offset, data, last))
                if not room:
                    yield batch
                    batch, room = [], _BYTES_AT_ONCE
    if batch:
        yield batch
