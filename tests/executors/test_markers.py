"""A test that is carried to an older commit may use markers which that commit does not register."""

import os
import subprocess
import sys

from kit import write
from matrix_bisect.runners.protocol import HOOKS
from matrix_bisect.runners.pytest import PLUGIN

FILES = {
    "pytest.ini": "[pytest]\naddopts = --strict-markers\nmarkers =\n    slow(reason): the project's own",
    "test_it.py": "import pytest\n@pytest.mark.slow\n@pytest.mark.gpu\ndef test_it(): pass",
}


def test_the_named_markers_are_registered_unless_the_project_has_them(tmp_path):
    def run(markers, *options):
        variables = {"PYTHONPATH": str(HOOKS), "PYTEST_PLUGINS": PLUGIN, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        env = {"PATH": os.environ["PATH"], "BISECT_MARKERS": markers, **variables}
        command = [sys.executable, "-m", "pytest", *options]
        return subprocess.run(command, cwd=write(tmp_path, FILES), env=env, capture_output=True, text=True)

    assert "'gpu' not found" in run("").stdout
    assert run("slow, gpu,").returncode == 0
    assert run("slow,gpu", "--markers").stdout.count("@pytest.mark.slow") == 1
