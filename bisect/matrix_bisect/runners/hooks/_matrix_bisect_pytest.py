"""
Streams each test's start and end to disk, and carries out the probe's plan: which tests to run, and which
results to replay because an earlier attempt already has them.

It runs inside tested environments, so it needs nothing but pytest, and suits old Pythons and old pytests.
"""

import faulthandler
import os
import re
import sys
import threading
import time
import traceback
from typing import Any, Dict, List, Optional, Set

import _matrix_bisect_events as events  # type: ignore[import-not-found]
import pytest

# Options of xdist, pytest-timeout and pytest-rerunfailures, which get in the way of a test that is run alone.
_PLUGIN_OPTION = re.compile(r"(-n|--numprocesses|--tx|--dist|--max-worker-restart|--timeout\S*?|--reruns\S*?)(=.*)?$")
_WORKER_COUNT = re.compile(r"-n(\d+|auto|logical)$")
# With these values, the options that spread, filter or repeat tests do nothing.
_NEUTRAL_OPTIONS = {
    "numprocesses": 0,
    "dist": "no",
    "distload": False,
    "tx": [],
    "markexpr": "",
    "keyword": "",
    "deselect": None,
    "maxfail": 0,
    "reruns": 0,
    "lf": False,
    "stepwise": False,
    "forked": False,
}
_TIMEOUT_PLUGINS = ("timeout", "pytest_timeout")
# These must go altogether, as a `flaky` marker wins over their options.
_RERUN_PLUGINS = ("rerunfailures", "pytest_rerunfailures", "flaky", "pytest-retry")
_PYTESTS_OWN_SCRIPT = re.compile(r"(^|/)(py\.?test[\d.-]*|pytest/__main__\.py|pytest\.py)$")
_NO_TEST_RAN = 5


def _has_selection() -> bool:
    plan = events.read_plan("pytest")
    return plan is not None and plan["select"] is not None


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(args: List[str]) -> None:
    """Drop the options of plugins where tests are selected. To undo them is too late, if a plugin is not installed."""
    if not _has_selection():
        return
    kept = []
    words = iter(args)
    for word in words:
        option = _PLUGIN_OPTION.match(word)
        if option:
            value_follows = not option.group(2) and "disable" not in word
            if value_follows:
                next(words, None)
        elif not _WORKER_COUNT.match(word):
            kept.append(word)
    args[:] = kept


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_cmdline_main(config: Any) -> Any:
    """Undo whatever would keep the selected tests from running once each, in one process."""
    if _has_selection():
        for name, value in _NEUTRAL_OPTIONS.items():
            if hasattr(config.option, name):
                setattr(config.option, name, value)
        config._inicache["faulthandler_timeout"] = 0
    yield


def pytest_configure(config: Any) -> None:
    """Start to record, if there is a plan."""
    _register_markers(config)
    plan = events.read_plan("pytest")
    if plan is not None:
        config.pluginmanager.register(Recorder(config, plan), "matrix-bisect-recorder")


def _register_markers(config: Any) -> None:
    """Register the markers in BISECT_MARKERS, which a test from a newer commit uses and this commit may lack."""
    if os.environ.get("BISECT_IN_TEST"):
        return
    known = {re.split(r"[:(]", line)[0].strip() for line in config.getini("markers")}
    for name in os.environ.get("BISECT_MARKERS", "").split(","):
        name = name.strip()
        if name and name not in known:
            known.add(name)
            config.addinivalue_line("markers", name + ": used by a test that comes from another commit")


def _is_embedded() -> bool:
    """Return whether a script called `pytest.main`, and so decides for itself what a failed test means."""
    main = getattr(sys.modules["__main__"], "__file__", None) or ""
    return not _PYTESTS_OWN_SCRIPT.search(main)


def split(ids: List[str], parts: int, seconds: Dict[str, float]) -> List[Set[str]]:
    """Share tests out: the longest first, each to the lightest part. Every shard works out the same by itself."""
    known = [seconds[id] for id in sorted(set(ids)) if id in seconds]
    usual = sum(known) / len(known) if known else 1.0
    weight = {id: seconds.get(id, usual) + 0.001 for id in ids}  # so that tests which take no time are spread too
    shards: List[Set[str]] = [set() for _ in range(parts)]
    loads = [0.0] * parts
    for id in sorted(weight, key=lambda id: (-weight[id], id)):
        lightest = loads.index(min(loads))
        shards[lightest].add(id)
        loads[lightest] += weight[id]
    return shards


