"""`bisect run`: two ends in, the culprit out."""

from __future__ import annotations

import pkgutil
from dataclasses import replace

from matrix_bisect.config.spelling import run_words
from matrix_bisect.envs.checkouts.named_tests import names_tests
from matrix_bisect.hunt.descent import search_to_the_end
from matrix_bisect.hunt.judges.table import choose_judge
from matrix_bisect.hunt.progress import Progress
from matrix_bisect.hunt.settings import SearchSettings
from matrix_bisect.model.reason import Reason
from matrix_bisect.model.results import RunResult
from matrix_bisect.runtime.marks import Waiting
from matrix_bisect.runtime.session import Session
from matrix_bisect.spaces.commits.known import known_sources, note_unused_sources
from matrix_bisect.spaces.context import SearchContext, open_context
from matrix_bisect.spaces.ends import read_ends
from matrix_bisect.spaces.table import SPACES
from matrix_bisect.support.errors import UsageError

from .by_hand import resting_on_marks, waiting_for
from .maintenance.shell import shell_command
from .matrix.cells import matrix_name, nearest_passing
from .matrix.rules import last_rules_about
from .reproducing import with_reproducer
from .saved_files import remove_spare_files, with_kept_files


def run(session: Session) -> RunResult:
    """Search between the two ends of a request, as deep as that leads, and return the answer."""
    session.so_far = lambda: RunResult(status="inconclusive")
    ends = read_ends(session.request)
    context = open_context(session, ends)
    progress = Progress(session, _settings(context), on_culprit=_store_so_far)
    session.so_far = lambda: _with_shell_command(progress.result_so_far(), progress)

    space = pkgutil.resolve_name(SPACES[ends.kind])(context, ends.good, ends.bad)
    try:
        search_to_the_end(space, progress)
    except Waiting as waiting:
        return waiting_for(waiting.offers, progress.result_so_far(), session)

    _refuse_if_nothing_started(progress)
    for suspect in progress.settings.suspects.unmet:
        session.note(
            f"--suspect {suspect} was not used: it is no commit, changed path or changed pin that was examined"
        )
    note_unused_sources(session)
    if ends.kind == "commit":
        _point_to_a_passing_cell(context, progress)
    result = with_kept_files(progress.result(), progress)
    if ends.kind == "cell" and context.matrix and context.cell:
        result = replace(result, rules=last_rules_about(context.cell.id, context.matrix, session.history))
    result = with_reproducer(result, progress)
    remove_spare_files(progress)
    if session.options.by_hand:
        session.marks.offer(())
    return _with_shell_command(result, progress)


def _settings(context: SearchContext) -> SearchSettings:
    session = context.session
    sources = known_sources(session, context.matrix)
    settings = SearchSettings.from_options(session.options, choose_judge(session.options), sources)
    settings.command_line = run_words(session.request)
    return replace(settings, is_users_command=True, names_tests=names_tests(context.template.commands))


def _store_so_far(progress: Progress) -> None:
    """Store the culprits so far, so that they outlive a kill during a deeper search."""
    session = progress.session
    result = session.stamp(_with_shell_command(progress.result(), progress))
    session.history.save_result(session.id, result, result.summary, finished=False)


def _with_shell_command(result: RunResult, progress: Progress) -> RunResult:
    """Add a line that runs the command again in the very environment and checkout that failed."""
    label = progress.record.reproducer
    if progress.settings.by_hand:
        return resting_on_marks(result, progress.session, label)
    if label is None:
        return result
    return replace(result, reproduce=shell_command(progress.session.id, label, "--rerun"))


def _refuse_if_nothing_started(progress: Progress) -> None:
    """A program that exists at no point is a mistake in the command, and not a result."""
    outcomes = progress.outcomes
    if outcomes and all(outcome.code is Reason.NOT_STARTED for outcome in outcomes):
        raise UsageError(outcomes[0].reason)


def _point_to_a_passing_cell(context: SearchContext, progress: Progress) -> None:
    """Where the good commit fails in this cell too, the cell may be to blame."""
    matrix, cell = context.matrix, context.cell
    if progress.status != "good-end-fails" or not matrix or not cell:
        return
    if hint := nearest_passing(context.session.history, matrix_name(matrix), matrix, cell):
        progress.explain(hint)
