"""Progress, as workflows report it. Only the entry points turn it into text."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Event:
    """
    step: a stage of the work begins. activity: probe number `job` is now doing `text`.
    done: that probe ended as `status`. progress: what is left. note: something the user should know.
    found: one level of a search has its answer.
    """

    kind: Literal["step", "activity", "done", "progress", "note", "found"]
    text: str = ""
    label: str = ""
    job: int = 0
    status: str = ""
    seconds: float | None = None  # taken, for "done"; still to go, for "progress"


Listener = Callable[[Event], None]
