"""Finds the smallest set of changes that fails, by one search for each of its members."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from matrix_bisect.runtime.session import Session
from matrix_bisect.search.boundary import Answer
from matrix_bisect.search.graph import Graph
from matrix_bisect.search.subsets import Lockstep
from matrix_bisect.support.serial import digest
from matrix_bisect.support.units import count

from .candidates import Candidates, Changes
from .driver import Hunt
from .judges.failure import FailureJudge
from .settings import SearchSettings

Group = frozenset[str]
_MOST_TIES = 6


def already_fails(hunt: Hunt) -> Answer | None:
    """Where the good end is only a guess, one failure there ends the search."""
    return Answer("good-end-fails") if hunt.search.fails[hunt.problem.good] else None


@dataclass
class MixSearch:
    """
    Changes are added one group at a time, and a search along that line finds the group that tips it.
    If that group does not fail alone, it is kept, and the groups before it are searched in the same way.
    """

    changes: Changes
    start: Callable[[Candidates], Hunt]
    kept: list[Group] = field(default_factory=list)
    hunts: list[Hunt] = field(default_factory=list)
    confidence: float = 1.0

    def __post_init__(self) -> None:
        self.needs = {name: set(needed) for name, needed in self.changes.needs.items()}
        self.lockstep = Lockstep.of(self.changes.names, self.needs)
        self._suspects: Sequence[Group] = self.lockstep.groups

    @property
    def failing(self) -> Group:
        """The culprits and what they cannot do without."""
        return self.lockstep.mix(self.kept)

    def left(self) -> list[str]:
        """The changes that could still be to blame."""
        nodes = self.hunts[-1].answer.nodes if self.hunts else range(len(self._suspects) + 1)
        groups = [*self.kept, *(self._suspects[node - 1] for node in nodes if node)]
        return list(dict.fromkeys(name for group in groups for name in sorted(group)))

    def run(self) -> str:
        """The status. On "found", `kept` has the culprits."""
        suspects, ties = list(self.lockstep.groups), 0
        while suspects:
            answer = self._search(suspects)
            if self.kept and answer.status == "good-end-fails":
                break
            if answer.status == "range" and len(answer.nodes) > 1 and answer.nodes[0] and ties < _MOST_TIES:
                # Mixes are untestable from one group up to another. Either the last fails by itself, or
                # the two belong together though neither says so.
                first, last = suspects[answer.nodes[0] - 1], suspects[answer.nodes[-1] - 1]
                if (alone := self._search([last])).status == "found":
                    self.confidence *= alone.confidence
                    self.kept.append(last)
                    break
                suspects, ties = self._tie(first, last, suspects), ties + 1
            elif answer.status == "found":
                self.confidence *= answer.confidence
                self.kept.append(suspects[answer.nodes[0] - 1])
                suspects = [group for group in suspects[: answer.nodes[0] - 1] if not group <= self.failing]
            else:
                return "range" if self.kept and answer.status != "inconclusive" else answer.status
        return "found"

    def _tie(self, one: Group, other: Group, suspects: Sequence[Group]) -> list[Group]:
        self.needs.setdefault(min(one), set()).add(min(other))
        self.needs.setdefault(min(other), set()).add(min(one))
        self.lockstep = Lockstep.of(self.changes.names, self.needs)
        return [group for group in self.lockstep.groups if any(group & suspect for suspect in suspects)]

    def _search(self, suspects: Sequence[Group]) -> Answer:
        self._suspects = suspects
        line = self.lockstep.prefixes(self.kept, suspects)
        names = [self._name(mix) for mix in line]
        unusable = {node: why for node, mix in enumerate(line) if (why := self.changes.unusable(mix))}
        space = Candidates(
            self.changes.kind,
            "",
            names,
            lambda n: self.changes.probe(line[n]),
            Graph.line(len(line)),
            unusable=unusable,
        )
        self.hunts.append(self.start(space))
        return self.hunts[-1].run(already_fails if self.kept else None)

    def _name(self, mix: Group) -> str:
        if self.changes.label:
            return self.changes.label(mix)
        if not mix or len(mix) == len(self.changes.names):
            return "the bad end" if mix else "the good end"
        if len(mix) <= 3:
            return "good + " + ", ".join(name for name in self.changes.names if name in mix)
        return f"good + {count(len(mix), 'change')} [{digest(sorted(mix))[:4]}]"


def smallest_failing_set(session: Session, judge: FailureJudge, changes: Changes) -> Group | None:
    """Return the fewest changes that fail, trusting single runs. Return None if they cannot be singled out."""
    settings = SearchSettings(judge, deterministic=True)
    search = MixSearch(changes, lambda candidates: Hunt(session, settings, candidates, proves=False))
    if search.run() != "found":
        return None
    return search.failing
