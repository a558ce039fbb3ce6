"""Reads from the log of a CI job what it checked out, what it installed and which tests failed."""

from __future__ import annotations

import copy
import re
from dataclasses import dataclass, field
from datetime import datetime, timezone

from matrix_bisect.inputs.packages.installed import NAME, Installed
from matrix_bisect.inputs.packages.installers import InstallerReader
from matrix_bisect.inputs.packages.tables import TableReader
from matrix_bisect.model.test_id import TestId
from matrix_bisect.support.text import strip_escapes, with_plain_spaces
from matrix_bisect.support.units import format_moment

from .ci_checkouts import Checkout, CheckoutReader
from .console import TOTALS, ConsoleReader
from .lists import leading_id
from .mentions import Mentions
from .stamps import STAMP, without_stamp

_NEW_JOB = re.compile(r"Current runner version|Running with gitlab-runner")
_SIGN_OF_A_LOG = re.compile(
    rf"{_NEW_JOB.pattern}|\[command\]|Checking out [0-9a-f]{{8}} as "  # GitHub and GitLab
    r"|Successfully installed |Requirement already satisfied: "  # pip
    rf"|\+ {NAME}=="  # uv
    rf"|[-•] Installing {NAME} \("  # Poetry
    r"|✔ Install "  # PDM
    rf"|[\w.-]+(?: installed)?: {NAME}==\S+,"  # tox
    r"|=+ test session starts"  # pytest
)
_STAMPED_SHARE_OF_A_LOG = 1 / 3
_GITLAB_SECTION = re.compile(r"section_(?:start|end):(?P<seconds>\d{10}):[\w.-]+(?:\[\S*\])?")
_DATE_AND_TIME = re.compile(r"(?P<date>\d{4}-\d\d-\d\d)[T ](?P<time>\d\d:\d\d:\d\d)")
_SESSION_START = re.compile(r"=+ test session starts =+")
_PYTEST_HEADER = re.compile(
    r"platform \w+ -- Python (?P<python>\d+\.\d+\.\d+)\S*, pytest-(?P<pytest>[^\s,]+)(?:.*?pluggy-(?P<pluggy>[^\s,]+))?"
)
_PYTHON = re.compile(
    r"(?:Successfully set ?up CPython \("  # actions/setup-python
    r"|Using C?Python "  # uv
    r"|Python (?=\S+$)"  # python --version
    r"|created virtual environment CPython"  # virtualenv
    r"|Using (?i:docker) (?:image \S+ for|executor with image) (?:\S*/)?python:"  # GitLab
    r")(?P<version>\d\.\d+(?:\.\d+)?)"
)
_TEST_FILE_ENDINGS = (".py", ".rst", ".txt", ".md")  # doctests too


@dataclass
class TestRun:
    """One run of the tests, with all that the log had said by then."""

    installed: Installed = field(default_factory=Installed)
    checkouts: list[Checkout] = field(default_factory=list)
    moment: str | None = None  # when its job began
    failed: list[str] = field(default_factory=list)
    shows_installation: bool = False  # of the test runner, and so most likely of all the rest


def read_ci_log(text: str) -> list[TestRun]:
    """Return each run of pytest in a log, or the state at its end if it has none. Other text gives nothing."""
    lines = with_plain_spaces(strip_escapes(text)).split("\n")
    if not _is_log(lines):
        return []
    reader = _LogReader()
    for line in lines:
        reader.read(line)
    return reader.finish()


def _is_log(lines: list[str]) -> bool:
    if any(_SIGN_OF_A_LOG.match(_without_marks(line).strip()) for line in lines):
        return True
    stamped = [line for line in lines if STAMP.match(line)]
    return len(stamped) > len(lines) * _STAMPED_SHARE_OF_A_LOG


def _without_marks(line: str) -> str:
    """Return a line without what the CI service added to it."""
    return _GITLAB_SECTION.sub("", without_stamp(line))


def _moment_of(line: str) -> str | None:
    """Return the time at which the CI service says that a line was printed."""
    if section := _GITLAB_SECTION.search(line):
        return format_moment(datetime.fromtimestamp(int(section["seconds"]), timezone.utc))
    stamp = STAMP.match(line)
    if not stamp:
        return None
    found = _DATE_AND_TIME.search(stamp[0])
    if not found:
        return None
    return f"{found['date']}T{found['time']}Z"


