"""What the search between a user's two ends starts from."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace

from matrix_bisect.config.folders import default_matrix
from matrix_bisect.config.matrix import Cell, Matrix
from matrix_bisect.config.options import Options
from matrix_bisect.config.project import seconds
from matrix_bisect.config.server import server_of
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.venv.pythons import python_on_path
from matrix_bisect.failures.metrics import Metrics
from matrix_bisect.model.probe import Probe
from matrix_bisect.model.recipe import Command, Recipe
from matrix_bisect.runtime.probes import (
    DEFAULT_CAP,
    cell_probe,
    commands_for_test,
    open_matrix,
    with_options,
    with_runner,
)
from matrix_bisect.runtime.session import Session
from matrix_bisect.support.errors import InfraError, UsageError

from .ends import End, Ends


@dataclass(frozen=True)
class SearchContext:
    """What every probe of a search shares."""

    session: Session
    template: Probe  # the user's command, set up as the options and the matrix say; a space varies it
    matrix: Matrix | None
    cell: Cell | None

    def in_current_environment(self) -> Probe:
        """Return the template on top of the environment on PATH, unless the user has asked for another."""
        options = self.session.options
        has_chosen = options.with_ or options.requirement or options.python or options.base_env
        if self.matrix or has_chosen or self.template.recipe.image or not self.session.scheduler.shares_files:
            return self.template
        try:
            # The run may go on in a new shell, where the user's environment is not active.
            prefix = self.session.memo("current environment", str, lambda: python_on_path().prefix)
        except SetupFailed:  # the command may need no Python of the user's
            return self.template
        recipe = self.template.recipe.with_packages(base_env=prefix)
        if search_path := os.environ.get("PYTHONPATH"):
            recipe = replace(recipe, env={"PYTHONPATH": search_path, **recipe.env})
        return replace(self.template, recipe=recipe)


@dataclass(frozen=True)
class BetweenEnds:
    """The space between the user's two ends. A subclass adds the `search` method of `hunt.descent.Space`."""

    context: SearchContext
    good: End | None  # None if the user gave only the bad end
    bad: End

    @property
    def subject(self) -> str:
        """Words for it in a message."""
        return f"the {self.bad.kind}s"

    @property
    def given_good(self) -> End:
        """The good end, for a space that cannot find one by itself."""
        if self.good is None:
            raise UsageError(f"a search between {self.bad.kind}s needs --good as well")
        return self.good


def open_context(session: Session, ends: Ends) -> SearchContext:
    """Return the context of a search. Raise an error if its probes cannot run here."""
    if session.options.compare and ends.good is None:
        raise UsageError("--compare needs --good, whose output the others are compared with")
    cell_id = ends.bad.text if ends.kind == "cell" else session.options.cell
    matrix = _matrix_to_use(session, needs_one=bool(cell_id))
    cell = _cell_to_use(matrix, cell_id) if matrix else None
    if matrix and cell:
        template = probe_in_cell(session, matrix, cell)
    else:
        template = _with_recording(_probe_outside_cells(session, matrix), session.options)
    if lack := lack_here(session, template):
        raise InfraError(f"this cannot run here: {lack}")
    session.check_scripts(template.programs)
    return SearchContext(session, template, matrix, cell)


def lack_here(session: Session, probe: Probe) -> str | None:
    """Say what is missing to run a probe. Nothing is in a search by hand, whose probes may be judged anywhere."""
    if session.options.by_hand:
        return None
    return session.scheduler.executor.lack(probe.recipe)


def probe_in_cell(session: Session, matrix: Matrix, cell: Cell) -> Probe:
    """Return the probe that runs the user's command, or else the matrix's, in a cell."""
    probe, note = cell_probe(session, matrix, cell, _users_commands(session, matrix))
    if note:
        session.note(note)
    return _with_recording(probe, session.options)


def _with_recording(probe: Probe, options: Options) -> Probe:
    """Return the probe with what the options ask to have recorded of its command."""
    compare = tuple(dict.fromkeys(options.compare))
    probe = replace(probe, compare=compare, keep=tuple(options.keep), server=server_of(options))
    return Metrics.parse(options.metrics, options.measure).recorded_by(probe)


def _matrix_to_use(session: Session, *, needs_one: bool) -> Matrix | None:
    """Return the matrix that was named. The project's default one serves only where there is no command."""
    request = session.request
    default_serves = not request.command and default_matrix(request.cwd)
    if needs_one or session.options.matrix or default_serves:
        return open_matrix(request)
    return None


def _cell_to_use(matrix: Matrix, cell_id: str | None) -> Cell | None:
    if cell_id:
        return matrix.cell(cell_id)
    cells = matrix.cells()
    return cells[0] if len(cells) == 1 else None


def _probe_outside_cells(session: Session, matrix: Matrix | None) -> Probe:
    request, options = session.request, session.options
    if matrix:
        folder = request.folder if request.command else matrix.root
        probe = Probe(matrix.base, matrix.commands, folder, matrix.timeout, matrix.test_timeout)
    else:
        default_commands = () if options.by_hand else (("pytest",),)
        probe = Probe(Recipe(), default_commands, request.folder, DEFAULT_CAP)
    commands = _users_commands(session, matrix) or probe.commands
    return replace(
        probe,
        recipe=with_runner(with_options(probe.recipe, session), commands),
        commands=commands,
        timeout=seconds(options.timeout) or probe.timeout,
        test_timeout=seconds(options.test_timeout) or probe.test_timeout,
    )


def _users_commands(session: Session, matrix: Matrix | None) -> tuple[Command, ...]:
    """Return the command after `--`, or else one that runs the test of --test. It is empty if neither is given."""
    if session.request.command:
        return (session.request.command,)
    if session.options.test:
        return commands_for_test(matrix, session.options.test)
    return ()
