"""Calls Slurm's own commands, and reads what they print."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from matrix_bisect.support.errors import InfraError
from matrix_bisect.support.text import shorten

_SECONDS_TO_ANSWER = 120
# The user's defaults for these commands could hide our jobs from us, or leave them running.
_DEFAULTS_OF_THE_USER = ("SQUEUE_", "SINFO_", "SCANCEL_")
_ENDED = frozenset(
    {"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"}
)
# Reasons for waiting that no amount of waiting removes.
_HOPELESS = re.compile(
    r"Partition(TimeLimit|NodeLimit|Config)|BadConstraints|Invalid(Account|QOS)|(Account|QOS)NotAllowed"
    r"|DependencyNeverSatisfied|QOSMin\w+|(Assoc|QOS)?Max\w+PerJob(Limit)?"
)


class SlurmFailed(InfraError):
    """One of Slurm's commands refused, or gave no answer."""


class TooManyJobs(SlurmFailed):
    """The user may not submit another job until one has ended."""


@dataclass(frozen=True)
class Listed:
    """One job, as `squeue` lists it."""

    state: str
    reason: str = ""  # why it waits
    partitions: str = ""
    is_preempted: bool = False  # it may still be running, during a grace time

    @property
    def has_ended(self) -> bool:
        """Whether none of its processes is left."""
        return self.state in _ENDED

    @property
    def can_never_start(self) -> bool:
        """Whether it would wait for ever. With several partitions, the reason may be that of only one."""
        return self.state == "PENDING" and "," not in self.partitions and bool(_HOPELESS.fullmatch(self.reason))


def call(*command: str, script: str = "", variables: Mapping[str, str] = os.environ) -> str:
    """Return what one of Slurm's commands prints. Raise SlurmFailed if it fails."""
    variables = {name: value for name, value in variables.items() if not name.startswith(_DEFAULTS_OF_THE_USER)}
    try:
        ended = subprocess.run(
            command,
            input=script,
            env=variables,
            capture_output=True,
            errors="surrogateescape",
            timeout=_SECONDS_TO_ANSWER,
            start_new_session=True,  # so that Ctrl-C does not end an sbatch whose job we must know of
        )
    except subprocess.TimeoutExpired:
        raise SlurmFailed(f"{command[0]} gave no answer in {_SECONDS_TO_ANSWER} s") from None
    except OSError as error:
        raise SlurmFailed(f"{command[0]} could not be started: {error.strerror}") from None
    if not ended.returncode:
        return ended.stdout
    said = [line.removeprefix(f"{command[0]}: ").removeprefix("error: ") for line in ended.stderr.splitlines()]
    kind = TooManyJobs if "MaxSubmit" in ended.stderr else SlurmFailed
    raise kind(f"{command[0]} failed: {shorten('; '.join(filter(None, said)), 400)}")


def submit(flags: Sequence[str], script: str, variables: Mapping[str, str]) -> str:
    """Submit a batch script, and return its job's id."""
    printed = call("sbatch", "--parsable", *flags, script=script, variables=variables)
    found = re.search(r"(?m)^(\d+)(;.*)?$", printed)  # a site's wrapper may print more
    if not found:
        raise SlurmFailed(f"sbatch printed no job's id, but {shorten(printed, 200)!r}")
    return found[1]


def list_jobs(*selection: str) -> dict[str, Listed]:
    """Return the jobs that some flags of `squeue` select, by id. Slurm lists one for some minutes after its end."""
    fields = ",".join(f"{name}:|" for name in ("JobID", "State", "Reason", "Partition", "PreemptTime"))
    jobs = {}
    for line in call("squeue", "--noheader", "--all", "--states=all", f"--Format={fields}", *selection).splitlines():
        if line.count("|") == 5:
            id, state, reason, partitions, preempted_at, _ = map(str.strip, line.split("|"))
            jobs[id] = Listed(state, reason, partitions, is_preempted=any(map(str.isdigit, preempted_at)))
    return jobs


def cancel(ids: Collection[str]) -> None:
    """Ask Slurm to end these jobs. Those that have ended already are no error."""
    if ids:
        call("scancel", "--quiet", *ids)
