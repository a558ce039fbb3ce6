"""This package's own code, which every node is sent so that it runs the very same version as the driver."""

from __future__ import annotations

import functools
import hashlib
import io
import zipfile
from pathlib import Path


@functools.cache
def zipped_package() -> tuple[str, bytes]:
    """Return a name for the code's content, and a zip file of it."""
    package = Path(__file__).parents[2]
    archive = io.BytesIO()
    hasher = hashlib.sha256()  # not of the archive, which also holds the time
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as files:
        for path in sorted(package.rglob("*.py")):
            name = str(path.relative_to(package.parent))
            content = path.read_bytes()
            files.writestr(name, content)
            hasher.update(f"{name}\0{len(content)}\0".encode() + content)
    return hasher.hexdigest()[:20], archive.getvalue()
