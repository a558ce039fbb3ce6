"""Progress on stderr: a live display on a terminal, and plain lines anywhere else."""

from __future__ import annotations

import contextlib
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from rich.console import Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from matrix_bisect.model.events import Activity, ActivityKind, Event
from matrix_bisect.support.text import printable, read_tail, shorten
from matrix_bisect.support.units import format_duration

from .document import Code, Status, Strong
from .names import short_commits
from .terminal import make_console, styled

_MOST_ROWS = 12
_FRAMES_PER_SECOND = 8
# These can take long, so a log gets a line as they begin.
_SLOW_ACTIVITIES: tuple[ActivityKind, ...] = ("downloading", "installing", "building")
# These run the project's own tools, whose output shows how far they are.
_BUILDS: tuple[ActivityKind, ...] = ("building", "setting up")

_LONG_BUILD = 3.0  # seconds, after which a terminal shows a build's last line
# A log gets a line about a build after a minute, and then ever more rarely. CI services end a job that is long silent.
_FIRST_REMINDER = 60.0
_LONGEST_SILENCE = 300.0
_SECONDS_BETWEEN_LOOKS = 5.0
_TAIL_BYTES = 4096
_LONGEST_LINE = 160


@dataclass
class _Busy:
    """What one probe is doing."""

    label: str
    activity: Activity
    log: str
    since: float  # on the monotonic clock
    reminder: float = _FIRST_REMINDER  # how long it must have taken for a log to get its next line

    def is_long_build(self, now: float, seconds: float) -> bool:
        """Return whether it is a build that has taken this many seconds."""
        return self.activity.kind in _BUILDS and now - self.since >= seconds

    def last_line(self) -> str:
        """Return the last line of its log that says anything."""
        lines = read_tail(Path(self.log), _TAIL_BYTES).strip().splitlines()
        if not lines:
            return "no output yet"
        return shorten(printable(lines[-1].strip()), _LONGEST_LINE)


class LiveDisplay:
    """
    A listener that shows the events of a session. It may be called from any thread.

    Inside a `with` block, and on a terminal, it also keeps a row for each probe in flight below the lines it prints.
    """

    def __init__(self) -> None:
        self._console = make_console(stderr=True)
        self._spinner = Spinner("dots" if self._console.encoding.startswith("utf") else "line")
        self._live: Live | None = None
        self._progress: Event | None = None  # the latest word on what is left
        self._activities: dict[int, _Busy] = {}  # by job
        self._lock = threading.Lock()  # guards the activities
        self._closed = threading.Event()

    def __enter__(self) -> LiveDisplay:
        if self._console.is_terminal and not self._console.is_dumb_terminal:
            self._live = Live(
                console=self._console, get_renderable=self._rows, transient=True, refresh_per_second=_FRAMES_PER_SECOND
            )
            self._live.start()
        else:
            threading.Thread(target=self._keep_reminding, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        if self._live:
            self._live.stop()
        self._live = None

    def __call__(self, event: Event) -> None:
        """Show one event."""
        match event.kind:
            case "step":
                self._progress = None
                self._print(styled(event.text, "bold"))
            case "note":
                self._print(styled(f"note: {event.text}", "yellow"))
            case "found":
                self._print(styled(["  → ", f"{event.status}: ", Strong(event.text)]))
            case "progress":
                self._on_progress(event)
            case "activity":
                self._on_activity(event)
            case "done":
                self._on_done(event)

    def remind_of_builds(self, now: float) -> None:
        """Print a line for each long build that is due one. `now` is on the monotonic clock."""
        with self._lock:
            due = [busy for busy in self._activities.values() if busy.is_long_build(now, busy.reminder)]
        for busy in due:
            taken = now - busy.since
            busy.reminder = taken + min(taken, _LONGEST_SILENCE)
            state = f"still {busy.activity.text} after {format_duration(taken)}"
            self._print(styled(f"    {busy.label}: {state}: {busy.last_line()} (log: {busy.log})"))

    def _keep_reminding(self) -> None:
        while not self._closed.wait(_SECONDS_BETWEEN_LOOKS):
            self.remind_of_builds(time.monotonic())

    def _on_progress(self, event: Event) -> None:
        is_news = self._progress is None or self._progress.text != event.text
        self._progress = event
        if is_news and not self._live:
            self._print(styled(f"  {self._what_is_left()}"))

    def _on_activity(self, event: Event) -> None:
        assert event.activity
        label = short_commits(event.label)
        with self._lock:
            self._activities[event.job] = _Busy(label, event.activity, event.log, time.monotonic())
        if self._live:
            return
        if event.activity.kind == "running":
            self._print(styled(f"    {event.text} {label}"))
        elif event.activity.kind in _SLOW_ACTIVITIES:
            self._print(styled(f"    {label}: {event.text}"))

    def _on_done(self, event: Event) -> None:
        with self._lock:
            self._activities.pop(event.job, None)
        if not event.status:
            return
        line = styled(["  ", Status(f"{event.status:<5}"), "  ", Code(short_commits(event.label))])
        if event.seconds:
            line.append(f"  {format_duration(event.seconds)}")
        line.append(styled(f"  {shorten(event.text, 300)}".rstrip(), "dim"))
        if self._live:  # a terminal gets one row for each probe, and a log the whole line
            line.truncate(self._console.width, overflow="ellipsis")
        self._print(line)

    def _print(self, line: Text) -> None:
        # The work must go on even if the terminal is gone.
        with contextlib.suppress(OSError):
            self._console.print(line, soft_wrap=not self._live)

    def _what_is_left(self) -> str:
        progress = self._progress
        if progress is None:
            return ""
        if progress.seconds and progress.seconds >= 1:
            return f"{progress.text}, about {format_duration(progress.seconds)}"
        return progress.text

    def _rows(self) -> Group:
        """Draw one frame of the live display."""
        with self._lock:
            activities = list(self._activities.values())
        now = time.monotonic()
        rows = []
        for busy in activities[:_MOST_ROWS]:
            rows.append(self._row(busy, now))
            if busy.is_long_build(now, _LONG_BUILD):
                rows += [Text(f"     {busy.last_line()}", "dim"), Text(f"     log: {busy.log}", "dim")]
        if len(activities) > _MOST_ROWS:
            rows.append(Text(f"   and {len(activities) - _MOST_ROWS} more"))
        rows.append(Text(f"   {self._what_is_left()}", "dim"))
        for row in rows:
            row.no_wrap = True
            row.overflow = "ellipsis"
        return Group(*rows)

    def _row(self, busy: _Busy, now: float) -> Text:
        frames = self._spinner.frames
        frame = frames[int(now * _FRAMES_PER_SECOND) % len(frames)]
        taken = Text(f"  {format_duration(now - busy.since)}", "dim")
        return Text.assemble(" ", frame, f" {busy.activity.text:<10} ", styled(Code(busy.label)), taken)
