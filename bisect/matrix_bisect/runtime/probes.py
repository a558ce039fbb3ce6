"""From options, and a matrix cell if there is one, to the probe that a command varies."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from matrix_bisect.config.command_lines import parse_command
from matrix_bisect.config.matrix import Cell, Matrix
from matrix_bisect.config.matrix_file import load_matrix
from matrix_bisect.config.options import Options
from matrix_bisect.config.parsing import parse_requirement
from matrix_bisect.config.project import Request, matrix_path, parse_variables, seconds
from matrix_bisect.envs.images.pulling import pin_without_a_pull
from matrix_bisect.envs.images.runtimes.protocol import first_usable_runtime
from matrix_bisect.envs.resolving.locks import apply_lock
from matrix_bisect.executors.protocol import executor_class
from matrix_bisect.inputs.packages.places import locate_requirement
from matrix_bisect.inputs.packages.requirements import read_requirements
from matrix_bisect.model.image import Image
from matrix_bisect.model.probe import Probe
from matrix_bisect.model.recipe import Command, Indexes, Packages, Recipe
from matrix_bisect.runners.selection import commands_for_named_test, fill_test_command, select_in
from matrix_bisect.runners.table import runner_of
from matrix_bisect.support.errors import UsageError

from .session import Session

DEFAULT_CAP = 660.0


def open_matrix(request: Request) -> Matrix:
    """Load the matrix file that a request names, or else the project's default one."""
    return load_matrix(matrix_path(request))


def cell_probe(
    session: Session, matrix: Matrix, cell: Cell, commands: Sequence[Command] = ()
) -> tuple[Probe, str | None]:
    """Return the probe of a cell, and a note if its lock can only guide the resolution."""
    options = session.options
    recipe = cell_recipe(session, matrix, cell)
    recipe, note = apply_lock(recipe, matrix.lock_path(cell), matrix.recipe(cell))
    if options.with_ or options.requirement or options.override:
        recipe = recipe.with_packages(locked=False)
    commands = tuple(commands) or matrix.commands_of(cell)
    timeout = seconds(options.timeout) or matrix.timeout
    test_timeout = seconds(options.test_timeout) or matrix.test_timeout
    return Probe(with_runner(recipe, commands), commands, matrix.root, timeout, test_timeout), note


def cell_recipe(session: Session, matrix: Matrix, cell: Cell) -> Recipe:
    """Return a cell's recipe. Options win over the matrix file, but not over what its axes set."""
    own = matrix.recipe(cell)
    recipe = with_options(own, session)
    variables = dict(recipe.env)
    for value in cell.values.values():
        variables.update(value.env)
        if value.python:
            recipe = recipe.with_packages(python=own.wanted.python)
        if value.image:
            recipe = recipe.at_image(value.image)
    return with_runner(replace(recipe, env=variables), matrix.commands_of(cell))


def with_options(recipe: Recipe, session: Session) -> Recipe:
    """Return the recipe with the packages, the Python, the variables and the setup steps that the options ask for."""
    options = session.options
    wanted = _with_requirement_options(recipe.wanted, session)
    of_matrix = wanted.image.reference if wanted.image else None
    image = image_option(options, options.image or options.bad_image or of_matrix)
    sees_our_files = not image and session.scheduler.shares_files
    if options.base_env and sees_our_files and not Path(options.base_env, "bin").is_dir():
        raise UsageError(f"--base-env {options.base_env} is not an environment: it has no bin folder")
    recipe = replace(
        recipe,
        packages=wanted,
        env={**recipe.env, **parse_variables(options.env)},
        setup=(*recipe.setup, *map(parse_command, options.setup)),
        setup_folder=recipe.setup_folder or session.request.folder,
    )
    overrides = [str(parse_requirement(text)) for text in options.override]
    return recipe.with_packages(
        python=_python_option(session) or wanted.python,
        overrides=(*wanted.overrides, *overrides),
        indexes=merge_indexes(wanted.indexes, index_options(options)),
        pre=wanted.pre or options.pre,
        allow_sdist=wanted.allow_sdist or options.allow_sdist,
        base_env=options.base_env or wanted.base_env,
        image=image,
    )


