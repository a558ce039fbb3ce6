"""`bisect matrix`: run the tests in every cell."""

from __future__ import annotations

from matrix_bisect.model.results import MatrixResult
from matrix_bisect.runtime.probes import open_matrix
from matrix_bisect.runtime.session import Session

from .matrix_run import MatrixRun


def matrix(session: Session) -> MatrixResult:
    """Run the cells that the options choose, and say which of them fail."""
    run = MatrixRun(session, open_matrix(session.request))
    session.so_far = run.result
    if not session.options.list:
        run.run(run.cells)
    return run.conclude()
