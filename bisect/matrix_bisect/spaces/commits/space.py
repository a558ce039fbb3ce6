"""Searches commits, and then asks whether the culprit is the whole story."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from matrix_bisect.hunt.checks import Seen, look, middle_of_widest_gap, new_failures
from matrix_bisect.hunt.driver import Hunt
from matrix_bisect.hunt.judges.failure import FailureJudge, Judged
from matrix_bisect.hunt.progress import MOST_CAUSES, Progress
from matrix_bisect.model.events import Event
from matrix_bisect.model.pins import Pins, pins_at
from matrix_bisect.model.probe import FAILURES, Outcome, Probe
from matrix_bisect.model.results import Check, Culprit
from matrix_bisect.search.boundary import Answer
from matrix_bisect.spaces.dependency_days import passes_in_its_day, settle_dependencies
from matrix_bisect.support.units import count

from .history import Commits


@dataclass
class CommitSearch:
    progress: Progress
    commits: Commits
    search_pins: Callable[[Probe, Pins, Pins], None]  # for a failure that turns out to be the dependencies'
    other_causes: tuple[str, ...] = ()  # found before, and undone together with this search's culprit

    def run(self, good: str, bad: str, fix: bool | None = None) -> None:
        """`fix` says which end is the older, where the history cannot."""
        hunt = self._hunt_between(good, bad, fix)
        if self.commits.paths:
            self.progress.session.note(
                f"a commit with no change under {', '.join(self.commits.paths)} was taken to behave like its parent, "
                "and was not run; a cause elsewhere would be missed or misplaced"
            )
        if self._blame_dependencies(hunt):
            return
        if hunt.answer.status == "range" and not hunt.scan and self._see_past_other_failures(hunt):
            return
        if hunt.answer.status != "found" or hunt.scan:
            self._blame(hunt)
        elif hunt.space.fix:
            self._conclude_fix(hunt)
        else:
            self._conclude_break(hunt)

    # The search itself

    def _hunt_between(self, good: str, bad: str, fix: bool | None) -> Hunt:
        commits, session = self.commits, self.progress.session
        base = commits.fork(good, bad)
        fix = base == bad or (base != good and bool(fix))
        old, new = (bad, good) if fix else (good, bad)
        hunt = self._hunt(commits, base, new, fix, old if base != old else None)
        if base != old:
            # The ends have diverged, so the search began at their fork. Both must still be what they claim.
            if hunt.answer.status == ("not-reproduced" if fix else "good-end-fails"):
                hunt = self._hunt(commits, base, old, not fix)
                if hunt.answer.status in ("found", "range"):
                    where = f"the change is on the branch of {old[:10]}"
                    session.note(f"the ends fork at {base[:10]}, which is like {new[:10]}: {where}")
            elif (end := self._check_end(old, new, fix)).answer.status in ("good-end-fails", "not-reproduced"):
                hunt = end
        forked_after_it = any(node in hunt.space.before and hunt.search.as_new[node] for node in hunt.answer.nodes)
        if hunt.answer.status == "range" and forked_after_it and not commits.first_parent:
            session.note("a merged branch began where the failure was already present, so only merges were searched")
            hunt = self._hunt(replace(commits, first_parent=True), base, new, fix)
        return hunt

    def _hunt(
        self, commits: Commits, old: str, new: str, fix: bool, also_before: str | None = None, *, dated: bool = False
    ) -> Hunt:
        space = commits.space(old, new, fix=fix, also_before=also_before)
        size = count(space.graph.size - len(space.before) - 1, "commit")
        title = f"Searching {size} of {commits.name} for the {'fix' if fix else 'culprit'}"
        hunt = self.progress.start(space, title, scan=self.progress.session.options.scan and not self.progress.culprits)
        hunt.evidence.always_dated = dated
        hunt.run()
        return hunt

    def _check_end(self, old: str, new: str, fix: bool) -> Hunt:
        def seen(hunt: Hunt) -> Answer | None:
            agrees = hunt.search.as_old[0] or 0 in hunt.search.untestable
            return Answer("no-culprit") if agrees else None

        hunt = self.progress.start(self.commits.pair(old, new, fix=fix))
        hunt.checks_ends = False
        hunt.run(seen)
        return hunt

    def _blame_dependencies(self, hunt: Hunt) -> bool:
        """Search the dependencies if they are the cause, and return whether they were."""
        if hunt.evidence.dependencies_at_fault:
            at_bad_end = {t.dated: t.outcome for t in hunt.evidence.trials if t.node == hunt.problem.bad}
            why = "both ends fail with today's dependencies and pass with those of their own day"
            template, good, bad = hunt.space.probe(hunt.problem.bad), at_bad_end[True], at_bad_end[False]
        elif settle_dependencies(self.progress, hunt):
            nodes, sides = [hunt.answer.previous, hunt.answer.nodes[0]], hunt.boundary()
            passing, failing = (hunt.outcome_at(node) for node in (nodes[::-1] if hunt.space.fix else nodes))
            assert sides and passing and failing
            why = "the failure follows the date of the dependencies, and not the commit"
            template, good, bad = sides[0], passing, failing
        else:
            return False
        self.progress.session.note(f"{why}, so the dependencies were searched")
        self.search_pins(template, pins_at(good.point), pins_at(bad.point))
        return True

    def _blame(self, hunt: Hunt) -> None:
        if not self.progress.close(hunt):
            return
        node, previous = hunt.answer.nodes[0], hunt.answer.previous
        assert previous is not None
        commit, commits = hunt.space.names[node], self.commits
        self.progress.blame(
            Culprit(
                kind="commit",
                name=commits.name,
                value=commit,
                previous=commits.parent(commit, hunt.space.names[previous]),
                detail=commits.repository.describe(commit),
                moves=hunt.moved_between(previous, node),
            )
        )

    # A fix

    def _conclude_fix(self, hunt: Hunt) -> None:
        names, previous = hunt.space.names, hunt.answer.previous
        assert previous is not None
        old = names[hunt.problem.bad]
        source = hunt.space.probe(previous).recipe.project
        if source and any(tests.commit == _culprit(hunt) and not tests.everywhere for tests in source.tests):
            self._blame(hunt)  # it added the test, which fails without it
        elif self._only_met_todays_dependencies(hunt):
            self.progress.session.note(f"{names[hunt.answer.nodes[0]][:10]} only made it run with today's dependencies")
            # The failure that today's dependencies caused is not the one to hunt.
            hunt.settings.judge = replace(hunt.settings.judge, targets=[], settled=False)
            again = self._hunt(self.commits, old, names[previous], True, dated=True)
            if not self._blame_dependencies(again):
                self._blame(again)
        elif earlier := self._earlier_pass(hunt):
            self.progress.session.note(f"it passes at {earlier[:10]} already, and breaks in another way later")
            self.run(earlier, old, True)
        else:
            self._blame(hunt)

    def _only_met_todays_dependencies(self, hunt: Hunt) -> bool:
        """Return whether the commit before the fix passed in its own day, while the bad end failed even then."""
        previous = hunt.answer.previous
        if previous is None or previous == hunt.problem.bad:
            return False
        return passes_in_its_day(hunt, previous) is True and passes_in_its_day(hunt, hunt.problem.bad) is False

    def _earlier_pass(self, hunt: Hunt) -> str | None:
        """Return a commit that passes before the failure which the fix ended had begun, if there is one."""
        previous = hunt.answer.previous
        assert previous is not None
        old, new = hunt.space.names[hunt.problem.bad], hunt.space.names[previous]
        repository, source = self.commits.repository, hunt.space.probe(previous).recipe.project
        if not repository.is_ancestor(old, new):
            return None
        # A test seldom fails on the day that it is added.
        for added in [tests.commit for tests in source.tests] if source else []:
            is_inside = added and added != old and repository.is_ancestor(old, added)
            if added and is_inside and repository.is_ancestor(added, new) and self._passes(hunt, added):
                return added
        last = hunt.outcome_at(previous)
        if not hunt.evidence.until_all_pass or not last or hunt.settings.judge.hunted(last):
            return None
        judge = _BeforeFailure(targets=last.signatures[:1], settled=True)
        settings = replace(hunt.settings, judge=judge, deterministic=True, is_users_command=False)
        same_manner = replace(self.commits, probe=partial(self._probe, hunt, self.commits), dated=lambda commit: None)
        space = same_manner.space(old, new, fix=True)
        search = Hunt(hunt.session, settings, space, title="Looking for an earlier fix", proves=False)

        def passing() -> list[str]:
            return [space.names[trial.node] for trial in search.evidence.trials if trial.outcome.kind == "pass"]

        search.run(lambda _: Answer("inconclusive") if passing() else None)
        return next((commit for commit in passing() if self._passes(hunt, commit)), None)

    def _passes(self, hunt: Hunt, commit: str, commits: Commits | None = None) -> bool:
        return look(hunt, self._probe(hunt, commits or self.commits, commit), commit).judgement == "good"

    # A break

    def _conclude_break(self, hunt: Hunt) -> None:
        """Undo the culprit at the bad end, and go on for as long as the same failure remains."""
        bad = hunt.space.names[hunt.problem.bad]
        if hunt.settings.metric or hunt.settings.judge.broken:
            self._blame(hunt)
            return
        # A change that was taken back and landed again is undone by reverting either, so this comes first.
        if self._start_again_after_a_fix(hunt, self._rewrite_of(hunt)):
            return
        causes = [hunt]
        undone = self._undo(causes, bad)
        while undone.judgement == "bad" and len(causes) < MOST_CAUSES and _culprit(causes[-1]) != bad:
            more = self._next_cause(causes, bad)
            if more is None or more.answer.previous is None:
                break
            # Undoing a commit that was since made good brings its failure back, and that is nobody's fault.
            if self._start_again_after_a_fix(hunt, [more.space.names[more.answer.previous], _culprit(more)]):
                return
            causes.append(more)
            undone = self._undo(causes, bad)
        gap = middle_of_widest_gap(hunt)
        if not undone.outcome.ran and gap is not None and self._start_again_after_a_fix(hunt, [hunt.space.names[gap]]):
            return
        for cause in causes[:-1]:
            others = [other for other in causes if other is not cause]
            if (without_it := self._undo(others, bad)).judgement == "good":
                causes, undone = others, without_it
        for number, cause in enumerate(causes):
            self.progress.cause += bool(number)
            self._blame(cause)
        self._report_undo(causes, undone, hunt)
        self._hunt_other_failures(hunt, causes, undone)

    def _see_past_other_failures(self, hunt: Hunt) -> bool:
        """
        Where a commit that broke the command in another way hides the boundary, undo that commit and search again.
        Return whether this found the culprit.
        """
        if hunt.space.fix or hunt.settings.metric:
            return False
        bad, masks, without = hunt.space.names[hunt.problem.bad], list[Hunt](), self.commits
        latest = hunt
        while latest.answer.status == "range" and len(masks) < MOST_CAUSES and _begins_with_a_failure(latest):
            masks.append(latest)
            without = self.commits.without(list(map(_culprit, masks)))
            label = f"{bad} without {_listed(list(map(_culprit, masks)))}"
            if look(hunt, self._probe(hunt, without, bad), label).judgement != "bad":
                return False
            latest = self._hunt(without, _culprit(latest), bad, False, dated=hunt.evidence.all_dated)
        if latest.answer.status != "found":
            return False
        known = len(self.progress.culprits)
        replace(self, commits=without)._conclude_break(latest)
        undone = _listed(list(map(_culprit, masks)))
        self.progress.reasons.append(f"Another failure hid it, so {undone} was undone throughout that search.")
        culprits = [culprit.value or "" for culprit in self.progress.culprits[known:]]
        if culprits and self.progress.follows_other_failures:
            self._blame_if_still_there(masks[0], culprits, bad)
        return True

    def _blame_if_still_there(self, mask: Hunt, culprits: Sequence[str], bad: str) -> None:
        """Name the commit that hid the boundary too, if the bad end shows its failure once the culprits are undone."""
        node, without = mask.answer.nodes[0], self.commits.without(culprits)
        seen = look(mask, self._probe(mask, without, bad), f"{bad} without {_listed(culprits)}")
        if seen.outcome.kind in FAILURES and not new_failures(seen.outcome, mask.outcome_at(node)):
            parent = next(other for other in mask.space.graph.parents[node] if mask.search.passes[other])
            with self.progress.another_cause(FailureJudge()):
                search = self._hunt(
                    self.commits, mask.space.names[parent], _culprit(mask), False, dated=mask.evidence.all_dated
                )
                self._blame(search)

    def _next_cause(self, causes: Sequence[Hunt], bad: str) -> Hunt | None:
        """Search after the last cause, with all of them undone. A break that was mended since is passed over."""
        first, without = causes[0], self.commits.without(list(map(_culprit, causes)))
        start = _culprit(causes[-1])
        while start != bad:
            more = self._hunt(without, start, bad, False, dated=first.evidence.all_dated)
            if more.answer.status != "found":
                return None
            mended = [commit for commit in self._rewrite_of(more) if self._passes(more, commit, without)]
            if not mended:
                return more
            start = mended[0]
        return None

    def _rewrite_of(self, hunt: Hunt) -> list[str]:
        """Return the commit that rewrote the culprit's lines, which may have mended it, unless it was tried."""
        rewrite = self.commits.first_to_rewrite(_culprit(hunt), hunt.space.names[hunt.problem.bad])
        tried = {hunt.space.names[node] for node in hunt.search.tested}
        return [rewrite] if rewrite and rewrite not in tried else []

    def _with_other_causes(self, causes: Sequence[Hunt]) -> list[str]:
        return list(dict.fromkeys([*self.other_causes, *map(_culprit, causes)]))

    def _undo(self, causes: Sequence[Hunt], bad: str) -> Seen:
        hunt, culprits = causes[0], self._with_other_causes(causes)
        parents = hunt.space.graph.parents[hunt.problem.bad]
        if culprits == [bad] and parents[0] == hunt.answer.previous and (parent := hunt.outcome_at(parents[0])):
            return Seen("good", parent)  # the bad end without its last commit has run already
        hunt.session.emit(Event("step", f"Undoing {_listed(culprits)} at the bad end"))
        probe = self._probe(hunt, self.commits.without(culprits), bad)
        return look(hunt, probe, f"{bad} without {_listed(culprits)}")

    @staticmethod
    def _probe(hunt: Hunt, commits: Commits, commit: str) -> Probe:
        return (hunt.evidence.all_dated and commits.dated(commit)) or commits.probe(commit)

    def _start_again_after_a_fix(self, hunt: Hunt, later: Sequence[str]) -> bool:
        """Search again from a commit after the culprit that passes. Return whether there was one."""
        culprit, repository = _culprit(hunt), self.commits.repository
        for commit in (commit for commit in later if repository.is_ancestor(culprit, commit)):
            if self._passes(hunt, commit):
                self.progress.session.note(f"{culprit[:10]} broke it in the same way, but {commit[:10]} passes again")
                self.run(commit, hunt.space.names[hunt.problem.bad])
                return True
        return False

    def _report_undo(self, causes: Sequence[Hunt], undone: Seen, hunt: Hunt) -> None:
        culprits = _listed(self._with_other_causes(causes))
        remaining = new_failures(undone.outcome, hunt.outcome_at(hunt.problem.good))
        if not undone.outcome.ran:
            text = f"commit {culprits} could not be undone at the bad end, so a later commit may have the same fault"
        elif undone.judgement == "bad":
            text = f"with {culprits} undone, the bad end still fails in the same way, so there is another cause"
        elif remaining:
            text = f"with {culprits} undone, the bad end still fails, in another way: {undone.outcome.reason}"
        elif undone.judgement == "good":
            text = f"with {culprits} undone, the bad end was good"
        else:
            text = f"with {culprits} undone, the bad end could not be judged: {undone.outcome.reason}"
        bad = hunt.space.names[hunt.problem.bad]
        self.progress.checks.append(Check(kind="undone", candidate=bad, judgement=undone.judgement, text=text))
        if undone.judgement != "good" or remaining:
            self.progress.reasons.append(f"{text[0].upper()}{text[1:]}.")

    def _hunt_other_failures(self, hunt: Hunt, causes: Sequence[Hunt], undone: Seen) -> None:
        """
        Go on to a test that fails at the bad end with or without the culprit. Any other failure may only come of
        undoing a commit that later ones build on, so it is reported and not followed.
        """
        progress, at_bad_end = self.progress, hunt.outcome_at(hunt.problem.bad)
        if not progress.follows_other_failures or not at_bad_end or undone.judgement == "bad":
            return
        failing = {found.test for found in at_bad_end.signatures} - progress.hunted_tests
        remaining = new_failures(undone.outcome, hunt.outcome_at(hunt.problem.good))
        at_good_end = hunt.outcome_at(hunt.problem.good)
        passed = {test.id for test in (at_good_end.tests if at_good_end else ()) if test.outcome == "pass"}
        test = next((found.test for found in remaining if found.test in failing & passed), None)
        if not test:
            return
        known, still_fails = len(progress.culprits), progress.reasons[-1]
        with progress.another_cause(FailureJudge(test=test)):
            search = replace(self, other_causes=tuple(self._with_other_causes(causes)))
            search.run(hunt.space.names[hunt.problem.good], hunt.space.names[hunt.problem.bad])
        if len(progress.culprits) > known:
            progress.reasons.remove(still_fails)


class _BeforeFailure(FailureJudge):
    """Takes its target failure, and a pass, for good. A search with it finds where that failure began."""

    def judge(self, outcome: Outcome) -> Judged:
        if outcome.kind == "pass" or self.hunted(outcome):
            return "good", ""
        return ("bad" if outcome.kind in FAILURES else "untestable"), outcome.reason


def _begins_with_a_failure(hunt: Hunt) -> bool:
    """Return whether the first commit of a range ran and failed, right after one that passed."""
    node = hunt.answer.nodes[0]
    outcome, parents = hunt.outcome_at(node), hunt.space.graph.parents[node]
    is_first = node not in hunt.space.before and any(hunt.search.passes[parent] for parent in parents)
    return is_first and node in hunt.search.untestable and outcome is not None and outcome.kind in FAILURES


def _culprit(hunt: Hunt) -> str:
    return hunt.space.names[hunt.answer.nodes[0]]


def _listed(commits: Sequence[str]) -> str:
    return " and ".join(commit[:10] for commit in commits)
