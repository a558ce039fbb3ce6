"""
Reads what uv prints, and tells a fault of the packages from a fault of the machine or an index.

No other module knows uv's words.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from matrix_bisect.model.reason import Reason
from matrix_bisect.support.text import shorten

from .errors import ConflictHints, NoSolution, SetupFailed

# uv resolves a made-up project of this name, whose dependencies are the requirements.
PROJECT_NAME = "matrix-bisect-point"


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


_FAULT_OF_MACHINE_OR_INDEX = _any_of(
    # The machine. The numbers are EIO, ENOMEM, EMFILE, ENOSPC, EROFS and EDQUOT.
    "no space left",
    "disk quota",
    r"os error (5|12|24|28|30|122)\b",
    "failed to acquire lock",
    # A request that got no answer.
    "failed to fetch",
    "failed to clone",
    "failed to read `--find-links`",
    "error sending request",
    "request failed after",
    "network timeout",
    "operation timed out",
    "invalid peer certificate",
    "network (was|is) disabled",
    "could not be fetched from the network",
    # An index that refused, or answered with something else.
    "HTTP status (client|server) error",
    "could not be queried",
    "returned a 40[13]",
    "missing credentials",
    "received some unexpected",
    "unsupported `content-type`",
    "missing `content-type`",
    # An answer that was cut short.
    "error decoding response body",
    "error reading a body",
    "end of file before message length",
    "connection reset",
    "connection closed",
    "unexpected (eof|end of file)",
    "content-length mismatch",
    "size mismatch",
)
_DAMAGED_FILE = _any_of(
    "hash mismatch",
    "failed to (extract|unzip)",
    r"\szip\s",
    "gzip header",
    "bad crc",
    "central directory",
    "metadata field name not found",
)

# The parts of what a failed command prints. uv starts an error with "error:" or with a multiplication sign.
_ERROR_START = re.compile(r"^\s*(error:|\u00d7)", re.MULTILINE)
_BACKEND_HEADING = re.compile(r"\[std(?:out|err)\]")
_DECORATION = re.compile(r"^\s*(error|cause|Caused by): |[\u00d7│├╰─▶]", re.MULTILINE)
_OUR_PROJECT_DEPENDS_ON = re.compile(rf"{PROJECT_NAME}(==0)? depends on|your project depends on")
_BUILD_FAILED = re.compile(r"Failed to (?:download and )?build `([^`]*)`")

# Each of these captures the name of a package.
_NOT_ON_ANY_INDEX = re.compile(r"([\w.-]+)\S* was not found in the (?:package registry|provided package locations)")
_NO_USABLE_RELEASE = (
    re.compile(r"there (?:is|are) no versions? of ([\w.-]+)"),
    re.compile(r"only (?:the following versions of )?([\w.-]+)\S* (?:is|are) available"),
    re.compile(
        r"Because ([\w.-]+)\S* (?:has no (?:usable )?(?:wheels|source distribution)|was yanked|requires Python)"
    ),
    re.compile(r"does not satisfy Python\S* and ([\w.-]+)\S* depends on Python"),
    _NOT_ON_ANY_INDEX,
)
_FROM_GIT = re.compile(r"`([\w.-]+) @ git\+")
_ANY_NAME = re.compile(r"\w(?:[\w.-]*\w)?")

# Such as "lib[extra]==2.0 depends on Python>=3.13". It captures the name and the version.
_NEEDS_ANOTHER_PYTHON = re.compile(r"([\w.-]+)(?:\[\S*\])?==(\S+) (?:depends on|requires) Python")


@dataclass(frozen=True)
class _Report:
    """What a failed command printed, in its parts."""

    before: str  # all that came before the error
    own: str  # uv's own words about the error
    backend: str | None  # the last stream of a build backend, if uv quotes any

    @classmethod
    def parse(cls, stderr: str) -> _Report:
        error = _ERROR_START.search(stderr)
        start = error.start() if error else 0
        own, *streams = _BACKEND_HEADING.split(stderr[start:])
        backend = None
        if streams:
            backend = streams[-1].partition("hint:")[0]
        return cls(stderr[:start], own, backend)

    @property
    def reason(self) -> str:
        """uv's words as a plain sentence, without its labels and the lines of its tree."""
        text = self.own.strip().replace("\n  cause", ":\n  cause")
        text = _DECORATION.sub("", text)
        return _OUR_PROJECT_DEPENDS_ON.sub("you require", text)

    @property
    def code(self) -> Reason:
        """The code for a conflict or a failed build."""
        if "Failed to resolve requirements from" in self.own:
            return Reason.TOOLS_REFUSED
        return Reason.OTHER

    @property
    def last_error_of_build(self) -> str:
        """The line of a build's output that most likely says why it failed. It is empty if there is none."""
        output = self.before if self.backend is None else self.backend
        lines = [line for line in output.splitlines() if line.strip()]
        errors = [line for line in lines if "error" in line.lower()]
        if errors:
            return errors[-1]
        return lines[-1] if lines else ""


