"""What the runs of one metric show at each node, on a scale on which its noise is about the same everywhere."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from matrix_bisect.model.numbers import Reading

from .levels import Levels

Run = tuple[int, Reading | None]  # a node and what it gave; None if that says nothing about the metric

_ORDERS_OF_MAGNITUDE = 100  # values this many times apart are compared by their ratios
_RARE = 1 / 4  # what a node gives in less than this share of its runs is a glitch
_DIGITS = 6  # of an estimate


class Runs:
    """The runs of one metric, in the order in which they were made. `unusable` nodes cannot be run at all."""

    def __init__(self, runs: Sequence[Run], unusable: Collection[int] = ()) -> None:
        self.in_order = runs
        self.unusable = unusable
        self.at: dict[int, list[Reading | None]] = defaultdict(list)
        for node, reading in runs:
            self.at[node].append(reading)
        self.at = dict(self.at)
        self.words: dict[int, str] = {}  # the nodes that give such a thing as "nan" or "hang"
        self.numeric: set[int] = set()  # those that give numbers
        for node, readings in self.at.items():
            self._classify(node, readings)

        numbers = [(node, reading) for node, reading in runs if isinstance(reading, float)]
        self._first_numbers = dict(reversed(numbers))
        values = [value for _, value in numbers]
        positive = [value for value in values if value > 0] or [1.0]
        self.is_wide = min(values, default=0) >= 0 and max(positive) >= _ORDERS_OF_MAGNITUDE * min(positive)
        self.is_relative = min(values, default=0) > 0 or self.is_wide  # it is scaled by its logarithm
        self._offset = 0.0 if min(values, default=0) > 0 else min(positive)  # gives zero a logarithm
        self.levels = Levels([node for node, _ in numbers], [self.scaled(value) for value in values])

    def _classify(self, node: int, readings: Sequence[Reading | None]) -> None:
        words = Counter(reading for reading in readings if isinstance(reading, str))
        numbers = sum(isinstance(reading, float) for reading in readings)
        if words.total() >= _RARE * len(readings):
            self.words[node] = words.most_common(1)[0][0]
        elif numbers >= _RARE * len(readings):
            self.numeric.add(node)

    def scaled(self, value: float) -> float:
        """Return a number on the scale of the levels."""
        return math.log(value + self._offset) if self.is_relative else value

    def was_tried(self, node: int) -> bool:
        """Return whether a node has been run, or cannot be."""
        return node in self.at or node in self.unusable

    def count(self, node: int) -> int:
        """Return how often a node has been run."""
        return len(self.at.get(node, ()))

    def numbers_at(self, node: int) -> list[float]:
        """Return the numbers that a node gave."""
        return [reading for reading in self.at.get(node, ()) if isinstance(reading, float)]

    def number(self, node: int) -> float:
        """Return the estimate of the number at a node that gave one."""
        if self.levels.is_exact:
            return self._first_numbers[node]
        level = self.levels.level(node)
        value = math.exp(level) - self._offset if self.is_relative else level
        return float(f"{value:.{_DIGITS}g}")

    def reading(self, node: int) -> Reading | None:
        """Return the reading that stands for a node, if it has one."""
        if node in self.numeric:
            return self.number(node)
        return self.words.get(node)

    def change(self, older: int, newer: int) -> float:
        """Return the change between two nodes as shares count it: by its ratio if the values lie far apart."""
        if self.is_wide:
            return self.levels.difference(older, newer).size
        return self.number(newer) - self.number(older)

    def pairs(self, one: int, other: int) -> list[tuple[Reading | None, Reading | None]]:
        """Return what two nodes gave whenever they ran back to back. No run is in two pairs."""
        pairs = []
        waiting: Run | None = None
        for node, reading in self.in_order:
            if node not in (one, other):
                waiting = None
            elif waiting is None or waiting[0] == node:
                waiting = (node, reading)
            else:
                pairs.append((reading, waiting[1]) if node == one else (waiting[1], reading))
                waiting = None
        return pairs

    def differences(self, older: int, newer: int) -> list[float]:
        """Return the scaled change within each pair in which both runs gave a number."""
        return [
            self.scaled(after) - self.scaled(before)
            for before, after in self.pairs(older, newer)
            if isinstance(before, float) and isinstance(after, float)
        ]
