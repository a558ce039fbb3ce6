"""Progress on stderr: a live display on a terminal, and plain lines anywhere else."""

from __future__ import annotations

import contextlib
import re
import threading
import time

from rich.console import Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from matrix_bisect.model.events import Event
from matrix_bisect.support.text import shorten
from matrix_bisect.support.units import format_duration

from .document import Code, Status, Strong
from .terminal import make_console, text

_MOST_ROWS = 12


def short_name(name: str) -> str:
    return re.sub(r"\b([0-9a-f]{10})[0-9a-f]{30}(?:[0-9a-f]{24})?\b", r"\1", name)


class LiveDisplay:
    """A listener for workflows. It may be called from any thread."""

    def __init__(self) -> None:
        self.console = make_console(stderr=True)
        self._lock = threading.Lock()
        self._jobs: dict[int, tuple[str, str, float]] = {}
        self._left: Event | None = None
        self._spinner = Spinner("dots" if self.console.encoding.startswith("utf") else "line")
        self._live: Live | None = None

    def __enter__(self) -> LiveDisplay:
        if self.console.is_terminal and not self.console.is_dumb_terminal:
            self._live = Live(console=self.console, get_renderable=self._render, transient=True, refresh_per_second=8)
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()
        self._live = None

    def _what_is_left(self) -> str:
        left = self._left
        if left is None:
            return ""
        return left.text + (f", about {format_duration(left.seconds)}" if left.seconds and left.seconds >= 1 else "")

    def _render(self) -> Group:
        with self._lock:
            jobs = list(self._jobs.values())
        now = time.monotonic()
        frame = self._spinner.frames[int(now * 8) % len(self._spinner.frames)]
        lines = [
            Text.assemble(
                " ", frame, f" {activity:<10} ", text(Code(label)), (f"  {format_duration(now - since)}", "dim")
            )
            for label, activity, since in jobs[:_MOST_ROWS]
        ]
        lines += [Text(f"   and {len(jobs) - _MOST_ROWS} more")] if len(jobs) > _MOST_ROWS else []
        lines.append(Text(f"   {self._what_is_left()}", "dim"))
        for line in lines:
            line.no_wrap, line.overflow = True, "ellipsis"
        return Group(*lines)

    def _print(self, line: Text) -> None:
        with contextlib.suppress(OSError):
            if self._live and line.overflow == "ellipsis":
                line.truncate(self.console.width)
            self.console.print(line, soft_wrap=not self._live)

    def __call__(self, event: Event) -> None:
        label = short_name(event.label)
        match event.kind:
            case "step":
                self._left = None
                self._print(text(event.text, "bold"))
            case "note":
                self._print(text(f"note: {event.text}", "yellow"))
            case "found":
                self._print(text(["  → ", f"{event.status}: ", Strong(event.text)]))
            case "progress":
                changed = not self._left or self._left.text != event.text
                self._left = event
                if changed and not self._live:
                    self._print(text(f"  {self._what_is_left()}"))
            case "activity":
                with self._lock:
                    self._jobs[event.job] = (label, event.text, time.monotonic())
                if not self._live and event.text.startswith(("installing", "building", "running")):
                    self._print(
                        text(f"    {event.text} {label}" if event.text == "running" else f"    {label}: {event.text}")
                    )
            case "done":
                with self._lock:
                    self._jobs.pop(event.job, None)
                if event.status:
                    taken = f"  {format_duration(event.seconds)}" if event.seconds else ""
                    line = text(["  ", Status(f"{event.status:<5}"), "  ", Code(label), taken])
                    line.append(text(f"  {shorten(event.text, 300)}".rstrip(), "dim"))
                    line.overflow = "ellipsis"
                    self._print(line)
