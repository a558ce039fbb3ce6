"""
Says which runs must still be made before a search gives its answer.

A culprit and a range are held to the same proof. The candidates that the answer rests on, its witnesses, must show
their results in clean runs. And those results must alternate in time, so that they follow the code and not the clock.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

from matrix_bisect.model.probe import Judgement
from matrix_bisect.runners.obstacles import find_obstacle
from matrix_bisect.search.boundary import Answer, Search
from matrix_bisect.search.forks import mended_forks, nodes_before
from matrix_bisect.search.rates import fails_less_often

from .evidence import Evidence
from .shortcuts import Shortcuts
from .trials import ProbeRequest

Claims = dict[int, Judgement]  # what each of some nodes must show

_FAILURES_THAT_END_A_RANGE = 2  # one may be a glitch


@dataclass(frozen=True)
class Proof:
    """What the runs so far show of one answer."""

    evidence: Evidence
    search: Search
    answer: Answer

    @property
    def claims(self) -> Claims:
        """The witnesses, with what each must show. For a culprit, the first two are its predecessor and itself."""
        answer, search = self.answer, self.search
        claims: Claims = {}
        for node in filter(self.evidence.counted_at, self._witnesses()):
            if search.fails[node]:
                claims[node] = "bad"
            elif search.passes[node]:
                claims[node] = "good"
            else:
                claims[node] = "untestable"
        # The good side may flake, and must still be seen to pass.
        if answer.status == "found" and answer.previous is not None:
            claims[answer.nodes[0] if self.evidence.problem.fix else answer.previous] = "good"
        if answer.status in ("found", "range"):
            claims.update({node: "good" for node in claims if search.passes[node] and not self._is_on_bad_side(node)})
        return claims

    def missing(self) -> list[ProbeRequest]:
        """Return the runs that the answer still lacks."""
        shortcuts, claims = Shortcuts(self.evidence), self.claims
        unproven = [node for node, claim in claims.items() if not self._is_shown(node, claim)]
        if unproven:
            return [shortcuts.clean_run(node) for node in unproven]
        if self.evidence.judge.takes_measurements:
            return []
        if self.answer.status == "found":
            return self._runs_to_tell_apart(claims) or self._runs_to_interleave(claims)
        if self.answer.status == "range":
            return self._runs_to_bound_the_range(claims)
        return []

    # Clean runs

    def _witnesses(self) -> list[int]:
        answer, search, problem = self.answer, self.search, self.evidence.problem
        if answer.status == "found" and answer.previous is not None:
            culprit = answer.nodes[0]
            # A merge is guilty only if no parent has the change already.
            other_parents = [parent for parent in problem.graph.parents[culprit] if parent != answer.previous]
            return [answer.previous, culprit, *other_parents]
        if answer.status == "range":
            has_changed_already = [node for node in answer.nodes[:1] if search.as_new[node]]
            before = [*nodes_before(search, answer.nodes), *mended_forks(search, answer.nodes).values()]
            return [*before, *has_changed_already, *_bounds_after(answer.nodes[-1], search)]
        if answer.status == "good-end-fails":
            return [problem.good]
        if answer.status == "no-culprit":
            return sorted(search.fails, reverse=problem.fix)[:1]  # the failure that is nearest to the good end
        if answer.status == "not-reproduced":
            # A failure that the good end seems to have too is not hunted.
            good_end_failed = any(trial.failed for trial in self.evidence.counted_at(problem.good))
            return [problem.bad, problem.good] if good_end_failed else [problem.bad]
        if answer.status == "cannot-run":
            return [problem.bad] if self._bad_end_speaks_for_both() else [problem.good, problem.bad]
        return []

    def _is_on_bad_side(self, node: int) -> bool:
        has_changed = bool(self.search.graph.ancestors(node)[list(self.answer.nodes)].any())
        return has_changed != self.evidence.problem.fix

    def _is_shown(self, node: int, claim: Judgement) -> bool:
        """Return whether enough clean runs agree with a claim. One pass does not rule out a flaky failure."""
        shortcuts = Shortcuts(self.evidence)
        needed = 1
        if claim == "good" and shortcuts.may_be_stale_at(node) and not self.evidence.judge.takes_measurements:
            needed = self.evidence.settings.passes_to_rule_out(self.answer.failure_rate)
        return shortcuts.clean_at(node).count(claim) >= needed

    def _runs_to_tell_apart(self, claims: Claims) -> list[ProbeRequest]:
        """Where the good side fails at times too, and may have had stale runs, clean ones must show a difference."""
        shortcuts = Shortcuts(self.evidence)
        good, bad = sorted(list(claims)[:2], key=lambda node: claims[node] == "bad")
        failed = {node: [seen == "bad" for seen in shortcuts.clean_at(node)] for node in (good, bad)}
        if not shortcuts.may_be_stale_at(good) or not any(failed[good]):
            return []
        if fails_less_often(failed[good], failed[bad], self.evidence.settings.confidence):
            return []
        return [shortcuts.clean_run(min(failed, key=lambda node: len(failed[node])))]

    def _bad_end_speaks_for_both(self) -> bool:
        """Return whether the ends stopped alike, and the good end took no shortcut but to record its footprint."""
        problem = self.evidence.problem
        at_good_end = self.evidence.counted_at(problem.good)
        at_both_ends = [*at_good_end, *self.evidence.counted_at(problem.bad)]
        obstacles = {find_obstacle(trial.outcome) for trial in at_both_ends}
        was_only_recorded = any(trial.shortcuts <= {"footprint"} for trial in at_good_end)
        return was_only_recorded and len(obstacles) == 1 and None not in obstacles

    # The order in time. Had the machine broken, no run would pass after the first failure that it caused. Had a
    # service been mended, none would fail after the first pass.

    @cached_property
    def _history(self) -> list[tuple[int, Judgement]]:
        """The node and the judgement of each run that was made now, in order. Those of other searches came first."""
        counted = self.evidence.counted
        runs = [trial for origin in ("shared", "run") for trial in self.evidence.trials if trial.origin == origin]
        return [(trial.node, counted[trial].judgement) for trial in runs if trial in counted]

    def _run_now(self, node: int) -> ProbeRequest:
        return replace(self.evidence.request(node), fresh=True)

    def _was_followed_by(self, result: tuple[int, Judgement], judgement: Judgement) -> bool:
        """Return whether some run had this judgement after a node first gave its result."""
        history = self._history
        if result not in history:
            return True
        return any(later == judgement for _, later in history[history.index(result) :])

    def _runs_to_interleave(self, claims: Claims) -> list[ProbeRequest]:
        """Return a run that rules out that the boundary lies in time and not in the code, if one is needed."""
        problem = self.evidence.problem
        previous, culprit, *other_parents = claims.items()
        pairs = [(previous, culprit), (culprit, previous)]
        pairs += [(parent, culprit) for parent in other_parents if parent[1] == previous[1]]
        for (node, claim), (opposite, its_claim) in pairs:
            is_claimed_by_the_user = node in problem.ends
            if not is_claimed_by_the_user and not self._was_followed_by((node, claim), its_claim):
                return [self._run_now(opposite)]
        return []

    def _runs_to_bound_the_range(self, claims: Claims) -> list[ProbeRequest]:
        """Return a run that rules out that a glitch, or a change in time, made one of a range's bounds."""
        evidence, search, problem = self.evidence, self.search, self.evidence.problem
        passing = [node for node, claim in claims.items() if claim == "good"]
        failing = [node for node, claim in claims.items() if claim == "bad"]
        for node in failing:
            if search.fails[node] < _FAILURES_THAT_END_A_RANGE and node != problem.bad:
                return [self._run_now(node)]
        if not search.passes or not search.fails:
            return []

        failed_otherwise = {trial.node for trial in evidence.judged_as("untestable") if trial.failed}
        failures: list[tuple[int, Judgement]] = [(node, "bad") for node in failing if node != problem.bad]
        failures += [(node, "untestable") for node in failed_otherwise.intersection(self.answer.nodes)]
        if not all(self._was_followed_by(failure, "good") for failure in failures):
            return [self._run_now(next(iter(passing), search.passes.most_common(1)[0][0]))]
        if not all(self._was_followed_by((node, "good"), "bad") for node in passing if node != problem.good):
            return [self._run_now(next(iter(failing), search.fails.most_common(1)[0][0]))]
        return []


def _bounds_after(last: int, search: Search) -> list[int]:
    """Return the nodes that end a range. If its last one is untestable, those are the first that behave as after it."""
    changed = [node for node, times in search.as_new.items() if times]
    if last in changed:
        return [last]
    ancestors = search.graph.ancestors
    changed = [node for node in changed if ancestors(node)[last]]
    first = [node for node in changed if not any(other != node and ancestors(node)[other] for other in changed)]
    return [last, *first]
