"""The drafted bug reports, which the page shows so that they can be read and copied there."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from matrix_bisect.model.results import Finding
from matrix_bisect.support.files import relative_to
from matrix_bisect.support.text import read_tail

_LARGEST = 1 << 20  # in bytes; far more than a tracker takes


@dataclass(frozen=True)
class Draft:
    """A report that is ready to file."""

    title: str
    text: str
    address: str | None  # of its file, if that lies inside the site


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
    return Draft(title, text, quote(inside, errors="surrogateescape") if inside else None)
