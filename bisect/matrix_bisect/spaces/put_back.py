"""Puts a culprit back at the bad end, to see whether it is the whole story. It serves any search among mixes."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from matrix_bisect.hunt.candidates import Mix
from matrix_bisect.hunt.checks import Seen, look, new_failures
from matrix_bisect.hunt.descent import Space
from matrix_bisect.hunt.explanations import as_sentence
from matrix_bisect.hunt.judges.failure import FailureJudge
from matrix_bisect.hunt.progress import Progress
from matrix_bisect.hunt.subsets import MixSearch
from matrix_bisect.model.events import Event
from matrix_bisect.model.results import Check
from matrix_bisect.support.units import count


def put_back(progress: Progress, search: MixSearch, name: str, space_of: Callable[[Mix], Space]) -> Iterator[Space]:
    """
    Run the bad end without the first culprit of a search, which is called `name`. If it still fails, search the rest.

    `space_of` gives the space in which only some of the changes are made.
    """
    hunt, rest = search.hunts[0], search.without_first_culprit()
    if not rest or progress.settings.judge.takes_measurements or progress.settings.by_hand:
        return
    progress.session.emit(Event("step", f"Putting {name} back at the bad end"))
    seen = look(hunt, search.changes.probe(rest), f"the bad end with {name} put back")
    fails_alike = seen.judgement == "bad"
    fails_at_all = fails_alike or bool(new_failures(seen.outcome, hunt.evidence.outcome_at(hunt.problem.good)))

    names = [culprit.name for culprit in progress.culprits if culprit.kind == search.changes.kind]
    held = ", ".join(dict.fromkeys(names))
    text = f"with {held} put back, the bad end {_what_it_did(seen, len(rest), fails=fails_at_all)}"
    check = Check(kind="undone", candidate="the bad end", judgement=seen.judgement, text=text)
    progress.add_check(check)
    if not fails_at_all:
        return

    known = len(progress.culprits)
    may_go_on = progress.may_follow_another_cause if fails_alike else progress.follows_other_failures
    if may_go_on:
        with progress.another_cause(None if fails_alike else FailureJudge()):
            yield space_of(rest)
        progress.leave_for_last(None)  # a constraint on one package cannot mend it
    if len(progress.culprits) == known:
        progress.explain(as_sentence(text), about=check)


def _what_it_did(seen: Seen, other_changes: int, *, fails: bool) -> str:
    if seen.judgement == "good" and not fails:
        return f"was good with the other {count(other_changes, 'change')}"
    if seen.outcome.ran or fails:
        return f"still fails: {seen.outcome.reason}"
    return f"could not be judged: {seen.outcome.reason}"
