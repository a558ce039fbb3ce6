"""The other end of the pytest plugin: writes its plan, and turns its events into results."""

from __future__ import annotations

import json
import signal
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from matrix_bisect.failures import signature
from matrix_bisect.failures.tracebacks import Error, Frame, read_error
from matrix_bisect.model.probe import Probe, TestOutcome, TestResult
from matrix_bisect.model.test_id import TestId
from matrix_bisect.support.secrets import redact_data
from matrix_bisect.support.serial import to_data
from matrix_bisect.support.text import read_tail

HOOKS = Path(__file__).parents[1] / "hooks"
PLUGIN = "_matrix_bisect_pytest"
STACK_SIGNAL = getattr(signal, "SIGRTMIN", signal.SIGUSR2 - 7) + 7
_SEVERITY = ("not-run", "skipped", "pass", "unfinished", "fail", "hang", "crash")

Replay = dict[str, dict[str, TestResult]]  # by session, then by test


@dataclass
class Worker:
    """One pytest process."""

    file: Path
    offset: int = 0
    about: dict[str, Any] = field(default_factory=dict)
    results: dict[str, TestResult] = field(default_factory=dict)
    collected: list[str] = field(default_factory=list)
    running: str | None = None
    since: float = 0.0
    report: dict[str, Any] | None = None
    status: int | None = None

    @property
    def stack(self) -> str:
        return read_tail(self.file.with_suffix(".stack"), 32 << 10)


class Stream:
    """The events of one attempt at a command, which may start any number of pytests."""

    def __init__(self, folder: Path, name: str, probe: Probe, cwd: Path, replay: Replay) -> None:
        self.folder, self.name = folder, name
        self.workers: dict[Path, Worker] = {}
        self.whole: set[str] = set()
        self._exit_codes: dict[tuple[str, str], int | None] = {}
        known = {
            session: {id: (test.outcome, _replay_text(test), test.seconds) for id, test in tests.items()}
            for session, tests in replay.items()
        }
        plan = {"folder": str(cwd.resolve()), "select": probe.select, "shard": probe.shard, "replay": known}
        folder.mkdir(parents=True)
        (folder / "plan.json").write_text(json.dumps(to_data(plan)))

    def poll(self) -> None:
        for file in sorted(self.folder.glob("*.jsonl")):
            worker = self.workers.setdefault(file, Worker(file))
            if worker.status is not None:
                continue
            with file.open("rb") as events:
                events.seek(worker.offset)
                for line in events:
                    if not line.endswith(b"\n"):
                        break
                    worker.offset += len(line)
                    try:
                        event = json.loads(line)
                    except ValueError:
                        continue  # cut short by a full disk
                    if event["event"] in ("collector", "report"):  # the others hold only ids and times
                        event = redact_data(event)
                    self._take(worker, event)

    def _take(self, worker: Worker, event: dict[str, Any]) -> None:
        match event["event"]:
            case "session":
                worker.about = event
            case "collected":
                worker.collected = event["ids"]
            case "whole":
                self.whole.update(event["ids"])
            case "collector":
                worker.results[event["id"]] = _result(event["id"], event, 0.0, "")
            case "start":
                worker.running, worker.since, worker.report = event["id"], event["time"], None
            case "report" if not worker.report or worker.report["outcome"] != "fail":
                worker.report = event
            case "end" if worker.running:
                seconds = max(0.0, round(event["time"] - worker.since, 3))
                self._close(worker, _result(worker.running, worker.report, seconds, self._name(worker)))
            case "down":
                self._exit_codes[worker.about["key"], event["worker"]] = event["code"]
            case "finish":
                worker.status = event["status"]

    def _name(self, worker: Worker) -> str:
        number = list(self.workers).index(worker.file) + 1
        return f"{worker.about.get('worker') or 'main'}/{self.name}.{number}"

    @staticmethod
    def _close(worker: Worker, result: TestResult) -> None:
        worker.results[result.id] = result
        worker.running = None

    def in_flight(self) -> list[Worker]:
        return [worker for worker in self.workers.values() if worker.running]

    def end_test(self, worker: Worker, outcome: TestOutcome, now: float, detail: str = "") -> None:
        """Record the test in flight as a hang, or as cut off through no fault of its own."""
        assert worker.running
        found = signature.of_hang(detail, worker.running) if outcome == "hang" else None
        seconds = round(now - worker.since, 3)
        self._close(worker, TestResult(TestId(worker.running), outcome, seconds, self._name(worker), found, detail))

    def end_crashed(self, worker: Worker, returncode: int | None) -> None:
        """Record the test that was in flight when its process died. `returncode` is the command's."""
        assert worker.running
        if worker.status is not None or (worker.report and worker.report["outcome"] == "fail"):
            # pytest.exit(), or a conftest that quits after a device error: the failure came first.
            report = worker.report or {"outcome": "fail", "text": "the test stopped pytest", "error": None}
            self._close(worker, _result(worker.running, report, 0.0, self._name(worker)))
            return
        if worker.about["worker"]:
            returncode = self._exit_codes.get((worker.about["key"], worker.about["worker"]))
        elif len(self.workers) > 1:
            returncode = None
        found = signature.of_crash(returncode, worker.stack, worker.running)
        self._close(worker, TestResult(TestId(worker.running), "crash", 0.0, self._name(worker), found, worker.stack))

    def add_to(self, replay: Replay) -> None:
        for worker in self.workers.values():
            if worker.results:
                replay.setdefault(worker.about["key"], {}).update(worker.results)

    def never_ran(self, replay: Replay) -> list[str]:
        return [
            id
            for worker in self.workers.values()
            for id in worker.collected
            if id not in replay.get(worker.about["key"], ())
        ]


def _replay_text(test: TestResult) -> str:
    headline = f"{test.signature.text}\n" if test.signature and test.outcome != "fail" else ""
    return headline + test.detail


def _result(id: str, report: Mapping[str, Any] | None, seconds: float, worker: str) -> TestResult:
    if report is None or report["outcome"] == "pass":
        return TestResult(TestId(id), "pass", seconds, worker)
    if report["outcome"] == "skipped":
        return TestResult(TestId(id), "skipped", seconds, worker, detail=report["text"])
    if raised := report["error"]:
        error = Error(raised["exception"], raised["message"], [Frame(*frame) for frame in raised["frames"]])
    else:
        error = read_error(report["text"]) or Error("", report["text"])
    return TestResult(TestId(id), "fail", seconds, worker, signature.of_error(error, id), report["text"])


def worst_of_each(results: Iterable[TestResult]) -> tuple[TestResult, ...]:
    """One result for each id, where several passes or shards ran the same test."""
    merged: dict[str, TestResult] = {}
    for result in results:
        earlier = merged.get(result.id)
        if earlier is None or _SEVERITY.index(result.outcome) > _SEVERITY.index(earlier.outcome):
            merged.pop(result.id, None)
            merged[result.id] = result
    return tuple(merged.values())
