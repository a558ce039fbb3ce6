"""
Holds a search's answer against runs that took no shortcut.

Stored outcomes, incremental builds and the like may steer a search. Its answer stands only once the candidates that
it rests on have shown the same in clean runs. Where a clean run disagrees, the shortcut is dropped with all that it
had shown, and the search goes on without it.
"""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass

from matrix_bisect.model.probe import SHORTCUTS, Judgement, Shortcut
from matrix_bisect.search.boundary import Answer, Search

from .evidence import Evidence, ProbeRequest, Trial

_WORDS: dict[Shortcut, str] = {
    "stored-outcome": "outcomes stored by an earlier run",
    "stored-wheel": "wheels built by an earlier run",
    "incremental-build": "incremental builds",
    "copied-sources": "installing by copying the sources",
    "warm-cache": "compile caches that an earlier run had filled",
}
_RUNS_TO_DISAGREE = 2  # one may be a flake that has not shown before
_MOST_RUNS_TO_DISAGREE = 12


@dataclass(frozen=True)
class Misled:
    """Shortcuts that a clean run contradicted at a node."""

    node: int
    shortcuts: frozenset[Shortcut]

    @property
    def words(self) -> str:
        return " and ".join(words for shortcut, words in _WORDS.items() if shortcut in self.shortcuts)


@dataclass(frozen=True)
class Prover:
    evidence: Evidence

    @property
    def forbidden(self) -> set[Shortcut]:
        """Return the shortcuts that a clean run must not take. A measurement needs warm caches."""
        settings = self.evidence.settings
        return set(SHORTCUTS) - settings.trusted - ({"warm-cache"} if settings.metric else set())

    def is_clean(self, trial: Trial) -> bool:
        return not trial.shortcuts & self.forbidden

    def trials_at(self, node: int) -> list[Trial]:
        """Return the trials that count at a node, in the order in which they ended."""
        return [trial for trial in self.evidence.trials if trial.node == node and trial in self.evidence.counted]

    def clean_at(self, node: int) -> list[Judgement]:
        return self.evidence.judgements(list(filter(self.is_clean, self.trials_at(node))))

    def review(self) -> Misled | list[ProbeRequest]:
        """Return the shortcuts that have misled, or else the runs that would show whether they have."""
        requests = []
        for node in dict.fromkeys(trial.node for trial in self.evidence.counted if not self.is_clean(trial)):
            trials = self.trials_at(node)
            hasty = [trial for trial in trials if not self.is_clean(trial)]
            later = [trial for trial in trials[trials.index(hasty[0]) :] if self.is_clean(trial)]
            claimed = self.evidence.judgements(hasty)
            if not later or not claimed:
                continue
            claim: Judgement = "bad" if "bad" in claimed else "good" if "good" in claimed else "untestable"
            seen = self.clean_at(node)
            if claim in seen or not seen:
                continue
            if len(seen) < self._runs_to_disagree(claim):
                requests.append(self.clean_run(node))
                continue
            taken = set().union(*(trial.shortcuts for trial in hasty)) & self.forbidden
            return Misled(node, frozenset({"stored-outcome"} if "stored-outcome" in taken else taken))
        return requests

    def _runs_to_disagree(self, claim: Judgement) -> int:
        """Return how many clean runs outweigh a claim. A rare failure needs many."""
        settings = self.evidence.settings
        if settings.deterministic or settings.metric:
            return 1
        alike: dict[object, list[Judgement]] = defaultdict(list)
        for trial, (judgement, _) in self.evidence.counted.items():
            alike[trial.node, frozenset(trial.shortcuts - {"warm-cache"})].append(judgement)
        failing = [seen for seen in alike.values() if "bad" in seen]
        rate = sum(seen.count("bad") for seen in failing) / max(1, sum(map(len, failing)))
        if claim != "bad" or rate in (0, 1):
            return _RUNS_TO_DISAGREE
        needed = math.ceil(math.log(1 - settings.confidence) / math.log(1 - rate))
        return min(max(needed, _RUNS_TO_DISAGREE), _MOST_RUNS_TO_DISAGREE)

    def clean_run(self, node: int) -> ProbeRequest:
        return ProbeRequest(node, self.evidence.uses_dated(node), full_cap=True, clean=True)

    def witnesses(self, answer: Answer, search: Search) -> dict[int, Judgement]:
        """Return the nodes that an answer rests on, with what each must show."""
        problem = self.evidence.problem
        ends = (problem.good, problem.bad)
        if answer.status == "found" and answer.previous is not None:
            nodes = [answer.previous, answer.nodes[0]]
        elif answer.status == "range":
            nodes = [*problem.graph.parents[answer.nodes[0]][:1], answer.nodes[-1]]
        elif answer.status == "good-end-fails":
            nodes = [problem.good]
        elif answer.status in ("not-reproduced", "cannot-run"):
            nodes = list(ends) if answer.status == "cannot-run" else [problem.bad]
        else:
            nodes = []
        claims: dict[int, Judgement] = {}
        for node in filter(self.trials_at, nodes):
            claims[node] = "bad" if search.fails[node] else "good" if search.passes[node] else "untestable"
        if answer.status == "found" and answer.previous is not None:
            claims[answer.nodes[0] if problem.fix else answer.previous] = "good"
        return claims

    def missing(self, answer: Answer, search: Search) -> list[ProbeRequest]:
        """Return the runs that must still be made before this answer is given."""
        claims = self.witnesses(answer, search)
        if unproven := [node for node, claim in claims.items() if claim not in self.clean_at(node)]:
            return [self.clean_run(node) for node in unproven]
        return self._interleaved(claims) if answer.status == "found" and not self.evidence.metric else []

    def _interleaved(self, claims: dict[int, Judgement]) -> list[ProbeRequest]:
        """
        Rule out that the boundary lies in time and not in the code. Had the machine broken, no run would pass after
        the failure there. Had a service been mended, none would fail after the pass.
        """
        evidence, problem = self.evidence, self.evidence.problem
        runs = [
            (t.node, evidence.counted[t][0]) for t in evidence.trials if t in evidence.counted and t.origin != "reused"
        ]
        times = {node: [at for at, run in enumerate(runs) if run == (node, claim)] for node, claim in claims.items()}
        one, other = claims
        if not (times[one] and times[other]):
            return []
        if problem.deterministic and any(abs(a - b) == 1 for a in times[one] for b in times[other]):
            return []  # the user trusts single runs, and these two were made back to back
        for node, opposite in ((one, other), (other, one)):
            is_claimed_by_the_user = node in (problem.good, problem.bad)
            later = [judgement for _, judgement in runs[times[node][0] :]]
            if claims[opposite] not in later and not is_claimed_by_the_user:
                return [ProbeRequest(opposite, evidence.uses_dated(opposite))]
        return []
