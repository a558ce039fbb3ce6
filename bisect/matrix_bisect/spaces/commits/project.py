"""The search between two commits of the user's project, or two dates on its branch."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from matrix_bisect.hunt.descent import Space
from matrix_bisect.hunt.progress import Progress
from matrix_bisect.hunt.strides import find_good_end
from matrix_bisect.spaces.context import BetweenEnds, SearchContext
from matrix_bisect.spaces.ends import End
from matrix_bisect.spaces.environments.sides import commits_with_locks
from matrix_bisect.spaces.environments.space import dates_of_project, read_locks
from matrix_bisect.spaces.images.sides import CodeAndImage, in_image
from matrix_bisect.spaces.images.space import ImageSpace

from .declared import as_declared, with_project
from .history import Commits
from .named import with_named_tests
from .own import own_commits, repository_of, working_tree_notes
from .space import CommitSpace


class ProjectCommits(BetweenEnds):
    """The commits of the repository that the user is in."""

    def search(self, progress: Progress) -> Iterator[Space]:
        """Find the commit that each end stands for, and search between them."""
        context = self._context_for_commits()
        session, options = context.session, context.session.options
        install = context.matrix.install if context.matrix else None
        commits = own_commits(session, repository_of(session.request.cwd), context.template, install)
        # HEAD may move before the run is resumed.
        bad = session.memo("bad", str, lambda: _commit_at(self.bad, commits))
        good = self._good_commit(progress, commits, bad)
        if good is None:
            return
        if options.good_lock and options.bad_lock:
            template, before, after = read_locks(context, options.good_lock, options.bad_lock)
            yield commits_with_locks(commits, good, bad, before, after, template)
            return

        if options.good_image and options.bad_image and options.good_image != options.bad_image:
            yield _with_images(progress, commits, (good, bad), (options.good_image, options.bad_image))
            return

        commits = as_declared(progress, commits, good, bad)
        for note in working_tree_notes(session, commits, (good, bad)):
            session.note(note)
        yield CommitSpace(commits, good, bad)
        progress.describe_environment(progress.outcomes)

        explains_nothing = progress.status in ("not-reproduced", "good-end-fails", "cannot-run")
        are_dates = self.good is not None and self.good.kind == self.bad.kind == "date"
        if are_dates and explains_nothing and progress.record.environment:
            session.note(
                "the commits alone explain nothing, so each date was also given its dependencies and build tools"
            )
            progress.start_over()
            yield dates_of_project(context, self.given_good.text, self.bad.text)

    def _context_for_commits(self) -> SearchContext:
        context = self.context
        request = context.session.request
        if context.cell and request.command:  # the user's command is meant for the folder in which it was typed
            return replace(context, template=replace(context.template, folder=request.folder))
        return with_project(context, has_own_pins=False)

    def _good_commit(self, progress: Progress, commits: Commits, bad: str) -> str | None:
        """Return the good end's commit. If the user gave none, step back until one passes."""
        if good := self.good:
            branch = "HEAD" if self.bad.kind == "date" else bad
            return progress.session.memo("good", str, lambda: _commit_at(good, commits, branch))
        line = commits.earlier(bad)
        commits = with_named_tests(progress.session, commits, line[-1], bad)
        distance = find_good_end(progress, len(line) - 1, lambda at: commits.pair(line[at], bad, fix=False), "commit")
        return line[distance] if distance else None


def _with_images(progress: Progress, commits: Commits, ends: tuple[str, str], images: tuple[str, str]) -> Space:
    """Return the space between two commits that each have an image."""
    good, bad = ends
    commits = with_named_tests(progress.session, commits, good, bad)
    if good == bad:
        return ImageSpace(commits.probe(bad), *images)

    def commits_in(image: str) -> list[Space]:
        return [CommitSpace(replace(commits, probe=lambda commit: in_image(commits.probe(commit), image)), good, bad)]

    return CodeAndImage((commits.probe(good), commits.probe(bad)), images, commits_in)


def _commit_at(end: End, commits: Commits, branch: str = "HEAD") -> str:
    if end.kind == "date":
        return commits.at_date(end.text, branch)
    if end.text == "latest" and not commits.repository.find("latest"):
        return commits.repository.commit("HEAD")
    return commits.repository.commit(end.text)
