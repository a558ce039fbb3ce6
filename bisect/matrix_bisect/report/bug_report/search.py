"""The bug report of a search. A sweep's draft uses most of its sections too."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from matrix_bisect.model.results import Culprit, Level, RunResult, TrialSummary
from matrix_bisect.report.culprits import culprit_facts
from matrix_bisect.report.differences import difference_blocks
from matrix_bisect.report.document import (
    Block,
    Bullets,
    Code,
    Fact,
    Facts,
    Folded,
    Heading,
    Line,
    Link,
    Paragraph,
    Status,
    Table,
    Verbatim,
    joined,
    spans,
)
from matrix_bisect.report.evidence import evidence
from matrix_bisect.report.names import short_commits, value_text
from matrix_bisect.report.numbers import other_shifts, step_fact
from matrix_bisect.report.run import certainty, cost, plot_blocks, run_title, transition_blocks
from matrix_bisect.support.text import shorten_between_words
from matrix_bisect.support.units import count

from . import sections

_ORDERED = ("version", "commit", "value", "image")  # the kinds of culprit that come after a last good one
_ROWS_IN_THE_OPEN = 12
_MOST_OTHER_FAILURES = 10


def search_report(result: RunResult) -> Iterator[Block]:
    """Lay out the report of `bisect run`."""
    yield Heading(Code(_title(result)), 1)
    if result.reason:
        yield Paragraph(short_commits(result.reason))
    yield from _failure(result)
    yield from boundary(result)
    yield from sections.settings_that_matter(result.rules)
    yield from newest_and_workaround(result)
    yield from sections.how_to_reproduce(result.reproducer)
    yield from proof(result)
    yield from sections.environment(result.point)
    yield from sections.ending(result)


def where(result: RunResult) -> str:
    """Return the words of a title that name the culprit, such as "introduced by numpy 2.0.0"."""
    text = "".join(spans(run_title(result)))
    releases = [culprit for culprit in result.culprits if culprit.kind == "version" and str(culprit) not in text]
    if result.status == "found" and releases and releases[0].direction in (None, result.direction):
        text += f", in {releases[0]}"
    return text[0].lower() + text[1:]


def _title(result: RunResult) -> str:
    what_broke = "" if result.status == "cannot-run" or result.by_hand else _what_broke(result)
    if not what_broke:
        return sections.title("".join(spans(run_title(result))))
    return sections.title(what_broke, where(result))


def _what_broke(result: RunResult) -> str:
    """Return the failure, the number that moved, the output that changed, or the error of a build."""
    for culprit in reversed(result.culprits):
        if culprit.metric:
            return "".join(spans(step_fact(replace(culprit, share=None)).line))
    if signature := result.signature:
        if signature.test and "/" not in signature.test.parameters:
            return f"{signature.test.rpartition('/')[2]}: {signature.text}"
        return signature.text
    if result.differences:
        return f"The output changes at {result.differences[0].where}"
    bad_trials = [trial for level in result.levels for trial in level.samples if trial.judgement == "bad"]
    return bad_trials[-1].reason if bad_trials else ""


def _failure(result: RunResult) -> Iterator[Block]:
    signature = result.signature
    if signature or result.traceback:
        yield Heading("The failure that is fixed" if _is_a_fix(result) else "The failure")
    if signature:
        test = [Code(signature.test), ": "] if signature.test else []
        yield Paragraph([*test, Code(signature.text)])
    yield sections.traceback(result.traceback)
    yield from difference_blocks(result, with_paths=False)


def _is_a_fix(result: RunResult) -> bool:
    return result.direction == "fixed" and bool(result.culprits)


def boundary(result: RunResult) -> Iterator[Block]:
    """Lay out each culprit with the two sides of it, or else the candidates that are left."""
    facts = []
    has_several_causes = len({culprit.cause for culprit in result.culprits}) > 1
    for culprit in result.culprits:
        shown = culprit
        if culprit.kind == "axis" and _is_a_fix(result):  # an axis leads from the good cell to the bad one
            shown = replace(culprit, previous=culprit.value, value=culprit.previous)
        facts += culprit_facts(shown, result.bumps, with_failure=has_several_causes)
        facts += [*_sides(culprit, result), step_fact(culprit)]
    facts += other_shifts(result)
    facts.append(Fact("Could be", joined([Code(short_commits(name)) for name in result.candidates], most=20)))
    if Facts(facts).shown:
        yield Heading("The fix" if _is_a_fix(result) else "The cause")
        yield Facts(facts)
    yield from plot_blocks(result)
    yield from transition_blocks(result)


def _sides(culprit: Culprit, result: RunResult) -> list[Fact]:
    if culprit.kind not in _ORDERED:
        return []
    labels = ("Last bad", "First good") if _mends(culprit, result) else ("Last good", "First bad")
    values = ((culprit.previous, culprit.previous_url), (culprit.value, culprit.url))
    facts = []
    for label, (value, url) in zip(labels, values, strict=True):
        name = Code(short_commits(str(replace(culprit, value=value))).strip())
        facts.append(Fact(label, [name, " ", Link(url)] if url else [name]))
    return facts


def _mends(culprit: Culprit, result: RunResult) -> bool:
    return (culprit.direction or result.direction) == "fixed"


def newest_and_workaround(result: RunResult) -> Iterator[Block]:
    """Lay out whether the newest release has the bug, and a way around it that was seen to pass."""
    newest = result.latest
    if not newest and any(culprit.kind in ("version", "pin") for culprit in result.culprits):
        newest = "The newest release was not tested."
    workaround = _workaround(result)
    if newest or workaround:
        yield Heading("What to do")
        yield Paragraph(newest)
        yield Paragraph(["Workaround: ", *spans(workaround)] if workaround else "")
    for command in dict.fromkeys(bump.deeper for bump in result.bumps if bump.deeper):
        yield Paragraph("To search inside the bump, name the repository that it points into:")
        yield Verbatim(command, "sh")


def _workaround(result: RunResult) -> Line:
    """Where there are several causes, or something else still fails, no one change is known to help."""
    if result.by_hand:  # nothing was run
        return ""
    if result.constraint and _is_a_fix(result):
        return ["upgrade. ", Code(result.constraint), " admits only releases that were seen to pass."]
    if result.constraint:
        return ["require ", Code(result.constraint), ". With that, the command was seen to pass."]
    checks = result.proof.checks if result.proof else ()
    is_not_all = any(check.is_in_reason for check in checks) or any(one.cause > 1 for one in result.culprits)
    passing = [check for check in checks if check.kind in ("before", "after") and check.judgement == "good"]
    if result.status != "found" or is_not_all or not passing:
        return ""
    widest = result.culprits[0]
    undoings = [check for check in checks if check.kind == "undone" and not check.undid_more]
    was_undone = any(check.judgement == "good" for check in undoings)
    if widest.kind == "commit" and was_undone:
        return ["revert ", Code(short_commits(widest.value or "")), ". Without it, the command was seen to pass."]
    if widest.kind == "axis":
        setting = passing[0].candidate
    elif widest.kind in _ORDERED:
        setting = str(widest if _mends(widest, result) else replace(widest, value=widest.previous))
    else:
        alike = [culprit for culprit in result.culprits if culprit.kind == widest.kind]
        if len(alike) > 1:  # they fail only together, and the search's own label says which was left out
            return ["use ", Code(passing[0].candidate), ". With that, the command was seen to pass."]
        setting = _as_on_the_good_side(widest, result)
    return ["use ", Code(short_commits(setting).strip()), ". With that, the command was seen to pass."]


def _as_on_the_good_side(culprit: Culprit, result: RunResult) -> str:
    value = culprit.value if _mends(culprit, result) else culprit.previous
    if value is None:
        return f"{culprit.name} ({value_text(value, culprit.kind)})"
    return f"{culprit.name}{'==' if culprit.kind == 'pin' else '='}{value}"


def proof(result: RunResult) -> Iterator[Block]:
    """Lay out what was proved, what was ruled out, and all that was tried."""
    if result.culprits:
        has_one_cause = all(culprit.cause == 1 for culprit in result.culprits)
        facts = evidence(result, logs=False) if has_one_cause else []
        for check in result.proof.checks if result.proof else ():
            if not check.is_in_reason and not (has_one_cause and check.kind in ("before", "after")):
                facts.append(Fact("Check", short_commits(check.text)))
        yield Heading("What was proved")
        yield Facts([*facts, Fact("Search", certainty(result) + cost(result))])
    if lines := list(_ruled_out(result)):
        yield Heading("What was ruled out")
        yield Bullets(lines)
    rows = [row for level in result.levels for row in _tried(level)]
    if rows:
        table = Table(["Tried", "Result", "Runs", "Message"], rows)
        yield Heading("What was tried")
        yield from [table] if len(rows) <= _ROWS_IN_THE_OPEN else Folded(count(len(rows), "candidate")).around([table])


def _ruled_out(result: RunResult) -> Iterator[Line]:
    culprits = {culprit.name for culprit in result.culprits}
    for level in result.levels:
        if cleared := [Code(name) for name in level.cleared if name not in culprits]:
            yield ["These differ between the ends, and are not needed for the failure: ", *joined(cleared, most=30)]
    if result.proof and result.proof.proven:
        yield "A stale build or cache: the two sides were confirmed in clean runs."
    if result.status == "found" and result.failure_rate == 1:
        yield "Chance: the runs were repeated, and it showed in each run of a bad candidate."
    if result.status == "cannot-run":
        return
    for reason, names in list(result.other_failures.items())[:_MOST_OTHER_FAILURES]:
        candidates = joined([Code(short_commits(name)) for name in names], most=6)
        yield ["Not counted as this failure: ", *candidates, ", with ", Code(shorten_between_words(reason, 300))]


def _tried(level: Level) -> Iterator[list[Line]]:
    """Yield a row for each candidate of a level, in their order."""
    trials: dict[str, list[TrialSummary]] = defaultdict(list)
    for trial in sorted(level.samples, key=lambda trial: trial.position):
        trials[trial.candidate].append(trial)
    for candidate, runs in trials.items():
        name = short_commits(candidate)
        if level.kind == "version" and level.name not in name:
            name = f"{level.name} {name}"
        worst = next((trial for trial in runs if trial.judgement == "bad"), runs[-1])
        agreeing = sum(trial.judgement == worst.judgement for trial in runs)
        message = Code(shorten_between_words(worst.reason, 160))
        yield [Code(name), Status(worst.judgement), f"{agreeing} of {len(runs)}", message]