class Recorder:
    """The plugin of one pytest process: the main one, or one of xdist's workers."""

    def __init__(self, config: Any, plan: Dict[str, Any]) -> None:
        self.config = config
        self.plan = plan
        from_xdist = getattr(config, "workerinput", {})
        self.session = from_xdist.get("bisect") or {"key": events.claim_key(config.args), "embedded": _is_embedded()}
        self.replay = plan["replay"].get(self.session["key"], {})
        self.runs_tests = False
        self.ids: Dict[str, str] = {}  # by pytest's own id
        self.error: Optional[Dict[str, Any]] = None  # of the latest phase of a test
        writes_junit = bool(getattr(config.option, "xmlpath", None))
        self.events = events.Events("pytest", worker=from_xdist.get("workerid", ""), junit=writes_junit, **self.session)

    def id_of(self, node: Any) -> str:
        """Return an id that can be run from the probe's folder, whatever pytest takes for its root."""
        if not hasattr(node, "_bisect_id"):
            path = getattr(node, "path", None) or node.fspath
            _, colons, names = node.nodeid.partition("::")
            node._bisect_id = events.relative_path(str(path), self.plan["folder"]) + colons + names
        return str(node._bisect_id)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        """Quiet the plugins that would fail a part of the suite, cap a test that we cap ourselves, or run it again."""
        manager = self.config.pluginmanager
        coverage = manager.get_plugin("_cov")
        if coverage and os.environ.get("BISECT_PART_OF_SUITE"):
            coverage.options.cov_fail_under = 0  # a few tests can never meet the threshold of the whole suite
        if self.plan["select"] is not None:
            for name in _TIMEOUT_PLUGINS + _RERUN_PLUGINS:
                if manager.has_plugin(name):
                    manager.unregister(name=name)
        else:
            self._watch_timeouts()

    def _watch_timeouts(self) -> None:
        """Record where a test stands when pytest-timeout's thread is about to end the process, as a crash would."""
        plugin: Any = sys.modules.get("pytest_timeout")
        end_process = getattr(plugin, "timeout_timer", None)
        if end_process is None:
            return
        test_thread = threading.get_ident()

        def record_and_end(*arguments: Any) -> None:
            lines = ["Current thread {:#x} (most recent call first):".format(test_thread)]
            for frame, number in traceback.walk_stack(sys._current_frames()[test_thread]):
                lines.append(
                    '  File "{}", line {} in {}'.format(frame.f_code.co_filename, number, frame.f_code.co_name)
                )
            self.events.write("timeout", text="\n".join(lines), time=time.time())
            end_process(*arguments)

        plugin.timeout_timer = record_and_end

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        """Tell one of xdist's workers which run it belongs to."""
        node.workerinput["bisect"] = self.session

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        """Record the exit status of one of xdist's workers, which only its parent can know."""
        try:
            code = node.gateway._io.popen.wait(2) if error else 0
        except Exception:
            code = None
        self.events.write("down", worker=node.gateway.id, code=code)

    # Collection

    if int(pytest.__version__.split(".")[0]) >= 7:

        def pytest_ignore_collect(self, collection_path: object) -> Optional[bool]:
            """Leave out the files that hold no selected test."""
            return self._is_unwanted(str(collection_path))

    else:

        def pytest_ignore_collect(self, path: object) -> Optional[bool]:  # type: ignore[misc]
            """Leave out the files that hold no selected test."""
            return self._is_unwanted(str(path))

    def _is_unwanted(self, path: str) -> Optional[bool]:
        """Return True or None. False would overrule the project's own reasons to ignore a file."""
        if not self.plan["select"] or not os.path.isfile(path) or path.endswith("__init__.py"):
            return None
        file = events.relative_path(path, self.plan["folder"])
        if any(file.startswith(id.partition("::")[0]) for id in self.plan["select"]):
            return None
        return True

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: Any) -> Any:
        """Record a file that did not import, or that skipped itself."""
        report = (yield).get_result()
        if report.passed:
            return
        excinfo = getattr(getattr(report, "call", None), "excinfo", None)
        error = getattr(excinfo, "value", None)
        cause = events.describe(error.__cause__ or error) if error else None  # pytest wraps an ImportError
        outcome = "skipped" if report.skipped else "fail"
        self.events.write("collector", id=self.id_of(collector), outcome=outcome, text=_text(report), error=cause)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: List[Any]) -> Any:
        """Keep the selected tests, or this shard's, and record them."""
        everything = {self.id_of(item): item for item in items}  # before xdist appends @group to ids
        yield
        if self.plan["select"] is not None:
            items[:] = [everything[id] for id in events.selected(everything, self.plan["select"])]
        shard = self.plan["shard"]
        if shard:
            ids = [self.id_of(item) for item in items]
            mine = split(ids, shard["of"], shard["seconds"])[shard["number"] - 1]
            items[:] = [item for item in items if self.id_of(item) in mine]
            self.events.write("whole", ids=ids)
        self.ids = {item.nodeid: self.id_of(item) for item in items}
        self.events.write("collected", ids=[self.id_of(item) for item in items])

    # The run

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtestloop(self) -> Any:
        """Send the stacks of crashes and hangs to our file while tests run."""
        self.runs_tests = not self.config.pluginmanager.has_plugin("dsession")  # xdist's controller runs none
        if self.runs_tests:
            stacks = self.events.open_stack_file()
            faulthandler.enable(stacks)
            faulthandler.register(int(os.environ["BISECT_STACK_SIGNAL"]), stacks)
            self.events.enter_tests()
        yield
        if self.runs_tests:
            self.events.leave_tests()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: Any, nextitem: Any) -> Optional[bool]:
        """Report an earlier attempt's result again, so that the summary and the JUnit file are whole."""
        if self.id_of(item) not in self.replay:
            return None
        self.events.is_muted = True
        _replay(item, *self.replay[self.id_of(item)])
        self.events.is_muted = False
        _tear_down(item, nextitem)
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logstart(self, nodeid: str) -> None:
        """Record that a test has started."""
        if self.runs_tests:
            self.events.write("start", id=self.ids.get(nodeid, nodeid), time=time.time())

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, call: Any) -> Any:
        """Keep the exception, of which the report has only the text."""
        yield
        self.error = events.describe(call.excinfo.value) if call.excinfo else None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: Any) -> None:
        """Record a failure or a skip. A sub-test that is skipped does not skip its test."""
        if not self.runs_tests:
            return
        is_subtest = hasattr(report, "context")
        if report.failed:
            self.events.write("report", outcome="fail", text=_text(report), error=self.error)
        elif report.skipped and not is_subtest:
            failed_as_expected = hasattr(report, "wasxfail") and "[NOTRUN]" not in report.wasxfail
            text = "xfail: " + (report.wasxfail or "it fails as expected") if failed_as_expected else _text(report)
            self.events.write("report", outcome="skipped", text=text, error=None, expected=failed_as_expected)

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logfinish(self) -> None:
        """Record that a test has ended."""
        if self.runs_tests:
            self.events.write("end", time=time.time())

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: Any, exitstatus: int) -> None:
        """Record that pytest got to its end."""
        self.events.write("finish")
        if exitstatus == _NO_TEST_RAN and (self.plan["select"] is not None or self.plan["shard"]):
            session.exitstatus = 0  # the plan left it nothing, which must not stop a wrapper script


