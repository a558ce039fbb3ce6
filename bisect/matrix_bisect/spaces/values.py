"""Searches the values of one setting: the integers between two ends, or a stretch of the list in --values."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace

from matrix_bisect.config.command_lines import fill, fill_command
from matrix_bisect.hunt.candidates import Candidates
from matrix_bisect.hunt.driver import Hunt
from matrix_bisect.hunt.progress import Progress
from matrix_bisect.model.probe import Probe
from matrix_bisect.model.results import Culprit
from matrix_bisect.runtime.session import Session
from matrix_bisect.support.errors import UsageError, did_you_mean
from matrix_bisect.support.text import read_text
from matrix_bisect.support.units import count

from .context import BetweenEnds

_MOST_AT_ONCE = 4096  # a longer stretch is first narrowed by a search among evenly spaced values


class Values(BetweenEnds):
    """The values between `value:` ends. If the bad end is the earlier one, the search is for the value that mends."""

    def search(self, progress: Progress) -> None:
        """Find the first value at which the result changes."""
        listed = listed_values(self.context.session)
        good = _position(self.given_good.text, listed)
        bad = _position(self.bad.text, listed)
        if good == bad:
            raise UsageError(f"both ends are the value {self.bad.text}")

        low, high = sorted([good, bad])
        while True:
            step = (high - low) // _MOST_AT_ONCE + 1
            positions = [*range(low, high, step), high]
            names = [listed[at] if listed else str(at) for at in positions]
            hunt = self._hunt(progress, names, high - low, fix=bad < good)
            if step == 1 or not hunt.is_found:
                break
            low, high = positions[hunt.boundary.previous], positions[hunt.boundary.culprit]

        culprits = []
        if hunt.is_found:
            previous, value = names[hunt.boundary.previous], names[hunt.boundary.culprit]
            culprits.append(Culprit(kind="value", name="", value=value, previous=previous))
        progress.conclude(hunt, culprits)

    def _hunt(self, progress: Progress, names: Sequence[str], size: int, *, fix: bool) -> Hunt:
        template = self.context.in_current_environment()
        candidates = Candidates.in_line("value", "", names, lambda node: _with_value(template, names[node]), fix=fix)
        return progress.hunt(candidates, f"Searching {count(size, 'value')} for the {candidates.goal}")


def listed_values(session: Session) -> list[str]:
    """Return the list of --values, which is empty without that option."""
    text = session.options.values
    if not text:
        return []
    file = session.request.cwd / text
    if os.path.isfile(file):
        entries = session.memo("values", str, lambda: read_text(file)).splitlines()
    elif "," in text:
        entries = text.split(",")
    else:
        raise UsageError(f"--values {text}: there is no such file; a list has commas between its values")
    listed = list(dict.fromkeys(entry.strip() for entry in entries if entry.strip()))
    if not listed:
        raise UsageError(f"--values {text} holds no value")
    return listed


def _position(value: str, listed: Sequence[str]) -> int:
    """Return a value's place in the list. Without a list, that is the integer itself."""
    if listed:
        if value not in listed:
            raise UsageError(f"{value!r} is not in --values{did_you_mean(value, listed)}")
        return listed.index(value)
    try:
        return int(value)
    except ValueError:
        raise UsageError(f"{value!r} is not an integer; give the list that it belongs to with --values") from None


def _with_value(template: Probe, value: str) -> Probe:
    """Return the probe with `{value}` filled in its command, its variables and its setup."""
    filling, recipe = {"value": value}, template.recipe
    env = {name: fill(text, filling) for name, text in recipe.env.items()}
    setup = tuple(fill_command(command, filling) for command in recipe.setup)
    probe = template.with_programs(lambda command: fill_command(command, filling))
    return replace(probe, recipe=replace(recipe, env=env | {"BISECT_VALUE": value}, setup=setup))
