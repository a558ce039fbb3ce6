"""Reads a tracker's export: `gh issue list --json ...`, or `glab issue list --output json`."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.text import read_text


@dataclass(frozen=True)
class Issue:
    number: str
    title: str
    body: str
    url: str
    open: bool


def read_issues(file: Path) -> list[Issue]:
    """Several documents in a row, as paging through an API leaves them, read as one."""
    text, entries, at = read_text(file).strip(), list[Any](), 0
    if not text:
        raise UsageError(f"{file} is empty, as when the export failed; one without issues holds []")
    try:
        while at < len(text):
            document, at = json.JSONDecoder().raw_decode(text, at)
            entries += document if isinstance(document, list) else [document]
            at = len(text) - len(text[at:].lstrip())
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f"{file} is not JSON ({error}); write it with `gh issue list --json number,title,body,url,state`"
        ) from None
    if not all(isinstance(entry, dict) and entry.keys() & {"title", "body", "description"} for entry in entries):
        raise UsageError(f"{file} is not a list of issues; each needs a title, and a body or a description")
    return [
        Issue(
            number=f"#{entry.get('number') or entry.get('iid') or '?'}",
            title=str(entry.get("title") or ""),
            body=str(entry.get("body") or entry.get("description") or "").replace("\r\n", "\n"),
            url=str(entry.get("web_url") or entry.get("html_url") or entry.get("url") or ""),
            open="closed" not in str(entry.get("state")).lower(),
        )
        for entry in entries
    ]
