"""`bisect run`: two ends in, the culprit out."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import timedelta

from packaging.utils import canonicalize_name

from matrix_bisect.config.matrix import Cell, Matrix
from matrix_bisect.config.project import default_matrix, seconds
from matrix_bisect.config.requirements import pin_requirement, pins_of, read_requirements
from matrix_bisect.config.table import fill_command, parse_pattern, parse_requirement
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.pythons import find_python
from matrix_bisect.model.probe import Judgement, Probe
from matrix_bisect.model.recipe import Command, Recipe
from matrix_bisect.model.results import RunResult
from matrix_bisect.search.graph import Graph
from matrix_bisect.spaces.ends import End, read_ends
from matrix_bisect.spaces.pins import moves, pinned, pins_at
from matrix_bisect.spaces.releases import asking_for, release_space
from matrix_bisect.spaces.sources import parse_sources
from matrix_bisect.spaces.space import Space
from matrix_bisect.support.errors import InfraError, UsageError
from matrix_bisect.support.units import format_moment, to_datetime

from .advice import advise
from .axes import search_cells, search_sides
from .cells import matrix_name, nearest_passing
from .descent import Descent
from .hunt import Quarry
from .judge import Judge
from .measure import Gauge
from .project import project_commits, repository_of, working_tree_notes
from .recipes import DEFAULT_CAP, cell_probe, merge_indexes, open_matrix, with_options, with_pytest
from .reuse import scripts_digest
from .session import Session
from .shell import shell_command
from .trail import Trail


@dataclass(frozen=True)
class Setting:
    """What every probe of the search shares."""

    descent: Descent
    template: Probe
    matrix: Matrix | None
    cell: Cell | None

    @property
    def session(self) -> Session:
        return self.descent.session


def run(session: Session) -> RunResult:
    kind, good, bad = read_ends(session.request)
    trail = Trail(session, make_quarry(session, _judge(session)), _store)
    session.so_far = lambda: result_of(trail)
    setting = _setting(session, trail, kind, bad)
    _SEARCHES[kind](setting, good, bad)
    reasons = [trial.outcome.reason for hunt in trail.hunts for trial in hunt.evidence.trials]
    if reasons and all(reason.startswith("the command could not be started") for reason in reasons):
        raise UsageError(reasons[0])
    advise(setting.descent)
    return result_of(trail)


def make_quarry(session: Session, judge: Judge) -> Quarry:
    options = session.options
    measured = options.slower_than or options.metric
    gauge = Gauge(options.slower_than, parse_pattern(options.metric) if options.metric else None) if measured else None
    limit = options.max_probes or (math.inf if options.scan else 500)
    return Quarry(judge, gauge, options.deterministic, options.confidence, limit)


def _judge(session: Session) -> Judge:
    options = session.options
    return Judge(parse_pattern(options.match) if options.match else None, options.any_failure, options.test)


def _store(trail: Trail) -> None:
    session = trail.session
    result = session.stamp(result_of(trail))
    session.history.save_result(session.id, result, result.summary, finished=False)


def result_of(trail: Trail) -> RunResult:
    """The reproducer runs the command again in the very environment and checkout that failed."""
    result, session = trail.result(), trail.session
    if trail.reproducer is None:
        return result
    return replace(result, reproduce=shell_command(session.id, trail.reproducer, "--rerun"))


def _setting(session: Session, trail: Trail, kind: str, bad: End) -> Setting:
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
    if lack := session.executor.lack(template.recipe):
        raise InfraError(f"this cannot run here: {lack}")
    scripts = scripts_digest(template, request.cwd)
    if session.memo("scripts", str, lambda: scripts) != scripts:
        raise UsageError("a script that the command names has changed since this run began; start a new run")
    sources = {**(matrix.sources if matrix else {}), **parse_sources(options.source, request.cwd)}
    return Setting(Descent(trail, sources), template, matrix, cell)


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


def _commits(setting: Setting, good: End | None, bad: End) -> None:
    session, descent, options = setting.session, setting.descent, setting.session.options
    repository = repository_of(session.request.cwd)
    commits = project_commits(session, repository, setting.template, setting.matrix.install if setting.matrix else None)

    def commit(end: End, tip: str = "HEAD") -> str:
        if end.kind == "date":
            return commits.at_date(end.text, tip)
        return repository.commit("HEAD" if end.text == "latest" and not repository.find("latest") else end.text)

    new = session.memo("bad", str, lambda: commit(bad))
    if good:
        old: str | None = session.memo("good", str, lambda: commit(good, new if bad.kind != "date" else "HEAD"))
    else:
        line = commits.earlier(new)
        back = descent.first_good(len(line) - 1, lambda back: commits.pair(line[back], new, fix=False), "commit")
        old = line[back] if back else None
    if old is None:
        return
    if options.good_lock and options.bad_lock:
        before, after = _read_locks(setting, options.good_lock, options.bad_lock)[1:]
        search_sides(descent, commits, old, new, before, after)
        return
    for note in working_tree_notes(session, commits, (old, new)):
        session.note(note)
    descent.commits(commits, old, new)
    if descent.trail.status == "good-end-fails" and setting.matrix and setting.cell:
        name = matrix_name(setting.matrix)
        if hint := nearest_passing(session.history, name, setting.matrix, setting.cell):
            descent.trail.reasons.append(hint)


def _versions(setting: Setting, good: End | None, bad: End) -> None:
    descent, asked = setting.descent, parse_requirement(setting.session.options.package or "")
    if asked.specifier or asked.url:
        raise UsageError(f"--package takes the name alone ({asked.name}); the versions go in --good and --bad")
    package, recipe = canonicalize_name(asked.name), setting.template.recipe
    recipe = recipe.with_packages(requirements=(*recipe.wanted.requirements, str(asked)))
    releases = descent.listing(package, asking_for(replace(setting.template, recipe=recipe), package, ""))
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
        descent.trail.status, descent.trail.fix = "good-end-fails", True
        descent.trail.reasons.append(f"{package} {new.version} is the newest release, so there is no fix yet.")
        return
    descent.versions(releases, old, new)


def _read_locks(setting: Setting, *files: str) -> tuple[Probe, dict[str, str], dict[str, str]]:
    """Each lock, made whole: with what the options add, and with any dependency that it leaves out."""
    session, template = setting.session, setting.template
    wanted = template.recipe.wanted
    try:
        markers = find_python(wanted.python, wanted.base_env).markers
    except SetupFailed:
        markers = {}
    locks = [(file, read_requirements(session.request.cwd / file)) for file in files]
    for file, lock in locks:
        if not lock.requirements:
            session.note(f"{file} lists no package at all; if its export failed, the answer means nothing")
        wanted = replace(wanted, indexes=merge_indexes(lock.indexes, wanted.indexes))
        for note in lock.notes:
            session.note(note)
    template = replace(template, recipe=replace(template.recipe, packages=wanted))
    listed = [pins_of(lock.requirements, markers, file) for file, lock in locks]
    whole, held = [], {**listed[0], **listed[1]}
    for file, pins in zip(files[::-1], listed[::-1], strict=True):
        lines = tuple(pin_requirement(name, pin) for name, pin in pins.items())
        others = tuple(
            line for line in wanted.requirements if canonicalize_name(parse_requirement(line).name) not in pins
        )
        recipe = template.recipe.with_packages(
            requirements=(*lines, *others), overrides=lines, preferred=held, locked=False, allow_sdist=True,
            newest={name: pre for name, pre in wanted.newest.items() if name not in pins},
        )  # fmt: skip
        (outcome,) = session.prepare([(file, replace(template, recipe=recipe))])
        if outcome.kind != "pass":
            raise UsageError(f"{file} cannot be installed: {outcome.reason}")
        whole.append({**pins_at(outcome.point), **{name: pin for name, pin in pins.items() if pin[0] == "@"}})
        held = {**whole[-1], **held}
    return template, whole[1], whole[0]


def _locks(setting: Setting, good: End | None, bad: End) -> None:
    assert good
    setting.descent.pins(*_read_locks(setting, good.text, bad.text))


def _dates(setting: Setting, good: End | None, bad: End) -> None:
    session, template = setting.session, setting.template

    def pins_on(moment: str) -> dict[str, str] | None:
        recipe = template.recipe.with_packages(as_of=moment, preferred={}, locked=False)
        (outcome,) = session.prepare([(f"as of {moment[:10]}", replace(template, recipe=recipe))])
        if outcome.notes:
            raise UsageError(f"{outcome.notes[0].partition(', so')[0]}; use two lock files and not dates")
        if outcome.kind != "pass" and good:
            raise UsageError(f"the requirements cannot be resolved as of {moment[:10]}: {outcome.reason}")
        return pins_at(outcome.point) if outcome.kind == "pass" else None

    if (after := pins_on(bad.text)) is None:
        raise UsageError(f"the requirements cannot be resolved as of {bad.text[:10]}")
    if good:
        before = pins_on(good.text)
    else:
        earlier: dict[int, dict[str, str] | None] = {}

        def pair(days: int) -> Space | Judgement:
            moment = format_moment(to_datetime(bad.text) - timedelta(days))
            pins = earlier[days] = pins_on(moment)
            if pins is None or not moves(pins, after):
                return "untestable" if pins is None else "bad"
            ends = (pinned(template, pins), pinned(template, after))
            return Space("pin", "", (moment[:10], bad.text[:10]), ends.__getitem__, Graph.line(2))

        before = earlier.get(setting.descent.first_good(4096, pair, "date") or 0)
    if before is not None:
        setting.descent.pins(template, before, after)


def _cells(setting: Setting, good: End | None, bad: End) -> None:
    matrix, session = setting.matrix, setting.session
    assert good and matrix and setting.cell
    search_cells(
        setting.descent, matrix, matrix.cell(good.text), setting.cell, lambda cell: _in_cell(session, matrix, cell)
    )


_SEARCHES: dict[str, Callable[[Setting, End | None, End], None]] = {
    "commit": _commits,
    "version": _versions,
    "lock": _locks,
    "date": _dates,
    "cell": _cells,
}
