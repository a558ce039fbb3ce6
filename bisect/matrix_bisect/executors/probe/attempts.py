"""Runs a probe's commands on a set stage, and goes on after a test crashes or hangs."""

from __future__ import annotations

import itertools
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.uv import Job, scratch
from matrix_bisect.failures import signature
from matrix_bisect.failures.messages import mask
from matrix_bisect.failures.tracebacks import read_error, unittest_failures
from matrix_bisect.model.probe import FAILURES, Kind, Outcome, Probe, Signature, TestResult
from matrix_bisect.model.reason import Reason
from matrix_bisect.model.recipe import Command
from matrix_bisect.model.test_id import TestId
from matrix_bisect.runners.pytest.stream import HOOKS, PLUGIN, STACK_SIGNAL, Replay, Stream, worst_of_each
from matrix_bisect.support import process
from matrix_bisect.support.process import Ended
from matrix_bisect.support.text import read_tail
from matrix_bisect.support.units import count, format_duration

from . import stacks
from .stage import Stage, check_interpreter, foreign_python

_PRIORITY: Sequence[Kind] = ("crash", "hang", "fail", "unbuildable", "pass", "empty")


@dataclass
class Attempts:
    probe: Probe
    stage: Stage
    job: Job
    spent: float = 0.0

    @property
    def cap(self) -> float:
        return min(self.probe.timeout, self.job.control.cap or self.probe.timeout)

    def run(self) -> Outcome:
        """One cap covers all the commands. A pass that fails does not stop the next."""
        outcomes, whole = [], set[str]()
        output_start = self._log_size()
        with scratch() as folder:
            for number, command in enumerate(self.probe.commands, 1):
                check_interpreter(command[0], self.stage)
                outcomes.append(self._command(command, str(number), folder, whole))
                if outcomes[-1].returncode is None:
                    break
        worst = min(outcomes, key=lambda outcome: _PRIORITY.index(outcome.kind))
        # Failed tests speak for themselves, so a failure that belongs to no test must be the one that is named.
        if whole_pass := next((o for o in outcomes if o.signature and not o.signature.test), None):
            worst = replace(whole_pass, kind=worst.kind)
        tests = worst_of_each(test for outcome in outcomes for test in outcome.tests)
        return replace(
            worst,
            tests=tests,
            collected=len(whole),
            seconds=self.spent,
            cap=self.cap,
            ran=True,
            output_start=output_start,
        )

    def _log_size(self) -> int:
        return self.job.log.stat().st_size if self.job.log.exists() else 0

    def _command(self, command: Command, name: str, folder: Path, whole: set[str]) -> Outcome:
        replay: Replay = {}
        results: list[TestResult] = []
        for attempt in itertools.count(1):
            stream = Stream(folder / f"{name}.{attempt}", f"{name}.{attempt}", self.probe, self.stage.cwd, replay)
            start = self._log_size()
            ended = self._attempt(command, stream)
            workers = stream.workers.values()
            new = [result for worker in workers for result in worker.results.values()]
            results += new
            whole |= stream.whole
            stream.add_to(replay)
            left = stream.never_ran(replay)
            # Without a second go, a pytest that died would leave no JUnit file.
            unreported = any(w.about.get("junit") and w.status is None and not w.about["worker"] for w in workers)
            died = any(worker.status is None and worker.results for worker in workers)
            if ended.timed_out or not (died and any("::" in test.id for test in new)) or not (left or unreported):
                break
            if self.probe.select is not None:  # the point of an order is that one process runs it all
                break
            self._append(f"\n[a pytest process died; running again for the {count(len(left), 'test')} left]\n")
        tests = worst_of_each([*results, *(TestResult(TestId(id), "not-run") for id in left)])
        size = self._log_size() - start
        return self._judge(ended, tests, stream, read_tail(self.job.log, min(size, 256 << 10)))

    def _attempt(self, command: Command, stream: Stream) -> Ended:
        variables = dict(self.stage.variables)
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, [variables.get("PYTHONPATH"), str(HOOKS)]))
        plugins = [*variables.get("PYTEST_PLUGINS", "").split(","), PLUGIN]
        variables["PYTEST_PLUGINS"] = ",".join(dict.fromkeys(filter(None, plugins)))
        variables.setdefault("PYTHONFAULTHANDLER", "1")
        variables |= {"BISECT_STREAM": str(stream.folder), "BISECT_STACK_SIGNAL": str(STACK_SIGNAL)}
        variables["PWD"] = str(self.stage.cwd)
        ended = process.run(
            command, cwd=self.stage.cwd, env=variables, log=self.job.log, cap=lambda: self.cap - self.spent,
            control=self.job.control, watch=lambda root, last: self._watch(stream, root, last),
        )  # fmt: skip
        self.spent += ended.seconds
        stream.poll()
        for worker in stream.in_flight():
            if ended.timed_out:
                stream.end_test(worker, "unfinished", time.time())
            else:
                stream.end_crashed(worker, ended.returncode)
        for worker in stream.workers.values():
            self._append(worker.stack)
            environment, prefix = self.stage.environment, worker.about.get("prefix")
            if self.stage.guarded and environment and prefix and Path(prefix).resolve() != environment.prefix.resolve():
                raise SetupFailed("unbuildable", foreign_python(f"the pytest in {prefix}"))
        return ended

    def _append(self, text: str) -> None:
        if text:
            with self.job.log.open("a", errors="replace") as log:
                log.write(text)

    def _watch(self, stream: Stream, root: psutil.Process, last: bool) -> None:
        """Enforces the cap on a test from outside, where no deadlock can get in the way."""
        limit = self.probe.test_timeout
        if not last and limit is None:
            return
        stream.poll()
        workers = stream.in_flight()
        if last and not workers and self.stage.environment:
            stacks.ask_for_stacks(root)
        for worker in workers:
            test, since = worker.running, worker.since
            # When the whole probe runs out of time, a test that has only just begun is not to blame.
            if time.time() - since < (min(limit or self.cap, self.cap / 10) if last else limit or 0):
                continue
            if found := stacks.descendant(root, worker.about["pid"]):
                detail = stacks.examine(found, lambda: worker.stack, self.stage.variables.get("PATH"))  # noqa: B023
                stream.poll()
                if (worker.running, worker.since) == (test, since):
                    stream.end_test(worker, "hang", time.time(), detail)
                    stacks.kill_tree(found)

    def _judge(self, ended: Ended, tests: tuple[TestResult, ...], stream: Stream, output: str) -> Outcome:
        code, workers = ended.returncode, stream.workers.values()
        if ended.unstarted:
            raise SetupFailed(
                "unbuildable", f"the command could not be started: {ended.unstarted}", code=Reason.NOT_STARTED
            )

        def outcome(kind: Kind, reason: str = "", found: Signature | None = None) -> Outcome:
            return Outcome(kind, reason or (found.text if found else ""), signature=found, tests=tests, returncode=code)

        # A script that calls pytest.main() decides for itself what the results mean.
        scripted = bool(workers) and all(w.about.get("embedded") and w.status is not None for w in workers)
        failed = sorted((t for t in tests if t.outcome in FAILURES), key=lambda t: _PRIORITY.index(t.outcome))
        if code == 125:
            return outcome("unbuildable", "the command exited with 125, which means untestable")
        if code is None and not any(test.outcome == "hang" for test in tests):
            return outcome("hang", f"still running after {format_duration(self.cap)}", signature.of_hang(ended.stderr))
        if scripted and code is not None and (code == 0 or read_error(ended.stderr)):
            failed, tests = [], () if code else tests
        if failed and (after := _after_the_tests(ended, stream, failed)):
            return outcome("crash" if after.kind == "crash" else "fail", found=after)
        if failed and failed[0].signature:
            first = failed[0].signature
            more = f" (and {len(failed) - 1} more)" if len(failed) > 1 else ""
            kind: Kind = "crash" if first.kind == "crash" else "hang" if first.kind == "hang" else "fail"
            return outcome(kind, f"{first.test}: {first.text}{more}", first)
        if code == 0 and any(worker.status is None and not worker.about.get("worker") for worker in workers):
            return outcome("crash", "pytest died before it had finished", signature.of_crash(None, output))
        if workers and code in (0, 5) and not any(test.ran for test in tests) and not (scripted and not code):
            why = next((f": {test.detail}" for test in tests if test.outcome == "skipped"), "")
            return outcome("empty", f"every test was skipped{why}" if why else "no test ran")
        if not code:
            return outcome("pass")
        found = signature.of_output(code, ended.stderr, output)
        if found.kind == "fail" and not tests and (tests := _unittest_results(ended.stderr)):
            return outcome("fail", found=tests[0].signature)
        return outcome("crash" if found.kind == "crash" else "fail", found=found)


def _after_the_tests(ended: Ended, stream: Stream, failed: Sequence[TestResult]) -> Signature | None:
    """A failure that the failed tests do not account for: a crash at exit, or a wrapper's later step."""
    if not ended.returncode or any(worker.status is None for worker in stream.workers.values()):
        return None
    if signature.signal_name(ended.returncode):
        return signature.of_crash(ended.returncode, ended.stderr)
    error = read_error(ended.stderr)
    uncaught = error and error.frames and error.frames[0].function == "<module>"
    if not error or not uncaught or error.exception == "CalledProcessError":
        return None
    found = signature.of_error(error)
    known = {mask(test.signature.text) for test in failed if test.signature}
    return None if mask(found.text) in known else found


def _unittest_results(stderr: str) -> tuple[TestResult, ...]:
    return tuple(
        TestResult(TestId(name), "fail", signature=signature.of_error(error, name), detail=text[-8000:])
        for name, text in unittest_failures(stderr)
        if (error := read_error(text))
    )
