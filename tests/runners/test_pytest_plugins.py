"""Plugins and errors that could disguise a failure."""

import sys

from kit import write


def test_pytest_timeouts_exit_is_a_hang_and_a_mocked_full_disk_is_a_failure(bisect):
    tests = """
        import time, pytest
        def test_disk(): raise OSError(28, "No space left on device")
        @pytest.mark.timeout(0.2, method="thread")
        def test_hang(): time.sleep(100)
    """
    write(bisect.cwd, {"test_a.py": tests, "m.toml": 'command = "python -m pytest -p pytest_timeout"'})
    env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    (cell,) = bisect("matrix", "m.toml", "--base-env", sys.prefix, env=env).json["cells"]
    assert [test["outcome"] for test in cell["tests"]] == ["fail", "hang"]
    assert cell["tests"][1]["signature"]["place"] == "test_a.py:test_hang"


def test_a_rerun_plugin_is_turned_off_for_a_test_that_runs_alone(bisect):
    conftest = """
        from _pytest.runner import runtestprotocol
        class Rerun:
            def pytest_runtest_protocol(self, item, nextitem):
                runtestprotocol(item, log=False, nextitem=nextitem)  # a first try, which is kept quiet
        def pytest_configure(config): config.pluginmanager.register(Rerun(), "rerunfailures")
    """
    test = "tries = []\ndef test_cold(): tries.append(1); assert len(tries) > 1"
    write(bisect.cwd, {"conftest.py": conftest, "test_a.py": test})
    assert bisect("triage", "test_a.py::test_cold", "--repeats", "1").json["tests"][0]["verdict"] == "fail"
