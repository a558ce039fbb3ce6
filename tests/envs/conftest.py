import os

import pytest

from matrix_bisect.envs.jobs import Job


@pytest.fixture
def job(bisect, monkeypatch, tmp_path):
    """Lets a test call the resolver in this process, with the settings that the command would have."""
    for name in os.environ.keys() - bisect.env.keys() - {"PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    for name, value in bisect.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(bisect.cwd)
    return Job(tmp_path / "log")
