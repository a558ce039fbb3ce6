"""The content of a reproducer while it is put together."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from matrix_bisect.config.references import Reference
from matrix_bisect.support import secrets
from matrix_bisect.support.files import make_own_folder
from matrix_bisect.support.units import format_size

LARGEST = 25_000_000  # bytes; GitHub takes no larger attachment
HELPERS = Path(__file__).with_name("helpers")  # the scripts that a reproducer may get a copy of

# What each placeholder of a probe is in run.sh. {top} is our own, for the folder with the user's files.
_SHELL_VARIABLES = {
    "env": "env",
    "site-packages": "site_packages",
    "checkout": "checkout",
    "work": "scratch",
    "port": "BISECT_PORT",
    "top": "top",
}
_PLACEHOLDER = re.compile(r"(?<!\$)\{(" + "|".join(_SHELL_VARIABLES) + r")\}")

# Text, a file to copy, or a function that makes the bytes once they are wanted.
Content = str | Path | Callable[[], bytes]


class CannotReproduce(Exception):
    """No reproducer can be written. The message says why."""


@dataclass(frozen=True)
class Step:
    """One side's share of a part of run.sh."""

    lines: Sequence[str] = ()
    plain: Sequence[str] = ()  # the same as a person would type it, for the report


@dataclass
class Folder:
    """The files of a reproducer, and what it needs from whoever runs it."""

    files: dict[str, Content] = field(default_factory=dict)
    needs: list[str] = field(default_factory=list)  # beyond Python and pip, such as "git"
    given: dict[str, str] = field(default_factory=dict)  # variables for our own check; they are never written down
    local_images: dict[str, Reference] = field(default_factory=dict)  # those of `given` that name an OCI folder
    holds_source: bool = False  # it has a copy of a whole project

    def need(self, what: str) -> None:
        """Note something that the reader's machine must have."""
        if what not in self.needs:
            self.needs.append(what)

    def ask_for(self, name: str, value: str) -> str:
        """Return a shell word for a value that must not be published. The reader sets the variable `name` to it."""
        self.need(f"the variable {name}")
        self.given[name] = value
        return f'"${{{name}:?}}"'

    def write(self, path: Path) -> None:
        """Write the files into a new folder."""
        make_own_folder(path)
        room = LARGEST
        for name, content in self.files.items():
            if isinstance(content, Path) and content.stat().st_size > room:
                raise CannotReproduce(f"with {name}, it would be larger than {format_size(LARGEST)}")
            data = _bytes_of(content)
            room -= len(data)
            target = path / name
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(_without_secrets(data))
            if isinstance(content, Path):
                target.chmod(content.stat().st_mode & 0o777 | 0o600)


def shell_word(text: str) -> str:
    """Quote a word for run.sh. Its placeholders, such as {checkout}, become the script's variables."""
    pieces = _PLACEHOLDER.split(text)
    if len(pieces) == 1:
        return shlex.quote(text)
    quoted = []
    for at, piece in enumerate(pieces):
        is_placeholder = at % 2 == 1
        if is_placeholder:
            quoted.append(f'"${_SHELL_VARIABLES[piece]}"')
        elif piece:
            quoted.append(shlex.quote(piece))
    return "".join(quoted)


def shell_line(command: Sequence[str]) -> str:
    """Join a command for run.sh."""
    return " ".join(map(shell_word, command))


def _bytes_of(content: Content) -> bytes:
    if isinstance(content, str):
        return content.encode(errors="surrogateescape")
    if isinstance(content, Path):
        return content.read_bytes()
    return content()


def _without_secrets(data: bytes) -> bytes:
    """Mask a text that holds one of the user's secrets. A made-up password in a test's URL must stay as it is."""
    try:
        text = data.decode()
    except UnicodeDecodeError:
        return data
    if any(secret in text for secret in secrets.known()):
        return secrets.redact(text).encode()
    return data
