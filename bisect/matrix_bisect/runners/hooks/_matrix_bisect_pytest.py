"""
Streams each test's start and end to disk, and carries out the probe's plan: which tests to run, and which
results to replay because an earlier attempt already has them.

It runs inside tested environments, so it needs nothing but pytest, and suits old Pythons and old pytests.
"""

import faulthandler
import hashlib
import json
import os
import re
import sys
import time
import traceback
import uuid
from typing import Any, Dict, List, Optional, Set

import pytest

_INHERITED = re.compile(r"(-n|--numprocesses|--tx|--dist|--max-worker-restart|--timeout\S*?|--reruns\S*?)(=.*)?$")
_NEUTRAL = {
    "numprocesses": 0, "dist": "no", "distload": False, "tx": [], "markexpr": "", "keyword": "",
    "deselect": None, "maxfail": 0, "reruns": 0, "lf": False, "stepwise": False, "forked": False,
}  # fmt: skip


def _read_plan() -> Optional[Dict[str, Any]]:
    # A pytest that a test starts is that test's business.
    if not os.environ.get("BISECT_STREAM") or os.environ.get("BISECT_IN_TEST"):
        return None
    try:
        with open(os.path.join(os.environ["BISECT_STREAM"], "plan.json")) as file:
            return dict(json.load(file))
    except OSError:
        return None


def _alone() -> bool:
    return (_read_plan() or {}).get("select") is not None


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(args: List[str]) -> None:
    """Dropped and not just undone, as the plugins that know these options may not be installed here."""
    if _alone():
        kept, skip = [], False
        for word in args:
            found = _INHERITED.match(word)
            if not skip and not found and not re.match(r"-n(\d+|auto|logical)$", word):
                kept.append(word)
            skip = bool(found and not skip and not found.group(2) and "disable" not in word)
        args[:] = kept


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_cmdline_main(config: Any) -> Any:
    if _alone():
        for name, value in _NEUTRAL.items():
            if hasattr(config.option, name):
                setattr(config.option, name, value)
        config._inicache["faulthandler_timeout"] = 0
    yield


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


def pytest_configure(config: Any) -> None:
    _register_markers(config)
    plan = _read_plan()
    if plan is not None:
        config.pluginmanager.register(Recorder(config, plan), "matrix-bisect-recorder")


def _session_key(config: Any, folder: str) -> str:
    """The same in the next attempt, and different for each pytest that a wrapper script starts."""
    arguments = [os.getcwd(), [str(argument) for argument in config.args]]
    name, number = hashlib.sha256(json.dumps(arguments).encode()).hexdigest()[:12], 0
    while True:
        try:
            os.mkdir(os.path.join(folder, "{}-{}".format(name, number)))
            return "{}-{}".format(name, number)
        except FileExistsError:
            number += 1


def _is_embedded() -> bool:
    """Whether a script called `pytest.main`, and so decides for itself what a failed test means."""
    main = getattr(sys.modules["__main__"], "__file__", None) or ""
    return not re.search(r"(^|/)(py\.?test[\d.-]*|pytest/__main__\.py|pytest\.py)$", main)


def split(ids: List[str], parts: int, seconds: Dict[str, float]) -> List[Set[str]]:
    """Longest first, each to the lightest part. Every shard works this out alone, and gets the same."""
    known = [seconds[id] for id in sorted(set(ids)) if id in seconds]
    usual = sum(known) / len(known) if known else 1.0
    weight = {id: seconds.get(id, usual) + 0.001 for id in ids}
    shards: List[Set[str]] = [set() for _ in range(parts)]
    loads = [0.0] * parts
    for id in sorted(weight, key=lambda id: (-weight[id], id)):
        lightest = loads.index(min(loads))
        shards[lightest].add(id)
        loads[lightest] += weight[id]
    return shards


