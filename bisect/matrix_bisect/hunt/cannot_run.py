"""Stops a search early where an end does not get as far as the failure, and says why."""

from __future__ import annotations

from matrix_bisect.config.project import Request
from matrix_bisect.envs.checkouts.named_tests import similar_ids
from matrix_bisect.envs.project.python import python_of_the_day
from matrix_bisect.model.probe import Outcome
from matrix_bisect.runners.obstacles import Obstacle, Stage, find_obstacle, remedy
from matrix_bisect.support.errors import did_you_mean

from .evidence import Evidence
from .judges.failure import FailureJudge


def obstacle_at(evidence: Evidence, node: int) -> Obstacle | None:
    """Return what stopped every run of a candidate, with today's dependencies or those of its day."""
    outcomes = [trial.outcome for trial in evidence.trials if trial.node == node and not trial.skipped]
    metric = evidence.metric
    if not outcomes or (metric and any(metric.value(outcome) is not None for outcome in outcomes)):
        return None
    obstacles = [find_obstacle(outcome) or _test_did_not_run(evidence.judge, outcome) for outcome in outcomes]
    return obstacles[0] if all(obstacles) else None


def _test_did_not_run(judge: FailureJudge, outcome: Outcome) -> Obstacle | None:
    """Return an obstacle where other tests ran, but not the one that --test names."""
    judgement, reason = judge.judge(outcome)
    if judge.test and outcome.tests and judgement == "untestable" and not judge.failures(outcome):
        return Obstacle(Stage.FIND_TEST, reason)
    return None


def blocked_end(evidence: Evidence, *, is_final: bool) -> int | None:
    """
    Return an end that cannot run, if that leaves nothing to learn. `is_final` says that the search has no answer.

    A bad end that fails to import while the good end runs is no obstacle: that is the failure to hunt.
    """
    problem, judge = evidence.problem, evidence.judge
    good, bad = problem.good, problem.bad
    tried = {trial.node for trial in evidence.trials}
    if judge.broken or not {good, bad} <= tried:
        return None
    at_good, at_bad = obstacle_at(evidence, good), obstacle_at(evidence, bad)
    awaited = {request.node for request in evidence.requests if request.dated}
    if at_good and good in awaited:
        return None
    if at_good and at_bad:
        return None if _is_the_failure(evidence, at_bad) else problem.new
    if at_bad:
        is_untestable = all(seen == "untestable" for node, seen in evidence.observations if node == bad)
        is_no_failure = at_bad.stage is not Stage.IMPORT or (problem.fix and at_bad.is_runner_crash and not judge.match)
        return bad if bad not in awaited and (is_no_failure or (is_final and is_untestable)) else None
    if not at_good or any(judgement == "good" for _, judgement in evidence.observations):
        return None
    # A candidate in between may pass, and then the good end is not needed. One try shows whether any can run.
    inner = tried - {good, bad}
    is_hopeless = bool(inner) and all(obstacle_at(evidence, node) for node in inner)
    return good if is_final or is_hopeless or evidence.metric else None


def _is_the_failure(evidence: Evidence, obstacle: Obstacle) -> bool:
    """Return whether an ImportError is what the user asks about: --match says so, or it names the searched package."""
    if obstacle.stage is not Stage.IMPORT:
        return False
    if evidence.judge.match:
        return bool(evidence.judge.match.search(obstacle.text))
    is_absent = obstacle.missing_module and "." not in obstacle.missing_module
    name = evidence.space.name.replace("-", "_")
    return evidence.space.kind == "version" and not is_absent and f"'{name}" in obstacle.text.lower()


def explain(evidence: Evidence, node: int, request: Request) -> str:
    """Return the cause and the likely remedy."""
    space, problem = evidence.space, evidence.problem
    obstacle = obstacle_at(evidence, node)
    assert obstacle
    other = problem.bad if node == problem.good else problem.good
    if obstacle == obstacle_at(evidence, other):
        subject = "Neither end can run"
    else:
        name = space.names[node]
        subject = f"The {'good' if node == problem.good else 'bad'} end"
        subject += " cannot run" if name.startswith("the ") else f", {name}, cannot run"
    dated = space.dated(node)
    moment = dated and dated.recipe.wanted.as_of
    advice = remedy(obstacle, python_of_the_day(moment) if moment else None)
    if obstacle.stage is Stage.FIND_TEST:
        for word, choices in similar_ids(space.probe(node).commands, request.cwd):
            advice = f"There is no {word}{did_you_mean(word, choices)}".removesuffix(".") + "."
    logs = [trial.outcome.log for trial in evidence.trials if trial.node == node and trial.outcome.log]
    log = f" Its log: {logs[0]}" if logs else ""
    return f"{subject}: {obstacle.text.rstrip('.')}. {advice.replace('?.', '?')}{log}"
