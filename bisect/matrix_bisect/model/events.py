"""Progress, as commands report it. Only the entry points turn it into text."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Event:
    """
    Something that a run tells whoever follows it. Its kind is one of these:

    step       A stage of the work begins.
    activity   Probe number `job` is now doing `text`.
    done       That probe has ended as `status`.
    progress   `text` says what is left.
    note       `text` is something that the user should know.
    found      One level of a search has its answer.
    """

    kind: Literal["step", "activity", "done", "progress", "note", "found"]
    text: str = ""
    label: str = ""
    job: int = 0
    status: str = ""
    seconds: float | None = None  # taken, for "done"; still to go, for "progress"


Listener = Callable[[Event], None]
