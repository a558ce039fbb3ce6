"""The later steps of a sweep: investigate each open finding, and decide what to show."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace

from matrix_bisect.commands.maintenance.shell import shell_command
from matrix_bisect.commands.matrix import bundles
from matrix_bisect.commands.matrix.command_lines import command_line
from matrix_bisect.model.probe import FAILURES
from matrix_bisect.model.results import ALARMS, Finding
from matrix_bisect.runners.table import is_pytest

from . import causes
from .comparison import Comparison
from .findings import Case, Tracked, ticket_id, title
from .investigate import Investigation, Investigator, merged_investigation
from .reproducers import packed, place_of_reproducer, unpacked
from .state import Sweep
from .tickets import read_ticket


def follow_up_findings(state: Sweep, comparison: Comparison) -> None:
    """Investigate the open findings, new ones first. A search that the budget cuts short goes on in the next sweep."""
    investigators: dict[str, Investigator] = {}  # by fingerprint, of the findings that were investigated here
    findings = causes.join(_investigate_all(state, comparison, investigators))
    findings = _with_reproducers(state, comparison, findings, investigators)
    state.shown = [*comparison.reported]
    for tracked in findings:
        if not comparison.is_quiet(tracked):
            state.shown.append(_as_shown(tracked, findings, comparison))
    state.open = [tracked for tracked in findings if tracked.finding.state != "flaky"]


def work_on_ticket(state: Sweep, ticket: str) -> None:
    """Investigate one finding, as a job of a CI fleet. The answer goes back in a bundle."""
    case = read_ticket(ticket)
    state.apply_budget()
    investigator = Investigator(state.session, state.matrix, state.name, case)
    investigation = investigator.investigate()
    if not investigation.flaky:
        investigation = replace(investigation, reproducer=investigator.reproducer())
    finding = Finding(
        state="ongoing",
        fingerprint=case.fingerprint,
        title=title(case.signature, case.tests, [case.cell]),
        cells=(case.cell,),
        tests=case.tests,
        signature=case.signature,
    )
    state.shown = [investigation.applied_to(finding)]
    if state.session.options.bundle:
        investigation = replace(investigation, packed_reproducer=packed(investigation.reproducer))
        bundles.write_finding_bundle(state.session, state.matrix, ticket_id(case), investigation)


def _investigate_all(state: Sweep, comparison: Comparison, investigators: dict[str, Investigator]) -> list[Tracked]:
    waiting = deque([*comparison.fresh, *comparison.still_open])
    done: list[Tracked] = []
    while waiting:
        # An interrupted sweep still shows every finding.
        state.shown = [tracked.finding for tracked in (*done, *waiting)] + comparison.reported
        tracked = waiting.popleft()
        if investigation := _investigate(state, tracked, comparison, investigators):
            if investigation.unexplained:
                tracked, rest = causes.split(tracked, investigation.unexplained)
                waiting.appendleft(rest)
            tracked = replace(tracked, finding=investigation.applied_to(tracked.finding))
        if tracked.finding.state != "ongoing":
            tracked = _with_commands(state, tracked)
        done.append(tracked)
    return done


def _investigate(
    state: Sweep, tracked: Tracked, comparison: Comparison, investigators: dict[str, Investigator]
) -> Investigation | None:
    """Return what another job has learnt about a finding, or else learn it here if that is possible tonight."""
    if not tracked.case or not tracked.finding.pending:
        return None
    if merged := merged_investigation(state.session.history, tracked.case):
        if merged.reproducer and merged.packed_reproducer:
            path = place_of_reproducer(state.session, merged.fingerprint)
            return replace(merged, reproducer=unpacked(merged.reproducer, merged.packed_reproducer, path))
        return merged
    showed_tonight = tracked.finding.state in ALARMS or comparison.was_seen(tracked)
    if state.session.options.no_run or not showed_tonight:
        return None
    investigator = Investigator(state.session, state.matrix, state.name, tracked.case)
    investigators[tracked.finding.fingerprint] = investigator
    subject = tracked.case.signature.test or tracked.case.cell or tracked.case.fingerprint
    with state.session.noting_about(f"in the search for {subject}"):
        return investigator.investigate()


def _with_reproducers(
    state: Sweep, comparison: Comparison, findings: Sequence[Tracked], investigators: Mapping[str, Investigator]
) -> list[Tracked]:
    """Give a reproducer to each finding that gets a draft. This comes last, so that the budget goes to the searches."""
    done = list(findings)
    for at, tracked in enumerate(findings):
        finding = tracked.finding
        investigator = investigators.get(finding.fingerprint)
        if finding.state not in ALARMS or not tracked.case or (finding.reproducer and not investigator):
            continue
        state.shown = [other.finding for other in done] + comparison.reported  # in case of an interruption
        investigator = investigator or Investigator(state.session, state.matrix, state.name, tracked.case)
        done[at] = replace(tracked, finding=replace(finding, reproducer=investigator.reproducer()))
    return done


def _with_commands(state: Sweep, tracked: Tracked) -> Tracked:
    """Add a command that shows the failure on this machine, and one that does so on any."""
    case = tracked.case
    assert case
    elsewhere = command_line("matrix", state.matrix, "--only", case.cell)
    has_probe_here = case.bad.key and not state.session.options.no_run
    if not has_probe_here:
        here = elsewhere
    elif _one_test_shows_it(state, case, tracked.finding):
        here = shell_command(state.session.id, case.cell, "--rerun", "--test", case.tests[0])
    else:
        here = shell_command(state.session.id, case.cell, "--rerun")
    return replace(tracked, finding=replace(tracked.finding, reproduce=here, elsewhere=elsewhere))


def _one_test_shows_it(state: Sweep, case: Case, finding: Finding) -> bool:
    if not case.tests or case.signature.kind == "lost":
        return False
    if finding.verdicts and finding.verdicts[0].verdict not in FAILURES:  # it does not fail alone
        return False
    commands = state.matrix.commands_of(state.matrix.cell(case.cell))
    return any(map(is_pytest, commands))


def _as_shown(tracked: Tracked, findings: Sequence[Tracked], comparison: Comparison) -> Finding:
    """Return a finding with the notes that hold only for tonight."""
    finding = tracked.finding
    notes = list(finding.notes)
    if finding.state == "ongoing" and not comparison.was_seen(tracked):
        notes.append("Not seen tonight, but its tests did not pass either.")
    if tracked.overflow:
        notes.append("There were too many different failures to list apart, so this finding holds the rest.")
    if harms := causes.harm_of_the_fix(finding, [other.finding for other in findings if other is not tracked]):
        notes += harms
        if finding.search:  # it would advise the release that does the harm
            finding = replace(finding, search=replace(finding.search, constraint=None))
    return replace(finding, notes=tuple(notes))
