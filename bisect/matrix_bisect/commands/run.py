"""`bisect run`: two ends in, the culprit out."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

from packaging.utils import canonicalize_name

from matrix_bisect.config.command_lines import fill_command
from matrix_bisect.config.folders import default_matrix
from matrix_bisect.config.matrix import Cell, Matrix
from matrix_bisect.config.parsing import parse_pattern, parse_requirement
from matrix_bisect.config.project import seconds
from matrix_bisect.envs.checkouts.named_tests import names_tests
from matrix_bisect.hunt.judges.failure import FailureJudge
from matrix_bisect.hunt.judges.number import MetricJudge
from matrix_bisect.hunt.progress import Progress
from matrix_bisect.hunt.settings import SearchSettings
from matrix_bisect.model.probe import BUILD_SHORTCUTS, Probe
from matrix_bisect.model.reason import Reason
from matrix_bisect.model.recipe import Command, Recipe
from matrix_bisect.model.results import RunResult
from matrix_bisect.runtime.probes import DEFAULT_CAP, cell_probe, open_matrix, with_options, with_pytest
from matrix_bisect.runtime.reuse import scripts_digest
from matrix_bisect.runtime.session import Session
from matrix_bisect.spaces.axes import search_cells, search_sides
from matrix_bisect.spaces.commits.declared import prepare_commits, with_project
from matrix_bisect.spaces.commits.project import project_commits, repository_of, working_tree_notes
from matrix_bisect.spaces.commits.tags import parse_sources
from matrix_bisect.spaces.context import SearchContext
from matrix_bisect.spaces.descent import Descent
from matrix_bisect.spaces.ends import End, read_ends
from matrix_bisect.spaces.environments.space import read_locks, search_dates, search_locks
from matrix_bisect.spaces.releases.advice import advise
from matrix_bisect.spaces.releases.listing import asking_for, release_space
from matrix_bisect.support.errors import InfraError, UsageError

from .maintenance.shell import shell_command
from .matrix.cells import matrix_name, nearest_passing

_Search = Callable[[SearchContext, End | None, End], None]


def run(session: Session) -> RunResult:
    kind, good, bad = read_ends(session.request)
    progress = Progress(session, make_settings(session, _judge(session)), _store)
    session.so_far = lambda: result_of(progress)
    context = _setting(session, progress, kind, bad)
    progress.settings.is_users_command = True
    progress.settings.names_tests = names_tests(context.template.commands)
    _SEARCHES[kind](context, good, bad)
    outcomes = [trial.outcome for hunt in progress.hunts for trial in hunt.evidence.trials]
    if outcomes and all(outcome.code is Reason.NOT_STARTED for outcome in outcomes):
        raise UsageError(outcomes[0].reason)
    advise(context.descent)
    return result_of(progress)


def make_settings(session: Session, judge: FailureJudge) -> SearchSettings:
    options = session.options
    measured = options.slower_than or options.metric
    metric = (
        MetricJudge(options.slower_than, parse_pattern(options.metric) if options.metric else None)
        if measured
        else None
    )
    limit = options.max_probes or (math.inf if options.scan else 500)
    settings = SearchSettings(judge, metric, options.deterministic, options.confidence, limit)
    if options.fresh:
        settings.avoided.add("stored-wheel")
    if options.trust_build:
        settings.trusted = frozenset(BUILD_SHORTCUTS)
    return settings


def _judge(session: Session) -> FailureJudge:
    options = session.options
    return FailureJudge(parse_pattern(options.match) if options.match else None, options.any_failure, options.test)


def _store(progress: Progress) -> None:
    session = progress.session
    result = session.stamp(result_of(progress))
    session.history.save_result(session.id, result, result.summary, finished=False)


def result_of(progress: Progress) -> RunResult:
    """The reproducer runs the command again in the very environment and checkout that failed."""
    result, session = progress.result(), progress.session
    if progress.reproducer is None:
        return result
    return replace(result, reproduce=shell_command(session.id, progress.reproducer, "--rerun"))


def _setting(session: Session, progress: Progress, kind: str, bad: End) -> SearchContext:
    request, options = session.request, session.options
    in_cell = options.cell or kind == "cell"
    has_matrix = options.matrix or (not request.command and default_matrix(request.cwd))
    matrix = open_matrix(request) if in_cell or has_matrix else None
    cell = matrix.cell(bad.text if kind == "cell" else options.cell or "") if matrix and in_cell else None
    if matrix and not cell and len(cells := matrix.cells()) == 1:
        cell = cells[0]
    if matrix and cell:
        template = _in_cell(session, matrix, cell, own_commits=kind == "commit")
    else:
        commands = _commands(session, matrix) or (matrix.commands if matrix else (("pytest",),))
        recipe = with_pytest(with_options(matrix.base if matrix else Recipe(), session), commands)
        folder = matrix.root if matrix and not request.command else request.folder
        cap, test_cap = (matrix.timeout, matrix.test_timeout) if matrix else (DEFAULT_CAP, None)
        template = Probe(
            recipe, commands, folder, seconds(options.timeout) or cap, seconds(options.test_timeout) or test_cap
        )
    if not matrix and kind in ("commit", "lock", "date"):
        template = with_project(session, template, has_own_pins=kind != "commit")
    if lack := session.scheduler.executor.lack(template.recipe):
        raise InfraError(f"this cannot run here: {lack}")
    scripts = scripts_digest(template, request.cwd)  # the command may come from the matrix, and not the request
    if session.memo("scripts", str, lambda: scripts) != scripts:
        raise UsageError("a script that the command names has changed since this run began; start a new run")
    sources = {**(matrix.sources if matrix else {}), **parse_sources(options.source, request.cwd)}
    return SearchContext(Descent(progress, sources), template, matrix, cell)


def _commands(session: Session, matrix: Matrix | None) -> tuple[Command, ...]:
    command, test = session.request.command, session.options.test
    if test and not command:
        command = fill_command((matrix and matrix.test_command) or ("pytest", "{test}"), {"test": test})
    return (command,) if command else ()


def _in_cell(session: Session, matrix: Matrix, cell: Cell, *, own_commits: bool = False) -> Probe:
    probe, note = cell_probe(session, matrix, cell, _commands(session, matrix))
    if note:
        session.note(note)
    return replace(probe, folder=session.request.folder) if own_commits and session.request.command else probe


def _commits(context: SearchContext, good: End | None, bad: End) -> None:
    session, descent, options = context.session, context.descent, context.session.options
    repository = repository_of(session.request.cwd)
    commits = project_commits(session, repository, context.template, context.matrix.install if context.matrix else None)

    def commit(end: End, tip: str = "HEAD") -> str:
        if end.kind == "date":
            return commits.at_date(end.text, tip)
        return repository.commit("HEAD" if end.text == "latest" and not repository.find("latest") else end.text)

    new = session.memo("bad", str, lambda: commit(bad))
    if good:
        old: str | None = session.memo("good", str, lambda: commit(good, new if bad.kind != "date" else "HEAD"))
    else:
        line = commits.earlier(new)
        near = prepare_commits(descent.progress, commits, line[-1], new, is_survey=True)
        back = descent.first_good(len(line) - 1, lambda back: near.pair(line[back], new, fix=False), "commit")
        old = line[back] if back else None
    if old is None:
        return
    if options.good_lock and options.bad_lock:
        template, before, after = read_locks(context, options.good_lock, options.bad_lock)
        search_sides(descent, commits, old, new, before, after, template)
        return
    commits = prepare_commits(descent.progress, commits, old, new)
    for note in working_tree_notes(session, commits, (old, new)):
        session.note(note)
    descent.commits(commits, old, new)
    descent.progress.describe_environment(t.outcome for hunt in descent.progress.hunts for t in hunt.evidence.trials)
    are_dates = good and good.kind == bad.kind == "date" and descent.progress.environment
    if are_dates and descent.progress.status in ("not-reproduced", "good-end-fails", "cannot-run"):
        session.note("the commits alone explain nothing, so each date was also given its dependencies and build tools")
        descent.progress.start_over()
        search_dates(context, good, bad)
    if descent.progress.status == "good-end-fails" and context.matrix and context.cell:
        name = matrix_name(context.matrix)
        if hint := nearest_passing(session.history, name, context.matrix, context.cell):
            descent.progress.reasons.append(hint)


def _versions(context: SearchContext, good: End | None, bad: End) -> None:
    descent, asked = context.descent, parse_requirement(context.session.options.package or "")
    if asked.specifier or asked.url:
        raise UsageError(f"--package takes the name alone ({asked.name}); the versions go in --good and --bad")
    package, recipe = canonicalize_name(asked.name), context.template.recipe
    recipe = recipe.with_packages(requirements=(*recipe.wanted.requirements, str(asked)))
    releases = descent.listing(package, asking_for(replace(context.template, recipe=recipe), package, ""))
    new = releases.find(bad)
    if good:
        old = releases.find(good)
    else:
        line = [(releases, release) for release in releases.earlier(new)]
        back = descent.first_good(
            len(line) - 1, lambda at: release_space([line[at], line[0]], {}, fix=False), "release"
        )
        if not back:
            return
        old = line[back][1]
    if old == new and good and good.text in ("latest", "nightly"):
        descent.progress.status, descent.progress.fix = "good-end-fails", True
        descent.progress.reasons.append(f"{package} {new.version} is the newest release, so there is no fix yet.")
        return
    descent.versions(releases, old, new)


def _with_or_without_project(search: _Search) -> _Search:
    """Make a search between environments go on without the project, if that builds in neither."""

    def tolerant(context: SearchContext, good: End | None, bad: End) -> None:
        progress, template = context.descent.progress, context.template
        try:
            search(context, good, bad)
            if progress.status != "cannot-run" or not _project_is_in_the_way(context):
                return
        except UsageError:
            if not _project_is_in_the_way(context):
                raise
        progress.start_over()
        search(replace(context, template=replace(template, recipe=replace(template.recipe, project=None))), good, bad)

    return tolerant


def _project_is_in_the_way(context: SearchContext) -> bool:
    """Return whether the project, which the user did not ask for, cannot be installed even by itself."""
    session, template = context.session, context.template
    if not template.recipe.project or context.matrix or session.options.install or session.options.build:
        return False
    alone = replace(template, recipe=template.recipe.with_packages(requirements=()))
    (outcome,) = session.scheduler.prepare([("the project", alone)])
    if outcome.kind != "pass":
        session.note(f"the project cannot be installed, so the search went on without it: {outcome.reason}")
    return outcome.kind != "pass"


def _cells(context: SearchContext, good: End | None, bad: End) -> None:
    matrix, session = context.matrix, context.session
    assert good and matrix and context.cell
    search_cells(
        context.descent, matrix, matrix.cell(good.text), context.cell, lambda cell: _in_cell(session, matrix, cell)
    )


_SEARCHES: dict[str, _Search] = {
    "commit": _commits,
    "version": _versions,
    "lock": _with_or_without_project(search_locks),
    "date": _with_or_without_project(search_dates),
    "cell": _cells,
}
