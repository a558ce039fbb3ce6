"""Gives each commit the tests that the command names, and what those tests need."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from matrix_bisect.envs.checkouts.named_tests import Versions, named_tests, names_tests
from matrix_bisect.envs.project.files import Project
from matrix_bisect.envs.project.folders import project_folder
from matrix_bisect.envs.project.implied import imported_modules
from matrix_bisect.model.probe import Outcome
from matrix_bisect.model.project import CarriedTests, NamedTest
from matrix_bisect.runners.obstacles import Stage, find_obstacle
from matrix_bisect.runtime.session import Session

from .history import Commits, short


class NamedTests:
    """The tests that a command names, in the range between two ends."""

    def __init__(self, session: Session, commits: Commits, good: str, bad: str) -> None:
        self._session = session
        self._repository = commits.repository
        self._old, self._new = commits.oldest_first(good, bad)
        self._is_fix = self._old == bad
        self._versions = Versions(commits.repository)
        probe = commits.probe(self._new)
        self._commands = probe.commands
        self._tests = named_tests(probe.commands, probe.folder, self._versions, (self._new, self._old))

    def give_to(self, commits: Commits) -> Commits:
        """Return the commits with the tests, with what those import, and with the project that they belong to."""
        commits = self._carry(commits)
        declared = commits.project_at(self._new).declared
        if not (declared and declared.tests and self._tests):
            return commits
        commits = commits.with_project(declared=replace(declared, modules=self._imports()))
        return self._in_their_own_project(commits)

    def renew(self, commits: Commits, run_older_end: Callable[[], Outcome]) -> Commits:
        """Run the newer end's tests everywhere, if the older end has them in a form that does not ask the question."""
        old, new, versions = self._old, self._new, self._versions
        all_carried = commits.project_at(new).tests
        at_old_end = []
        for carried in all_carried:
            if carried.commit == old:
                at_old_end += [test for test in carried.tests if test in self._tests]
        changed = [
            test
            for test in at_old_end
            if versions.has(new, test) and versions.read(old, test.file) != versions.read(new, test.file)
        ]
        if not changed or not (self._is_fix or self._picks_variants()) or not names_tests(self._commands):
            return commits

        outcome = run_older_end()
        obstacle = find_obstacle(outcome)
        passes_before_the_fix = self._is_fix and outcome.kind == "pass"
        lacks_the_variant = obstacle is not None and obstacle.stage is Stage.FIND_TEST
        if not passes_before_the_fix and not lacks_the_variant:
            return commits
        self._session.note(
            f"{changed[0]} has changed since {short(old)}, so its version at {short(new)} is run at every commit"
        )
        others = [carried for carried in all_carried if carried.commit != old]
        return commits.with_project(tests=(*others, CarriedTests(tuple(at_old_end), new, everywhere=True)))

    def _picks_variants(self) -> bool:
        """Return whether the command picks tests by their parameters, or with -k."""
        return any("[" in word or word.startswith("-k") for command in self._commands for word in command)

    def _carry(self, commits: Commits) -> Commits:
        """Carry each test to the commits that lack it. One that the user has edited is carried to all."""
        versions, head = self._versions, self._repository.find("HEAD")
        carried_by_user = commits.project_at(self._new).carry
        edited_files = []
        everywhere: dict[str | None, list[NamedTest]] = defaultdict(list)  # by the commit that they come from
        where_missing: dict[str, list[NamedTest]] = defaultdict(list)
        for test in self._tests:
            if any(PurePosixPath(test.file).is_relative_to(path) for path in carried_by_user):
                everywhere[None].append(test)
            elif test.names and versions.has(None, test) and versions.differs(test, None, head):
                everywhere[head].append(test)
                edited_files.append(test.file)
                self._session.note(f"{test} has uncommitted changes, so your version is run at every commit")
            elif versions.has(self._old, test) and versions.has(self._new, test):
                where_missing[self._old].append(test)  # a merged branch may have begun before it was written
            elif donor := self._donor(test, head):
                where_missing[donor].append(test)
                self._session.note(
                    f"{test} is taken from {short(donor)} to the commits that lack it; "
                    f"`--carry {test.file}` would run your version at every commit"
                )
        carried = [CarriedTests(tuple(tests), donor, everywhere=True) for donor, tests in everywhere.items()]
        carried += [CarriedTests(tuple(tests), donor) for donor, tests in where_missing.items()]
        paths = dict.fromkeys([*carried_by_user, *edited_files])
        return commits.with_project(tests=tuple(carried), carry=tuple(paths))

    def _donor(self, test: NamedTest, head: str | None) -> str | None:
        """Return the commit to take a test from, which one of the ends lacks."""
        if self._versions.has(self._new, test):
            return self._versions.first_with(test, self._old, self._new)
        for commit in (self._old, head):
            if commit and self._versions.has(commit, test):
                return commit
        return None

    def _imports(self) -> tuple[str, ...]:
        """Return the modules from outside the repository that the tests and their conftest files import."""
        top, versions = self._repository.path, self._versions
        folders = {folder for test in self._tests for folder in PurePosixPath(test.file).parents}
        files = {test.file for test in self._tests} | {str(folder / "conftest.py") for folder in folders}
        imported: set[str] = set()
        for file in files:
            imported.update(imported_modules(versions.read(None, file) or versions.read(self._new, file) or b""))
        nearby = [top / "src", *(top / folder for folder in folders)]
        return tuple(sorted(module for module in imported - {"pytest"} if not _is_in(nearby, module)))

    def _in_their_own_project(self, commits: Commits) -> Commits:
        """Where the tests are those of another project in the repository, install that one."""
        top, source = self._repository.path, commits.project_at(self._new)
        ours = project_folder(top / source.folder, top)
        theirs = project_folder((top / self._tests[0].file).parent, top)
        if not theirs or theirs == ours:
            return commits
        folder = theirs.relative_to(top)
        if any(part.startswith("test") for part in folder.parts):  # a sample project, which is test data
            return commits
        assert source.declared
        siblings = source.declared.siblings
        if ours and Project(ours, top).is_package and not Project(ours, top).members:
            siblings += (ours.relative_to(top).as_posix(),)  # the project that the user is in may be needed too
        return commits.with_project(declared=replace(source.declared, siblings=siblings), folder=folder.as_posix())


def with_named_tests(session: Session, commits: Commits, good: str, bad: str) -> Commits:
    """Return the commits between two ends with the tests that the command names."""
    return NamedTests(session, commits, good, bad).give_to(commits)


def _is_in(folders: Sequence[Path], module: str) -> bool:
    return any((folder / module).is_dir() or (folder / f"{module}.py").is_file() for folder in folders)
