"""Chooses, of all the lists that a project declares, what its tests need."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from matrix_bisect.envs.requirements import name_of

from .files import Project
from .groups import read_groups
from .hatch import hatch_needs
from .needs import Needs, combined
from .tox import tox_needs

# What a group, an extra or a requirements file may be called.
_FOR_TESTS = re.compile(r"(unit-?)?(py)?test(s|ing)?(-(core|base|common|deps|unit))?")
_FOR_DEVELOPMENT = re.compile(r"dev(el(op(ment)?)?)?")
_FOR_ANYTHING = re.compile(r".*")

# A list for development mixes these extras and packages with what tests need.
_OTHER_EXTRAS = re.compile(r"docs?|documentation|lint(ing|ers?)?|typ(ing|es|e-?check(ing)?)|mypy|style|release")
_OTHER_TOOLS = re.compile(
    r"""
    # documentation
    (sphinx|mkdocs|myst|pydata-sphinx).* | .*-theme | furo | pdoc3? | towncrier
    # linters and formatters
    | (flake8|pylint).* | ruff | black | isort | yapf | autopep8 | autoflake | pyupgrade
    | pyflakes | pycodestyle | pydocstyle | bandit | codespell
    # type checkers
    | types.* | .*-stubs | mypy | (based)?pyright | ty
    # task runners and tools for releases
    | (tox|pre-commit).* | prek | nox | twine | bump.*version | pip-tools
    # interactive tools
    | jupyterlab.* | notebook | ipython | i?pdb
    """,
    re.VERBOSE,
)
_FILE_PATTERNS = ("*requirements*.txt", "requirements/*.txt", "test*/*requirements*.txt", "test*/requirements/*.txt")
_HATCH_TEST_ENVIRONMENTS = ("hatch-test", "test", "tests")


@dataclass(frozen=True)
class RequirementLists:
    """Every list of requirements that a project declares."""

    project: Project
    name: str | None  # of the project
    extras: Mapping[str, Sequence[str]]  # each extra's requirements, by canonical name
    python_version: str

    @cached_property
    def groups(self) -> dict[str, Needs]:
        """The dependency groups, by canonical name. A member of a workspace may leave its test tools to the root."""
        shared = {}
        if self.project.root is not self.project:
            shared = read_groups(self.project.root)
        own = read_groups(self.project)
        groups = {}
        for name in own | shared:
            groups[name] = combined([own.get(name, Needs()), shared.get(name, Needs())])
        return groups

    def named(self, groups: Sequence[str], extras: Sequence[str]) -> Needs:
        """Return these groups and extras. One that this commit does not have adds nothing."""
        parts = [self._group(name) for name in groups]
        parts += [_extra(name) for name in extras if canonicalize_name(name) in self.extras]
        return self._expanded(combined(parts))

    def for_tests(self) -> Needs:
        """Return the first kind of list that is meant for tests, or else what is left of those for development."""
        for needs in self._meant_for_tests():
            if needs:
                return self._expanded(needs)
        for needs in self._meant_for_development():
            needs = self._expanded(needs, skipped_extras=_OTHER_EXTRAS)
            needs.requirements = [line for line in needs.requirements if not _OTHER_TOOLS.fullmatch(name_of(line))]
            if needs:
                return replace(needs, origin=f"{needs.origin} without its docs and lint tools")
        return Needs()

    def everything(self) -> list[str]:
        """Return every requirement in any list, those for tests first."""
        parts = [
            *self._meant_for_tests(),
            *self._meant_for_development(),
            *self.groups.values(),
            Needs(extras=list(self.extras)),
            self._files(_FOR_ANYTHING),
        ]
        return self._expanded(combined(parts)).requirements

    def _meant_for_tests(self) -> Iterator[Needs]:
        """Yield each kind of list for tests, the most trusted first. A kind is read only when it is asked for."""
        yield self._groups_and_extras(_FOR_TESTS)
        yield combined(hatch_needs(self.project, name) for name in _HATCH_TEST_ENVIRONMENTS)
        yield tox_needs(self.project, self.python_version)
        yield self._files(_FOR_TESTS)
        yield self._tests_require()

    def _meant_for_development(self) -> Iterator[Needs]:
        yield self._groups_and_extras(_FOR_DEVELOPMENT)
        yield hatch_needs(self.project, "default")
        yield self._files(_FOR_DEVELOPMENT)

    def _group(self, name: str) -> Needs:
        return self.groups.get(canonicalize_name(name), Needs())

    def _groups_and_extras(self, purpose: re.Pattern[str]) -> Needs:
        parts = [needs for name, needs in self.groups.items() if purpose.fullmatch(name)]
        parts += [_extra(name) for name in self.extras if purpose.fullmatch(name)]
        return combined(parts)

    def _files(self, purpose: re.Pattern[str]) -> Needs:
        folder = self.project.folder
        files: set[Path] = set()
        for pattern in _FILE_PATTERNS:
            files.update(folder.glob(pattern))
        parts = []
        for file in sorted(files):
            if purpose.fullmatch(_purpose_of(file.relative_to(folder))):
                parts.append(Needs(self.project.shown(file)).add_file(file))
        return combined(parts)

    def _tests_require(self) -> Needs:
        lines = self.project.setup_argument("tests_require") or []
        if isinstance(lines, str):
            lines = lines.splitlines()
        return Needs("tests_require").add_lines(lines, self.project.folder)

    def _expanded(self, needs: Needs, skipped_extras: re.Pattern[str] | None = None) -> Needs:
        """Replace each mention of the project's own groups and extras by their requirements."""
        waiting = list(needs.requirements)
        for name in needs.groups:
            waiting += self._group(name).requirements
        seen_extras: set[str] = set()

        def add_extras(names: Sequence[str]) -> None:
            for extra in map(canonicalize_name, names):
                is_skipped = skipped_extras and skipped_extras.fullmatch(extra)
                if extra not in seen_extras and not is_skipped:
                    waiting.extend(self.extras.get(extra, ()))
                seen_extras.add(extra)

        add_extras(needs.extras)
        lines = []
        while waiting:
            line = waiting.pop(0)
            if name_of(line) == self.name:  # such as `demo[yaml]` in a list of the project demo
                add_extras(sorted(Requirement(line).extras))
            elif line not in lines:
                lines.append(line)
        return replace(needs, requirements=lines, extras=sorted(seen_extras), groups=[])


def _extra(name: str) -> Needs:
    return Needs(f"the extra {name}", extras=[name])


def _purpose_of(file: Path) -> str:
    """Return what a requirements file is for: "test" for requirements-test.txt, "tests" for tests/requirements.txt."""
    path = file.with_suffix("").as_posix().lower()
    words = [word for word in re.split(r"[-_./]", path) if word not in ("requirements", "py3")]
    return "-".join(dict.fromkeys(words))
