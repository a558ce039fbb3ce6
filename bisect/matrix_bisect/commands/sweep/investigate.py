"""Verifies one finding of a sweep, and follows it from the last good point down to a culprit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from matrix_bisect.commands.matrix.outcomes import metrics_of
from matrix_bisect.commands.reproducing import with_failure
from matrix_bisect.commands.triage.verify import Verifier
from matrix_bisect.config.matrix import Cell, Matrix
from matrix_bisect.config.spelling import run_words
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.hunt.conclusion import Sides
from matrix_bisect.hunt.descent import descend, search_to_the_end
from matrix_bisect.hunt.earlier import EarlierRun
from matrix_bisect.hunt.judges.base import Judge
from matrix_bisect.hunt.judges.build import BuildJudge
from matrix_bisect.hunt.judges.failure import FailureJudge
from matrix_bisect.hunt.judges.number import MetricJudge
from matrix_bisect.hunt.judges.presence import LostTestJudge, NewTestJudge
from matrix_bisect.hunt.progress import Progress
from matrix_bisect.hunt.settings import SearchSettings
from matrix_bisect.model.events import Event
from matrix_bisect.model.pins import moves, pins_at
from matrix_bisect.model.probe import FAILURES, Outcome, Probe
from matrix_bisect.model.results import Finding, Reproducer, RunResult, TestVerdict
from matrix_bisect.model.test_id import TestId
from matrix_bisect.reproducers.make import make_reproducer
from matrix_bisect.reproducers.subject import Side, Subject, subject_of_search
from matrix_bisect.runtime.probes import DEFAULT_CAP, cell_probe, single_test_commands
from matrix_bisect.runtime.scheduler import usable
from matrix_bisect.runtime.session import Session
from matrix_bisect.spaces.commits.known import known_sources
from matrix_bisect.spaces.pins.changes import pinned
from matrix_bisect.store.history import History
from matrix_bisect.support.errors import InfraError, UsageError
from matrix_bisect.support.serial import from_data
from matrix_bisect.support.units import count

from .earlier_nights import runs_on_good_nights
from .findings import UNCOMMITTED_CHANGES, Case, ticket_id
from .kept_wheels import kept_wheels
from .last_good import SinceLastGood
from .reproducers import place_of_reproducer

_MOST_HANGS = 3  # each costs a whole cap
_RUNS_OF_WHOLE_COMMAND = 2


@dataclass(frozen=True)
class Investigation:
    """What is learnt about a finding. It may be learnt on another runner, and sent back in a bundle."""

    fingerprint: str
    flaky: bool = False
    pending: bool = False
    verdicts: tuple[TestVerdict, ...] = ()
    search: RunResult | None = None
    notes: tuple[str, ...] = ()
    unexplained: tuple[str, ...] = ()  # tests that fail alike, and not through this culprit
    reproducer: Reproducer | None = None
    packed_reproducer: str = ""  # its folder, on the way from another runner

    def applied_to(self, finding: Finding) -> Finding:
        """Return a finding with what was learnt. Of its notes, those of an earlier investigation are replaced."""
        search = self.search or finding.search
        kept_notes = [note for note in finding.notes if note == UNCOMMITTED_CHANGES]
        return replace(
            finding,
            state="flaky" if self.flaky else finding.state,
            pending=self.pending,
            verdicts=self.verdicts or finding.verdicts,
            search=search,
            reproducer=self.reproducer or finding.reproducer,
            culprits=search.culprits if search else (),
            notes=tuple(dict.fromkeys([*kept_notes, *self.notes])),
        )


def merged_investigation(history: History, case: Case) -> Investigation | None:
    """Return what another runner has learnt about a case, if its bundle was merged."""
    stored = history.recall("investigations", ticket_id(case))
    return from_data(stored, Investigation) if stored else None


@dataclass(frozen=True)
class _Verified:
    """What running a finding's tests again has shown."""

    verdicts: tuple[TestVerdict, ...] = ()
    tests: Sequence[str] = ()  # to run in the search; none for the whole command
    is_steady: bool = True
    failures: Sequence[Outcome] = ()  # the runs of just that, all of which failed


