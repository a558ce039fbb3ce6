"""Judges by whether a point can be installed and built."""

from __future__ import annotations

import re
from dataclasses import dataclass

from matrix_bisect.model.probe import Outcome

from .base import Judge, Judged

_EXCEPTION = re.compile(r"\b[A-Z]\w*(?:Error|Exception|Warning)\b")
_PATH_OR_NUMBER = re.compile(r"\S*[/\d]\S*")


@dataclass
class BuildJudge(Judge):
    """
    Takes a point as good once it is built, whatever its command does.

    With `failure`, only that build failure is bad. Tools that do not fit together fail in another way, which proves
    nothing.
    """

    failure: Outcome | None = None
    judges_builds = True

    def judge(self, outcome: Outcome) -> Judged:
        """Judge one outcome."""
        if outcome.ran:
            return Judged("good")
        if self._is_hunted(outcome):
            return Judged("bad", outcome.reason)
        return Judged("untestable", f"{outcome.kind}: {outcome.reason}")

    def is_shown_in(self, output: str) -> bool:
        """Return whether what another installer printed, as it failed, may be the hunted failure."""
        exceptions = _EXCEPTION.findall(self.failure.reason) if self.failure else []
        return not exceptions or exceptions[-1] in output

    def _is_hunted(self, outcome: Outcome) -> bool:
        if self.failure is None:
            return outcome.kind in ("conflict", "unbuildable")
        is_same_package = outcome.package == self.failure.package
        return outcome.kind == "unbuildable" and is_same_package and _gist(outcome) == _gist(self.failure)


def _gist(failure: Outcome) -> str:
    """Return the type of the build's exception, or else its last words. The message changes with the other tools."""
    exceptions: list[str] = _EXCEPTION.findall(failure.reason)
    if exceptions:
        return exceptions[-1]
    last_words = failure.reason.rpartition(": ")[2]
    return _PATH_OR_NUMBER.sub("", last_words)
