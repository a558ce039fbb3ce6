"""Chooses, of all the lists that a project declares, what its tests need."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from .files import Project
from .groups import read_groups
from .needs import Needs, combined, name_of
from .tox import hatch_needs, tox_needs

_FOR_TESTS = re.compile(r"(unit-?)?(py)?test(s|ing)?(-(core|base|common|deps|unit))?")
_FOR_DEVELOPMENT = re.compile(r"dev(el(op(ment)?)?)?")
# A list for development mixes these with what tests need.
_OTHER_CHORES = re.compile(r"docs?|documentation|lint(ing|ers?)?|typ(ing|es|e-?check(ing)?)|mypy|style|release")
_OTHER_TOOLS = re.compile(
    r"(sphinx|mkdocs|mkdocstrings|flake8|pylint|types|tox|pre-commit|myst|pydata-sphinx|jupyterlab).*|.*-stubs|"
    r".*-theme|furo|pdoc3?|towncrier|ruff|black|isort|mypy|(based)?pyright|ty|pyflakes|pycodestyle|pydocstyle|bandit|"
    r"codespell|yapf|autopep8|autoflake|pyupgrade|prek|nox|twine|bump.*version|pip-tools|i?pdb|ipython|notebook"
)
_FILE_PATTERNS = ("*requirements*.txt", "requirements/*.txt", "test*/*requirements*.txt", "test*/requirements/*.txt")


@dataclass(frozen=True)
class Lists:
    """Every list of requirements that a project declares."""

    project: Project
    name: str | None  # of the project
    extras: Mapping[str, Sequence[str]]  # each extra's requirements, by canonical name
    python_version: str

    @cached_property
    def groups(self) -> dict[str, Needs]:
        """A member of a workspace may leave its test tools to the root."""
        own, root = self.project, self.project.root
        shared = read_groups(root) if root is not own else {}
        mine = read_groups(own)
        return {name: combined([mine.get(name, Needs()), shared.get(name, Needs())]) for name in mine | shared}

    def named(self, groups: Sequence[str], extras: Sequence[str]) -> Needs:
        """Return these groups and extras. One that this commit does not have adds nothing."""
        parts = [self.groups.get(canonicalize_name(name), Needs()) for name in groups]
        parts += [
            Needs(f"the extra {name}", extras=[name]) for name in extras if canonicalize_name(name) in self.extras
        ]
        return self._expanded(combined(parts))

    def for_tests(self) -> Needs:
        """Return the first kind of list that is meant for tests, or else what is left of those for development."""
        for needs in self._meant_for_tests():
            if needs:
                return self._expanded(needs)
        for needs in self._meant_for_development():
            needs = self._expanded(needs, skip=_OTHER_CHORES)
            needs.requirements = [line for line in needs.requirements if not _OTHER_TOOLS.fullmatch(name_of(line))]
            if needs:
                return replace(needs, origin=f"{needs.origin} without its docs and lint tools")
        return Needs()

    def everything(self) -> list[str]:
        """Return every requirement in any list, those for tests first."""
        parts = [*self._meant_for_tests(), *self._meant_for_development(), *self.groups.values()]
        parts += [Needs(extras=list(self.extras)), self._files(re.compile(".*"))]
        return self._expanded(combined(parts)).requirements

    def _meant_for_tests(self) -> Iterator[Needs]:
        yield self._matching(_FOR_TESTS)
        yield combined(hatch_needs(self.project, name) for name in ("hatch-test", "test", "tests"))
        yield tox_needs(self.project, self.python_version)
        yield self._files(_FOR_TESTS)
        listed = self.project.setup_argument("tests_require") or []
        lines = listed.splitlines() if isinstance(listed, str) else listed
        yield Needs("tests_require").add_lines(lines, self.project.folder)

    def _meant_for_development(self) -> Iterator[Needs]:
        yield self._matching(_FOR_DEVELOPMENT)
        yield hatch_needs(self.project, "default")
        yield self._files(_FOR_DEVELOPMENT)

    def _matching(self, pattern: re.Pattern[str]) -> Needs:
        parts = [needs for name, needs in self.groups.items() if pattern.fullmatch(name)]
        parts += [Needs(f"the extra {name}", extras=[name]) for name in self.extras if pattern.fullmatch(name)]
        return combined(parts)

    def _files(self, pattern: re.Pattern[str]) -> Needs:
        folder = self.project.folder
        files = sorted({file for glob in _FILE_PATTERNS for file in folder.glob(glob)})
        chosen = [file for file in files if pattern.fullmatch(_purpose(file.relative_to(folder)))]
        return combined(Needs(self.project.shown(file)).add_file(file) for file in chosen)

    def _expanded(self, needs: Needs, skip: re.Pattern[str] | None = None) -> Needs:
        """Replace each mention of the project's own groups and extras by their requirements."""
        groups = [self.groups.get(canonicalize_name(name), Needs()) for name in needs.groups]
        waiting = [*needs.requirements, *(line for group in groups for line in group.requirements)]
        extras = list(needs.extras)
        seen: set[str] = set()
        lines = []
        while waiting or extras:
            if extras:
                extra = canonicalize_name(extras.pop(0))
                if extra not in seen and not (skip and skip.fullmatch(extra)):
                    waiting += self.extras.get(extra, ())
                seen.add(extra)
            elif name_of(line := waiting.pop(0)) == self.name:
                extras += sorted(Requirement(line).extras)
            else:
                lines.append(line)
        return replace(needs, requirements=list(dict.fromkeys(lines)), extras=sorted(seen), groups=[])


def _purpose(file: Path) -> str:
    """Return what a requirements file is for: "test" for requirements-test.txt, and for tests/requirements.txt."""
    words = re.split(r"[-_./]", file.with_suffix("").as_posix().lower())
    return "-".join(dict.fromkeys(word for word in words if word not in ("requirements", "py3")))
