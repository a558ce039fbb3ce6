"""
Streams the start and the end of each of unittest's tests, and carries out the probe's plan.

It runs inside tested environments, so it uses the standard library alone and suits old Pythons. It only listens:
unless the plan selects tests, or an earlier attempt crashed, the run prints and exits as it would without it.
"""

import contextlib
import faulthandler
import os
import re
import sys
import traceback
import unittest
from typing import Any, Callable, Dict, Iterator, List, Optional, Set

import _matrix_bisect_events as events  # type: ignore[import-not-found]

# The key of the run that is going on. A process that inherits it is a helper, as under Django's --parallel.
_RUN_VARIABLE = "BISECT_UNITTEST_RUN"
# How unittest describes an error outside any test, such as "setUpClass (tests.test_io.TestRead)".
_FIXTURE = re.compile(r"(?P<function>\w+) \((?P<scope>.+)\)")
_STDERR = 2

_current: Optional["Run"] = None


def run_runner(original: Callable[[Any, Any], Any], runner: Any, suite: Any) -> Any:
    """Stand in for `TextTestRunner.run`."""
    plan = None if _current else events.read_plan("unittest")
    if plan is None:
        return original(runner, suite)
    with _recording(plan, suite) as run:
        return original(runner, run.suite)


def run_suite(original: Callable[[Any, Any], Any], suite: Any, result: Any) -> Any:
    """Stand in for `TestSuite.run`."""
    if _current and _current.is_listening:  # a suite inside the suite, or one that a test runs
        return original(suite, result)
    if _current and _current.pid == os.getpid():
        with Listener(_current, result).listening():
            return original(suite, result)
    plan = events.read_plan("unittest")
    if plan is None:
        return original(suite, result)
    with _recording(plan, suite) as run, Listener(run, result).listening():
        return original(run.suite, result)


@contextlib.contextmanager
def _recording(plan: Dict[str, Any], suite: Any) -> Iterator["Run"]:
    global _current
    run = Run(plan, suite)
    _current = run
    if not run.is_helper:
        os.environ[_RUN_VARIABLE] = run.key
    raised = True
    try:
        yield run
        raised = False
    finally:
        _current = None
        if not run.is_helper:
            os.environ.pop(_RUN_VARIABLE, None)
        if run.pid == os.getpid():
            with contextlib.suppress(OSError):  # a test may have closed our file
                run.events.write("finish", raised=raised, load_error=run.load_error)
                run.events.close()


def _tests_in(suite: Any) -> Iterator[Any]:
    if isinstance(suite, unittest.BaseTestSuite):
        for member in suite:
            yield from _tests_in(member)
    elif isinstance(suite, unittest.TestCase):
        yield suite


def _stands_for_a_module(test: Any) -> bool:
    """Return whether the loader made this test up, to report a module that failed to import or skipped itself."""
    return bool(type(test).__module__ == "unittest.loader")


