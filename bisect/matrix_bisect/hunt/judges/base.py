"""What a search asks of a judge."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from typing import Literal, NamedTuple

from matrix_bisect.model.numbers import Reading
from matrix_bisect.model.probe import Judgement, Outcome, Signature
from matrix_bisect.model.results import OutputDifference

End = Literal["good", "bad"]


class Judged(NamedTuple):
    """A judgement, and why it was made."""

    judgement: Judgement
    reason: str = ""


class Review(NamedTuple):
    """What a judge has to say of the boundary that a search has found."""

    doubt: str = ""  # why its culprit must not be named
    remark: str = ""  # what must be said beside the culprit
    differences: tuple[OutputDifference, ...] = ()
    note: str = ""  # how it judged, where a reader may wonder


class Judge(abc.ABC):
    """
    Says whether an outcome is good, bad or untestable.

    A judge needs only `judge`. The rest is for those that learn from the ends, or that measure.
    """

    # A measurement needs the machine to itself, warm caches and a fresh run, and may take several runs.
    takes_measurements = False
    # The trouble is that a point cannot be installed or built, so that is no obstacle to the search.
    judges_builds = False
    # A run that passes may be bad, as its output is held against that of other runs made now.
    judges_outputs = False

    @abc.abstractmethod
    def judge(self, outcome: Outcome) -> Judged:
        """Judge one outcome."""

    def signature(self, bad: Sequence[Outcome]) -> Signature | None:
        """Return what is hunted, for the report. `bad` are all the outcomes that were judged bad."""
        return None

    def review(self, good_side: Outcome, bad_side: Outcome) -> Review:
        """Look at the outcomes on the two sides of a boundary."""
        return Review()

    def why_bad_end_passes(self) -> str:
        """Return a sentence on a bad end that was judged good, if there is more to say."""
        return ""

    # For judges that learn

    def learn(self, good: Sequence[Outcome], bad: Sequence[Outcome]) -> None:
        """Learn from the outcomes at the two ends so far. It is called again whenever there is a new one."""
        return None

    def learn_between(self, outcomes: Sequence[Outcome]) -> None:
        """Take note of one outcome at each other candidate. It is called just before `learn`."""
        return None

    def end_to_repeat(self, good: Sequence[Outcome], bad: Sequence[Outcome]) -> End | None:
        """Return the end that must run again before anything can be judged, if one must."""
        return None

    def settle(self, outcome: Outcome) -> None:
        """Keep what was learnt for the deeper searches. The outcome is the bad one beside the boundary."""
        return None

    def afresh(self) -> Judge:
        """Return a judge that is asked the same, and has yet to learn which failure is hunted."""
        return self

    @property
    def state(self) -> object:
        """What it has learnt. Its judgements stand for as long as this is equal."""
        return None

    @property
    def is_ready(self) -> bool:
        """Whether it knows enough to judge a failure."""
        return True

    # For judges that measure

    def value(self, outcome: Outcome) -> float | None:
        """Return the number that was measured in an outcome."""
        return None

    def readings(self, outcome: Outcome) -> dict[str, Reading]:
        """Return every metric of an outcome, by name."""
        return {}

    def describe(self, outcome: Outcome) -> str:
        """Return what a line of progress shows of an outcome in place of "pass", if anything."""
        return ""

    def judge_together(self, outcomes: Sequence[Outcome]) -> list[Judged]:
        """Judge the runs at one candidate. Several may give one judgement, or none so far."""
        return [self.judge(outcome) for outcome in outcomes]
