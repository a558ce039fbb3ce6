"""
Tells the runs that may serve as proof from those that took a shortcut, and notices a shortcut that has misled.

Stored outcomes, incremental builds and the like may steer a search. Where a clean run disagrees, the shortcut is
dropped with all that it had shown, and the search goes on without it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from matrix_bisect.model.probe import BUILD_SHORTCUTS, IMITATIONS, SHORTCUTS, Judgement, Shortcut
from matrix_bisect.search.problem import runs_to_rule_out
from matrix_bisect.search.rates import fails_less_often

from .evidence import Evidence
from .trials import ProbeRequest, Trial

_WORDS: dict[Shortcut, str] = {
    "stored-outcome": "outcomes stored by an earlier run",
    "stored-wheel": "wheels built by an earlier run",
    "incremental-build": "incremental builds",
    "lasting-folder": "a build folder that was kept between commits",
    "compiler-cache": "a compiler cache",
    "commit-wheel": "the wheels of --commit-wheels",
    "kept-binaries": "binaries that were kept from another commit",
    "copied-sources": "installing by copying the sources",
    "warm-cache": "compile caches that an earlier run had filled",
    "footprint": "recording the functions that were executed",
}
# A run that took one of these may have tested other code than the candidate's, or with another test.
_MAY_BE_STALE: tuple[Shortcut, ...] = ("stored-outcome", *BUILD_SHORTCUTS, "kept-binaries")
# Any other shortcuts of a trial that took one of these were taken by an earlier run, or by another commit's build.
_DROPPED_FIRST: tuple[Shortcut, ...] = ("stored-outcome", "kept-binaries")
_RUNS_TO_DISAGREE = 2  # one may be a flake that has not shown before
_MOST_RUNS_TO_DISAGREE = 12


def in_words(shortcuts: Collection[Shortcut]) -> str:
    """Return some shortcuts as a note names them."""
    return " and ".join(words for shortcut, words in _WORDS.items() if shortcut in shortcuts)


@dataclass(frozen=True)
class Misled:
    """Shortcuts that a clean run contradicted at a node."""

    node: int
    shortcuts: frozenset[Shortcut]

    @property
    def words(self) -> str:
        """The shortcuts, as a note names them."""
        return in_words(self.shortcuts)

    @property
    def tainted(self) -> frozenset[Shortcut]:
        """The shortcuts to do without. A stale build has also left its code in the compile caches of its runs."""
        if self.shortcuts.isdisjoint(BUILD_SHORTCUTS + IMITATIONS):
            return self.shortcuts
        return self.shortcuts | {"warm-cache"}


@dataclass(frozen=True)
class Shortcuts:
    """The shortcuts that the trials of one search took."""

    evidence: Evidence

    @property
    def forbidden(self) -> set[Shortcut]:
        """The shortcuts that a clean run must not take."""
        forbidden = set(SHORTCUTS) - self.evidence.settings.trusted
        if self.evidence.judge.takes_measurements:
            forbidden.discard("warm-cache")
        return forbidden

    def is_clean(self, trial: Trial) -> bool:
        """Return whether a trial may serve as proof."""
        return trial.shortcuts.isdisjoint(self.forbidden)

    def clean_at(self, node: int) -> list[Judgement]:
        """Return what the clean runs at a node showed."""
        clean = [trial for trial in self.evidence.counted_at(node) if self.is_clean(trial)]
        return self.evidence.judgements(clean)

    def clean_run(self, node: int) -> ProbeRequest:
        """Return a request for a run that may serve as proof."""
        return self.evidence.request(node, full_cap=True, clean=True)

    def may_be_stale_at(self, node: int) -> bool:
        """Return whether some run at a node may have tested something else. Only its clean runs can then be trusted."""
        doubtful = self.forbidden.intersection(_MAY_BE_STALE)
        return any(trial.shortcuts & doubtful for trial in self.evidence.counted_at(node))

    def review(self) -> Misled | list[ProbeRequest]:
        """Return the shortcuts that have misled, or else the runs that would show whether they have."""
        requests = []
        with_shortcuts = [trial for trial in self.evidence.counted if not self.is_clean(trial)]
        for node in dict.fromkeys(trial.node for trial in with_shortcuts):
            hasty = [trial for trial in with_shortcuts if trial.node == node]
            if self._hid_a_flaky_failure(node, hasty):
                return Misled(node, self._to_blame(hasty))
            claim = self._contradicted_claim(node, hasty)
            if claim is None:
                continue
            if len(self.clean_at(node)) >= self._runs_to_disagree(claim):
                return Misled(node, self._to_blame(hasty))
            requests.append(self.clean_run(node))
        return requests

    def _hid_a_flaky_failure(self, node: int, hasty: Sequence[Trial]) -> bool:
        """Return whether the clean runs at a node fail at times, and those with shortcuts too seldom for that."""
        clean = [judgement == "bad" for judgement in self.clean_at(node)]
        others = [judgement == "bad" for judgement in self.evidence.judgements(hasty)]
        return self.may_be_stale_at(node) and fails_less_often(others, clean, self.evidence.settings.confidence)

    def _contradicted_claim(self, node: int, hasty: Sequence[Trial]) -> Judgement | None:
        """Return what the trials with shortcuts claim of a node, if it has run clean since and never shown that."""
        trials = self.evidence.counted_at(node)
        since = trials[trials.index(hasty[0]) :]
        if self.may_be_stale_at(node):
            since = trials  # a stale build can also come after a clean one
        claimed = self.evidence.judgements(hasty)
        if not claimed or not any(map(self.is_clean, since)):
            return None
        claim: Judgement = "untestable"
        if "bad" in claimed:
            claim = "bad"
        elif "good" in claimed:
            claim = "good"
        seen = self.clean_at(node)
        if not seen or claim in seen:
            return None
        return claim

    def _to_blame(self, hasty: Sequence[Trial]) -> frozenset[Shortcut]:
        """Return the shortcuts to drop."""
        taken: set[Shortcut] = set()
        for trial in hasty:
            taken |= trial.shortcuts & self.forbidden
        for shortcut in _DROPPED_FIRST:
            if shortcut in taken:
                return frozenset({shortcut})
        return frozenset(taken)

    def _runs_to_disagree(self, claim: Judgement) -> int:
        """Return how many clean runs outweigh a claim. A rare failure needs many."""
        settings = self.evidence.settings
        if settings.deterministic or self.evidence.judge.takes_measurements:
            return 1
        needed, rate = 0, self._failure_rate()
        if claim == "bad":
            needed = settings.passes_to_rule_out(rate)
        elif claim == "good" and 0 < rate < 1:
            needed = runs_to_rule_out(rate, settings.confidence)  # a flaky failure may come several times in a row
        return min(max(needed, _RUNS_TO_DISAGREE), _MOST_RUNS_TO_DISAGREE)

    def _failure_rate(self) -> float:
        """Return how often a run fails where one has failed, at the same node and with the same build."""
        alike: dict[object, list[Judgement]] = defaultdict(list)
        for trial, judged in self.evidence.counted.items():
            build = frozenset(trial.shortcuts - {"warm-cache"})
            alike[trial.node, build].append(judged.judgement)
        where_it_failed: list[Judgement] = []
        for judgements in alike.values():
            if "bad" in judgements:
                where_it_failed += judgements
        return where_it_failed.count("bad") / max(1, len(where_it_failed))
