"""What is kept of a failure, so that it can be shown and compared with another."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Signature:
    """A failure with the noise taken out."""

    kind: str
    text: str
    test: str | None = None
    cause: str = ""  # the exception, the signal or the exit status
    message: str = ""
    place: str = ""  # `file:function` of the innermost frame outside the standard library
    statement: str = ""  # the source line there
    entry: str = ""  # the innermost source line in the user's own files
    context: tuple[str, ...] = ()  # the other lines of the error
    rivals: tuple[str, ...] = ()  # statements like it, near it in the source
