"""unittest and Django's runner report each test."""

import re
import subprocess
import sys

import pytest

from kit import write
from matrix_bisect.failures.signature import same_failure, same_symptom
from matrix_bisect.runners.obstacles import Stage, find_obstacle

SUITE = {
    "tests/__init__.py": "",
    "tests/test_broken.py": "import no_such_module",
    "tests/test_elsewhere.py": "import unittest\nraise unittest.SkipTest('no driver')",
    "tests/test_it.py": """
        import unittest
        class Plain(unittest.TestCase):
            def test_passes(self): pass
            def test_fails(self): self.assertEqual(1, 2)
            def test_raises(self): raise KeyError("shape")
            @unittest.skip("no GPU")
            def test_skipped(self): pass
            @unittest.expectedFailure
            def test_expected(self): self.fail()
            @unittest.expectedFailure
            def test_unexpected(self): pass
            def test_subtest_fails(self):
                for size in range(3):
                    with self.subTest(size=size): self.assertLess(size, 1)
            def test_subtests_skip(self):
                with self.subTest(): self.skipTest("too big")
            def test_one_subtest_skips(self):
                with self.subTest(): self.skipTest("too big")
                with self.subTest(): pass
        class NoSetUp(unittest.TestCase):
            @classmethod
            def setUpClass(cls): raise OSError("database is down")
            def test_one(self): pass
            def test_two(self): pass
        class SkipsAll(unittest.TestCase):
            @classmethod
            def setUpClass(cls): raise unittest.SkipTest("no database")
            def test_one(self): pass
        class NoTearDown(unittest.TestCase):
            @classmethod
            def tearDownClass(cls): raise OSError("cannot clean up")
            def test_one(self): pass
            def test_two(self): pass
    """,
}
EXPECTED = {
    "tests/test_broken.py": "fail",
    "tests/test_elsewhere.py": "skipped",
    "tests/test_it.py::Plain::test_passes": "pass",
    "tests/test_it.py::Plain::test_fails": "fail",
    "tests/test_it.py::Plain::test_raises": "fail",
    "tests/test_it.py::Plain::test_skipped": "skipped",
    "tests/test_it.py::Plain::test_expected": "skipped",
    "tests/test_it.py::Plain::test_unexpected": "fail",
    "tests/test_it.py::Plain::test_subtest_fails": "fail",
    "tests/test_it.py::Plain::test_subtests_skip": "skipped",
    "tests/test_it.py::Plain::test_one_subtest_skips": "pass",
    "tests/test_it.py::NoSetUp::test_one": "fail",
    "tests/test_it.py::NoSetUp::test_two": "fail",
    "tests/test_it.py::SkipsAll::test_one": "skipped",
    "tests/test_it.py::NoTearDown::test_one": "pass",
    "tests/test_it.py::NoTearDown::test_two": "fail",
}


def case(*methods):
    """Return the files of a suite with one class, which has these methods."""
    body = "".join(f"    {line}\n" for line in methods)
    return {"test_it.py": f"import ctypes, os, subprocess, unittest\nclass T(unittest.TestCase):\n{body}"}


def outcomes(outcome):
    return {test.id: test.outcome for test in outcome.tests}


def by_name(outcome):
    return {test.id.names[-1]: test.outcome for test in outcome.tests}


def test_every_kind_of_result_and_the_output_is_what_it_is_without_us(probe, project):
    outcome = probe("python -m unittest -v", SUITE)
    assert (outcome.kind, outcomes(outcome)) == ("fail", EXPECTED)
    results = {test.id.within_file or test.id: test for test in outcome.tests}
    assert results["tests/test_broken.py"].signature.text == "ModuleNotFoundError: No module named 'no_such_module'"
    assert results["Plain::test_fails"].signature.place == "test_it.py:test_fails"
    assert results["NoSetUp::test_two"].signature.text == "OSError: database is down"
    assert "(size=1)" in results["Plain::test_subtest_fails"].detail
    assert (results["Plain::test_skipped"].detail, results["Plain::test_skipped"].ran) == ("no GPU", False)
    assert results["Plain::test_expected"].expected_failure

    alone = subprocess.run([sys.executable, "-m", "unittest", "-v"], cwd=project, capture_output=True, text=True)
    timing = re.compile(r" in [\d.]+s")
    assert (outcome.returncode, timing.sub("", probe.output)) == (alone.returncode, timing.sub("", alone.stderr))


