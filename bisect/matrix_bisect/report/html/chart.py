"""The picture of a search closing in: a row for each probe, and a band over the suspects."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from matrix_bisect.model.probe import FAILURES
from matrix_bisect.model.results import Level, TrialSummary
from matrix_bisect.model.signature import Signature
from matrix_bisect.support.readings import format_reading

from .sides import lucky_passes, measured_beside, telling_trials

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
    culprits: Sequence[float]  # a metric may have several steps
    scale: str  # what the track shows, unless that is the whole level
    heading: str  # the scale, where it changes
    evidence: bool  # whether it is the last word on one side of the boundary
    is_lucky: bool  # whether it passed at a candidate on the bad side that also failed
    reading: str  # what was measured
    is_repeat: bool = False  # whether an earlier row has the same probe

    @property
    def word(self) -> str:
        """Its judgement, as it reads once the answer is known."""
        return "lucky pass" if self.is_lucky else self.trial.judgement

    @property
    def band_has_gaps(self) -> bool:
        """Whether some of the candidates under its band are cleared."""
        return 0 < self.trial.suspects < _Span(*self.trial.left).size

    @property
    def failure(self) -> Signature | None:
        """The kind of failure that its log shows, if any."""
        return Signature(self.trial.outcome, "") if self.trial.outcome in FAILURES else None


@dataclass(frozen=True)
class _Span:
    """The positions from `first` to `last`, with both."""

    first: int
    last: int

    @property
    def size(self) -> int:
        return self.last - self.first + 1

    @property
    def candidates(self) -> int:
        """How many of its positions are not the good end."""
        return self.last - max(self.first, 1) + 1

    def place(self, position: float) -> float:
        """Return where a position lies, in percent of a track that shows this span."""
        return round(100 * (position - self.first) / self.size, 2)

    def middle_of(self, position: int) -> float:
        return self.place(position + 0.5)


@dataclass(frozen=True)
class _Round:
    """The trials whose positions count the same candidates."""

    name: str
    trials: Sequence[TrialSummary]
    size: int
    culprits: Sequence[int]


def rows(level: Level) -> list[Row]:
    """Return a row for each trial of a level, in the order in which they ran."""
    rounds = _rounds(level.samples)
    drawn: list[Row] = []
    for number, trials in enumerate(rounds, 1):
        name = f"Round {number}" if len(rounds) > 1 else ""
        size = level.size if number == 1 else 0  # a level records only the size of its first round
        culprits = _steps(level) if len(rounds) == 1 else []
        if level.status == "found" and not culprits:
            culprits = _culprit(trials)
        drawn += _round_rows(level, _Round(name, trials, size, culprits), first_number=len(drawn) + 1)
    if drawn and level.status == "range" and level.candidates:
        # The answer may count more than the search did, such as a good end that could not be tested.
        drawn[-1] = replace(drawn[-1], left=len(level.candidates))
    return drawn


def _round_rows(level: Level, round: _Round, first_number: int) -> Iterator[Row]:
    trials = round.trials
    hulls = _hulls(trials, round.culprits)
    evidence = _evidence(level, round)
    lucky = set() if level.series else lucky_passes(trials, round.culprits)
    whole = view = _Span(0, max(hulls[0].last, round.size - 1))
    scale = round.name
    for at, trial in enumerate(trials):
        is_crowded = view.size > max(_FEW_CANDIDATES, _ZOOM * hulls[at].size)
        zooms = at > 0 and is_crowded and len(trials) - at > _FEW_ROWS
        if zooms:
            view = hulls[at]
            zoom = f"Zoomed in: the track now spans {view.candidates:,} of the {whole.candidates:,} candidates"
            scale = f"{round.name}. {zoom}" if round.name else zoom
        suspects = _suspects(trial)
        yield Row(
            number=first_number + at,
            trial=trial,
            x=view.middle_of(trial.position),
            band=_band(suspects, view) if suspects else None,
            left=(trial.suspects or suspects.size) if suspects else None,
            culprits=[view.middle_of(culprit) for culprit in round.culprits],
            scale=scale,
            heading=scale if at == 0 or zooms else "",
            evidence=at in evidence,
            is_lucky=at in lucky,
            reading=_reading(level, trial),
        )


def _evidence(level: Level, round: _Round) -> set[int]:
    """Return the indexes of the trials whose logs show the answer best."""
    if level.series and round.culprits:
        return {at for step in round.culprits for at in measured_beside(round.trials, step)}
    return telling_trials(round.trials, round.trials[-1].left)


def _reading(level: Level, trial: TrialSummary) -> str:
    """Return what a trial gave for the first metric that moved."""
    moved_first = sorted(level.series, key=lambda series: not series.shifts)
    for series in moved_first[:1]:
        if series.metric in trial.readings:
            return format_reading(trial.readings[series.metric], series.unit)
    return "" if trial.measure is None else format_reading(trial.measure)


def _steps(level: Level) -> list[int]:
    """Return the positions of the candidates that are blamed for moving a metric."""
    shifts = [shift for series in level.series for shift in series.shifts]
    return sorted({shift.positions[1] for shift in shifts if shift.kind == "step" and shift.blamed})


def _suspects(trial: TrialSummary) -> _Span | None:
    """Return where the culprit could still be after a trial, if that is known."""
    if trial.left == _UNKNOWN:
        return None
    return _Span(*trial.left)


def _culprit(trials: Sequence[TrialSummary]) -> list[int]:
    """Return the position of the one suspect that is left after these trials, if just one is."""
    suspects = _suspects(trials[-1])
    if suspects and suspects.size == 1:
        return [suspects.first]
    return []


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


def _hulls(trials: Sequence[TrialSummary], culprits: Sequence[int]) -> list[_Span]:
    """Return, for each trial, the span that holds it, its suspects, the culprits, and all that follows."""
    hulls: list[_Span] = []
    for trial in reversed(trials):
        positions = [trial.position, *culprits]
        if trial.left != _UNKNOWN:
            positions += trial.left
        if hulls:
            positions += [hulls[-1].first, hulls[-1].last]
        hulls.append(_Span(min(positions), max(positions)))
    hulls.reverse()
    return hulls
