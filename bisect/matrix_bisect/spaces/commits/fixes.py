"""Checks that a commit which made the command pass is the fix that the user asks about."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from matrix_bisect.hunt.driver import Hunt
from matrix_bisect.hunt.judges.base import Judged
from matrix_bisect.hunt.judges.failure import FailureJudge
from matrix_bisect.model.probe import FAILURES, Outcome
from matrix_bisect.model.project import CarriedTests
from matrix_bisect.search.boundary import Answer
from matrix_bisect.spaces.dependency_days import passes_in_its_day

from .history import Commits, short
from .hunts import bad_end_of, culprit_of, is_dated, look_at
from .rewrites import last_to_write


def added_the_test(hunt: Hunt) -> bool:
    """Return whether the commit that was found added the very test, which fails without it."""
    return any(tests.commit == culprit_of(hunt) and not tests.everywhere for tests in _carried_tests(hunt))


def only_met_todays_dependencies(hunt: Hunt) -> bool:
    """Return whether the commit before the fix passed in its own day, while the bad end failed even then."""
    previous, bad = hunt.boundary.previous, hunt.problem.bad
    if previous == bad:
        return False
    return passes_in_its_day(hunt, previous) is True and passes_in_its_day(hunt, bad) is False


def earlier_pass(commits: Commits, hunt: Hunt) -> str | None:
    """Return a commit that passes before the failure which the fix ended had begun, if there is one."""
    is_ancestor = commits.repository.is_ancestor
    old, new = bad_end_of(hunt), hunt.name_of(hunt.boundary.previous)
    if not is_ancestor(old, new):
        return None
    # A test seldom fails on the day that it is added.
    for added in (tests.commit for tests in _carried_tests(hunt)):
        if not added or added == old or not (is_ancestor(old, added) and is_ancestor(added, new)):
            continue
        if look_at(hunt, commits, added).judgement == "good":
            return added

    judge, before_the_fix = hunt.evidence.judge, hunt.outcome_at(hunt.boundary.previous)
    if not hunt.evidence.any_failure_is_bad or not isinstance(judge, FailureJudge) or judge.hunted(before_the_fix):
        return None
    for commit in _passes_before_failure(commits, hunt, before_the_fix):
        if look_at(hunt, commits, commit).judgement == "good":
            return commit
    return None


def later_break_that_it_mends(commits: Commits, hunt: Hunt, bad: str) -> str | None:
    """
    Return a break that came after the `bad` end, if the commit that was found only mends that one.

    Such a commit takes out lines that were written after the bad end. Its parent passes once those are undone.
    """
    repository, fix, previous = commits.repository, culprit_of(hunt), hunt.name_of(hunt.boundary.previous)
    if not isinstance(hunt.evidence.judge, FailureJudge) or not repository.is_ancestor(bad, previous):
        return None
    for broke in last_to_write(repository, fix, since=bad):
        # If that took back an earlier fix, the commit that was found is the fix which holds today.
        if last_to_write(repository, broke, since=bad, among=fix):
            continue
        seen = look_at(hunt, commits.without([broke]), previous, f"{previous} without {short(broke)}", decisive=True)
        if seen.judgement == "good":
            return broke
    return None


def _carried_tests(hunt: Hunt) -> tuple[CarriedTests, ...]:
    project = hunt.candidates.probe(hunt.boundary.previous).recipe.project
    return project.tests if project else ()


def _passes_before_failure(commits: Commits, hunt: Hunt, failed: Outcome) -> list[str]:
    """Search for where the failure before the fix began, and stop at the first commits that pass on the way."""
    judge = _BeforeFailure(targets=failed.signatures[:1], settled=True)
    settings = replace(hunt.settings, judge=judge, deterministic=True, is_users_command=False)
    in_one_manner = replace(commits, probe=partial(commits.probe_with, dated=is_dated(hunt)), dated=lambda _: None)
    candidates = in_one_manner.between(bad_end_of(hunt), hunt.name_of(hunt.boundary.previous), fix=True)
    search = Hunt(hunt.session, settings, candidates, title="Looking for an earlier fix", proves=False)

    def passing() -> list[str]:
        return [search.name_of(trial.node) for trial in search.evidence.trials if trial.outcome.kind == "pass"]

    search.run(lambda _: Answer("inconclusive") if passing() else None)
    return passing()


class _BeforeFailure(FailureJudge):
    """Takes its target failure, and a pass, for good. A search for a fix then finds where that failure began."""

    def judge(self, outcome: Outcome) -> Judged:
        if outcome.kind == "pass" or self.hunted(outcome):
            return Judged("good")
        if outcome.kind in FAILURES:
            return Judged("bad", outcome.reason)
        return Judged("untestable", outcome.reason)
