"""
Reads the events that a hook streams to disk as tests start and end. `hooks/_matrix_bisect_events.py` writes them.

No result is lost when a process crashes, and the test that was running is known.
"""

from __future__ import annotations

import json
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from matrix_bisect.failures import signature
from matrix_bisect.failures.excerpts import excerpt
from matrix_bisect.failures.tracebacks import Error, Frame, read_error
from matrix_bisect.model.probe import TestOutcome, TestResult
from matrix_bisect.model.test_id import TestId
from matrix_bisect.support.secrets import redact_data
from matrix_bisect.support.serial import to_data
from matrix_bisect.support.text import read_tail

from .protocol import Attempt, RunningTest

Event = dict[str, Any]

TIMEOUT_PLUGIN = "pytest-timeout"  # the cause of a hang that this plugin ended
_LONGEST_STACK = 2 << 20  # faulthandler prints up to 100 frames of 100 threads, and the crash may be in the first
_EVENTS_WITH_TEXT = ("collector", "report", "timeout", "finish")  # the others hold only ids and times, and so no secret


@dataclass
class Worker:
    """One process of a runner: its main one, or one that runs tests for it."""

    file: Path
    number: int
    offset: int = 0  # up to which the file has been read
    about: Event = field(default_factory=dict)  # its "session" event
    results: dict[str, TestResult] = field(default_factory=dict)
    collected: list[str] = field(default_factory=list)
    running: TestId | None = None
    since: float = 0.0
    report: Event | None = None  # of the running test, if it has failed or was skipped
    timeout: Event | None = None  # of the running test, if a plugin is ending the process for its sake
    finish: Event | None = None

    @property
    def key(self) -> str:
        """What a main process shares with its helpers, and with its like in the next attempt."""
        return str(self.about["key"])

    @property
    def is_main(self) -> bool:
        """Whether the command started it, and not another process of the runner."""
        return not self.about.get("worker")

    @property
    def has_failed(self) -> bool:
        """Whether the running test has failed already."""
        return self.report is not None and self.report["outcome"] == "fail"

    def stack(self) -> str:
        """Return the stacks that it has dumped."""
        return read_tail(self.file.with_suffix(".stack"), _LONGEST_STACK)

    def new_events(self) -> Iterator[Event]:
        """Yield the events that were written since the last call."""
        with self.file.open("rb") as lines:
            lines.seek(self.offset)
            for line in lines:
                if not line.endswith(b"\n"):
                    return  # it is still being written
                self.offset += len(line)
                try:
                    event = json.loads(line)
                except ValueError:
                    continue  # cut short by a full disk
                yield redact_data(event) if event["event"] in _EVENTS_WITH_TEXT else event

    def close_test(self, result: TestResult) -> None:
        """Record the result of the running test."""
        self.results[result.id] = result
        self.running = None