def explain(stderr: str) -> SetupFailed:
    """Turn what a failed command of uv printed into a probe's outcome."""
    failure = _classify(stderr)
    failure.git_packages = tuple(_FROM_GIT.findall(failure.reason))
    return failure


def _classify(stderr: str) -> SetupFailed:
    report = _Report.parse(stderr)
    if "no space left" in stderr.lower():
        return SetupFailed("infra", f"the disk is full: {shorten(report.reason, 300)}")

    # Once a build backend has run, its files have arrived whole.
    if report.backend is None:
        if _FAULT_OF_MACHINE_OR_INDEX.search(report.own):
            code = Reason.BAD_FILE if "404 Not Found" in report.own else Reason.OTHER
            return SetupFailed("infra", shorten(report.reason, 900), code=code)
        if _DAMAGED_FILE.search(report.own):
            return _damaged(report.reason)

    if "No solution found" in report.own and not _BUILD_FAILED.search(report.own):
        return _conflict(report)
    return _unbuildable(report)


def _conflict(report: _Report) -> NoSolution:
    explanation = re.sub(r"No solution found[^\n]*", "", report.reason)
    package = unavailable_package(report.own)
    return NoSolution(shorten(explanation, 1200), package, report.code, _hints(explanation))


def _hints(explanation: str) -> ConflictHints:
    """Read the whole of an explanation. uv's hints come last, so the shortened reason may have lost them."""
    text = " ".join(explanation.split())
    may_lack_wheels = _ANY_NAME.findall(text) if "wheel" in text else []
    for_other_pythons = [f"{name}=={version}" for name, version in _NEEDS_ANOTHER_PYTHON.findall(text)]
    return ConflictHints(
        needs_prereleases="pre-releases weren't enabled" in text,
        may_lack_wheels=frozenset(may_lack_wheels),
        for_other_pythons=frozenset(for_other_pythons),
    )


def _unbuildable(report: _Report) -> SetupFailed:
    reason = shorten(report.reason, 400)
    cause = report.last_error_of_build
    if cause and "build" in report.own.lower():
        reason += f": {shorten(cause, 300)}"
    return SetupFailed("unbuildable", reason, _unbuildable_package(report.own), report.code)


def _unbuildable_package(text: str) -> str | None:
    """Return the package whose build failed. uv names it as `name==version` or `name @ url`, or gives a path."""
    failed = _BUILD_FAILED.search(text)
    if not failed:
        return None
    named = re.match(r"(\w[\w.-]*)(?:==| @ )", failed[1])
    if not named:
        return None
    return canonicalize_name(named[1])


def _damaged(detail: str) -> SetupFailed:
    return SetupFailed("infra", f"a file on the index is damaged: {shorten(detail, 600)}", code=Reason.BAD_FILE)


def damaged_file(stderr: str) -> SetupFailed | None:
    """Return a failure if uv's warnings show that it passed over a release whose file is no wheel at all."""
    for warning in re.findall(r"\bWARN (.*)", stderr):
        if _DAMAGED_FILE.search(warning):
            return _damaged(warning)
    return None


def without_upload_times(stderr: str) -> set[str]:
    """Return the packages that uv's date ruled out only because their index gives no upload times."""
    hints = re.findall(r"`([\w.-]+)` was filtered by `exclude-newer`(.*)", stderr)
    return {name for name, rest in hints if "published at" not in rest}


def busy_url(stderr: str) -> str | None:
    """Return the URL at which an index said that it is too busy. It may have said how long to wait."""
    # Such as: HTTP status client error (429 Too Many Requests) for url (https://...)
    found = re.search(r"\((?:429|503) [^)]*\) for url \((\S+)\)", stderr)
    return found[1] if found else None


def distrusts_certificate(stderr: str) -> bool:
    """Return whether uv refused an index's certificate."""
    return "invalid peer certificate" in stderr


def is_pinned_by_another(reason: str, package: str) -> bool:
    """Return whether a conflict says that some package allows only certain versions of this one."""
    extras_or_marker = r"\[\S*\]|\{[^}]*\}"
    pattern = rf"depends? on {re.escape(package)}({extras_or_marker})?[<>=!~]"
    return bool(re.search(pattern, reason))


def missing_package(reason: str) -> str | None:
    """Return the package that no index has at all, if that is the reason for a conflict."""
    found = _NOT_ON_ANY_INDEX.search(reason)
    return found[1] if found else None


def unavailable_package(reason: str) -> str | None:
    """Return the package of which no usable release was found. Two that merely disagree give None."""
    for pattern in _NO_USABLE_RELEASE:
        if found := pattern.search(reason):
            return found[1]
    return None
