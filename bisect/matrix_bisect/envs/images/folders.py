"""OCI folders: images on disk, in the layout of the OCI image specification."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from matrix_bisect.config.references import Reference
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.jobs import scratch
from matrix_bisect.model.reason import Reason
from matrix_bisect.support.errors import did_you_mean

_TAG_KEY = "org.opencontainers.image.ref.name"


def digests_in(folder: Path) -> dict[str, str]:
    """Return the digest of each tag."""
    entries = _read_json(folder / "index.json").get("manifests") or []
    tagged = [entry for entry in entries if _TAG_KEY in entry.get("annotations", {})]
    return {entry["annotations"][_TAG_KEY]: entry["digest"] for entry in tagged}


def digest_of(reference: Reference) -> str:
    """Return what a tag in a folder points to."""
    digests = digests_in(reference.folder)
    if reference.tag not in digests:
        hint = did_you_mean(reference.tag, digests)
        raise SetupFailed("infra", f"{reference.folder} has no tag {reference.tag}{hint}", code=Reason.BAD_FILE)
    return digests[reference.tag]


@contextlib.contextmanager
def source_of(pinned: Reference) -> Iterator[str]:
    """
    Lend the name under which skopeo, Podman and Apptainer find a pinned image.

    They cannot name an image in a folder by its digest. So they get a folder of ours, with that image alone.
    """
    if not pinned.is_folder:
        yield f"docker://{pinned.without_tag}"
        return
    manifest = pinned.folder / "blobs" / pinned.digest.replace(":", "/")
    content = _read_json(manifest)
    kind = "index" if "manifests" in content else "manifest"
    entry = {
        "mediaType": content.get("mediaType", f"application/vnd.oci.image.{kind}.v1+json"),
        "digest": pinned.digest,
        "size": manifest.stat().st_size,
    }
    with scratch() as around:
        view = around / "matrix-bisect"  # Podman names the image after it
        view.mkdir()
        (view / "blobs").symlink_to(pinned.folder / "blobs")
        (view / "oci-layout").write_text(json.dumps({"imageLayoutVersion": "1.0.0"}))
        (view / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": [entry]}))
        yield f"oci:{view}"  # Apptainer would take a tag for a part of the path


def _read_json(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes()))
    except OSError as error:
        raise SetupFailed("infra", f"cannot read {file}: {error.strerror}", code=Reason.BAD_FILE) from None
    except (ValueError, TypeError):
        raise SetupFailed("infra", f"{file} is not a file of an OCI folder", code=Reason.BAD_FILE) from None
