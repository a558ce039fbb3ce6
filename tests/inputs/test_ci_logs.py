"""What a CI job checked out, installed and saw fail."""

import pytest

from matrix_bisect.inputs.failures.ci_checkouts import Checkout
from matrix_bisect.inputs.failures.ci_log import read_ci_log
from matrix_bisect.support.text import decode

MERGE, HEAD, BASE = "a" * 40, "b" * 40, "c" * 40
GITHUB = f"""\
Current runner version: '2.320.0'
[command]/usr/bin/git checkout --progress --force refs/remotes/pull/7/merge
HEAD is now at {MERGE[:7]} Merge {HEAD} into {BASE}
[command]/usr/bin/git log -1 --format=%H
{MERGE}
Successfully set up CPython (3.12.4)
##[group]Run pip install -v . && pytest tests/test_other.py::test_passes
Requirement already satisfied: six>=1 in /opt/lib/python3.12/site-packages (from mine==0.1) (1.16.0)
  Running command pip subprocess to install build dependencies
  Successfully installed setuptools-80.0
Collecting tool@ git+https://example.org/tool.git@main
  Resolved https://example.org/tool.git to commit {BASE}
Successfully installed lib-2to3-1.0 numpy-1.26.4 pytest-8.3.0 tool-1.0
Successfully installed numpy-2.1.0
\x1b[1m============================= test session starts ==============================\x1b[0m
platform linux -- Python 3.12.5, pytest-8.3.0, pluggy-1.5.0
=================================== FAILURES ===================================
----------------------------- Captured stdout call -----------------------------
Successfully installed numpy-0.1
====== test session starts ======
FAILED test_inner.py::test_inner
====== 1 failed in 0.01s ======
=========================== short test summary info ============================
\x1b[31mFAILED\x1b[0m tests/test_a.py::\x1b[1mtest_sum[a - b]\x1b[0m - assert 1 == 2
ERROR tests/test_b.py
========================= 1 failed, 1 error in 0.12s ==========================
Successfully installed codecov-2.1 six-1.0
"""


@pytest.mark.parametrize("prefix", ["2026-07-01T10:00:00.1234567Z ", "test\tRun tests\t2026-07-01T10:00:00.1Z "])
def test_github_with_pip(prefix):
    (run,) = read_ci_log("".join(prefix + line for line in GITHUB.splitlines(keepends=True)))
    assert run.checkouts[-1] == Checkout(MERGE, HEAD, BASE, "pull/7/head")
    assert (run.installed.python, run.moment) == ("3.12.5", "2026-07-01T10:00:00Z")
    assert run.installed.pins == {
        "six": "1.16.0",
        "lib-2to3": "1.0",
        "numpy": "2.1.0",
        "pytest": "8.3.0",
        "pluggy": "1.5.0",
        "tool": f"@ git+https://example.org/tool.git@{BASE}",
    }
    assert run.failed == ["tests/test_a.py::test_sum[a - b]", "tests/test_b.py"]


def test_gitlab_with_uv():
    log = (
        b"section_start:1782900000:get_sources\r\x1b[0K\x1b[32;1mChecking out 0ac2d6f3 as detached HEAD "
        b"(ref is main)...\x1b[0;m\nUsing CPython 3.13.1 interpreter at: /usr/bin/python3\n + gone==1\n + lib==1.0\n"
        b" + mine==0.1 (from file:///builds/mine)\n - gone==1\n - lib==1.0\n + lib==2.0\n"
        b"FAILED t/test_a.py::test_a - boom\n"
    )
    (run,) = read_ci_log(decode(log + b"1 failed in 0.1s\n"))
    assert (run.checkouts, run.moment) == ([Checkout("0ac2d6f3", ref="main")], "2026-07-01T10:00:00Z")
    assert (run.installed.pins, run.installed.left_out) == ({"lib": "2.0"}, {"mine": "0.1"})
    assert (run.installed.python, run.failed) == ("3.13.1", ["t/test_a.py::test_a"])


@pytest.mark.parametrize(
    "lines",
    [
        "  - Installing lib (1.0)\n  • Updating six (1.15.0 -> 1.16.0)",
        "Successfully installed tox-4.0\npy311: lib==1.0,mine @ file:///src/.tox/mine,six==1.16.0",
        "Successfully installed lib-0.9\n$ pip freeze\nlib==1.0\nsix==1.16.0",
        "Successfully installed lib-0.9\nPackage Version\n------- -------\nlib     1.0\nsix     1.16.0\nexit 1 now",
        "  ✔ Install lib 1.0 successful\n  ✔ Update six 1.15.0 -> 1.16.0 successful",
    ],
)
def test_other_ways_to_show_packages(lines):
    assert read_ci_log(lines)[0].installed.pins == {"lib": "1.0", "six": "1.16.0"}


def test_a_lock_is_no_log():
    assert read_ci_log("# Successfully installed by hand\nlib==1.0\nsix==1.16.0\n") == []