def _replay(item: Any, outcome: str, text: str, seconds: float) -> None:
    """Tell every plugin a test's result, without running it."""
    from _pytest.reports import TestReport

    def report(phase: str, *more: Any, result: Any = "passed", why: Any = None) -> None:
        made = TestReport(item.nodeid, item.location, {}, result, why, phase, *more)  # type: ignore[arg-type]
        item.ihook.pytest_runtest_logreport(report=made)

    item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    report("setup")
    if outcome == "pass":
        report("call", [], seconds)
    elif outcome == "skipped":
        report("call", [], seconds, result="skipped", why=(item.location[0], 0, text))
    else:
        report("call", [], seconds, result="failed", why=text)
    report("teardown")
    item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)


def _tear_down(item: Any, nextitem: Any) -> None:
    """Tear down the fixtures that the last real test kept for a replayed one."""
    teardown = item.session._setupstate.teardown_exact
    takes_the_item = teardown.__code__.co_argcount == 3  # before pytest 7
    try:
        if takes_the_item:
            teardown(item, nextitem)
        else:
            teardown(nextitem)
    except Exception:
        traceback.print_exc()  # this failure has no test left to belong to


def _text(report: Any) -> str:
    if report.skipped and isinstance(report.longrepr, tuple):
        _file, _line, reason = report.longrepr
        return str(reason)
    return str(events.shorten(str(report.longrepr or "")))
