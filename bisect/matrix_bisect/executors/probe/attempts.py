"""Runs a probe's commands on a set stage, and goes on after a test crashes or hangs."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import psutil

from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.images.container import runner_for
from matrix_bisect.envs.jobs import Job, scratch
from matrix_bisect.model.probe import Outcome, Probe, TestResult
from matrix_bisect.model.reason import Reason
from matrix_bisect.model.recipe import Command
from matrix_bisect.model.test_id import TestId
from matrix_bisect.runners.protocol import STACK_SIGNAL, Attempt, Ending, Recording, Replay, Report
from matrix_bisect.runners.results import FinishedCommand, worst_of_each, worst_outcome
from matrix_bisect.runners.table import start_recording
from matrix_bisect.support.files import cache_folder, lock
from matrix_bisect.support.process import Ended, Tree
from matrix_bisect.support.serial import digest
from matrix_bisect.support.text import read_tail
from matrix_bisect.support.units import count

from . import stacks
from .footprints import record_footprint, with_footprint
from .stage import Stage, check_interpreter, foreign_python

_OUTPUT_FOR_A_SIGNATURE = 256 << 10
# When the whole probe runs out of time, a test that has had less than this share of it is not to blame.
_SHARE_OF_A_HANG = 0.1


@dataclass
class Attempts:
    """The runs of one probe's commands."""

    probe: Probe
    stage: Stage
    job: Job
    tree: Tree = field(default_factory=Tree)
    stdout: Path | None = None  # a file that gets a copy of the commands' standard output
    spent: float = 0.0
    whole_suite: set[str] = field(default_factory=set)  # the tests of all shards together

    @property
    def cap(self) -> float:
        """The time for all the commands together. A search may lower it while they run."""
        return min(self.probe.timeout, self.job.control.cap or self.probe.timeout)

    def run(self) -> Outcome:
        """Run each command, and return their outcome. One that fails does not stop the next."""
        outcomes = []
        output_start = self._log_size()
        with scratch() as folder:
            for number, command in enumerate(self.probe.commands, 1):
                check_interpreter(command[0], self.stage)
                outcome = self._run_command(command, number, folder)
                outcomes.append(outcome)
                if outcome.returncode is None:  # the time is used up
                    break
            worst = with_footprint(worst_outcome(outcomes), folder, self.stage.environment)
        return replace(
            worst,
            collected=len(self.whole_suite),
            seconds=self.spent,
            cap=self.cap,
            ran=True,
            output_start=output_start,
        )

    def _run_command(self, command: Command, number: int, folder: Path) -> Outcome:
        """Start a command again for as long as it dies in a test, and has more tests to run."""
        replay: Replay = {}
        results: list[TestResult] = []
        for attempt_number in itertools.count(1):
            start = self._log_size()
            attempt = self._new_attempt(command, f"{number}.{attempt_number}", folder, replay)
            ended, reports = self._run_attempt(attempt)
            left: list[TestId] = []
            for report in reports:
                results += report.tests
                left += report.left
                self.whole_suite |= report.whole_suite
            must_be_one_process = self.probe.select is not None  # or else the order of the tests would show nothing
            if ended.timed_out or must_be_one_process or not any(report.can_resume for report in reports):
                break
            runner = next(report.runner for report in reports if report.can_resume)
            self._add_to_log(f"\n[a {runner} process died; running again for the {count(len(left), 'test')} left]\n")
        tests = worst_of_each([*results, *(TestResult(test, "not-run") for test in left)])
        output = read_tail(self.job.log, min(self._log_size() - start, _OUTPUT_FOR_A_SIGNATURE))
        return FinishedCommand(ended, reports, tests, output, self.cap).outcome()

    def _new_attempt(self, command: Command, name: str, parent: Path, replay: Replay) -> Attempt:
        folder = parent / name
        folder.mkdir(parents=True)
        variables = {
            "PYTHONFAULTHANDLER": "1",
            **self.stage.variables,
            "BISECT_STREAM": str(folder),
            "BISECT_STACK_SIGNAL": str(STACK_SIGNAL),
            "PWD": str(self.stage.cwd),
        }
        return Attempt(self.probe, command, variables, self.stage.cwd, name, folder, replay)

    def _run_attempt(self, attempt: Attempt) -> tuple[Ended, list[Report]]:
        recordings = start_recording(attempt)
        if self.probe.footprint:
            record_footprint(attempt)
        start = self._log_size()
        with self._taking_turns(attempt.shared_files):
            for prepare in attempt.before_start:
                prepare()
            ended = runner_for(self.stage.container)(
                attempt.command,
                cwd=attempt.cwd,
                env=attempt.variables,
                log=self.job.log,
                cap=lambda: self.cap - self.spent,
                control=self.job.control,
                watch=partial(self._watch, recordings),
                tree=self.tree,
                stdout=self.stdout,
            )
            self.spent += ended.seconds
            if ended.unstarted:
                reason = f"the command could not be started: {ended.unstarted}"
                raise SetupFailed("unbuildable", reason, code=Reason.NOT_STARTED)
            ending = Ending(ended, self.job.log, self._log_size() - start, ended.timed_out and self._has_gone_quiet())
            reports = _gather_reports(recordings, ending)
        for report in reports:
            self._add_to_log(report.stacks)
            self._check_environments(report)
        return ended, reports

    @contextlib.contextmanager
    def _taking_turns(self, files: Sequence[Path]) -> Iterator[None]:
        """Wait until no other probe writes its results to these files, or we might read those."""
        with contextlib.ExitStack() as locks:
            for file in sorted(set(files)):
                path = cache_folder() / "locks" / f"results-{digest(str(file))}.lock"
                locks.enter_context(lock(path, check=self.job.control.check))
            yield

    def _check_environments(self, report: Report) -> None:
        """Refuse the results of a runner that cannot have seen the versions under test."""
        environment = self.stage.environment
        if not self.stage.guarded or not environment:
            return
        for prefix in report.environments:
            if Path(prefix).resolve() != environment.prefix.resolve():
                raise SetupFailed("unbuildable", foreign_python(f"the {report.runner} in {prefix}"))

    def _watch(self, recordings: Sequence[Recording], root: psutil.Process, is_last_call: bool) -> None:
        """Enforce the cap on a test from outside, where no deadlock can get in the way."""
        limit = self.probe.test_timeout
        if is_last_call:
            limit = min(limit or self.cap, self.cap * _SHARE_OF_A_HANG)
        if limit is None:
            return
        running = [test for recording in recordings for test in recording.running_tests()]
        if is_last_call and not running and self.stage.environment:
            stacks.ask_for_stacks(root)
        for test in running:
            if time.time() - test.since < limit:
                continue
            if hung := stacks.descendant(root, test.pid):
                description = stacks.examine(hung, test.read_stack, self.stage.variables.get("PATH"))
                if test.end_as_hang(description):
                    stacks.kill_tree(hung)

    def _has_gone_quiet(self) -> bool:
        """Return whether the command has printed nothing for so long that its latest test must have hung."""
        log = self.job.log
        return log.exists() and time.time() - log.stat().st_mtime >= self.cap * _SHARE_OF_A_HANG

    def _log_size(self) -> int:
        return self.job.log.stat().st_size if self.job.log.exists() else 0

    def _add_to_log(self, text: str) -> None:
        if text:
            with self.job.log.open("a", errors="replace") as log:
                log.write(text)


def _gather_reports(recordings: Sequence[Recording], ending: Ending) -> list[Report]:
    reports = []
    for recording in recordings:
        if report := recording.report(ending):
            reports.append(report)
            ending.known += report.tests
    return reports
