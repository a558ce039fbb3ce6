"""Reads what a probe's command printed, without what its installation, build and setup printed."""

from __future__ import annotations

from pathlib import Path

from matrix_bisect.model.probe import Outcome
from matrix_bisect.support.text import read_tail

_WHOLE_LOG = 64 << 20


def command_output(outcome: Outcome, limit: int = _WHOLE_LOG) -> str:
    """Return the last `limit` bytes of the command's output, or nothing if it never ran or its log is gone."""
    if not outcome.ran or not outcome.log:
        return ""
    log = Path(outcome.log)
    try:
        size = log.stat().st_size - outcome.output_start
    except OSError:
        return ""
    return read_tail(log, min(limit, size))
