"""Steps from two adjacent releases into the package's repository."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from matrix_bisect.config.command_lines import parse_command
from matrix_bisect.envs.checkouts.git import Repository, is_url, mirror
from matrix_bisect.model.pins import pins_at
from matrix_bisect.model.probe import Outcome, Probe
from matrix_bisect.model.recipe import Build, Source
from matrix_bisect.runtime.scheduler import usable
from matrix_bisect.runtime.session import Session
from matrix_bisect.spaces.pins.changes import pinned
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.text import read_tail

from .history import Commits
from .tags import commit_of, source_in_metadata


def source_commits(
    session: Session, place: str, package: str, template: Probe, sides: Sequence[tuple[str, Outcome]]
) -> tuple[Commits, list[str]]:
    """`sides` are the older and the newer release, with an outcome of each. Returns their commits too."""
    options = session.options
    installs = [pinned(template, pins_at(outcome.point)) for _, outcome in sides]
    if place == "auto":
        (installed,) = session.scheduler.prepare([(sides[1][0], installs[1])], "install")
        if not (found := source_in_metadata(installed.packages[package].links)):
            raise UsageError(f"its metadata names no repository; give --source {package}=PATH-OR-URL")
        place = found
    place, _, folder = place.partition("#")
    repository, folder = _open(session, place, folder.removeprefix("subdirectory="))
    refs = [
        _commit(session, repository, package, version, probe)
        for (version, _), probe in zip(sides, installs, strict=True)
    ]
    build = Build(parse_command(options.build), isolation=True) if options.build else None
    held = {name: pin for _, outcome in sides for name, pin in pins_at(outcome.point).items() if name != package}
    recipe = template.recipe.with_packages(preferred=held, as_of=None)

    def probe(commit: str) -> Probe:
        source = Source(str(repository.path), commit, folder, build=build, package=package)
        return replace(template, recipe=replace(recipe, dependency=source))

    paths = [f":(top){path}" for path in options.path]
    return Commits(repository, package, probe, options.first_parent, paths), refs


def _open(session: Session, place: str, folder: str) -> tuple[Repository, str]:
    if is_url(place):
        return mirror(place, session.scheduler.job()), folder or "."
    path = Path(place).resolve()
    repository = Repository.around(path)
    if repository is None:
        raise UsageError(f"{place} is not in a git repository")
    return repository, (path / folder).relative_to(repository.path).as_posix()


def _commit(session: Session, repository: Repository, package: str, version: str, installed: Probe) -> str:
    if text := session.options.revision_command:
        # A bare dotted name, such as torch.version.git_version, is printed.
        attribute = re.fullmatch(r"([A-Za-z_]\w*)(\.\w+)+", text) and not (session.request.cwd / text).exists()
        code = f"import pkgutil; print(pkgutil.resolve_name({text!r}))"
        probe = replace(
            installed, commands=(("python", "-c", code) if attribute else parse_command(text),), select=None
        )
        (outcome,) = session.scheduler.run_all(
            [(f"the revision of {version}", probe)], session.scheduler.step("revision")
        )
        printed = read_tail(Path(usable(outcome).log or "")).split()
        commit = next(filter(None, (repository.find(word.strip("'\"")) for word in printed[::-1][:20])), None)
        if outcome.kind != "pass" or not commit:
            said = outcome.reason or " ".join(printed[-5:])
            raise UsageError(f"--revision-command named no commit of {repository.path} for {version}: {said}")
        return commit
    if not (commit := commit_of(repository, package, version)):
        raise UsageError(f"no tag in {repository.path} spells {version}; fetch the tags, or use --revision-command")
    return commit
