"""Drives one search: asks it what to probe, runs that, and tells it what came out."""

from __future__ import annotations

import statistics
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from matrix_bisect.model.events import Event
from matrix_bisect.model.probe import FAILURES, Judgement, Outcome, Probe
from matrix_bisect.model.results import Level, Sample
from matrix_bisect.search.boundary import Answer, Problem, Search
from matrix_bisect.search.choice import Costs
from matrix_bisect.search.scan import scan_next
from matrix_bisect.spaces.space import Space
from matrix_bisect.store.history import Record
from matrix_bisect.support.errors import InfraError
from matrix_bisect.support.units import count

from .evidence import Chore, Evidence, Trial
from .judge import Judge
from .measure import Gauge
from .session import Pending, Session

_INFRA_IN_A_ROW = 3


@dataclass
class Quarry:
    """What is hunted and with how much effort. The searches of one descent share it."""

    judge: Judge
    gauge: Gauge | None = None
    deterministic: bool = False
    confidence: float = 0.99
    max_probes: float = 500
    spent: Counter[str] = field(default_factory=Counter)  # probes, by origin

    @property
    def probes_left(self) -> float:
        return self.max_probes - self.spent["run"] - self.spent["reused"]


class Hunt:
    def __init__(self, session: Session, quarry: Quarry, space: Space, *, title: str = "", scan: bool = False) -> None:
        self.session, self.quarry, self.space, self.scan = session, quarry, space, scan
        self.problem = Problem(space.graph, space.old, space.before, space.fix, quarry.deterministic, quarry.confidence)
        cap = space.probe(self.problem.bad).timeout
        self.evidence = Evidence(space, self.problem, quarry.judge, quarry.gauge, cap)
        self.step = session.step(space.kind, title)
        self.search = Search(self.problem, [])
        self.answer = self.search.best_so_far()
        self.running: dict[Pending, Chore] = {}
        self._left: dict[Trial, tuple[int, int]] = {}
        # Timed runs must have the machine to themselves, unless each has a device of its own.
        self.slots = 1 if quarry.gauge and not session.options.devices else session.executor.slots

    def run(self, stop: Callable[[Hunt], Answer | None] | None = None) -> Answer:
        """`stop` may end it early with an answer of its own."""
        nodes = (
            {name: node for node, name in enumerate(self.space.names)}
            if (earlier := self.session.replayed(self.step))
            else {}
        )
        for record in earlier:
            name, dated, _ = record.label.partition(" (as of ")
            if name in nodes:
                self._add(Chore(nodes[name], bool(dated)), record)
        try:
            while True:
                self._think()
                chores = self.evidence.chores
                answer = None if chores else (stop and stop(self)) or self._conclusion()
                chores = chores or (self._checks(answer) if answer else [])
                if answer and not chores:
                    self.answer = answer
                    self._settle()
                    return answer
                if self.session.out_of_time or not (self._launch(chores) or self.running):
                    return self.answer
                self._collect()
        finally:
            self.session.cancel(self.running)
            self.running.clear()

    def passes(self, times: int) -> bool:
        """For a space of one candidate: whether it is good this many times in a row."""
        while True:
            self.evidence.weigh()
            seen = [judgement for _, judgement in self.evidence.observations]
            if set(seen) - {"good"} or len(seen) >= times:
                return set(seen) == {"good"}
            if self.session.out_of_time or not (self.running or self._launch([Chore(0, full_cap=True)])):
                self.session.cancel(self.running)
                return False
            self._collect()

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

    def boundary(self) -> tuple[Probe, Probe] | None:
        """The probes on the good and on the bad side of the culprit."""
        if self.answer.status != "found" or self.answer.previous is None:
            return None
        old, new = (self._probe(n, self.evidence.uses_dated(n)) for n in (self.answer.previous, self.answer.nodes[0]))
        return (new, old) if self.space.fix else (old, new)

    def _settle(self) -> None:
        if self.answer.status in ("found", "range") and (outcome := self.outcome_at(self.failing_node())):
            self.quarry.judge.settle(outcome)
            if self.quarry.gauge:
                self.quarry.gauge.settled = True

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
        return scan_next(self.search, repeats=not self.quarry.deterministic)

    def _checks(self, answer: Answer) -> list[Chore]:
        """What must still be seen before this answer is given."""
        evidence, search = self.evidence, self.search
        if answer.status not in ("found", "range") or self.quarry.gauge:
            return []
        failing = self.failing_node(answer)
        assert failing is not None
        seen = [t for t, (judgement, _) in evidence.counted.items() if t.node == failing and judgement == "bad"]
        if all(map(evidence.is_cut_short, seen)):
            return [Chore(failing, evidence.uses_dated(failing), full_cap=True)]
        # Another failure that hides the boundary may itself have been a fluke.
        tried = Counter(trial.node for trial in evidence.trials)
        flukes = [
            t.node
            for t in evidence.counted
            if t.node in answer.nodes and t.node in search.untestable and t.outcome.kind in FAILURES
        ]
        again = [] if self.quarry.deterministic or len(flukes) > 3 else [node for node in flukes if tried[node] == 1]
        return [Chore(node) for node in again]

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

    def _launch(self, chores: list[Chore]) -> bool:
        evidence, waiting = self.evidence, not self._ends_known
        for pending, chore in self.running.items():
            if not chore.full_cap and chore.node != self.problem.good:
                pending.control.cap = evidence.short_cap
            if not (chores or waiting or self.scan or self.search.still_matters(chore.node)):
                pending.cancel()
        busy = [chore for pending, chore in self.running.items() if not pending.control.cancelled.is_set()]
        free = int(min(self.slots - len(busy), self.quarry.probes_left - len(busy)))
        if free <= 0:
            return False
        nodes = [chore.node for chore in busy]
        if chores:
            wanted = [chore for chore in dict.fromkeys(chores) if chore.node not in nodes]
        else:
            if self.scan and not waiting and (todo := self._to_scan()):
                chosen = [node for node in todo if node not in nodes]
            else:
                chosen = self.search.propose(free, nodes, self._costs())
            if waiting and (evidence.trials or self.scan):  # nothing can be judged before the ends are
                chosen = [node for node in chosen if node in (self.problem.good, self.problem.bad)]
                chosen = [self.problem.bad] if chosen and self._good_end_waits(nodes) else chosen
                chosen = [node for node in chosen if node not in nodes]
            wanted = [Chore(node, evidence.uses_dated(node)) for node in chosen]
        for chore in wanted[:free]:
            self.running[self._submit(chore)] = chore
        return bool(wanted)

    def _good_end_waits(self, running: list[int]) -> bool:
        """It has failed, and that cannot be judged until the bad end has shown what is hunted."""
        return not self.quarry.judge.ready and bool(self.evidence.outcomes(self.problem.good)) and not running

    def _probe(self, node: int, dated: bool) -> Probe:
        return (dated and self.space.dated(node)) or self.space.probe(node)

    def _submit(self, chore: Chore) -> Pending:
        evidence, label, probe = (self.evidence, self.space.names[chore.node], self._probe(chore.node, chore.dated))
        earlier = [trial for trial in evidence.trials if trial.node == chore.node]
        if chore.dated:
            label += f" (as of {(probe.recipe.wanted.as_of or '')[:10]})"
            if not any(trial.dated for trial in earlier):
                probe = replace(probe, known_points=tuple({trial.outcome.point.key for trial in earlier}))
        timed = self.quarry.gauge is not None
        return self.session.submit(
            probe,
            label,
            self.step,
            reuse="never" if timed else "freely" if self.quarry.deterministic and not earlier else "once",
            cap=None if chore.full_cap or chore.node == self.problem.good else evidence.short_cap,
            ahead=self._likely_next(chore.node) if self.slots == 1 and not timed else (),
        )

    def _likely_next(self, node: int) -> list[Probe]:
        if self.space.graph.size > 5000:
            return []
        problem, seen = self.problem, self.evidence.observations
        guesses: list[list[tuple[int, Judgement]]] = [[(node, "good")], [(node, "bad")]]
        if not self._ends_known:
            guesses = [[(problem.good, "good"), *([] if node == problem.good else guesses[1])]]
        nodes = [n for guess in guesses for n in Search(problem, [*seen, *guess]).propose(1, (), self._costs())]
        visited = {node, *(trial.node for trial in self.evidence.trials)}
        return [self._probe(n, self.evidence.all_dated) for n in dict.fromkeys(nodes) if n not in visited]

    def _collect(self) -> None:
        began = time.monotonic()
        done = self.session.wait(self.running)
        # Probes that start together end together, and the next round is best chosen knowing them all.
        patience = time.monotonic() + 0.2 * (time.monotonic() - began)
        while done and (rest := [p for p in self.running if p not in done]) and time.monotonic() < patience:
            done += self.session.wait(rest, patience - time.monotonic())
        for pending in done:
            self._add(self.running.pop(pending), pending.future.result())

    def _add(self, chore: Chore, record: Record) -> None:
        outcome, trials = record.outcome, self.evidence.trials
        if outcome.kind == "cancelled":
            return
        if outcome.kind in ("infra", "unavailable"):
            # One damaged file makes one candidate untestable. Anything more is the machine's fault.
            recent = [trial.outcome.kind for trial in trials[1 - _INFRA_IN_A_ROW :]]
            only_this = (
                "damaged" in outcome.reason or "404" in outcome.reason or (chore.dated and not self.evidence.all_dated)
            )
            if (
                not only_this
                or set(recent) == {"infra"}
                or (chore.node in (self.problem.good, self.problem.bad) and not chore.dated)
            ):
                raise InfraError(f"{record.label}: {outcome.reason}")
        trials.append(Trial(chore.node, outcome, chore.dated, record.origin))
        self.quarry.spent[record.origin] += not trials[-1].skipped
        for note in outcome.notes:
            self.session.note(note)

    def samples(self) -> tuple[Sample, ...]:
        gauge = self.quarry.gauge
        return tuple(
            Sample(
                candidate=self.space.names[trial.node],
                position=trial.node,
                judgement=judged[0],
                outcome=trial.outcome.kind,
                reason=judged[1] + (" (with the dependencies of its day)" if trial.dated else ""),
                seconds=trial.outcome.seconds,
                measure=gauge.value(trial.outcome) if gauge else None,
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
