"""The order of the candidates: a line, or a commit graph."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

_LARGEST_EXACT = 10_000  # nodes; the memory for exact totals grows with its square

Mask = NDArray[np.bool_]
Name = TypeVar("Name", bound=Hashable)


class Graph:
    """
    Nodes 0..size-1, numbered as a depth-first walk from the newest leaves them, first parents first.

    Then everything that the walk reached through a node is the run `first[node]..node`, so most of a
    node's ancestry is one slice, and a sum over it is a difference of two running totals.
    """

    def __init__(self, parents: Sequence[Sequence[int]], first: Sequence[int]) -> None:
        self.parents = parents
        self.size = len(parents)
        self.first = np.asarray(first, dtype=np.int64)
        edges = [(node, parent) for node, some in enumerate(parents) for parent in some if parent < first[node]]
        self._from, self._to = np.asarray(edges, dtype=np.int64).reshape(-1, 2).T
        self._masks: dict[int, Mask] = {}
        self._stretches: dict[int, list[tuple[int, int]]] = {}

    @classmethod
    def line(cls, size: int) -> Graph:
        return cls([(node - 1,) if node else () for node in range(size)], [0] * size)

    @classmethod
    def walk(cls, newest: Name, parents: Mapping[Name, Sequence[Name]]) -> tuple[Graph, list[Name]]:
        """The graph of `newest` and its ancestors, and the name of each node."""
        number: dict[Name, int] = {}
        numbered: list[tuple[int, ...]] = []
        first: list[int] = []
        stack = [(newest, iter(parents.get(newest, ())), 0)]
        while stack:
            name, remaining, start = stack[-1]
            for parent in remaining:
                if parent not in number:
                    stack.append((parent, iter(parents.get(parent, ())), len(number)))
                    break
            else:
                stack.pop()
                numbered.append(tuple(number[parent] for parent in parents.get(name, ())))
                first.append(start)
                number[name] = len(number)
        return cls(numbered, first), list(number)

    def ancestors(self, node: int) -> Mask:
        """The nodes whose change `node` contains, itself included."""
        if node in self._masks:
            return self._masks[node]
        mask = np.zeros(self.size, dtype=np.bool_)
        todo = [node]
        while todo:
            top = todo.pop()
            if mask[top]:
                continue
            start = self.first[top]
            mask[start : top + 1] = True
            low, high = np.searchsorted(self._from, (start, top + 1))
            outside = self._to[low:high]
            todo.extend(sorted(set(outside[~mask[outside]].tolist())))
        if len(self._masks) * self.size > 40_000_000:
            self._masks.clear()
        self._masks[node] = mask
        return mask

    def descendant_totals(self, counts: Mapping[int, int]) -> NDArray[np.int64]:
        """For each node, the sum of `counts` over the nodes that contain its change, itself included."""
        steps = np.zeros(self.size + 1, dtype=np.int64)
        for node, count in counts.items():
            for start, stop in self._ancestor_stretches(node):
                steps[start] += count
                steps[stop] -= count
        return np.cumsum(steps[:-1])

    def _ancestor_stretches(self, node: int) -> list[tuple[int, int]]:
        """Return the ancestors of a node as a few ranges of numbers, each without its upper end."""
        if node not in self._stretches:
            edges = np.flatnonzero(np.diff(self.ancestors(node), prepend=False, append=False)).tolist()
            self._stretches[node] = list(zip(edges[::2], edges[1::2], strict=True))
        return self._stretches[node]

    def run_totals(self, weights: NDArray[np.float64]) -> NDArray[np.float64]:
        """For each node, the weight of its ancestry. In a very large graph with merges, only that of its run."""
        totals = np.concatenate(([0.0], np.cumsum(weights)))
        if not self._from.size or self.size > _LARGEST_EXACT:
            return np.asarray(totals[1:] - totals[self.first], dtype=np.float64)
        nodes, starts, stops = self._all_stretches
        return np.asarray(np.bincount(nodes, totals[stops] - totals[starts], self.size), dtype=np.float64)

    @cached_property
    def _all_stretches(self) -> NDArray[np.int64]:
        """Return three rows that list every node's ancestors as ranges: the node, a start and a stop."""
        ancestry: list[int] = []  # one bit for each ancestor
        rows = []
        for node, parents in enumerate(self.parents):
            bits = 1 << node
            for parent in parents:
                bits |= ancestry[parent]
            ancestry.append(bits)
            edges = bits ^ (bits << 1)
            while edges:
                stop = edges.bit_length() - 1
                edges ^= 1 << stop
                start = edges.bit_length() - 1
                edges ^= 1 << start
                rows.append((node, start, stop))
        return np.asarray(rows, dtype=np.int64).T
