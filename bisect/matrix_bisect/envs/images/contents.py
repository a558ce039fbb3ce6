"""Reads what an image holds apart from its Python packages, and gives the variables of a command in it."""

from __future__ import annotations

import os
import re
from pathlib import Path

from matrix_bisect.envs.jobs import Job
from matrix_bisect.support import secrets

from .container import Container
from .runtimes.protocol import INSIDE

# A container gets these from this machine: the masks of the GPUs, the way to the network, and who the user is.
_PASSED_IN = re.compile(
    r"(CUDA|HIP|ROCR)_VISIBLE_DEVICES|CUDA_DEVICE_ORDER|ZE_AFFINITY_MASK|ZE_FLAT_DEVICE_HIERARCHY"
    r"|ONEAPI_DEVICE_SELECTOR|(?i:(https?|no|all)_proxy)|TERM|USER|LOGNAME"
)
# A runtime or its shell sets these, and not the image.
_NOT_THE_IMAGES = re.compile(
    r"_|(OLD)?PWD|SHLVL|HOME|HOSTNAME|TMPDIR|PS1|PROMPT_COMMAND|container|GPU_DEVICE_ORDINAL"
    r"|NVIDIA_(VISIBLE_DEVICES|DRIVER_CAPABILITIES)"
    r"|(BISECT|APPTAINER|SINGULARITY|SLURMD?|SRUN|PMIX?|ENROOT|PYXIS)_.*"
)
_USUAL_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def variables_of(container: Container, job: Job | None = None) -> dict[str, str]:
    """Return the variables that an image sets."""
    variables = {"PATH": _USUAL_PATH}
    for entry in os.fsdecode((_survey(container, job) / "variables").read_bytes()).split("\0"):
        name, equals, value = entry.partition("=")
        if equals and not _NOT_THE_IMAGES.fullmatch(name) and not _PASSED_IN.fullmatch(name):
            variables[name] = value
    secrets.learn_variables(variables)
    return variables


def variables_inside(container: Container) -> dict[str, str]:
    """Return the variables that a command starts from. Most of this machine's name paths that the image lacks."""
    passed_in = {name: value for name, value in os.environ.items() if _PASSED_IN.fullmatch(name)}
    return variables_of(container) | passed_in


def system_packages(container: Container) -> dict[str, str]:
    """Return the version of each package of the system, and of the system itself."""
    lines = (_survey(container) / "system").read_text(errors="replace").splitlines()
    return {name: version for name, _, version in (line.strip().partition(" ") for line in lines) if version}


def libraries_of(container: Container) -> set[str]:
    """Return the names of the shared libraries on an image's LD_LIBRARY_PATH."""
    names = (_survey(container) / "libraries").read_text(errors="replace").splitlines()
    return {name for name in names if ".so" in name}


def python_program(container: Container) -> str | None:
    """Return the path of the Python that is first on the image's PATH, if there is one."""
    return (_survey(container) / "python").read_text().strip() or None


def _survey(container: Container, job: Job | None = None) -> Path:
    return container.answer(lambda out: ("/bin/sh", str(INSIDE / "survey.sh"), out), job)
