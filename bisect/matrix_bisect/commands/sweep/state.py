"""What the steps of a sweep hand to each other."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from matrix_bisect.commands.matrix.cells import matrix_name
from matrix_bisect.commands.matrix.rules import find_rules
from matrix_bisect.config.matrix import Matrix
from matrix_bisect.config.options import ENVIRONMENT, Options
from matrix_bisect.config.project import seconds
from matrix_bisect.inputs.failures.trackers import GITHUB_EXPORT, GITLAB_EXPORT, ISSUES_ON_A_PAGE, Issue, read_issues
from matrix_bisect.model.probe import SAYS_NOTHING
from matrix_bisect.model.results import ALARMS, CellResult, Finding, SweepResult
from matrix_bisect.runtime.probes import open_matrix
from matrix_bisect.runtime.session import Session
from matrix_bisect.store.history import Night
from matrix_bisect.support.serial import digest

from .findings import Tracked

_NIGHTS_LOOKED_BACK = 60
_MOST_URGENT_FIRST = (*ALARMS, "infra", "ongoing", "flaky", "fixed", "known")


@dataclass
class Sweep:
    """A sweep as far as it has come. It has a result at every moment, in case it is interrupted."""

    session: Session
    matrix: Matrix
    name: str  # under which the history of the matrix is kept
    issues: list[Issue]
    night: str  # the run under which tonight's cells are stored
    time: str  # when that run began
    cells: Sequence[CellResult] = ()
    open: list[Tracked] = field(default_factory=list)  # the findings that the next sweep will follow
    shown: list[Finding] = field(default_factory=list)  # those in tonight's report
    now_passing: Sequence[str] = ()
    _experiments: dict[str, bool] = field(default_factory=dict)  # by run

    @classmethod
    def begin(cls, session: Session) -> Sweep:
        """Read the matrix file and the tracker's exports, so that a mistake in them shows before any work."""
        matrix = open_matrix(session.request)
        issues = []
        for file in session.options.issues:
            exported = read_issues(Path(file))
            if len(exported) == ISSUES_ON_A_PAGE:
                session.note(
                    f"{file} has just {ISSUES_ON_A_PAGE} issues, and so may be only the first page. "
                    f"To get them all: `{GITHUB_EXPORT}`, or `{GITLAB_EXPORT}`"
                )
            issues += exported
        return cls(session, matrix, matrix_name(matrix), issues, night=session.id, time=session.started)

    @property
    def lock_file(self) -> Path:
        """The lock that all sweeps of this matrix share."""
        return self.session.history.home / "locks" / f"{digest(self.name)}.lock"

    def apply_budget(self) -> None:
        """Let --budget stop the work from now on. The matrix comes before: without it there is nothing to report."""
        if budget := seconds(self.session.options.budget):
            self.session.scheduler.deadline = self.session.clock + budget

    def nights_of(self, cell: str, limit: int = _NIGHTS_LOOKED_BACK) -> list[Night]:
        """Return the recent nights on which a cell ran, newest first."""
        nights = self.session.history.nights(self.name, cell, limit=limit)
        return [night for night in nights if night.status not in SAYS_NOTHING and not self._is_experiment(night.run)]

    def _is_experiment(self, run: str) -> bool:
        """Return whether a run was a `bisect matrix` whose options set its cells up otherwise than tonight's do."""
        if run not in self._experiments:
            history = self.session.history
            one_offs = history.runs("matrix", prefix=run, limit=1)
            self._experiments[run] = any(
                _set_up(one_off.request) != _set_up(history.run(self.session.id).request) for one_off in one_offs
            )
        return self._experiments[run]

    def result(self) -> SweepResult:
        """Return what is known so far."""
        findings = sorted(self.shown, key=lambda finding: _MOST_URGENT_FIRST.index(finding.state))
        return SweepResult(
            file=str(self.matrix.file),
            matrix=self.name,
            findings=tuple(findings),
            cells=tuple(self.cells),
            rules=find_rules(self.matrix, self.cells),
            now_passing=tuple(self.now_passing),
            trackers=tuple(Path(file).name for file in self.session.options.issues),
        )


def _set_up(request: dict[str, Any]) -> list[object]:
    """Return the options of a stored request that change what runs in a cell."""
    names = [option.name for option in fields(Options) if option.metadata["group"] == ENVIRONMENT.heading]
    defaults = Options()  # for the options that an older release did not have
    return [request["options"].get(name, getattr(defaults, name)) or None for name in names]