class Stream:
    """The events of one runner in one attempt. The command may start that runner any number of times."""

    def __init__(self, runner: str, attempt: Attempt) -> None:
        """Write the plan for the hook: which tests to run, and which have a result already."""
        self.runner = runner
        self.attempt = attempt
        self.whole_suite: set[str] = set()
        self._workers: dict[Path, Worker] = {}
        self._exit_codes: dict[tuple[str, str], int | None] = {}  # by key and name, of helpers that went down
        replay = {}
        for key, results in attempt.replay.items():
            replay[key] = {id: (test.outcome, _text_to_replay(test), test.seconds) for id, test in results.items()}
        probe = attempt.probe
        plan = {"folder": str(attempt.cwd.resolve()), "select": probe.select, "shard": probe.shard, "replay": replay}
        (attempt.folder / f"{runner}.json").write_text(json.dumps(to_data(plan)))

    @property
    def workers(self) -> list[Worker]:
        """The processes that have been heard of, oldest first."""
        return list(self._workers.values())

    def poll(self) -> None:
        """Take in the new events."""
        for file in sorted(self.attempt.folder.glob(f"{self.runner}-*.jsonl")):
            worker = self._workers.setdefault(file, Worker(file, len(self._workers) + 1))
            if not worker.finish:
                for event in worker.new_events():
                    self._take(worker, event)

    def _take(self, worker: Worker, event: Event) -> None:
        match event["event"]:
            case "session":
                worker.about = event
            case "collected":
                worker.collected = event["ids"]
            case "whole":
                self.whole_suite.update(event["ids"])
            case "collector":
                worker.results[event["id"]] = _result(TestId(event["id"]), event, 0.0, "")
            case "start":
                worker.running = TestId(event["id"])
                worker.since = event["time"]
                worker.report = None
                worker.timeout = None
            case "timeout":
                worker.timeout = event
            case "report" if not worker.has_failed:
                worker.report = event
            case "end" if worker.running:
                seconds = max(0.0, round(event["time"] - worker.since, 3))
                worker.close_test(_result(worker.running, worker.report, seconds, self._name(worker)))
            case "down":
                self._exit_codes[worker.key, event["worker"]] = event["code"]
            case "finish":
                worker.finish = event

    def _name(self, worker: Worker) -> str:
        return f"{worker.about.get('worker') or 'main'}/{self.attempt.name}.{worker.number}"

    def in_flight(self) -> list[Worker]:
        """Return the processes that are inside a test, by the latest events."""
        self.poll()
        return [worker for worker in self.workers if worker.running]

    def running_tests(self) -> list[RunningTest]:
        """Return the tests that run right now."""
        return [
            RunningTest(
                worker.about["pid"],
                worker.since,
                worker.stack,
                partial(self._hang, worker, worker.running, worker.since),
            )
            for worker in self.in_flight()
        ]

    def _hang(self, worker: Worker, test: TestId | None, since: float, detail: str) -> bool:
        self.poll()
        if (worker.running, worker.since) != (test, since):
            return False
        self._cut_off(worker, "hang", detail)
        return True

    def end_unfinished(self, worker: Worker) -> None:
        """Record that the running test was cut off through no fault of its own."""
        self._cut_off(worker, "unfinished", "")

    def _cut_off(self, worker: Worker, outcome: TestOutcome, detail: str) -> None:
        assert worker.running
        failure = signature.of_hang(detail, worker.running) if outcome == "hang" else None
        seconds = round(time.time() - worker.since, 3)
        worker.close_test(TestResult(worker.running, outcome, seconds, self._name(worker), failure, excerpt(detail)))

    def end_crashed(self, worker: Worker, returncode: int | None, dump: str) -> None:
        """Record the test that was running when its process died. `returncode` is the whole command's."""
        assert worker.running
        name = self._name(worker)
        if worker.finish or worker.has_failed:
            # pytest.exit(), or a conftest that quits after a device error: the failure came first.
            report = worker.report or {"outcome": "fail", "text": f"the test stopped {self.runner}", "error": None}
            worker.close_test(_result(worker.running, report, 0.0, name))
            return
        if worker.timeout:
            stack = worker.timeout["text"]
            hang = replace(signature.of_hang(stack, worker.running), cause=TIMEOUT_PLUGIN)
            seconds = round(worker.timeout["time"] - worker.since, 3)
            worker.close_test(TestResult(worker.running, "hang", seconds, name, hang, excerpt(stack)))
            return
        if not worker.is_main:
            returncode = self._exit_codes.get((worker.key, worker.about["worker"]))
        elif len(self._workers) > 1:
            returncode = None  # a script started several, so the command's status need not be this one's
        crash = signature.of_crash(returncode, dump, worker.running)
        worker.close_test(TestResult(worker.running, "crash", 0.0, name, crash, excerpt(dump)))

    def keep_results(self) -> list[TestResult]:
        """Return this attempt's results, and keep them so that the next attempt does not run those tests again."""
        results: list[TestResult] = []
        for worker in self.workers:
            if worker.results:
                self.attempt.replay.setdefault(worker.key, {}).update(worker.results)
                results += worker.results.values()
        return results

    def tests_left(self) -> list[TestId]:
        """Return the collected tests for which no result is kept."""
        left = []
        for worker in self.workers:
            for id in worker.collected:
                if id not in self.attempt.replay.get(worker.key, ()):
                    left.append(TestId(id))
        return left

    def stacks(self) -> str:
        """Return the stacks that all the processes have dumped."""
        return "".join(worker.stack() for worker in self.workers)


def error_in(report: Mapping[str, Any]) -> Error:
    """Return the error that an event describes, or else the one that its text shows."""
    raised = report["error"]
    if raised:
        return Error(raised["exception"], raised["message"], [Frame(*frame) for frame in raised["frames"]])
    return read_error(report["text"]) or Error("", report["text"])


def _text_to_replay(test: TestResult) -> str:
    if test.signature and test.outcome != "fail":
        return f"{test.signature.text}\n{test.detail}"  # a bare stack does not say what happened
    return test.detail


def _result(test: TestId, report: Event | None, seconds: float, worker: str) -> TestResult:
    if report is None or report["outcome"] == "pass":
        return TestResult(test, "pass", seconds, worker)
    if report["outcome"] == "skipped":
        expected = bool(report.get("expected"))
        return TestResult(test, "skipped", seconds, worker, detail=report["text"], expected_failure=expected)
    return TestResult(test, "fail", seconds, worker, signature.of_error(error_in(report), test), report["text"])
