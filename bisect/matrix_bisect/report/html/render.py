"""Fills in the templates: as one page that holds its logs, or as a site that links to them."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Mapping, Sequence
from functools import cache, partial
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from matrix_bisect.model.results import ALARMS, MatrixResult, Result, RunResult, SweepResult, TriageResult
from matrix_bisect.report.document import Code, spans
from matrix_bisect.report.evidence import evidence
from matrix_bisect.report.names import short_commits, value_text
from matrix_bisect.report.numbers import other_shifts, step_fact
from matrix_bisect.store.history import Night
from matrix_bisect.support.files import lock, write_atomically
from matrix_bisect.support.readings import format_reading
from matrix_bisect.support.text import printable, shorten
from matrix_bisect.support.units import count, format_duration

from . import grid, outline, strip, words
from .drafts import read_draft, search_draft, triage_draft
from .entries import cell_entries, statuses_of
from .figures import figures
from .logs import CopiedLogs, EmbeddedLogs, Log
from .lookup import lookup
from .marks import traceback_pieces

_TEMPLATES = {
    SweepResult: "sweep.html",
    MatrixResult: "matrix.html",
    RunResult: "run.html",
    TriageResult: "triage.html",
}
_PLAIN_TEMPLATE = "table.html"
_SCRIPTS = ("filter.js", "links.js", "copy.js", "keys.js")  # they become one script, in this order


def page(result: Result) -> str:
    """Return one page that needs no other file. It holds the ends of the logs that matter."""
    return _render(result, EmbeddedLogs(), nights={}, out=None)


def write_site(out: Path, result: Result, nights: Mapping[str, Sequence[Night]]) -> None:
    """Write `out/index.html` and the logs that it links to. Each cell's `nights` come newest first."""
    logs = CopiedLogs(out / "logs")
    # Without the lock, one of two overlapping sweeps could prune the logs of the other's page.
    with lock(out / ".site.lock"):
        index = _render(result, logs, nights, out)
        logs.write(_render_log)
        write_atomically(out / "index.html", index)
        logs.prune()


def _render(
    result: Result, logs: EmbeddedLogs | CopiedLogs, nights: Mapping[str, Sequence[Night]], out: Path | None
) -> str:
    template = _jinja().get_template(_TEMPLATES.get(type(result), _PLAIN_TEMPLATE))
    return template.render(result=result, logs=logs, nights=nights, draft_of=partial(read_draft, out))


def _render_log(log: Log) -> str:
    return _jinja().get_template("log.html").render(log=log)


@cache
def _jinja() -> Environment:
    """Return the templates, with every name that they may use."""
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        finalize=_as_text,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        counted=count,
        duration=format_duration,
        shorten=shorten,
        value_text=value_text,
        moment=words.moment,
        brief=words.brief,
        percent=words.percent,
        short_commits=short_commits,
        spans=spans,
        thousands=words.thousands,
    )
    environment.tests.update(web_address=words.is_web_address, code=lambda span: isinstance(span, Code))
    style = _asset("page.css")
    script = Markup("\n").join(map(_asset, _SCRIPTS))
    log_style = _asset("log.css")
    environment.globals.update(
        style=style,
        script=script,
        policy=_security_policy(style, script),
        log_style=log_style,
        log_policy=_security_policy(log_style),
        ALARMS=ALARMS,
        cell_entries=cell_entries,
        statuses_of=statuses_of,
        lookup=lookup,
        search_draft=search_draft,
        triage_draft=triage_draft,
        figures=figures,
        evidence=evidence,
        other_shifts=other_shifts,
        step_fact=step_fact,
        traceback_pieces=traceback_pieces,
        format_reading=format_reading,
        grid=grid,
        outline=outline,
        strip=strip,
        words=words,
    )
    return environment


def _as_text(value: object) -> object:
    """Make a value printable. Jinja does this to all that a template prints, so that no template can forget it."""
    if isinstance(value, Markup):
        return value
    if value is None:
        return ""
    return printable(str(value))


def _asset(name: str) -> Markup:
    return Markup(files(__package__).joinpath(name).read_text(encoding="utf-8"))


def _security_policy(style: str, script: str = "") -> str:
    """Allow only our own style and script, so that the browser would refuse markup that slipped past the escaping."""
    rules = [
        "default-src 'none'",
        f"style-src {_by_hash(style)}",
        "img-src data:",
        "base-uri 'none'",
        "form-action 'none'",
    ]
    if script:
        rules.append(f"script-src {_by_hash(script)}")
    return "; ".join(rules)


def _by_hash(source: str) -> str:
    digest = hashlib.sha256(source.encode()).digest()
    return f"'sha256-{base64.b64encode(digest).decode()}'"
