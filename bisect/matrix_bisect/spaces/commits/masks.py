"""
Sees past commits that broke the command in another way, and so hide the boundary. Each is called a mask.

The first commit of such a range is undone at the newer end. If that end stays as it was, the commit is a mask, and the
search goes on without it. If that end becomes like the older one, and the commits inside the range have no part in it,
the commit is no mask but the answer: the two failures are two faces of one change.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from matrix_bisect.hunt.checks import Seen
from matrix_bisect.hunt.driver import Hunt
from matrix_bisect.hunt.judges.failure import FailureJudge
from matrix_bisect.hunt.progress import MOST_CAUSES
from matrix_bisect.model.probe import FAILURES, Judgement

from .forcing import can_be_undone_together, confirmed, look_without_stretch
from .history import Commits, short
from .hunts import CommitHunts, culprit_of, is_dated, look_at
from .sparing import sparing_harmless_files


@dataclass(frozen=True)
class Unmasked:
    """A culprit that was found once the masks were undone."""

    hunt: Hunt
    commits: Commits  # without the masks, if those can be undone at the newer end
    masks: Sequence[Hunt]  # the range of each begins with a mask


@dataclass(frozen=True)
class _Undoing:
    """What a commit showed with the masks undone."""

    history: Commits  # says in what manner each is undone
    end: str
    seen: Seen


def search_past_masks(hunts: CommitHunts, first: Hunt) -> Unmasked | None:
    """
    Where a search has left a range that begins with another failure, undo that commit and search again.

    Return None if that finds nothing, or if it shows that there is no mask. The `first` search has then gone on.
    """
    judge = first.evidence.judge
    if first.scan or not isinstance(judge, FailureJudge):
        return None
    return _Masks(hunts, first, judge).search_past(first, hunts.commits, ())


@dataclass(frozen=True)
class _Masks:
    """The way from the `first` search to one that finds its culprit."""

    hunts: CommitHunts
    first: Hunt
    judge: FailureJudge

    @property
    def _as_new(self) -> Judgement:
        return "good" if self.first.candidates.fix else "bad"

    def search_past(self, hunt: Hunt, history: Commits, masks: Sequence[Hunt]) -> Unmasked | None:
        """Go on from a search in which some masks were undone already. If no further mask helps, run it to its end."""
        undoings: dict[str, _Undoing] = {}  # by the first commit of the range, which may move as the search goes on
        explained = set()
        while _begins_with_a_failure(hunt) and len(masks) < MOST_CAUSES:
            commit = culprit_of(hunt)
            if commit not in undoings:
                undoings[commit] = self._undo(hunt, history, masks)
                if unmasked := self._search_without(hunt, undoings[commit], masks):
                    return unmasked
            # A pass inside the range would clear its first commit, so all the rest is tried before that is blamed.
            if hunt.run_past_pause():
                continue
            if commit in explained or not self._is_the_change(hunt, undoings[commit], masks):
                break
            explained.add(commit)
            _take_its_failure_as(self._as_new, hunt, self.judge, undoings[commit].end)
        hunt.run_past_pause()
        return None

    def _search_without(self, mask: Hunt, undoing: _Undoing, masks: Sequence[Hunt]) -> Unmasked | None:
        """Search with the first commit of a range undone, if the newer end stays as it was then."""
        if undoing.seen.judgement != self._as_new:
            return None
        first, masks = self.first, [*masks, mask]
        without = undoing.history.without([culprit_of(one) for one in masks])
        hunt = self.hunts.among(without).forwards(
            culprit_of(mask), undoing.end, fix=first.candidates.fix, dated=is_dated(first), pauses=True
        )
        if deeper := self.search_past(hunt, undoing.history, masks):
            return deeper
        if not hunt.is_found:
            return None
        newer_end = first.name_of(first.problem.new)
        if not undoing.history.forced.isdisjoint(map(culprit_of, masks)):
            failures = [one.outcome_at(one.answer.nodes[0]) for one in masks]
            commits = confirmed(self.hunts.commits, hunt, newer_end, beside=failures)
            return Unmasked(hunt, commits, masks) if commits else None
        return Unmasked(hunt, without if undoing.end == newer_end else self.hunts.commits, masks)

    def _undo(self, hunt: Hunt, history: Commits, masks: Sequence[Hunt]) -> _Undoing:
        """Undo the first commit of a range, with the masks before it, in the first way that lets the command run."""
        undone = [*map(culprit_of, masks), culprit_of(hunt)]
        for manner, end in _ways_to_undo(history, self.first, hunt, undone):
            seen = look_at(self.first, manner.without(undone), end, f"{end} without {short(*undone)}", decisive=True)
            undoing = _Undoing(manner, end, seen)
            if seen.outcome.ran:
                return undoing
        return undoing  # the last way, in which it did not run either

    def _is_the_change(self, hunt: Hunt, undoing: _Undoing, masks: Sequence[Hunt]) -> bool:
        """
        Return whether a range's first commit makes the newer end what it is, with no help from inside the range.

        It may also only open the way for the real change, as a commit does that adds the test or a helper.
        """
        as_old = "bad" if hunt.candidates.fix else "good"
        if undoing.seen.judgement != as_old:
            return False
        first, *later = map(hunt.name_of, hunt.answer.nodes)
        earlier_masks = [culprit_of(mask) for mask in masks]
        is_exact = undoing.history.forced.isdisjoint([*earlier_masks, first])
        is_alone = is_exact and can_be_undone_together(hunt)
        if is_alone and (inside := later[:-1]):
            unmasked = undoing.history.without(earlier_masks)
            is_alone = look_without_stretch(unmasked, hunt, inside, undoing.end).judgement == self._as_new
        if not is_alone:
            manner = "undone" if is_exact else "undone by force"
            hunt.session.note(f"{short(undoing.end)} is {as_old} with {short(first)}, the first of the range, {manner}")
        return is_alone


def _ways_to_undo(history: Commits, first: Hunt, hunt: Hunt, undone: Sequence[str]) -> Iterator[tuple[Commits, str]]:
    """Yield each manner of undoing with a commit to try it at. What conflicts at the end may not where a range ends."""
    ends = dict.fromkeys([first.name_of(first.problem.new), hunt.name_of(hunt.answer.nodes[-1])])
    exact = sparing_harmless_files(history, hunt, undone, next(iter(ends))) or history
    for manner in (exact, history.forcing(undone[-1])):
        for end in ends:
            yield manner, end


def _take_its_failure_as(judgement: Judgement, hunt: Hunt, judge: FailureJudge, end: str) -> None:
    """Count the failure with which a range begins as the newer end's result, and search on."""
    commit = short(culprit_of(hunt))
    outcomes = [outcome for node in hunt.answer.nodes for outcome in hunt.evidence.outcomes(node)]
    failures = [outcome for outcome in outcomes if outcome.kind in FAILURES]
    judge.learn_meaning(failures, judgement)
    if judgement == "bad":
        hunt.remark = (
            f"At {commit} it fails in other words ({failures[0].reason}). Both count as one failure, "
            f"because {short(end)} passes once {commit} is undone."
        )
    else:
        hunt.session.note(f"the failure comes back at {short(end)} once {commit} is undone")
    hunt.run()


def _begins_with_a_failure(hunt: Hunt) -> bool:
    """Return whether a search left a range whose first commit failed, right after one that is like the older end."""
    if hunt.answer.status != "range":
        return False
    node = hunt.answer.nodes[0]
    if node in hunt.candidates.before or node not in hunt.search.untestable:
        return False
    follows_the_old = any(hunt.search.as_old[parent] for parent in hunt.candidates.graph.parents[node])
    outcome = hunt.evidence.outcome_at(node)
    return follows_the_old and outcome is not None and outcome.kind in FAILURES