def image_option(options: Options, reference: str | None) -> Image | None:
    """Return an image that is run as the options say, if there is a reference."""
    if not reference:
        return None
    runtime = options.runtime or first_usable_runtime(executor_class(options).runtimes)
    return Image(reference, runtime, tuple(options.mount))


def with_image_pinned(session: Session, probe: Probe) -> Probe:
    """Return a probe for a search by hand, whose tag must stay one image although the search may take days."""
    image = probe.recipe.image
    if not image:
        return probe
    pinned = session.memo(f"digest of {image.reference}", str, lambda: pin_without_a_pull(image))
    return replace(probe, recipe=probe.recipe.at_image(pinned))


def _with_requirement_options(wanted: Packages, session: Session) -> Packages:
    """Add what --with and -r ask for."""
    added = [_requirement(text, session.request.cwd) for text in session.options.with_]
    wanted = replace(wanted, requirements=(*wanted.requirements, *added))
    for file in session.options.requirement:
        found = read_requirements(Path(file))
        wanted = replace(
            wanted,
            requirements=(*wanted.requirements, *found.requirements),
            constraints=(*wanted.constraints, *found.constraints),
            indexes=merge_indexes(wanted.indexes, found.indexes),
            ties=found.ties | wanted.ties,
            pre=wanted.pre or found.pre,
        )
        for note in found.notes:
            session.note(note)
    return wanted


def _requirement(text: str, cwd: Path) -> str:
    """Return the requirement that a --with stands for. A bare path or URL gets the name of its package."""
    is_place = text.startswith((".", "/", "~")) or text.endswith((".whl", ".tar.gz")) or "://" in text
    has_name = " @" in text or "@" in text.partition("://")[0]
    if not is_place or has_name:
        return str(parse_requirement(text))
    located = locate_requirement(text, cwd)
    if not located:
        raise UsageError(f"--with {text}: there is no such file or folder")
    return str(parse_requirement(located))


def _python_option(session: Session) -> str | None:
    """Return --python. If it is a path, it is made absolute, since probes run in other folders."""
    python = session.options.python
    if python and "/" in python:
        return str(session.request.cwd / python)
    return python


def index_options(options: Options) -> Indexes:
    """Return the indexes that the options name."""
    return Indexes(options.index_url, tuple(options.extra_index_url), tuple(options.find_links), options.no_index)


def merge_indexes(under: Indexes, over: Indexes) -> Indexes:
    """Return the indexes of both. Those of `over` come first."""
    return Indexes(
        index_url=over.index_url or under.index_url,
        extra_index_urls=(*over.extra_index_urls, *under.extra_index_urls),
        find_links=(*over.find_links, *under.find_links),
        no_index=over.no_index or under.no_index,
    )


def with_runner(recipe: Recipe, commands: Sequence[Command]) -> Recipe:
    """Add the test runners that the commands call. Otherwise the one on PATH would run, in another environment."""
    if recipe.packages is None:
        return recipe
    for command in commands:
        package = runner_of(command).package
        requirements = recipe.wanted.requirements
        if package and package not in {canonicalize_name(Requirement(line).name) for line in requirements}:
            recipe = recipe.with_packages(requirements=(*requirements, package))
    return recipe


def single_test_commands(
    matrix: Matrix | None, commands: Sequence[Command], tests: Sequence[str]
) -> tuple[Command, ...]:
    """Return the commands for a probe that selects these tests: the matrix's `test-command`, or these, narrowed."""
    if matrix and matrix.test_command and (filled := fill_test_command(matrix.test_command, tests)):
        return (filled,)
    return select_in(commands, tests)


def commands_for_test(matrix: Matrix | None, test: str) -> tuple[Command, ...]:
    """Return the commands for a --test that came with no command: the matrix's `test-command`, if it has one."""
    if matrix and matrix.test_command:
        return single_test_commands(matrix, commands=(), tests=[test])
    return commands_for_named_test(matrix.commands if matrix else (), test)
