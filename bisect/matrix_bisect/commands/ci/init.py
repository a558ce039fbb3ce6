"""`bisect init`: a starter matrix and noxfile, and a nightly schedule on request. It overwrites nothing."""

from __future__ import annotations

import contextlib
import json
import re
import sys
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from matrix_bisect.config.dependencies import declared_dependencies
from matrix_bisect.envs.project.folders import is_installable
from matrix_bisect.model.results import TableResult
from matrix_bisect.support.errors import UsageError, did_you_mean
from matrix_bisect.support.files import write_atomically
from matrix_bisect.support.secrets import without_credentials

from .proposals import propose_axes

_STARTERS = Path(__file__).with_name("starters")
_SCHEDULES = {
    "github": {".github/workflows/bisect-sweep.yml": "github.yml"},
    "gitlab": {".gitlab/bisect-sweep.yml": "gitlab.yml"},
    "systemd": {"systemd/bisect-sweep.service": "systemd.service", "systemd/bisect-sweep.timer": "systemd.timer"},
}


def init(folder: Path, schedules: Sequence[str]) -> TableResult:
    files = {"matrices/default.toml": "matrix.toml", "noxfile.py": "noxfile.txt"}
    for name in schedules:
        if name not in _SCHEDULES:
            raise UsageError(f"--ci: unknown value {name!r}{did_you_mean(name, _SCHEDULES)}")
        files |= _SCHEDULES[name]
    values = {
        "INSTALL": "auto" if is_installable(folder) else "none",
        "AXIS": propose_axes(declared_dependencies(folder)),
        "FOLDER": str(folder).replace("%", "%%"),
        "PYTHON": sys.executable.replace("%", "%%"),
        "SOURCE": json.dumps(_own_source()),
    }
    rows, notes = [], []
    for path, starter in files.items():
        text = re.sub(r"@([A-Z]+)@", lambda found: values[found[1]], (_STARTERS / starter).read_text())
        exists = (folder / path).exists()
        if not exists:
            write_atomically(folder / path, text)
        elif path == "noxfile.py" and "matrix_bisect" not in (folder / path).read_text(errors="replace"):
            notes.append(f"add these lines to noxfile.py: {'; '.join(filter(None, text.splitlines()))}")
        rows.append({"file": path, "status": "kept as it was" if exists else "written"})
    if {"github", "gitlab"} & set(schedules) and not _own_source():
        notes.append(
            "in the schedule, set BISECT_INSTALL to the git URL or the wheel that you install matrix-bisect from"
        )
    return TableResult(
        kind="init",
        title="Next: edit matrices/default.toml, and run `bisect matrix`",
        rows=tuple(rows),
        notes=tuple(notes),
    )


def _own_source() -> str:
    """Where this copy was installed from, if CI could reach that too."""
    with contextlib.suppress(metadata.PackageNotFoundError, ValueError, KeyError):
        origin = json.loads(metadata.distribution("matrix-bisect").read_text("direct_url.json") or "")
        if origin["url"].startswith(("https:", "ssh:")):
            url = without_credentials(origin["url"])
            return f"git+{url}@{origin['vcs_info']['commit_id']}" if "vcs_info" in origin else url
    return ""
