"""Writes a result wherever the options ask for it."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from matrix_bisect.config.options import Options
from matrix_bisect.model.results import ALARMS, MatrixResult, Result, RunResult, SweepResult, TableResult, TriageResult
from matrix_bisect.store.history import History, Night
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.files import make_own_folder, write_atomically
from matrix_bisect.support.serial import to_data
from matrix_bisect.support.streams import write_or_drop
from matrix_bisect.support.text import printable

from .document import Block, Bullets, Heading, InFull, Paragraph, Status, Table
from .junit import junit
from .markdown import markdown
from .matrix import matrix_blocks
from .run import run_blocks
from .sweep import draft_blocks, draft_title, sweep_blocks
from .triage import triage_blocks

_NIGHTS_SHOWN = 60
_SUMMARY_LIMIT = 900_000


def blocks(result: Result) -> Iterator[Block]:
    if isinstance(result, RunResult):
        yield from run_blocks(result)
    elif isinstance(result, MatrixResult):
        yield from matrix_blocks(result)
    elif isinstance(result, TriageResult):
        yield from triage_blocks(result)
    elif isinstance(result, SweepResult):
        yield from sweep_blocks(result)
    elif isinstance(result, TableResult):
        yield Heading(result.title, 1)
        rows = [[Status(v) if key in ("status", "outcome") else v for key, v in row.items()] for row in result.rows]
        yield Table(list(result.rows[0]), rows) if rows else Paragraph("Nothing yet.")
    if result.notes:
        yield Heading("Notes")
        yield Bullets(result.notes)
    if result.interrupted or result.error:
        yield Heading(
            "Interrupted" if result.interrupted else f"Stopped by a fault of the machine or an index: {result.error}"
        )
    yield InFull([Paragraph(f"Run {result.id}, by matrix-bisect.")])


def _json(result: Result) -> str:
    """Indented while a person might read it. Python is five times slower at that."""
    text = json.dumps(data := to_data(result))
    return (text if len(text) > 1 << 20 else json.dumps(data, indent=1)) + "\n"


def _page(result: Result) -> str:
    from .html import page

    return page(result)


_FORMATS: dict[str, Callable[[Result], str | bytes]] = {
    "json": _json,
    "markdown": lambda result: markdown(blocks(result)),
    "junit": junit,
    "html": _page,
}


def check_outputs(options: Options) -> None:
    """Before the work, so that hours of it do not end in a typo."""
    targets = {name: getattr(options, name) for name in (*_FORMATS, "out", "bundle")}
    if list(targets.values()).count("-") > 1:
        raise UsageError("only one output can go to stdout")
    for name, target in targets.items():
        if target and target != "-":
            nearest = next(filter(os.path.exists, (Path(target), *Path(target).parents)))
            right_kind = (
                nearest.is_dir()
                if name == "out" or nearest != Path(target)
                else name == "bundle" or not nearest.is_dir()
            )
            if not right_kind or not os.access(nearest, os.W_OK):
                raise UsageError(f"--{name} {target} cannot be written: {nearest} is in the way, or is read-only")


def uses_stdout(options: Options) -> bool:
    return any(getattr(options, name) == "-" for name in _FORMATS)


def write_outputs(result: Result, options: Options) -> None:
    for name, render in _FORMATS.items():
        if (target := getattr(options, name)) == "-":
            content = render(result)
            write_or_drop(sys.stdout, content if isinstance(content, str) else content.decode())
        elif target:
            write_atomically(Path(target), render(result))


def write_report(out: Path, result: Result, history: History) -> Result:
    """Drafts, the site, JUnit and a summary. Returns the result with the paths of its drafts."""
    from .html import write_site

    if not out.exists() or not any(out.iterdir()):
        make_own_folder(out)
    nights: dict[str, list[Night]] = {}
    if isinstance(result, SweepResult):
        result = _with_drafts(out / "drafts", result)
        nights = {cell.id: history.nights(result.matrix, cell.id, limit=_NIGHTS_SHOWN) for cell in result.cells}
    write_site(out, result, nights)
    for file, name in (("junit.xml", "junit"), ("summary.md", "markdown"), ("result.json", "json")):
        write_atomically(out / file, _FORMATS[name](result))
    return result


def _with_drafts(folder: Path, result: SweepResult) -> SweepResult:
    """Those of earlier nights go, so that what is in the folder can all be filed. `bisect report ID` restores them."""
    folder.mkdir(exist_ok=True)
    for earlier in folder.glob("mb-" + "[0-9a-f]" * 12 + ".*"):
        earlier.unlink()
    findings = []
    for finding in result.findings:
        if finding.state in ALARMS and not result.interrupted:
            finding = replace(finding, draft=str(folder / f"{finding.fingerprint}.md"))
            write_atomically(folder / f"{finding.fingerprint}.md", markdown(draft_blocks(finding, result)))
            write_atomically(folder / f"{finding.fingerprint}.title", printable(draft_title(finding)) + "\n")
        findings.append(finding)
    return replace(result, findings=tuple(findings))


def append_step_summary(result: Result) -> None:
    if file := os.environ.get("GITHUB_STEP_SUMMARY"):
        with open(file, "a", encoding="utf-8") as summary:
            summary.write(markdown(blocks(result))[:_SUMMARY_LIMIT])