class Run:
    """One run of a suite, in one process."""

    def __init__(self, plan: Dict[str, Any], suite: Any) -> None:
        self.folder = plan["folder"]
        self.pid = os.getpid()
        self.is_helper = _RUN_VARIABLE in os.environ
        self.key = os.environ.get(_RUN_VARIABLE) or events.claim_key(["unittest", *sys.argv])
        self.is_listening = False
        self.load_error: Optional[Dict[str, Any]] = None
        self.events = events.Events("unittest", key=self.key, worker="helper" if self.is_helper else "")
        self.suite = suite
        self._files: Dict[str, Optional[str]] = {}
        tests = list(_tests_in(suite))
        # No test is kept here, since unittest frees each one after it has run.
        self.ids = {test.id(): self._identify(test) for test in tests}
        if not self.is_helper:
            tests = self._follow(plan, tests)
        tests = [test for test in tests if not _stands_for_a_module(test)]
        self.events.write("collected", ids=[self.id_of(test) for test in tests])
        self.by_scope: Dict[str, List[str]] = {}
        for test in tests:
            module = type(test).__module__
            for scope in (module, "{}.{}".format(module, type(test).__qualname__)):
                self.by_scope.setdefault(scope, []).append(self.id_of(test))

    def id_of(self, test: Any) -> str:
        """Return a test's id. It is empty for an error in loading that belongs to no file of tests."""
        name = test.id()
        if name not in self.ids:
            self.ids[name] = self._identify(test)
        return self.ids[name]

    def _follow(self, plan: Dict[str, Any], tests: List[Any]) -> List[Any]:
        """Return the tests that the plan wants and that have no result yet, and make a suite of them."""
        wanted = plan["select"]
        done = plan["replay"].get(self.key, {})
        if wanted is None and not done:
            return tests
        if wanted is not None:
            tests = self._select(tests, wanted)
        tests = [test for test in tests if self.id_of(test) not in done]
        self.suite = unittest.TestSuite(tests)
        return tests

    def _select(self, tests: List[Any], wanted: List[str]) -> List[Any]:
        by_id = {self.id_of(test): test for test in tests}
        chosen = [by_id[id] for id in events.selected(by_id, wanted)]
        for test in filter(_stands_for_a_module, tests):
            file = self.id_of(test)
            holds_a_wanted_test = any(id.startswith(file + "::") for id in wanted)
            if holds_a_wanted_test or (not file and not chosen):
                chosen.append(test)
        return chosen

    def _identify(self, test: Any) -> str:
        if _stands_for_a_module(test):
            return self._file_that_did_not_load(test)
        kind = type(test)
        name = str(test.id())
        prefix = "{}.{}.".format(kind.__module__, kind.__qualname__)
        if not name.startswith(prefix):  # such as a doctest
            return "{}::{}".format(kind.__module__, name)
        module = kind.__module__.replace("__mp_main__", "__main__")  # its name in a process that was spawned
        if module not in self._files:
            self._files[module] = self._inside_folder(getattr(sys.modules.get(module), "__file__", None))
        return "::".join([self._files[module] or module, *kind.__qualname__.split("."), name[len(prefix) :]])

    def _file_that_did_not_load(self, test: Any) -> str:
        """Return the file of a module that was not imported. The loader keeps all of its name, or only the end."""
        tail = test._testMethodName.replace(".", os.sep) + ".py"
        message = str(getattr(test, "_exception", ""))
        in_traceback = [file for file in re.findall(r'File "(.+)", line', message) if file.endswith(os.sep + tail)]
        for file in [*in_traceback, *(os.path.join(entry, tail) for entry in sys.path)]:
            if os.path.isfile(file):
                return self._inside_folder(file) or ""
        return ""

    def _inside_folder(self, file: Optional[str]) -> Optional[str]:
        """Return a path from the probe's folder. Any other path may differ from one point to the next."""
        if not file:
            return None
        path = str(events.relative_path(file, self.folder))
        return None if path.startswith("..") or "-packages" + os.sep in path else path


