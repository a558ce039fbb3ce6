"""
Turns a search's trials into observations, and says which runs must come before any other.

Everything here is derived from the list of trials, so a resumed search is in just the state that it was.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import product

from matrix_bisect.model.probe import FAILURES, Judgement, Outcome
from matrix_bisect.runners.obstacles import Stage, find_obstacle
from matrix_bisect.search.boundary import Problem

from .candidates import Candidates
from .caps import ShortCaps
from .fallbacks import STEADY_PASSES, USUAL_RULES, FallbackRules, Fallbacks
from .judges.base import Judged
from .judges.failure import FailureJudge
from .replaced import passes_that_prove_nothing
from .settings import SearchSettings
from .trials import ProbeRequest, Trial

_RUNS_TO_LEARN = 3
_MOST_RUNS_TO_LEARN = 7
_PAIRS_TO_READ = 3


class Evidence:
    """The trials of one search, and what they show. Call `weigh` after `trials` has changed."""

    def __init__(self, candidates: Candidates, settings: SearchSettings, rules: FallbackRules = USUAL_RULES) -> None:
        self.candidates = candidates
        self.settings = settings
        self.judge = settings.judge
        self.rules = rules
        self.problem = Problem(
            candidates.graph,
            candidates.old,
            candidates.before,
            candidates.fix,
            settings.deterministic,
            settings.confidence,
        )
        self.trials: list[Trial] = []
        self._full_cap = candidates.probe(self.problem.bad).timeout
        self._judged: dict[Trial, Judged] = {}  # kept, as judging can mean reading a log
        self._judged_in_state: object = None

        # What `weigh` derives:
        self.caps = ShortCaps(self.trials, self.problem, self._full_cap)
        self.fallbacks = self._decide_on_fallbacks()
        self.counted: dict[Trial, Judged] = {}
        self.observations: list[tuple[int, Judgement]] = []
        self.requests: list[ProbeRequest] = []
        self.short_cap: float | None = None
        self.any_failure_is_bad = False  # a search for the place where the command starts to pass

    @property
    def has_a_pattern(self) -> bool:
        """Whether the user has said with --match what the failure is. Then even a failure to start may be it."""
        return isinstance(self.judge, FailureJudge) and self.judge.match is not None

    def weigh(self) -> None:
        """Derive everything anew from the trials."""
        self.caps = ShortCaps(self.trials, self.problem, self._full_cap)
        self.fallbacks = self._decide_on_fallbacks()
        self.requests = list(self.fallbacks.requests)
        self.counted = {}
        self.observations = [(node, "untestable") for node in self.candidates.unusable]
        if self.judge.takes_measurements:
            self._weigh_measurements()
        else:
            self._weigh_single_runs()

    def outcomes(self, node: int) -> list[Outcome]:
        """Return a node's outcomes, in the set-up that counts there."""
        return [trial.outcome for trial in self.fallbacks.trials_at(node)]

    def counted_at(self, node: int | None) -> list[Trial]:
        """Return the trials that count at a node, in the order in which they ended."""
        return [trial for trial in self.trials if trial.node == node and trial in self.counted]

    def judged_as(self, judgement: Judgement) -> list[Trial]:
        """Return the trials that count with this judgement."""
        return [trial for trial, judged in self.counted.items() if judged.judgement == judgement]

    def outcome_at(self, node: int | None) -> Outcome | None:
        """Return the outcome that stands for a node: its last bad one, good one, other failure, or else its last."""
        trials = self.counted_at(node)
        if not trials:
            return None
        bad = [trial for trial in trials if self.counted[trial].judgement == "bad"]
        good = [trial for trial in trials if self.counted[trial].judgement == "good"]
        failed = [trial for trial in trials if trial.failed]
        return (bad or good or failed or trials)[-1].outcome

    def request(self, node: int, *, full_cap: bool = False, clean: bool = False) -> ProbeRequest:
        """Return a request for a node, in the set-up that counts there."""
        return ProbeRequest(node, self.fallbacks.applies_at(node), full_cap, clean)

    def judgements(self, trials: Sequence[Trial]) -> list[Judgement]:
        """Judge some counted trials by themselves. Measurements may take several runs for one judgement."""
        if self.judge.takes_measurements:
            judged = self.judge.judge_together([trial.outcome for trial in trials])
        else:
            judged = [self.counted[trial] for trial in trials]
        return [one.judgement for one in judged]

    def judgement_of(self, trial: Trial) -> Judged:
        """Judge any trial, also one that a rescue has replaced, as the report still lists that."""
        if trial in self.counted:
            return self.counted[trial]
        says_nothing = trial.skipped or self.caps.is_cut_short(trial)
        if says_nothing or self.judge.takes_measurements or not self.judge.is_ready:
            return Judged("untestable")
        return self._judge_trial(trial)

    def judge_outcome(self, outcome: Outcome) -> Judged:
        """Judge any outcome as this search would."""
        obstacle = None
        if outcome.kind == "fail" and self.settings.is_users_command and not self.has_a_pattern:
            obstacle = find_obstacle(outcome)
        if obstacle and obstacle.stage is Stage.FIND_TEST:
            return Judged("untestable", obstacle.text)
        judged = self.judge.judge(outcome)
        if not self.any_failure_is_bad or outcome.kind not in FAILURES or judged.judgement == "bad":
            return judged
        # A broken environment would make the commit that mends it look like the fix.
        if obstacle and self.fallbacks.outside_obstacle(outcome):
            return Judged("untestable", obstacle.text)
        return Judged("bad", outcome.reason)

    def _decide_on_fallbacks(self) -> Fallbacks:
        return Fallbacks(self.candidates, self.problem, self.judge, self.trials, self.caps, self.rules)

    def _tried_nodes(self) -> list[int]:
        return list(dict.fromkeys(trial.node for trial in self.trials))

    def _needs_rescue(self, node: int, judged: Sequence[Judged]) -> bool:
        """Return whether a node has only been untestable, and its fallback is still to be tried."""
        if not judged or any(one.judgement != "untestable" for one in judged):
            return False
        return not self.fallbacks.applies_at(node) and self.fallbacks.can_rescue(node)

    # Where each run is judged by itself

    def _weigh_single_runs(self) -> None:
        good = self.outcomes(self.problem.good)
        bad = self.outcomes(self.problem.bad)
        ends = {"good": self.problem.good, "bad": self.problem.bad}
        between = [self.outcomes(node) for node in self._tried_nodes() if node not in ends.values()]
        self.judge.learn_between([outcomes[0] for outcomes in between if outcomes])
        self.judge.learn(good, bad)
        if end := self.judge.end_to_repeat(good, bad):
            self.requests = self.requests or [self.request(ends[end], full_cap=True)]
            return
        self.any_failure_is_bad = self._asks_for_a_pass(good, bad)
        self.short_cap = self.caps.cap
        if self.judge.is_ready and not self._is_hunting_a_hang():
            self.short_cap = None
        self._learn_rewordings()
        for node in self._tried_nodes():
            self._count(node)
        self._discount_passes()
        if self._bad_end_needs_repeating():
            self.requests.append(self.request(self.problem.bad))
        self._repeat_single_hangs()
        for trial in self.trials:
            if trial in self.counted:
                self.observations.append((trial.node, self.counted[trial].judgement))

    def _discount_passes(self) -> None:
        """Set aside the passes beside another flaky failure. They may yet count, if the hunted one proves steady."""
        discounted = passes_that_prove_nothing(self.counted, self.settings.confidence)
        self.counted.update(discounted)
        failing = {trial.node for trial in self.judged_as("bad")}
        may_be_steady = failing.isdisjoint(trial.node for trial in self.judged_as("good"))
        if discounted and may_be_steady:
            self.requests.append(self.request(min(failing)))

    def _learn_rewordings(self) -> None:
        """Tell the judge how the source differs in its words, where the hunted failure and another are nearest."""
        judge, find = self.judge, self.candidates.rewordings
        if not (find and isinstance(judge, FailureJudge) and judge.compares_signatures):
            return
        failing: dict[Judgement, set[int]] = defaultdict(set)
        for trial in self.trials:
            if trial.failed:
                failing[self._judge_trial(trial).judgement].add(trial.node)
        pairs = [sorted(pair) for pair in product(failing["bad"], failing["untestable"] - failing["bad"])]
        for older, newer in sorted(pairs, key=lambda pair: (pair[1] - pair[0], pair))[:_PAIRS_TO_READ]:
            judge.rewordings |= find(older, newer, judge.targets[0].message)

    def _asks_for_a_pass(self, good: Sequence[Outcome], bad: Sequence[Outcome]) -> bool:
        """
        Return whether the question is where the command starts to pass, whatever stopped it before.

        It is so where the user named tests, or where the older end does not even get as far as its own failure.
        """
        if not self.problem.fix or not self.settings.is_users_command:
            return False
        if self.has_a_pattern or self.judge.judges_builds:
            return False
        if not any(outcome.kind == "pass" for outcome in good):
            return False
        if self.settings.names_tests:
            return True
        return self.candidates.declare_their_environment and bool(bad) and find_obstacle(bad[0]) is not None

    def _is_hunting_a_hang(self) -> bool:
        """Return whether the hunted failure is a hang, or may still turn out to be one."""
        judge = self.judge
        if isinstance(judge, FailureJudge) and judge.targets and (judge.settled or not judge.match):
            return judge.targets[0].kind == "hang"
        at_bad_end = self.outcomes(self.problem.bad)
        hangs = [outcome for outcome in at_bad_end if outcome.kind == "hang"]
        return not at_bad_end or any(judge.judge(hang).judgement == "bad" for hang in hangs)

    def _judge_trial(self, trial: Trial) -> Judged:
        state = (self.judge.state, self.any_failure_is_bad)
        if state != self._judged_in_state:
            self._judged_in_state = state
            self._judged = {}
        if trial not in self._judged:
            self._judged[trial] = self.judge_outcome(trial.outcome)
        return self._judged[trial]

    def _count(self, node: int) -> None:
        """Count the trials at a node, or ask for the run that must replace them."""
        trials = self.fallbacks.trials_at(node)
        if not self.judge.is_ready and node != self.problem.bad:
            # Failures wait until it is known which one is hunted.
            trials = [trial for trial in trials if not trial.failed]
        judged = {trial: self._judge_trial(trial) for trial in trials if not self._is_doubtful_hang(trial)}
        if trials and not judged:
            self.requests.append(self.request(node, full_cap=True))
        elif self._needs_rescue(node, list(judged.values())):
            self.requests.append(ProbeRequest(node, fallback=True))
        else:
            self.counted.update(judged)

    def _is_doubtful_hang(self, trial: Trial) -> bool:
        """Return whether a trial hit a short cap and is not the hunted hang, the only one that is taken on trust."""
        if not self.caps.is_cut_short(trial):
            return False
        return self._judge_trial(trial).judgement != "bad" or not self._is_hunting_a_hang()

    def _bad_end_needs_repeating(self) -> bool:
        """
        Return whether the bad end must run again before any failure is set aside as another one.

        Its first run may have been a glitch, or its message may hold something that differs in every run.
        """
        if not (isinstance(self.judge, FailureJudge) and self.judge.compares_signatures):
            return False
        set_aside = [trial for trial in self.judged_as("untestable") if trial.failed]
        if not set_aside:
            return False
        agreeing = len(self.judged_as("bad"))
        runs = len(self.outcomes(self.problem.bad))
        if agreeing < 2 and runs < _RUNS_TO_LEARN:
            return True
        # The bad end has failed in two ways, and the other candidates keep showing the one that was set aside.
        failed_in_two_ways = any(trial.node == self.problem.bad for trial in set_aside)
        is_outvoted = len(set_aside) > agreeing + runs - 2
        return failed_in_two_ways and is_outvoted and runs < _MOST_RUNS_TO_LEARN

    def _repeat_single_hangs(self) -> None:
        """Run a candidate again that hit a short cap once, before many cheap runs of its neighbour are spent on it."""
        passes = Counter(trial.node for trial in self.judged_as("good"))
        steady = [node for node, times in passes.items() if times >= STEADY_PASSES]
        runs = Counter(trial.node for trial in self.trials)
        for trial in filter(self.caps.is_cut_short, self.counted):
            is_beside_a_steady_one = any(self.candidates.are_neighbours(trial.node, node) for node in steady)
            if runs[trial.node] == 1 and is_beside_a_steady_one:
                self.requests.append(ProbeRequest(trial.node, trial.fallback))

    # Where a side question is judged by a step that `hunt.measured` has found

    def _weigh_measurements(self) -> None:
        if self.requests:
            return
        for node in self._tried_nodes():
            self._count_measurements(node)

    def _count_measurements(self, node: int) -> None:
        trials = self.fallbacks.trials_at(node)
        judged = self.judge.judge_together([trial.outcome for trial in trials])
        if self._needs_rescue(node, judged):
            self.requests.append(ProbeRequest(node, fallback=True))
        elif judged:
            if self.problem.deterministic:
                judged = judged[-1:]  # all its runs are one observation
            self.observations += [(node, one.judgement) for one in judged]
            self.counted.update(dict.fromkeys(trials, judged[-1]))
        elif trials:
            self.requests.append(self.request(node))
