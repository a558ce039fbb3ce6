"""Stops a search early where an end does not get as far as the failure, and says why."""

from __future__ import annotations

from pathlib import Path

from matrix_bisect.envs.checkouts.named_tests import similar_ids
from matrix_bisect.model.probe import Outcome
from matrix_bisect.runners.obstacles import Obstacle, Stage, find_obstacle, remedy
from matrix_bisect.support.errors import did_you_mean

from .compiling import Compiling
from .evidence import Evidence
from .judges.base import Judge
from .judges.failure import FailureJudge


def blocked_end(evidence: Evidence, *, is_final: bool) -> int | None:
    """
    Return an end that cannot run, if that leaves nothing to learn. `is_final` says that the search has no answer.

    A bad end that fails to import while the good end runs is no obstacle: that is the failure to hunt.
    """
    problem = evidence.problem
    tried = {trial.node for trial in evidence.trials}
    if evidence.judge.judges_builds or not {problem.good, problem.bad} <= tried:
        return None
    at_good_end = _obstacle_at(evidence, problem.good)
    at_bad_end = _obstacle_at(evidence, problem.bad)
    if at_good_end and _awaits_rescue(evidence, problem.good):
        return None
    if at_good_end and at_bad_end:
        return None if _is_the_failure(evidence, at_bad_end) else problem.new
    if at_bad_end and _bad_end_is_hopeless(evidence, at_bad_end, is_final=is_final):
        return problem.bad
    if at_good_end and _good_end_is_hopeless(evidence, tried, is_final=is_final):
        return problem.good
    return None


def explain(evidence: Evidence, end: int, cwd: Path) -> str:
    """Return why an end cannot run, and the likely remedy."""
    obstacle = _obstacle_at(evidence, end)
    assert obstacle
    text = f"{_subject(evidence, end, obstacle)}: {obstacle.text.rstrip('.')}. {_advice(evidence, end, obstacle, cwd)}"
    logs = [trial.outcome.log for trial in evidence.trials if trial.node == end and trial.outcome.log]
    if logs:
        text += f" Its log: {logs[0]}"
    return text


def _obstacle_at(evidence: Evidence, node: int) -> Obstacle | None:
    """Return what stopped every run of a candidate, in the usual set-up and in its fallback."""
    judge = evidence.judge
    outcomes = [trial.outcome for trial in evidence.trials if trial.node == node and not trial.skipped]
    if not outcomes or any(judge.value(outcome) is not None for outcome in outcomes):
        return None
    obstacles = [find_obstacle(outcome) or _test_did_not_run(judge, outcome) for outcome in outcomes]
    return obstacles[0] if all(obstacles) else None


def _test_did_not_run(judge: Judge, outcome: Outcome) -> Obstacle | None:
    """Return an obstacle where other tests ran, but not the one that --test names."""
    if not (isinstance(judge, FailureJudge) and judge.test and outcome.tests):
        return None
    judged = judge.judge(outcome)
    if judged.judgement == "untestable" and not judge.failures(outcome):
        return Obstacle(Stage.FIND_TEST, judged.reason)
    return None


def _awaits_rescue(evidence: Evidence, end: int) -> bool:
    return any(request.node == end and request.fallback for request in evidence.requests)


def _bad_end_is_hopeless(evidence: Evidence, obstacle: Obstacle, *, is_final: bool) -> bool:
    problem = evidence.problem
    if _awaits_rescue(evidence, problem.bad):
        return False
    if obstacle.stage is not Stage.IMPORT:
        return True
    if problem.fix and obstacle.is_runner_crash and not evidence.has_a_pattern:
        return True
    judgements = [judgement for node, judgement in evidence.observations if node == problem.bad]
    return is_final and all(judgement == "untestable" for judgement in judgements)


def _good_end_is_hopeless(evidence: Evidence, tried: set[int], *, is_final: bool) -> bool:
    if any(judgement == "good" for _, judgement in evidence.observations):
        return False
    if is_final or evidence.judge.takes_measurements:
        return True
    # A candidate in between may pass, and then the good end is not needed. One try shows whether any can run.
    between = tried - {evidence.problem.good, evidence.problem.bad}
    return bool(between) and all(_obstacle_at(evidence, node) for node in between)


def _is_the_failure(evidence: Evidence, obstacle: Obstacle) -> bool:
    """Return whether an ImportError is what the user asks about: --match says so, or it names what is searched."""
    judge, module = evidence.judge, evidence.candidates.module
    if obstacle.stage is not Stage.IMPORT:
        return False
    if isinstance(judge, FailureJudge) and judge.match:
        return bool(judge.match.search(obstacle.text))
    a_whole_package_is_missing = obstacle.missing_module and "." not in obstacle.missing_module
    return bool(module) and not a_whole_package_is_missing and f"'{module}" in obstacle.text.lower()


def _subject(evidence: Evidence, end: int, obstacle: Obstacle) -> str:
    problem, candidates = evidence.problem, evidence.candidates
    which, other_end = ("good", problem.bad) if end == problem.good else ("bad", problem.good)
    if obstacle == _obstacle_at(evidence, other_end):
        return "Neither end can run"
    if end in candidates.nameless:
        return f"The {which} end cannot run"
    return f"The {which} end, {candidates.names[end]}, cannot run"


def _advice(evidence: Evidence, end: int, obstacle: Obstacle, cwd: Path) -> str:
    candidates = evidence.candidates
    is_unbuildable = any(outcome.kind == "unbuildable" for outcome in evidence.outcomes(end))
    if is_unbuildable and (nearest := Compiling(evidence).nearest_wheel(end)) is not None:
        option = "--good" if end == evidence.problem.good else "--bad"
        return f"It has no wheel, but a commit near it has: try {option} {candidates.names[nearest]}."
    better_python = candidates.fallback.python(end) if candidates.fallback else None
    advice = remedy(obstacle, better_python)
    if obstacle.stage is Stage.FIND_TEST:
        for word, choices in similar_ids(candidates.probe(end).commands, cwd):
            advice = f"There is no {word}{did_you_mean(word, choices)}"
    return advice if advice.endswith((".", "?")) else f"{advice}."
