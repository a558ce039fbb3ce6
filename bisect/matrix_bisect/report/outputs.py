"""Writes a result wherever the options ask for it."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable
from pathlib import Path

from matrix_bisect.config.options import Options
from matrix_bisect.model.results import Result, RunResult, TriageResult
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.files import write_atomically
from matrix_bisect.support.serial import to_data
from matrix_bisect.support.streams import write_or_drop

from . import bug_report
from .bug_report.search import search_report
from .bug_report.triage import triage_report
from .junit import junit
from .layout import blocks
from .markdown import markdown

_STDOUT = "-"
_LONGEST_INDENTED_JSON = 1 << 20
_LONGEST_STEP_SUMMARY = 900_000  # GitHub drops a summary of more than 1 MiB


def _json(result: Result) -> str:
    """Indent it only while a person might read it, because Python is five times slower at that."""
    data = to_data(result)
    text = json.dumps(data)
    if len(text) <= _LONGEST_INDENTED_JSON:
        text = json.dumps(data, indent=1)
    return text + "\n"


def _markdown(result: Result) -> str:
    """A search and a triage give a bug report. Any other result reads as it does on a terminal."""
    if isinstance(result, RunResult) and result.status != "waiting":
        return bug_report.write(search_report(result))
    if isinstance(result, TriageResult) and not result.listed:
        return bug_report.write(triage_report(result))
    return markdown(blocks(result))


def _html(result: Result) -> str:
    from .html import page  # Jinja is slow to import

    return page(result)


# Each has an option of the same name, which says where it goes.
FORMATS: dict[str, Callable[[Result], str | bytes]] = {
    "json": _json,
    "markdown": _markdown,
    "junit": junit,
    "html": _html,
}


def check_outputs(options: Options) -> None:
    """Raise UsageError if an output cannot be written. Call it first, so that hours of work do not end in a typo."""
    targets = {name: getattr(options, name) for name in (*FORMATS, "out", "bundle", "repro")}
    if list(targets.values()).count(_STDOUT) > 1:
        raise UsageError("only one output can go to stdout")
    for option, target in targets.items():
        if target and target != _STDOUT:
            _check_target(option, target)


def _check_target(option: str, target: str) -> None:
    path = Path(target)
    nearest = _nearest_that_exists(path)
    if option in ("out", "repro") or nearest != path:
        is_in_the_way = not nearest.is_dir()
    elif option == "bundle":  # it may name the file, or a folder to put it in
        is_in_the_way = False
    else:
        is_in_the_way = nearest.is_dir()
    if is_in_the_way or not os.access(nearest, os.W_OK):
        raise UsageError(f"--{option} {target} cannot be written: {nearest} is in the way, or is read-only")


def _nearest_that_exists(path: Path) -> Path:
    while not os.path.exists(path) and path != path.parent:
        path = path.parent
    return path


def uses_stdout(options: Options) -> bool:
    """Return whether a document goes to stdout, so that nothing else may."""
    return any(getattr(options, name) == _STDOUT for name in FORMATS)


def write_outputs(result: Result, options: Options) -> None:
    """Write the result in each format that the options ask for."""
    for name, render in FORMATS.items():
        target = getattr(options, name)
        if not target:
            continue
        content = render(result)
        if target != _STDOUT:
            write_atomically(Path(target), content)
        elif isinstance(content, bytes):
            write_or_drop(sys.stdout, content.decode())
        else:
            write_or_drop(sys.stdout, content)


def append_step_summary(result: Result) -> None:
    """In GitHub Actions, add the result to the page of the job. Anywhere else, do nothing."""
    file = os.environ.get("GITHUB_STEP_SUMMARY")
    if file:
        with open(file, "a", encoding="utf-8") as summary:
            summary.write(_markdown(result)[:_LONGEST_STEP_SUMMARY])
