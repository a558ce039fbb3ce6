"""`bisect run --by-hand` and `bisect mark`: the answer of a search by hand, and the marks that move it on."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import cast, get_args

from matrix_bisect.config.project import Request
from matrix_bisect.model.results import GivenMark, MarkWord, NextProbe, RunResult
from matrix_bisect.runtime.marks import Mark, Marks, Offer, Question
from matrix_bisect.runtime.session import Session, run_lock
from matrix_bisect.store.history import History, StoredRun
from matrix_bisect.support.errors import UsageError, did_you_mean
from matrix_bisect.support.files import is_locked, lock
from matrix_bisect.support.units import count

from .maintenance.recall import is_in_project, request_of
from .maintenance.shell import shell_command
from .maintenance.stored_probes import find_offer, short_label

_UNDO = "undo"
_PLAIN_WORD = re.compile(r"\w[\w.,:=+/@-]*", re.ASCII)  # it needs no quotes, and does not look like an option


def waiting_for(offers: Sequence[Offer], so_far: RunResult, session: Session) -> RunResult:
    """Store the open probes of a search by hand, and return the result that lists them."""
    session.marks.offer(offers)
    offered = [offer.question for offer in session.marks.offers()]
    probes = tuple(_next_probe(session.id, offer, offered) for offer in offers)
    return replace(_with_marks(so_far, session), status="waiting", next=probes, confidence=0.0)


def resting_on_marks(result: RunResult, session: Session, failing: str | None) -> RunResult:
    """Return an answer that says what it rests on. `failing` is the label of the probe that shows the failure."""
    result = _with_marks(result, session)
    if not result.marks:
        return result
    basis = f"This rests on {count(len(result.marks), 'mark')} given by hand, and nothing was run to confirm it."
    return replace(result, reason=f"{result.reason} {basis}".strip(), reproduce=_reproducer(session, failing))


def _with_marks(result: RunResult, session: Session) -> RunResult:
    given = tuple(GivenMark(label=mark.question.label, mark=mark.word) for mark in session.marks.used)
    return replace(result, by_hand=True, marks=given)


def _reproducer(session: Session, label: str | None) -> str:
    """Return the line that runs the user's command at the probe last offered with this label, if there is one."""
    offers = session.marks.offers()
    for offer in reversed(offers):
        if offer.question.label == label and offer.probe.commands:
            return _next_probe(session.id, offer, [other.question for other in offers]).command
    return ""


def _next_probe(run_id: str, offer: Offer, offered: Sequence[Question]) -> NextProbe:
    question, probe = offer.question, offer.probe
    point = short_label(question.label)
    has_a_namesake = any(other != question and short_label(other.label) == point for other in offered)
    if has_a_namesake or not _PLAIN_WORD.fullmatch(point):
        point = question.id
    shell = shell_command(run_id, point)
    return NextProbe(
        label=question.label,
        value=question.label,
        command=f"{shell} --rerun" if probe.commands else shell,
        shell=shell,
        point=point,
        kind=question.kind,
        name=offer.name,
        detail=offer.detail,
        requirements=probe.recipe.wanted.requirements,
        image=probe.recipe.image.reference if probe.recipe.image else "",
    )


@contextlib.contextmanager
def marking(request: Request, history: History) -> Iterator[tuple[StoredRun, str]]:
    """
    Store the mark of a `bisect mark`, or take one back. Give its run, and a sentence on what was done.

    The run is to be replayed inside the block. Other marks wait meanwhile, so that many jobs may mark at once.
    """
    word, *points = request.inputs
    words = (*get_args(MarkWord), _UNDO)
    if word not in words:
        raise UsageError(f"a mark is good, bad or skip, or undo to take one back{did_you_mean(word, words)}")
    run = _run_to_mark(request, history)
    is_flaky = request_of(run).options.flaky  # this also finds the secrets, which marks are stored without
    with lock(run_lock(history, run.id).with_name(".marking")):
        if is_locked(run_lock(history, run.id)):
            raise UsageError(f"the run {run.id} is still preparing its next probe")
        marks = Marks(history, run.id)
        named = find_offer(marks, points[0]).question if points else None
        with history.transaction():
            if word == _UNDO:
                mark = marks.take_back(_marked_probe(marks, named))
                done = f"Took back the mark of {short_label(mark.question.label)}, which was {mark.word}"
            else:
                mark = Mark(named or _only_open_probe(marks, history.run(run.id)), cast(MarkWord, word))
                marks.add(mark, replaces=not is_flaky)
                done = f"Marked {short_label(mark.question.label)}: {word}"
            history.reopen(run.id)
        yield run, done


def _run_to_mark(request: Request, history: History) -> StoredRun:
    """Return the run that --run-id names, or else this project's latest search by hand."""
    if request.options.run_id:
        run = history.run(request.options.run_id)
        if not _has_offers(history, run):
            raise UsageError(f"the run {run.id} has no probe to mark; `bisect run --by-hand` starts one that has")
        return run
    elsewhere = None
    for run in history.runs("run"):
        if not _has_offers(history, run):
            continue
        if is_in_project(run, request.cwd):
            return run
        if not run.finished:
            elsewhere = elsewhere or run
    if elsewhere:
        raise UsageError(
            f"this project has no search by hand; `--run-id {elsewhere.id}` "
            f"marks the one that began in {elsewhere.request['folder']}"
        )
    raise UsageError("there is no search by hand to mark; `bisect run --by-hand` starts one")


def _has_offers(history: History, run: StoredRun) -> bool:
    is_by_hand = run.request.get("options", {}).get("by_hand")
    return bool(is_by_hand and Marks(history, run.id).offers())


def _only_open_probe(marks: Marks, run: StoredRun) -> Question:
    if len(marks.open) == 1:
        return marks.open[0]
    if marks.open:
        labels = ", ".join(short_label(question.label) for question in marks.open)
        raise UsageError(f"{len(marks.open)} probes are open, so name one after the mark: {labels}")
    if run.finished:
        raise UsageError(
            f"the search {run.id} has its answer; `bisect mark undo` takes its last mark back, "
            "and --run-id names another search"
        )
    raise UsageError(f"no probe is open; `bisect resume {run.id}` offers the next")


def _marked_probe(marks: Marks, named: Question | None) -> Question:
    """Return the probe whose mark is to be taken back: the one that was named, or else the last to be marked."""
    if not marks.given:
        raise UsageError("there is no mark to take back")
    if named is None:
        return marks.given[-1].question
    if all(mark.question != named for mark in marks.given):
        raise UsageError(f"{short_label(named.label)} has no mark to take back")
    return named
