"""Searches commits, and then asks whether the culprit is the whole story."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from matrix_bisect.hunt.checks import Seen, fails_like, new_failures, still_stands
from matrix_bisect.hunt.descent import Space
from matrix_bisect.hunt.driver import Hunt
from matrix_bisect.hunt.judges.failure import FailureJudge
from matrix_bisect.hunt.progress import Progress
from matrix_bisect.model.pins import pins_at
from matrix_bisect.spaces.dependency_days import pins_then_and_now, settle_dependencies
from matrix_bisect.spaces.pins import space as pin_space  # the module, as the two lead to each other

from .breaks import Breaks
from .causes import PassesAgain, follow_causes
from .fixes import added_the_test, earlier_pass, later_break_that_it_mends, only_met_todays_dependencies
from .history import Commits, short
from .hunts import CommitHunts, bad_end_of, culprit_of, is_dated, look_at
from .masks import Unmasked, search_past_masks
from .past_ranges import cause_after_range, fork_that_is_fixed, mended_on_another_branch, pass_after_range
from .rewrites import rewrites_of
from .verdict import conclude_causes


@dataclass(frozen=True)
class CommitSpace:
    """The commits between a good one and a bad one."""

    commits: Commits
    good: str
    bad: str
    fix: bool | None = None  # says which end is the older, where the history cannot
    other_causes: Sequence[str] = ()  # of other failures; they are undone together with this search's culprit

    @property
    def subject(self) -> str:
        """Words for it in a message."""
        return f"the commits of {self.commits.name}"

    def search(self, progress: Progress) -> Iterator[Space]:
        """Find the commit at which the result changes, and every other that the bad end still suffers from."""
        hunts = CommitHunts(progress, self.commits)
        hunt = hunts.between_ends(self.good, self.bad, fix=self.fix)
        if self.commits.paths:
            progress.session.note(
                f"a commit with no change under {', '.join(self.commits.paths)} was taken to behave like its parent, "
                "and was not run; a cause elsewhere would be missed or misplaced"
            )
        if progress.settings.by_hand:
            hunts.conclude(hunt)
        elif unmasked := search_past_masks(hunts, hunt):
            yield from self._conclude_unmasked(hunts, unmasked)
        elif dependencies := _guilty_dependencies(progress, hunt):
            yield dependencies
        elif hunt.answer.status == "range":
            yield from self._conclude_range(hunts, hunt)
        else:
            yield from self._conclude(hunts, hunt, hunt)

    def _conclude_range(self, hunts: CommitHunts, hunt: Hunt) -> Iterator[Space]:
        """Give a range as the answer, unless what it hides does not explain the bad end."""
        progress, bad = hunts.progress, bad_end_of(hunt)
        if fork := fork_that_is_fixed(hunt):
            progress.session.note(f"it passes at {short(fork)} already, and breaks again on one branch")
            yield replace(self, good=fork, bad=bad, fix=True)
        elif mended := mended_on_another_branch(hunts, hunt):
            yield self._after_mended_break(hunts, mended.broke, mended.passes, bad)
        elif later := pass_after_range(self.commits, hunt):
            progress.session.note(
                f"it broke at a commit that could not be pinned down, but {short(later)} passes again"
            )
            yield replace(self, good=later, bad=bad, fix=None)
        elif beyond := cause_after_range(hunts, hunt):
            found, commits = beyond
            yield from self._conclude_break(hunts.among(commits), found, hunt)
            first, last = hunt.name_of(hunt.answer.nodes[0]), hunt.name_of(hunt.answer.nodes[-1])
            progress.explain(
                f"It first broke at one of the commits from {short(first)} to {short(last)}, "
                "but the bad end no longer has that break."
            )
        else:
            hunts.conclude(hunt)

    def _conclude(self, hunts: CommitHunts, hunt: Hunt, whole: Hunt) -> Iterator[Space]:
        """End the level with what `hunt` has found. `whole` is the first search, which had the two real ends."""
        if not hunt.is_found or hunt.scan:
            hunts.conclude(hunt)
        elif hunt.candidates.fix:
            yield from self._conclude_fix(hunts, hunt, whole)
        else:
            yield from self._conclude_break(hunts, hunt, whole)

    def _conclude_fix(self, hunts: CommitHunts, hunt: Hunt, whole: Hunt) -> Iterator[Space]:
        """Name a fix, unless it only mended something that came up after the real fix."""
        progress, old = hunts.progress, bad_end_of(whole)
        if not _is_no_glitch(hunt):
            yield from self._conclude(hunts, hunt, whole)
        elif added_the_test(hunt):
            hunts.conclude(hunt)
        elif only_met_todays_dependencies(hunt):
            progress.session.note(f"{short(culprit_of(hunt))} only made it run with today's dependencies")
            progress.judge_by(progress.settings.judge.afresh())  # what today's dependencies caused is not hunted
            again = hunts.forwards(old, hunt.name_of(hunt.boundary.previous), fix=True, dated=True)
            if dependencies := _guilty_dependencies(progress, again):
                yield dependencies
            else:
                hunts.conclude(again)
        elif earlier := earlier_pass(hunts.commits, hunt):
            progress.session.note(f"it passes at {short(earlier)} already, and breaks in another way later")
            yield replace(self, commits=hunts.commits, good=earlier, bad=old, fix=True)
        elif broke := later_break_that_it_mends(hunts.commits, hunt, old):
            commits = hunts.commits.without([broke])
            yield replace(self, commits=commits, good=hunt.name_of(hunt.boundary.previous), bad=old, fix=True)
            progress.explain(
                f"{short(broke)} broke it in the same way until {short(culprit_of(hunt))} mended that, "
                "so it was undone throughout the search."
            )
        else:
            hunts.conclude(hunt)

    def _conclude_break(self, hunts: CommitHunts, hunt: Hunt, whole: Hunt) -> Iterator[Space]:
        """Name each break that the bad end still has, and go on to other tests that fail there."""
        good, bad = whole.name_of(whole.problem.good), bad_end_of(whole)
        progress, judge = hunts.progress, hunt.evidence.judge
        if judge.takes_measurements or judge.judges_builds:
            hunts.conclude(hunt)
            return
        breaks = Breaks(hunts, hunt, bad, self.other_causes)
        at_bad_end = follow_causes(breaks)
        if isinstance(at_bad_end, PassesAgain):
            yield self._after_mended_break(hunts, culprit_of(hunt), at_bad_end.commit, bad)
            return
        if at_bad_end.judgement != "good" and breaks.rest_on_later_failures and not _holds_on_both_sides(hunt):
            yield from self._conclude(hunts, hunt, whole)
            return
        still_fails = conclude_causes(breaks, at_bad_end)

        test = _other_failing_test(progress, whole, at_bad_end)
        if test and still_fails:
            known = len(progress.culprits)
            with progress.another_cause(FailureJudge(test=test)):
                yield CommitSpace(hunts.commits, good, bad, None, breaks.undone)
            if len(progress.culprits) > known:
                progress.take_back([still_fails])

    def _after_mended_break(self, hunts: CommitHunts, broke: str, passes: str, bad: str) -> CommitSpace:
        """Return the commits after one that passes again. Branches that forked before the fix still have the break."""
        commits, note = hunts.commits, hunts.progress.session.note
        note(f"{short(broke)} broke it in the same way, but {short(passes)} passes again")
        if commits.has_branches_beside(passes, bad):
            rewrites = list(rewrites_of(commits.repository, broke, passes))
            mending = rewrites[-1] if rewrites else passes
            note(f"on branches that lack {short(mending)}, the search undid {short(broke)}")
            commits = commits.without_by_force([broke], mended_by={broke: mending})
        return replace(self, commits=commits, good=passes, bad=bad, fix=None)

    def _conclude_unmasked(self, hunts: CommitHunts, unmasked: Unmasked) -> Iterator[Space]:
        """Name the culprit that other failures hid. Name the first of those too, if the bad end still has it."""
        progress, mask = hunts.progress, unmasked.masks[0]
        known = len(progress.culprits)
        yield from self._conclude(hunts.among(unmasked.commits), unmasked.hunt, mask)
        hiding = short(*map(culprit_of, unmasked.masks))
        progress.explain(f"Another failure hid it, so {hiding} was undone throughout that search.")

        culprits = [one.value for one in progress.culprits[known:] if one.kind == "commit" and one.value]
        if not culprits or not progress.follows_other_failures or mask.candidates.fix:
            return
        bad, node = bad_end_of(mask), mask.answer.nodes[0]
        with_masks = replace(self.commits, spared=unmasked.commits.spared)
        seen = look_at(mask, with_masks.without(culprits), bad, f"{bad} without {short(*culprits)}")
        if fails_like(seen.outcome, mask.outcome_at(node)):
            parent = next(other for other in mask.candidates.graph.parents[node] if mask.search.passes[other])
            with progress.another_cause(FailureJudge()):
                hunt = hunts.forwards(mask.name_of(parent), culprit_of(mask), dated=is_dated(mask))
                if hunt.is_found:  # it may have been mended since, like any other break
                    yield from replace(self, other_causes=culprits)._conclude_break(hunts, hunt, mask)


def _is_no_glitch(hunt: Hunt) -> bool:
    """Return whether a boundary that will not be undone has shown its failure twice. If not, the search goes on."""
    failing = hunt.boundary.bad
    was_seen_twice = hunt.search.fails[failing] > 1 or failing == hunt.problem.bad  # the user has seen the end fail
    return was_seen_twice or not isinstance(hunt.evidence.judge, FailureJudge) or still_stands(hunt, "bad")


def _holds_on_both_sides(hunt: Hunt) -> bool:
    """Run a boundary again that undoing has not confirmed. A glitch, or a change outside, would explain that too."""
    return still_stands(hunt, "bad") and still_stands(hunt, "good")


def _guilty_dependencies(progress: Progress, hunt: Hunt) -> Space | None:
    """Return the pins to search, if the failure turns out to be the dependencies' doing."""
    if hunt.evidence.fallbacks.explain_the_failure:
        why = "both ends fail with today's dependencies and pass with those of their own day"
        template = hunt.candidates.probe(hunt.problem.bad)
        good, bad = pins_then_and_now(hunt)
    elif settle_dependencies(progress, hunt):
        why = "the failure follows the date of the dependencies, and not the commit"
        template = hunt.probe_at(hunt.boundary.good)
        good = pins_at(hunt.outcome_at(hunt.boundary.good).point)
        bad = pins_at(hunt.outcome_at(hunt.boundary.bad).point)
    else:
        return None
    progress.session.note(f"{why}, so the dependencies were searched")
    return pin_space.PinSpace(template, good, bad)


def _other_failing_test(progress: Progress, hunt: Hunt, undone: Seen) -> str | None:
    """
    Return a test that passed at the good end, and fails at the bad end with or without the culprit.

    Any other failure may only come of undoing a commit that later ones build on, so it is not followed.
    """
    at_good_end = hunt.evidence.outcome_at(hunt.problem.good)
    at_bad_end = hunt.evidence.outcome_at(hunt.problem.bad)
    if not (progress.follows_other_failures and at_good_end and at_bad_end) or undone.judgement == "bad":
        return None
    passed = {test.id for test in at_good_end.tests if test.outcome == "pass"}
    failing = {failure.test for failure in at_bad_end.signatures}
    judges = [earlier.evidence.judge for earlier in progress.record.hunts]
    hunted = {judge.hunted_test for judge in judges if isinstance(judge, FailureJudge)}
    for failure in new_failures(undone.outcome, at_good_end):
        if failure.test in passed and failure.test in failing and failure.test not in hunted:
            return failure.test
    return None