def _is_totals(line: str) -> bool:
    return bool(TOTALS.fullmatch(line.strip("= ")))


class _LogReader:
    """Follows a log line by line. What is installed after the tests, to upload coverage say, does not count."""

    def __init__(self) -> None:
        self._runs: list[TestRun] = []
        self._job = TestRun()  # all that the current job has said so far
        self._tables = TableReader(self._job.installed)
        self._installers = InstallerReader()
        self._checkouts = CheckoutReader()
        self._lines: list[str] = []  # since the last run of the tests ended
        self._previous_line = ""  # the last one that was not blank
        self._in_tests = False
        self._in_inner_session = False
        self._header_versions: dict[str, str | None] = {}  # those that pytest gives of itself

    def read(self, marked_line: str) -> None:
        """Read one line, as it stands in the log."""
        line = _without_marks(marked_line)
        bare = line.strip()
        if _NEW_JOB.match(bare):
            self._begin_job()
        if not self._skip_inner_session(bare):
            self._read_line(line, bare)
        if not self._job.moment:
            self._job.moment = _moment_of(marked_line)

    def finish(self) -> list[TestRun]:
        """End the log, and return its runs."""
        if self._in_tests or not self._runs:
            self._end_run()
        return self._runs

    def _begin_job(self) -> None:
        if self._in_tests:  # the job before was cut short
            self._end_run()
        self._job = TestRun()
        self._tables = TableReader(self._job.installed)

    def _skip_inner_session(self, line: str) -> bool:
        """Return whether a line is of a pytest that a test ran, as those of a plugin do. It is captured output."""
        if self._in_inner_session:
            self._in_inner_session = not _is_totals(line)
            return True
        if _SESSION_START.fullmatch(line):
            self._in_inner_session = any("- Captured " in earlier for earlier in self._lines)
        return self._in_inner_session

    def _read_line(self, line: str, bare: str) -> None:
        if _SESSION_START.fullmatch(bare) and not self._in_tests:
            self._in_tests = True
            self._lines = []
        self._lines.append(line)
        if _is_totals(bare):
            self._end_run()
        elif self._in_tests:
            self._read_pytest_header(bare)  # anything else here is the output of a test
        else:
            self._read_preparation(line, bare)
        if bare:
            self._previous_line = bare

    def _read_preparation(self, line: str, bare: str) -> None:
        """Read a line of the steps before the tests."""
        if self._tables.read(bare):
            return
        if checkout := self._checkouts.read(bare, self._previous_line):
            self._job.checkouts.append(checkout)
        if python := _PYTHON.match(bare):
            self._job.installed.python = python["version"]
        self._installers.read(line, self._job.installed)

    def _read_pytest_header(self, line: str) -> None:
        header = _PYTEST_HEADER.match(line)
        if header and _SESSION_START.fullmatch(self._previous_line):
            self._job.installed.python = header["python"]
            self._header_versions = {"pytest": header["pytest"], "pluggy": header["pluggy"]}

    def _end_run(self) -> None:
        run = copy.deepcopy(self._job)
        run.failed = _failed_tests(self._lines)
        pins = run.installed.pins
        # Where pytest never started, the tests may have another runner, and any package will do.
        run.shows_installation = "pytest" in pins or (bool(pins) and not self._in_tests)
        for name, version in self._header_versions.items():
            if version and name not in run.installed.left_out:
                run.installed.add(name, version)
        self._runs.append(run)

        self._in_tests = False
        self._lines = []
        self._header_versions = {}


def _failed_tests(lines: list[str]) -> list[str]:
    """Return the ids of the tests that failed, and the files that could not be collected, each once."""
    mentions = Mentions()
    ConsoleReader(mentions, only_pytest=True).read(lines)
    failed = []
    for name in mentions.names:
        id = leading_id(name.text)
        if not name.weak and TestId(id).file.endswith(_TEST_FILE_ENDINGS):
            failed.append(id)
    return list(dict.fromkeys(failed))
