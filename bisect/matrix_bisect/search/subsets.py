"""Puts changes in a line that can be searched, where some changes cannot be made without others."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

Changes = frozenset[str]


@dataclass(frozen=True)
class Lockstep:
    """
    Changes, with what each needs of the others.

    A mix is a set of changes that lacks nothing which one of them needs. Every prefix of `groups` is a mix, so a
    search over those prefixes never asks for a set that cannot work.
    """

    groups: tuple[Changes, ...]  # changes that need each other; each group comes after those that it needs
    reach: Mapping[str, Changes]  # each change, with all that it needs directly or through others

    @classmethod
    def of(cls, changes: Sequence[str], needs: Mapping[str, Iterable[str]]) -> Lockstep:
        """Group and order the changes. `needs[change]` holds those without which it cannot work."""
        reach = {change: _reach(change, changes, needs) for change in changes}
        groups = []
        # A change reaches more than any that it needs, unless the two need each other.
        for change in sorted(changes, key=lambda change: len(reach[change])):
            groups.append(frozenset(other for other in reach[change] if change in reach[other]))
        return cls(tuple(dict.fromkeys(groups)), reach)

    def mix(self, groups: Iterable[Changes]) -> Changes:
        """Return these changes, and all that they cannot do without."""
        mix: set[str] = set()
        for group in groups:
            for change in group:
                mix |= self.reach[change]
        return frozenset(mix)

    def likeliest_first(self, weights: Mapping[str, float]) -> Lockstep:
        """Return the same groups with the likeliest in front, each still after those that it needs."""
        ordered = []
        for group in sorted(self.groups, key=lambda group: -max(weights[change] for change in group)):
            needed = self.mix([group])
            ordered += [other for other in self.groups if other <= needed]
        return Lockstep(tuple(dict.fromkeys(ordered)), self.reach)

    def prefixes(self, kept: Sequence[Changes], suspects: Sequence[Changes]) -> list[Changes]:
        """Return a line of mixes from `kept` alone to all of `suspects` too, with one group more at each step."""
        line = [self.mix(kept)]
        for group in suspects:
            line.append(line[-1] | self.mix([group]))
        return line


def _reach(change: str, changes: Sequence[str], needs: Mapping[str, Iterable[str]]) -> Changes:
    reached = {change}
    to_visit = [change]
    while to_visit:
        needed = set(needs.get(to_visit.pop(), ())).intersection(changes)
        to_visit.extend(needed - reached)
        reached |= needed
    return frozenset(reached)
