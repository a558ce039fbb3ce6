"""Reads from the log of a CI job what it checked out, what it installed and which tests failed."""

from __future__ import annotations

import copy
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone
from urllib.parse import unquote, urlsplit

from packaging.utils import canonicalize_name

from matrix_bisect.inputs.packages.pastes import NAME, Installed
from matrix_bisect.inputs.packages.places import release_in_filename
from matrix_bisect.support.text import strip_escapes
from matrix_bisect.support.units import format_moment

from .console import STAMP, TOTALS, ConsoleReader
from .lists import split_id
from .mentions import Mentions

_SIGNS_OF_A_LOG = re.compile(
    rf"Successfully installed |Requirement already satisfied: |\+ {NAME}==|[-•] Installing {NAME} \(|"
    r"=+ test session starts|Current runner version|Running with gitlab-runner|Checking out [0-9a-f]{8} as |"
    rf"\[command\]|[\w.-]+(?: installed)?: {NAME}==\S+,|✔ Install "
)
_NEW_JOB = re.compile(r"Current runner version|Running with gitlab-runner")
_SECTION = re.compile(r"section_(?:start|end):(\d{10}):[\w.-]+(?:\[\S*\])?")
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d")
_SESSION_START = re.compile(r"=+ test session starts =+")
_PYTEST_HEADER = re.compile(r"platform \w+ -- Python (\d+\.\d+\.\d+)\S*, pytest-([^\s,]+)(?:.*?pluggy-([^\s,]+))?")
_PYTHON = re.compile(
    r"(?:Successfully set ?up CPython \(|Using C?Python |Python (?=\S+$)|created virtual environment CPython|"
    r"Using (?i:docker) (?:image \S+ for|executor with image) (?:\S*/)?python:)(\d\.\d+(?:\.\d+)?)"
)
_FROZEN = rf"(?:{NAME}(?:==| @ )[^,\s]+|-e [^,]+|#[^,]*)"
_TOX_LIST = re.compile(rf"[a-z\d][\w.-]*(?: installed)?: ({_FROZEN}(?:,{_FROZEN})+)")
_BUILD_ENVIRONMENT = re.compile(r"Running command .*(build|backend) dependencies|Installing \w+ dependencies: started")


@dataclass(frozen=True)
class Checkout:
    """A commit that a job checked out. For a pull request it is a merge that only the CI service has."""

    commit: str
    head: str | None = None  # of a merge: the pull request's own last commit
    base: str | None = None  # and the commit that it was merged into
    ref: str | None = None  # what to fetch to get it


@dataclass
class TestRun:
    """One run of the tests, with all that the log had said by then."""

    installed: Installed = field(default_factory=Installed)
    checkouts: list[Checkout] = field(default_factory=list)
    moment: str | None = None
    failed: list[str] = field(default_factory=list)
    shows_installation: bool = False  # of the test runner, and so most likely of all the rest


def read_ci_log(text: str) -> list[TestRun]:
    """Return each run of pytest in a log, or the state at its end if it has none. Other text gives nothing."""
    raw = strip_escapes(text).replace("\u00a0", " ").split("\n")
    lines = [_without_marks(line) for line in raw]
    has_stamps = sum(bool(STAMP.match(line)) for line in raw) > len(raw) / 3
    if not has_stamps and not any(_SIGNS_OF_A_LOG.match(line.strip()) for line in lines):
        return []
    reader = _Reader()
    for whole, line in zip(raw, lines, strict=True):
        reader.read(line)
        reader.state.moment = reader.state.moment or _moment_of(whole)
    if reader.in_tests or not reader.runs:
        reader.end_run()
    return reader.runs


def _without_marks(line: str) -> str:
    if stamp := STAMP.match(line):
        line = line[stamp.end() :]
    return _SECTION.sub("", line)


def _moment_of(line: str) -> str | None:
    if section := _SECTION.search(line):
        return format_moment(datetime.fromtimestamp(int(section[1]), timezone.utc))
    stamp = STAMP.match(line)
    found = _MOMENT.search(stamp[0]) if stamp else None
    return found[0].replace(" ", "T") + "Z" if found else None


