"""What is hunted, and with how much effort and trust."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from matrix_bisect.model.probe import Shortcut

from .judges.failure import FailureJudge
from .judges.number import MetricJudge


@dataclass
class SearchSettings:
    """The searches of one descent share it."""

    judge: FailureJudge
    metric: MetricJudge | None = None
    deterministic: bool = False
    confidence: float = 0.99
    max_probes: float = 500
    spent: Counter[str] = field(default_factory=Counter)  # probes, by origin
    avoided: set[Shortcut] = field(default_factory=set)  # by the user's wish, or because they misled
    trusted: frozenset[Shortcut] = frozenset()  # those that even the proof may take
    is_users_command: bool = False  # and not one that a sweep made for a failure that it has seen
    names_tests: bool = False

    @property
    def probes_left(self) -> float:
        return self.max_probes - self.spent["run"] - self.spent["reused"]
