"""Reproducers that install real packages with pip."""

import os
import shutil
import subprocess
import sys

import pytest

from kit import TOP, Bisect, write

pytestmark = pytest.mark.acceptance

TESTS = """
    import time, pytest
    @pytest.mark.parametrize("dtype", ["float32", "complex64", "complex128"])
    def test_svd(dtype):
        time.sleep(99 * (dtype == "complex128"))
        assert dtype != "complex64", "the tensors are not close"
"""


def test_a_triage_reproduces_a_hang_and_a_failure_beside_a_pass(tmp_path):
    bisect = Bisect(tmp_path)
    write(bisect.cwd, {"tests/test_ops.py": TESTS})
    options = ("--timeout", "3", "--repeats", "1", "--repro", "r", "--markdown", "r.md")
    made = bisect("triage", "tests/test_ops.py::test_svd", *options).json["reproducer"]
    assert (made["status"], made["has_good_side"], made["holds_source"]) == ("confirmed", True, False)
    report = (bisect.cwd / "r.md").read_text()
    assert report.startswith("# `1 hanging test, 1 failing test") and "the tensors are not close" in report


@pytest.mark.slow
def test_the_reproducer_in_the_manual(tmp_path):
    folder = shutil.copytree(TOP / "docs/sm100f-repro", tmp_path / "fresh")
    env = os.environ | {"PATH": os.defpath, "PYTHON": os.path.realpath(sys.executable)}
    statuses = [subprocess.run(["sh", "run.sh", side], cwd=folder, env=env).returncode for side in ("good", "bad")]
    assert statuses == [0, 139]
