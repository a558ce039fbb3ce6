"""
Holds a search's answer against runs that took no shortcut.

Stored outcomes, incremental builds and the like may steer a search. Its answer stands only once the candidates that
it rests on have shown the same in clean runs. Where a clean run disagrees, the shortcut is dropped with all that it
had shown, and the search goes on without it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from matrix_bisect.model.probe import BUILD_SHORTCUTS, IMITATIONS, SHORTCUTS, Judgement, Shortcut
from matrix_bisect.runners.obstacles import find_obstacle
from matrix_bisect.search.boundary import Answer, Search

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
# Any other shortcuts of a trial that took one of these were taken by an earlier run, or by another commit's build.
_DROPPED_FIRST: tuple[Shortcut, ...] = ("stored-outcome", "kept-binaries")
_RUNS_TO_DISAGREE = 2  # one may be a flake that has not shown before
_MOST_RUNS_TO_DISAGREE = 12

Claims = dict[int, Judgement]  # what each of some nodes must show


@dataclass(frozen=True)
class Misled:
    """Shortcuts that a clean run contradicted at a node."""

    node: int
    shortcuts: frozenset[Shortcut]

    @property
    def words(self) -> str:
        """The shortcuts, as a note names them."""
        return " and ".join(words for shortcut, words in _WORDS.items() if shortcut in self.shortcuts)

    @property
    def tainted(self) -> frozenset[Shortcut]:
        """The shortcuts to do without. A stale build has also left its code in the compile caches of its runs."""
        if self.shortcuts.isdisjoint(BUILD_SHORTCUTS + IMITATIONS):
            return self.shortcuts
        return self.shortcuts | {"warm-cache"}


@dataclass(frozen=True)
class Prover:
    """Says which clean runs an answer needs, and whether those so far agree with the rest."""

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

    def review(self) -> Misled | list[ProbeRequest]:
        """Return the shortcuts that have misled, or else the runs that would show whether they have."""
        requests = []
        with_shortcuts = [trial for trial in self.evidence.counted if not self.is_clean(trial)]
        for node in dict.fromkeys(trial.node for trial in with_shortcuts):
            hasty = [trial for trial in with_shortcuts if trial.node == node]
            claim = self._contradicted_claim(node, hasty)
            if claim is None:
                continue
            if len(self.clean_at(node)) >= self._runs_to_disagree(claim):
                return Misled(node, self._to_blame(hasty))
            requests.append(self._clean_run(node))
        return requests

    def claims(self, answer: Answer, search: Search) -> Claims:
        """Return the nodes that an answer rests on, older first, with what each must show."""
        claims: Claims = {}
        for node in self._witnesses(answer, search):
            if not self.evidence.counted_at(node):
                continue
            if search.fails[node]:
                claims[node] = "bad"
            elif search.passes[node]:
                claims[node] = "good"
            else:
                claims[node] = "untestable"
        if answer.status == "found" and answer.previous is not None:
            # The good side may flake, and must still be seen to pass.
            good_side = answer.nodes[0] if self.evidence.problem.fix else answer.previous
            claims[good_side] = "good"
        return claims

    def missing(self, answer: Answer, search: Search) -> list[ProbeRequest]:
        """Return the runs that must still be made before this answer is given."""
        claims = self.claims(answer, search)
        unproven = [node for node, claim in claims.items() if claim not in self.clean_at(node)]
        if unproven:
            return [self._clean_run(node) for node in unproven]
        if answer.status == "found" and not self.evidence.judge.takes_measurements:
            return self._runs_to_interleave(claims)
        return []

    def _clean_run(self, node: int) -> ProbeRequest:
        return self.evidence.request(node, full_cap=True, clean=True)

    def _witnesses(self, answer: Answer, search: Search) -> list[int]:
        problem = self.evidence.problem
        if answer.status == "found" and answer.previous is not None:
            return [answer.previous, answer.nodes[0]]
        if answer.status == "range":
            before_the_range = problem.graph.parents[answer.nodes[0]][:1]
            has_changed_already = [node for node in answer.nodes[:1] if search.as_new[node]]
            return [*before_the_range, *has_changed_already, *_bounds_after(answer.nodes[-1], search)]
        if answer.status == "good-end-fails":
            return [problem.good]
        if answer.status == "not-reproduced":
            return [problem.bad]
        if answer.status == "cannot-run":
            return [problem.bad] if self._bad_end_speaks_for_both() else [problem.good, problem.bad]
        return []

    def _bad_end_speaks_for_both(self) -> bool:
        """Return whether the ends stopped alike, and the good end took no shortcut but to record its footprint."""
        problem = self.evidence.problem
        at_good_end = self.evidence.counted_at(problem.good)
        at_both_ends = [*at_good_end, *self.evidence.counted_at(problem.bad)]
        obstacles = {find_obstacle(trial.outcome) for trial in at_both_ends}
        was_only_recorded = any(trial.shortcuts <= {"footprint"} for trial in at_good_end)
        return was_only_recorded and len(obstacles) == 1 and None not in obstacles

    def _contradicted_claim(self, node: int, hasty: Sequence[Trial]) -> Judgement | None:
        """Return what the trials with shortcuts claim of a node, if it has run clean since and never shown that."""
        trials = self.evidence.counted_at(node)
        since = trials[trials.index(hasty[0]) :]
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
        if claim != "bad":
            return _RUNS_TO_DISAGREE
        needed = settings.passes_to_rule_out(self._failure_rate())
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

    def _runs_to_interleave(self, claims: Claims) -> list[ProbeRequest]:
        """
        Return a run that rules out that the boundary lies in time and not in the code, if one is needed.

        Had the machine broken, no run would pass after the failure there. Had a service been mended, none would fail
        after the pass.
        """
        evidence, problem = self.evidence, self.evidence.problem
        runs = [trial for trial in evidence.trials if trial in evidence.counted and trial.origin != "reused"]
        judgements = [evidence.counted[trial].judgement for trial in runs]
        turns: dict[int, list[int]] = {node: [] for node in claims}  # when each side showed what it must
        for turn, trial in enumerate(runs):
            if claims.get(trial.node) == judgements[turn]:
                turns[trial.node].append(turn)

        older, newer = claims
        if not turns[older] or not turns[newer]:
            return []
        ran_back_to_back = any(turn - 1 in turns[newer] or turn + 1 in turns[newer] for turn in turns[older])
        if problem.deterministic and ran_back_to_back:
            return []  # the user trusts single runs
        for node, opposite in ((older, newer), (newer, older)):
            is_claimed_by_the_user = node in (problem.good, problem.bad)
            seen_since = judgements[turns[node][0] :]
            if claims[opposite] not in seen_since and not is_claimed_by_the_user:
                return [evidence.request(opposite)]
        return []


def _bounds_after(last: int, search: Search) -> list[int]:
    """Return the nodes that end a range. If its last one is untestable, those are the first that behave as after it."""
    changed = [node for node, times in search.as_new.items() if times]
    if last in changed:
        return [last]
    ancestors = search.graph.ancestors
    first = [node for node in changed if not any(other != node and ancestors(node)[other] for other in changed)]
    return [last, *first]
