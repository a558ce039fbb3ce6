"""Fills in the templates: as one page that holds its logs, or as a site that links to them."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Mapping, Sequence
from functools import cache, partial
from importlib.resources import files
from pathlib import Path
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from matrix_bisect.model.results import ALARMS, MatrixResult, Result, RunResult, SweepResult, TriageResult
from matrix_bisect.report.names import value_text
from matrix_bisect.report.plot import plots
from matrix_bisect.store.history import Night
from matrix_bisect.support.files import lock, relative_to, write_atomically
from matrix_bisect.support.readings import format_reading
from matrix_bisect.support.text import printable, shorten
from matrix_bisect.support.units import count, format_duration

from . import chart, grid, outline, strip, words
from .logs import CopiedLogs, EmbeddedLogs

_TEMPLATES = {
    SweepResult: "sweep.html",
    MatrixResult: "matrix.html",
    RunResult: "run.html",
    TriageResult: "triage.html",
}
_PLAIN_TEMPLATE = "table.html"


def page(result: Result) -> str:
    """Return one page that needs no other file. It holds the ends of the logs that matter."""
    return _render(result, EmbeddedLogs(), nights={}, out=None)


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
    template = _jinja().get_template(_TEMPLATES.get(type(result), _PLAIN_TEMPLATE))
    return template.render(result=result, logs=logs, nights=nights, draft_link=partial(_draft_link, out))


def _draft_link(out: Path | None, draft: str) -> str | None:
    """Return the address of a draft, if it lies inside the site."""
    if out is None:
        return None
    inside = relative_to(Path(draft), out.resolve())
    if not inside:
        return None
    return quote(inside, errors="surrogateescape")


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
        ending=words.ending,
        thousands=words.thousands,
    )
    environment.tests.update(web_address=words.is_web_address)
    style = _asset("page.css")
    script = _asset("page.js")
    environment.globals.update(
        style=style,
        script=script,
        policy=_security_policy(style, script),
        ALARMS=ALARMS,
        chart=chart,
        plots=plots,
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


def _security_policy(style: str, script: str) -> str:
    """Allow only our own style and script, so that the browser would refuse markup that slipped past the escaping."""
    rules = [
        "default-src 'none'",
        f"style-src {_by_hash(style)}",
        f"script-src {_by_hash(script)}",
        "img-src data:",
        "base-uri 'none'",
        "form-action 'none'",
    ]
    return "; ".join(rules)


def _by_hash(source: str) -> str:
    digest = hashlib.sha256(source.encode()).digest()
    return f"'sha256-{base64.b64encode(digest).decode()}'"
