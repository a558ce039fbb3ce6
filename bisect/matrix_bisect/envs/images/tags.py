"""Asks a repository about its tags. skopeo or Podman talks to the registry, with the user's own logins."""

from __future__ import annotations

import hashlib
import json
import shutil

from matrix_bisect.config.references import Reference
from matrix_bisect.support.units import to_datetime

from . import folders
from .tools import ask

_MOST_TAGS = 1_000_000  # Podman lists 25 unless it is told otherwise


def list_tags(reference: Reference) -> list[str] | None:
    """Return the tags of an image's repository, or None if no program here can list them."""
    if reference.is_folder:
        return list(folders.digests_in(reference.folder))
    what = f"list the tags of {reference.repository}"
    if shutil.which("skopeo"):
        return list(json.loads(ask(what, "skopeo", "list-tags", f"docker://{reference.repository}"))["Tags"])
    if shutil.which("podman"):
        options = ("--list-tags", f"--limit={_MOST_TAGS}", "--format=json")
        found = json.loads(ask(what, "podman", "search", *options, reference.repository)) or []
        return [tag for repository in found for tag in repository["Tags"]]
    return None


def digest_of(reference: Reference) -> str | None:
    """Return what a tag points to now, without a pull. Return None if no program here can tell."""
    if reference.is_folder:
        return folders.digest_of(reference)
    if not shutil.which("skopeo"):
        return None
    manifest = ask(f"find {reference}", "skopeo", "inspect", "--raw", f"docker://{reference}")
    return f"sha256:{hashlib.sha256(manifest).hexdigest()}"


def time_of(reference: Reference) -> float | None:
    """Return when the image with a tag was built, or None if that cannot be told."""
    if not shutil.which("skopeo"):
        return None
    name = str(reference) if reference.is_folder else f"docker://{reference}"
    created = json.loads(ask(f"find {reference}", "skopeo", "inspect", "--config", name)).get("created")
    if not created:
        return None
    to_the_second = created[: len("2026-07-01T09:30:00")]  # nanoseconds are more than Python reads
    zone = created[len(to_the_second) :].lstrip(".0123456789")
    return to_datetime(to_the_second + zone).timestamp()
