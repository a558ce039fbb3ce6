"""Progress, as commands report it. Only the entry points turn it into text."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

ActivityKind = Literal[
    "waiting",
    "sending files",
    "fetching",
    "checking out",
    "resolving",
    "locking",
    "downloading",
    "building",
    "installing",
    "preparing",
    "setting up",
    "running",
]


@dataclass(frozen=True)
class Activity:
    """What a probe is doing."""

    kind: ActivityKind
    detail: str = ""  # words that follow the kind, such as "3 packages"

    @property
    def text(self) -> str:
        """The activity as people read it."""
        return f"{self.kind} {self.detail}".strip()


@dataclass(frozen=True)
class Event:
    """
    Something that a run tells whoever follows it. Its kind is one of these:

    step       A stage of the work begins.
    activity   Probe number `job` has begun `activity`, which `text` puts in words. It writes to `log`.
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
    activity: Activity | None = None
    log: str = ""


Listener = Callable[[Event], None]
