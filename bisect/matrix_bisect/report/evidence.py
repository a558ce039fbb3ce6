"""What a search saw on each side of its answer."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass

from matrix_bisect.failures.messages import contains
from matrix_bisect.model.results import Culprit, Level, RunResult, TrialSummary
from matrix_bisect.support.text import shorten
from matrix_bisect.support.units import count

from .document import Code, Fact
from .names import short_commits
from .numbers import spread

# These kinds of level always have a candidate on each side of the culprit, even if none was run under that name.
_ALWAYS_ORDERED = ("version", "commit")
_MOST_MIXES = 3


def evidence(result: RunResult, *, logs: bool) -> list[Fact]:
    """Return what was seen around the last boundary that was found. `logs` adds the paths of the logs."""
    found = [level for level in result.levels if level.status == "found"]
    if not found or not result.culprits:
        return []
    level = found[-1]
    culprit = result.culprits[-1]
    if not _is_ordered(level, culprit):
        if culprit.metric:
            return []  # the step's own line has the numbers, and no single run of a mix was judged
        return [_mixes(level, "good", result), _mixes(level, "bad", result)]

    is_fix = (culprit.direction or result.direction) == "fixed"
    before = _Side("before", culprit.previous, "bad" if is_fix else "good")
    after = _Side("after", culprit.value, "good" if is_fix else "bad")
    return [_side(side, level, result, logs) for side in (before, after)]


@dataclass(frozen=True)
class _Side:
    """One side of a boundary."""

    check: str  # the kind of check that proves it
    name: str | None
    judgement: str  # the one that the answer rests on


def _is_ordered(level: Level, culprit: Culprit) -> bool:
    """Return whether the culprit's two values are candidates of the level. If not, the level tried mixes of changes."""
    if level.kind in _ALWAYS_ORDERED:
        return True
    both_were_run = _trials_of(level, culprit.previous) and _trials_of(level, culprit.value)
    return level.kind == culprit.kind and bool(both_were_run)


def _trials_of(level: Level, name: str | None) -> list[TrialSummary]:
    """Return the trials of a candidate. Its label may have a word before the name, such as the package."""
    return [trial for trial in level.samples if trial.candidate == name or trial.candidate.endswith(f" {name}")]


def _side(side: _Side, level: Level, result: RunResult, logs: bool) -> Fact:
    label = side.check.capitalize()
    trials = _trials_of(level, side.name)
    if trials:
        line: list[str] = [Code(short_commits(trials[0].candidate))]
    else:
        # A commit that changes nothing is not run. Another one stood in for it.
        stand_in = _checked_candidate(result, side.check)
        trials = [trial for trial in level.samples if trial.candidate == stand_in]
        if not stand_in or not trials:
            return Fact(label, "")
        remark = f" (run as {short_commits(stand_in)}, which has the same files)"
        line = [Code(short_commits(side.name or stand_in)), remark]

    line.append(spread(trials, result.culprits[-1]) or _how_often(trials, side.judgement, result))
    agreeing = [trial for trial in trials if trial.judgement == side.judgement]
    if side.judgement == "bad" and agreeing and _is_worded_differently(agreeing[0], result):
        line.append(f', worded "{shorten(agreeing[0].reason, 160)}"')
    kept_logs = [trial.log for trial in agreeing if trial.log]
    if logs and kept_logs and os.path.exists(kept_logs[-1]):
        line.append(f"; log: {kept_logs[-1]}")
    return Fact(label, line)


def _checked_candidate(result: RunResult, kind: str) -> str | None:
    """Return the candidate that the proof last ran for this kind of check."""
    if result.proof is None:
        return None
    return {str(check.kind): check.candidate for check in result.proof.checks}.get(kind)


def _is_worded_differently(trial: TrialSummary, result: RunResult) -> bool:
    """Return whether a bad trial lacks the message of the failure that was hunted."""
    hunted = result.signature
    if hunted is None or hunted.kind != "fail" or not hunted.text or not trial.reason:
        return False
    return not contains([trial.reason], hunted.text)


def _how_often(trials: Sequence[TrialSummary], judgement: str, result: RunResult) -> str:
    agreeing = sum(trial.judgement == judgement for trial in trials)
    if result.by_hand and len(trials) == 1:
        return f" was marked {judgement}"
    if result.by_hand:
        return f" was marked {judgement} {agreeing} of {len(trials)} times"
    return f" was {judgement} in {agreeing} of {count(len(trials), 'run')}"


def _mixes(level: Level, judgement: str, result: RunResult) -> Fact:
    """List the mixes that had a judgement. The last to be tried come first, as they are nearest to the answer."""
    names = list(dict.fromkeys(trial.candidate for trial in level.samples if trial.judgement == judgement))
    names.reverse()
    line: list[str] = []
    for name in names[:_MOST_MIXES]:
        if line:
            line.append("; ")
        trials = [trial for trial in level.samples if trial.candidate == name]
        line += [Code(name), _how_often(trials, judgement, result)]
    if len(names) > _MOST_MIXES:
        line.append(f"; and {len(names) - _MOST_MIXES:,} more")
    return Fact(judgement.capitalize(), line)
