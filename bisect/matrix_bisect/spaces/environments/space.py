"""Searches whose ends are two environments: locks, pastes, CI logs or dates."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from matrix_bisect.envs.checkouts.git import Repository
from matrix_bisect.hunt.descent import Space, descend
from matrix_bisect.hunt.progress import Progress
from matrix_bisect.inputs.failures.ci_log import TestRun
from matrix_bisect.inputs.packages.listing import Requirements
from matrix_bisect.model.pins import Pins
from matrix_bisect.model.probe import Probe
from matrix_bisect.spaces.commits.declared import with_project
from matrix_bisect.spaces.context import BetweenEnds, SearchContext
from matrix_bisect.spaces.ends import commit_on
from matrix_bisect.support.errors import UsageError

from .dates import RequirementsByDate
from .described import DescribedEnds
from .files import EndFile, read_end_files
from .logs import logged_commits, with_failing_tests
from .setup import set_up_ends


class Locks(BetweenEnds):
    """What differs between two files that each describe an environment."""

    def search(self, progress: Progress) -> None:
        """Find what matters of all that differs: the commit, the Python or the pins."""
        good, bad = self.given_good.text, self.bad.text
        _search_with_or_without_project(progress, self.context, lambda context: _Files(context, good, bad))


class Dates(BetweenEnds):
    """What the requirements, or else the project, resolved to on two dates."""

    def search(self, progress: Progress) -> None:
        """Find the release between the two dates that did it."""
        _search_with_or_without_project(progress, self.context, self._space)

    def _space(self, context: SearchContext) -> Space:
        if self.good is None:
            return RequirementsByDate(context, None, self.bad.text)
        return dates_of_project(context, self.good.text, self.bad.text)


def dates_of_project(context: SearchContext, good: str, bad: str) -> Space:
    """Return the space between two moments: of the requirements in -r, or else of the project and its commits."""
    if context.session.options.requirement:
        return RequirementsByDate(context, good, bad)
    revisions = None
    if repository := Repository.around(context.session.request.cwd):
        old, new = commit_on(repository, good), commit_on(repository, bad)
        revisions = (old, new) if old and new else None
    return DescribedEnds(context, (_job_on(good), _job_on(bad)), revisions)


def read_locks(context: SearchContext, good: str, bad: str) -> tuple[Probe, Pins, Pins]:
    """Return a template with the indexes of two locks, and each lock made whole with what it leaves out."""
    files = read_end_files(context.session, good, bad)
    ends = set_up_ends(context, files, None, (None, None), [], is_project_searched=True)
    return ends.template, ends.good.pins, ends.bad.pins


@dataclass(frozen=True)
class _Files:
    """Two files, by the names that the user gave."""

    context: SearchContext
    good: str
    bad: str
    subject = "the two files"

    def search(self, progress: Progress) -> Iterator[Space]:
        session = progress.session
        files = read_end_files(session, self.good, self.bad)
        suspects: list[str] = []
        revisions = logged_commits(session, *files, suspects)
        template = with_failing_tests(session, self.context.template, *files, revisions[1] if revisions else None)
        yield DescribedEnds(replace(self.context, template=template), files, revisions, suspects)
        took_tests_from_the_log = template is not self.context.template
        if took_tests_from_the_log and progress.status == "not-reproduced":
            progress.explain("If the tests need options or other tests to fail, give the job's command after --.")


def _job_on(moment: str) -> EndFile:
    """Return an end that stands for a CI job at a moment."""
    return EndFile(f"as of {moment[:10]}", Requirements(), TestRun(moment=moment), is_date=True)


def _search_with_or_without_project(
    progress: Progress, context: SearchContext, space_in: Callable[[SearchContext], Space]
) -> None:
    """Search with the user's project installed. If it turns out that it cannot be, search again without it."""
    context = with_project(context, has_own_pins=True)
    try:
        descend(space_in(context), progress)
        if progress.status != "cannot-run" or not _project_is_in_the_way(context):
            return
    except UsageError:
        if not _project_is_in_the_way(context):
            raise
    progress.start_over()
    template = replace(context.template, recipe=replace(context.template.recipe, project=None))
    descend(space_in(replace(context, template=template)), progress)


def _project_is_in_the_way(context: SearchContext) -> bool:
    """Return whether the project, which the user did not ask for, cannot be installed even by itself."""
    session, template = context.session, context.template
    was_asked_for = context.matrix or session.options.install or session.options.build
    if was_asked_for or not template.recipe.project:
        return False
    alone = replace(template, recipe=template.recipe.with_packages(requirements=()))
    (outcome,) = session.scheduler.prepare([("the project", alone)])
    if outcome.kind == "pass":
        return False
    session.note(f"the project cannot be installed, so the search went on without it: {outcome.reason}")
    return True
