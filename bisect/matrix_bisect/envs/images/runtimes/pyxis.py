"""pyxis, with which a step of a Slurm job runs in a container. enroot pulls the image."""

from __future__ import annotations

import functools
import os
import sys
from pathlib import Path

from matrix_bisect.config.references import Reference
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.images.tools import ask, work
from matrix_bisect.envs.jobs import Job

from . import gpus
from .protocol import INSIDE, Runtime, Start


class Pyxis(Runtime):
    """
    `protocol.py` says what each method is for.

    Slurm hands a step the GPUs of its job. Outside a job, where the login node installs and builds, enroot runs it.
    """

    name = "pyxis"
    programs = ("enroot", "srun")

    def lack(self) -> str | None:
        return super().lack() or _lack_of_plugin()

    def pull(self, pinned: Reference, folder: Path, job: Job) -> str:
        if pinned.is_folder:
            raise SetupFailed("unavailable", "pyxis takes no OCI folder; push the image, or choose another --runtime")
        file = folder / "image.sqsh"
        if not file.exists():
            unfinished = folder / "unfinished.sqsh"
            unfinished.unlink(missing_ok=True)
            work(f"pull {pinned}", ["enroot", "import", "--output", unfinished, _enroot_name(pinned)], job)
            unfinished.replace(file)
        return str(file)

    def command(self, start: Start) -> list[str]:
        if "SLURM_JOB_ID" not in os.environ:
            return _with_enroot(start)
        words = ["srun", "--overlap", "--nodes=1", "--ntasks=1", f"--export={','.join(_for_gpu_hook())}", "--quiet"]
        if node := os.environ.get("SLURMD_NODENAME"):  # we watch its processes, so it must run beside us
            words.append(f"--nodelist={node}")
        if start.interactive and sys.stdin.isatty():
            words.append("--pty")
        words += [
            f"--container-image={start.image}",
            f"--container-mounts={','.join(mount.as_option for mount in start.mounts)}",
            "--no-container-mount-home",
            "--no-container-entrypoint",
            "--container-writable",
        ]
        return [*words, *start.command]


def _with_enroot(start: Start) -> list[str]:
    words = ["enroot", "start", "--rw", "--rc", str(INSIDE / "no_entry_point.sh")]
    for variable in _for_gpu_hook():
        words += ["--env", variable]
    for mount in start.mounts:
        paths, _, mode = mount.as_option.rpartition(":")
        paths = paths.replace(" ", r"\040")  # it becomes a line of fstab
        words += ["--mount", f"{paths}:none:x-create=auto,rbind,{mode}"]
    return [*words, "--", start.image, *start.command]


def _for_gpu_hook() -> list[str]:
    """Return the variables that tell enroot whether to add the driver. Left to itself, it does what the image asks."""
    if gpus.has_nvidia():
        return ["NVIDIA_VISIBLE_DEVICES=all", "NVIDIA_DRIVER_CAPABILITIES=all"]
    return ["NVIDIA_VISIBLE_DEVICES=void"]


@functools.cache
def _lack_of_plugin() -> str | None:
    try:
        has_plugin = b"--container-image" in ask("ask srun", "srun", "--help")
    except SetupFailed as failure:
        return failure.reason
    return None if has_plugin else "srun has no --container-image"


def _enroot_name(pinned: Reference) -> str:
    """Return `docker://REGISTRY#IMAGE:DIGEST`. Older releases of enroot take a digest only in the tag's place."""
    first, slash, rest = pinned.repository.partition("/")
    if first == "docker.io":
        name = rest
    elif slash and (first == "localhost" or "." in first or ":" in first):
        name = f"{first}#{rest}"
    else:
        name = pinned.repository
    return f"docker://{name}:{pinned.digest}"
