"""`bisect triage`: names of failed tests in, a verified verdict for each out."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from matrix_bisect.config.project import seconds
from matrix_bisect.failures.signature import same_cause
from matrix_bisect.inputs.failures import read_path, read_stream
from matrix_bisect.inputs.failures.mentions import Mentions, Name
from matrix_bisect.inputs.failures.names import Suite
from matrix_bisect.model.events import Event
from matrix_bisect.model.probe import FAILURES, Probe, Signature, TestResult
from matrix_bisect.model.recipe import Command, Recipe
from matrix_bisect.model.results import Group, TestVerdict, TriageResult
from matrix_bisect.runtime.probes import (
    DEFAULT_CAP,
    cell_probe,
    is_pytest,
    open_matrix,
    single_test_commands,
    with_options,
    with_pytest,
)
from matrix_bisect.runtime.session import Session
from matrix_bisect.search.patterns import find_patterns, siblings
from matrix_bisect.support.errors import InfraError, UsageError
from matrix_bisect.support.serial import from_data
from matrix_bisect.support.units import count

from .collect import Collector
from .reproducers import Reproducers
from .verify import Verifier, worker_orders

_PYTEST = ("python", "-m", "pytest")
_TROUBLE = ("hang", "crash", "fail", "flaky", "collateral")


@dataclass(frozen=True)
class Named:
    """What the inputs say."""

    names: list[Name]
    orders: list[list[str]]
    unnamed: int
    never_ran: int
    notes: list[str]
    root: str | None = None  # where a stored run ran


@dataclass
class Triage:
    session: Session
    named: Named
    collector: Collector
    verifier: Verifier
    tests: list[str] = field(default_factory=list)
    extra: list[str] = field(default_factory=list)
    unmatched: dict[str, str] = field(default_factory=dict)


def triage(session: Session) -> TriageResult:
    state = _prepare(session, session.memo("inputs", Named, lambda: _read_inputs(session)))
    session.so_far = lambda: _result(state)
    suite = _match_names(state)
    if not session.options.list:
        session.emit(Event("step", f"Running {count(len(state.tests), 'test')}, each alone"))
        state.verifier.alone(state.tests)
        _replay_workers(state)
        if session.options.siblings:
            failing = [test for test in state.tests if state.verifier.verdict(test).verdict in FAILURES]
            state.extra = [test for test in siblings(failing, suite.ids) if test not in state.tests]
            session.emit(Event("step", f"Running {count(len(state.extra), 'sibling')}"))
            state.verifier.alone(state.extra)
    return _result(state)


def _read_inputs(session: Session) -> Named:
    mentions, root = Mentions(), None
    if not session.request.inputs and sys.stdin.isatty():
        raise UsageError("name a log, a JUnit file, a list of tests or a stored run, or pipe one in")
    for text in session.request.inputs or ("-",):
        path = session.request.cwd / text
        if text == "-":
            read_stream(sys.stdin.buffer, mentions, "the standard input")
        elif len(text) < 255 and path.exists() and path.suffix != ".py":
            read_path(path, mentions)
        elif "::" in text or text.endswith(".py"):
            mentions.add(text)
        elif len(text) >= 8 and session.history.runs(prefix=text, limit=1):
            root = _read_run(session, text, mentions) or root
        else:
            raise UsageError(f"{text} is not a file, a folder, a test's id or a stored run")
    return Named(list(mentions.names), mentions.orders, mentions.unnamed, mentions.never_ran, mentions.notes, root)


def _read_run(session: Session, id: str, mentions: Mentions) -> str | None:
    run, root = session.history.run(id), None
    records = list(session.history.probes(run.id).values())
    merged = [
        from_data(cell["tests"], list[TestResult]) for cell in (session.history.result(run.id) or {}).get("cells", [])
    ]
    if session.options.cell and (cell := open_matrix(session.request).cell(session.options.cell).id):
        records = [record for record in records if record.label == cell] or records
    failing = [record.label for record in records if record.outcome.kind in FAILURES]
    if run.kind in ("matrix", "sweep") and failing and not session.options.cell:
        mentions.notes.append(
            f"the tests failed in a cell; to run them with its pins and variables, add --cell {failing[0]}"
        )
    for record in records:
        root = record.probe.folder if record.outcome.tests and record.probe.folder.startswith("/") else root
    for tests in [record.outcome.tests for record in records] or merged:
        failed = [test for test in tests if test.outcome in (*FAILURES, "unfinished")]
        for test in failed:
            mentions.add(test.id)
        for order in worker_orders(test for test in tests if test.worker in {f.worker for f in failed}):
            mentions.keep_order(order)
        mentions.never_ran += sum(test.outcome == "not-run" for test in tests) if failed else 0
    return root


def _prepare(session: Session, named: Named) -> Triage:
    options, more = session.options, session.request.command
    matrix = open_matrix(session.request) if options.cell else None
    cap = seconds(options.test_timeout) or seconds(options.timeout) or (matrix and matrix.test_timeout) or DEFAULT_CAP
    commands: Sequence[Command] = [_PYTEST]
    if matrix:
        template, note = cell_probe(session, matrix, matrix.cell(options.cell or ""))
        commands = [command for command in template.commands if is_pytest(command)] or commands
        template = replace(template, folder=options.root or template.folder)
        named.notes.extend(filter(None, [note]))
    else:
        recipe = with_pytest(with_options(Recipe(), session), commands)
        if not (options.with_ or options.requirement or options.base_env or options.python):
            recipe = replace(recipe, packages=None)
        template = Probe(recipe, (), options.root or named.root or session.request.folder, cap)
    if options.root and not (session.request.cwd / options.root).is_dir():
        raise UsageError(f"--root {options.root} is not a folder")
    if lack := session.scheduler.executor.lack(template.recipe):
        raise InfraError(f"this cannot run here: {lack}")
    for note in named.notes:
        session.note(note)
    template = replace(template, timeout=cap, test_timeout=None)

    def for_tests(tests: Sequence[str]) -> tuple[Command, ...]:
        return tuple((*command, *more) for command in single_test_commands(matrix, commands, tests))

    return Triage(
        session, named, Collector(session, template, (*commands[0], *more)), Verifier(session, template, for_tests, cap)
    )


def _match_names(state: Triage) -> Suite:
    """A name that fits nothing, or several tests, is reported and never guessed."""
    names, found = state.named.names, dict[str, None]()
    if not names and not state.named.unnamed:
        state.session.note("the inputs name no failed test")
    suite = state.collector.suite(name.text for name in names)
    for name in sorted(names, key=lambda name: name.weak):
        match = suite.find(name.text, weak=name.weak)
        if name.weak and (
            found.keys() & set(match.ids) or any(_tail(match.name) == _tail(other) for other in state.unmatched)
        ):
            continue
        if match.problem:
            state.unmatched[match.name] = state.collector.excuse(match.name) or match.problem
        else:
            found.update(dict.fromkeys(match.ids))
    state.tests = list(found)
    return suite


def _tail(name: str) -> str:
    return name.partition("[")[0].replace(".", "::").rpartition("::")[2]


def _replay_workers(state: Triage) -> None:
    verifier = state.verifier
    for order in state.named.orders:
        innocent = {_tail(test) for test in state.tests if verifier.passes_alone(test)}
        last = max((at for at, name in enumerate(order) if _tail(name) in innocent or name.endswith(".py")), default=-1)
        if innocent and last >= 0:
            suite = state.collector.suite(order[: last + 1])
            matches = [suite.find(name) for name in order[: last + 1]]
            verifier.find_poisoners([id for match in matches if not match.problem for id in match.ids if "::" in id])


def group_verdicts(verdicts: Iterable[TestVerdict]) -> tuple[Group, ...]:
    groups: list[tuple[str, Signature, list[str]]] = []
    for test in verdicts:
        if test.signature and test.verdict:
            same = (
                ids for verdict, first, ids in groups if verdict == test.verdict and same_cause(first, test.signature)
            )
            if (ids := next(same, None)) is None:
                groups.append((test.verdict, test.signature, ids := []))
            ids.append(test.id)
    groups.sort(key=lambda group: (_TROUBLE.index(group[0]), -len(group[2])))
    return tuple(Group(verdict=verdict, signature=first.text, tests=tuple(ids)) for verdict, first, ids in groups)


def _result(state: Triage) -> TriageResult:
    listed, verifier = state.session.options.list, state.verifier
    lines = Reproducers(state.session.request, verifier.template, verifier.cap)
    verdicts = [TestVerdict(id=test) if listed else lines.add_to(verifier.verdict(test)) for test in state.tests]
    verdicts += [replace(lines.add_to(verifier.verdict(test)), sibling=True) for test in state.extra]
    verdicts += [
        TestVerdict(id=name, verdict="missing", reason=why) for name, why in state.unmatched.items() if not listed
    ]
    # What passed in the logs counts among the passing siblings too.
    suite = Suite(state.collector.tests)
    logged = (
        [suite.find(name) for order in state.named.orders for name in order[:20_000] if "::" in name]
        if not listed
        else []
    )
    failing = [verdict.id for verdict in verdicts if verdict.verdict in FAILURES]
    seen = dict.fromkeys(siblings(failing, (id for match in logged if not match.problem for id in match.ids)), "pass")
    seen |= {verdict.id: verdict.verdict for verdict in verdicts if verdict.verdict}
    return TriageResult(
        tests=tuple(verdicts), unmatched=tuple(state.unmatched), unmatched_reasons=state.unmatched,
        unnamed=state.named.unnamed, never_ran=state.named.never_ran, patterns=tuple(find_patterns(seen)),
        groups=group_verdicts(verdicts), point=state.collector.point, cap=verifier.cap, listed=listed,
    )  # fmt: skip
