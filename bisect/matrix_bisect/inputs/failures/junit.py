"""Reads JUnit XML as a stream, so that a file that was cut short still gives what it has."""

from __future__ import annotations

import re
from typing import IO

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import DefusedXMLParser, ParseError

from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.text import printable

from .mentions import LONGEST_ORDER, Mentions

MAX_DEPTH = 100
_CHUNK_SIZE = 1 << 16
_XML_START = re.compile(r"\s*(<\?xml|<!DOCTYPE test|(<!--.*?-->\s*)*<(\w+:)?testsuites?\b)", re.DOTALL)
_XML_BELOW_A_TITLE = re.compile(r"[^\n]{0,200}\n\s*(<\?xml|<testsuites?\b)")
_DECLARATION = re.compile(r"^<\?xml.*?\?>")


class JUnitFormat:
    """The XML reports of pytest and of most other test runners."""

    def accepts(self, head: str) -> bool:
        """Return whether a text starts as XML does, perhaps below one line of title."""
        return bool(_XML_START.match(head) or _XML_BELOW_A_TITLE.match(head))

    def read(self, text: IO[str], mentions: Mentions, where: str) -> None:
        """Add each test case that has a failure or an error."""
        cases = _CaseCollector(mentions, where)
        parser = DefusedXMLParser(target=cases)
        try:
            parser.feed(printable(_without_preamble(text.read(_CHUNK_SIZE))))
            while chunk := text.read(_CHUNK_SIZE):
                parser.feed(printable(chunk))
            parser.close()
        except DefusedXmlException:
            raise UsageError(f"{where} defines XML entities, which JUnit files never need") from None
        except ParseError as error:
            if not cases.any_seen:
                raise UsageError(f"{where} is not valid XML: {error}") from None
            mentions.notes.append(f"{where} is cut short or damaged ({error}); it was read up to there")
        # The file does not say which worker ran what. Replaying it all in one process still finds most causes.
        if cases.any_failed:
            mentions.keep_order(cases.order)


def _without_preamble(chunk: str) -> str:
    """Drop a title, and the declaration: the text is already decoded, so the encoding named there no longer holds."""
    first_tag = max(0, chunk.find("<"))
    return _DECLARATION.sub("", chunk[first_tag:])


class _CaseCollector:
    """The XML parser calls its methods as it meets tags."""

    def __init__(self, mentions: Mentions, where: str) -> None:
        self.order: list[str] = []
        self.any_seen = False
        self.any_failed = False
        self._mentions = mentions
        self._where = where
        self._depth = 0
        self._open_case = ""

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        """Take an opening tag."""
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise UsageError(f"{self._where}: elements are nested more than {MAX_DEPTH} deep")
        tag = tag.rpartition("}")[2]  # without its namespace
        if tag == "testcase":
            self._start_case(_name_of_case(attributes))
        elif tag in ("failure", "error") and self._open_case:
            self.any_failed = True
            self._mentions.add(self._open_case)

    def _start_case(self, name: str) -> None:
        self.any_seen = True
        self._open_case = name
        if not name:
            self._mentions.unnamed += 1  # pytest was interrupted while this one ran
        elif len(self.order) < LONGEST_ORDER:
            self.order.append(name)

    def end(self, tag: str) -> None:
        """Take a closing tag."""
        self._depth -= 1
        if tag.endswith("testcase"):
            self._open_case = ""

    def close(self) -> None:
        """Take the end of the document, which needs nothing done."""


def _name_of_case(attributes: dict[str, str]) -> str:
    name = attributes.get("name", "")
    scope = attributes.get("classname", "").replace(" ", "_")
    is_whole_id = ".py::" in name.partition("[")[0]
    if is_whole_id or not scope:
        return name
    if not name:
        return scope
    return f"{scope}::{name}"
