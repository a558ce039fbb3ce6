"""The picture of a search closing in: a row for each probe, and a band over the suspects."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from matrix_bisect.model.results import Level, TrialSummary

_UNKNOWN = (0, 0)  # position 0 is the good end, which cannot be the culprit
_ZOOM = 32  # magnify once all that follows fits into this fraction of the width
_FEW_CANDIDATES = 100  # so few are told apart without magnifying
_FEW_ROWS = 2  # so few are not worth a new scale
_THINNEST_BAND = 0.3  # in percent of the track, so that it can still be seen


@dataclass(frozen=True)
class Band:
    """The part of the track where the culprit could still be."""

    start: float
    width: float


@dataclass(frozen=True)
class Row:
    """One trial. Places are percentages of the track's width, so that marks and text keep their size on any screen."""

    number: int
    trial: TrialSummary
    x: float
    band: Band | None
    left: int | None  # how many candidates could still be the culprit
    culprit: float | None
    heading: str  # where the scale changes
    evidence: bool  # whether it is the last word on one side of the boundary


@dataclass(frozen=True)
class _Span:
    """The positions from `first` to `last`, with both."""

    first: int
    last: int

    @property
    def size(self) -> int:
        return self.last - self.first + 1

    def place(self, position: float) -> float:
        """Return where a position lies, in percent of a track that shows this span."""
        return round(100 * (position - self.first) / self.size, 2)

    def middle_of(self, position: int) -> float:
        return self.place(position + 0.5)


def rows(level: Level) -> list[Row]:
    """Return a row for each trial of a level, in the order in which they ran."""
    rounds = _rounds(level.samples)
    drawn: list[Row] = []
    for number, trials in enumerate(rounds, 1):
        heading = f"round {number}" if len(rounds) > 1 else ""
        size = level.size if number == 1 else 0  # a level records only the size of its first round
        culprit = _culprit(trials) if level.status == "found" else None
        drawn += _round_rows(trials, size, culprit, heading, first_number=len(drawn) + 1)
    return drawn


def _round_rows(
    trials: Sequence[TrialSummary], size: int, culprit: int | None, first_heading: str, first_number: int
) -> Iterator[Row]:
    hulls = _hulls(trials)
    evidence = _evidence(trials)
    view = _Span(0, max(hulls[0].last, size - 1))
    for at, trial in enumerate(trials):
        hull = hulls[at]
        heading = ""
        is_crowded = view.size > max(_FEW_CANDIDATES, _ZOOM * hull.size)
        if at == 0:
            heading = first_heading
        elif is_crowded and len(trials) - at > _FEW_ROWS:
            view = hull
            heading = f"zoomed in on {hull.size:,} candidates"
        suspects = _suspects(trial)
        yield Row(
            number=first_number + at,
            trial=trial,
            x=view.middle_of(trial.position),
            band=_band(suspects, view) if suspects else None,
            left=suspects.size if suspects else None,
            culprit=None if culprit is None else view.middle_of(culprit),
            heading=heading,
            evidence=at in evidence,
        )


def _suspects(trial: TrialSummary) -> _Span | None:
    """Return where the culprit could still be after a trial, if that is known."""
    if trial.left == _UNKNOWN:
        return None
    return _Span(*trial.left)


def _culprit(trials: Sequence[TrialSummary]) -> int | None:
    """Return the position of the one suspect that is left after these trials, if just one is."""
    suspects = _suspects(trials[-1])
    if suspects and suspects.size == 1:
        return suspects.first
    return None


def _band(suspects: _Span, view: _Span) -> Band:
    start = view.place(suspects.first)
    end = view.place(suspects.last + 1)
    return Band(start, round(max(end - start, _THINNEST_BAND), 2))


def _rounds(trials: Sequence[TrialSummary]) -> list[list[TrialSummary]]:
    """
    Split the trials of a level into its rounds.

    A search among mixes of changes takes several rounds, and each numbers its candidates afresh. A new round shows
    itself by renaming a position, or by searching below a settled answer.
    """
    if not trials:
        return []
    if not _renames_positions(trials):
        return [list(trials)]  # a flaky failure, too, can move a settled answer

    rounds: list[list[TrialSummary]] = [[]]
    names: dict[int, str] = {}
    settled = 0
    for trial in trials:
        left = _Span(*trial.left)
        is_renamed = names.get(trial.position, trial.candidate) != trial.candidate
        is_below_answer = 0 < left.last < settled
        if is_renamed or is_below_answer:
            rounds.append([])
            names.clear()
        rounds[-1].append(trial)
        names[trial.position] = trial.candidate
        settled = left.first if left.size == 1 else 0
    return rounds


def _renames_positions(trials: Sequence[TrialSummary]) -> bool:
    """Return whether some position stands for more than one candidate."""
    positions = {trial.position for trial in trials}
    named_positions = {(trial.position, trial.candidate) for trial in trials}
    return len(named_positions) > len(positions)


def _hulls(trials: Sequence[TrialSummary]) -> list[_Span]:
    """Return, for each trial, the span that holds it, its suspects, and all that follows."""
    hulls: list[_Span] = []
    for trial in reversed(trials):
        positions = [trial.position]
        if trial.left != _UNKNOWN:
            positions += trial.left
        if hulls:
            positions += [hulls[-1].first, hulls[-1].last]
        hulls.append(_Span(min(positions), max(positions)))
    hulls.reverse()
    return hulls


def _evidence(trials: Sequence[TrialSummary]) -> set[int]:
    """Return, for each judgement, the index of the trial nearest to the boundary. Among equals, take the latest."""
    suspects = _Span(*trials[-1].left)
    boundary = (suspects.first + suspects.last - 1) / 2  # it lies just before the culprit
    distances = [abs(trial.position - boundary) for trial in trials]
    nearest: dict[str, int] = {}
    for at, trial in enumerate(trials):
        best = nearest.get(trial.judgement, at)
        if distances[at] <= distances[best]:
            nearest[trial.judgement] = at
    return set(nearest.values())
