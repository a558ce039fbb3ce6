"""Finds the JUnit files that a command wrote, and reads the tests in them."""

from __future__ import annotations

import contextlib
import glob
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from matrix_bisect.failures import signature
from matrix_bisect.failures.excerpts import excerpt
from matrix_bisect.model.probe import TestOutcome, TestResult
from matrix_bisect.model.test_id import TestId
from matrix_bisect.support.secrets import redact

from .protocol import Attempt

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

_STATUSES_OF_A_SKIP = ("disabled", "notrun", "skipped")


@dataclass
class Place:
    """Where JUnit files may appear. Those that are there when it is noted are stale, until they are written again."""

    folder: Path
    pattern: str
    _stale: dict[Path, tuple[int, int]] = field(default_factory=dict)

    @classmethod
    def shared(cls, attempt: Attempt, pattern: str) -> Place:
        """Return a place that the user chose, which other probes may write to as well. It may be a folder."""
        place = cls(attempt.cwd, pattern)
        attempt.shared_files.append(Path(os.path.normpath(attempt.cwd / pattern)))
        attempt.before_start.append(place._note_stale_files)
        return place

    def new_files(self) -> list[Path]:
        """Return the files that were written since the command started."""
        return [file for file, stamp in self._stamps().items() if stamp != self._stale.get(file)]

    def _note_stale_files(self) -> None:
        self._stale = self._stamps()

    def _stamps(self) -> dict[Path, tuple[int, int]]:
        """Return each file's inode and time of change. A program can set neither, unlike the time of modification."""
        path = self.folder / self.pattern
        if path.is_dir():
            files = list(path.rglob("*.xml"))
        elif path.exists():
            files = [path]
        else:
            files = [self.folder / name for name in glob.glob(self.pattern, root_dir=self.folder, recursive=True)]
        stamps = {}
        for file in sorted(files):
            with contextlib.suppress(OSError):
                status = file.stat()
                stamps[file] = (status.st_ino, status.st_ctime_ns)
        return stamps


@dataclass(frozen=True)
class Case:
    """A `<testcase>`, with its secrets masked."""

    suite: str
    classname: str
    name: str
    outcome: TestOutcome
    seconds: float
    message: str  # why it failed or was skipped
    output: str

    @property
    def id(self) -> TestId:
        """Its class and its name. Where it has no class, the suite stands in."""
        scope = self.classname
        if scope in ("", self.name):
            scope = self.suite or "junit"
        return TestId.of(scope, self.name) if self.name else TestId(scope)

    def result(self) -> TestResult:
        """Return it as a result, with a signature if it failed."""
        if self.outcome == "pass":
            return TestResult(self.id, "pass", self.seconds)
        if self.outcome == "skipped":
            return TestResult(self.id, "skipped", self.seconds, detail=excerpt(self.message))
        failure = signature.of_report(self.id, self.message, self.output)
        detail = f"{excerpt(self.message)}\n{excerpt(self.output)}".strip()
        return TestResult(self.id, "fail", self.seconds, signature=failure, detail=detail)


def read_cases(files: Iterable[Path]) -> list[Case]:
    """Return the tests in these files. One that is cut short or damaged is read up to there."""
    cases: list[Case] = []
    for file in files:
        # defusedxml's refusals are ValueErrors, a parse error is a SyntaxError, and an unknown encoding a LookupError.
        with contextlib.suppress(OSError, ValueError, SyntaxError, LookupError):
            for case in _cases_in(file):
                cases.append(case)
    return cases


def _cases_in(file: Path) -> Iterator[Case]:
    from defusedxml.ElementTree import iterparse  # few commands need it

    suites = [""]
    with file.open("rb") as stream:
        for event, element in iterparse(stream, events=("start", "end")):
            tag = _tag(element)
            if tag == "testsuite" and event == "start":
                suites.append(element.get("name", ""))
            elif tag == "testsuite":
                suites.pop()
            elif tag == "testcase" and event == "end":
                yield _case(element, suites[-1])
                element.clear()  # a file may hold the output of thousands of tests


def _case(element: Element, suite: str) -> Case:
    failures = [child for child in element if _tag(child) in ("failure", "error")]
    skips = [child for child in element if _tag(child) == "skipped"]
    outputs = [child.text or "" for child in element if _tag(child) in ("system-out", "system-err")]
    outcome: TestOutcome = "pass"
    message = ""
    if failures:
        outcome = "fail"
        message = _message(failures[0])
    elif skips:
        outcome = "skipped"
        message = _message(skips[0]) or "skipped"
    elif element.get("status") in _STATUSES_OF_A_SKIP:
        outcome = "skipped"
        message = "disabled"
    output = "" if outcome == "pass" else redact("\n".join(outputs))
    name, classname = element.get("name", ""), element.get("classname", "")
    return Case(suite, classname, name, outcome, _seconds(element), redact(message), output)


def _message(element: Element) -> str:
    """Return what a `<failure>` says. Tools put that in its attribute, in its text, or in both."""
    summary = element.get("message", "").strip()
    text = (element.text or "").strip()
    return text if summary in text else f"{summary}\n{text}".strip()


def _seconds(element: Element) -> float:
    try:
        seconds = float(element.get("time", "0").replace(",", ""))
    except ValueError:
        return 0.0
    return round(seconds, 3) if 0 <= seconds < float("inf") else 0.0


def _tag(element: Element) -> str:
    """Return an element's name, without its namespace."""
    return element.tag.rpartition("}")[2]
