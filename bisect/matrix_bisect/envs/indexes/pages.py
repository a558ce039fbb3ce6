"""Reads an index's page for a package: PEP 503's HTML, or PEP 691's JSON."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from html.parser import HTMLParser
from urllib.parse import unquote, urljoin, urlsplit

from packaging.utils import canonicalize_name

from matrix_bisect.support.text import shorten

_DISTRIBUTION = re.compile(r"-\d.*\.(whl|zip|egg|exe|msi|rpm|tgz|tar(\.\w+)?)$")
# How servers head a listing, or say that there is none, with the status 200.
_EMPTY_LISTING = re.compile(r"(?i)links for|index of|directory listing|simple index|not found")


@dataclass(frozen=True)
class File:
    name: str
    url: str
    requires_python: str = ""
    yanked: bool = False
    uploaded: str | None = None


class _Page(HTMLParser):
    def __init__(self, url: str) -> None:
        super().__init__()
        self.url = url
        self.files: list[File] = []
        self.words: list[str] = []
        self.states_its_format = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        found = dict(attrs)
        if tag == "meta" and found.get("name") in ("pypi:repository-version", "api-version"):
            self.states_its_format = True
        if not (href := found.get("href")):
            return
        url = urljoin(self.url, href)
        if tag == "base":
            self.url = url
        elif tag == "a":
            name = unquote(urlsplit(url).path.rstrip("/").rpartition("/")[2])
            python = found.get("data-requires-python") or ""
            self.files.append(File(name, url, python, "data-yanked" in found, found.get("data-upload-time")))

    def handle_data(self, data: str) -> None:
        self.words += data.split()

    def is_listing(self, package: str) -> bool:
        """Return whether this is an index's page, and not a notice of maintenance or a form to log in."""
        if self.states_its_format or any(_DISTRIBUTION.search(file.name) for file in self.files):
            return True
        if _EMPTY_LISTING.search(" ".join(self.words)):
            return True
        # A bare listing shows nothing but names: the package's, or those that it links to.
        names = {package, *(canonicalize_name(file.name) for file in self.files)}
        return all(canonicalize_name(word.rstrip("/")) in names for word in self.words)


def parse_page(text: str, url: str, package: str = "") -> list[File]:
    """Return the files that a page lists. Raise ValueError if it is no index page."""
    if not text.lstrip().startswith("{"):
        page = _Page(url)
        page.feed(text)
        page.close()
        if not page.is_listing(package):
            raise ValueError(f"it says {shorten(' '.join(page.words), 100)!r}")
        return page.files
    return [
        File(
            name=str(file["filename"]),
            url=urljoin(url, file["url"]),
            requires_python=str(file.get("requires-python") or ""),
            yanked=bool(file.get("yanked")),
            uploaded=file.get("upload-time"),
        )
        for file in json.loads(text)["files"]
    ]
