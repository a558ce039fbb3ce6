"""`bisect sweep`: run the matrix, hold it against history, and follow what is new to its culprit."""

from __future__ import annotations

from matrix_bisect.model.results import SweepResult
from matrix_bisect.runtime.session import Session
from matrix_bisect.spaces.commits.known import note_unused_sources
from matrix_bisect.support.files import lock

from .findings import store_open_findings
from .follow_up import follow_up_findings, work_on_ticket
from .kept_wheels import keep_wheels
from .state import Sweep
from .tonight import compare_with_history, run_cells, take_merged_cells


def sweep(session: Session) -> SweepResult:
    """Return the findings of tonight's matrix, each with its culprit where one could be found."""
    state = Sweep.begin(session)
    session.so_far = state.result
    if session.options.finding:
        work_on_ticket(state, session.options.finding)
        note_unused_sources(session)
        return state.result()

    if session.options.no_run:
        take_merged_cells(state)
    else:
        run_cells(state)

    # Sweeps that overlap take turns here, so that a finding is new to only one of them.
    with lock(state.lock_file):
        state.apply_budget()
        comparison = compare_with_history(state)
        follow_up_findings(state, comparison)
        note_unused_sources(session)
        keep_wheels(state)
        result = state.result()
        store_open_findings(session.history, state.name, state.night, before=comparison.open_before, after=state.open)
    return result
