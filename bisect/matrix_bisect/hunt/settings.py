"""What the searches of one descent share: the judge, the budget, and how far shortcuts are trusted."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from matrix_bisect.config.options import Options
from matrix_bisect.model.probe import BUILD_SHORTCUTS, Shortcut

from .clues import Suspects
from .earlier import EarlierRun
from .judges.base import Judge

_MOST_PROBES = 500


@dataclass(frozen=True)
class KnownSource:
    """A repository in which a deeper search may go on."""

    name: str  # of its package; empty if it serves whichever is guilty
    place: str  # a path, a URL or "auto"
    given: str = ""  # as it was typed after --source


@dataclass
class SearchSettings:
    """What is hunted, and with how much effort and trust."""

    judge: Judge
    deterministic: bool = False
    confidence: float = 0.99
    max_probes: float = _MOST_PROBES
    spent: Counter[str] = field(default_factory=Counter)  # probes, by their origin
    avoided: set[Shortcut] = field(default_factory=set)  # by the user's wish, or because they misled
    trusted: frozenset[Shortcut] = frozenset()  # those that even the proof may take
    cannot_compile: bool = False  # the commits' wheels are trusted because a clean build failed
    is_users_command: bool = False  # and not one that a sweep made for a failure that it has seen
    by_hand: bool = False  # each probe costs the user a mark, so none is spent on checking an answer
    names_tests: bool = False  # the command picks tests by name
    suspects: Suspects = field(default_factory=Suspects)
    earlier: Sequence[EarlierRun] = ()  # runs of the hunted failure before the first search
    sources: Sequence[KnownSource] = ()  # the first that fits is used
    command_line: Sequence[str] = ()  # the words of a `bisect run` that makes the same search
    checks_latest: bool = False  # whether the newest release is tested too

    @classmethod
    def from_options(cls, options: Options, judge: Judge, sources: Sequence[KnownSource]) -> SearchSettings:
        """Return the settings that the user's options ask for."""
        settings = cls(judge, options.deterministic, options.confidence, sources=sources)
        settings.suspects = Suspects(options.suspect)
        settings.checks_latest = options.check_latest or (options.asks_for_a_report and not options.by_hand)
        if options.by_hand:
            settings.by_hand = True
            settings.deterministic = not options.flaky
        if options.max_probes:
            settings.max_probes = options.max_probes
        elif options.scan:
            settings.max_probes = math.inf
        if options.fresh:
            settings.avoided.add("stored-wheel")
        if options.cold:
            settings.avoided.add("warm-cache")
        if judge.judges_outputs:  # an older run's output would differ in whatever follows the clock
            settings.avoided.add("stored-outcome")
        if options.trust_build:
            settings.trusted = frozenset(BUILD_SHORTCUTS)
        return settings

    @property
    def probes_left(self) -> float:
        """How many more probes the budget allows."""
        return self.max_probes - self.spent["run"] - self.spent["reused"]

    def passes_to_rule_out(self, failure_rate: float | None) -> int:
        """Return how many passes in a row show that a failure with this rate is gone."""
        if not failure_rate or failure_rate == 1:
            return 1
        return math.ceil(math.log(1 - self.confidence) / math.log(1 - failure_rate))
