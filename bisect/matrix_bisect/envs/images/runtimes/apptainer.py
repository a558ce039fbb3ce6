"""Apptainer, which keeps each image in one file."""

from __future__ import annotations

from pathlib import Path

from matrix_bisect.config.references import Reference
from matrix_bisect.envs.images.folders import source_of
from matrix_bisect.envs.images.tools import work
from matrix_bisect.envs.jobs import Job

from . import gpus
from .protocol import Runtime, Start


class Apptainer(Runtime):
    """`protocol.py` says what each method is for."""

    name = "apptainer"
    programs = ("apptainer",)

    def pull(self, pinned: Reference, folder: Path, job: Job) -> str:
        file = folder / "image.sif"
        if not file.exists():
            unfinished = folder / "unfinished.sif"
            with source_of(pinned) as source:
                work(f"pull {pinned}", ["apptainer", "build", "--force", unfinished, source], job)
            unfinished.replace(file)
        return str(file)

    def command(self, start: Start) -> list[str]:
        # Its usual mounts of the home folder and of /tmp would hide what the image has there.
        words = ["apptainer", "exec", "--cleanenv", "--pid", "--no-mount=home,cwd,tmp", "--writable-tmpfs", "--pwd=/"]
        words += ["--scratch=/tmp", f"--workdir={start.folder}"]  # without a folder, /tmp would hold 64 MB
        if gpus.has_nvidia():
            words.append("--nv")
        words += [f"--bind={mount.as_option}" for mount in start.mounts]
        return [*words, start.image, *start.command]