def _describe(error: BaseException) -> Dict[str, Any]:
    try:
        message = str(error)
    except Exception:
        message = ""
    frames = traceback.extract_tb(error.__traceback__)[-200:]
    return {
        "exception": type(error).__name__,
        "message": message[:4000],
        "frames": [[frame.filename, frame.name, frame.line or "", frame.lineno or 0] for frame in frames],
    }


class Recorder:
    def __init__(self, config: Any, plan: Dict[str, Any]) -> None:
        self.config, self.plan = config, plan
        folder = os.environ["BISECT_STREAM"]
        self.stem = os.path.join(folder, "{:.6f}-{}".format(time.time(), uuid.uuid4().hex[:6]))
        self.stream = os.open(self.stem + ".jsonl", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        self.stacks: Optional[int] = None
        given = getattr(config, "workerinput", {})
        self.session = given.get("bisect") or {"key": _session_key(config, folder), "embedded": _is_embedded()}
        self.replay = plan["replay"].get(self.session["key"], {})
        self.start_folder = os.getcwd()
        self.ids: Dict[str, str] = {}
        self.error: Optional[Dict[str, Any]] = None
        self.quiet = False
        self.write(
            "session", pid=os.getpid(), worker=given.get("workerid", ""), prefix=sys.prefix,
            junit=bool(getattr(config.option, "xmlpath", None)), **self.session,
        )  # fmt: skip

    def write(self, event: str, **fields: Any) -> None:
        if not self.quiet:
            os.write(self.stream, (json.dumps(dict(fields, event=event)) + "\n").encode())

    def identify(self, path: object, nodeid: str) -> str:
        """Relative to the probe's folder, whatever pytest takes for its root, so that it can be run."""
        _, colons, rest = nodeid.partition("::")
        folder = os.path.realpath(os.path.dirname(str(path)))
        file = os.path.relpath(os.path.join(folder, os.path.basename(str(path))), self.plan["folder"])
        plain = os.path.relpath(str(path), self.plan["folder"])
        return (file if plain.startswith("..") else plain) + colons + rest

    def id_of(self, node: Any) -> str:
        if not hasattr(node, "_bisect_id"):
            node._bisect_id = self.identify(getattr(node, "path", None) or node.fspath, node.nodeid)
        return str(node._bisect_id)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        manager = self.config.pluginmanager
        coverage = manager.get_plugin("_cov")
        if coverage and os.environ.get("BISECT_PART_OF_SUITE"):
            coverage.options.cov_fail_under = 0  # a few tests can never meet the threshold of the whole suite
        if self.plan["select"] is not None:
            for name in ("timeout", "pytest_timeout"):
                if manager.has_plugin(name):
                    manager.unregister(name=name)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["bisect"] = self.session

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        try:
            code = node.gateway._io.popen.wait(2) if error else 0
        except Exception:
            code = None
        self.write("down", worker=node.gateway.id, code=code)

    if int(pytest.__version__.split(".")[0]) >= 7:

        def pytest_ignore_collect(self, collection_path: object) -> Optional[bool]:
            return self.is_unwanted(str(collection_path))

    else:

        def pytest_ignore_collect(self, path: object) -> Optional[bool]:  # type: ignore[misc]
            return self.is_unwanted(str(path))

    def is_unwanted(self, path: str) -> Optional[bool]:
        if not self.plan["select"] or not os.path.isfile(path) or path.endswith("__init__.py"):
            return None
        file = self.identify(path, "")
        return None if any(file.startswith(id.partition("::")[0]) for id in self.plan["select"]) else True

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: Any) -> Any:
        report = (yield).get_result()
        if not report.passed:
            error = getattr(getattr(getattr(report, "call", None), "excinfo", None), "value", None)
            cause = error and _describe(error.__cause__ or error)
            outcome = "skipped" if report.skipped else "fail"
            self.write("collector", id=self.id_of(collector), outcome=outcome, text=_text(report), error=cause)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: List[Any]) -> Any:
        everything = {self.id_of(item): item for item in items}  # before xdist appends @group to ids
        yield
        if self.plan["select"] is not None:
            chosen = [
                id
                for wanted in self.plan["select"]
                for id in ([wanted] if wanted in everything else everything)
                if id == wanted or id.startswith((wanted + "::", wanted + "[", wanted + "/")) or not wanted
            ]
            items[:] = [everything[id] for id in dict.fromkeys(chosen)]
        ids = [self.id_of(item) for item in items]
        if self.plan["shard"]:
            shard = self.plan["shard"]
            mine = split(ids, shard["of"], shard["seconds"])[shard["number"] - 1]
            items[:] = [item for item in items if self.id_of(item) in mine]
            self.write("whole", ids=ids)
        self.ids = {item.nodeid: self.id_of(item) for item in items}
        self.write("collected", ids=[self.id_of(item) for item in items])

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtestloop(self) -> Any:
        if not self.config.pluginmanager.has_plugin("dsession"):  # xdist's controller runs no test
            self.stacks = os.open(self.stem + ".stack", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
            faulthandler.enable(self.stacks)
            faulthandler.register(int(os.environ["BISECT_STACK_SIGNAL"]), self.stacks)
            os.environ["BISECT_IN_TEST"] = "1"
        yield
        if self.stacks is not None:
            os.environ.pop("BISECT_IN_TEST", None)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: Any, nextitem: Any) -> Optional[bool]:
        """Report an earlier attempt's result again, so that the summary and the JUnit file are whole."""
        if self.id_of(item) not in self.replay:
            return None
        from _pytest.reports import TestReport

        outcome, text, seconds = self.replay[self.id_of(item)]
        outcome = {"pass": "passed", "skipped": "skipped"}.get(outcome, "failed")
        why = {"passed": None, "skipped": (item.location[0], 0, text), "failed": text}[outcome]
        self.quiet = True
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        for when in ("setup", "call", "teardown"):
            result: Any = (outcome, why, when, [], seconds) if when == "call" else ("passed", None, when)
            item.ihook.pytest_runtest_logreport(report=TestReport(item.nodeid, item.location, {}, *result))
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        self.quiet = False
        # The last real test kept its fixtures for this one. A failure in their teardown has no test left
        # to belong to.
        teardown = item.session._setupstate.teardown_exact
        try:
            teardown(item, nextitem) if teardown.__code__.co_argcount == 3 else teardown(nextitem)
        except Exception:
            traceback.print_exc()
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logstart(self, nodeid: str) -> None:
        if self.stacks is not None:
            self.write("start", id=self.ids.get(nodeid, nodeid), time=time.time())

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, call: Any) -> Any:
        yield
        self.error = _describe(call.excinfo.value) if call.excinfo else None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: Any) -> None:
        subtest = hasattr(report, "context")
        if self.stacks is not None and (report.failed or (report.skipped and not subtest)):
            expected = hasattr(report, "wasxfail") and "[NOTRUN]" not in report.wasxfail
            text = (
                "xfail: " + (report.wasxfail or "it fails as expected")
                if expected and report.skipped
                else _text(report)
            )
            outcome = "fail" if report.failed else "skipped"
            self.write("report", outcome=outcome, text=text, error=self.error if report.failed else None)

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logfinish(self) -> None:
        if self.stacks is not None:
            self.write("end", time=time.time())

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: Any, exitstatus: int) -> None:
        self.write("finish", status=int(exitstatus))
        if exitstatus == 5 and (self.plan["select"] is not None or self.plan["shard"]):
            session.exitstatus = 0  # the plan left it nothing, which must not stop a wrapper script


def _text(report: Any) -> str:
    if report.skipped and isinstance(report.longrepr, tuple):
        return str(report.longrepr[2])
    text = str(report.longrepr or "")
    return text if len(text) <= 8000 else text[:2000] + "\n...\n" + text[-6000:]
