"""Which tests a command names."""

import shlex

import pytest

from matrix_bisect.envs.checkouts.git import Repository
from matrix_bisect.envs.checkouts.named_tests import Versions, named_tests, names_tests


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("pytest -q 'tests/test_it.py::Case::test_one[a::b]'", ["tests/test_it.py::Case::test_one"]),
        ("python -m pytest tests/test_it.py --deselect tests/test_it.py::Case::test_one", ["tests/test_it.py"]),
        ("sh -c 'make && pytest tests/test_it.py::Case && mypy lib.py'", ["tests/test_it.py::Case"]),
        ("python -m unittest tests.test_it.Case.test_one", ["tests/test_it.py::Case::test_one"]),
        ("python tests/runtests.py test_it.Case.test_one", ["tests/runtests.py", "tests/test_it.py::Case::test_one"]),
        ("mypy lib.py", []),
        ("pytest tests", []),
    ],
)
def test_ids_files_and_dotted_labels(repo, command, expected):
    test = "class Case:\n    def test_one(self): pass\n"
    head = repo.commit({"tests/test_it.py": test, "tests/runtests.py": "", "lib.py": ""})
    commands = [tuple(shlex.split(command))]
    assert list(map(str, named_tests(commands, ".", Versions(Repository(repo.path)), [head]))) == expected
    assert names_tests(commands) == bool(expected)
