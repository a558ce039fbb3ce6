"""Shows the result of a command on the terminal."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from rich.console import Console

from matrix_bisect.config.options import Options
from matrix_bisect.model.results import MatrixResult, Result, TriageResult
from matrix_bisect.report.document import Bullets
from matrix_bisect.report.layout import blocks
from matrix_bisect.report.outputs import uses_stdout
from matrix_bisect.report.terminal import make_console, show
from matrix_bisect.report.triage import gaps
from matrix_bisect.support.streams import write_or_drop
from matrix_bisect.support.text import printable


def present(result: Result, options: Options) -> int:
    """Show a result and return its exit status. It goes to stdout, or to stderr if a document goes to stdout."""
    console = make_console(stderr=uses_stdout(options))
    if options.list and isinstance(result, MatrixResult) and result.listed:
        left_out = [f"--pairwise leaves out {id}" for id in result.left_out]
        _list(console, [cell.id for cell in result.cells], left_out)
    elif options.list and isinstance(result, TriageResult) and result.listed:
        unmatched = [f"unmatched: {name}: {why}" for name, why in result.unmatched_reasons.items()]
        _list(console, [test.id for test in result.tests], unmatched + gaps(result))
    else:
        show(console, blocks(result))
    if result.error:
        write_or_drop(sys.stderr, f"bisect: error: {printable(result.error)}\n")
    return result.exit_status


def _list(console: Console, ids: Sequence[str], remarks: Sequence[str]) -> None:
    """Print one bare id on each line, for scripts to read. Remarks go to stderr."""
    for id in ids:
        console.print(printable(id), soft_wrap=True)
    show(make_console(stderr=True), [Bullets(remarks)])