@dataclass
class Investigator:
    """Investigates one case of the matrix whose history is kept under `name`."""

    session: Session
    matrix: Matrix
    name: str
    case: Case
    _subject: Subject | None = None  # the two sides that its search ended at

    def investigate(self) -> Investigation:
        """Verify the failure, and search for its culprit if it is steady."""
        found = Investigation(self.case.fingerprint)
        try:
            cell = self.matrix.cell(self.case.cell)
            if lack := self.session.scheduler.executor.lack(self._probe(cell).recipe):
                raise InfraError(lack)
            verified = self._verify(cell)
            found = replace(found, verdicts=verified.verdicts, flaky=not verified.is_steady)
            if found.flaky:
                return found
            progress = self._search(cell, verified.tests, self._earlier_runs(verified))
            unexplained = self._unexplained(cell, verified.tests, progress.record.sides)
        except (InfraError, SetupFailed) as error:
            return replace(found, pending=True, notes=(f"The search could not run, and will be tried again: {error}",))
        except UsageError as error:
            return replace(found, notes=(f"It was not bisected: {error}.",))
        search = progress.result()
        if self.case.signature.kind == "slow" and search.status == "not-reproduced":
            return replace(found, search=search, flaky=True)  # measured side by side, the two nights are alike
        is_unfinished = not search.levels or search.levels[-1].status == "inconclusive"
        pending = is_unfinished and self.session.scheduler.out_of_time
        found = replace(found, search=search, unexplained=unexplained, pending=pending)
        self._subject = subject_of_search(progress, search)
        return replace(found, search=with_failure(search, self._subject)) if self._subject else found

    def reproducer(self) -> Reproducer | None:
        """Return a reproducer of the boundary that `investigate` found, or else of the case as it failed tonight."""
        if self._subject:
            return self._reproducer(self._subject)
        case = self.case
        tests = case.tests[:1] if case.signature.kind != "lost" else ()
        try:
            probe = self._probe(self.matrix.cell(case.cell), tests)
            failures = [case.signature] if case.signature.kind in FAILURES else []
            judge = FailureJudge(targets=failures, settled=True) if failures else self._judge(tests)
            can_run = not self.session.options.no_run and not self.session.scheduler.executor.lack(probe.recipe)
        except (UsageError, InfraError, SetupFailed):
            return None
        outcome = Outcome("fail", point=case.bad, signature=case.signature, ran=not judge.judges_builds)
        return self._reproducer(Subject(Side("bad", probe, outcome), None, judge, failures), may_run=can_run)

    def _reproducer(self, subject: Subject, *, may_run: bool = True) -> Reproducer:
        path = place_of_reproducer(self.session, self.case.fingerprint)
        may_run = may_run and not self.session.scheduler.out_of_time
        return make_reproducer(self.session, subject, path, may_run=may_run)

    def _probe(self, cell: Cell, tests: Sequence[str] = ()) -> Probe:
        """Return the probe that runs some tests in a cell, or its whole command."""
        probe, _ = cell_probe(self.session, self.matrix, cell)
        wheels = kept_wheels(self.session.history, self.name)
        probe = replace(probe, recipe=probe.recipe.with_packages(kept_wheels=str(wheels)))
        if probe.recipe.image and cell.id == self.case.cell:  # its tag may have moved again since that night
            probe = replace(probe, recipe=probe.recipe.at_image(self.case.bad.image))
        if self.case.signature.kind == "slow":
            return metrics_of(self.matrix).recorded_by(probe)
        return self._verifier(probe).probe(tests) if tests else probe

    def _verifier(self, template: Probe) -> Verifier:
        commands = partial(single_test_commands, self.matrix, template.commands)
        return Verifier(self.session, template, commands, template.test_timeout or min(DEFAULT_CAP, template.timeout))

    def _verify(self, cell: Cell) -> _Verified:
        """Run the failing tests alone, to learn whether they fail steadily and which the search must run."""
        case, session = self.case, self.session
        if case.signature.kind == "lost":  # what deselects a test is undone when it is run alone
            return _Verified(tests=case.tests[:1] if case.signature.cause == "skipped" else ())
        if case.signature.kind not in FAILURES or session.scheduler.out_of_time:
            return _Verified(tests=case.tests[:1])

        session.emit(Event("step", f"Verifying {case.tests[0] if case.tests else case.cell}"))
        tonight = pinned(self._probe(cell), pins_at(case.bad))
        verifier = self._verifier(tonight)
        verifier.alone(case.tests)
        if all(map(verifier.passes_alone, case.tests)):
            verifier.find_poisoners(case.order)
        verdicts = tuple(verifier.verdict(test) for test in case.tests if verifier.runs[test])
        for verdict in verdicts:
            if verdict.caused_by:
                return _Verified(verdicts, [*verdict.caused_by, verdict.id])
            if verdict.verdict in FAILURES:
                return _Verified(verdicts, [verdict.id], failures=verifier.runs[verdict.id])
        if any(verdict.verdict == "flaky" for verdict in verdicts):
            return _Verified(verdicts, is_steady=False)
        # It passes alone, or is no test's failure. Only the whole command can tell luck from a fault.
        failures = self._fail_again(tonight)
        return _Verified(verdicts, is_steady=bool(failures), failures=failures)

    def _fail_again(self, tonight: Probe) -> list[Outcome]:
        """Run the whole command again, and return the outcomes. The list is empty if one was good."""
        outcomes = []
        scheduler = self.session.scheduler
        judge = FailureJudge(targets=[self.case.signature], settled=True)
        for _ in range(_RUNS_OF_WHOLE_COMMAND):
            (outcome,) = scheduler.run_all([(f"{self.case.cell}, again", tonight)], scheduler.step("again"))
            if judge.judge(usable(outcome)).judgement == "good":
                return []
            outcomes.append(outcome)
        return outcomes

    def _earlier_runs(self, verified: _Verified) -> list[EarlierRun]:
        """Return what the verification and the cell's history have shown of the failure's rates."""
        failed = [outcome for outcome in verified.failures if outcome.kind in FAILURES]
        if not failed:
            return []
        test = verified.tests[-1] if verified.tests else None
        runs = [EarlierRun(on_bad_side=True, failed=True, log=outcome.log) for outcome in failed]
        return runs + runs_on_good_nights(self.session.history, self.name, self.case.cell, test)

    def _judge(self, tests: Sequence[str]) -> Judge:
        signature = self.case.signature
        if signature.kind == "lost":
            return LostTestJudge(test=self.case.tests[0])
        if signature.kind == "slow":
            return MetricJudge(metrics_of(self.matrix), only=signature.cause)
        if signature.kind in ("conflict", "unbuildable"):
            return BuildJudge()
        if signature.kind not in FAILURES:
            raise UsageError("no test that passed before is missing, so there is nothing to follow")
        if tests:
            return FailureJudge(test=tests[-1])
        return FailureJudge(targets=[signature], settled=True)

    def _progress(self, judge: Judge, earlier: Sequence[EarlierRun] = ()) -> Progress:
        sources = known_sources(self.session, self.matrix)
        settings = SearchSettings.from_options(self.session.options, judge, sources)
        settings.command_line = self._as_a_run(judge)
        return Progress(self.session, replace(settings, earlier=earlier, checks_latest=True))

    def _as_a_run(self, judge: Judge) -> list[str]:
        """Return the words of a `bisect run` between the commits of the two nights, if one would make this search."""
        case, request = self.case, self.session.request
        commits_differ = case.good_commit and case.bad_commit and case.good_commit != case.bad_commit
        if not commits_differ or not isinstance(judge, FailureJudge):
            return []
        matrix = request.inputs[0] if request.inputs else None
        options = replace(request.options, matrix=matrix, cell=case.cell, test=judge.hunted_test)
        return run_words(replace(request, options=options, good=case.good_commit, bad=case.bad_commit, command=()))

    def _search(self, cell: Cell, tests: Sequence[str], earlier: Sequence[EarlierRun]) -> Progress:
        """Search all that has changed since the last good point, and return what that has established."""
        case = self.case
        space = SinceLastGood(self.session, self.matrix, case, partial(self._probe, tests=tests))
        progress = self._progress(self._judge(tests), earlier)
        search_to_the_end(space, progress)
        if progress.status != "good-end-fails" or case.good_cell or case.good is None:
            return progress

        if case.new_test and tests:
            tonight = pinned(self._probe(cell, tests), pins_at(case.bad))
            if commits := space.commits(tonight, carries_new_test=False):
                progress = self._progress(NewTestJudge(test=tests[-1]))
                progress.explain("The test is new, and would have failed on the last good night too.")
                descend(commits, progress)
                return progress
        if changed := moves(case.good.env, case.bad.env):
            progress.explain(f"The matrix file now sets other variables: {', '.join(changed)}.")
        return progress

    def _unexplained(self, cell: Cell, searched: Sequence[str], sides: Sides | None) -> tuple[str, ...]:
        """Return the case's other tests that the culprit does not break. One check can fail for two causes."""
        kind = self.case.signature.kind
        functions = {TestId(test).function for test in searched}
        others = [test for test in map(TestId, self.case.others) if test.function not in functions]
        if kind == "hang":
            others = others[:_MOST_HANGS]
        if not (others and searched and sides) or kind not in FAILURES:
            return ()

        wanted = self._probe(cell, others)
        probes = []
        for when, side in (("before", sides.good), ("after", sides.bad)):
            probe = replace(side, commands=wanted.commands, select=wanted.select, timeout=wanted.timeout)
            probes.append((f"{count(len(others), 'other test')}, {when}", probe))
        scheduler = self.session.scheduler
        before, after = scheduler.run_all(probes, scheduler.step("others"))
        failed_before = {test.id for test in before.tests if test.outcome in FAILURES}
        passed_after = {test.id for test in after.tests if test.outcome == "pass"}
        return tuple(test for test in others if test in failed_before or test in passed_after)
