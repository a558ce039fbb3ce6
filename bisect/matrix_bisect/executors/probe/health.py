"""Tells a failure that the machine caused from one that counts against the code."""

from __future__ import annotations

import errno
import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from matrix_bisect.config.command_lines import parse_command
from matrix_bisect.config.options import Options
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.images.container import runner_for
from matrix_bisect.envs.jobs import Job
from matrix_bisect.executors.devices.detection import responds
from matrix_bisect.executors.devices.masks import mask_variables
from matrix_bisect.model.hardware import Device
from matrix_bisect.model.probe import FAILURES, Outcome
from matrix_bisect.model.recipe import Command

from .stage import Stage

# Words in the tested command's own errors, in lower case.
_FULL_DISK_WORDS = ("no space left on device", "disk quota exceeded")
_DEVICE_WORDS = ("cuda", "xpu", "gpu", "device", "level_zero", "sycl", "cudnn", "nccl")
_FEWEST_FREE_BYTES = 64 << 10
# A disk is nearly full when it has less free than both of these.
_LITTLE_ROOM = 1 << 30
_LITTLE_SHARE = 0.1
_HEALTH_CHECK_CAP = 120


class DeviceDied(Exception):
    """The outcome is the device's doing, so the probe must run elsewhere."""

    def __init__(self, devices: Sequence[Device]) -> None:
        self.devices = devices


def describe_retirement(devices: Sequence[Device]) -> str:
    """Return the note that tells the user of devices that died."""
    names = ", ".join(f"{device.kind}:{device.id}" for device in devices)
    return f"{names} failed its health check and was retired; its probe was run again elsewhere"


def health_check_of(options: Options) -> Command:
    """Return the user's command for checking a device. If it is empty, the vendor's tool is asked."""
    return parse_command(options.health_check) if options.health_check else ()


def check_machine(outcome: Outcome, stage: Stage, job: Job, held: Sequence[Device], health_check: Command) -> None:
    """Raise SetupFailed or DeviceDied if the command failed and the machine is to blame."""
    if outcome.kind not in FAILURES:
        return
    errors = " ".join(signature.text for signature in outcome.signatures).lower()
    # A test may raise such an error itself, so the words alone prove nothing.
    speaks_of_a_full_disk = any(words in errors for words in _FULL_DISK_WORDS)
    if _is_a_disk_full(stage, job) or (speaks_of_a_full_disk and _is_short_of_room(stage, job)):
        raise SetupFailed("infra", f"the disk is full ({outcome.reason})")
    if stage.environment and not (stage.environment.prefix / "pyvenv.cfg").exists():
        raise SetupFailed("infra", "the environment was deleted while the command ran")

    crashed_or_hung = any(signature.kind != "fail" for signature in outcome.signatures)
    if crashed_or_hung or any(word in errors for word in _DEVICE_WORDS):
        dead = [device for device in held if not _is_healthy(device, stage, job, health_check)]
        if dead:
            raise DeviceDied(dead)


def _is_healthy(device: Device, stage: Stage, job: Job, health_check: Command) -> bool:
    if not health_check:
        return responds(device)
    variables = stage.variables | mask_variables([device])
    ended = runner_for(stage.container)(
        health_check, cwd=stage.cwd, env=variables, log=job.log, cap=_HEALTH_CHECK_CAP, control=job.control
    )
    if ended.unstarted:
        raise SetupFailed("infra", f"the health check could not be started: {ended.unstarted}")
    return ended.returncode == 0


def _folders_written(stage: Stage, job: Job) -> list[Path]:
    return [stage.cwd, job.log.parent, Path(os.environ.get("TMPDIR") or "/tmp")]


def _is_short_of_room(stage: Stage, job: Job) -> bool:
    """Return whether a disk is so nearly full that the command may have filled it, and cleaned up since."""
    folders = [*_folders_written(stage, job), Path.home(), Path("/dev/shm")]
    return any(is_nearly_full(folder) for folder in folders if os.access(folder, os.W_OK))


def is_nearly_full(folder: Path) -> bool:
    """Return whether a folder has little room left. Only a write shows a quota, or a lack of inodes."""
    usage = shutil.disk_usage(folder)
    if usage.free < min(_LITTLE_ROOM, usage.total * _LITTLE_SHARE):
        return True
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(bytes(_FEWEST_FREE_BYTES))
    except OSError as error:
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    return False


def _is_a_disk_full(stage: Stage, job: Job) -> bool:
    for folder in _folders_written(stage, job):
        if os.access(folder, os.W_OK):
            usage = shutil.disk_usage(folder)
            # Some file systems report no size at all, and they are not full.
            if 0 <= usage.free < _FEWEST_FREE_BYTES < usage.total:
                return True
    return False
