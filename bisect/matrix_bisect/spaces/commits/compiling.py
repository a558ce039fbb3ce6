"""Tells a search which commits it can try without a compiler."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from matrix_bisect.envs.builds.commit_wheels import CommitWheels
from matrix_bisect.envs.builds.native import has_native_sources, is_native
from matrix_bisect.envs.checkouts.git import Repository
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.indexes.settings import load_settings
from matrix_bisect.envs.jobs import scratch
from matrix_bisect.model.recipe import Recipe, Source, WheelsOfCommits
from matrix_bisect.runtime.session import Session
from matrix_bisect.search.graph import Graph
from matrix_bisect.support.errors import InfraError


def wheels_of_commits(session: Session, package: str | None) -> WheelsOfCommits | None:
    """Return where --commit-wheels says that a package's commits have wheels."""
    template = session.options.commit_wheels
    if not template:
        return None
    if template.startswith("{"):  # options leave a path alone that begins with a placeholder
        template = str(session.request.cwd / template)
    return WheelsOfCommits(template, package)


@dataclass(frozen=True)
class CommitBuilds:
    """What it takes to build each of some commits. Nothing is looked up before the search asks for it."""

    repository: Repository
    commits: Sequence[str]  # one for each node
    graph: Graph
    recipe: Recipe  # of any of them
    _has_wheel: dict[int, bool] = field(default_factory=dict)

    @property
    def offers_wheels(self) -> bool:
        """Whether the user has said where some commits have wheels."""
        return bool(self._source and self._source.wheels)

    def has_wheel(self, node: int) -> bool:
        """Return whether a wheel was built for a commit."""
        if node not in self._has_wheel:
            try:
                self._has_wheel[node] = bool(self._wheels.at(self.commits[node]))
            except SetupFailed as failure:
                raise InfraError(f"--commit-wheels: {failure.reason}") from None
        return self._has_wheel[node]

    @cached_property
    def binaries(self) -> Sequence[int]:
        """A number for each node, which is equal where the native files are. Empty if no binaries can be kept."""
        source = self._source
        if source is None or source.build:
            return ()
        if not has_native_sources(self.repository.listing("ls-tree", "-r", "--name-only", "-z", self.commits[-1])):
            return ()
        # Each node is compared with its first parent, or else with the first node, which is given 0.
        bases = [(parents or (0,))[0] for parents in self.graph.parents]
        changes = self._native_changes(bases)
        numbers = [0]
        for node in range(1, self.graph.size):
            numbers.append(numbers[bases[node]] ^ changes.get(self.commits[node], 0))
        return numbers

    def _native_changes(self, bases: Sequence[int]) -> dict[str, int]:
        """
        Return a number for what each commit changes in native files, against its base.

        It is the exclusive or of a hash of each old file and each new one. So a change and its revert cancel out.
        """
        pairs = [f"{commit} {self.commits[base]}\n" for commit, base in zip(self.commits, bases, strict=True)]
        with scratch() as folder:
            (folder / "pairs").write_text("".join(pairs[1:]))
            output = self.repository.run("diff-tree", "--stdin", "-r", "-z", "--no-renames", stdin=folder / "pairs")
        changes: dict[str, int] = {}
        commit = ""
        entries = iter(output.split("\0"))
        for entry in entries:
            if not entry.startswith(":"):
                commit = entry
                continue
            _, _, old, new, _ = entry.split()
            path = next(entries)
            if is_native(path):
                changes[commit] = changes.get(commit, 0) ^ hash((path, old)) ^ hash((path, new))
        return changes

    @property
    def _source(self) -> Source | None:
        return self.recipe.dependency or self.recipe.project

    @cached_property
    def _wheels(self) -> CommitWheels:
        assert self._source and self._source.wheels
        wheels = self._source.wheels
        return CommitWheels(wheels.template, wheels.package, load_settings(self.recipe.wanted.indexes))
