"""Reads the inputs of a triage: logs, lists, ids of tests, and stored runs."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass

from matrix_bisect.inputs.failures import read_path, read_stream
from matrix_bisect.inputs.failures.mentions import Mentions, Name
from matrix_bisect.model.probe import FAILURES, TestResult
from matrix_bisect.model.test_id import TestId
from matrix_bisect.runtime.probes import open_matrix
from matrix_bisect.runtime.session import Session
from matrix_bisect.store.history import StoredProbe
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.serial import from_data

from .verify import worker_orders

_STDIN = "-"
_FILE_NAME_LIMIT = 255  # to look for a longer name is an error, and the id of a test can be longer
_SHORTEST_RUN_ID = 8  # the date that it begins with


@dataclass(frozen=True)
class Inputs:
    """What the inputs say."""

    names: list[Name]  # of the tests that failed
    orders: list[list[str]]  # what each process ran
    unnamed: int  # failures that are counted, but not named
    never_ran: int
    notes: list[str]
    root: str | None = None  # where a stored run ran


def read_inputs(session: Session) -> Inputs:
    """Return what the inputs say. It is stored for a resumed run, which could not read a pipe again."""
    return session.memo("inputs", Inputs, lambda: _read_all(session))


def _read_all(session: Session) -> Inputs:
    request = session.request
    if not request.inputs and sys.stdin.isatty():
        raise UsageError("name a log, a JUnit file, a list of tests or a stored run, or pipe one in")
    mentions = Mentions()
    root = None
    for text in request.inputs or [_STDIN]:
        path = request.cwd / text
        if text == _STDIN:
            read_stream(sys.stdin.buffer, mentions, "the standard input")
        elif len(text) < _FILE_NAME_LIMIT and path.exists() and path.suffix != ".py":
            read_path(path, mentions)
        elif text.endswith(".py") or not TestId(text).is_file:
            mentions.add(text)
        elif len(text) >= _SHORTEST_RUN_ID and session.history.runs(prefix=text, limit=1):
            root = _read_run(session, text, mentions) or root
        else:
            raise UsageError(f"{text} is not a file, a folder, a test's id or a stored run")
    return Inputs(list(mentions.names), mentions.orders, mentions.unnamed, mentions.never_ran, mentions.notes, root)


def _read_run(session: Session, id: str, mentions: Mentions) -> str | None:
    """Add the failed tests of a stored run to `mentions`. Return the folder that they ran in, if it is known."""
    run = session.history.run(id)
    records = list(session.history.probes(run.id).values())
    if session.options.cell:
        cell = open_matrix(session.request).cell(session.options.cell)
        records = [record for record in records if record.label == cell.id] or records
    elif run.kind in ("matrix", "sweep"):
        _suggest_cell(records, mentions)

    for record in records:
        _add_failures(record.outcome.tests, mentions)
    if not records:  # a merge runs no probes, and has only its result
        result = session.history.result(run.id) or {}
        for stored_cell in result.get("cells", []):
            _add_failures(from_data(stored_cell["tests"], list[TestResult]), mentions)

    for record in reversed(records):
        # A relative folder lies in a checkout of ours, and not in the user's own.
        if record.outcome.tests and record.probe.folder.startswith("/"):
            return record.probe.folder
    return None


def _suggest_cell(records: Sequence[StoredProbe], mentions: Mentions) -> None:
    failing = [record.label for record in records if record.outcome.kind in FAILURES]
    if failing:
        note = f"the tests failed in a cell; to run them with its pins and variables, add --cell {failing[0]}"
        mentions.notes.append(note)


def _add_failures(tests: Sequence[TestResult], mentions: Mentions) -> None:
    """Add the tests that failed in one run of a suite, and the order of the workers that ran them."""
    failed = [test for test in tests if test.outcome in (*FAILURES, "unfinished")]
    if not failed:
        return
    for test in failed:
        mentions.add(test.id)
    workers = {test.worker for test in failed}
    for order in worker_orders(test for test in tests if test.worker in workers):
        mentions.keep_order(order)
    mentions.never_ran += sum(test.outcome == "not-run" for test in tests)
