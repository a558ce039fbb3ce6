"""`bisect triage`: names of failed tests in, a verified verdict for each out."""

from __future__ import annotations

from matrix_bisect.model.results import TriageResult
from matrix_bisect.runtime.session import Session

from .inputs import read_inputs
from .preparation import prepare
from .reproducer import with_reproducer
from .result import make_result
from .steps import find_prerequisites, match_names, replay_workers, run_each_alone, run_siblings


def triage(session: Session) -> TriageResult:
    """Return a verdict for each test that the inputs name as failed."""
    state = prepare(session, read_inputs(session))
    session.so_far = lambda: make_result(state)
    suite = match_names(state)
    if not session.options.list:
        run_each_alone(state)
        replay_workers(state)
        find_prerequisites(state, suite)
        if session.options.siblings:
            run_siblings(state, suite)
        return with_reproducer(make_result(state), state)
    return make_result(state)
