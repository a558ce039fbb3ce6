"""Fills in the templates: as one page that holds its logs, or as a site that links to them."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files
from pathlib import Path
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from matrix_bisect.model.results import (
    ALARMS,
    CELL_FAILURES,
    MatrixResult,
    Result,
    RunResult,
    SweepResult,
    TriageResult,
)
from matrix_bisect.store.history import Night
from matrix_bisect.support.files import lock, relative_to, write_atomically
from matrix_bisect.support.text import printable, shorten
from matrix_bisect.support.units import count, format_duration

from . import chart, grid, outline, strip, words
from .logs import CopiedLogs, EmbeddedLogs

_TEMPLATES = {SweepResult: "sweep", MatrixResult: "matrix", RunResult: "run", TriageResult: "triage"}


def page(result: Result) -> str:
    """One self-contained page, with the ends of the logs that matter."""
    return _render(result, EmbeddedLogs(), {}, None)


def write_site(out: Path, result: Result, nights: Mapping[str, Sequence[Night]]) -> None:
    """Write `out/index.html` and the logs that it links to. Each cell's `nights` come newest first."""
    logs = CopiedLogs(out / "logs")
    # Without the lock, one of two overlapping sweeps could prune the logs of the other's page.
    with lock(out / ".site.lock"):
        write_atomically(out / "index.html", _render(result, logs, nights, out))
        logs.prune()


def _render(
    result: Result, logs: EmbeddedLogs | CopiedLogs, nights: Mapping[str, Sequence[Night]], out: Path | None
) -> str:
    def draft_link(draft: str) -> str | None:
        inside = out and relative_to(Path(draft), out.resolve())
        return quote(inside, errors="surrogateescape") if inside else None

    template = _environment().get_template(f"{_TEMPLATES.get(type(result), 'table')}.html")
    return template.render(result=result, logs=logs, nights=nights, draft_link=draft_link)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        finalize=_as_text,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    style, script = _asset("page.css"), _asset("page.js")
    environment.filters.update(
        counted=count,
        duration=format_duration,
        shorten=shorten,
        moment=words.moment,
        brief=words.brief,
        percent=words.percent,
        ending=words.ending,
    )
    environment.tests.update(web_address=words.is_web_address)
    environment.globals.update(
        style=style,
        script=script,
        policy=f"default-src 'none'; style-src {_allow(style)}; script-src {_allow(script)}; "
        "img-src data:; base-uri 'none'; form-action 'none'",
        ALARMS=ALARMS,
        CELL_FAILURES=CELL_FAILURES,
        chart=chart,
        grid=grid,
        outline=outline,
        strip=strip,
        words=words,
    )
    return environment


def _as_text(value: object) -> object:
    """Applied to everything that a template prints, so that no template can forget it."""
    if isinstance(value, Markup):
        return value
    return "" if value is None else printable(str(value))


def _asset(name: str) -> Markup:
    return Markup(files(__package__).joinpath(name).read_text(encoding="utf-8"))


def _allow(source: str) -> str:
    """By its hash, so that the browser would refuse markup that slipped past the escaping."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
