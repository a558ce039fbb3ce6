"""The drafted bug reports, which the page shows so that they can be read and copied there."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from matrix_bisect.model.results import Finding, Reproducer, RunResult, TriageResult
from matrix_bisect.report import bug_report
from matrix_bisect.report.bug_report.search import search_report
from matrix_bisect.report.bug_report.triage import triage_report
from matrix_bisect.report.triage import CONFIRMED
from matrix_bisect.support.files import relative_to
from matrix_bisect.support.text import read_tail

_LARGEST = 1 << 20  # in bytes; far more than a tracker takes


@dataclass(frozen=True)
class Draft:
    """A report that is ready to file."""

    text: str
    title: str = ""  # unless the text begins with it
    address: str | None = None  # of its file, if that lies inside the site
    reproducer: str = ""  # the folder that goes with it


def read_draft(site: Path | None, finding: Finding) -> Draft | None:
    """Return the draft of a finding, unless its file is gone."""
    if not finding.draft:
        return None
    file = Path(finding.draft)
    if file.name != f"{finding.fingerprint}.md":  # a result may come from another machine, and name any file
        return None
    text = read_tail(file, _LARGEST)
    if not text:
        return None
    title = read_tail(file.with_suffix(".title"), _LARGEST).strip()
    inside = site and relative_to(file, site.resolve())
    if not inside:
        return Draft(text, title)
    has_reproducer = file.with_suffix(".repro").is_dir()
    reproducer = str(Path(inside).with_suffix(".repro")) if has_reproducer else ""
    return Draft(text, title, quote(inside, errors="surrogateescape"), reproducer)


def search_draft(result: RunResult) -> Draft | None:
    """Return what --markdown writes for a search, if it has something to blame."""
    if result.status == "waiting" or (not result.culprits and result.status != "range"):
        return None
    return Draft(bug_report.write(search_report(result)), reproducer=_folder_of(result.reproducer))


def triage_draft(result: TriageResult) -> Draft | None:
    """Return what --markdown writes for a triage, if some test is at fault."""
    if not any(test.verdict in CONFIRMED for test in result.tests):
        return None
    return Draft(bug_report.write(triage_report(result)), reproducer=_folder_of(result.reproducer))


def _folder_of(reproducer: Reproducer | None) -> str:
    return reproducer.folder if reproducer and reproducer.status != "failed" else ""
