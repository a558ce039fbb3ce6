"""The descent: each level hands its culprit to the spaces that lie inside it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.support.errors import BisectError, InfraError

from .progress import Progress


class Space(Protocol):
    """Something to search, between a good end and a bad one: commits, releases, pins, values."""

    @property
    def subject(self) -> str:
        """Words for it in a message, such as "the releases of numpy"."""

    def search(self, progress: Progress) -> Iterable[Space] | None:
        """
        Search, record the level with `progress.conclude`, and give the spaces in which to go on, if any.

        If it yields them, the code after each `yield` runs once that space has been searched to its end.
        """


@dataclass(frozen=True)
class _Open:
    """A space whose search has begun."""

    subject: str
    deeper: Iterator[Space]
    has_an_answer_above: bool


def search_to_the_end(first: Space, progress: Progress) -> None:
    """Descend from a space, and then take the step that was left for last, if there is budget for it."""
    descend(first, progress)
    has_budget = progress.settings.probes_left > 0 and not progress.session.scheduler.out_of_time
    if progress.last_step and has_budget:
        descend(progress.last_step, progress)


def descend(first: Space, progress: Progress) -> None:
    """Search a space, and each space that it leads to. Then search inside the pins that the culprit commits move."""
    _follow(first, progress)
    for space in progress.insides_of_commits():
        _follow(space, progress)


def _follow(first: Space, progress: Progress) -> None:
    """Search a space and those that it gives. If a deeper one fails, the answer so far stands."""
    path = [_open(first, progress)]
    while path:
        current = path[-1]
        try:
            deeper = next(current.deeper, None)
        except (BisectError, SetupFailed) as error:
            # A search by hand is replayed at every mark, and must not end because a server is down at one of them.
            may_pass = progress.settings.by_hand and isinstance(error, InfraError)
            if not current.has_an_answer_above or may_pass:
                raise
            progress.explain(f"The search could not go on into {current.subject}: {str(error).rstrip('.')}.")
            deeper = None
        if deeper is None:
            path.pop()
        else:
            path.append(_open(deeper, progress))


def _open(space: Space, progress: Progress) -> _Open:
    return _Open(space.subject, progress.search_for_each_step(space), has_an_answer_above=bool(progress.culprits))
