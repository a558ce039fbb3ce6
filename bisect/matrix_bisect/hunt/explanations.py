"""Says why a search found no culprit."""

from __future__ import annotations

from matrix_bisect.model.probe import FAILURES
from matrix_bisect.model.results import Level
from matrix_bisect.support.units import count

from .driver import Hunt
from .trials import Trial

_LONGEST_NAME = 40  # a whole commit id


def as_sentence(clause: str) -> str:
    """Return a clause with a capital and a full stop."""
    return f"{clause[0].upper()}{clause[1:]}."


def why_no_culprit(hunt: Hunt, level: Level, *, is_deeper: bool) -> str:
    """Return the reason for a level's status. `is_deeper` says that a level above it has found a culprit."""
    sentences = []
    if is_deeper:
        sentences.append(f"The search of {hunt.candidates.subject} went no further.")
        if hunt.candidates.if_ends_disagree and level.status in ("good-end-fails", "not-reproduced"):
            sentences.append(hunt.candidates.if_ends_disagree)
    sentences.append(hunt.reason or _reason_for_status(hunt, level))
    return " ".join(sentences)


def _reason_for_status(hunt: Hunt, level: Level) -> str:
    search = hunt.search
    if level.status == "not-reproduced":
        return _not_reproduced(hunt)
    if level.status == "good-end-fails":
        ending = ": it is not fixed yet" if hunt.problem.fix else ""
        return f"The good end{_named(hunt, hunt.problem.good)} shows the same failure{ending}."
    if level.status == "no-culprit":
        runs = search.fails.total() + search.passes.total()
        return f"The failure comes and goes on both sides: {search.fails.total()} of {runs} runs failed."
    if level.status == "range":
        return f"Untestable candidates hide the boundary; {len(level.candidates)} could be the culprit.{_hint(hunt)}"
    return f"{what_ran_out(hunt)}, with {count(len(level.candidates), 'candidate')} left."


def _not_reproduced(hunt: Hunt) -> str:
    bad = hunt.problem.bad
    subject = f"The bad end{_named(hunt, bad)}"
    if bad in hunt.search.untestable:
        return f"{subject} could not be tested: {_why_untestable(hunt, bad)}."
    if hunt.settings.by_hand:
        return f"{subject} was marked good."
    text = f"{subject} did not show the failure in {count(hunt.search.passes[bad], 'run')}."
    if why := hunt.evidence.judge.why_bad_end_passes():
        return f"{text} {why}"
    if any(outcome.ran and outcome.kind != "pass" for outcome in hunt.evidence.outcomes(hunt.problem.good)):
        text += " The good end failed: are the two swapped?"
    return text


def _hint(hunt: Hunt) -> str:
    """Return a sentence on what hides the boundary of a range, if there is one to give."""
    untestable = hunt.search.untestable
    if hunt.problem.good in untestable:
        return f" The good end could not be tested: {_why_untestable(hunt, hunt.problem.good)}."
    hiding = [hunt.evidence.outcome_at(node) for node in hunt.answer.nodes if node in untestable]
    if hiding and all(outcome and outcome.kind in FAILURES for outcome in hiding):
        return " They fail in another way: if that counts too, --any-failure finds the first of them."
    return ""


def what_ran_out(hunt: Hunt) -> str:
    """Return why a search ended before it had an answer."""
    if hunt.session.scheduler.out_of_time:
        return "The time budget ran out"
    if hunt.settings.probes_left <= 0:
        return "--max-probes was reached"
    return "No further probe could tell more"


def _named(hunt: Hunt, end: int) -> str:
    """Return an end's name between commas, unless its name only says which end it is."""
    if end in hunt.candidates.nameless:
        return ""
    return f", {hunt.name_of(end)[:_LONGEST_NAME]},"


def _why_untestable(hunt: Hunt, node: int) -> str:
    trials = hunt.evidence.counted_at(node)
    if trials:
        return trial_reason(hunt, trials[-1])
    return hunt.candidates.unusable.get(node, "")


def trial_reason(hunt: Hunt, trial: Trial) -> str:
    """Return why a trial that counts was judged as it was, and in which set-up."""
    reason = hunt.evidence.counted[trial].reason
    fallback = hunt.candidates.fallback
    if trial.fallback and fallback:
        return f"{reason} ({fallback.remark})"
    return reason
