"""Drives one search: asks it what to probe, runs that, and tells it what came out."""

from __future__ import annotations

import statistics
import time
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import replace

from matrix_bisect.model.events import Event
from matrix_bisect.model.pins import moves, pins_at
from matrix_bisect.model.probe import FAILURES, Judgement, Outcome, Probe, Shortcut
from matrix_bisect.model.reason import Reason
from matrix_bisect.model.results import Level, TrialSummary
from matrix_bisect.runtime.scheduler import Pending
from matrix_bisect.runtime.session import Session
from matrix_bisect.search.boundary import Answer, Problem, Search
from matrix_bisect.search.choice import Costs
from matrix_bisect.search.scan import scan_next
from matrix_bisect.store.history import StoredProbe
from matrix_bisect.support.errors import InfraError
from matrix_bisect.support.units import count

from .candidates import Candidates
from .cannot_run import blocked_end, explain
from .drift import Drift, look_for_drift
from .evidence import Evidence, ProbeRequest, Trial
from .proof import Misled, Prover
from .settings import SearchSettings

_INFRA_IN_A_ROW = 3
_NEAR_THE_BOUNDARY = 3  # candidates, with the last good one


class Hunt:
    """
    One search of one space.

    `checks_ends` is for the user's own ends, which may not run at all. Without `proves`, the answer is a hint.
    """

    def __init__(
        self,
        session: Session,
        settings: SearchSettings,
        space: Candidates,
        *,
        title: str = "",
        scan: bool = False,
        checks_ends: bool = False,
        proves: bool = True,
    ) -> None:
        self.session, self.settings, self.space, self.scan = session, settings, space, scan
        self.checks_ends, self.proves = checks_ends, proves
        self.problem = Problem(
            space.graph, space.old, space.before, space.fix, settings.deterministic, settings.confidence
        )
        cap = space.probe(self.problem.bad).timeout
        self.evidence = Evidence(space, self.problem, settings, cap)
        self.prover = Prover(self.evidence)
        self.has_drifted = False
        self.reason = ""  # why it has no answer, where the status alone does not say
        self.step = session.scheduler.step(space.kind, title)
        self.search = Search(self.problem, [])
        self.answer = self.search.best_so_far()
        self.running: dict[Pending, ProbeRequest] = {}
        self._left: dict[Trial, tuple[int, int]] = {}
        # Timed runs must have the machine to themselves, unless each has a device of its own.
        self.slots = 1 if settings.metric and not session.options.devices else session.scheduler.executor.slots

    def run(self, stop: Callable[[Hunt], Answer | None] | None = None) -> Answer:
        """`stop` may end it early with an answer of its own."""
        nodes = (
            {name: node for node, name in enumerate(self.space.names)}
            if (earlier := self.session.scheduler.replayed(self.step))
            else {}
        )
        for record in earlier:
            name, dated, _ = record.label.partition(" (as of ")
            if name in nodes:
                self._add(ProbeRequest(nodes[name], bool(dated)), record)
        try:
            while True:
                self._think()
                answer, requests = self._next(stop)
                if answer and not requests:
                    self.answer = answer
                    self._settle()
                    return answer
                if self.session.scheduler.out_of_time or not (self._launch(requests) or self.running):
                    self.answer = self.search.give_up()
                    return self.answer
                self._collect()
        finally:
            self.session.scheduler.cancel(self.running)
            self.running.clear()

    def _next(self, stop: Callable[[Hunt], Answer | None] | None) -> tuple[Answer | None, list[ProbeRequest]]:
        """Return the answer if there is one, and the runs that must come before it or before any other."""
        evidence = self.evidence
        while isinstance(doubts := self.prover.review(), Misled):
            self._drop(doubts.shortcuts, f"{doubts.words} misled at {self.space.names[doubts.node]}")
        if doubts:
            return None, doubts
        foreseen = self.search.answer()
        drift = look_for_drift(evidence, is_stuck=bool(foreseen and foreseen.status == "range"))
        if isinstance(drift, Drift):
            return self._give_up(drift), []
        answer = self._cannot_run(is_final=False)
        if not answer and (evidence.requests or drift):
            return None, [drift] if drift else evidence.requests
        answer = answer or (stop and stop(self)) or self._conclusion()
        if answer is None:
            return None, []
        if answer.status not in ("found", "cannot-run") and not stop:
            answer = self._cannot_run(is_final=True) or answer
        if answer.status == "no-culprit" and not stop and any(t.origin == "reused" for t in evidence.trials):
            self._drop({"stored-outcome"}, "outcomes stored by an earlier run did not agree with each other")
            return self._next(stop)
        return answer, (self.prover.missing(answer, self.search) if self.proves else []) or self._checks(answer)

    def _drop(self, shortcuts: Collection[Shortcut], why: str) -> None:
        """Forget what some shortcuts showed, and take them no more."""
        self.session.note(f"{why}, so the search went on without that shortcut")
        self.settings.avoided.update(shortcuts)
        self.evidence.trials[:] = [trial for trial in self.evidence.trials if trial.shortcuts.isdisjoint(shortcuts)]
        self._think()

    def _give_up(self, drift: Drift) -> Answer:
        """Return what was known before the world changed. No later run may reuse this one's outcomes."""
        self.reason, self.has_drifted = drift.reason, True
        self.session.scheduler.stored.withdraw()
        earlier = [(t.node, seen) for t, (seen, _) in self.evidence.counted.items() if t not in drift.trials]
        return Search(self.problem, earlier).give_up()

    def _cannot_run(self, *, is_final: bool) -> Answer | None:
        node = blocked_end(self.evidence, is_final=is_final) if self.checks_ends else None
        self.reason = "" if node is None else explain(self.evidence, node, self.session.request)
        return None if node is None else Answer("cannot-run")

    def find_obstacle(self) -> None:
        """Change the answer to `cannot-run` if an end did not get going."""
        self.checks_ends = self.settings.is_users_command
        self.answer = self._cannot_run(is_final=True) or self.answer

    def passes(self, times: int) -> bool:
        """For a space of one candidate: whether it is good this many times in a row."""
        while True:
            self.evidence.weigh()
            seen = [judgement for _, judgement in self.evidence.observations]
            if set(seen) - {"good"} or len(seen) >= times:
                return set(seen) == {"good"}
            if self.session.scheduler.out_of_time or not (
                self.running or self._launch([ProbeRequest(0, full_cap=True)])
            ):
                self.session.scheduler.cancel(self.running)
                return False
            self._collect()

    def sample(self) -> Judgement | None:
        """For a space of one candidate: run it once more, and return its judgement. None if the budget is spent."""
        known = len(self.evidence.trials)
        while len(self.evidence.trials) == known:
            if self.session.scheduler.out_of_time or not (
                self.running or self._launch([ProbeRequest(0, full_cap=True)])
            ):
                self.session.scheduler.cancel(self.running)
                return None
            self._collect()
        self.evidence.weigh()
        return self.evidence.judgement_of(self.evidence.trials[-1])[0]

    def failing_node(self, answer: Answer | None = None) -> int | None:
        """The candidate nearest to the boundary that was seen to fail."""
        answer, fails = answer or self.answer, self.search.fails
        beside = answer.previous if self.space.fix else answer.nodes[-1] if answer.nodes else None
        return beside if beside in fails else (max if self.space.fix else min)(fails, default=None)

    def outcome_at(self, node: int | None) -> Outcome | None:
        """The one that stands for the node: a bad one if there is any, else the last."""
        trials = [trial for trial in self.evidence.counted if trial.node == node]
        bad = [trial for trial in trials if self.evidence.counted[trial][0] == "bad"]
        return (bad or trials)[-1].outcome if trials else None

    def moved_between(self, before: int, after: int) -> dict[str, tuple[str | None, str | None]]:
        """Return the other packages whose versions differ between two candidates."""
        outcomes = [self.outcome_at(node) for node in (before, after)]
        changed = moves(*(pins_at(outcome.point) if outcome else {} for outcome in outcomes))
        changed.pop(self.space.name, None)
        return changed

    def boundary(self) -> tuple[Probe, Probe] | None:
        """The probes on the good and on the bad side of the culprit."""
        if self.answer.status != "found" or self.answer.previous is None:
            return None
        old, new = (self._probe(n, self.evidence.uses_dated(n)) for n in (self.answer.previous, self.answer.nodes[0]))
        return (new, old) if self.space.fix else (old, new)

    def _settle(self) -> None:
        if self.answer.status in ("found", "range") and (outcome := self.outcome_at(self.failing_node())):
            self.settings.judge.settle(outcome)
            if self.settings.metric:
                self.settings.metric.settled = True

    def _think(self) -> None:
        self.evidence.weigh()
        observations = self.evidence.observations
        self.search = Search(self.problem, observations)
        if self.scan and not self.search.fails.keys() & self.search.passes.keys():
            self.search = Search(replace(self.problem, deterministic=True), observations)
        self.answer = self.search.best_so_far()
        nodes = self.answer.nodes or (0,)
        self._left |= {trial: (nodes[0], nodes[-1]) for trial in self.evidence.trials if trial not in self._left}
        costs, rounds = self._costs(), self.search.probes_left() / self.slots.bit_length()
        seconds = rounds * ((costs.good + costs.bad) / 2 + costs.build) if self.evidence.trials else None
        self.session.emit(Event("progress", f"{count(len(nodes), 'candidate')} left", seconds=seconds))

    def _conclusion(self) -> Answer | None:
        if self.evidence.dependencies_at_fault:
            return Answer("good-end-fails")
        return None if self.scan and self._ends_known and self._to_scan() else self.search.answer()

    @property
    def _ends_known(self) -> bool:
        return {self.problem.good, self.problem.bad} <= self.search.tested | self.search.untestable

    def _to_scan(self) -> list[int]:
        return scan_next(self.search, repeats=not self.settings.deterministic)

    def _checks(self, answer: Answer) -> list[ProbeRequest]:
        """What must still be seen before this answer is given."""
        evidence, search = self.evidence, self.search
        if answer.status not in ("found", "range") or self.settings.metric:
            return []
        failing = self.failing_node(answer)
        assert failing is not None
        seen = [t for t, (judgement, _) in evidence.counted.items() if t.node == failing and judgement == "bad"]
        if all(map(evidence.is_cut_short, seen)):
            return [ProbeRequest(failing, evidence.uses_dated(failing), full_cap=True)]
        # Another failure that hides the boundary may itself have been a fluke.
        tried = Counter(trial.node for trial in evidence.trials)
        flukes = [
            t.node
            for t in evidence.counted
            if t.node in answer.nodes and t.node in search.untestable and t.outcome.kind in FAILURES
        ]
        again = [] if self.settings.deterministic or len(flukes) > 3 else [node for node in flukes if tried[node] == 1]
        return [ProbeRequest(node) for node in again]

    def _costs(self) -> Costs:
        def typical(values: list[float], otherwise: float) -> float:
            return statistics.median(values) if values else otherwise

        counted = {t: judged[0] for t, judged in self.evidence.counted.items() if t.outcome.ran}
        good = typical([t.outcome.seconds for t, seen in counted.items() if seen == "good"], 1.0)
        bad = typical([t.outcome.seconds for t, seen in counted.items() if seen == "bad"], good)
        if [t.outcome.cold for t, seen in counted.items() if seen == "good"] == [True]:
            good = min(good, bad)  # the very first run also compiled the bytecode
        firsts = {trial.node: trial.outcome.build_seconds for trial in reversed(counted)}
        return Costs(good, bad, typical(list(firsts.values()), 0.0))

    def _launch(self, requests: list[ProbeRequest]) -> bool:
        evidence, waiting = self.evidence, not self._ends_known
        for pending, request in self.running.items():
            if not request.full_cap and request.node != self.problem.good:
                pending.control.cap = evidence.short_cap
            if not (requests or waiting or self.scan or self.search.still_matters(request.node)):
                pending.cancel()
        busy = [request for pending, request in self.running.items() if not pending.control.cancelled.is_set()]
        free = int(min(self.slots - len(busy), self.settings.probes_left - len(busy)))
        if free <= 0:
            return False
        nodes = [request.node for request in busy]
        if requests:
            wanted = [request for request in dict.fromkeys(requests) if request.node not in nodes]
        else:
            if self.scan and not waiting and (todo := self._to_scan()):
                chosen = [node for node in todo if node not in nodes]
            else:
                chosen = self.search.propose(free, nodes, self._costs())
            if waiting and (evidence.trials or self.scan):  # nothing can be judged before the ends are
                chosen = [node for node in chosen if node in (self.problem.good, self.problem.bad)]
                chosen = [self.problem.bad] if chosen and self._good_end_waits(nodes) else chosen
                chosen = [node for node in chosen if node not in nodes]
            wanted = [ProbeRequest(node, evidence.uses_dated(node), clean=self._confirms(node)) for node in chosen]
        for request in wanted[:free]:
            self.running[self._submit(request)] = request
        return bool(wanted)

    def _confirms(self, node: int) -> bool:
        """Return whether this run repeats one side of what looks like the boundary, and so may serve as its proof."""
        search, parents = self.search, self.space.graph.parents
        if not self.proves or node not in search.tested or self.prover.clean_at(node):
            return False
        trials = self.prover.trials_at(node)
        if len(trials) == 1 and "copied-sources" in trials[0].shortcuts and not self.settings.deterministic:
            return False  # it will be repeated again, and meanwhile its wheel is built in the background
        others = search.passes if search.fails[node] else search.fails
        return any(other in parents[node] or node in parents[other] for other in others if others[other])

    def _shortcuts_to_avoid(self, request: ProbeRequest) -> tuple[Shortcut, ...]:
        avoided = self.settings.avoided | (self.prover.forbidden if request.clean else set())
        # An end that cannot run is reported at once, a scan proves no transition, and timing must be like for like.
        if self.scan or self.settings.metric or request.node in (self.problem.good, self.problem.bad):
            avoided.add("copied-sources")
        return tuple(sorted(avoided))

    def _good_end_waits(self, running: list[int]) -> bool:
        """It has failed, and that cannot be judged until the bad end has shown what is hunted."""
        return not self.settings.judge.ready and bool(self.evidence.outcomes(self.problem.good)) and not running

    def _probe(self, node: int, dated: bool) -> Probe:
        return (dated and self.space.dated(node)) or self.space.probe(node)

    def _submit(self, request: ProbeRequest) -> Pending:
        evidence, label, probe = (
            self.evidence,
            self.space.names[request.node],
            self._probe(request.node, request.dated),
        )
        earlier = [trial for trial in evidence.trials if trial.node == request.node]
        if request.dated:
            label += f" (as of {(probe.recipe.wanted.as_of or '')[:10]})"
            if not any(trial.dated for trial in earlier):
                probe = replace(probe, known_points=tuple({trial.outcome.point.key for trial in earlier}))
        timed, avoid = self.settings.metric is not None, self._shortcuts_to_avoid(request)
        is_recheck = request.full_cap and bool(earlier)
        must_run = timed or is_recheck or "stored-outcome" in avoid
        return self.session.scheduler.submit(
            replace(probe, avoid=avoid),
            label,
            self.step,
            reuse="never" if must_run else "freely" if self.settings.deterministic and not earlier else "once",
            cap=None if request.full_cap or request.node == self.problem.good else evidence.short_cap,
            ahead=self._likely_next(request.node) if self.slots == 1 and not timed else (),
        )

    def _likely_next(self, node: int) -> list[Probe]:
        """Return the probes that are worth preparing while `node` runs."""
        if self.space.graph.size > 5000:
            return []
        # Copying takes less than preparing two guesses would. The real wheels of the proof are worth it.
        is_copying = any("copied-sources" in trial.shortcuts for trial in self.evidence.trials)
        requests = self._coming_proof() if is_copying else self._guesses_after(node)
        return [replace(self._probe(c.node, c.dated), avoid=self._shortcuts_to_avoid(c)) for c in requests]

    def _guesses_after(self, node: int) -> list[ProbeRequest]:
        """Return the new candidates that the search would try next, for each result that `node` may give."""
        problem, seen = self.problem, self.evidence.observations
        guesses: list[list[tuple[int, Judgement]]] = [[(node, "good")], [(node, "bad")]]
        if not self._ends_known:
            guesses = [[(problem.good, "good"), *([] if node == problem.good else guesses[1])]]
        nodes = [n for guess in guesses for n in Search(problem, [*seen, *guess]).propose(1, (), self._costs())]
        visited = {node, *(trial.node for trial in self.evidence.trials)}
        return [ProbeRequest(n, self.evidence.all_dated) for n in dict.fromkeys(nodes) if n not in visited]

    def _coming_proof(self) -> list[ProbeRequest]:
        """Return the clean runs that the proof will need, once few enough candidates are left to tell."""
        left = self.answer.nodes
        if not left or not self.proves:
            return []
        near = [*self.space.graph.parents[left[0]][:1], *left]
        if len(near) > _NEAR_THE_BOUNDARY:
            return []
        if len(near) == _NEAR_THE_BOUNDARY:
            near = near[1:2]  # the middle one is on either boundary
        return [ProbeRequest(n, self.evidence.uses_dated(n), clean=True) for n in near if not self.prover.clean_at(n)]

    def _collect(self) -> None:
        began = time.monotonic()
        done = self.session.scheduler.wait(self.running)
        # Probes that start together end together, and the next round is best chosen knowing them all.
        patience = time.monotonic() + 0.2 * (time.monotonic() - began)
        while done and (rest := [p for p in self.running if p not in done]) and time.monotonic() < patience:
            done += self.session.scheduler.wait(rest, patience - time.monotonic())
        for pending in done:
            self._add(self.running.pop(pending), pending.future.result())

    def _add(self, request: ProbeRequest, record: StoredProbe) -> None:
        outcome, trials = record.outcome, self.evidence.trials
        if outcome.kind == "cancelled":
            return
        if outcome.kind in ("infra", "unavailable"):
            # One damaged file makes one candidate untestable. Anything more is the machine's fault.
            recent = [trial.outcome.kind for trial in trials[1 - _INFRA_IN_A_ROW :]]
            only_this = outcome.code is Reason.BAD_FILE or (request.dated and not self.evidence.all_dated)
            if (
                not only_this
                or set(recent) == {"infra"}
                or (request.node in (self.problem.good, self.problem.bad) and not request.dated)
            ):
                raise InfraError(f"{record.label}: {outcome.reason}")
        trials.append(Trial(request.node, outcome, request.dated, record.origin))
        self.settings.spent[record.origin] += not trials[-1].skipped
        for note in outcome.notes:
            self.session.note(note)

    def samples(self) -> tuple[TrialSummary, ...]:
        metric = self.settings.metric
        return tuple(
            TrialSummary(
                candidate=self.space.names[trial.node],
                position=trial.node,
                judgement=judged[0],
                outcome=trial.outcome.kind,
                reason=judged[1] + (" (with the dependencies of its day)" if trial.dated else ""),
                seconds=trial.outcome.seconds,
                measure=metric.value(trial.outcome) if metric else None,
                reused=trial.origin != "run",
                log=trial.outcome.log,
                left=self._left.get(trial, (0, 0)),
            )
            for trial in self.evidence.trials
            if (judged := self.evidence.counted.get(trial))
        )

    def level(self, reason: str = "") -> Level:
        space, answer = self.space, self.answer
        return Level(
            kind=space.kind, name=space.name, status=answer.status, size=space.graph.size, reason=reason,
            candidates=tuple(space.names[node] for node in answer.nodes), samples=self.samples(),
        )  # fmt: skip
