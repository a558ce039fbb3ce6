"""The smallest set of changes that fails, where some changes cannot be made without others."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

Changes = frozenset[str]


@dataclass(frozen=True)
class Lockstep:
    """
    `needs[a]` holds the changes without which `a` cannot work. A mix is valid when it is closed under
    that, so a search over prefixes of `groups` never asks for a mix that cannot work.
    """

    groups: tuple[Changes, ...]  # changes that need each other; each group after those that it needs
    reach: Mapping[str, Changes]

    @classmethod
    def of(cls, changes: Sequence[str], needs: Mapping[str, Iterable[str]]) -> Lockstep:
        reach = {}
        for change in changes:
            seen, todo = {change}, [change]
            while todo:
                fresh = set(needs.get(todo.pop(), ())).intersection(changes) - seen
                seen |= fresh
                todo.extend(fresh)
            reach[change] = frozenset(seen)
        ordered = sorted(changes, key=lambda change: len(reach[change]))
        groups = dict.fromkeys(frozenset(b for b in reach[a] if a in reach[b]) for a in ordered)
        return cls(tuple(groups), reach)

    def mix(self, groups: Iterable[Changes]) -> Changes:
        """These changes, and all that they cannot do without."""
        return frozenset().union(*(self.reach[change] for group in groups for change in group))

    def prefixes(self, kept: Sequence[Changes], suspects: Sequence[Changes]) -> list[Changes]:
        """A line of mixes from `kept` alone to all of `suspects` too, one group more at each step."""
        line = [self.mix(kept)]
        for group in suspects:
            line.append(line[-1] | self.mix([group]))
        return line
