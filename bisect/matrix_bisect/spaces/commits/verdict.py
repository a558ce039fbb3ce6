"""Decides which of the breaks that were found may be named, and says what undoing them showed."""

from __future__ import annotations

from matrix_bisect.hunt.checks import Seen, fails_like, new_failures
from matrix_bisect.hunt.explanations import as_sentence
from matrix_bisect.model.results import Check
from matrix_bisect.support.units import count

from .breaks import Break, Breaks
from .history import short

_MOST_FILES_NAMED = 3


def conclude_causes(breaks: Breaks, at_bad_end: Seen) -> str | None:
    """Record the culprits, and what undoing them showed. Return the sentence which says that this is not all."""
    hunts, progress = breaks.hunts, breaks.hunts.progress
    named = _certain_breaks(breaks, at_bad_end)
    doubts = [_doubt_about(breaks, one) for one in breaks.open if one not in named]
    if not named:
        _conclude_without_culprit(breaks, doubts)
        return None
    hunts.conclude(named[0].hunt)
    for other in named[1:]:
        with progress.another_cause():
            hunts.conclude(other.hunt)
    for doubt in doubts:
        progress.explain(doubt)

    text, is_all = _describe_undoing(breaks, at_bad_end)
    undid_more = breaks.was_forced or bool(breaks.commits.undone_at(breaks.bad))
    check = Check(kind="undone", candidate=breaks.bad, judgement=at_bad_end.judgement, text=text, undid_more=undid_more)
    progress.add_check(check)
    if is_all:
        return None
    progress.explain(as_sentence(text), about=check)
    return as_sentence(text)


def _conclude_without_culprit(breaks: Breaks, doubts: list[str]) -> None:
    """Give the range in which another break lies, if that is known, or else no answer."""
    progress, later = breaks.hunts.progress, breaks.search_for_hidden
    if later and later.answer.status == "range":
        progress.conclude(later)
        for doubt in doubts:
            progress.explain(doubt)
    else:
        breaks.first.withdraw_answer(" ".join(doubts) or "Each break that was found has been mended since.")
        progress.conclude(breaks.first)


# Which breaks matter today


def _certain_breaks(breaks: Breaks, at_bad_end: Seen) -> list[Break]:
    """Return the open breaks that are known to matter at the bad end."""
    # Undoing a break that rewrote an earlier one brings the earlier one back, even if it had mended it.
    commits = [one.commit for one in breaks.all]
    left = [one for one in breaks.open if one.rewrite not in commits and not _is_contradicted(breaks, one)]
    if breaks.was_forced:
        return [one for one in left if not one.unjudged_rewrites and _survives_in_its_lines(breaks, one)]
    if at_bad_end.ends_the_failure:
        return [one for one in left if not one.unjudged_rewrites and not _may_be_needless(breaks, one)]
    return [one for one in left if one.rewrite is None or _outlived_its_rewrites(breaks, one)]


def _is_contradicted(breaks: Breaks, one: Break) -> bool:
    """Return whether a later search saw the failure at a break with that very break undone."""
    later = breaks.search_for_hidden
    if later is None or later.answer.status not in ("good-end-fails", "no-culprit"):
        return False
    return later.name_of(later.problem.good) == one.commit


def _may_be_needless(breaks: Breaks, one: Break) -> bool:
    """Return whether a break was rewritten, and the failure at the bad end ends just as well without undoing it."""
    if one.rewrite is None or one is breaks.open[-1]:  # the last was found because the failure remained
        return False
    return breaks.undo_at_bad_end(but=one).judgement != "bad"


def _survives_in_its_lines(breaks: Breaks, one: Break) -> bool:
    """Return whether a break is certain, given that force ends the failure. That may have undone another break too."""
    if one.rewrite is None or _outlived_its_rewrites(breaks, one):
        return True
    commit = breaks.before_rewrite(one)
    was_alone = commit is None or breaks.look_without_any(commit).judgement == "good"
    return was_alone and len(breaks.open) == 1


def _outlived_its_rewrites(breaks: Breaks, one: Break) -> bool:
    """Return whether the failure is seen after each of a break's rewrites, with no other break to explain it."""
    after_each = [breaks.runs_after(rewrite, one) for rewrite in one.rewrites]
    if any(runs[-1].seen.judgement != "bad" for runs in after_each):
        return False
    commit = breaks.before_rewrite(one)
    if commit is None:
        return True
    without_it = breaks.look_without_any(commit)
    if not without_it.outcome.ran:
        return len(breaks.all) == 1 and not breaks.has_a_hidden_one
    # A failure that shows once the break is undone lies behind it. A rewrite that gets that far has mended it.
    gets_as_far = fails_like(after_each[0][0].seen.outcome, without_it.outcome)
    return without_it.judgement != "bad" and not gets_as_far


# The words


def _doubt_about(breaks: Breaks, one: Break) -> str:
    if _is_contradicted(breaks, one):
        return f"Commit {short(one.commit)} looked guilty, but the failure showed there with that commit undone too."
    rewrites = short(*(one.unjudged_rewrites or one.rewrites))
    why = "another failure hides whether that mended it"
    if any(seen.outcome.kind == "cancelled" for seen in breaks.seen.values()):
        why = "the budget ran out before it was seen whether that mended it"
    return f"Commit {short(one.commit)} broke it in the same way, but {rewrites} rewrote those lines, and {why}."


def _describe_undoing(breaks: Breaks, at_bad_end: Seen) -> tuple[str, bool]:
    """Return what undoing the breaks at the bad end showed, and whether that leaves nothing to explain."""
    commits, end, outcome = short(*breaks.undone), breaks.name_of_bad_end, at_bad_end.outcome
    if outcome.kind == "cancelled":
        return f"the budget ran out before {commits} was undone at {end}, so there may be another cause", False
    if not outcome.ran:
        doubt = f"commit {commits} could not be undone at {end}, so a later commit may have the same fault"
        return doubt + _where_the_failure_lasted(breaks), False
    subject = f"with {short(*_all_undone(breaks))} undone{_manner_of_undoing(breaks)}, {end}"
    if at_bad_end.judgement == "bad":
        return f"{subject} still fails in the same way, so there is another cause", False
    if new_failures(outcome, breaks.first.evidence.outcome_at(breaks.first.problem.good)):
        return f"{subject} still fails, in another way: {outcome.reason}", False
    if at_bad_end.judgement == "good":
        return f"{subject} was good", True
    return f"{subject} could not be judged: {outcome.reason}", False


def _all_undone(breaks: Breaks) -> list[str]:
    """Return the breaks, and the masks that were undone with them, oldest first."""
    commits = list(dict.fromkeys([*breaks.commits.undone_at(breaks.bad), *breaks.undone]))
    return sorted(commits, key=lambda one: sum(breaks.repository.is_ancestor(other, one) for other in commits))


def _where_the_failure_lasted(breaks: Breaks) -> str:
    failing = {commit for (commit, _), seen in breaks.seen.items() if seen.judgement == "bad"}
    rewrites = [rewrite for one in breaks.open for rewrite in one.rewrites if rewrite in failing]
    return f"; it still failed after {short(*rewrites)}, which rewrote its lines" if rewrites else ""


def _manner_of_undoing(breaks: Breaks) -> str:
    words = ""
    spared = sorted({path for commit in _all_undone(breaks) for path in breaks.commits.spared.get(commit, ())})
    if spared:
        files = " and ".join(spared) if len(spared) <= _MOST_FILES_NAMED else count(len(spared), "file")
        words += f" except in {files}, where that conflicts"
    if breaks.was_forced:
        words += ", along with later changes to the same lines"
    return words
