"""Reads a tracker's export: `gh issue list --json ...`, or `glab api --paginate projects/:id/issues`."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matrix_bisect.config.table import as_list
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.text import read_text

GITHUB_EXPORT = "gh issue list --limit 10000 --json number,title,body,url,state"
GITLAB_EXPORT = 'glab api --paginate "projects/:id/issues?state=opened&per_page=100"'
ISSUES_ON_A_PAGE = 30  # `gh issue list` and `glab issue list` stop there, unless they are told otherwise


@dataclass(frozen=True)
class Issue:
    """One issue of a tracker."""

    number: str  # as it is shown, such as "#7"
    title: str
    body: str
    url: str
    open: bool


def read_issues(file: Path) -> list[Issue]:
    """Return the issues in an export. Raise UsageError if the file is no export."""
    text = read_text(file).strip()
    if not text:
        raise UsageError(f"{file} is empty, as when the export failed; one without issues holds []")
    try:
        entries = _parse_documents(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{file} is not JSON ({error}); write it with `{GITHUB_EXPORT}`") from None
    if not all(_is_issue(entry) for entry in entries):
        raise UsageError(f"{file} is not a list of issues; each needs a title, and a body or a description")
    return [_read_issue(entry) for entry in entries]


def _parse_documents(text: str) -> list[Any]:
    """Return the entries of several JSON documents in a row, as paging through an API leaves them."""
    entries = []
    position = 0
    while position < len(text):
        document, position = json.JSONDecoder().raw_decode(text, position)
        entries += as_list(document)
        while text[position : position + 1].isspace():
            position += 1
    return entries


def _is_issue(entry: object) -> bool:
    return isinstance(entry, dict) and any(key in entry for key in ("title", "body", "description"))


def _read_issue(entry: dict[str, Any]) -> Issue:
    number = _first_of(entry, "number", "iid") or "?"
    return Issue(
        number=f"#{number}",
        title=_first_of(entry, "title"),
        body=_first_of(entry, "body", "description").replace("\r\n", "\n"),
        url=_first_of(entry, "web_url", "html_url", "url"),
        open="closed" not in _first_of(entry, "state").lower(),
    )


def _first_of(entry: dict[str, Any], *keys: str) -> str:
    """Return the first of these fields that has a value, as each tracker has its own names for them."""
    for key in keys:
        if entry.get(key):
            return str(entry[key])
    return ""
