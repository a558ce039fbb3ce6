"""Reads pytest's console output, and any text around it, one line at a time."""

from __future__ import annotations

import enum
import re
from collections.abc import Iterable
from typing import IO

from matrix_bisect.support.text import strip_escapes

from .lists import NODE_ID, case_line, leading_id, names_in, split_id
from .mentions import Mentions
from .stamps import without_stamp
from .tally import MAIN_PROCESS, Tally

_LONGEST_LINE = 1 << 20

# The lines that divide pytest's output. TOTALS is its last one, such as "1 failed, 2 passed in 0.1s".
TOTALS = re.compile(r"(?:\d+ [a-z ]+,? ?)+ in [\d.]+ ?s(?:econds)?(?: \(.*\))?|no tests ran.*")
_BANNER = re.compile(r"={2,} (?P<title>.*?) ={2,}")
_LAST_CHARACTERS_OF_DIVIDERS = "=s)"
_REPORT_TITLE = re.compile(r"FAILURES|ERRORS|X?PASSES|XFAILURES|RERUNS|warnings summary|slowest")

# The lines that pytest prints while the tests run.
_STATUS = "(?P<status>PASSED|FAILED|ERROR|SKIPPED|XFAIL|XPASS|RERUN|SUBFAILED|SUBFAIL|SUBPASSED|SUBPASS|SUBSKIPPED)"
# A subtest's message and parameters may hold anything, so they reach as far as the id, if one follows.
_SUBTEST = r"(?: ?[(\[].*?[)\]](?= \S+\.py::)|(?: ?\(.*?\)| ?\[.*?\])*)"
_DURATION = r"(?:[\d.]+(?:us|ms|s)|\d+m \d+s|\d+h \d+m)"  # in place of the progress, with console_output_style = times
_XDIST_RESULT = re.compile(
    r"\[(?P<worker>gw\d+)\] "
    rf"(?: *(?:\[[ \d/%]+\]|{_DURATION}) )?"  # the progress
    rf"{_STATUS}{_SUBTEST} "
    r"(?P<test>\S.*)"
)
_STATUS_AFTER_ID = re.compile(rf"(?:^|\s){_STATUS}(?:\b|$)")
_STATUS_ALONE = re.compile(rf"{_STATUS}(\s+\(.*\))?(\s+\[.*\]|\s+{_DURATION})?$")  # with a reason, and the progress
_STATUS_AFTER_FIXTURES = re.compile(rf"\S+::.*?{_STATUS_ALONE.pattern}")
_MARKS = re.compile(
    r"(?:(?P<file>\S+\.py) )?(?P<marks>[.FEsxXRu]+)"
    rf"(?=\s*$|\s+\[|\s+{_DURATION}$|Fatal Python|Timeout \(|\[gw\d)"
)
_FAULTHANDLER_TIMEOUT = re.compile(r"Timeout \(\d+:\d\d:[\d.]+\)!")
_LONGEST_ELLIPSIS = 3
_COLLECTED = re.compile(
    r"collected (?P<collected>\d+) items?(?:.*?(?P<selected>\d+) selected)?"
    r"|\d+ workers? \[(?P<xdist>\d+) items?\]"
    r"|gw0 \[(?P<old_xdist>\d+)\]"
)
_TEST_FRAME = re.compile(r'\s*File "(?P<file>.+\.py)", line \d+,? in (?P<function>test\w*)')

# The lines of its report and of its short summary.
_COLLECTION_HEADING = re.compile(r"_+ ERROR collecting (?P<file>\S+) _+")
_TEST_HEADING = re.compile(r"_+ (?:ERROR at \w+ of )?(?P<test>(?:\w+\.)*\w+(?:\[.*\])?)(?: [(\[].*)? _+")
_PLACE_IN_TRACEBACK = re.compile(r"(?P<file>\S+\.py):\d+:")
_WORKER_CRASH = re.compile(r"worker '\w+' crashed while running ['\"](?P<test>.*)")
_SUMMARY_FAILURE = re.compile(rf"(?:FAILED|ERROR|SUBFAIL(?:ED)?{_SUBTEST}) (?P<test>\S.*)")
_NEXT_FAILURE_IN_LINE = re.compile(r" (?:FAILED|ERROR) (?=\S+::)")
_SUMMARY_OTHERS = ("SKIPPED ", "XFAIL ", "XPASS ", "PASSED ")

# The lines that people write.
_CASES_HEADING = re.compile(r"\W*cases:\W*", re.IGNORECASE)
_MARKDOWN_HEADING = re.compile(r"#+ ")
_STRUCK_OUT_LINE = re.compile(r"\W*~~.*~~$")
_COLUMN_BREAK = re.compile("[,;\t]")


