"""What is kept of a failure, so that it can be shown and compared with another."""

from __future__ import annotations

from dataclasses import dataclass

from .test_id import TestId


@dataclass(frozen=True)
class Step:
    """A statement on the way to a failed check, described so that a shifted line or a new layout changes nothing."""

    function: str
    statement: str  # whole, on one line and in a standard layout
    position: int  # among the statements of the function
    body: str  # a digest of all those statements; empty where the source could not be read
    previous: str = ""  # a digest of the statement before it
    neighbours: str = ""  # digests of the other statements near it, with spaces between them


@dataclass(frozen=True)
class Signature:
    """
    A failure, in its real words. Addresses, durations and other noise are masked only while two are compared.

    A signature that an older version stored has masked words, and has none of the last three fields.
    """

    kind: str
    text: str
    test: TestId | None = None
    cause: str = ""  # the exception, the signal or the exit status
    message: str = ""
    place: str = ""  # `file:function` of the innermost frame outside the standard library
    statement: str = ""  # the source line there
    entry: str = ""  # the outermost source line in the user's own files
    context: tuple[str, ...] = ()  # the other lines of the error
    rivals: tuple[str, ...] = ()  # statements like it, near it in the source
    codes: tuple[str, ...] = ()  # the error codes that it gives
    steps: tuple[Step, ...] = ()  # where a check failed: the statements that led to it, outermost first
    varying: tuple[str, ...] = ()  # the parts of the message that were seen to differ from run to run
