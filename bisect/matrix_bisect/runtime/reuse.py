"""Decides when a stored outcome may stand in for a run. In doubt, it may not."""

from __future__ import annotations

import os
import threading
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from matrix_bisect.model.probe import Outcome, Probe, Shortcut
from matrix_bisect.store.history import History

from . import input_files

Origin = Literal["run", "reused", "shared"]
_WITHDRAWN = "withdrawn runs"  # the name under which the history keeps their ids
_MOST_WITHDRAWN = 200


@dataclass(frozen=True)
class Obtained:
    """An outcome, and where it came from."""

    outcome: Outcome
    origin: Origin


@dataclass(frozen=True)
class _Entry:
    """Where the history keeps an outcome, and what it is an outcome of."""

    row: int
    run_id: str
    point_key: str


class StoredOutcomes:
    """
    The outcomes of this run and of earlier ones.

    A step counts each of them once at most, or else a flaky test would look steady. The exception is `again`: where
    one run is proof, an outcome that the step has counted serves another candidate at the same point too.
    """

    def __init__(self, history: History, run_id: str, *, fresh: bool) -> None:
        """With `fresh`, the outcomes of earlier runs are left alone."""
        self._history = history
        self._run_id = run_id
        self._fresh = fresh
        self._entries: dict[str, list[_Entry]] = {}  # by fingerprint
        self._used_rows: dict[str, set[int]] = defaultdict(set)  # by step
        self._lock = threading.Lock()

    def points(self, fingerprint: str, step: str, *, again: bool) -> tuple[str, ...]:
        """Return the keys of the points at which this step could take an outcome."""
        with self._lock:
            keys = [entry.point_key for entry in self._available(fingerprint, step, again)]
        return tuple(dict.fromkeys(keys))

    def take(
        self, fingerprint: str, step: str, point_key: str, cap: float, avoid: Collection[Shortcut], *, again: bool
    ) -> Obtained | None:
        """Return an outcome at this point that holds under this cap, and count it as used in this step."""
        with self._lock:
            for entry in self._available(fingerprint, step, again):
                if entry.point_key != point_key:
                    continue
                outcome = self._history.outcome(entry.row)
                if not _holds_under(outcome, cap) or set(outcome.shortcuts) & set(avoid):
                    continue
                self._used_rows[step].add(entry.row)
                if entry.run_id == self._run_id:
                    return Obtained(outcome, "shared")
                return Obtained(outcome, "reused")
        return None

    def add(self, fingerprint: str, step: str, row: int, outcome: Outcome) -> None:
        """Offer other steps an outcome that this step has just stored."""
        with self._lock:
            self._used_rows[step].add(row)
            entries = self._entries.get(fingerprint)
            # If the history was read after the outcome was stored, or is yet to be read, it is found there.
            if entries is not None and all(entry.row != row for entry in entries):
                entries.append(_Entry(row, self._run_id, outcome.point.key))

    def mark_used(self, step: str, row: int) -> None:
        """Record that a step has counted the outcome in this row."""
        self._used_rows[step].add(row)

    def withdraw(self) -> None:
        """Keep later runs from reusing this one's outcomes, as something outside it changed while it ran."""
        latest = self._withdrawn_runs()[-_MOST_WITHDRAWN:]
        self._history.remember("", _WITHDRAWN, [*latest, self._run_id])

    def forgo_earlier_runs(self) -> None:
        """Stop using the outcomes of earlier runs. A resumed run cannot tell which of them it has counted."""
        self._fresh = True

    def _available(self, fingerprint: str, step: str, again: bool) -> list[_Entry]:
        if fingerprint not in self._entries:
            self._entries[fingerprint] = self._read_entries(fingerprint)
        if again:
            return self._entries[fingerprint]
        return [entry for entry in self._entries[fingerprint] if entry.row not in self._used_rows[step]]

    def _read_entries(self, fingerprint: str) -> list[_Entry]:
        withdrawn = self._withdrawn_runs()
        entries = []
        for row, run_id, point_key in self._history.samples(fingerprint):
            is_wanted = run_id == self._run_id or not self._fresh
            if is_wanted and run_id not in withdrawn:
                entries.append(_Entry(row, run_id, point_key))
        return entries

    def _withdrawn_runs(self) -> list[str]:
        return self._history.recall("", _WITHDRAWN) or []


def _holds_under(outcome: Outcome, cap: float) -> bool:
    """Return whether a run under this cap would have ended in the same way, and the outcome still has its log."""
    has_log = outcome.log and os.path.exists(outcome.log)
    if not outcome.ran or not has_log:
        return False
    was_cut_off = outcome.returncode is None
    if was_cut_off:
        return outcome.cap >= cap  # a hang under a short cap says nothing about a longer one
    return outcome.seconds <= cap


def scripts_digest(probe: Probe, cwd: Path) -> str:
    """Return one digest of the scripts that a probe's commands name."""
    return input_files.scripts_digest(probe.commands, cwd)
