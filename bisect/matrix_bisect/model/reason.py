"""Why a probe ended as it did, as values. Code asks these, and never reads the wording of our own messages."""

from __future__ import annotations

import enum


class Reason(str, enum.Enum):
    """A cause that some code treats in its own way. The values are stored, so they never change."""

    OTHER = ""
    NOT_STARTED = "not-started"  # the command's program does not exist, or may not be run
    TIMED_OUT = "timed-out"  # a build or a setup step ran past its cap
    BAD_FILE = "bad-file"  # one file on the index is damaged or gone, while the index itself works
    NO_UPLOAD_TIMES = "no-upload-times"  # it was resolved, but the index could not be limited to the date
    TOOLS_REFUSED = "tools-refused"  # a build's own requirements rule out the build tools that were chosen
