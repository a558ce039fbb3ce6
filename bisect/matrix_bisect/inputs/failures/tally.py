"""Keeps count of one run of pytest, while its console output is read."""

from __future__ import annotations

import re
import sys

from matrix_bisect.model.test_id import TestId

from .lists import leading_id
from .mentions import LONGEST_ORDER, Mentions

MAIN_PROCESS = ""  # stands for the worker, in a run without xdist
_FAILING = ("FAILED", "ERROR", "SUBFAILED", "SUBFAIL")
_NOT_FAILING_TOTALS = ("passed", "skipped", "xfailed", "xpassed")
_MOST_IN_FLIGHT = 2000
_COUNT_AND_WORD = re.compile(r"(\d+) ([a-z]+)")


class Tally:
    """Adds failures to `mentions` as they are named. `close` adds what the run left unsaid."""

    def __init__(self, mentions: Mentions) -> None:
        self.collected = 0
        self.totals = ""  # pytest's last line, such as "1 failed, 2 passed in 0.1s"
        self.running: dict[str, str] = {}  # the tests with no result yet: each id, with its line from the id on
        self._mentions = mentions
        self._orders: dict[str, list[str]] = {}  # what each worker ran
        self._failing_workers: set[str] = set()
        self._failing_files: dict[str, None] = {}  # a set that keeps its order
        self._named: set[str] = set()
        self._hinted: set[str] = set()
        self._heading = ""  # of the report, until its traceback has shown a file
        self._suspects: dict[str, None] = {}  # names that count only if the run is cut short; an ordered set
        self._file_of_marks = ""
        self._summary_lines = 0
        self._marks = 0
        self._failing_marks = 0
        self._finished = 0

    def fail(self, text: str) -> None:
        """Record a failure. The text starts with the test's id."""
        id = leading_id(text)
        self._named.add(id.rpartition("/")[2])  # the parts of one log may spell the folder differently
        self._failing_files[str(TestId(id).file)] = None
        self._mentions.add(text)

    def fail_in_summary(self, text: str) -> None:
        """Record a line of the short summary, which is one failure in pytest's own count."""
        self._summary_lines += 1
        self.fail(text)

    def hint(self, text: str, near: str = "") -> None:
        """Record a name from a heading or a stack, which is less than a whole id."""
        self._hinted.add(text)
        self._mentions.add(text, weak=True, near=near)

    def begin_heading(self, text: str) -> None:
        """Record the heading of a failure in the report. It names no file."""
        self._heading = text

    def place_heading(self, file: str) -> None:
        """Record the first file in the traceback below the latest heading, or that there is none."""
        if self._heading:
            self.hint(self._heading, near=file)
        self._heading = ""

    def suspect(self, text: str) -> None:
        """Record a test or a file that may hold a failure, in case the log ends before it says more."""
        self._suspects[text] = None

    def start(self, id: str, text: str) -> None:
        """Record that a test began. If no result follows, it counts as failed."""
        self.running[id] = text
        if len(self.running) > _MOST_IN_FLIGHT:  # then this is a list of failures, and no run
            oldest = next(iter(self.running))
            self.fail(self.running.pop(oldest))

    def finish(self, worker: str, id: str, status: str, text: str) -> None:
        """Record a result. A test may have several: for its subtests, its reruns and its teardown."""
        if not status.startswith(("SUB", "RERUN")):
            self.running.pop(id, None)
        order = self._orders.setdefault(worker, [])
        is_new_test = not order or order[-1] != id
        if is_new_test and status != "RERUN":
            self._finished += 1
        if is_new_test and len(order) < LONGEST_ORDER:
            order.append(sys.intern(id))
        if status in _FAILING:
            self._failing_workers.add(worker)
            self.fail(text)
        elif status == "RERUN":  # it has failed, even if it passes next time
            self._failing_workers.add(worker)
            self.hint(id)

    def finish_latest(self, status: str) -> None:
        """Record a result that does not name its test, and so belongs to the one that began last."""
        id = next(reversed(self.running))
        self.finish(MAIN_PROCESS, id, status, self.running[id])

    def add_marks(self, file: str | None, marks: str) -> None:
        """Record a row such as `..F.`. Without -v, a run in one process still shows the order of its files."""
        self._marks += len(marks)
        self._failing_marks += marks.count("F") + marks.count("E")
        self._file_of_marks = file or self._file_of_marks  # a long row goes on in the next line
        if self._file_of_marks and not set(marks).isdisjoint("FE"):
            self.suspect(self._file_of_marks)
        if file:
            order = self._orders.setdefault(MAIN_PROCESS, [])
            if len(order) < LONGEST_ORDER:
                order.append(file)
        if self._failing_marks and MAIN_PROCESS in self._orders:
            self._failing_workers.add(MAIN_PROCESS)

    def close(self) -> None:
        """End the run, which may have been cut short."""
        self.place_heading("")
        self._fail_unfinished()
        self._keep_orders()
        self._count_the_unsaid()
        if not self.totals:
            self._add_suspects()

    def _add_suspects(self) -> None:
        """Add what a run that was cut short gives cause to run: slow tests, and files whose failures it never named."""
        has_unnamed = self._failing_marks > max(len(self._named), len(self._hinted))
        shows_nothing = not (self._named or self._hinted or self._suspects)
        if shows_nothing and self._file_of_marks and self._marks < self.collected:
            self._mentions.add(self._file_of_marks, weak=True)  # the run ended in this file
        for name in self._suspects:
            if has_unnamed or not TestId(name).is_file:
                self._mentions.add(name, weak=True)

    def _fail_unfinished(self) -> None:
        """Count the tests that never ended as failed: they hung or crashed."""
        is_one_process = list(self._orders) == [MAIN_PROCESS]
        for id, text in self.running.items():
            self.fail(text)
            if is_one_process and self._orders[MAIN_PROCESS][-1] != id:
                self._orders[MAIN_PROCESS].append(id)
                self._failing_workers.add(MAIN_PROCESS)

    def _keep_orders(self) -> None:
        for worker in sorted(self._failing_workers):
            self._mentions.keep_order(self._orders[worker])
        if self._failing_marks and not self._orders:  # only dots, so each file's own order is the best guess
            for file in self._failing_files:
                self._mentions.keep_order([file])

    def _count_the_unsaid(self) -> None:
        """Count the failures that were never named, and the tests that never ran."""
        counts = {word: int(number) for number, word in _COUNT_AND_WORD.findall(self.totals)}
        failed = counts.get("failed", 0) + counts.get("errors", counts.get("error", 0))
        ended = failed + sum(counts.get(word, 0) for word in _NOT_FAILING_TOTALS)
        if not self.totals:
            failed = self._failing_marks

        named = max(len(self._named), len(self._hinted), self._summary_lines)
        self._mentions.unnamed += max(0, failed - named)
        if self.totals or self._finished:
            began = (ended or self._finished) + len(self.running)
            self._mentions.never_ran += max(0, self.collected - began)
