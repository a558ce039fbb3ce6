"""Chooses the probes that a search runs next, and those that are worth preparing meanwhile."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

from matrix_bisect.model.probe import Judgement
from matrix_bisect.search.boundary import Search
from matrix_bisect.search.choice import Costs
from matrix_bisect.search.scan import scan_next

from .compiling import Compiling
from .evidence import Evidence
from .shortcuts import Shortcuts
from .trials import ProbeRequest, Trial

_NEAR_THE_BOUNDARY = 3  # candidates, with the last good one
_UNSEEN_BUILD = 60.0  # seconds; who has wheels for single commits has a slow build
_MOST_NODES_TO_GUESS_IN = 5000  # beyond this, thinking ahead takes longer than it saves


@dataclass(frozen=True)
class Chooser:
    """The choice at one moment of a search."""

    evidence: Evidence
    search: Search
    scan: bool  # every candidate is to be tested
    proves: bool  # the answer will need clean runs

    @property
    def ends_are_known(self) -> bool:
        """Whether both ends have been judged."""
        problem = self.evidence.problem
        return {problem.good, problem.bad} <= self.search.tested | self.search.untestable

    def left_to_scan(self) -> list[int]:
        """Return the nodes that a scan must still run."""
        if not self.scan or not self.ends_are_known:
            return []
        return scan_next(self.search, repeats=not self.evidence.settings.deterministic)

    def is_still_wanted(self, node: int) -> bool:
        """Return whether a running probe of this node should go on."""
        return self.scan or not self.ends_are_known or self.search.still_matters(node)

    def choose(self, number: int, busy: Sequence[int]) -> list[ProbeRequest]:
        """Return about `number` more probes, the most useful first. `busy` are the nodes that are running."""
        if to_scan := self.left_to_scan():
            nodes = [node for node in to_scan if node not in busy]
        else:
            nodes = self.search.propose(number, busy, self.costs())
            nodes = Compiling(self.evidence).wheels_first(nodes, busy, self.search)
        if not self.ends_are_known and (self.evidence.trials or self.scan):
            nodes = self._only_ends(nodes, busy)
        return [self._request(node) for node in nodes[:number]]

    def costs(self) -> Costs:
        """Return the seconds that a good run, a bad run and a build have typically taken."""
        good_runs = [trial.outcome for trial in self.evidence.judged_as("good") if trial.outcome.ran]
        bad_runs = [trial.outcome for trial in self.evidence.judged_as("bad") if trial.outcome.ran]
        good = _typical([outcome.seconds for outcome in good_runs], otherwise=1.0)
        bad = _typical([outcome.seconds for outcome in bad_runs], otherwise=good)
        if len(good_runs) == 1 and good_runs[0].cold:
            good = min(good, bad)  # the very first run also compiled the bytecode
        return self._with_builds(Costs(good, bad))

    def _with_builds(self, costs: Costs) -> Costs:
        """Add what a first visit takes: with a build, and where binaries are at hand."""
        first_visits: dict[int, Trial] = {}
        for trial in self.evidence.counted:
            if trial.outcome.ran:
                first_visits.setdefault(trial.node, trial)
        built, spared = [], []
        for trial in first_visits.values():
            if trial.shortcuts.isdisjoint(("kept-binaries", "commit-wheel")):
                built.append(trial.outcome.build_seconds)
            else:
                spared.append(trial.outcome.build_seconds)
        costs = replace(costs, build=_typical(built, otherwise=_UNSEEN_BUILD if spared else 0.0))
        if not costs.smoothed().build:  # so git is not asked what each commit changes
            return costs
        return replace(costs, ready=Compiling(self.evidence).ready(), ready_build=_typical(spared, otherwise=0.0))

    def worth_preparing(self, running: int, left: Sequence[int]) -> list[ProbeRequest]:
        """Return the probes to prepare while a node runs. `left` are the nodes that may still be the culprit."""
        evidence = self.evidence
        if evidence.judge.takes_measurements or evidence.problem.graph.size > _MOST_NODES_TO_GUESS_IN:
            return []
        # Copying takes less than preparing two guesses would. The real wheels of the proof are worth it.
        if any(map(_was_copied, evidence.trials)):
            return self._coming_proof(left)
        return self._guesses_after(running)

    def _only_ends(self, nodes: Sequence[int], busy: Sequence[int]) -> list[int]:
        """Keep only the ends, as nothing can be judged before they are."""
        evidence, problem = self.evidence, self.evidence.problem
        ends = [node for node in nodes if node in (problem.good, problem.bad)]
        # A good end that has failed cannot be judged until the bad end has shown what is hunted.
        good_end_waits = not evidence.judge.is_ready and evidence.outcomes(problem.good) and not busy
        if ends and good_end_waits:
            return [problem.bad]
        return [node for node in ends if node not in busy]

    def _request(self, node: int) -> ProbeRequest:
        clean = self._may_serve_as_proof(node) or self._may_hide_a_rare_failure(node)
        return self.evidence.request(node, clean=clean)

    def _may_hide_a_rare_failure(self, node: int) -> bool:
        """Return whether a run repeats a pass that may be stale. More runs of that build would not tell."""
        search, shortcuts = self.search, Shortcuts(self.evidence)
        if not self.proves or not search.passes[node] or not shortcuts.may_be_stale_at(node):
            return False
        is_before_a_flaky_boundary = search.has_seen_a_flake and bool(shortcuts.clean_at(node))
        return node == self.evidence.problem.bad or is_before_a_flaky_boundary

    def _may_serve_as_proof(self, node: int) -> bool:
        """Return whether a run repeats one side of what looks like the boundary, and so had better be clean."""
        evidence, search = self.evidence, self.search
        if not self.proves or node not in search.tested or Shortcuts(evidence).clean_at(node):
            return False
        trials = evidence.counted_at(node)
        if len(trials) == 1 and _was_copied(trials[0]) and not evidence.settings.deterministic:
            return False  # it will be repeated again, and meanwhile its wheel is built in the background
        other_side = search.passes if search.fails[node] else search.fails
        return any(evidence.candidates.are_neighbours(node, other) for other in other_side.elements())

    def _guesses_after(self, running: int) -> list[ProbeRequest]:
        """Return the new candidates that the search would try next, for each result that a node may give."""
        evidence, problem = self.evidence, self.evidence.problem
        guesses: list[list[tuple[int, Judgement]]]
        if self.ends_are_known:
            guesses = [[(running, "good")], [(running, "bad")]]
        elif running == problem.good:
            guesses = [[(problem.good, "good")]]
        else:
            guesses = [[(problem.good, "good"), (running, "bad")]]
        nodes = []
        for guess in guesses:
            nodes += Search(problem, [*evidence.observations, *guess]).propose(1, (), self.costs())
        visited = {running, *(trial.node for trial in evidence.trials)}
        fresh = [node for node in dict.fromkeys(nodes) if node not in visited]
        return [ProbeRequest(node, evidence.fallbacks.everywhere) for node in fresh]

    def _coming_proof(self, left: Sequence[int]) -> list[ProbeRequest]:
        """Return the clean runs that the proof will need, once few enough candidates are left to tell."""
        if not left or not self.proves:
            return []
        near = [*self.evidence.problem.graph.parents[left[0]][:1], *left]
        if len(near) > _NEAR_THE_BOUNDARY:
            return []
        if len(near) == _NEAR_THE_BOUNDARY:
            near = near[1:2]  # the middle one is on either boundary
        shortcuts = Shortcuts(self.evidence)
        return [self.evidence.request(node, clean=True) for node in near if not shortcuts.clean_at(node)]


def _was_copied(trial: Trial) -> bool:
    return "copied-sources" in trial.shortcuts


def _typical(values: Sequence[float], *, otherwise: float) -> float:
    return statistics.median(values) if values else otherwise