@pytest.mark.parametrize(
    "line", ["python test_it.py", "sh -c 'cd .. && python -m unittest discover -s project'", "python runs.py"]
)
def test_a_test_has_one_id_however_it_is_started(probe, line):
    files = case("def test_a(self): self.fail()")
    files["test_it.py"] += "if __name__ == '__main__': unittest.main()"
    files["runs.py"] = """
        import sys, unittest
        result = unittest.TestResult()
        unittest.defaultTestLoader.discover(".").run(result)
        sys.exit(not result.wasSuccessful())
    """
    assert outcomes(probe(line, files)) == {"test_it.py::T::test_a": "fail"}


def test_a_run_in_which_nothing_ran_is_empty(probe):
    skipped = probe("python -m unittest", case("@unittest.skip('no GPU')", "def test_a(self): pass"))
    assert (skipped.kind, skipped.reason) == ("empty", "every test was skipped: no GPU")
    nothing = probe("python -m unittest -k no_such_test")
    assert (nothing.kind, nothing.reason) == ("empty", "no test ran")


def test_the_rest_still_runs_after_a_crash_and_after_a_hang(probe):
    files = case(
        "def test_a(self): self.fail()",
        "def test_b(self): ctypes.string_at(0)",
        "def test_c(self): os.read(os.pipe()[0], 1)",
        "def test_d(self): os._exit(0)",
        "def test_e(self): pass",
    )
    outcome = probe("python -m unittest", files, test_timeout=2)
    assert list(by_name(outcome).values()) == ["fail", "crash", "hang", "crash", "pass"]
    assert outcome.reason.startswith("test_it.py::T::test_b: SIGSEGV in test_it.py:test_b")
    assert outcome.tests[2].signature.place == "test_it.py:test_c"


def test_the_tests_after_a_failure_that_stops_the_run_did_not_run(probe):
    outcome = probe("python -m unittest -f", case("def test_a(self): self.fail()", "def test_b(self): pass"))
    assert by_name(outcome) == {"test_a": "fail", "test_b": "not-run"}


@pytest.mark.parametrize("line", ["python -m unittest", "sh -c 'python -m unittest'"])
def test_selected_tests_run_alone_and_in_the_order_given(probe, line):
    wanted = ["tests/test_it.py::Plain::test_passes", "tests/test_it.py::NoSetUp::test_two"]
    outcome = probe(line, SUITE, select=wanted)
    assert [(test.id, test.outcome) for test in outcome.tests] == [(wanted[0], "pass"), (wanted[1], "fail")]


def test_a_selected_test_in_a_file_that_does_not_import(probe):
    outcome = probe("python -m unittest", SUITE, select=["tests/test_broken.py::T::test_a"])
    assert outcomes(outcome) == {"tests/test_broken.py": "fail"}


def test_a_package_that_does_not_import_is_a_failure_of_the_whole_command(probe):
    outcome = probe("python -m unittest tests.test_it", {**SUITE, "tests/__init__.py": "import no_such_module"})
    assert (outcome.kind, outcome.signature.test, outcome.signature.cause) == ("fail", None, "ModuleNotFoundError")


def test_a_named_module_that_raises_as_it_is_imported_has_tested_nothing(probe):
    outcome = probe("python -m unittest test_it.T.test_a", {"test_it.py": "no_such_name"})
    assert (outcome.signature.cause, find_obstacle(outcome).stage) == ("NameError", Stage.IMPORT)


def test_a_suite_that_a_test_runs_is_that_tests_business(probe):
    files = case(
        "def test_process(self): self.assertEqual(subprocess.call(['python', '-m', 'unittest', 'inner']), 1)",
        "def test_suite(self): unittest.main('inner', argv=['inner'], exit=False)",
    )
    files["inner.py"] = case("def test_inner(self): self.fail()")["test_it.py"]
    outcome = probe("python -m unittest", files)
    assert (outcome.kind, by_name(outcome)) == ("pass", {"test_process": "pass", "test_suite": "pass"})


