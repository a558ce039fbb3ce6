"""Docker and Podman, which have nearly the same command line, and keep images in a store of their own."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import shutil
import sys
from pathlib import Path
from typing import Any

from matrix_bisect.config.references import Reference
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.images import tags
from matrix_bisect.envs.images.folders import source_of
from matrix_bisect.envs.images.tools import ask, work
from matrix_bisect.envs.jobs import Job

from . import gpus
from .protocol import Runtime, Start


class _Engine(Runtime):
    """What the two have in common. `protocol.py` says what each public method is for."""

    def pin(self, reference: Reference, job: Job) -> str | None:
        local = self._inspect(str(reference))
        if local and not local.get("RepoDigests"):  # it was built here
            return _id_of(local)
        try:
            return tags.digest_of(reference) or self._pin_by_pulling(reference, job)
        except SetupFailed:
            # Some stores give every image a digest. A name without a registry is then the only sign.
            first, slash, _ = reference.repository.partition("/")
            names_a_registry = slash and ("." in first or ":" in first)
            if local and not names_a_registry:
                return _id_of(local)
            raise

    def stored_tags(self, reference: Reference) -> list[str]:
        options = ("--format={{.Repository}} {{.Tag}}", reference.repository)
        listing = ask(f"list {reference.repository}", self.name, "image", "ls", *options).decode()
        rows = [line.partition(" ") for line in listing.splitlines()]
        return [tag for repository, _, tag in rows if _is_repository_of(reference, repository) and tag != "<none>"]

    def pull(self, pinned: Reference, folder: Path, job: Job) -> str:
        if pinned.is_folder:
            name = f"localhost/matrix-bisect:{pinned.digest.removeprefix('sha256:')}"
            if not self._inspect(name):
                with source_of(pinned) as source:
                    self._load(f"load {pinned}", source, name, job)
            return name
        for name in (pinned.without_tag, pinned.digest):  # the second is for an image that was built here
            if self._inspect(name):
                return name
        work(f"pull {pinned}", [self.name, "pull", "--quiet", pinned.without_tag], job)
        return pinned.without_tag

    def command(self, start: Start) -> list[str]:
        program, *arguments = start.command
        words = [self.name, "run", "--rm", "--init", "--pull=never", f"--name={start.name}", f"--entrypoint={program}"]
        # A server of --serve must be reached, and 64 MB of shared memory are too few for a data loader.
        words += ["--network=host", "--ipc=host", "--security-opt=label=disable"]
        words.append("--log-driver=none")  # the engine's own log would keep the secrets that ours masks
        words += self._user_and_gpus()
        words += [f"--device={device}" for device in gpus.other_devices()]
        words += [f"--volume={mount.as_option}" for mount in start.mounts]
        if start.interactive:
            words += ["--interactive", "--tty"] if sys.stdin.isatty() else ["--interactive"]
        return [*words, start.image, *arguments]

    def remove(self, name: str) -> None:
        with contextlib.suppress(SetupFailed):  # most often it is gone already
            ask("remove a container", self.name, "rm", "--force", name)

    def _user_and_gpus(self) -> list[str]:
        """Return the options that make the files which it writes the user's, and let it use NVIDIA's GPUs."""
        raise NotImplementedError

    def _load(self, what: str, source: str, name: str, job: Job) -> None:
        """Copy an image from an OCI folder into the store."""
        raise NotImplementedError

    def _inspect(self, name: str) -> dict[str, Any] | None:
        """Return what the store knows of an image, if it has that."""
        try:
            return dict(json.loads(ask(f"inspect {name}", self.name, "image", "inspect", name))[0])
        except SetupFailed:
            return None

    def _pin_by_pulling(self, reference: Reference, job: Job) -> str | None:
        work(f"pull {reference}", [self.name, "pull", "--quiet", str(reference)], job)
        pulled = self._inspect(str(reference)) or {}
        for name in pulled.get("RepoDigests") or []:  # it may be in several repositories
            repository, _, digest = name.partition("@")
            if _is_repository_of(reference, repository):
                return str(digest)
        return None


class Docker(_Engine):
    """Docker, whose engine must run on this machine."""

    name = "docker"
    programs = ("docker",)

    def lack(self) -> str | None:
        if missing := super().lack():
            return missing
        return "its engine does not answer `docker info`" if _security_options() is None else None

    def _user_and_gpus(self) -> list[str]:
        if "rootless" in (_security_options() or ""):  # there the container's root is the user
            options = ["--user=0:0"]
        else:
            options = [f"--user={os.getuid()}:{os.getgid()}"]
            groups = {*os.getgroups(), *(device.stat().st_gid for device in gpus.other_devices())}
            options += [f"--group-add={group}" for group in sorted(groups)]
        if gpus.has_nvidia():
            options.append("--gpus=all")
        return options

    def _load(self, what: str, source: str, name: str, job: Job) -> None:
        if not shutil.which("skopeo"):
            raise SetupFailed("unavailable", "needs skopeo, to copy an image from an OCI folder into Docker")
        work(what, ["skopeo", "copy", "--quiet", source, f"docker-daemon:{name}"], job)


class Podman(_Engine):
    """Podman, in which the container's root is the user."""

    name = "podman"
    programs = ("podman",)

    def _user_and_gpus(self) -> list[str]:
        options = ["--user=0:0"]
        if gpus.other_devices():
            options.append("--group-add=keep-groups")
        if gpus.has_nvidia():
            options.append("--device=nvidia.com/gpu=all")
        return options

    def _load(self, what: str, source: str, name: str, job: Job) -> None:
        # It wants the path to be a valid name for an image, which one with `.cache` in it is not.
        folder = Path(source.removeprefix("oci:"))
        pulled = ask(what, "podman", "pull", "--quiet", f"oci:{folder.name}", seconds=None, cwd=folder.parent)
        ask(what, "podman", "tag", pulled.decode().split()[-1], name)


@functools.cache
def _security_options() -> str | None:
    """Return how Docker's engine is secured, or None if there is no engine."""
    try:
        answer = ask("ask Docker", "docker", "info", "--format={{.ServerVersion}} {{.SecurityOptions}}").decode()
    except SetupFailed:
        return None
    return None if answer.startswith(" ") else answer  # some clients answer even so, with no version


def _is_repository_of(reference: Reference, stored_name: str) -> bool:
    """Return whether a store means this repository. It may add a registry to the name, or leave Docker Hub out."""
    ending = reference.repository.removeprefix("docker.io/").removeprefix("library/")
    return f"/{stored_name}".endswith(f"/{ending}")


def _id_of(image: dict[str, Any]) -> str:
    return f"sha256:{image['Id'].removeprefix('sha256:')}"
