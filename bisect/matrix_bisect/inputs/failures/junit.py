"""Reads JUnit XML as a stream, so that a file that was cut short still gives what it has."""

from __future__ import annotations

import re
from collections.abc import Iterable

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import DefusedXMLParser, ParseError

from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.text import printable

from .mentions import Mentions

MAX_DEPTH = 100


class _Cases:
    def __init__(self, mentions: Mentions, where: str) -> None:
        self.mentions, self.where = mentions, where
        self.depth = self.seen = 0
        self.name: str | None = None
        self.order: list[str] = []
        self.failed = False

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise UsageError(f"{self.where}: elements are nested more than {MAX_DEPTH} deep")
        tag = tag.rpartition("}")[2]
        if tag == "testcase":
            self.seen += 1
            name = attributes.get("name", "")
            scope = "" if ".py::" in name.partition("[")[0] else attributes.get("classname", "").replace(" ", "_")
            self.name = "::".join(filter(None, [scope, name]))
            if not self.name:
                self.mentions.unnamed += 1  # pytest was interrupted while this one ran
            elif len(self.order) < 100_000:
                self.order.append(self.name)
        elif tag in ("failure", "error") and self.name:
            self.failed = True
            self.mentions.add(self.name)

    def end(self, tag: str) -> None:
        self.depth -= 1
        if tag.endswith("testcase"):
            self.name = None

    def close(self) -> None:
        pass


def is_junit(head: str) -> bool:
    return bool(re.match(r"(?s)\s*(<\?xml|<!DOCTYPE test|(<!--.*?-->\s*)*<(\w+:)?testsuites?\b)", head)) or bool(
        re.search(r"^[^\n]{0,200}\n\s*(<\?xml|<testsuites?\b)", head)
    )


def read_junit(chunks: Iterable[str], mentions: Mentions, where: str) -> None:
    cases = _Cases(mentions, where)
    parser = DefusedXMLParser(target=cases)
    try:
        for number, chunk in enumerate(chunks):
            if number == 0:  # already decoded, so what the declaration says no longer holds
                chunk = re.sub(r"^<\?xml.*?\?>", "", chunk[max(0, chunk.find("<")) :])
            parser.feed(printable(chunk))
        parser.close()
    except DefusedXmlException:
        raise UsageError(f"{where} defines XML entities, which JUnit files never need") from None
    except ParseError as error:
        if not cases.seen:
            raise UsageError(f"{where} is not valid XML: {error}") from None
        mentions.notes.append(f"{where} is cut short or damaged ({error}); it was read up to there")
    # The file does not say which worker ran what. Replaying it all in one process still finds most causes.
    if cases.failed:
        mentions.keep_order(cases.order)
