"""Why a point could not be set up."""

from __future__ import annotations

from dataclasses import dataclass

from matrix_bisect.model.probe import Kind
from matrix_bisect.model.reason import Reason


class SetupFailed(Exception):
    """
    Ends the preparation of a probe, and becomes its outcome, of this kind.

    `reason` is for people, and `code` is for code. `package` is the canonical name of the package that could not be
    found or built, where one is to blame. `git_packages` are the packages from git repositories that uv's error names.
    """

    def __init__(
        self,
        kind: Kind,
        reason: str,
        package: str | None = None,
        code: Reason = Reason.OTHER,
        *,
        git_packages: tuple[str, ...] = (),
    ) -> None:
        super().__init__(reason)
        self.kind = kind
        self.reason = reason
        self.package = package
        self.code = code
        self.git_packages = git_packages


@dataclass(frozen=True)
class ConflictHints:
    """What uv's explanation of a conflict says about ways around it."""

    needs_prereleases: bool = False
    # If it speaks of wheels: every word in it that could be the name of a package.
    may_lack_wheels: frozenset[str] = frozenset()
    # The releases that do not support the Python, each as `name==version`.
    for_other_pythons: frozenset[str] = frozenset()


class NoSolution(SetupFailed):
    """uv found no set of releases that meets the requirements."""

    def __init__(self, reason: str, package: str | None, code: Reason, hints: ConflictHints) -> None:
        super().__init__("conflict", reason, package, code)
        self.hints = hints
