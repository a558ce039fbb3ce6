"""
What a search by hand keeps between two commands: the probes that it has offered, and the marks that they got.

These are facts of one run. They are never stored as outcomes, so no other search can reuse them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from matrix_bisect.model.probe import Probe
from matrix_bisect.model.results import MarkWord
from matrix_bisect.store.history import History
from matrix_bisect.support.secrets import unseal
from matrix_bisect.support.serial import digest, from_data

T = TypeVar("T")
_DIGITS_OF_AN_ID = 8


@dataclass(frozen=True)
class Question:
    """What a mark is about. It holds no probe, as that varies with the shell and the working tree of the moment."""

    level: str  # a digest of the boundaries that the wider levels have found
    kind: str  # of the candidate, such as "commit"
    label: str

    @property
    def id(self) -> str:
        """A name that is one word, and differs where two levels have the same label."""
        return f"p{digest(self)[:_DIGITS_OF_AN_ID]}"


@dataclass(frozen=True)
class Offer:
    """A probe that the user is asked to judge."""

    question: Question
    probe: Probe
    name: str = ""  # what it is a candidate of, such as a package
    detail: str = ""  # such as a commit's subject


@dataclass(frozen=True)
class Mark:
    """The user's judgement of a probe."""

    question: Question
    word: MarkWord


class Waiting(Exception):
    """Ends the replay of a search by hand at the first probes that have no mark yet."""

    def __init__(self, offers: Sequence[Offer]) -> None:
        super().__init__("the search waits for a mark")
        self.offers = offers


class Marks:
    """The offers and the marks of one run."""

    def __init__(self, history: History, run_id: str) -> None:
        self._history = history
        self._run_id = run_id
        self._scope_of_offers = f"{run_id} offers"
        self.level = ""  # the one that the replay has come to
        self.given = self._read("marks", Mark)  # oldest first
        self.open = self._read("open probes", Question)
        self._used: set[Question] = set()

    # For the search

    def go_deeper(self, boundaries: Sequence[str]) -> None:
        """Begin the next level. Its marks hold for as long as the levels above end at the same boundaries."""
        self.level = digest(self.level, boundaries)

    def question(self, kind: str, label: str) -> Question:
        """Return the question about a candidate of the current level."""
        return Question(self.level, kind, label)

    def use(self, questions: Sequence[Question]) -> list[Mark]:
        """Return the marks that answer any of these questions, oldest first."""
        wanted = set(questions)
        marks = [mark for mark in self.given if mark.question in wanted]
        self._used.update(mark.question for mark in marks)
        return marks

    @property
    def used(self) -> list[Mark]:
        """The marks that the replay has met. The others lie inside a culprit that was taken back."""
        return [mark for mark in self.given if mark.question in self._used]

    def offer(self, offers: Sequence[Offer]) -> None:
        """Make these the open probes. Those that were open before can still be entered and marked."""
        for offer in offers:
            self._history.remember_for_resume(self._scope_of_offers, offer.question.id, offer)
        self._set_open([offer.question for offer in offers])

    # For the user

    def offers(self) -> list[Offer]:
        """Return every probe that was offered, the latest last."""
        return [from_data(unseal(data), Offer) for data in self._history.facts(self._scope_of_offers).values()]

    def add(self, mark: Mark, *, replaces: bool) -> None:
        """Store a mark. With `replaces`, it takes the place of earlier marks of the same probe."""
        self._set_given([*(old for old in self.given if not replaces or old.question != mark.question), mark])
        self._set_open([question for question in self.open if question != mark.question])

    def take_back(self, question: Question) -> Mark:
        """Remove the latest mark of a probe that has one, and return it. That probe is the next to be offered."""
        at = max(at for at, mark in enumerate(self.given) if mark.question == question)
        mark = self.given[at]
        self._set_given(self.given[:at] + self.given[at + 1 :])
        self._set_open(list(dict.fromkeys([question, *self.open])))
        return mark

    def _set_given(self, marks: list[Mark]) -> None:
        self.given = marks
        self._history.remember_for_resume(self._run_id, "marks", marks)

    def _set_open(self, questions: list[Question]) -> None:
        self.open = questions
        self._history.remember_for_resume(self._run_id, "open probes", questions)

    def _read(self, name: str, kind: type[T]) -> list[T]:
        return [from_data(unseal(data), kind) for data in self._history.recall(self._run_id, name) or []]