class ConsoleFormat:
    """Logs of pytest, lists of tests and prose, which one text may mix."""

    def accepts(self, head: str) -> bool:
        """Return True, as any text may name tests."""
        return True

    def read(self, text: IO[str], mentions: Mentions, where: str) -> None:
        """Add each failed test that the text names."""
        lines = iter(lambda: text.readline(_LONGEST_LINE), "")
        ConsoleReader(mentions).read(lines)


class _Part(enum.Enum):
    """Where in pytest's output a line is."""

    OUTSIDE = enum.auto()
    PROGRESS = enum.auto()
    REPORT = enum.auto()  # tracebacks and captured output, where a line can look like anything
    SUMMARY = enum.auto()


class ConsoleReader:
    """
    Follows pytest through the parts of its output, and adds the failed tests to `mentions`.

    With `only_pytest`, a test that other text names, such as an echoed command, has not failed.
    """

    def __init__(self, mentions: Mentions, *, only_pytest: bool = False) -> None:
        self._mentions = mentions
        self._only_pytest = only_pytest
        self._tally = Tally(mentions)
        self._part = _Part.OUTSIDE
        self._reports_failures = False  # the report also has sections for passes and warnings
        self._in_captured_output = False
        self._saw_stack_dump = False
        self._dump_is_fatal = True  # faulthandler's timeout only prints, and the test may yet pass
        self._in_cases_block = False
        self._block_has_cases = False

    def read(self, lines: Iterable[str]) -> None:
        """Read a whole text."""
        for line in lines:
            plain = strip_escapes(line.rstrip("\n"))
            self._read_line(without_stamp(plain))
        self._tally.close()

    def _read_line(self, line: str) -> None:
        """Offer a line to each kind in turn. The methods that return a bool say whether they took it."""
        if "[gw" in line and self._read_xdist_result(line):
            return
        bare = line.strip()
        if bare.startswith("```"):
            self._begin_run(_Part.OUTSIDE)
            return
        # A log may have millions of lines, and this test spares most of them the patterns.
        if bare[-1:] in _LAST_CHARACTERS_OF_DIVIDERS and self._read_divider(bare):
            return
        if self._part is _Part.REPORT:
            self._read_report(bare)
            return
        if self._part is _Part.SUMMARY and self._read_summary(bare):
            return
        if self._read_progress(line, bare):
            return
        if self._part is _Part.PROGRESS:  # the tests' own output
            return
        if not self._only_pytest or _SUMMARY_FAILURE.match(bare):
            self._read_other_text(bare)

    def _begin_run(self, part: _Part) -> None:
        self._tally.close()
        self._tally = Tally(self._mentions)
        self._part = part
        self._in_captured_output = False

    def _read_xdist_result(self, line: str) -> bool:
        if self._part is _Part.REPORT:
            return False
        result = _XDIST_RESULT.search(line)
        if not result:
            return False
        self._tally.finish(result["worker"], leading_id(result["test"]), result["status"], result["test"])
        return True

    def _read_divider(self, line: str) -> bool:
        """Read a banner, or the totals, which `pytest -q` prints without a banner."""
        banner = _BANNER.fullmatch(line)
        title = banner["title"] if banner else line
        if "::" in title:  # a whole summary, pasted as one line
            return False
        if TOTALS.fullmatch(title):
            self._tally.totals = title
            self._begin_run(_Part.OUTSIDE)
            return True
        if not banner:
            return False

        if title == "test session starts":
            self._begin_run(_Part.PROGRESS)
        elif title == "short test summary info":
            self._part = _Part.SUMMARY
        elif _REPORT_TITLE.match(title):
            self._part = _Part.REPORT
            self._in_captured_output = False
            self._reports_failures = title in ("FAILURES", "ERRORS")
        return True

    def _read_report(self, line: str) -> None:
        """Read a line of the report, where only the headings, their files and xdist's word of a crash count."""
        divides_frames = line.startswith("_ _")
        if line.startswith("_") and line.endswith("_") and not divides_frames:
            self._in_captured_output = False
            self._read_heading(line)
        elif line.startswith("-") and " Captured " in line:
            self._in_captured_output = True
        elif not self._in_captured_output and (crash := _WORKER_CRASH.match(line)):
            self._tally.fail(crash["test"])
        elif not self._in_captured_output and (place := _PLACE_IN_TRACEBACK.match(line)):
            self._tally.place_heading(place["file"])

    def _read_heading(self, line: str) -> None:
        self._tally.place_heading("")
        if heading := _COLLECTION_HEADING.fullmatch(line):
            self._tally.fail(heading["file"])
            return
        heading = _TEST_HEADING.fullmatch(line)
        if heading and self._reports_failures and not heading["test"].endswith(".py"):
            self._tally.begin_heading(heading["test"])

    def _read_summary(self, line: str) -> bool:
        failure = _SUMMARY_FAILURE.match(line)
        if not failure:
            return line.startswith(_SUMMARY_OTHERS)
        text = failure["test"]
        self._tally.fail_in_summary(text)
        for another in _NEXT_FAILURE_IN_LINE.finditer(text):  # pasting can join lines
            self._tally.fail(text[another.end() :])
        return True

    def _read_progress(self, line: str, bare: str) -> bool:
        """Read what pytest prints as tests run. It is looked for outside a run too, as pastes lack the banner."""
        if "Fatal Python error" in line or "+ Timeout +" in line:
            self._saw_stack_dump = True
            self._dump_is_fatal = True
        elif "Timeout (" in line and _FAULTHANDLER_TIMEOUT.search(line):
            self._saw_stack_dump = True
            self._dump_is_fatal = False
        elif self._saw_stack_dump and self._read_frame(line):
            return True
        if "::" in line and NODE_ID.match(line):
            return self._read_verbose_line(line)
        if self._tally.running and self._read_late_status(line, bare):
            return True
        if self._part is not _Part.SUMMARY and self._read_marks(bare):
            return True
        if self._part is not _Part.PROGRESS:
            return False
        if self._read_collected(line):
            return True
        if _CASES_HEADING.fullmatch(bare) or _MARKDOWN_HEADING.match(bare):
            self._part = _Part.OUTSIDE  # a log that was cut short, and then the rest of an issue
        return False

    def _read_frame(self, line: str) -> bool:
        """Read a frame of the stack that is dumped at a crash or a timeout."""
        frame = _TEST_FRAME.match(line)
        if not frame:
            return False
        file = frame["file"]
        is_in_a_library = "-packages/" in file and "test_" not in file
        if is_in_a_library:
            return True
        name = f"{file}::{frame['function']}"
        if self._dump_is_fatal:
            self._tally.hint(name)
        else:
            self._tally.suspect(name)
        return True

    def _read_verbose_line(self, line: str) -> bool:
        """Read a line of `pytest -v`, which starts with an id. The status follows when the test ends."""
        id, rest = split_id(line)
        if status := _STATUS_AFTER_ID.search(rest):
            names_more_tests = "::" in rest and NODE_ID.search(rest)
            if names_more_tests:
                return False
            self._tally.finish(MAIN_PROCESS, id, status["status"], line)
            return True

        is_inside_a_run = self._part is _Part.PROGRESS and ".py::" in id
        # pytest prints a space after the id of a test that begins.
        looks_begun = rest.startswith(" ") and "::" not in rest and "." in id
        if is_inside_a_run or looks_begun:
            self._tally.start(id, line)
            return True
        return False

    def _read_late_status(self, line: str, bare: str) -> bool:
        """Read a status on a later line than its id. With -s, the test's own output comes in between."""
        repeats_the_id = line.startswith("    ")  # as --setup-show does
        pattern = _STATUS_AFTER_FIXTURES if repeats_the_id else _STATUS_ALONE
        status = pattern.match(bare)
        if not status:
            return False
        self._tally.finish_latest(status["status"])
        return True

    def _read_marks(self, line: str) -> bool:
        """Read a row such as `tests/test_a.py ..F.`. Outside a run, a short one is more likely prose."""
        row = _MARKS.match(line)
        if not row:
            return False
        if self._part is not _Part.PROGRESS and len(row["marks"]) <= _LONGEST_ELLIPSIS:
            return False
        self._tally.add_marks(row["file"], row["marks"])
        return True

    def _read_collected(self, line: str) -> bool:
        count = _COLLECTED.search(line)
        if not count:
            return False
        self._tally.collected = int(count["selected"] or count["collected"] or count["xdist"] or count["old_xdist"])
        return True

    def _read_other_text(self, line: str) -> None:
        """Read a line that a person wrote, or a program other than pytest."""
        if not line:
            # A blank line ends a `Cases:` block, unless it only follows the heading.
            if self._block_has_cases:
                self._in_cases_block = False
        elif _CASES_HEADING.fullmatch(line):
            self._in_cases_block = True
            self._block_has_cases = False
        elif _STRUCK_OUT_LINE.match(line):
            self._block_has_cases = True
        elif _COLUMN_BREAK.search(line) and (case := case_line(line, in_block=self._in_cases_block)):
            self._block_has_cases = True
            self._tally.fail(case)
        elif "::" in line or "est" in line:  # a quick test, which finds both "test" and "Test"
            for name in names_in(line):
                self._tally.fail(name)
