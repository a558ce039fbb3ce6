"""Cutting a carried test file down to the named tests."""

import textwrap

from matrix_bisect.envs.checkouts.carrying import has_test, support_paths
from matrix_bisect.envs.checkouts.slicing import keep_tests, without_additions
from matrix_bisect.model.project import NamedTest

SOURCE = textwrap.dedent("""\
    import lib.plugins_that_register_themselves as _
    import pytest
    from lib import (
        old,
        new,
    )
    pytestmark = pytest.mark.slow
    CASES = [new()]

    @pytest.fixture
    def fresh():
        return new()

    @pytest.fixture(autouse=True)
    def always():
        pass

    @pytest.mark.parametrize("case", CASES)
    def test_other(case, fresh):
        pass

    class Base:
        def test_wanted(self):
            assert old()

    class TestChild(Base):
        @pytest.mark.skipif(new(), reason="")
        def test_sibling(self):
            pass
""").encode()


def test_what_only_other_tests_use_goes_and_line_numbers_stay():
    kept = keep_tests(SOURCE, frozenset({"TestChild", "test_wanted"})).decode()
    assert "new" not in kept and "CASES" not in kept and "fresh" not in kept
    for needed in ("from lib import old", "plugins_that", "pytestmark", "def always", "class TestChild(Base)"):
        assert needed in kept
    assert kept.splitlines().index("        assert old()") == SOURCE.decode().splitlines().index("        assert old()")
    compile(kept, "kept", "exec")


def test_a_class_of_other_tests_goes_whole_with_its_base():
    source = b"from lib import NewBase\nclass Checks(NewBase):\n    def test_other(self): pass\ndef test_it(): pass\n"
    assert keep_tests(source, frozenset({"test_it"})) == b"\n\n\ndef test_it(): pass\n"


def test_a_test_is_found_by_its_class_also_where_it_is_inherited():
    def has(*names):
        return has_test(SOURCE, NamedTest("test_it.py", names))

    assert has("test_other") and has("TestChild", "test_wanted") and has("TestChild") and has()
    assert not has("test_wanted") and not has("TestAbsent", "test_wanted") and not has("TestChild", "test_absent")


def test_a_conftest_loses_only_new_fixtures_that_nothing_names():
    older = b"def event_loop(): pass\n"
    newer = b"from lib import new\ndef event_loop(): pass\ndef wanted(): pass\ndef unrelated(): new()\n"
    newer += b"def pytest_configure(): pass\n"
    kept = without_additions(newer, older, frozenset({"wanted"}))
    assert b"new" not in kept and all(name in kept for name in (b"event_loop", b"wanted", b"pytest_configure"))


def test_a_packages_testing_module_is_not_taken_for_test_support(tmp_path):
    (tmp_path / "lib/testing").mkdir(parents=True)
    (tmp_path / "lib/__init__.py").touch()
    (tmp_path / "lib/testing/__init__.py").touch()
    assert support_paths("lib/testing/tests/test_it.py", tmp_path)[1] == "lib/testing/tests"
    assert support_paths("tests/unit/test_it.py", tmp_path)[1] == "tests"


def test_an_import_from_the_future_stays_though_only_another_test_has_its_word():
    source = b"from __future__ import annotations\ndef test_it(): pass\ndef test_other(): 'Checks annotations.'\n"
    assert keep_tests(source, frozenset({"test_it"})) == b"from __future__ import annotations\ndef test_it(): pass\n\n"