class _Reader:
    """Follows a log line by line. What is installed after the tests, to upload coverage say, does not count."""

    def __init__(self) -> None:
        self.runs: list[TestRun] = []
        self.state = TestRun()
        self.lines: list[str] = []  # since the last run of the tests ended
        self.in_tests = False
        self._previous = ""
        self._in_header: dict[str, str | None] = {}  # the versions that pytest gives of itself
        self._checkout = Checkout("")  # what is known of the one that is under way
        self._in_build_environment = self._in_inner_session = False
        self._from_folder: set[str] = set()
        self._from_git: dict[str, str] = {}  # by package, the repository that pip was asked to take it from
        self._git_commits: dict[str, str] = {}  # by repository

    def read(self, line: str) -> None:
        bare = line.strip()
        if _NEW_JOB.match(bare):
            if self.in_tests:
                self.end_run()
            self.state = TestRun()
        if self._is_inner_session(bare):
            return
        if _SESSION_START.fullmatch(bare) and not self.in_tests:
            self.in_tests, self.lines = True, []
        self.lines.append(line)
        if TOTALS.fullmatch(bare.strip("= ")):
            self.end_run()
        elif self.in_tests:
            self._read_pytest_header(bare)  # anything else here is the output of a test
        elif not self.state.installed.read_table_line(bare):
            self._read_checkout(bare)
            self._read_python(bare)
            self._read_pip(line)
            self._read_other_installers(bare)
        self._previous = bare or self._previous

    def _is_inner_session(self, line: str) -> bool:
        """The tests of a pytest plugin run pytest, and its whole report shows in their captured output."""
        if self._in_inner_session:
            self._in_inner_session = not TOTALS.fullmatch(line.strip("= "))
            return True
        if _SESSION_START.fullmatch(line) and any("- Captured " in earlier for earlier in self.lines):
            self._in_inner_session = True
        return self._in_inner_session

    def end_run(self) -> None:
        run = copy.deepcopy(self.state)
        run.failed = list(dict.fromkeys(_failed_tests(self.lines)))
        run.shows_installation = "pytest" in run.installed.pins or (bool(run.installed.pins) and not self.in_tests)
        for name, version in self._in_header.items():
            if version and name not in run.installed.left_out:
                run.installed.add(name, version)
        self.runs.append(run)
        self.in_tests, self.lines, self._in_header = False, [], {}

    def _read_pytest_header(self, line: str) -> None:
        header = _PYTEST_HEADER.match(line)
        if header and _SESSION_START.fullmatch(self._previous):
            self.state.installed.python = header[1]
            self._in_header = {"pytest": header[2], "pluggy": header[3]}

    def _read_python(self, line: str) -> None:
        if found := _PYTHON.match(line):
            self.state.installed.python = found[1]

    def _read_checkout(self, line: str) -> None:
        if found := re.search(r"git checkout .*refs/remotes/(pull/\d+)/merge", line):
            self._checkout = Checkout("", ref=f"{found[1]}/head")
        elif found := re.fullmatch(r"HEAD is now at (\w+) Merge ([0-9a-f]{40}) into ([0-9a-f]{40})", line):
            self._checkout = replace(self._checkout, commit=found[1], head=found[2], base=found[3])
            self.state.checkouts.append(self._checkout)
        elif "log -1 --format=" in self._previous and (found := re.fullmatch(r"'?([0-9a-f]{40})'?", line)):
            self.state.checkouts.append(replace(self._checkout, commit=found[1]))
            self._checkout = Checkout("")
        elif found := re.match(
            r"Checking out ([0-9a-f]{8,40}) as (?:detached HEAD \(ref is )?([^\s)]+?)\)?(\.\.\.|…)", line
        ):
            self.state.checkouts.append(Checkout(found[1], ref=found[2]))

    def _read_pip(self, line: str) -> None:
        installed, bare = self.state.installed, line.strip()
        # With -v, pip also shows what it installs for a build, indented.
        if _BUILD_ENVIRONMENT.match(bare):
            self._in_build_environment = True
        elif "dependencies: finished" in bare or (bare and not line.startswith(" ")):
            self._in_build_environment = False
        if self._in_build_environment:
            return
        if bare.startswith("Successfully installed "):
            for name, version in re.findall(rf"\s({NAME})-(\d[^\s-]*)(?=\s|$)", bare):
                installed.add(
                    name, self._git_pin(name) or version, is_local=canonicalize_name(name) in self._from_folder
                )
        elif found := re.match(rf"Requirement already satisfied: ({NAME}).* \((\d[^\s()]*)\)$", bare):
            if canonicalize_name(found[1]) not in {*installed.left_out, *self._from_git}:
                installed.add(found[1], found[2])
        elif found := re.fullmatch(rf"Successfully uninstalled ({NAME})-\d[^\s-]*", bare):
            installed.remove(found[1])
        elif found := re.match(rf"Collecting ({NAME})(?:\[\S*\])? ?(?:@|from) git\+(\w+://[^/]+/[^\s@#]+)", bare):
            self._from_git[canonicalize_name(found[1])] = found[2]
        elif found := re.match(rf"(?:Building editable|Running setup.py develop) for ({NAME})", bare):
            self._from_folder.add(canonicalize_name(found[1]))
        elif found := re.fullmatch(r"Resolved (\S+) to commit ([0-9a-f]{40})", bare):
            self._git_commits[found[1]] = found[2]

    def _git_pin(self, name: str) -> str | None:
        url = self._from_git.get(canonicalize_name(name), "")
        if url not in self._git_commits or "***" in url:
            return None
        return f"@ git+{url}@{self._git_commits[url]}"

    def _read_other_installers(self, line: str) -> None:
        installed = self.state.installed
        if found := re.fullmatch(rf"[+~] ({NAME})==(\S+)(?: \(from (\S+)\))?", line):  # uv
            self._add_from(found[1], found[2], found[3])
        elif found := re.match(rf"- ({NAME})==(\S+)", line):
            if installed.pins.get(canonicalize_name(found[1])) == found[2]:
                installed.remove(found[1])
        elif found := re.match(rf"[-•] (?:Installing|Updating|Downgrading) ({NAME}) \((?:.* -> )?(\S+)( \S+)?\)", line):
            installed.add(found[1], found[2], is_local=bool(found[3]))  # Poetry adds a path or a revision
        elif found := re.match(rf"[-•] Removing ({NAME}) \(", line):
            installed.remove(found[1])
        elif found := re.fullmatch(rf"✔ (?:Install|Update) ({NAME}) (?:\S+ -> )?(\S+) successful", line):  # PDM
            installed.add(found[1], found[2])
        elif found := _TOX_LIST.fullmatch(line):
            # tox lists its whole environment, which is not the one that tox itself was installed into.
            installed.pins.clear()
            for entry in found[1].split(","):
                self._read_frozen(entry)
        else:
            self._read_frozen(line)

    def _read_frozen(self, line: str) -> None:
        if found := re.fullmatch(rf"(?:\[pip3?\] )?({NAME})==(\d[\w.!+-]*)", line):
            self.state.installed.add(found[1], found[2])
        elif found := re.fullmatch(rf"({NAME}) @ ([\w+]+://\S+)", line):
            known = self.state.installed.pins.get(canonicalize_name(found[1]), "")
            self._add_from(found[1], known, found[2])

    def _add_from(self, name: str, version: str, url: str | None) -> None:
        """Record a package that may have come from a URL. The CI service hides credentials as `***`."""
        installed = self.state.installed
        if url is None:
            installed.add(name, version)
        elif not url.startswith("file:") and "***" not in url:
            installed.add(name, f"@ {url}")
        elif release := release_in_filename(unquote(urlsplit(url).path)):
            installed.add(name, release.partition("==")[2])
        else:
            installed.add(name, version or "from a folder", is_local=True)


def _failed_tests(lines: list[str]) -> Iterator[str]:
    """Yield the ids of the tests that failed, and the files that could not be collected."""
    mentions = Mentions()
    reader = ConsoleReader(mentions, only_pytest=True)
    reader.read(lines)
    for name in mentions.names:
        test = split_id(name.text)[0]
        if not name.weak and test.partition("::")[0].endswith((".py", ".rst", ".txt", ".md")):
            yield test
