"""Finds the ids that unittest's own names stand for, such as `test_io.TestRead.test_empty`."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from matrix_bisect.model.probe import FAILURES, TestResult
from matrix_bisect.model.test_id import TestId

_DID_NOT_IMPORT = "unittest.loader._FailedTest."
_FIXTURES = ("setUpClass", "tearDownClass", "setUpModule", "tearDownModule")


def is_dotted_name(test: str) -> bool:
    """Return whether a test is spelt as unittest prints it, and not as an id."""
    is_path = "/" in test or test.endswith(".py")
    return "." in test and TestId(test).is_file and not is_path


def ids_for(name: str, results: Sequence[TestResult]) -> list[TestId]:
    """Return the ids that a dotted name has in a run with these results, or nothing if that is in doubt."""
    files = {result.id.file for result in results if not is_dotted_name(result.id)}
    test = _in_one_of(files, name.removeprefix(_DID_NOT_IMPORT))
    if not test:
        return []
    if test.is_file or test.names[-1] not in _FIXTURES:
        return [test]
    # unittest prints a fixture as if it were a test. We report the tests that it fails.
    scope = TestId.of(test.file, *test.names[:-1])
    inside = [result for result in results if scope.holds(result.id)]
    failed = [result for result in inside if result.outcome in FAILURES]
    return [result.id for result in failed or inside] or [scope]


def _in_one_of(files: Collection[TestId], name: str) -> TestId | None:
    parts = name.split(".")
    for cut in range(len(parts), 0, -1):  # nothing says where the module ends and the class begins
        match _files_of(".".join(parts[:cut]), files):
            case [file]:
                return TestId.of(file, *parts[cut:])
    return None


def _files_of(module: str, files: Collection[TestId]) -> list[TestId]:
    """Return the files that a module may be. Its name starts from where the tests were discovered."""
    if module == "__main__":
        return list(files)
    exact = [file for file in files if file.dotted == module]
    return exact or [file for file in files if file.dotted.endswith(f".{module}")]
