"""Asks pytest which tests there really are, in just the files that some names point to."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path

from matrix_bisect.inputs.failures.names import Spelling, Suite
from matrix_bisect.model.probe import Point, Probe, TestResult
from matrix_bisect.model.recipe import Command
from matrix_bisect.model.test_id import TestId
from matrix_bisect.runtime.scheduler import usable
from matrix_bisect.runtime.session import Session
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.files import source_files
from matrix_bisect.support.units import count

_COLLECTION_CAP = 660.0


@dataclass
class Collector:
    session: Session
    template: Probe
    pytest: Command
    tests: dict[str, TestResult] = field(default_factory=dict)  # with the files that could not be collected
    point: Point = field(default_factory=Point)
    _seen: set[str] = field(default_factory=set)

    @cached_property
    def _files(self) -> dict[str, list[str]]:
        """By name, without the ending."""
        root, found = Path(self.template.folder), defaultdict(list)
        for path in source_files(root) if "{" not in self.template.folder else ():
            if path.suffix in (".py", ".rst", ".txt") and path.name not in ("conftest.py", "setup.py", "__init__.py"):
                found[path.name.removesuffix(".py")].append(path.relative_to(root).as_posix())
        return found

    def _files_for(self, name: str) -> list[str]:
        spelling = Spelling.of(name)
        path = spelling.text.partition("::")[0].replace("\\", "/")
        if path.endswith((".py", ".rst", ".txt")):
            return self._files.get(path.rpartition("/")[2].removesuffix(".py"), [])
        module = next((part for part in reversed(spelling.parts) if part in self._files), None)
        if module:
            return self._files[module]
        # Only a class or a function is named, and generated tests cannot be found by reading the source.
        return [
            f
            for stem, some in self._files.items()
            if fnmatch(stem, "test*") or fnmatch(stem, "*_test")
            for f in some
            if f.endswith(".py")
        ]

    def suite(self, names: Iterable[str]) -> Suite:
        wanted = {file for name in {name.partition("[")[0] for name in names} for file in self._files_for(name)}
        if "{" in self.template.folder:  # the tests exist only at the point, once setup has run
            wanted = {"."}
        # Two files of one name cannot be imported by one pytest, so they go to separate batches.
        batches: dict[int, list[str]] = defaultdict(list)
        rank: dict[str, int] = defaultdict(int)
        for file in sorted(wanted - self._seen):
            batches[rank[Path(file).name]].append(file)
            rank[Path(file).name] += 1
        self._seen |= wanted
        self._collect([batch[at : at + 1000] for batch in batches.values() for at in range(0, len(batch), 1000)])
        return Suite(self.tests)

    def _collect(self, batches: Sequence[list[str]]) -> None:
        if not batches:
            return
        options = ("--collect-only", "--continue-on-collection-errors", "-q")
        cap = (
            _COLLECTION_CAP
            if len(batches[0]) > 1 or batches[0] == ["."]
            else min(_COLLECTION_CAP, self.template.timeout + 60)
        )
        probes = [
            (
                f"collecting {batch[0] if len(batch) == 1 else count(len(batch), 'file')} [{number}]",
                replace(
                    self.template,
                    commands=((*self.pytest, *options, *(f"./{f}" for f in batch)),),
                    select=tuple(batch) if batch != ["."] else ("",),
                    timeout=cap,
                ),
            )
            for number, batch in enumerate(batches, 1)
        ]
        again = []
        for batch, outcome in zip(
            batches, self.session.scheduler.run_all(probes, self.session.scheduler.step("collect")), strict=True
        ):
            if not usable(outcome).ran or "No module named pytest" in outcome.reason:
                raise UsageError(
                    f"pytest cannot be run here: {outcome.reason}. Activate an environment that has it, or use --with"
                )
            self.point = outcome.point
            if outcome.tests or outcome.kind in ("pass", "empty"):
                self.tests.update({test.id: test for test in outcome.tests})
            elif len(batch) > 1:  # one file took the process down with it
                again += [batch[: len(batch) // 2], batch[len(batch) // 2 :]]
            elif "unrecognized arguments" in outcome.reason:
                raise UsageError(f"pytest cannot be run here: {outcome.reason}")
            else:
                self.tests[batch[0]] = TestResult(TestId(batch[0]), "fail", signature=outcome.signature)
        self._collect(again)

    def excuse(self, name: str) -> str | None:
        """Why a name has no test, if its file could not be collected."""
        for file in self._files_for(name) if "::" in name and "." in name.partition("::")[0] else ():
            if found := self.tests.get(file):
                what = "is skipped as a whole" if found.outcome == "skipped" else "cannot be collected"
                return f"{file} {what}: {found.signature.text if found.signature else found.detail}"
        return None
