"""Writes the folder of reports that `bisect sweep` and `bisect report` leave."""

from __future__ import annotations

import shutil
from dataclasses import replace
from pathlib import Path

from matrix_bisect.model.results import ALARMS, Finding, Result, SweepResult
from matrix_bisect.store.history import History, Night
from matrix_bisect.support.files import make_own_folder, remove, write_atomically
from matrix_bisect.support.text import printable

from . import bug_report
from .bug_report.finding import draft_title, finding_report
from .outputs import FORMATS

_FILES = {"junit.xml": "junit", "summary.md": "markdown", "result.json": "json"}  # and the format of each
_DRAFT_FILES = "mb-" + "[0-9a-f]" * 12 + ".*"  # a glob for files that are named after a fingerprint


def write_report(out: Path, result: Result, history: History) -> Result:
    """Write the drafts, the site, JUnit, a summary and JSON. Return the result with the paths of its drafts."""
    from .html import MOST_NIGHTS, write_site  # Jinja is slow to import

    if not out.exists() or not any(out.iterdir()):
        make_own_folder(out)
    nights: dict[str, list[Night]] = {}
    if isinstance(result, SweepResult):
        result = _write_drafts(out / "drafts", result)
        for cell in result.cells:
            # One more than is shown tells whether the oldest stretch began earlier.
            nights[cell.id] = history.nights(result.matrix, cell.id, limit=MOST_NIGHTS + 1, until=result.started)
    write_site(out, result, nights)
    for file, format in _FILES.items():
        write_atomically(out / file, FORMATS[format](result))
    return result


def _write_drafts(folder: Path, result: SweepResult) -> SweepResult:
    """Write a draft for each alarm, and return the result with their paths."""
    folder.mkdir(exist_ok=True)
    # Earlier nights' drafts go, so that all that is in the folder can be filed. `bisect report ID` restores them.
    for earlier in folder.glob(_DRAFT_FILES):
        remove(earlier)
    if result.interrupted:
        return result
    findings = []
    for finding in result.findings:
        if finding.state in ALARMS:
            finding = _write_draft(folder, finding, result)
        findings.append(finding)
    return replace(result, findings=tuple(findings))


def _write_draft(folder: Path, finding: Finding, result: SweepResult) -> Finding:
    draft = folder / f"{finding.fingerprint}.md"
    copied = _with_copy_of_reproducer(finding, draft.with_suffix(".repro"))
    write_atomically(draft, bug_report.write(finding_report(copied, result)))
    write_atomically(folder / f"{finding.fingerprint}.title", printable(draft_title(finding)) + "\n")
    return replace(finding, draft=str(draft))


def _with_copy_of_reproducer(finding: Finding, copy: Path) -> Finding:
    """Put a finding's reproducer beside its draft, unless it did not work, or `bisect gc` has removed it."""
    reproducer = finding.reproducer
    if reproducer is None or not reproducer.folder:
        return finding
    if reproducer.status == "failed" or not Path(reproducer.folder).is_dir():
        return replace(finding, reproducer=replace(reproducer, folder=""))
    shutil.copytree(reproducer.folder, copy)
    return replace(finding, reproducer=replace(reproducer, folder=str(copy)))