class Listener:
    """Hears what a `TestResult` is told. Its methods have the names of those that they listen to."""

    METHODS = (
        "startTest",
        "stopTest",
        "addSuccess",
        "addError",
        "addFailure",
        "addSkip",
        "addExpectedFailure",
        "addUnexpectedSuccess",
        "addSubTest",
    )

    def __init__(self, run: Run, result: Any) -> None:
        self.run = run
        self.events = run.events
        self.result = result
        self.stack_signal = int(os.environ["BISECT_STACK_SIGNAL"])
        self.stack_file = self.events.open_stack_file()
        self.running: Optional[str] = None
        self.last: Optional[str] = None  # the latest test to end
        self.failed: Set[str] = set()
        self.a_subtest_passed = False
        self.subtest_skip: Optional[str] = None

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        """Listen to the result, and then leave it as it was."""
        attributes = getattr(self.result, "__dict__", {})
        earlier = {name: attributes[name] for name in self.METHODS if name in attributes}
        for name in self.METHODS:
            if hasattr(self.result, name):
                attributes[name] = self._before(getattr(self.result, name), getattr(self, name))
        self.run.is_listening = True
        self.events.enter_tests()
        try:
            yield
        finally:
            self.events.leave_tests()
            self.run.is_listening = False
            for name in self.METHODS:
                attributes.pop(name, None)
            attributes.update(earlier)
            with contextlib.suppress(OSError):
                faulthandler.register(self.stack_signal, _STDERR)
                os.close(self.stack_file)

    def _before(self, method: Callable[..., Any], listen: Callable[..., None]) -> Callable[..., Any]:
        getpid = os.getpid  # a test may patch it

        def both(*arguments: Any, **options: Any) -> Any:
            if getpid() == self.run.pid:  # and not in a child that a test has forked
                with contextlib.suppress(Exception):  # no trouble of ours may fail a test
                    listen(*arguments)
            return method(*arguments, **options)

        return both

    def startTest(self, test: Any) -> None:
        """Note that a test has started. While it runs, a stack that we ask for goes to our file."""
        if not _stands_for_a_module(test):
            self._start(self.run.id_of(test))
            faulthandler.register(self.stack_signal, self.stack_file)

    def stopTest(self, test: Any) -> None:
        """Note that a test has ended. One with sub-tests counts as skipped only if none of them passed."""
        if self.subtest_skip is not None and not self.a_subtest_passed:
            self.events.write("report", **_skip(self.subtest_skip))
        self._end()
        faulthandler.register(self.stack_signal, _STDERR)

    def addSuccess(self, test: Any) -> None:
        """Note a pass, which undoes the earlier failure of a test that a runner retries."""
        if self.running in self.failed and not self.a_subtest_passed:
            self.failed.discard(self.running)
            self._start(self.running)

    def addError(self, test: Any, error: Any) -> None:
        """Note an exception."""
        self._report(test, _failure(test, error))

    addFailure = addError

    def addSkip(self, test: Any, reason: str) -> None:
        """Note a skip, of a test or of a sub-test."""
        if type(test).__name__ == "_SubTest":
            self.subtest_skip = str(reason)
        else:
            self._report(test, _skip(reason))

    def addExpectedFailure(self, test: Any, error: Any) -> None:
        """Note it in the way of pytest's `xfail`: the test ran, and is no pass."""
        self._report(test, dict(_skip("xfail: it fails as expected"), expected=True))

    def addUnexpectedSuccess(self, test: Any) -> None:
        """Note it as a failure, as it fails the run."""
        self._report(test, {"outcome": "fail", "text": "Unexpected success", "error": None})

    def addSubTest(self, test: Any, subtest: Any, error: Any) -> None:
        """Note how a sub-test ended. The first that fails is the failure of the test."""
        if error is None:
            self.a_subtest_passed = True
            return
        report = _failure(test, error)
        report["text"] = "{}\n{}".format(subtest, report["text"])
        self._report(test, report)

    def _report(self, test: Any, report: Dict[str, Any]) -> None:
        if _stands_for_a_module(test):
            self._report_module(self.run.id_of(test), report)
        elif not isinstance(test, unittest.TestCase):
            self._report_fixture(test.id(), report)
        elif self.running is None:  # Python 3.12.1 does not start a test that it skips
            self._report_whole(self.run.id_of(test), report)
        else:
            self._write(report)

    def _report_module(self, file: str, report: Dict[str, Any]) -> None:
        if file:
            self.events.write("collector", id=file, **report)
        elif report["outcome"] == "fail" and not self.run.load_error:
            self.run.load_error = report

    def _report_fixture(self, description: str, report: Dict[str, Any]) -> None:
        """As under pytest, a set-up fails or skips each of its tests, and a tear-down fails the last of them."""
        fixture = _FIXTURE.fullmatch(description)
        tests: List[str] = []
        if fixture and fixture.group("function").startswith("setUp"):
            tests = self.run.by_scope.get(fixture.group("scope"), [])
        elif self.last and report["outcome"] == "fail":
            tests = [self.last]
        for id in tests:
            if id not in self.failed:
                self._report_whole(id, report)

    def _report_whole(self, id: str, report: Dict[str, Any]) -> None:
        self._start(id)
        self._write(report)
        self._end()

    def _start(self, id: str) -> None:
        self.running = id
        self.a_subtest_passed = False
        self.subtest_skip = None
        self.events.write("start", id=id, time=self.events.now())

    def _write(self, report: Dict[str, Any]) -> None:
        if report["outcome"] == "fail" and self.running:
            self.failed.add(self.running)
        self.events.write("report", **report)

    def _end(self) -> None:
        if self.running is not None:
            self.events.write("end", time=self.events.now())
            self.last = self.running
        self.running = None
        self.subtest_skip = None


def _skip(reason: object) -> Dict[str, Any]:
    return {"outcome": "skipped", "text": str(reason), "error": None}


def _failure(test: Any, info: Any) -> Dict[str, Any]:
    """Return the report of an exception, without the frames that unittest itself leaves out."""
    kind, error, top = info
    if _stands_for_a_module(test) and "Traceback" in str(error):
        return {"outcome": "fail", "text": events.shorten(str(error)), "error": None}  # the real error is in its text
    shown = [(frame, line) for frame, line in traceback.walk_tb(top) if "__unittest" not in frame.f_globals]
    frames = traceback.StackSummary.extract(iter(shown))
    lines = ["Traceback (most recent call last):\n", *frames.format(), *traceback.format_exception_only(kind, error)]
    return {"outcome": "fail", "text": events.shorten("".join(lines)), "error": events.describe(error, frames)}
