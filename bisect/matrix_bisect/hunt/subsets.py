"""Finds the smallest set of changes that fails, by one search for each of its members."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

from matrix_bisect.model.results import RunStatus
from matrix_bisect.runtime.session import Session
from matrix_bisect.search.boundary import Answer
from matrix_bisect.search.prior import Circles, prior_from
from matrix_bisect.search.subsets import Lockstep
from matrix_bisect.support.serial import digest
from matrix_bisect.support.units import count

from .candidates import Candidates, Changes, Mix
from .clues import Clues
from .driver import Hunt, good_end_fails
from .judges.base import Judge
from .measured.driver import MeasuredHunt
from .settings import SearchSettings

_MOST_TIES = 6
_MOST_NAMED = 3  # in the label of a mix


class MixSearch:
    """
    A search among mixes of changes. Changes that need each other form a group, and move as one.

    The groups are added one at a time, and a search along that line finds the group that tips it. If that group does
    not fail alone, it is kept, and the groups before it are searched in the same way. Groups that the `clues`
    point to come first, where they are also the quickest to try alone.
    """

    def __init__(self, changes: Changes, start_hunt: Callable[[Candidates], Hunt], clues: Clues | None = None) -> None:
        self.changes = changes
        self.status: RunStatus = "inconclusive"
        self.kept: list[Mix] = []  # the groups that were found to be needed for the failure
        self.hunts: list[Hunt] = []
        self.confidence = 1.0
        self._start_hunt = start_hunt
        self._needs = {name: set(needed) for name, needed in changes.needs.items()}
        self._clues = clues
        self.lockstep = self._in_order()
        self._in_line: Sequence[Mix] = self.lockstep.groups  # the groups of the latest hunt

    @property
    def is_found(self) -> bool:
        """Whether `kept` holds the culprits."""
        return self.status == "found"

    @property
    def failing(self) -> Mix:
        """The culprits, and what they cannot do without."""
        return self.lockstep.mix(self.kept)

    def without_first_culprit(self) -> Mix:
        """Return every change that can be made without the first group that was found."""
        lockstep = self.lockstep
        return lockstep.mix(group for group in lockstep.groups if lockstep.mix([group]).isdisjoint(self.kept[0]))

    def left(self) -> list[str]:
        """Return the changes that could still be to blame."""
        suspects = self._in_line
        if self.hunts:
            # Node 0 is the good end, and each later node adds one group.
            suspects = [self._in_line[node - 1] for node in self.hunts[-1].answer.nodes if node]
        names = []
        for group in [*self.kept, *suspects]:
            names += sorted(group)
        return list(dict.fromkeys(names))

    def run(self) -> None:
        """Search, and set `status`."""
        self.status = self._search_all()

    def _search_all(self) -> RunStatus:
        suspects = list(self.lockstep.groups)
        ties = 0
        while suspects:
            answer = self._search(suspects)
            adds_nothing = answer.status == "not-reproduced" and isinstance(self.hunts[-1], MeasuredHunt)
            if self.kept and (answer.status == "good-end-fails" or adds_nothing):
                break  # what was kept fails by itself
            if answer.status == "found":
                tipping = answer.nodes[0] - 1
                self._keep(suspects[tipping], answer)
                suspects = [group for group in suspects[:tipping] if not group <= self.failing]
                if suspects and self._kept_make_the_step():
                    break
            elif _spans_several_groups(answer) and ties < _MOST_TIES:
                # Mixes are untestable from one group up to another. Either the last fails by itself, or the two
                # belong together though neither says so.
                first, last = suspects[answer.nodes[0] - 1], suspects[answer.nodes[-1] - 1]
                alone = self._search([last])
                if alone.status == "found":
                    self._keep(last, alone)
                    break
                suspects = self._tie(first, last, suspects)
                ties += 1
            elif self.kept and answer.status != "inconclusive":
                return "range"
            else:
                return answer.status
        return "found"

    def _keep(self, group: Mix, answer: Answer) -> None:
        self.kept.append(group)
        self.confidence *= answer.confidence

    def _kept_make_the_step(self) -> bool:
        """Return whether the groups that were kept move a number by themselves. Others may add steps of their own."""
        first = self.hunts[0]
        if not isinstance(first, MeasuredHunt) or not first.is_found:
            return False
        alone = self._start_hunt(self._candidates([frozenset(), self.failing]))
        self.hunts.append(alone)
        alone.run(good_end_fails)
        return isinstance(alone, MeasuredHunt) and alone.is_found and alone.shows_the_wider_step

    def _in_order(self) -> Lockstep:
        """Group the changes, and put the likeliest first."""
        names = self.changes.names
        lockstep = Lockstep.of(names, self._needs)
        if not (self.changes.hints and self._clues):
            return lockstep
        prior = prior_from(
            self._circles([frozenset([name]) for name in names], self._clues), len(names), range(len(names))
        )
        if prior is None:
            return lockstep
        return lockstep.likeliest_first(dict(zip(names, prior.tolist(), strict=True)))

    def _circles(self, groups: Sequence[Mix], clues: Clues, nodes: Sequence[int] = ()) -> Circles:
        """Return the positions of the groups that each hint points to. All are examined, whichever `nodes` are left."""
        assert self.changes.hints
        circles = {}
        for hint, names in self.changes.hints(clues).items():
            circles[hint] = [at for at, group in enumerate(groups) if not group.isdisjoint(names)]
        return circles

    def _tie(self, one: Mix, other: Mix, suspects: Sequence[Mix]) -> list[Mix]:
        """Make two groups move as one from now on, and return the suspects as they are then grouped."""
        self._needs.setdefault(min(one), set()).add(min(other))
        self._needs.setdefault(min(other), set()).add(min(one))
        self.lockstep = self._in_order()
        return [group for group in self.lockstep.groups if any(group & suspect for suspect in suspects)]

    def _search(self, suspects: Sequence[Mix]) -> Answer:
        """Search the line that adds these groups, one after another, to those that were kept."""
        self._in_line = suspects
        hunt = self._start_hunt(self._candidates(self.lockstep.prefixes(self.kept, suspects)))
        self.hunts.append(hunt)
        return hunt.run(good_end_fails if self.kept else None)

    def _candidates(self, line: Sequence[Mix]) -> Candidates:
        changes = self.changes
        unusable = {}
        for node, mix in enumerate(line):
            if why := changes.unusable(mix):
                unusable[node] = why
        names = [self._label(mix) for mix in line]
        candidates = Candidates.in_line(changes.kind, "", names, lambda node: changes.probe(line[node]))
        nameless = [node for node, mix in enumerate(line) if self._is_an_end(mix) and not changes.label]
        if changes.hints:
            added = [frozenset(), *(mix - before for before, mix in pairwise(line))]
            candidates = replace(candidates, hints=partial(self._circles, added))
        candidates = replace(candidates, detail=lambda node: ", ".join(sorted(line[node])))
        return replace(candidates, unusable=unusable, nameless=nameless, plural=changes.plural)

    def _is_an_end(self, mix: Mix) -> bool:
        return len(mix) in (0, len(self.changes.names))

    def _label(self, mix: Mix) -> str:
        if self.changes.label:
            return self.changes.label(mix)
        if self._is_an_end(mix):
            return "the bad end" if mix else "the good end"
        if len(mix) <= _MOST_NAMED:
            return "good + " + ", ".join(name for name in self.changes.names if name in mix)
        return f"good + {count(len(mix), 'change')} [{digest(sorted(mix))[:4]}]"


def _spans_several_groups(answer: Answer) -> bool:
    return answer.status == "range" and len(answer.nodes) > 1 and answer.nodes[0] > 0


def smallest_failing_set(session: Session, judge: Judge, changes: Changes) -> Mix | None:
    """Return the fewest changes that fail, trusting single runs. Return None if they cannot be singled out."""
    settings = SearchSettings(judge, deterministic=True)
    search = MixSearch(changes, lambda candidates: Hunt(session, settings, candidates, proves=False))
    search.run()
    return search.failing if search.is_found else None
