"""Decides where and how the tests of a triage run: in a cell, in a new environment, or in the one on PATH."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from matrix_bisect.config.matrix import Matrix
from matrix_bisect.config.options import Options
from matrix_bisect.config.project import seconds
from matrix_bisect.model.probe import Probe
from matrix_bisect.model.recipe import Command, Recipe
from matrix_bisect.runners.table import is_pytest
from matrix_bisect.runtime.probes import (
    DEFAULT_CAP,
    cell_probe,
    open_matrix,
    single_test_commands,
    with_options,
    with_runner,
)
from matrix_bisect.runtime.session import Session
from matrix_bisect.support.errors import InfraError, UsageError

from .collect import Collector
from .inputs import Inputs
from .verify import Verifier

_PYTEST = ("python", "-m", "pytest")


@dataclass
class Triage:
    """A triage as far as it has come."""

    session: Session
    inputs: Inputs
    collector: Collector
    verifier: Verifier
    tests: list[str] = field(default_factory=list)  # the ids of those that the inputs name
    siblings: list[str] = field(default_factory=list)  # other variants of the failing ones, under --siblings
    unmatched: dict[str, str] = field(default_factory=dict)  # names that fit no one test, each with why


def prepare(session: Session, inputs: Inputs) -> Triage:
    """Return a triage that is ready to run tests. Raise an error if they cannot run here."""
    options = session.options
    matrix = open_matrix(session.request) if options.cell else None
    cap = _cap_on_a_test(options, matrix)
    notes = list(inputs.notes)
    if matrix:
        template, lock_note = cell_probe(session, matrix, matrix.cell(options.cell or ""))
        if lock_note:
            notes.append(lock_note)
    else:
        template = Probe(_recipe_from_options(session), (), inputs.root or session.request.folder, cap)
    template = replace(template, folder=options.root or template.folder, timeout=cap, test_timeout=None)
    _check_can_run(session, template)
    for note in notes:
        session.note(note)

    pytest_commands = [command for command in template.commands if is_pytest(command)] or [_PYTEST]
    pytest_options = session.request.command  # what follows `--`

    def commands_for(tests: Sequence[str]) -> tuple[Command, ...]:
        commands = single_test_commands(matrix, pytest_commands, tests)
        return tuple((*command, *pytest_options) for command in commands)

    collector = Collector(session, template, (*pytest_commands[0], *pytest_options))
    return Triage(session, inputs, collector, Verifier(session, template, commands_for, cap))


def _cap_on_a_test(options: Options, matrix: Matrix | None) -> float:
    if cap := seconds(options.test_timeout) or seconds(options.timeout):
        return cap
    if matrix and matrix.test_timeout:
        return matrix.test_timeout
    return DEFAULT_CAP


def _recipe_from_options(session: Session) -> Recipe:
    options = session.options
    recipe = with_runner(with_options(Recipe(), session), [_PYTEST])
    asks_for_an_environment = options.with_ or options.requirement or options.base_env or options.python
    if asks_for_an_environment or recipe.image:
        return recipe
    return replace(recipe, packages=None)  # the environment on PATH, untouched


def _check_can_run(session: Session, template: Probe) -> None:
    root = session.options.root
    if root and not (session.request.cwd / root).is_dir():
        raise UsageError(f"--root {root} is not a folder")
    if lack := session.scheduler.executor.lack(template.recipe):
        raise InfraError(f"this cannot run here: {lack}")
