"""Gives each finding its reproducer, and takes one from the job that made it to the sweep that drafts the report."""

from __future__ import annotations

import base64
import io
import zipfile
from dataclasses import replace
from pathlib import Path

from matrix_bisect.model.results import Reproducer
from matrix_bisect.reproducers.folder import LARGEST
from matrix_bisect.runtime.session import Session
from matrix_bisect.support.files import make_own_folder, remove


def place_of_reproducer(session: Session, fingerprint: str) -> Path:
    """Return where a finding's reproducer is kept. A report's folder gets a copy."""
    return session.logs / "reproducers" / fingerprint


def packed(reproducer: Reproducer | None) -> str:
    """Return a reproducer's folder as text, for a bundle."""
    if reproducer is None or not reproducer.folder:
        return ""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for file in sorted(Path(reproducer.folder).rglob("*")):
            archive.write(file, file.relative_to(reproducer.folder))
    return base64.b64encode(content.getvalue()).decode()


def unpacked(reproducer: Reproducer, text: str, path: Path) -> Reproducer:
    """Write a folder that came in a bundle, and return its reproducer. One that is damaged has no folder."""
    remove(path)
    try:
        with zipfile.ZipFile(io.BytesIO(base64.b64decode(text))) as archive:
            if sum(member.file_size for member in archive.infolist()) > LARGEST:
                return replace(reproducer, folder="")
            make_own_folder(path)
            for member in archive.infolist():
                file = Path(archive.extract(member, path))
                file.chmod(member.external_attr >> 16 & 0o777 | 0o600)
    except (ValueError, zipfile.BadZipFile):
        return replace(reproducer, folder="")
    return replace(reproducer, folder=str(path))
