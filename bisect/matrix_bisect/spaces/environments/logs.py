"""Takes the commits and the command of a search from two CI logs."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace

from matrix_bisect.envs.checkouts.git import UNSHALLOW, Repository
from matrix_bisect.inputs.failures.ci_checkouts import Checkout
from matrix_bisect.model.probe import Probe
from matrix_bisect.model.test_id import TestId
from matrix_bisect.runtime.session import Session
from matrix_bisect.spaces.suspects import some_of
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.units import count

from .files import EndFile

_MOST_TESTS = 20  # hundreds of failures nearly always have one cause


def logged_commits(session: Session, good: EndFile, bad: EndFile, suspects: list[str]) -> tuple[str, str] | None:
    """Return the commits that the two jobs ran, or None if the working tree has to do for both."""
    old, new = (end.run.checkouts if end.run else [] for end in (good, bad))
    if not (old and new):
        if good.run or bad.run:
            session.note(f"{bad.name if old else good.name} names no commit, so your files are used for both ends")
        return None
    repository = Repository.around(session.request.cwd)
    is_same = old[0].commit == new[0].commit
    if repository is None or (is_same and not any(_find(repository, checkout) for checkout in new)):
        session.note(f"the commit {new[0].commit[:10]} of {bad.name} is not here, so your files are used for both ends")
        if not is_same:
            suspects.append(f"the project {old[0].commit[:10]} -> {new[0].commit[:10]}")
        return None
    before = _commit(session, repository, good.name, old, suspects)
    return before, _commit(session, repository, bad.name, new, suspects)


def _find(repository: Repository, checkout: Checkout) -> str | None:
    """Return the commit that a job checked out. For a merge that only the CI service has, return its branch's."""
    commit = repository.find(checkout.commit)
    if commit is None and checkout.head:
        return repository.find(checkout.head)
    return commit


def _commit(
    session: Session, repository: Repository, log: str, checkouts: Sequence[Checkout], suspects: list[str]
) -> str:
    """Return the first commit that is of this repository. A job may check out others too."""
    for checkout in checkouts:
        if not (commit := _find(repository, checkout)):
            continue
        if checkout.base and commit == checkout.head:
            session.note(f"{log} ran a merge that only the CI service has, so its branch's {commit[:10]} is used")
            if not repository.is_ancestor(checkout.base, commit):
                suspects.append(f"the merge of {commit[:10]} into {checkout.base[:10]}")
        return commit
    first = checkouts[0]
    remedy = f"Run `git fetch origin {first.ref or first.commit}`"
    if repository.is_shallow:
        remedy = UNSHALLOW
    raise UsageError(
        f"{log} ran the commit {(first.head or first.commit)[:10]}, which {repository.path} lacks. {remedy}"
    )


def with_failing_tests(session: Session, template: Probe, good: EndFile, bad: EndFile, commit: str | None) -> Probe:
    """Return the template with the tests that newly fail as its command, unless the user gave one."""
    has_a_command = session.request.command or session.options.test or template.commands != (("pytest",),)
    if has_a_command or not bad.run:
        return template
    known = good.run.failed if good.run else []
    failed = [test for test in bad.run.failed if test not in known] or bad.run.failed
    files = _files(session, commit)
    from_here = [_from_here(TestId(test), files) for test in failed]
    tests = [test for test in from_here if test][:_MOST_TESTS]
    if failed and not tests:
        raise UsageError(
            f"{failed[0]} failed in {bad.name}, and there is no such file here; "
            "run this in the project's folder, or give a command after --"
        )
    if not tests:
        session.note(f"{bad.name} names no failing test, so all of `pytest` is run; another command goes after --")
        return template
    session.note(
        f"running {len(tests)} of the {count(len(failed), 'test')} that failed in {bad.name}: {some_of(tests)}"
    )
    return replace(template, commands=(("pytest", *tests),))


def _files(session: Session, commit: str | None) -> list[str]:
    """List the project's files, as paths from the current folder."""
    cwd = session.request.cwd
    repository = Repository.around(cwd)
    if repository is None:
        return [os.path.relpath(file, cwd) for file in cwd.rglob("*.py")]
    if commit:
        paths = repository.listing("ls-tree", "-r", "-z", "--name-only", commit)
    else:
        paths = repository.listing("ls-files", "-z", "--cached", "--others", "--exclude-standard")
    return [os.path.relpath(repository.path / path, cwd) for path in paths]


def _from_here(test: TestId, files: Sequence[str]) -> TestId | None:
    """Return a test's id as seen from the current folder. The job may have run in another, or on installed files."""
    parts = test.file.replace("\\", "/").split("/")
    for start in range(len(parts)):
        ending = "/".join(parts[start:])
        fitting = [ending] if ending in files else [file for file in files if file.endswith(f"/{ending}")]
        if len(fitting) == 1:
            file = fitting[0]
            looks_like_an_option = file.startswith(("-", "@"))
            return test.in_file(f"./{file}" if looks_like_an_option else file)
    return None
