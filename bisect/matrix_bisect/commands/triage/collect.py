"""Asks pytest which tests there really are, in just the files that some names point to."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from matrix_bisect.inputs.failures.names import Spelling, Suite
from matrix_bisect.model.probe import Outcome, Point, Probe, TestResult
from matrix_bisect.model.recipe import Command
from matrix_bisect.model.test_id import TestId
from matrix_bisect.runtime.scheduler import usable
from matrix_bisect.runtime.session import Session
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.files import source_files
from matrix_bisect.support.units import count

_COLLECT_ONLY = ("--collect-only", "--continue-on-collection-errors", "-q")
_TEST_FILE_ENDINGS = (".py", ".rst", ".txt")  # the last two may hold doctests
_NEVER_TEST_FILES = ("conftest.py", "setup.py", "__init__.py")
_WHOLE_FOLDER = "."
_MOST_FILES_IN_A_BATCH = 1000
_COLLECTION_CAP = 660.0
_SECONDS_TO_START = 60.0  # that one file has, beyond the cap on a test


@dataclass
class Collector:
    """Collects files as they are needed, and each only once."""

    session: Session
    template: Probe
    pytest: Command
    tests: dict[str, TestResult] = field(default_factory=dict)  # with the files that could not be collected
    point: Point = field(default_factory=Point)
    _collected_files: set[str] = field(default_factory=set)

    def suite(self, names: Iterable[str]) -> Suite:
        """Collect the files that these names may be in, and return all the tests that are known so far."""
        files = self._files_for_all(names) - self._collected_files
        self._collected_files |= files
        self._collect(_make_batches(files))
        return Suite(self.tests)

    def why_not_collected(self, name: str) -> str | None:
        """Return why a name has no test, if its file was skipped or could not be collected."""
        test = TestId(name)
        says_its_file = not test.is_file and "." in test.file
        if not says_its_file:
            return None
        for file in self._files_for(name):
            if result := self.tests.get(file):
                what = "is skipped as a whole" if result.outcome == "skipped" else "cannot be collected"
                why = result.signature.text if result.signature else result.detail
                return f"{file} {what}: {why}"
        return None

    @property
    def _exists_only_at_the_point(self) -> bool:
        """Whether the folder of the tests has a placeholder, and so is not there until setup has run."""
        return "{" in self.template.folder

    @cached_property
    def _files_by_name(self) -> dict[str, list[str]]:
        """The files that may hold tests, by their name without `.py`."""
        if self._exists_only_at_the_point:
            return {}
        root = Path(self.template.folder)
        files = defaultdict(list)
        for path in source_files(root):
            if path.suffix in _TEST_FILE_ENDINGS and path.name not in _NEVER_TEST_FILES:
                files[path.name.removesuffix(".py")].append(path.relative_to(root).as_posix())
        return files

    def _files_for_all(self, names: Iterable[str]) -> set[str]:
        if self._exists_only_at_the_point:
            return {_WHOLE_FOLDER}
        files = set()
        for function in {name.partition("[")[0] for name in names}:
            files.update(self._files_for(function))
        return files

    def _files_for(self, name: str) -> list[str]:
        """Return the files that a name may be in. Its folders are ignored, as they may be another machine's."""
        spelling = Spelling.of(name)
        path = TestId(spelling.text).file.replace("\\", "/")
        if path.endswith(_TEST_FILE_ENDINGS):
            file_name = path.rpartition("/")[2]
            return self._files_by_name.get(file_name.removesuffix(".py"), [])
        for part in reversed(spelling.parts):
            if part in self._files_by_name:  # it is a module
                return self._files_by_name[part]
        # Only a class or a function is named, and generated tests cannot be found by reading the source.
        return self._all_test_modules()

    def _all_test_modules(self) -> list[str]:
        modules = []
        for name, files in self._files_by_name.items():
            if name.startswith("test") or name.endswith("_test"):
                modules += [file for file in files if file.endswith(".py")]
        return modules

    def _collect(self, batches: Sequence[list[str]]) -> None:
        scheduler = self.session.scheduler
        while batches:
            outcomes = scheduler.run_all(self._probes(batches), scheduler.step("collect"))
            halves = []
            for batch, outcome in zip(batches, outcomes, strict=True):
                halves += self._record(batch, usable(outcome))
            batches = halves

    def _probes(self, batches: Sequence[list[str]]) -> list[tuple[str, Probe]]:
        """Return a labelled probe for each batch."""
        cap = _COLLECTION_CAP
        first = batches[0]
        if len(first) == 1 and first != [_WHOLE_FOLDER]:
            cap = min(cap, self.template.timeout + _SECONDS_TO_START)

        probes = []
        for number, batch in enumerate(batches, 1):
            command = (*self.pytest, *_COLLECT_ONLY, *(f"./{file}" for file in batch))
            select = ("",) if batch == [_WHOLE_FOLDER] else tuple(batch)  # the empty id selects every test
            what = batch[0] if len(batch) == 1 else count(len(batch), "file")
            probe = replace(self.template, commands=(command,), select=select, timeout=cap)
            probes.append((f"collecting {what} [{number}]", probe))
        return probes

    def _record(self, batch: list[str], outcome: Outcome) -> list[list[str]]:
        """Keep what collecting a batch showed. Return the smaller batches that must be collected in its place."""
        if not outcome.ran or "No module named pytest" in outcome.reason:
            raise UsageError(
                f"pytest cannot be run here: {outcome.reason}. Activate an environment that has it, or use --with"
            )
        self.point = outcome.point
        if outcome.tests or outcome.kind in ("pass", "empty"):
            self.tests.update({test.id: test for test in outcome.tests})
            return []
        if len(batch) > 1:  # one file took the process down with it
            middle = len(batch) // 2
            return [batch[:middle], batch[middle:]]
        if "unrecognized arguments" in outcome.reason:
            raise UsageError(f"pytest cannot be run here: {outcome.reason}")
        file = TestId(batch[0])
        self.tests[file] = TestResult(file, "fail", signature=outcome.signature)
        return []


def _make_batches(files: Iterable[str]) -> list[list[str]]:
    """Share out files among runs of pytest. One pytest cannot import two files of the same name."""
    rounds: dict[int, list[str]] = defaultdict(list)  # the second file of each name is in the second round
    times_seen: Counter[str] = Counter()
    for file in sorted(files):
        name = Path(file).name
        rounds[times_seen[name]].append(file)
        times_seen[name] += 1

    batches = []
    for in_round in rounds.values():
        for start in range(0, len(in_round), _MOST_FILES_IN_A_BATCH):
            batches.append(in_round[start : start + _MOST_FILES_IN_A_BATCH])
    return batches
