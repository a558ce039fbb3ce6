"""Pins an image by its digest, and pulls it."""

from __future__ import annotations

import contextlib
import os
from dataclasses import replace
from pathlib import Path

from matrix_bisect.config.references import Reference
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.jobs import Job
from matrix_bisect.model.events import Activity
from matrix_bisect.model.image import Image
from matrix_bisect.support.files import cache_folder, lock, make_own_folder, write_atomically
from matrix_bisect.support.serial import digest

from . import tags
from .container import Container
from .contents import variables_of
from .runtimes.protocol import Mount, find_runtime

PINS = "pins"  # beside the folders of the images
_LAYOUT = 1  # raise it when what was kept about an image can no longer be used

_pulled: dict[Path, str] = {}  # by our folder for an image: what its runtime calls it


def pin(image: Image, job: Job) -> Image:
    """Return the image with its digest. Within one run a tag is one image, in each of its jobs and after `resume`."""
    reference = Reference.parse(image.reference)
    if reference.digest:
        return image
    run_id = job.control.mark
    if not run_id:
        return replace(image, reference=str(_pin_now(reference, image.runtime, job)))
    file = _images_folder() / PINS / digest(run_id, image.reference)
    with lock(file.with_suffix(".lock"), check=job.control.check):
        if not file.exists():
            write_atomically(file, str(_pin_now(reference, image.runtime, job)))
        return replace(image, reference=file.read_text())


def pin_without_a_pull(image: Image) -> str:
    """Return the reference of an image, with its digest if a registry or a folder tells that now."""
    reference = Reference.parse(image.reference)
    if not reference.digest and reference.tag not in tags_here(reference, image.runtime):
        with contextlib.suppress(SetupFailed):
            reference = replace(reference, digest=tags.digest_of(reference) or "")
    return str(reference)


def tags_here(reference: Reference, runtime_name: str | None) -> list[str]:
    """Return the tags of an image's repository in the runtime's own store, which has those that were built here."""
    if reference.is_folder:
        return []
    try:
        return find_runtime(runtime_name).stored_tags(reference)
    except SetupFailed:
        return []


def open_image(image: Image, job: Job | None = None) -> Container:
    """Return a container for an image, which is pulled unless it is here. Raise SetupFailed if that fails."""
    job = job or Job(Path(os.devnull))
    pinned = Reference.parse(pin(image, job).reference)
    runtime = find_runtime(image.runtime)
    folder = _images_folder() / digest(_LAYOUT, runtime.name, pinned.digest)
    if folder not in _pulled or not folder.exists():  # `bisect gc` may have removed it
        job.control.report(Activity("fetching", "the image"))
        with lock(folder / "pull.lock", check=job.control.check):
            _pulled[folder] = runtime.pull(pinned, folder, job)
        os.utime(folder)  # `bisect gc` goes by the time of the last use
    container = Container(str(pinned), runtime, _pulled[folder], folder, tuple(map(Mount, image.mounts)))
    return replace(container, own_variables=tuple(variables_of(container, job)))


def _pin_now(reference: Reference, runtime_name: str | None, job: Job) -> Reference:
    job.control.report(Activity("resolving"))
    found = None
    if not reference.is_folder:
        found = find_runtime(runtime_name).pin(reference, job)
    found = found or tags.digest_of(reference)
    if not found:
        raise SetupFailed("unavailable", f"needs skopeo, to find the digest of {reference}; or add @sha256:DIGEST")
    return replace(reference, digest=found)


def _images_folder() -> Path:
    return make_own_folder(cache_folder() / "images")
