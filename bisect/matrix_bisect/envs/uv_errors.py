"""Reads what uv prints, and tells a fault of the packages from a fault of the machine or an index."""

from __future__ import annotations

import re

from packaging.utils import canonicalize_name

from matrix_bisect.model.reason import Reason
from matrix_bisect.support.text import shorten

from .errors import SetupFailed

_MACHINE = re.compile(
    r"(?i)no space left|disk quota|os error (5|12|24|28|30|122)\b|failed to fetch|error sending request|"
    r"network timeout|operation timed out|HTTP status (client|server) error|could not be queried|"
    r"request failed after|failed to read `--find-links`|invalid peer certificate|network (was|is) disabled|"
    r"returned a 40[13]|received some unexpected|failed to clone|failed to acquire lock|"
    r"error decoding response body|error reading a body|end of file before message length|connection reset|"
    r"connection closed|unexpected (eof|end of file)|could not be fetched from the network|missing credentials|"
    r"unsupported `content-type`|missing `content-type`|content-length mismatch|size mismatch"
)
_CORRUPT = re.compile(
    r"(?i)hash mismatch|failed to (extract|unzip)|\szip\s|gzip header|bad crc|central directory|"
    r"metadata field name not found"
)
_BUILD_FAILED = re.compile(r"Failed to (?:download and )?build `([^`]*)`")


def without_upload_times(stderr: str) -> set[str]:
    """Return the packages that uv's date ruled out only because their index gives no upload times."""
    hints = re.findall(r"`([\w.-]+)` was filtered by `exclude-newer`(.*)", stderr)
    return {name for name, rest in hints if "published at" not in rest}


def busy_url(stderr: str) -> str | None:
    """Return the URL at which an index said that it is too busy. It may have said how long to wait."""
    found = re.search(r"\((?:429|503) [^)]*\) for url \((\S+)\)", stderr)
    return found[1] if found else None


def distrusts_certificate(stderr: str) -> bool:
    return "invalid peer certificate" in stderr


def damaged_file(stderr: str) -> SetupFailed | None:
    """Return a failure if uv's warnings show that it passed over a release whose file is no wheel at all."""
    warnings = re.findall(r"(?m)\bWARN (.*)", stderr)
    damaged = next(filter(_CORRUPT.search, warnings), None)
    return (
        SetupFailed("infra", f"a file on the index is damaged: {shorten(damaged, 600)}", code=Reason.BAD_FILE)
        if damaged
        else None
    )


def needs_another_python(reason: str, package: str, version: str) -> bool:
    """Return whether a conflict says that this very release does not support the Python."""
    return bool(
        re.search(
            rf"(?<![\w.-]){re.escape(package)}(\[\S*\])?=={re.escape(version)} (depends on|requires) Python", reason
        )
    )


def is_pinned_by_another(reason: str, package: str) -> bool:
    """Return whether a conflict says that some package allows only certain versions of this one."""
    return bool(re.search(rf"depends? on {re.escape(package)}(\[\S*\]|\{{[^}}]*\}})?[<>=!~]", reason))


def missing_package(reason: str) -> str | None:
    """The package that no index has at all, if that is the reason for a conflict."""
    found = re.search(r"([\w.-]+)\S* was not found in the (package registry|provided package locations)", reason)
    return found[1] if found else None


def unavailable_package(reason: str) -> str | None:
    """Return the package of which no usable release was found. Two that merely disagree give None."""
    patterns = (
        r"there (?:is|are) no versions? of ([\w.-]+)",
        r"only (?:the following versions of )?([\w.-]+)\S* (?:is|are) available",
        r"Because ([\w.-]+)\S* (?:has no (?:usable )?(?:wheels|source distribution)|was yanked|requires Python)",
        r"does not satisfy Python\S* and ([\w.-]+)\S* depends on Python",
    )
    found = next(filter(None, (re.search(pattern, reason) for pattern in patterns)), None)
    return found[1] if found else missing_package(reason)


def _unbuildable_package(reason: str) -> str | None:
    """Return the package whose build failed. uv names it as `name==version` or `name @ url`, or gives a path."""
    failed = _BUILD_FAILED.search(reason)
    found = failed and re.match(r"(\w[\w.-]*)(?:==| @ )", failed[1])
    return canonicalize_name(found[1]) if found else None


def explain(stderr: str) -> SetupFailed:
    """Turn what a failed command of uv printed into a probe's outcome."""
    start = re.search(r"(?m)^\s*(error:|\u00d7)", stderr)
    text = stderr[start.start() :] if start else stderr
    own, *backend = re.split(r"\[std(?:out|err)\]", text)
    reason = re.sub(
        r"(?m)^\s*(error|cause|Caused by): |[\u00d7│├╰─▶]", "", own.strip().replace("\n  cause", ":\n  cause")
    )
    reason = re.sub(r"matrix-bisect-point(==0)? depends on|your project depends on", "you require", reason)
    if re.search("(?i)no space left", stderr):
        return SetupFailed("infra", f"the disk is full: {shorten(reason, 300)}")
    if _MACHINE.search(own) and not backend:
        code = Reason.BAD_FILE if "404 Not Found" in own else Reason.OTHER
        return SetupFailed("infra", shorten(reason, 900), code=code)
    if _CORRUPT.search(own) and not backend:
        return SetupFailed("infra", f"a file on the index is damaged: {shorten(reason, 600)}", code=Reason.BAD_FILE)
    code = Reason.TOOLS_REFUSED if "Failed to resolve requirements from" in own else Reason.OTHER
    if "No solution found" in own and not _BUILD_FAILED.search(own):
        conflict = shorten(re.sub(r"No solution found[^\n]*", "", reason), 1200)
        return SetupFailed("conflict", conflict, unavailable_package(own), code)
    printed = (backend[-1].partition("hint:")[0] if backend else stderr[: start.start() if start else 0]).splitlines()
    errors = [line for line in printed if re.search(r"(?i)error", line)] or [line for line in printed if line.strip()]
    cause = f": {shorten(errors[-1], 300)}" if errors and re.search("(?i)build", own) else ""
    return SetupFailed("unbuildable", shorten(reason, 400) + cause, _unbuildable_package(own), code)
