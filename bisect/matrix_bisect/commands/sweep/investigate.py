"""Verifies one finding of a sweep, and follows it from the last good point down to a culprit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from matrix_bisect.commands.run import make_settings
from matrix_bisect.commands.triage.verify import Verifier
from matrix_bisect.config.matrix import Cell, Matrix
from matrix_bisect.envs.checkouts.git import Repository
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.hunt.judges.failure import FailureJudge
from matrix_bisect.hunt.progress import Progress
from matrix_bisect.model.events import Event
from matrix_bisect.model.pins import moves, pins_at
from matrix_bisect.model.probe import FAILURES, Probe
from matrix_bisect.model.recipe import Command
from matrix_bisect.model.results import Finding, RunResult, TestVerdict
from matrix_bisect.model.test_id import TestId
from matrix_bisect.runtime.probes import DEFAULT_CAP, cell_probe, single_test_commands
from matrix_bisect.runtime.scheduler import usable
from matrix_bisect.runtime.session import Session
from matrix_bisect.spaces.axes import search_cells, search_sides
from matrix_bisect.spaces.commits.history import Commits
from matrix_bisect.spaces.commits.project import project_commits
from matrix_bisect.spaces.commits.tags import parse_sources
from matrix_bisect.spaces.descent import Descent
from matrix_bisect.spaces.ends import End
from matrix_bisect.spaces.pins.changes import pinned
from matrix_bisect.spaces.releases.advice import advise
from matrix_bisect.spaces.releases.listing import asking_for
from matrix_bisect.store.history import History
from matrix_bisect.support.errors import InfraError, UsageError
from matrix_bisect.support.serial import from_data
from matrix_bisect.support.units import count

from .findings import Case, ticket_id
from .kept_wheels import kept_wheels

_MOST_HANGS = 3  # each costs a whole cap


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

    def applied_to(self, finding: Finding) -> Finding:
        search = self.search or finding.search
        return replace(
            finding,
            state="flaky" if self.flaky else finding.state,
            pending=self.pending,
            verdicts=self.verdicts or finding.verdicts,
            search=search,
            culprits=search.culprits if search else (),
            notes=tuple(dict.fromkeys([*(n for n in finding.notes if n.startswith("The working tree")), *self.notes])),
        )


def merged_investigation(history: History, case: Case) -> Investigation | None:
    stored = history.recall("investigations", ticket_id(case))
    return from_data(stored, Investigation) if stored else None


@dataclass
class Investigator:
    session: Session
    matrix: Matrix
    name: str
    case: Case

    def investigate(self) -> Investigation:
        case, found = self.case, Investigation(self.case.fingerprint)
        try:
            cell = self.matrix.cell(case.cell)
            if lack := self.session.scheduler.executor.lack(self._probe(cell).recipe):
                raise InfraError(lack)
            verdicts, tests, real = self._verify(cell)
            found = replace(found, verdicts=verdicts, flaky=not real)
            if not real:
                return found
            progress = self._search(cell, tests)
            search, found = progress.result(), replace(found, unexplained=self._unexplained(cell, tests, progress))
        except (InfraError, SetupFailed) as error:
            return replace(found, pending=True, notes=(f"The search could not run, and will be tried again: {error}",))
        except UsageError as error:
            return replace(found, notes=(f"It was not bisected: {error}.",))
        cut_short = search.levels[-1].status == "inconclusive" if search.levels else True
        return replace(found, search=search, pending=cut_short and self.session.scheduler.out_of_time)

    def _probe(self, cell: Cell, tests: Sequence[str] = ()) -> Probe:
        probe = cell_probe(self.session, self.matrix, cell)[0]
        probe = replace(
            probe, recipe=probe.recipe.with_packages(kept_wheels=str(kept_wheels(self.session.history, self.name)))
        )
        return self._verifier(probe).probe(tests) if tests else probe

    def _verifier(self, template: Probe) -> Verifier:
        def commands(tests: Sequence[str]) -> tuple[Command, ...]:
            return single_test_commands(self.matrix, template.commands, tests)

        return Verifier(self.session, template, commands, template.test_timeout or min(DEFAULT_CAP, template.timeout))

    def _verify(self, cell: Cell) -> tuple[tuple[TestVerdict, ...], Sequence[str], bool]:
        """The verdicts; the tests to run in the search, or none for the whole command; whether it is steady."""
        case, session = self.case, self.session
        if case.signature.kind == "lost":  # what deselects a test is undone when it is run alone
            return (), case.tests[:1] if case.signature.cause == "skipped" else (), True
        if case.signature.kind not in FAILURES or session.scheduler.out_of_time:
            return (), case.tests[:1], True
        session.emit(Event("step", f"Verifying {case.tests[0] if case.tests else case.cell}"))
        tonight = pinned(self._probe(cell), pins_at(case.bad))
        verifier = self._verifier(tonight)
        verifier.alone(case.tests)
        if all(map(verifier.passes_alone, case.tests)):
            verifier.find_poisoners(case.order)
        verdicts = tuple(verifier.verdict(test) for test in case.tests if verifier.runs[test])
        for verdict in verdicts:
            if verdict.verdict in FAILURES or verdict.caused_by:
                return verdicts, [*verdict.caused_by, verdict.id], True
        if any(verdict.verdict == "flaky" for verdict in verdicts):
            return verdicts, (), False
        # It passes alone, or is no test's failure. Only the whole command can tell luck from a fault.
        judge = FailureJudge(targets=[case.signature], settled=True)
        for _ in range(2):
            (outcome,) = session.scheduler.run_all([(f"{case.cell}, again", tonight)], session.scheduler.step("again"))
            if judge.judge(usable(outcome))[0] == "good":
                return verdicts, (), False
        return verdicts, (), True

    def _judge(self, tests: Sequence[str]) -> FailureJudge:
        signature = self.case.signature
        if signature.kind == "lost":
            return FailureJudge(test=self.case.tests[0], lost=True)
        if signature.kind in ("conflict", "unbuildable"):
            return FailureJudge(broken=True)
        if signature.kind not in FAILURES:
            raise UsageError("no test that passed before is missing, so there is nothing to follow")
        return FailureJudge(test=tests[-1]) if tests else FailureJudge(targets=[signature], settled=True)

    def _search(self, cell: Cell, tests: Sequence[str]) -> Progress:
        case, session = self.case, self.session
        if case.good is None:
            raise UsageError("the cell has no history, and no other cell passes to compare it with")
        progress = Progress(session, make_settings(session, self._judge(tests)))
        descent = Descent(
            progress, {**self.matrix.sources, **parse_sources(session.options.source, session.request.cwd)}
        )
        template = self._probe(cell, tests)
        before, after = pins_at(case.good), pins_at(case.bad)
        commits = self._commits(template) if not case.good_cell and case.good_commit != case.bad_commit else None
        ends = (case.good_commit or "", case.bad_commit or "")
        if case.good_cell:
            search_cells(
                descent, self.matrix, self.matrix.cell(case.good_cell), cell, lambda other: self._probe(other, tests)
            )
        elif not case.bad.key:
            self._unresolved(descent, template, commits, before)
        elif commits and moves(before, after):
            search_sides(descent, commits, *ends, before, after)
        elif commits:
            descent.commits(replace(commits, probe=lambda commit: pinned(commits.probe(commit), after)), *ends)
        elif moves(before, after):
            descent.pins(template, before, after)
        else:
            raise UsageError("the pins and the commit are the same as on the last good night")
        if progress.status == "good-end-fails" and not case.good_cell:
            if case.new_test and commits and tests:
                return self._who_added(template, tests[-1])
            if changed := moves(case.good.env, case.bad.env):
                progress.reasons.append(f"The matrix file now sets other variables: {', '.join(changed)}.")
        advise(descent)
        return progress

    def _who_added(self, template: Probe, test: str) -> Progress:
        progress = Progress(self.session, make_settings(self.session, FailureJudge(test=test, added=True)))
        progress.reasons.append("The test is new, and would have failed on the last good night too.")
        commits = self._commits(pinned(template, pins_at(self.case.bad)), carry=False)
        assert commits
        Descent(progress, {}).commits(commits, self.case.good_commit or "", self.case.bad_commit or "")
        return progress

    def _unexplained(self, cell: Cell, searched: Sequence[str], progress: Progress) -> tuple[str, ...]:
        """One check can fail for two causes, so the other tests are run once on each side of the culprit."""
        functions = {test.partition("[")[0] for test in searched}
        others = [test for test in self.case.others if test.partition("[")[0] not in functions]
        others = others[: _MOST_HANGS if self.case.signature.kind == "hang" else None]
        if not (others and searched and progress.boundary) or self.case.signature.kind not in FAILURES:
            return ()
        wanted = self._probe(cell, others)
        probes = [
            (
                f"{count(len(others), 'other test')}, {when}",
                replace(side, commands=wanted.commands, select=wanted.select, timeout=wanted.timeout),
            )
            for when, side in zip(("before", "after"), progress.boundary, strict=True)
        ]
        before, after = (
            {t.id: t.outcome for t in o.tests}
            for o in self.session.scheduler.run_all(probes, self.session.scheduler.step("others"))
        )
        return tuple(test for test in map(TestId, others) if before.get(test) in FAILURES or after.get(test) == "pass")

    def _unresolved(self, descent: Descent, template: Probe, commits: Commits | None, before: dict[str, str]) -> None:
        """Tonight has no pins, as it could not be installed. Either a floating package did that, or a commit."""
        for package, pre in template.recipe.wanted.newest.items():
            releases = descent.listing(package, asking_for(template, package, ""))
            newest = releases.find(End("version", "nightly" if pre else "latest"))
            if package in before and newest.version != before[package]:
                descent.versions(releases, releases.find(End("version", before[package])), newest)
                if descent.progress.culprits:
                    return
        if commits:
            descent.commits(commits, self.case.good_commit or "", self.case.bad_commit or "")
        elif not descent.progress.levels:
            raise UsageError("neither a floating package nor the commit has changed")

    def _commits(self, template: Probe, *, carry: bool = True) -> Commits | None:
        case, root = self.case, self.matrix.source_folder
        repository = Repository.around(root)
        if not repository or not case.good_commit or not case.bad_commit:
            return None
        repository.commit(case.good_commit)  # in a shallow clone, this names the remedy
        # A test that is new since the good night is taken back to the older commits.
        files = [root / test.partition("::")[0] for test in case.tests[:1] if case.new_test and carry]
        carried = [str(file) for file in files if file.exists()]
        return project_commits(self.session, repository, template, self.matrix.install or "none", carried)
