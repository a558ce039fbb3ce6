"""
Finds every commit whose break the bad end still has.

A search finds one commit at which the failure begins. That is not yet the answer, for two reasons:

- A later commit may break it in the same way. So the breaks found so far are undone at the bad end, and while the
  failure remains, the search goes on with them undone.
- The break may have been mended since. So the commit that rewrote its lines is run with all other breaks undone,
  as those would hide a fix. If it passes, the break is nobody's concern today. A break that no longer reverts
  may have been mended in another of its places, so the first rewrite of each of those is run too.
  Or it was mended and made again, which `relanding.py` is about.

A break is undone exactly where that is possible. Otherwise it is undone but for files that have no part in it, and as a
last resort by force: together with the later changes to its lines.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from matrix_bisect.hunt.checks import Seen, middle_of_widest_gap, new_failures, passes_like_a_probe
from matrix_bisect.hunt.driver import Hunt
from matrix_bisect.hunt.explanations import as_sentence
from matrix_bisect.hunt.progress import MOST_CAUSES
from matrix_bisect.model.events import Event
from matrix_bisect.model.probe import FAILURES, Judgement
from matrix_bisect.model.results import Check
from matrix_bisect.support.units import count

from .history import Commits, short
from .hunts import CommitHunts, culprit_of, is_dated, look_at
from .masks import search_past_masks
from .relanding import Relanding, possible_relandings
from .rewrites import MOST_REWRITES, first_to_rewrite, rewrites_of
from .sparing import sparing_harmless_files

_MOST_BREAKS = 2 * MOST_CAUSES  # with those that were mended


@dataclass(frozen=True)
class PassesAgain:
    """A commit after the first break that passes as it stands. The search must start again from there."""

    commit: str


@dataclass
class _Break:
    """A commit at which the failure begins, once all earlier breaks are undone."""

    hunt: Hunt
    commit: str
    rewrite: str | None  # the first later commit that changes its lines
    later_rewrites: list[str] | None = None  # of its other lines, once they have been looked for
    mended_by: str | None = None
    was_split: bool = False  # whether it was tried to undo only a part of it
    was_forced: bool = False  # whether it was tried to undo it by force
    relandings: Sequence[Relanding] | None = None  # those that could not be ruled out, once they have been tried

    @property
    def rewrites(self) -> list[str]:
        """All known rewrites, oldest first."""
        return [self.rewrite, *(self.later_rewrites or ())] if self.rewrite else []


@dataclass(frozen=True)
class _Run:
    """What a commit showed with some others undone."""

    commit: str
    undone: tuple[str, ...]
    seen: Seen


class Causes:
    """The breaks that the commit `bad` suffers from, starting from the one that a search has found."""

    def __init__(self, hunts: CommitHunts, first: Hunt, bad: str, of_other_failures: Sequence[str] = ()) -> None:
        self._hunts = hunts
        self._commits = hunts.commits
        self._repository = hunts.commits.repository
        self._first = first
        self._bad = bad
        self._of_other_failures = of_other_failures
        self._breaks: list[_Break] = []
        self._seen: dict[tuple[str, tuple[str, ...]], Seen] = {}  # by commit, and what was undone there
        self._has_a_hidden_break = False  # one is known to exist, and could not be found
        self._range_of_hidden_break: Hunt | None = None
        self._remember_failures(first)
        self._from_search = set(self._seen)
        self._add(first)

    @property
    def _name_of_bad_end(self) -> str:
        """Words for the commit `bad`. Inside a release or a bump, it is not the end that the user gave."""
        progress = self._hunts.progress
        if progress.bump_followed or any(culprit.kind == "version" for culprit in progress.culprits):
            return f"{self._commits.name} commit {short(self._bad)}"
        return "the bad end"

    @property
    def undone(self) -> list[str]:
        """The commits that are undone at the bad end."""
        return self._to_undo_at_bad_end(self._open)

    @property
    def rest_on_later_failures(self) -> bool:
        """Whether what is known goes beyond the first search, by failures that were seen after it."""
        return any(seen.outcome.kind in FAILURES for key, seen in self._seen.items() if key not in self._from_search)

    def follow(self) -> Seen | PassesAgain:
        """Look for more breaks, and for fixes. Return what the bad end does with all that are left undone."""
        while True:
            if passing := self._look_for_fixes():
                return PassesAgain(passing)
            at_bad_end = self._undo_at_bad_end(self._open)
            if not at_bad_end.outcome.ran and self._try_another_way():
                continue
            if at_bad_end.outcome.ran and at_bad_end.judgement != "bad" and self._look_for_relandings(at_bad_end):
                continue
            stretch = self._stretch_with_another_break(at_bad_end)
            if stretch is None:
                break
            more = self._search(*stretch)
            if more is None:
                self._has_a_hidden_break = True
                break
            # Undoing a commit that was made good elsewhere brings its failure back, and that is nobody's fault.
            if passing := self._first_to_pass([more.name_of(more.boundary.previous), culprit_of(more)]):
                return PassesAgain(passing)
            self._add(more)

        if not at_bad_end.outcome.ran:
            gap = middle_of_widest_gap(self._first)
            if gap is not None and passes_like_a_probe(self._first, gap):
                return PassesAgain(self._first.name_of(gap))
        return self._drop_needless_breaks(at_bad_end)

    def conclude(self, at_bad_end: Seen) -> str | None:
        """Record the culprits, and what undoing them showed. Return the sentence which says that this is not all."""
        progress = self._hunts.progress
        named = self._certain_breaks(at_bad_end)
        doubts = [self._doubt_about(one) for one in self._open if one not in named]
        if not named and self._range_of_hidden_break:
            progress.conclude(self._range_of_hidden_break)
            for doubt in doubts:
                progress.explain(doubt)
            return None
        if not named:
            self._first.withdraw_answer(" ".join(doubts) or "Each break that was found has been mended since.")
            progress.conclude(self._first)
            return None
        self._hunts.conclude(named[0].hunt)
        for other in named[1:]:
            with progress.another_cause():
                self._hunts.conclude(other.hunt)
        for doubt in doubts:
            progress.explain(doubt)

        text, is_all = self._describe_undoing(at_bad_end)
        check = Check(kind="undone", candidate=self._bad, judgement=at_bad_end.judgement, text=text)
        progress.add_check(check)
        if is_all:
            return None
        progress.explain(as_sentence(text), about=check)
        return as_sentence(text)

    # What is known

    @property
    def _open(self) -> list[_Break]:
        """The breaks that are not known to be mended, oldest first."""
        return [one for one in self._breaks if not one.mended_by]

    @property
    def _mended_by(self) -> dict[str, str]:
        return {one.commit: one.mended_by for one in self._breaks if one.mended_by}

    def _remember_failures(self, hunt: Hunt) -> None:
        """Keep what the first search saw, so that no commit is run twice."""
        steady = hunt.search.fails.keys() - hunt.search.passes.keys()
        for node in steady | {hunt.problem.bad}:
            self._seen[hunt.name_of(node), ()] = Seen("bad", hunt.outcome_at(node))

    def _add(self, hunt: Hunt) -> None:
        """Add the break that a search has found."""
        commit = culprit_of(hunt)
        position = sum(not self._repository.is_ancestor(commit, one.commit) for one in self._breaks)
        self._breaks.insert(position, _Break(hunt, commit, first_to_rewrite(self._repository, commit, self._bad)))

    def _undone_at(self, commit: str, breaks: Sequence[_Break]) -> tuple[str, ...]:
        return self._commits.open_at(commit, [one.commit for one in breaks], self._mended_by)

    def _look(self, commit: str, undone: Sequence[str], hunt: Hunt | None = None) -> Seen:
        """Run a commit with some others undone, unless that was done before."""
        key = (commit, tuple(undone))
        if key not in self._seen:
            label = f"{commit} without {short(*undone)}" if undone else commit
            self._seen[key] = look_at(hunt or self._first, self._commits.without(undone), commit, label)
        return self._seen[key]

    def _first_to_pass(self, commits: Sequence[str]) -> str | None:
        """Return the first of these commits that comes after the first break, and passes as it stands."""
        for commit in commits:
            is_later = self._repository.is_ancestor(culprit_of(self._first), commit)
            if is_later and self._look(commit, ()).judgement == "good":
                return commit
        return None

    # Fixes

    def _look_for_fixes(self) -> str | None:
        """Mark each break that was mended. Return a commit that passes with nothing undone, if one was met."""
        for one in self._open:
            for rewrite in one.rewrites:
                run = self._runs_after(rewrite, one)[-1]
                if run.seen.judgement == "good" and not run.undone:
                    return run.commit
                if run.seen.judgement == "good":
                    one.mended_by = rewrite
                    return self._look_for_fixes()  # it may have hidden the fix of an earlier break
        return None

    def _find_later_rewrites(self) -> bool:
        """Look up the rewrites that follow the first of each open break. Return whether any is new."""
        unexamined = [one for one in self._open if one.later_rewrites is None]
        for one in unexamined:
            rewrites = rewrites_of(self._repository, one.commit, self._bad, self._commits.spared.get(one.commit, ()))
            one.later_rewrites = list(islice(rewrites, 1, MOST_REWRITES))
        return any(one.later_rewrites for one in unexamined)

    def _look_for_relandings(self, without_all: Seen) -> bool:
        """Mark a break as mended if a later commit has made it again. Return whether one was."""
        for one in self._open:
            if one.rewrite is None or one.relandings is not None:
                continue
            one.relandings = []
            for relanding in possible_relandings(self._commits, one.commit, self._bad):
                judgement = self._before_relanding(one, relanding, without_all)
                if judgement == "good":
                    one.mended_by = relanding.mended
                    return True
                if judgement == "untestable":
                    one.relandings = [*one.relandings, relanding]
        return False

    def _before_relanding(self, one: _Break, relanding: Relanding, without_all: Seen) -> Judgement:
        """Judge a break's lines as they were before a commit that may have made it again."""
        if relanding.can_be_undone:
            others = self._to_undo_at_bad_end([other for other in self._open if other is not one])
            undone = [*others, relanding.broke_again]
            commits = self._commits.forcing(relanding.broke_again).without(undone)
            seen = look_at(one.hunt, commits, self._bad, f"{self._bad} without {short(*undone)}", decisive=True)
            gets_as_far = seen.outcome.kind in FAILURES and not new_failures(seen.outcome, without_all.outcome)
            if seen.judgement != "untestable":
                return seen.judgement
            if gets_as_far:
                return "good"
        return self._runs_after(relanding.mended, one)[-1].seen.judgement

    def _runs_after(self, rewrite: str, one: _Break) -> list[_Run]:
        """Run the commits from a break's rewrite on, with all other breaks undone, until one can be judged."""
        others = [other for other in self._breaks if other is not one]
        runs = []
        for commit in self._commits_from(rewrite):
            undone = self._undone_at(commit, others)
            runs.append(_Run(commit, undone, self._look(commit, undone, one.hunt)))
            if runs[-1].seen.judgement != "untestable":
                break
        return runs

    def _commits_from(self, rewrite: str) -> Iterator[str]:
        """Yield a commit that rewrote a break. For the case that it cannot be tested, yield later ones too."""
        yield rewrite
        next_rewrite = first_to_rewrite(self._repository, rewrite, self._bad)
        if next_rewrite:
            yield self._repository.commit(f"{next_rewrite}^")
            return
        later = self._repository.run("rev-list", "--reverse", "--ancestry-path", f"{rewrite}..{self._bad}").split()
        distance = 1
        while distance < len(later):
            yield later[distance - 1]
            distance *= 2
        yield self._bad

    # More breaks

    def _to_undo_at_bad_end(self, breaks: Sequence[_Break]) -> list[str]:
        return list(dict.fromkeys([*self._of_other_failures, *(one.commit for one in breaks)]))

    def _undo_at_bad_end(self, breaks: Sequence[_Break]) -> Seen:
        undone, first = self._to_undo_at_bad_end(breaks), self._first
        first_parent = first.candidates.graph.parents[first.problem.bad][0]
        if undone == [self._bad] and first_parent == first.boundary.previous:
            return Seen("good", first.outcome_at(first_parent))  # the bad end without its last commit has run already
        if (self._bad, tuple(undone)) not in self._seen:
            first.session.emit(Event("step", f"Undoing {short(*undone)} at {self._name_of_bad_end}"))
        return self._look(self._bad, undone)

    def _undo_all_but(self, one: _Break) -> Seen:
        return self._undo_at_bad_end([other for other in self._open if other is not one])

    def _try_another_way(self) -> bool:
        """Take the next step for breaks that cannot be undone at the bad end. Return whether there was one."""
        return self._spare_harmless_files() or self._find_later_rewrites() or self._force()

    def _spare_harmless_files(self) -> bool:
        """From now on undo a break only where it still reverts, if that ends its failure. Return whether one does."""
        for one in self._open:
            if one.was_split:
                continue
            one.was_split = True
            undone = self._undone_at(one.commit, self._breaks)
            if commits := sparing_harmless_files(self._commits, one.hunt, undone, self._bad):
                self._undo_as_in(commits, [one])
                one.rewrite = first_to_rewrite(self._repository, one.commit, self._bad, commits.spared[one.commit])
                one.later_rewrites = None
                return True
        return False

    def _force(self) -> bool:
        """From now on undo the rewritten breaks by force, if the bad end can be judged then. Return whether it can."""
        stuck = [one for one in self._open if one.rewrite and not one.was_forced]
        if not stuck:
            return False
        commits = self._commits
        for one in stuck:
            one.was_forced = True
            commits = commits.forcing(one.commit)
        undone = self.undone
        label = f"{self._bad} without {short(*undone)} and its rewrites"
        seen = look_at(self._first, commits.without(undone), self._bad, label)
        if seen.judgement == "untestable":  # old lines among new ones may well make no sense
            return False
        self._undo_as_in(commits, stuck)
        self._seen[self._bad, tuple(undone)] = seen
        return True

    def _undo_as_in(self, commits: Commits, breaks: Sequence[_Break]) -> None:
        """Change the manner in which some breaks are undone, and forget the runs that this affects."""
        changed = {one.commit for one in breaks}
        self._commits = commits
        self._seen = {key: seen for key, seen in self._seen.items() if changed.isdisjoint(key[1])}

    def _stretch_with_another_break(self, at_bad_end: Seen) -> tuple[str, str] | None:
        """Return a commit that passes with the known breaks undone, and a later one that fails all the same."""
        if at_bad_end.judgement == "bad":
            return self._last_known_pass(self._bad), self._bad
        if at_bad_end.judgement == "good":
            return None
        # A break that cannot be undone at the bad end still can be just before its lines were rewritten.
        for one in self._open:
            before = self._before_rewrite(one)
            if before and self._look(before, self._undone_at(before, self._breaks)).judgement == "bad":
                return self._last_known_pass(before), before
        return None

    def _before_rewrite(self, one: _Break) -> str | None:
        """Return the last commit that has a break's lines as it left them, unless that is the break itself."""
        if one.rewrite is None:
            return None
        parent = self._repository.commit(f"{one.rewrite}^")
        return None if parent == one.commit else parent

    def _last_known_pass(self, tip: str) -> str:
        """Return the latest ancestor of a commit that is known to pass with the breaks undone."""
        known = [one.commit for one in self._breaks]
        known += [commit for (commit, undone), seen in self._seen.items() if self._is_a_pass(commit, undone, seen)]
        latest = None
        for commit in known:
            is_later = latest is None or self._repository.is_ancestor(latest, commit)
            if is_later and self._repository.is_ancestor(commit, tip):
                latest = commit
        return latest or tip

    def _is_a_pass(self, commit: str, undone: Sequence[str], seen: Seen) -> bool:
        return seen.judgement == "good" and tuple(undone) == self._undone_at(commit, self._breaks)

    def _search(self, passing: str, failing: str) -> Hunt | None:
        """Search a stretch with the known breaks undone. Return the search if it has found one more."""
        if passing == failing or len(self._open) >= MOST_CAUSES or len(self._breaks) >= _MOST_BREAKS:
            return None
        without = self._commits.without([one.commit for one in self._breaks], self._mended_by)
        hunts = self._hunts.among(without)
        hunt = hunts.forwards(passing, failing, dated=is_dated(self._first), pauses=True)
        if unmasked := search_past_masks(hunts, hunt):
            hunt = unmasked.hunt
        if hunt.answer.status == "range":
            self._range_of_hidden_break = hunt
        is_new = hunt.is_found and all(one.commit != culprit_of(hunt) for one in self._breaks)
        return hunt if is_new else None

    def _drop_needless_breaks(self, at_bad_end: Seen) -> Seen:
        """Forget each break without whose undoing the bad end passes too. Return what it does without the rest."""
        for one in self._open[:-1]:
            seen = self._undo_all_but(one)
            if seen.judgement == "good":
                self._breaks.remove(one)
                at_bad_end = seen
        return at_bad_end

    # The answer

    def _certain_breaks(self, at_bad_end: Seen) -> list[_Break]:
        """Return the open breaks that are known to matter at the bad end."""
        undoing_ended_the_failure = at_bad_end.outcome.ran and at_bad_end.judgement != "bad"
        # Undoing a break that rewrote an earlier one brings the earlier one back, even if it had mended it.
        commits = [one.commit for one in self._breaks]
        breaks = [one for one in self._open if one.rewrite not in commits]
        if undoing_ended_the_failure:
            return [one for one in breaks if not one.relandings and not self._may_be_needless(one)]
        return [one for one in breaks if one.rewrite is None or self._outlived_its_rewrites(one)]

    def _may_be_needless(self, one: _Break) -> bool:
        """Return whether a break was rewritten, and the failure at the bad end ends just as well without undoing it."""
        if one.rewrite is None or one is self._open[-1]:  # the last was found because the failure remained
            return False
        return self._undo_all_but(one).judgement != "bad"

    def _outlived_its_rewrites(self, one: _Break) -> bool:
        """Return whether the failure is seen after each of a break's rewrites, with no other break to explain it."""
        after_each = [self._runs_after(rewrite, one) for rewrite in one.rewrites]
        if any(runs[-1].seen.judgement != "bad" for runs in after_each):
            return False
        commit = self._before_rewrite(one)
        if commit is None:
            return True
        without_it = self._look(commit, self._undone_at(commit, self._breaks))
        if not without_it.outcome.ran:
            return len(self._breaks) == 1 and not self._has_a_hidden_break
        # A failure that shows once the break is undone lies behind it. A rewrite that gets that far has mended it.
        at_rewrite = after_each[0][0].seen.outcome
        gets_as_far = at_rewrite.kind in FAILURES and not new_failures(at_rewrite, without_it.outcome)
        return without_it.judgement != "bad" and not gets_as_far

    def _doubt_about(self, one: _Break) -> str:
        return (
            f"Commit {short(one.commit)} broke it in the same way, but {short(*one.rewrites)} rewrote those lines, "
            "and another failure hides whether that mended it."
        )

    def _describe_undoing(self, at_bad_end: Seen) -> tuple[str, bool]:
        """Return what undoing the breaks at the bad end showed, and whether that leaves nothing to explain."""
        commits, end, outcome = short(*self.undone), self._name_of_bad_end, at_bad_end.outcome
        if not outcome.ran:
            doubt = f"commit {commits} could not be undone at {end}, so a later commit may have the same fault"
            return doubt + self._where_the_failure_lasted(), False
        subject = f"with {commits} undone{self._except_where_spared()}{self._where_forced()}, {end}"
        if at_bad_end.judgement == "bad":
            return f"{subject} still fails in the same way, so there is another cause", False
        if new_failures(outcome, self._first.evidence.outcome_at(self._first.problem.good)):
            return f"{subject} still fails, in another way: {outcome.reason}", False
        if at_bad_end.judgement == "good":
            return f"{subject} was good", True
        return f"{subject} could not be judged: {outcome.reason}", False

    def _where_the_failure_lasted(self) -> str:
        failing = {commit for (commit, _), seen in self._seen.items() if seen.judgement == "bad"}
        rewrites = [rewrite for one in self._open for rewrite in one.rewrites if rewrite in failing]
        return f"; it still failed after {short(*rewrites)}, which rewrote its lines" if rewrites else ""

    def _where_forced(self) -> str:
        is_any_forced = not self._commits.forced.isdisjoint(self.undone)
        return ", along with later changes to the same lines" if is_any_forced else ""

    def _except_where_spared(self) -> str:
        spared = sorted({path for commit in self.undone for path in self._commits.spared.get(commit, ())})
        if not spared:
            return ""
        return f" except in {spared[0] if len(spared) == 1 else count(len(spared), 'file')}, where that conflicts"
