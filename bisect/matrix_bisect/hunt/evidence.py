"""
Turns a search's outcomes into observations, and says which must be run again in another way.

Everything here is derived from the list of trials, so a resumed search is in just the state that it was.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from matrix_bisect.model.probe import FAILURES, Judgement, Outcome, Shortcut
from matrix_bisect.runners.obstacles import Obstacle, Stage, find_obstacle
from matrix_bisect.search.boundary import Problem

from .candidates import Candidates
from .judges.failure import FailureJudge, Judged
from .judges.number import MetricJudge
from .settings import SearchSettings

_PASSES_BEFORE_RESCUE = 3
_RUNS_TO_LEARN = 3
_MOST_RUNS_TO_LEARN = 7


@dataclass(frozen=True, eq=False)
class Trial:
    node: int
    outcome: Outcome
    dated: bool = False  # with the dependencies of the candidate's own day
    origin: str = "run"

    @property
    def skipped(self) -> bool:
        """Its dated point was the same as its plain one, so there was nothing new to try."""
        return self.outcome.kind == "pass" and not self.outcome.ran

    @property
    def shortcuts(self) -> set[Shortcut]:
        stored: set[Shortcut] = {"stored-outcome"} if self.origin == "reused" else set()
        return stored.union(self.outcome.shortcuts)


@dataclass(frozen=True)
class ProbeRequest:
    node: int
    dated: bool = False
    full_cap: bool = False
    clean: bool = False  # with no shortcut


@dataclass
class Evidence:
    space: Candidates
    problem: Problem
    settings: SearchSettings
    cap: float
    trials: list[Trial] = field(default_factory=list)
    rescues: bool = True  # whether an untestable candidate is tried with the dependencies of its day
    always_dated: bool = False  # every candidate is, whatever the ends show
    # What `weigh` derives:
    counted: dict[Trial, Judged] = field(default_factory=dict)
    observations: list[tuple[int, Judgement]] = field(default_factory=list)
    requests: list[ProbeRequest] = field(default_factory=list)
    short_cap: float | None = None
    all_dated: bool = False
    dependencies_at_fault: bool = False
    _judged: dict[Trial, Judged] = field(default_factory=dict)
    _state: object = None

    def __post_init__(self) -> None:
        self.judge: FailureJudge = self.settings.judge
        self.metric = self.settings.metric
        self.until_all_pass = False  # a search for a fix in which any failure is bad

    def weigh(self) -> None:
        self._set_short_cap()
        self._stall = self._lone_stall()
        self._by_node: dict[tuple[int, bool], list[Trial]] = defaultdict(list)
        for trial in self.trials:
            if not self.is_cut_short(trial) or self._hang_stands(trial):
                self._by_node[trial.node, trial.dated].append(trial)
        self.requests, self.counted = [], {}
        self._settle_ends()
        good, bad = (self.outcomes(end) for end in (self.problem.good, self.problem.bad))
        if self.metric:
            self._measure(self.metric, good, bad)
            return
        self.judge.learn(good, bad)
        self.until_all_pass = self._asks_for_a_pass(good, bad)
        if self.judge.ready and not self._hunting_a_hang():
            self.short_cap = None
        for node in dict.fromkeys(trial.node for trial in self.trials):
            self._count(node)
        self._repeat_bad_end()
        self._repeat_single_hangs()
        self.observations = [(node, "untestable") for node in self.space.unusable]
        self.observations += [(trial.node, self.counted[trial][0]) for trial in self.trials if trial in self.counted]

    def _asks_for_a_pass(self, good: Sequence[Outcome], bad: Sequence[Outcome]) -> bool:
        """
        Return whether the question is where the command starts to pass, whatever stopped it before. It is so where
        the user named tests, or where the older end does not even get as far as its own failure.
        """
        if not (self.space.fix and self.settings.is_users_command) or self.judge.match or self.judge.broken:
            return False
        if not any(outcome.kind == "pass" for outcome in good):
            return False
        return self.settings.names_tests or bool(bad and self.space.kind == "commit" and find_obstacle(bad[0]))

    def _lone_stall(self) -> Trial | None:
        """Return the only run that hit a short cap at a candidate which passes. The machine was busy then."""
        passing = {trial.node for trial in self.trials if trial.outcome.kind == "pass" and trial.outcome.ran}
        hangs = [trial for trial in self.trials if trial.node in passing and trial.outcome.kind == "hang"]
        return hangs[0] if len(hangs) == 1 and self.is_cut_short(hangs[0]) else None

    def judgements(self, trials: Sequence[Trial]) -> list[Judgement]:
        """Judge some trials by themselves. Measurements may take several runs for one judgement."""
        if self.metric:
            return [seen for seen, _ in self.metric.observations([trial.outcome for trial in trials])[0]]
        return [self.counted[trial][0] for trial in trials]

    def _repeat_bad_end(self) -> None:
        """
        Run the bad end again before any failure is set aside as another one. Its first run may have been a
        glitch, or its message may hold something that differs in every run.
        """
        judge, bad = self.judge, self.problem.bad
        if judge.match or judge.any_failure or not judge.targets:
            return
        judged = [(trial, judgement) for trial, (judgement, _) in self.counted.items()]
        others = [t for t, judgement in judged if judgement == "untestable" and t.outcome.kind in FAILURES]
        agreeing = [t for t, judgement in judged if judgement == "bad"]
        runs = len(self.outcomes(bad))
        is_unknown = bool(others) and len(agreeing) < 2 and runs < _RUNS_TO_LEARN
        # The bad end has failed in two ways, and the other candidates keep showing the one that was set aside.
        is_contested = any(trial.node == bad for trial in others) and len(others) > len(agreeing) + runs - 2
        if is_unknown or (is_contested and runs < _MOST_RUNS_TO_LEARN):
            self.requests.append(ProbeRequest(bad, self.uses_dated(bad)))

    def _repeat_single_hangs(self) -> None:
        """Run a candidate again that hit a short cap once, before many cheap runs of its neighbour are spent on it."""
        parents = self.problem.graph.parents
        passes = Counter(trial.node for trial, (judgement, _) in self.counted.items() if judgement == "good")
        steady = [node for node, times in passes.items() if times >= _PASSES_BEFORE_RESCUE]
        runs = Counter(trial.node for trial in self.trials)
        for trial in filter(self.is_cut_short, self.counted):
            if runs[trial.node] == 1 and any(n in parents[trial.node] or trial.node in parents[n] for n in steady):
                self.requests.append(ProbeRequest(trial.node, trial.dated))

    def _set_short_cap(self) -> None:
        """Room for four times the slowest run that ended by itself."""
        ended = [t for t in self.trials if t.outcome.ran and t.outcome.returncode is not None]
        self._room = 4 * max((trial.outcome.seconds for trial in ended), default=0.0) + 1.0
        passed = any(trial.node == self.problem.good and trial.outcome.kind == "pass" for trial in ended)
        self.short_cap = self._room if passed and self._room < self.cap / 1.5 and not self.metric else None

    def is_cut_short(self, trial: Trial) -> bool:
        return trial.outcome.ran and trial.outcome.returncode is None and trial.outcome.cap < self.cap

    def _hang_stands(self, trial: Trial) -> bool:
        """Not once a run has needed nearly as long and ended, nor for a first run, which is slow anyway."""
        if trial is self._stall:
            return False
        return trial.outcome.cap >= self._room / 2 and not (trial.outcome.cold and trial.node == self.problem.bad)

    def _hunting_a_hang(self) -> bool:
        bad_end = self.outcomes(self.problem.bad)
        if self.judge.targets and (self.judge.settled or not self.judge.match):
            return self.judge.targets[0].kind == "hang"
        return not bad_end or any(o.kind == "hang" and self.judge.judge(o)[0] == "bad" for o in bad_end)

    def _trials(self, node: int, dated: bool) -> list[Trial]:
        return [trial for trial in self._by_node.get((node, dated), ()) if not trial.skipped]

    def _can_rescue(self, node: int) -> bool:
        if not self.rescues and node not in (self.problem.good, self.problem.bad):
            return False
        tried = any(t.node == node and t.dated and not self.is_cut_short(t) for t in self.trials)
        return not tried and bool(self.space.dated(node))

    def uses_dated(self, node: int) -> bool:
        dated = self._by_node.get((node, True), ())
        if any(trial.skipped for trial in dated) or (not self.space.dated(node) if self.all_dated else not dated):
            return False
        if not (self.rescues or self.all_dated or node in (self.problem.good, self.problem.bad)):
            return False
        # A rescue that fails as well is no better than what it was meant to replace.
        return (
            self.all_dated
            or (node != self.problem.bad and any(t.outcome.ran for t in dated))
            or self._rescued_bad(node)
        )

    def _rescued_bad(self, node: int) -> bool:
        return node == self.problem.bad and not any(trial.outcome.ran for trial in self._trials(node, False))

    def outcomes(self, node: int) -> list[Outcome]:
        return [trial.outcome for trial in self._trials(node, self.uses_dated(node))]

    def _settle_ends(self) -> None:
        """
        An end that does not behave as claimed is tried with the dependencies of its day. If that mends it,
        today's dependencies cannot be trusted anywhere, and every candidate is tried in that way.
        """
        good, bad = self.problem.good, self.problem.bad
        self.all_dated, self.dependencies_at_fault = self.always_dated, False
        if self.always_dated:
            return

        def kinds(node: int, dated: bool) -> list[str]:
            return [trial.outcome.kind for trial in self._trials(node, dated)]

        today, then = kinds(good, False), kinds(good, True)
        if today and "pass" not in today and not self._good_enough(good):
            if self._can_rescue(good):
                self.requests.append(ProbeRequest(good, dated=True))
            elif "pass" in then:
                passes_then = set(kinds(bad, True)) == {"pass"} and len(kinds(bad, True)) >= self._patience
                self.dependencies_at_fault = passes_then and bool(set(kinds(bad, False)) & set(FAILURES))
                stopped = [self._outside_obstacle(trial.outcome) for trial in self._trials(bad, False)]
                if self.space.kind == "commit" and any(found and found.is_runner_crash for found in stopped):
                    self.dependencies_at_fault = False  # an old pytest on a new Python is not the user's failure
                self.all_dated = not self.dependencies_at_fault
                if passes_then and not any(trial.node == bad and not trial.dated for trial in self.trials):
                    self.requests.append(ProbeRequest(bad, full_cap=True))
        elif (
            self.space.fix
            and (stopped := [self._outside_obstacle(t.outcome) for t in self._trials(bad, False)])
            and all(stopped)
        ):
            self._rescue_old_end(is_runner_crash=any(obstacle and obstacle.is_runner_crash for obstacle in stopped))
        elif not self.metric and set(kinds(bad, False)) == {"pass"} and len(kinds(bad, False)) >= self._patience:
            if self._can_rescue(bad):
                self.requests.append(ProbeRequest(bad, dated=True))
            failures = [trial.outcome for trial in self._trials(bad, True) if trial.outcome.kind in FAILURES]
            if self.space.kind == "commit":  # older tools that do not run here say nothing about the failure
                failures = [outcome for outcome in failures if not find_obstacle(outcome)]
            self.all_dated = bool(failures)

    def _outside_obstacle(self, outcome: Outcome) -> Obstacle | None:
        """Return what stopped a commit of the user's project, if that is its environment's fault."""
        project = self.space.probe(self.problem.bad).recipe.project
        obstacle = find_obstacle(outcome) if outcome.kind == "fail" else None
        folder = Path(project.path, project.folder) if project else None
        return obstacle if obstacle and obstacle.is_outside(folder) else None

    def _rescue_old_end(self, *, is_runner_crash: bool) -> None:
        """
        Give the older end of a search for a fix the dependencies of its day, as today's stop it early.
        If it passes with those, a missing module was its failure. A crash of pytest itself never is.
        """
        bad = self.problem.bad
        if self.space.kind != "commit" or self.judge.match:
            return
        if self._can_rescue(bad):
            self.requests.append(ProbeRequest(bad, dated=True))
        rescued = [trial.outcome for trial in self._trials(bad, True) if not find_obstacle(trial.outcome)]
        self.all_dated = any(is_runner_crash or outcome.kind in FAILURES for outcome in rescued)

    @property
    def _patience(self) -> int:
        return 1 if self.problem.deterministic else _PASSES_BEFORE_RESCUE

    def _good_enough(self, node: int) -> bool:
        """The command failed at the good end, but not in the way that matters."""
        outcomes = [trial.outcome for trial in self._trials(node, False)]
        if self.metric:
            return any(self.metric.value(outcome) is not None for outcome in outcomes)
        if not self.judge.settled:
            self.judge.learn(outcomes, [trial.outcome for trial in self._trials(self.problem.bad, False)])
        return any(self.judge.judge(outcome)[0] == "good" for outcome in outcomes)

    def _judgement(self, trial: Trial) -> Judged:
        if self._state != (self.judge.state, self.until_all_pass):
            self._state, self._judged = (self.judge.state, self.until_all_pass), {}
        if trial not in self._judged:
            self._judged[trial] = self.judge_outcome(trial.outcome)
        return self._judged[trial]

    def judge_outcome(self, outcome: Outcome) -> Judged:
        """Judge any outcome as this search would."""
        is_open = outcome.kind == "fail" and self.settings.is_users_command and not self.judge.match
        obstacle = find_obstacle(outcome) if is_open else None
        if obstacle and obstacle.stage is Stage.FIND_TEST:
            return "untestable", obstacle.text
        judged = self.judge.judge(outcome)
        if not (self.until_all_pass and outcome.kind in FAILURES and judged[0] != "bad"):
            return judged
        # A broken environment would make the commit that mends it look like the fix.
        if obstacle and self._outside_obstacle(outcome):
            return "untestable", obstacle.text
        return "bad", outcome.reason

    def judgement_of(self, trial: Trial) -> Judged:
        """Also for a trial that a rescue has replaced, which the report still lists."""
        if trial in self.counted:
            return self.counted[trial]
        replaced = not (self.metric or trial.skipped or self.is_cut_short(trial)) and self.judge.ready
        return self._judgement(trial) if replaced else ("untestable", "")

    def _count(self, node: int) -> None:
        dated = self.uses_dated(node)
        trials = self._trials(node, dated)
        if not self.judge.ready:  # failures wait until it is known which one is hunted
            trials = [trial for trial in trials if trial.outcome.kind not in FAILURES or node == self.problem.bad]
        judged = {trial: self._judgement(trial) for trial in trials}
        # Only the hunted hang may be taken on trust from a short cap.
        doubtful = [t for t in trials if self.is_cut_short(t) and (judged[t][0] != "bad" or not self._hunting_a_hang())]
        judged = {trial: verdict for trial, verdict in judged.items() if trial not in doubtful}
        if doubtful and not judged:
            self.requests.append(ProbeRequest(node, dated, full_cap=True))
        elif (
            judged and not dated and all(seen == "untestable" for seen, _ in judged.values()) and self._can_rescue(node)
        ):
            self.requests.append(ProbeRequest(node, dated=True))
        else:
            self.counted.update(judged)

    def _measure(self, metric: MetricJudge, good: Sequence[Outcome], bad: Sequence[Outcome]) -> None:
        ends = {self.problem.good: good, self.problem.bad: bad}
        wanting = [end for end, outcomes in ends.items() if metric.needs_more(outcomes)]
        self.observations = [(node, "untestable") for node in self.space.unusable]
        if wanting or self.requests:  # in turns, so that a drift in the machine's speed hits both
            self.requests += [
                ProbeRequest(end, self.uses_dated(end)) for end in sorted(wanting, key=lambda end: len(ends[end]))[:1]
            ]
            return
        metric.calibrate(good, bad)
        for node in dict.fromkeys(trial.node for trial in self.trials):
            dated = self.uses_dated(node)
            trials = self._trials(node, dated)
            judged, unsure = metric.observations([trial.outcome for trial in trials])
            if judged and not dated and all(seen == "untestable" for seen, _ in judged) and self._can_rescue(node):
                self.requests.append(ProbeRequest(node, dated=True))
                continue
            self.requests += [ProbeRequest(node, dated)] if unsure else []
            # At an end, all the runs that set the threshold are one observation where one is proof.
            judged = judged[-1:] if self.problem.deterministic else judged
            self.observations += [(node, seen) for seen, _ in judged]
            self.counted.update(dict.fromkeys(trials, judged[-1]) if judged else {})
