"""A ticket is a case as one word, so that a CI job can be given it on its command line."""

from __future__ import annotations

import base64
import json
import zlib
from dataclasses import replace

from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.secrets import redact_data
from matrix_bisect.support.serial import from_data, to_data

from .findings import Case

_LONGEST_ORDER = 300  # tests, as the length of a command line is limited
_LARGEST_UNPACKED = 16 * 1024 * 1024


def write_ticket(case: Case) -> str:
    """Return the ticket for a case."""
    case = replace(case, order=case.order[-_LONGEST_ORDER:])
    text = json.dumps(redact_data(to_data(case)))
    packed = zlib.compress(text.encode(), zlib.Z_BEST_COMPRESSION)
    return base64.urlsafe_b64encode(packed).decode()


def read_ticket(ticket: str) -> Case:
    """Return the case in a ticket."""
    try:
        packed = base64.urlsafe_b64decode(ticket)
        text = zlib.decompressobj().decompress(packed, _LARGEST_UNPACKED)
        return from_data(json.loads(text), Case)
    except (ValueError, zlib.error, RecursionError):
        raise UsageError("--finding takes a ticket that `bisect export --pending` wrote") from None
