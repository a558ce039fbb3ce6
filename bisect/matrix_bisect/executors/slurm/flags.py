"""The flags and the variables that `sbatch` is given: the user's, and those that a probe needs."""

from __future__ import annotations

import math
import os
import shlex
from collections.abc import Collection
from dataclasses import dataclass

from matrix_bisect.config.options import Options
from matrix_bisect.executors.devices.masks import MASKS
from matrix_bisect.model.probe import Probe
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.files import cache_folder
from matrix_bisect.support.secrets import public_value

from .cluster import Placement

_SPARE_MINUTES = 5  # beyond a probe's cap, for the job to start, to run other probes first, and to save its files
# The short forms of the flags that we look at.
_LONG_FORMS = {
    "-a": "--array",
    "-D": "--chdir",
    "-e": "--error",
    "-J": "--job-name",
    "-M": "--clusters",
    "-o": "--output",
    "-p": "--partition",
    "-s": "--oversubscribe",
    "-W": "--wait",
    "-w": "--nodelist",
    "-x": "--exclude",
}
# With one of these, we would lose track of a job.
_OURS = frozenset(
    {"--array", "--chdir", "--clusters", "--error", "--export", "--job-name", "--output", "--requeue", "--test-only"}
    | {"--wait", "--wrap"}
)
_OURS_AS_VARIABLES = ("SBATCH_ARRAY_INX", "SBATCH_ERROR", "SBATCH_WAIT")
_TO_REACH_SLURM = ("SLURM_CONF", "SLURM_JWT", "SLURM_CLUSTERS", "KRB5")  # how their names begin
_OF_AN_ALLOCATION = ("SLURM_", "SLURMD_", "GPU_DEVICE_ORDINAL", "ROCR_VISIBLE_DEVICES", *MASKS.values())


@dataclass(frozen=True)
class Flags:
    """What the user has asked of every job."""

    partitions: tuple[str, ...]
    given: tuple[tuple[str, str], ...]  # each flag with its value, which may be empty

    @classmethod
    def of(cls, options: Options) -> Flags:
        """Read the options. Raise UsageError for a flag that cannot be given."""
        given = [flag for text in options.slurm_flag for flag in _parse(text)]
        if options.slurm_account:
            given.append(("--account", options.slurm_account))
        partition = options.slurm_partition or dict(given).get("--partition") or os.environ.get("SBATCH_PARTITION", "")
        partitions = tuple(filter(None, map(str.strip, partition.split(","))))
        return cls(partitions, tuple(flag for flag in given if flag[0] != "--partition"))

    def for_job(self, probe: Probe, placement: Placement, *, node: str = "", avoid: Collection[str] = ()) -> list[str]:
        """Return the flags that say what a probe's job needs. It runs on `node` if one is named."""
        # A server has a cap of its own in which to get ready.
        minutes = math.ceil(probe.timeout * (2 if probe.server else 1) / 60) + _SPARE_MINUTES
        flags = {"--time": str(int(min(minutes, placement.most_minutes)))}
        if probe.timed and "--oversubscribe" not in dict(self.given):
            flags["--exclusive"] = ""
        if node:
            flags["--nodelist"] = node
        flags.update(self.given)  # where Slurm is given a flag twice, it takes the last

        if placement.partitions:
            flags["--partition"] = ",".join(placement.partitions)
        if placement.gpus:
            others = [part for part in flags.get("--gres", "").split(",") if part.partition(":")[0] not in ("", "gpu")]
            gpus = ":".join(filter(None, ("gpu", placement.gpu.type, str(placement.gpus))))
            flags["--gres"] = ",".join([*others, gpus])
        if excluded := [*placement.excluded, *sorted(avoid)]:
            flags["--exclude"] = ",".join(filter(None, [flags.get("--exclude"), *excluded]))
        return [word for name, value in flags.items() for word in _words(name, value)]


def _parse(text: str) -> list[tuple[str, str]]:
    """Return the flags in a text such as `--mem=8G` or `-c 4 --qos high`."""
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise UsageError(f"--slurm-flag {text}: {str(error).lower()}") from None
    flags: list[tuple[str, str]] = []
    for word in words:
        if word.startswith("--"):
            name, _, value = word.partition("=")
            flags.append((name, value))
        elif word.startswith("-"):
            flags.append((_LONG_FORMS.get(word[:2], word[:2]), word[2:]))
        elif flags and not flags[-1][1]:
            flags[-1] = (flags[-1][0], word)
        else:
            raise UsageError(f"--slurm-flag {text}: {word!r} is no flag of sbatch; write one such as --mem=8G")
    for name, _ in flags:
        if name in _OURS:
            raise UsageError(f"--slurm-flag {text}: with {name}, bisect could not follow its jobs; leave it out")
    return flags


def _words(name: str, value: str) -> list[str]:
    if not value:
        return [name]
    if name.startswith("--"):
        return [f"{name}={value}"]
    return [name + value]


def is_of_an_allocation(name: str) -> bool:
    """Return whether a variable describes the job or the GPUs of the process that has it. We may be in a job too."""
    return name.startswith(_OF_AN_ALLOCATION) and not name.startswith(_TO_REACH_SLURM)


def submitted_variables() -> dict[str, str]:
    """Return the variables that a job starts with. Slurm stores them, so secrets go by way of the job's folder."""
    variables = {}
    for name, value in os.environ.items():
        if is_of_an_allocation(name) or name in _OURS_AS_VARIABLES:
            continue
        if name.startswith(_TO_REACH_SLURM) or public_value(name, value) == value:
            variables[name] = value
    return variables | {"BISECT_CACHE": str(cache_folder())}  # a job has another working folder
