"""
The folder through which the driver and one job speak. Only its owner can open it, as an order holds secrets.

    order       What to run. The job removes it as it starts.
    cap         The probe's present cap. The driver removes it to stop the job.
    id          The job's id in Slurm.
    started     The job's node, once it has one.
    under-way   While it is there, the probe's checkout and environment are reserved.
    report      What came of the order.
    output      What Slurm and the worker printed.
    successor   Only in a spare folder: the name of the folder with the job's next order.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import uuid
from dataclasses import dataclass, field
from pathlib import Path

from matrix_bisect.executors.devices.demand import Demand
from matrix_bisect.executors.probe.stage import Stage
from matrix_bisect.model.hardware import Device
from matrix_bisect.model.probe import Outcome, Probe
from matrix_bisect.model.project import Chosen
from matrix_bisect.model.recipe import Command
from matrix_bisect.support.files import cache_folder, make_own_folder, remove, write_atomically
from matrix_bisect.support.secrets import Learnt
from matrix_bisect.support.text import read_tail

_SPARE = "spare"


@dataclass(frozen=True)
class Order:
    """A probe that is ready for its commands, and all that the job must know to run them."""

    probe: Probe
    stage: Stage
    log: Path
    chosen: Chosen
    demand: Demand
    cards: list[Device]  # what the cluster's labels say that the job gets, if they say it
    health_check: Command
    secrets: Learnt
    # These variables are the stage's own. Of the others, those that Slurm sets on the node win.
    own_variables: frozenset[str]
    submitted_variables: dict[str, str]


@dataclass(frozen=True)
class Lost:
    """The job says nothing about its probe, which must run again."""

    why: str
    is_the_nodes_fault: bool = False


@dataclass(frozen=True)
class Node:
    """Where a job ran."""

    name: str = ""  # in Slurm
    hardware: tuple[str, ...] = ()
    key: str = ""  # equal for two nodes that should behave the same
    machine: str = ""  # as in a point


@dataclass(frozen=True)
class Report:
    """What came of an order."""

    result: Outcome | Lost
    node: Node = field(default_factory=Node)
    spare: JobFolder | None = None  # where the job waits for another order


class JobFolder:
    """One job's folder. Its name begins with that of the probe's log, by which a resumed run finds it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.under_way = path / "under-way"
        self.output = path / "output"

    @classmethod
    def create(cls, run_id: str, log: Path) -> JobFolder:
        """Make the folder for a new job."""
        path = make_own_folder(cache_folder() / "jobs") / f"{run_id}-{log.stem}-{uuid.uuid4().hex[:8]}"
        path.mkdir(mode=0o700)
        folder = cls(path)
        folder.under_way.touch()
        return folder

    @classmethod
    def of_run(cls, run_id: str, log: Path | None = None) -> list[JobFolder]:
        """Return the folders that a run has, or those for one of its logs."""
        pattern = f"{run_id}-{log.stem if log else '*'}-*"
        return [cls(path) for path in (cache_folder() / "jobs").glob(pattern)]

    def create_spare(self) -> JobFolder:
        """Make the folder in which this one's job waits for another order. It belongs to the run, and to no log."""
        run_id, _, suffix = self.path.name.rsplit("-", 2)
        spare = JobFolder(self.path.with_name(f"{run_id}-{_SPARE}-{suffix}"))
        spare.path.mkdir(mode=0o700)
        spare.id = self.id
        return spare

    @property
    def is_spare(self) -> bool:
        """Whether its job only waits for another order, and ends by itself once the folder is gone."""
        return f"-{_SPARE}-" in self.path.name

    def remove(self) -> None:
        """Remove the folder. A job that finds it gone stops."""
        remove(self.path)

    # For the driver

    def leave_order(self, order: Order, cap: float | None) -> None:
        """Write what the job needs to start."""
        self.set_cap(cap)
        self._write("order", pickle.dumps(order))

    @property
    def has_order(self) -> bool:
        """Whether no job has taken the order yet."""
        return self._has("order")

    def withdraw_order(self) -> bool:
        """Take the order back. Return False if the job has taken it already."""
        try:
            (self.path / "order").unlink()
        except FileNotFoundError:
            return False
        return True

    def set_cap(self, cap: float | None) -> None:
        """Tell the job of a new cap."""
        self._write("cap", str(cap or "").encode())

    def ask_to_stop(self) -> None:
        """Tell the job to stop, which works even where Slurm does not answer."""
        (self.path / "cap").unlink(missing_ok=True)

    def report(self) -> Report | None:
        """Return the job's report, if it has written one."""
        data = self._read("report")
        if data is None:
            return None
        try:
            report: Report = pickle.loads(data)
        except Exception:  # another release of ours wrote it, and almost any error may come of that
            return Report(Lost("its report could not be read"))
        return report

    def last_output(self) -> str:
        """Return the last line that Slurm or the worker printed."""
        if not self.output.exists():
            return ""
        return read_tail(self.output).strip().rpartition("\n")[2]

    # For the job

    def take_order(self) -> Order | None:
        """Return the order, and remove it. Return None if it was withdrawn, or taken by an earlier start."""
        taken = self.path / "order.taken"
        try:
            (self.path / "order").rename(taken)
        except FileNotFoundError:
            return None
        data = taken.read_bytes()
        taken.unlink()
        order: Order = pickle.loads(data)
        return order

    def cap(self) -> float | None:
        """Return the present cap. Raise FileNotFoundError if the job is to stop."""
        text = (self.path / "cap").read_text()
        return float(text) if text else None

    def leave_report(self, report: Report) -> None:
        """Write the report, and give up the reservations."""
        self._write("report", pickle.dumps(report))
        self.under_way.unlink(missing_ok=True)

    # For both

    @property
    def id(self) -> str:
        """The job's id, or nothing if it is not known. Both write it, as the driver may be killed before it can."""
        return (self._read("id") or b"").decode()

    @id.setter
    def id(self, id: str) -> None:
        self._write("id", id.encode())

    @property
    def node(self) -> str:
        """The name of the job's node, or nothing while the job waits."""
        return (self._read("started") or b"").decode()

    @node.setter
    def node(self, name: str) -> None:
        self._write("started", name.encode())

    @property
    def successor(self) -> JobFolder | None:
        """The folder that the driver has named for the job's next order."""
        name = self._read("successor")
        return JobFolder(self.path.with_name(name.decode())) if name else None

    @successor.setter
    def successor(self, folder: JobFolder) -> None:
        with contextlib.suppress(OSError):  # the job may be removing this folder
            self._write("successor", folder.path.name.encode())

    def _has(self, name: str) -> bool:
        # NFS remembers for a minute that a file was missing, but looks again when its folder is listed.
        with contextlib.suppress(OSError):
            return name in os.listdir(self.path)
        return False

    def _read(self, name: str) -> bytes | None:
        with contextlib.suppress(OSError):
            if self._has(name):
                return (self.path / name).read_bytes()
        return None

    def _write(self, name: str, content: bytes) -> None:
        if self.path.is_dir():  # once it is removed, it must not be made again for everybody to read
            write_atomically(self.path / name, content)
