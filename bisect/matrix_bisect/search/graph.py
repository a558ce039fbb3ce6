"""The order of the candidates: a line, or a commit graph."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

_LARGEST_EXACT = 10_000  # nodes; the memory for exact totals grows with its square
_MOST_CACHED_BYTES = 40_000_000

Mask = NDArray[np.bool_]  # a yes or a no for each node
Name = TypeVar("Name", bound=Hashable)


class Graph:
    """
    The nodes 0 to size - 1, each with its parents.

    They are numbered in the order in which a depth-first walk from the newest leaves them, first parents first.
    So all that the walk reached through a node is one stretch of numbers, from `first[node]` to the node itself.
    Most of a node's ancestry lies in that stretch, and a sum over a stretch is a difference of two running totals.
    """

    def __init__(self, parents: Sequence[Sequence[int]], first: Sequence[int]) -> None:
        self.parents = parents
        self.size = len(parents)
        self.first = np.asarray(first, dtype=np.int64)
        # A fork is an edge that leaves a node's stretch, as that from a branch's first commit to the main line does.
        forks = []
        for node in range(self.size):
            forks += [(node, parent) for parent in parents[node] if parent < first[node]]
        self._fork_children, self._fork_parents = np.asarray(forks, dtype=np.int64).reshape(-1, 2).T
        self._masks: dict[int, Mask] = {}
        self._stretches: dict[int, list[tuple[int, int]]] = {}

    @classmethod
    def line(cls, size: int) -> Graph:
        """Return a graph in which each node follows the one before it."""
        parents = [(node - 1,) if node else () for node in range(size)]
        return cls(parents, first=[0] * size)

    @classmethod
    def walk(cls, newest: Name, parents: Mapping[Name, Sequence[Name]]) -> tuple[Graph, list[Name]]:
        """Return the graph of `newest` and its ancestors, and the name of each node."""
        node_of: dict[Name, int] = {}
        parent_nodes: list[tuple[int, ...]] = []
        first: list[int] = []
        # Histories are too deep for recursion. Each entry is a name, its parents to visit, and its first number.
        stack = [(newest, iter(parents.get(newest, ())), 0)]
        while stack:
            name, to_visit, start = stack[-1]
            for parent in to_visit:
                if parent not in node_of:
                    stack.append((parent, iter(parents.get(parent, ())), len(node_of)))
                    break
            else:  # all its parents have their numbers, so it gets the next
                stack.pop()
                parent_nodes.append(tuple(node_of[parent] for parent in parents.get(name, ())))
                first.append(start)
                node_of[name] = len(node_of)
        return cls(parent_nodes, first), list(node_of)

    def mask(self, nodes: Iterable[int]) -> Mask:
        """Return a new mask that holds just these nodes."""
        mask = np.zeros(self.size, dtype=np.bool_)
        mask[list(nodes)] = True
        return mask

    def ancestors(self, node: int) -> Mask:
        """Return the nodes whose change `node` contains, itself included. The mask is shared, so do not change it."""
        if node not in self._masks:
            if len(self._masks) * self.size > _MOST_CACHED_BYTES:
                self._masks.clear()
            self._masks[node] = self._find_ancestors(node)
        return self._masks[node]

    def _find_ancestors(self, node: int) -> Mask:
        """Take in the node's whole stretch at once, and then follow the forks that lead out of it."""
        found = self.mask([])
        to_visit = [node]
        while to_visit:
            top = to_visit.pop()
            if found[top]:
                continue
            start, stop = self.first[top], top + 1
            found[start:stop] = True
            low, high = np.searchsorted(self._fork_children, (start, stop))
            outside = self._fork_parents[low:high]
            unvisited = outside[~found[outside]]
            to_visit.extend(sorted(set(unvisited.tolist())))  # the newest is taken first, as it may hold the others
        return found

    def descendant_totals(self, counts: Mapping[int, int]) -> NDArray[np.int64]:
        """Return, for each node, the sum of `counts` over the nodes that contain its change, itself included."""
        steps = np.zeros(self.size + 1, dtype=np.int64)
        for node, count in counts.items():
            for start, stop in self._ancestor_stretches(node):
                steps[start] += count
                steps[stop] -= count
        return np.cumsum(steps[:-1])

    def _ancestor_stretches(self, node: int) -> list[tuple[int, int]]:
        """Return the ancestors of a node as a few stretches of numbers, each without its upper end."""
        if node not in self._stretches:
            changes = np.diff(self.ancestors(node), prepend=False, append=False)
            edges = np.flatnonzero(changes).tolist()
            self._stretches[node] = list(zip(edges[::2], edges[1::2], strict=True))
        return self._stretches[node]

    def ancestor_totals(self, weights: NDArray[np.float64]) -> NDArray[np.float64]:
        """
        Return, for each node, the sum of `weights` over its ancestors.

        In a very large graph with forks, the sum is only over the node's own stretch.
        """
        running = np.concatenate(([0.0], np.cumsum(weights)))
        has_forks = self._fork_children.size > 0
        if has_forks and self.size <= _LARGEST_EXACT:
            nodes, starts, stops = self._all_stretches
            totals = np.bincount(nodes, running[stops] - running[starts], self.size)
            return np.asarray(totals, dtype=np.float64)
        return np.asarray(running[1:] - running[self.first], dtype=np.float64)

    @cached_property
    def _all_stretches(self) -> NDArray[np.int64]:
        """Three rows that list every node's ancestors as stretches: the node, a start and a stop."""
        ancestry: list[int] = []  # for each node, a number with one bit for each ancestor
        rows = []
        for node, parents in enumerate(self.parents):
            bits = 1 << node
            for parent in parents:
                bits |= ancestry[parent]
            ancestry.append(bits)
            rows += [(node, start, stop) for start, stop in _stretches_of_ones(bits)]
        return np.asarray(rows, dtype=np.int64).T


def _stretches_of_ones(bits: int) -> Iterator[tuple[int, int]]:
    """Yield the start and the stop of each stretch of ones in a number, the highest first."""
    edges = bits ^ (bits << 1)
    while edges:
        stop = edges.bit_length() - 1
        edges ^= 1 << stop
        start = edges.bit_length() - 1
        edges ^= 1 << start
        yield start, stop
