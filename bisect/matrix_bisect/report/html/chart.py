"""The picture of a search closing in: a row for each probe, and a band over the suspects."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from matrix_bisect.model.results import Level, TrialSummary

_IN_ROUNDS = ("pin", "axis", "side")  # each round numbers its candidates afresh
_UNKNOWN = (0, 0)  # position 0 is the good end, which cannot be the culprit
_ZOOM = 32  # magnify once all that follows fits into this fraction of the width
_FEW = 100  # so few candidates are told apart without magnifying

Span = tuple[int, int]


@dataclass(frozen=True)
class Row:
    """Places are percentages of the track's width, so that marks and text keep their size on any screen."""

    number: int
    sample: TrialSummary
    x: float
    band: tuple[float, float] | None  # its start and width
    left: int | None
    culprit: float | None
    heading: str  # where the scale changes
    evidence: bool  # whether it is the last word on one side of the boundary


def rows(level: Level) -> list[Row]:
    rounds = _rounds(level.samples) if level.kind in _IN_ROUNDS else [list(level.samples)]
    drawn: list[Row] = []
    for number, samples in enumerate(filter(None, rounds), 1):
        hulls, evidence, last = _hulls(samples), _evidence(samples), samples[-1].left
        view = (0, max(hulls[0][1], level.size - 1 if number == 1 else 0))
        pinned = level.status == "found" and last != _UNKNOWN and last[0] == last[1]
        for at, (sample, hull) in enumerate(zip(samples, hulls, strict=True)):
            heading = f"round {number}" if len(rounds) > 1 and at == 0 else ""
            if at and _size(view) > max(_FEW, _ZOOM * _size(hull)) and len(samples) - at > 2:
                view, heading = hull, f"zoomed in on {_size(hull):,} candidates"
            start, end = _place(sample.left[0], view), _place(sample.left[1] + 1, view)
            known = sample.left != _UNKNOWN
            row = Row(
                number=len(drawn) + 1,
                sample=sample,
                x=_place(sample.position + 0.5, view),
                band=(start, round(max(end - start, 0.3), 2)) if known else None,
                left=_size(sample.left) if known else None,
                culprit=_place(last[0] + 0.5, view) if pinned else None,
                heading=heading,
                evidence=at in evidence,
            )
            drawn.append(row)
    return drawn


def _size(span: Span) -> int:
    return span[1] - span[0] + 1


def _place(position: float, view: Span) -> float:
    return round(100 * (position - view[0]) / _size(view), 2)


def _rounds(samples: Sequence[TrialSummary]) -> list[list[TrialSummary]]:
    """A new round shows itself by renaming a position, or by searching below a settled answer."""
    rounds: list[list[TrialSummary]] = [[]]
    names: dict[int, str] = {}
    settled = 0
    for sample in samples:
        renamed = names.get(sample.position, sample.candidate) != sample.candidate
        if renamed or 0 < sample.left[1] < settled:
            rounds.append([])
            names.clear()
        rounds[-1].append(sample)
        names[sample.position] = sample.candidate
        settled = sample.left[0] if _size(sample.left) == 1 else 0
    return rounds


def _hulls(samples: Sequence[TrialSummary]) -> list[Span]:
    """For each sample, the span that holds it and all that follow."""
    hulls: list[Span] = []
    for sample in reversed(samples):
        places = [sample.position, *(sample.left if sample.left != _UNKNOWN else ())]
        places += hulls[-1] if hulls else ()
        hulls.append((min(places), max(places)))
    return hulls[::-1]


def _evidence(samples: Sequence[TrialSummary]) -> set[int]:
    """Of each judgement, the sample nearest to the boundary; among equals, the latest."""
    boundary = (sum(samples[-1].left) - 1) / 2
    nearest_last = sorted(range(len(samples)), key=lambda at: -abs(samples[at].position - boundary))
    return set({samples[at].judgement: at for at in nearest_last}.values())
