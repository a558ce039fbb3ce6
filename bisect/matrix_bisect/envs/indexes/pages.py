"""Reads an index's page for a package: PEP 503's HTML, or PEP 691's JSON."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from html.parser import HTMLParser
from urllib.parse import unquote, urljoin, urlsplit

from packaging.utils import canonicalize_name

from matrix_bisect.support.text import shorten

# The end of the name of a file with a release in it, in any format that an index has ever held.
_DISTRIBUTION = re.compile(r"-\d.*\.(whl|zip|egg|exe|msi|rpm|tgz|tar(\.\w+)?)$")
# How servers head a listing, or say that there is none, with the status 200.
_EMPTY_LISTING = re.compile(r"links for|index of|directory listing|simple index|not found", re.IGNORECASE)
# The <meta> tags by which a page says that it is an index's.
_FORMAT_TAGS = ("pypi:repository-version", "api-version")


@dataclass(frozen=True)
class File:
    """A file that a page links to."""

    name: str
    url: str
    requires_python: str = ""
    yanked: bool = False
    uploaded: str | None = None


def parse_page(text: str, url: str, package: str = "") -> list[File]:
    """Return the files that a page lists. Raise ValueError if it is no index page."""
    if text.lstrip().startswith("{"):
        return _parse_json(text, url)
    return _parse_html(text, url, package)


def _parse_json(text: str, url: str) -> list[File]:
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


def _parse_html(text: str, url: str, package: str) -> list[File]:
    page = _HtmlPage(url)
    page.feed(text)
    page.close()
    if not page.is_listing(package):
        raise ValueError(f"it says {shorten(page.text, 100)!r}")
    return page.files


class _HtmlPage(HTMLParser):
    """Collects the links and the words of a page."""

    def __init__(self, url: str) -> None:
        super().__init__()
        self.files: list[File] = []
        self._base_url = url
        self._words: list[str] = []
        self._states_its_format = False

    @property
    def text(self) -> str:
        """What a reader of the page would see."""
        return " ".join(self._words)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        """Take note of a link, a new base for links, or the page's statement of its format."""
        attributes = dict(attrs)
        if tag == "meta" and attributes.get("name") in _FORMAT_TAGS:
            self._states_its_format = True
        target = attributes.get("href")
        if not target:
            return
        url = urljoin(self._base_url, target)
        if tag == "base":
            self._base_url = url
        elif tag == "a":
            self.files.append(_linked_file(url, attributes))

    def handle_data(self, data: str) -> None:
        """Take note of the text between tags."""
        self._words += data.split()

    def is_listing(self, package: str) -> bool:
        """Return whether this is an index's page, and not a notice of maintenance or a form to log in."""
        if self._states_its_format:
            return True
        if any(_DISTRIBUTION.search(file.name) for file in self.files):
            return True
        if _EMPTY_LISTING.search(self.text):
            return True
        # A bare listing shows nothing but names: the package's, or those that it links to.
        linked = {canonicalize_name(file.name) for file in self.files}
        shown = {canonicalize_name(word.rstrip("/")) for word in self._words}
        return shown <= {package, *linked}


def _linked_file(url: str, attributes: dict[str, str | None]) -> File:
    last_segment = urlsplit(url).path.rstrip("/").rpartition("/")[2]
    return File(
        name=unquote(last_segment),
        url=url,
        requires_python=attributes.get("data-requires-python") or "",
        yanked="data-yanked" in attributes,
        uploaded=attributes.get("data-upload-time"),
    )
