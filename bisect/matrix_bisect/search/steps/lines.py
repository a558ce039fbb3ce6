"""Lays a graph out as lines: the main one between the ends, and one for each merged branch that is looked into."""

from __future__ import annotations

from collections.abc import Sequence

from matrix_bisect.search.graph import Graph, Mask

Line = Sequence[int]  # nodes, oldest first, each a parent of the next


class Lines:
    """The lines of one graph. They are kept, as a search asks for the same ones after every run."""

    def __init__(self, graph: Graph, old: int = 0) -> None:
        self.graph = graph
        self._lines: dict[tuple[int, int], Line] = {}
        self.main = self._line(old, graph.size - 1)

    def merged_by(self, node: int, previous: int) -> list[Line]:
        """Return the branches that a node merges into `previous`. Each begins with the node from which it forked."""
        lines = [self._line(previous, parent) for parent in self.graph.parents[node] if parent != previous]
        return [line for line in lines if len(line) > 1]

    def brought_by(self, node: int, previous: int) -> list[int]:
        """Return every node that `node` contains and `previous` does not. One without parents is outside the range."""
        is_new = self.graph.ancestors(node) & ~self.graph.ancestors(previous)
        return [new for new in is_new.nonzero()[0].tolist() if self.graph.parents[new]]

    def _line(self, base: int, tip: int) -> Line:
        """Return a line that leads to `tip` from `base`, or from something that `base` contains."""
        if (base, tip) not in self._lines:
            known = self.graph.ancestors(base)
            line = [tip]
            while not known[line[-1]] and (parents := self.graph.parents[line[-1]]):
                if len(parents) > 1:
                    parents = [max(parents, key=lambda parent: self._nearness(parent, known))]
                line.append(parents[0])
            self._lines[base, tip] = line[::-1]
        return self._lines[base, tip]

    def _nearness(self, node: int, known: Mask) -> tuple[int, bool]:
        """Return how much of a base a node has. A line that comes from there meets fewest of the base's own steps."""
        is_before_the_range = not self.graph.parents[node]
        return int((self.graph.ancestors(node) & known).sum()), is_before_the_range