def test_a_script_that_tolerates_a_failure_has_the_last_word(probe):
    outcome = probe("sh -c 'python -m unittest || true'", case("def test_a(self): self.fail()"))
    assert (outcome.kind, outcome.tests) == ("pass", ())


def test_a_later_step_of_a_script_is_not_hidden_by_a_failed_test(probe):
    files = {**case("def test_a(self): self.fail()"), "later.py": "raise OSError('no docs')"}
    outcome = probe("sh -c 'python -m unittest; python later.py'", files)
    assert (outcome.reason, by_name(outcome)) == ("OSError: no docs", {"test_a": "fail"})


def test_without_the_hook_the_printed_failures_are_read_and_are_the_same(probe):
    files = case("def test_a(self): self.assertTrue(0)", "def test_b(self): pass")
    printed = probe("python -E -m unittest", files)
    assert outcomes(printed) == {"test_it.T.test_a": "fail"}
    assert same_symptom(printed.signature, probe("python -m unittest").signature)


def test_two_checks_of_one_test_are_two_failures(probe):
    files = case("def test_a(self):", "    self.assertTrue(os.getenv('A'))", "    self.assertTrue(os.getenv('B'))")
    first = probe("python -m unittest", files)
    second = probe("python -m unittest", env={"A": "1"})
    assert not same_failure(first.signature, second.signature)


def test_a_python_that_runs_no_test_loads_little_and_keeps_its_own_sitecustomize(probe, project):
    script = "import sys, sitecustomize; print(sitecustomize.MINE, [m for m in sys.modules if 'bisect' in m])"
    files = {"site/sitecustomize.py": "MINE = 1", "script.py": script}
    outcome = probe("sh -c 'PYTHONPATH=$PYTHONPATH:site python script.py'", files)
    assert (outcome.kind, probe.output) == ("pass", "1 ['_matrix_bisect_imports']\n")


DJANGO = {
    "settings.py": "SECRET_KEY = 'k'\nDATABASES = {'default': {'ENGINE': 'django.db.backends.sqlite3'}}",
    "manage.py": "from django.core.management import execute_from_command_line\n"
    "if __name__ == '__main__': execute_from_command_line()",
    "app/__init__.py": "",
    "app/tests.py": """
        import os, unittest
        from django.test import SimpleTestCase, TestCase
        class Views(SimpleTestCase):
            def test_page(self): self.assertHTMLEqual("<p>a</p>", os.getenv("PAGE", "<p>a</p>"))
            @unittest.skip("no browser")
            def test_browser(self): pass
        class Models(TestCase):
            def test_save(self): pass
    """,
}
SETTINGS = {"DJANGO_SETTINGS_MODULE": "settings"}


@pytest.mark.parametrize("line", ["python manage.py test", "python -m django test --parallel 2"])
def test_django(probe, line):
    passed = probe(line, DJANGO, env=SETTINGS)
    assert (passed.kind, by_name(passed)) == (
        "pass",
        {"test_save": "pass", "test_page": "pass", "test_browser": "skipped"},
    )
    failed = probe(line, env={**SETTINGS, "PAGE": "<p>b</p>"})
    assert (failed.kind, failed.signature.test) == ("fail", "app/tests.py::Views::test_page")
    assert failed.signature.cause == "AssertionError"


def test_django_runs_a_selection_in_one_process(probe):
    wanted = ["app/tests.py::Views::test_page", "app/tests.py::Models::test_save"]
    outcome = probe("django-admin test --pythonpath . --parallel 2", DJANGO, env=SETTINGS, select=wanted)
    assert (outcome.kind, [test.id for test in outcome.tests]) == ("pass", wanted)
    assert len({test.worker for test in outcome.tests}) == 1


def test_a_script_that_replaces_pythonpath_in_a_matrix_with_a_known_failure_in_dotted_spelling(bisect):
    settings = 'command = "sh run.sh"\n[[known]]\ntest = "test_it.T.test_a"\nreason = "upstream"'
    files = case("def test_a(self): self.fail()", "def test_b(self): pass")
    write(bisect.cwd, {**files, "m.toml": settings, "run.sh": "PYTHONPATH=. python -m unittest"})
    (cell,) = bisect("matrix", "m.toml").json["cells"]
    assert (cell["status"], [test["outcome"] for test in cell["tests"]]) == ("known", ["fail", "pass"])
