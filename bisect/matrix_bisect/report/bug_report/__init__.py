"""
The bug report that `run`, `triage` and `sweep` write for a reader on another machine.

`search.py`, `triage.py` and `finding.py` each choose from the sections in `sections.py`. `write` then takes out the
paths of this machine, and makes the report fit in an issue.
"""

from __future__ import annotations

from collections.abc import Iterable

from matrix_bisect.report.document import Block, with_each_text

from .limits import fitted
from .paths import without_local_paths


def write(blocks: Iterable[Block]) -> str:
    """Return a report as Markdown that can be filed."""
    return fitted([with_each_text(block, without_local_paths) for block in blocks])
