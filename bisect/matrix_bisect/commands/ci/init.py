"""`bisect init`: a starter matrix and noxfile, and a nightly schedule on request. It overwrites nothing."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Mapping, Sequence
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
_PLACEHOLDER = re.compile(r"@([A-Z]+)@")
_NOXFILE = "noxfile.py"

# The files to write, each with the name of its starter.
_ALWAYS = {"matrices/default.toml": "matrix.toml", _NOXFILE: "noxfile.txt"}
_SCHEDULES = {
    "github": {".github/workflows/bisect-sweep.yml": "github.yml"},
    "gitlab": {".gitlab/bisect-sweep.yml": "gitlab.yml"},
    "systemd": {"systemd/bisect-sweep.service": "systemd.service", "systemd/bisect-sweep.timer": "systemd.timer"},
}


def init(folder: Path, schedules: Sequence[str]) -> TableResult:
    """Write those starter files that the folder does not have yet."""
    files = _choose_files(schedules)
    values = _placeholder_values(folder)
    rows = []
    notes = []
    for path, starter in files.items():
        text = _fill(starter, values)
        if (folder / path).exists():
            rows.append({"file": path, "status": "kept as it was"})
            if path == _NOXFILE:
                notes += _noxfile_notes(folder / path, text)
        else:
            write_atomically(folder / path, text)
            rows.append({"file": path, "status": "written"})
    return TableResult(
        kind="init",
        title="Next: edit matrices/default.toml, and run `bisect matrix`",
        rows=tuple(rows),
        notes=(*notes, *_schedule_notes(schedules)),
    )


def _choose_files(schedules: Sequence[str]) -> dict[str, str]:
    files = dict(_ALWAYS)
    for name in schedules:
        if name not in _SCHEDULES:
            raise UsageError(f"--ci: unknown value {name!r}{did_you_mean(name, _SCHEDULES)}")
        files |= _SCHEDULES[name]
    return files


def _placeholder_values(folder: Path) -> dict[str, str]:
    return {
        "INSTALL": "auto" if is_installable(folder) else "none",
        "AXIS": propose_axes(declared_dependencies(folder)),
        # These two go into a systemd unit, where % is special.
        "FOLDER": str(folder).replace("%", "%%"),
        "PYTHON": sys.executable.replace("%", "%%"),
        "SOURCE": json.dumps(_own_source()),
    }


def _fill(starter: str, values: Mapping[str, str]) -> str:
    text = (_STARTERS / starter).read_text()
    return _PLACEHOLDER.sub(lambda placeholder: values[placeholder[1]], text)


def _noxfile_notes(noxfile: Path, starter: str) -> list[str]:
    """Say what to add to the user's own noxfile, unless it is there already."""
    if "matrix_bisect" in noxfile.read_text(errors="replace"):
        return []
    lines = [line for line in starter.splitlines() if line]
    return [f"add these lines to noxfile.py: {'; '.join(lines)}"]


def _schedule_notes(schedules: Sequence[str]) -> list[str]:
    runs_elsewhere = "github" in schedules or "gitlab" in schedules
    if runs_elsewhere and not _own_source():
        return ["in the schedule, set BISECT_INSTALL to the git URL or the wheel that you install matrix-bisect from"]
    return []


def _own_source() -> str:
    """Return where this copy was installed from, if CI could reach that too. Otherwise it is empty."""
    try:
        origin = json.loads(metadata.distribution("matrix-bisect").read_text("direct_url.json") or "")
        if not origin["url"].startswith(("https:", "ssh:")):
            return ""
        url = without_credentials(origin["url"])
        if "vcs_info" in origin:
            return f"git+{url}@{origin['vcs_info']['commit_id']}"
        return url
    except (metadata.PackageNotFoundError, ValueError, KeyError):
        return ""
