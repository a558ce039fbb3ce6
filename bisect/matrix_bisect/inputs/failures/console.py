"""Reads pytest's console output, and any text around it, one line at a time."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable

from matrix_bisect.support.text import strip_escapes

from .lists import NODE_ID, case_line, names_in, split_id
from .mentions import Mentions

STAMP = re.compile(
    r"(?:[^\t]*\t[^\t]*\t)?\ufeff?\[?(?:\d{4}-\d\d-\d\d[T ])?\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?\]?"
    r"(?: [0-9a-f]{2}[OE][ +]| |$)(?:##\[\w+\])?"
)
_WORDS = "PASSED|FAILED|ERROR|SKIPPED|XFAIL|XPASS|RERUN|SUBFAILED|SUBFAIL|SUBPASSED|SUBPASS|SUBSKIPPED"
_XDIST = re.compile(rf"\[(gw\d+)\] (?:\[[ \d/%]+\] )?({_WORDS})(?:\(.*?\)|\[.*?\])* (\S.*)")
_STATUS = re.compile(rf"(?:^|\s)({_WORDS})(?:\b|$)")
_SUMMARY = re.compile(r"(?:FAILED|ERROR|SUBFAIL(?:ED)?(?: ?\(.*?\)| ?\[.*?\])*) (\S.*)")
_BANNER = re.compile(r"={2,} (.*?) ={2,}")
TOTALS = re.compile(r"(?:\d+ [a-z ]+,? ?)+ in [\d.]+ ?s(?:econds)?(?: \(.*\))?|no tests ran.*")
_HEADING = re.compile(r"_+ (?:ERROR at \w+ of )?((?:\w+\.)*\w+(?:\[.*\])?)(?: [(\[].*)? _+")
_TEST_FRAME = re.compile(r'\s*File "(.+\.py)", line \d+,? in (test\w*)')
_DOTS = re.compile(r"(?:(\S+\.py) )?([.FEsxXRu]+)(?=$|\s+\[|Fatal Python|\[gw\d|\s*$)")
_COLLECTED = re.compile(r"collected (\d+) items?(?:.*?(\d+) selected)?|\d+ workers? \[(\d+) items?\]|gw0 \[(\d+)\]")
_BAD = ("FAILED", "ERROR", "SUBFAILED", "SUBFAIL")
_LONGEST_ORDER = 100_000


class _Session:
    """One run of pytest."""

    def __init__(self, mentions: Mentions) -> None:
        self.mentions = mentions
        self.started: dict[str, str] = {}  # id: its line from the id on
        self.orders: dict[str, list[str]] = {}
        self.troubled: set[str] = set()
        self.named: set[str] = set()
        self.hinted: set[str] = set()
        self.files: dict[str, None] = {}  # in which tests failed
        self.summary_lines = self.marked = self.reported = self.collected = 0
        self.totals: str | None = None

    def fail(self, text: str) -> None:
        id = split_id(text)[0]
        self.named.add(id.rpartition("/")[2])
        self.files[id.partition("::")[0]] = None
        self.mentions.add(text)

    def hint(self, text: str) -> None:
        self.hinted.add(text)
        self.mentions.add(text, weak=True)

    def start(self, id: str, text: str) -> None:
        self.started[id] = text
        if len(self.started) > 2000:  # more than can be in flight: this is a list
            oldest = next(iter(self.started))
            self.fail(self.started.pop(oldest))

    def finish(self, worker: str, id: str, status: str, text: str) -> None:
        if not status.startswith(("SUB", "RERUN")):
            self.started.pop(id, None)
        order = self.orders.setdefault(worker, [])
        if not order or order[-1] != id:
            self.reported += status != "RERUN"
            if len(order) < _LONGEST_ORDER:
                order.append(sys.intern(id))
        if status in _BAD:
            self.troubled.add(worker)
            self.fail(text)

    def marks(self, file: str | None, marks: str) -> None:
        """Without -v, a run in one process still shows the order of its files."""
        self.marked += marks.count("F") + marks.count("E")
        if file and len(self.orders.setdefault("", [])) < _LONGEST_ORDER:
            self.orders[""].append(file)
        if self.marked and "" in self.orders:
            self.troubled.add("")

    def close(self) -> None:
        for id, text in self.started.items():
            self.fail(text)
            if list(self.orders) == [""] and self.orders[""][-1] != id:
                self.orders[""].append(id)
                self.troubled.add("")
        for worker in sorted(self.troubled):
            self.mentions.keep_order(self.orders[worker])
        if self.marked and not self.orders:  # only dots, so each file's own order is the best guess
            for file in self.files:
                self.mentions.keep_order([file])
        counts = {word: int(number) for number, word in re.findall(r"(\d+) ([a-z]+)", self.totals or "")}
        failed = counts.get("failed", 0) + counts.get("errors", counts.get("error", 0))
        named = max(len(self.named), len(self.hinted), self.summary_lines)
        self.mentions.unnamed += max(0, (failed if self.totals else self.marked) - named)
        ended = sum(counts.get(word, 0) for word in ("passed", "skipped", "xfailed", "xpassed")) + failed
        if self.totals or self.reported:
            self.mentions.never_ran += max(0, self.collected - (ended or self.reported) - len(self.started))


class ConsoleReader:
    """
    `part` is where pytest is in its output. In "report" it prints tracebacks and captured output, where a
    line can look like anything, so only the headings there count.
    """

    def __init__(self, mentions: Mentions, *, only_pytest: bool = False) -> None:
        self.mentions = mentions
        self.only_pytest = only_pytest  # a test that other text names, such as an echoed command, has not failed
        self.session = _Session(mentions)
        self.part = "text"
        self.captured = self.failures = self.in_cases = self.case_seen = self.in_dump = False

    def read(self, lines: Iterable[str]) -> None:
        for line in lines:
            line = strip_escapes(line.rstrip("\n"))
            if stamp := STAMP.match(line):
                line = line[stamp.end() :]
            self._line(line)
        self.session.close()

    def _begin(self, part: str) -> None:
        self.session.close()
        self.session, self.part, self.captured = _Session(self.mentions), part, False

    def _line(self, line: str) -> None:
        if "[gw" in line and self.part != "report" and (found := _XDIST.search(line)):
            self.session.finish(found[1], split_id(found[3])[0], found[2], found[3])
            return
        bare = line.strip()
        if bare.startswith("```"):
            self._begin("text")
        elif bare[-1:] in "=s)" and self._banner(bare):
            pass
        elif self.part == "report":
            self._report_line(bare)
        elif self.part == "summary" and (found := _SUMMARY.match(bare)):
            self.session.summary_lines += 1
            self.session.fail(found[1])
            for again in re.finditer(r" (?:FAILED|ERROR) (?=\S+::)", found[1]):
                self.session.fail(found[1][again.end() :])
        elif (
            (self.part == "summary" and bare.startswith(("SKIPPED ", "XFAIL ", "XPASS ", "PASSED ")))
            or self._progress_line(line, bare)
            or self.part == "progress"
        ):
            pass
        elif not self.only_pytest or _SUMMARY.match(bare):
            self._text_line(bare)

    def _banner(self, line: str) -> bool:
        found = _BANNER.fullmatch(line)
        title = found[1] if found else line
        if "::" in title:  # a whole summary, pasted as one line
            return False
        if TOTALS.fullmatch(title):
            self.session.totals = title
            self._begin("text")
        elif not found:
            return False
        elif title == "test session starts":
            self._begin("progress")
        elif title == "short test summary info":
            self.part = "summary"
        elif re.match(r"FAILURES|ERRORS|X?PASSES|XFAILURES|RERUNS|warnings summary|slowest", title):
            self.part, self.captured = "report", False
            self.failures = title in ("FAILURES", "ERRORS")
        return True

    def _report_line(self, line: str) -> None:
        if line.startswith("_") and line.endswith("_") and not line.startswith("_ _"):
            self.captured = False
            if collecting := re.fullmatch(r"_+ ERROR collecting (\S+) _+", line):
                self.session.fail(collecting[1])
            elif self.failures and (heading := _HEADING.fullmatch(line)) and not heading[1].endswith(".py"):
                self.session.hint(heading[1])
        elif line.startswith("-") and " Captured " in line:
            self.captured = True
        elif not self.captured and (crashed := re.match(r"worker '\w+' crashed while running ['\"](.*)", line)):
            self.session.fail(crashed[1])

    def _progress_line(self, line: str, bare: str) -> bool:
        session = self.session
        if "Fatal Python error" in line or "+ Timeout +" in line:
            self.in_dump = True
        elif self.in_dump and (frame := _TEST_FRAME.match(line)):
            if "-packages/" not in frame[1] or "test_" in frame[1]:
                session.hint(f"{frame[1]}::{frame[2]}")
            return True
        if "::" in line and NODE_ID.match(line):
            id, rest = split_id(line)
            if status := _STATUS.search(rest):
                if "::" in rest and NODE_ID.search(rest):
                    return False
                session.finish("", id, status[1], line)
            elif (self.part == "progress" and ".py::" in id) or (rest[:1] == " " and "::" not in rest and "." in id):
                session.start(id, line)
            else:
                return False
            return True
        again = r"\S+::.*?" if line.startswith("    ") else ""  # --setup-show repeats the id
        if session.started and (status := re.match(rf"{again}({_WORDS})(\s+\(.*\))?(\s+\[.*\])?$", bare)):
            id = next(reversed(session.started))  # with -s, the test's own output comes in between
            session.finish("", id, status[1], session.started[id])
        elif self.part != "summary" and (dots := _DOTS.match(bare)) and (self.part == "progress" or len(dots[2]) > 3):
            session.marks(dots[1], dots[2])
        elif self.part == "progress" and (found := _COLLECTED.search(line)):
            session.collected = int(found[2] or found[1] or found[3] or found[4])
        elif self.part == "progress" and re.match(r"(?i)\W*cases:\W*$|#+ ", bare):
            self.part = "text"  # a log that was cut short, and then the rest of an issue
            return False
        else:
            return False
        return True

    def _text_line(self, line: str) -> None:
        if not line:
            self.in_cases = self.in_cases and not self.case_seen
        elif re.fullmatch(r"(?i)\W*cases:\W*", line):
            self.in_cases, self.case_seen = True, False
        elif re.match(r"\W*~~.*~~$", line):
            self.case_seen = True
        elif re.search("[,;\t]", line) and (case := case_line(line, in_block=self.in_cases)):
            self.case_seen = True
            self.session.fail(case)
        elif "::" in line or "est" in line:
            for name in names_in(line):
                self.session.fail(name)
