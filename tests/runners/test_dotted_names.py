"""The names that unittest prints lead to the same tests as our ids."""

import shutil

import pytest

from kit import DATA
from matrix_bisect.config.matrix import matches_test
from matrix_bisect.model import probe
from matrix_bisect.model.test_id import TestId
from matrix_bisect.runners.dotted_names import ids_for

OUTCOMES = {
    "tests/test_io.py::Read::test_a": "pass",
    "tests/test_io.py::Read::test_b": "fail",
    "tests/test_broken.py": "fail",
    "one/tests.py::T::test_a": "pass",
    "two/tests.py::T::test_a": "pass",
}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("tests.test_io.Read.test_a", ["tests/test_io.py::Read::test_a"]),
        ("test_io.Read.test_a", ["tests/test_io.py::Read::test_a"]),
        ("test_io.Read.tearDownClass", ["tests/test_io.py::Read::test_b"]),
        ("one.tests.setUpModule", ["one/tests.py::T::test_a"]),
        ("unittest.loader._FailedTest.test_broken", ["tests/test_broken.py"]),
        ("test_broken.T.test_hidden", ["tests/test_broken.py::T::test_hidden"]),
        ("tests.T.test_a", []),
        ("__main__.T.test_a", []),
    ],
)
def test_the_ids_of_a_name(name, expected):
    assert ids_for(name, [probe.TestResult(TestId(id), outcome) for id, outcome in OUTCOMES.items()]) == expected


@pytest.mark.parametrize(
    ("pattern", "test", "expected"),
    [
        ("tests.test_io", "tests/test_io.py::Read::test_a", True),
        ("Read.test_*", "tests/test_io.py::Read::test_a", True),
        ("Read.test_a", "tests/test_io.py::Read::test_ab", False),
        ("Gemm.Checks", "Gemm::Checks", True),
        ("2.0", "test_io.py::test_version[1.2.0.1]", False),
    ],
)
def test_a_pattern_may_be_a_dotted_name(pattern, test, expected):
    assert matches_test(pattern, test) == expected


def test_a_finding_that_was_stored_with_dotted_names_goes_on_until_it_is_fixed(bisect, index):
    """The history is a good and a bad night of this suite, as commit 4eb93f2 stored them."""
    shutil.copytree(DATA / "dotted-ids", bisect.cwd, dirs_exist_ok=True)
    bisect.home.mkdir()
    shutil.move(bisect.cwd / "history.sqlite", bisect.home)
    (before,) = bisect("show").json["findings"]
    assert "test_it.Plain.test_check" in before["tests"]

    index.add("lib", "2", "ok = False")
    (after,) = bisect("sweep", "m.toml").json["findings"]
    assert (after["state"], after["fingerprint"], after["notes"]) == ("ongoing", before["fingerprint"], [])
    assert sorted(after["tests"]) == [
        "checks/test_import.py",
        "checks/test_it.py::Plain::test_check",
        "checks/test_it.py::WithSetUp::test_one",
        "checks/test_it.py::WithSetUp::test_two",
    ]

    index.add("lib", "3", "ok = True")
    assert [finding["state"] for finding in bisect("sweep", "m.toml").json["findings"]] == ["fixed"]
