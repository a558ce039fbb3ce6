"""The GPUs that a container is given. It gets all of them, and the masks in its variables choose among those."""

from __future__ import annotations

import functools
import os
import re
import shutil
import subprocess
from pathlib import Path

DEVICES = Path("/dev")
# The libraries that come with NVIDIA's driver. They must match the kernel's module, so no image has them.
_DRIVER_LIBRARY = re.compile(
    r"^\s*(lib(?:cuda|cudadebugger|nvcuvid|nvoptix|nvidia-[\w-]+)\.so\S*) .*64.* => (.+)$", re.M
)


def has_nvidia() -> bool:
    """Return whether this machine has a GPU of NVIDIA's that the user has not hidden."""
    return (DEVICES / "nvidiactl").exists() and os.environ.get("CUDA_VISIBLE_DEVICES") != ""


def other_devices() -> list[Path]:
    """Return the device files of Intel's and AMD's GPUs, whose drivers are in the image."""
    return [*sorted(DEVICES.glob("dri/renderD*")), *DEVICES.glob("kfd")]


@functools.cache
def driver_libraries() -> dict[str, str]:
    """Return the path of each library of NVIDIA's driver, by its name."""
    ldconfig = shutil.which("ldconfig") or shutil.which("ldconfig", path="/sbin:/usr/sbin")
    if not has_nvidia() or not ldconfig:
        return {}
    listing = subprocess.run([ldconfig, "-p"], capture_output=True, text=True, check=False).stdout
    return dict(_DRIVER_LIBRARY.findall(listing))
