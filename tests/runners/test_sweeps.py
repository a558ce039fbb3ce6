"""Under each runner, a sweep follows one test to its commit, past another test that was failing before."""

import shutil
import sys

import pytest

UNITTEST = """
    import unittest
    class T(unittest.TestCase):
        def test_forward(self): self.assertEqual(open("forward").read(), "ok")
        def test_backward(self): self.assertEqual(open("backward").read(), "ok")
"""
DJANGO = {
    "settings.py": "SECRET_KEY = 'k'",
    "test_it.py": UNITTEST.replace("import unittest", "import django.test").replace("unittest.", "django.test.Simple"),
}
CTEST = "add_test(forward grep ok forward)\nadd_test(backward grep ok backward)"
JUNIT = """
    exec > "$BISECT_JUNIT"
    echo '<testsuite name="all">'
    for name in forward backward; do
      echo "<testcase name='$name'>"
      grep -q ok $name || echo "<failure message='the $name pass is $(cat $name)'/>"
      echo "</testcase>"
    done
    echo '</testsuite>'
"""


def assert_it_follows(test, bisect, repo, command, files):
    def night():
        findings = bisect("sweep", "m.toml", "--deterministic", "--repeats", "1").json["findings"]
        return {finding["state"]: finding for finding in findings}

    matrix = {"m.toml": f"command = '{command}'", ".gitignore": "Testing\n__pycache__"}
    repo.commit({**files, **matrix, "forward": "misshapen", "backward": "ok"})
    assert list(night()) == ["new-lane"]
    repo.commit()
    culprit = repo.commit({"backward": "nan"})
    repo.commit({"forward": "ok"})
    findings = night()
    assert list(findings) == ["new", "fixed"]
    assert (findings["new"]["tests"], findings["new"]["culprits"][0]["value"]) == ([test], culprit)
    assert [verdict["verdict"] for verdict in findings["new"]["verdicts"]] == ["fail"]


def test_unittest(bisect, repo):
    assert_it_follows("test_it.py::T::test_backward", bisect, repo, "python -m unittest", {"test_it.py": UNITTEST})


def test_django(bisect, repo):
    command = f"{sys.executable} -m django test --settings settings"
    assert_it_follows("test_it.py::T::test_backward", bisect, repo, command, DJANGO)


@pytest.mark.skipif(not shutil.which("ctest"), reason="CMake is not installed")
def test_ctest(bisect, repo):
    assert_it_follows("ctest::backward", bisect, repo, "ctest", {"CTestTestfile.cmake": CTEST})


def test_googletest(bisect, repo, gtest):
    command = f"{gtest} --gtest_also_run_disabled_tests"
    assert_it_follows("Files::DISABLED_Backward", bisect, repo, command, {})


def test_a_script_that_writes_junit(bisect, repo):
    assert_it_follows("all::backward", bisect, repo, "sh run.sh", {"run.sh": JUNIT})
