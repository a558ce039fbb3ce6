"""From options, and a matrix cell if there is one, to the probe that a workflow varies."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from matrix_bisect.config.matrix import Cell, Matrix
from matrix_bisect.config.matrix_file import load_matrix
from matrix_bisect.config.options import Options
from matrix_bisect.config.project import Request, matrix_path, parse_variables, seconds
from matrix_bisect.config.table import fill_command, parse_command, parse_requirement
from matrix_bisect.envs.resolving.locks import apply_lock
from matrix_bisect.inputs.packages.requirements import locate_requirement, read_requirements
from matrix_bisect.model.probe import Probe
from matrix_bisect.model.recipe import Command, Indexes, Recipe
from matrix_bisect.support.errors import UsageError

from .session import Session

DEFAULT_CAP = 660.0


def open_matrix(request: Request) -> Matrix:
    return load_matrix(matrix_path(request))


def is_pytest(command: Command) -> bool:
    return command[0] in ("pytest", "py.test") or (
        command[0] in ("python", "python3") and command[1:3] == ("-m", "pytest")
    )


def merge_indexes(under: Indexes, over: Indexes) -> Indexes:
    return Indexes(
        over.index_url or under.index_url,
        (*over.extra_index_urls, *under.extra_index_urls),
        (*over.find_links, *under.find_links),
        over.no_index or under.no_index,
    )


def index_options(options: Options) -> Indexes:
    return Indexes(options.index_url, tuple(options.extra_index_url), tuple(options.find_links), options.no_index)


def _requirement(text: str, cwd: Path) -> str:
    is_place = text.startswith((".", "/", "~")) or text.endswith((".whl", ".tar.gz")) or "://" in text
    if is_place and " @" not in text and not text.partition("://")[0].count("@"):
        if not (located := locate_requirement(text, cwd)):
            raise UsageError(f"--with {text}: there is no such file or folder")
        text = located
    return str(parse_requirement(text))


def with_options(recipe: Recipe, session: Session) -> Recipe:
    """Options win over the matrix file, except that a cell's own Python and variables make it that cell."""
    options, wanted = session.options, recipe.wanted
    requirements = [*wanted.requirements, *(_requirement(text, session.request.cwd) for text in options.with_)]
    constraints, indexes = list(wanted.constraints), wanted.indexes
    ties, pre = dict(wanted.ties), wanted.pre or options.pre
    for file in options.requirement:
        found = read_requirements(Path(file))
        requirements += found.requirements
        constraints += found.constraints
        indexes = merge_indexes(indexes, found.indexes)
        ties = found.ties | ties
        pre = pre or found.pre
        for note in found.notes:
            session.note(note)
    base_env = options.base_env or wanted.base_env
    if options.base_env and options.executor == "local" and not Path(options.base_env, "bin").is_dir():
        raise UsageError(f"--base-env {options.base_env} is not an environment: it has no bin folder")
    python = options.python and (str(session.request.cwd / options.python) if "/" in options.python else options.python)
    recipe = replace(
        recipe,
        env={**recipe.env, **parse_variables(options.env)},
        setup=(*recipe.setup, *map(parse_command, options.setup)),
        setup_folder=recipe.setup_folder or session.request.folder,
    )
    return recipe.with_packages(
        python=python or wanted.python,
        requirements=tuple(requirements),
        constraints=tuple(constraints),
        overrides=(*wanted.overrides, *(str(parse_requirement(text)) for text in options.override)),
        indexes=merge_indexes(indexes, index_options(options)),
        ties=ties,
        pre=pre,
        allow_sdist=wanted.allow_sdist or options.allow_sdist,
        base_env=base_env,
    )


def cell_recipe(session: Session, matrix: Matrix, cell: Cell) -> Recipe:
    own = matrix.recipe(cell)
    recipe = with_options(own, session)
    if any(value.python for value in cell.values.values()):
        recipe = recipe.with_packages(python=own.wanted.python)
    recipe = replace(
        recipe, env={**recipe.env, **{k: v for value in cell.values.values() for k, v in value.env.items()}}
    )
    return with_pytest(recipe, matrix.commands_of(cell))


def with_pytest(recipe: Recipe, commands: Sequence[Command]) -> Recipe:
    """To run `pytest` is to ask for it. Otherwise the one on PATH would run, in another environment."""
    wanted = recipe.wanted
    named = {canonicalize_name(Requirement(line).name) for line in wanted.requirements}
    if recipe.packages is None or "pytest" in named or not any(map(is_pytest, commands)):
        return recipe
    return recipe.with_packages(requirements=(*wanted.requirements, "pytest"))


def cell_probe(
    session: Session, matrix: Matrix, cell: Cell, commands: Sequence[Command] = ()
) -> tuple[Probe, str | None]:
    """With a note, if its lock can only guide the resolution."""
    options = session.options
    recipe, note = apply_lock(cell_recipe(session, matrix, cell), matrix.lock_path(cell), matrix.recipe(cell))
    if options.with_ or options.requirement or options.override:
        recipe = recipe.with_packages(locked=False)
    commands = tuple(commands) or matrix.commands_of(cell)
    timeout = seconds(options.timeout) or matrix.timeout
    test_timeout = seconds(options.test_timeout) or matrix.test_timeout
    return Probe(with_pytest(recipe, commands), commands, matrix.root, timeout, test_timeout), note


def single_test_commands(
    matrix: Matrix | None, commands: Sequence[Command], tests: Sequence[str]
) -> tuple[Command, ...]:
    """
    Commands in which pytest collects these tests. The probe's `select` then picks them and puts them in
    order, which ids on a command line cannot be trusted to do.
    """
    files = list(dict.fromkeys(test.partition("::")[0] for test in tests))
    if matrix and matrix.test_command:
        if len(tests) == 1:
            return (fill_command(matrix.test_command, {"test": tests[0]}),)
        if "{test}" in matrix.test_command:
            return (tuple(part for word in matrix.test_command for part in (files if word == "{test}" else [word])),)
    first = next(filter(is_pytest, commands), None)
    return ((*first, *(f"./{file}" if file[:1] in "-@" else file for file in files)),) if first else tuple(commands)
