"""The commands that users write: splits them into words, and fills in their placeholders."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from matrix_bisect.model.recipe import Command
from matrix_bisect.model.test_id import TestId
from matrix_bisect.support.errors import UsageError

_PLACEHOLDER = re.compile(r"\{([a-z][a-z-]*)\}")  # one that is given no value stays as it is
_NEEDS_SHELL = re.compile(
    r"[|&;<>()$`*?~\n]"  # a character that means something to a shell
    r"|^\s*\w+="  # a variable that is set for the command
    r"|^\s*(cd|exit|source|export|exec|set|\.|!|:)(\s|$)"  # a command that only a shell has
)
_OPTION_NAME = re.compile(r"^--?[\w-]+=")
# A piece of a shell script in which every quote is closed: an escaped character, a quoted string, or plain text.
_CLOSED_PIECE = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|[^'"]""", re.DOTALL)


def parse_command(text: str) -> Command:
    """Split a command into words, where that is all that a shell would do. Otherwise leave it to a shell."""
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise UsageError(f"cannot read the command {text!r}: {str(error).lower()}") from None
    if not words:
        raise UsageError("the command is empty")
    if _NEEDS_SHELL.search(text):
        return ("sh", "-c", text)
    return tuple(words)


def path_words(command: Command) -> Iterator[str]:
    """Yield the words that could be paths, also those inside a shell script, an option or a test's id."""
    for word in command:
        for piece in (word, *_words_of_script(word)):
            without_option = _OPTION_NAME.sub("", piece)
            yield str(TestId(without_option).file)


def _words_of_script(word: str) -> list[str]:
    """Return the words inside one argument, which may be a whole shell script."""
    if " " not in word:
        return []
    lexer = shlex.shlex(word, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        return list(lexer)
    except ValueError:
        return []


def fill(text: str, values: dict[str, str]) -> str:
    """Replace the placeholders, such as `{env}`, that have a value. The others stay."""
    return _PLACEHOLDER.sub(lambda placeholder: values.get(placeholder[1], placeholder[0]), text)


def fill_command(command: Command, values: dict[str, str]) -> Command:
    """Replace the placeholders in each word of a command."""
    if not _is_shell_script(command):
        return tuple(fill(word, values) for word in command)
    shell, option, script, *arguments = command
    filled_arguments = [fill(word, values) for word in arguments]
    return (shell, option, _fill_script(script, values), *filled_arguments)


def _is_shell_script(command: Command) -> bool:
    """Return whether a command has the form `sh -c SCRIPT`, or the like of `bash -ec SCRIPT`."""
    if len(command) < 3:
        return False
    return Path(command[0]).name in ("sh", "bash") and command[1].endswith("c")


def _fill_script(script: str, values: dict[str, str]) -> str:
    """Fill a shell script so that each value stays one word, whatever quotes stand around its placeholder."""

    def replacement(placeholder: re.Match[str]) -> str:
        name = placeholder[1]
        before = script[: placeholder.start()]
        is_shell_variable = before.endswith("$")
        if name not in values or is_shell_variable:
            return placeholder[0]
        quoted = shlex.quote(values[name])
        if quoted == values[name]:
            return quoted
        # Close the script's own quote before the value, and open it again afterwards.
        quote = _open_quote(before)
        return f"{quote}{quoted}{quote}"

    return _PLACEHOLDER.sub(replacement, script)


def _open_quote(script: str) -> str:
    """Return the quote that is still open at the end of a script, or an empty string."""
    position = 0
    while piece := _CLOSED_PIECE.match(script, position):
        position = piece.end()
    return script[position : position + 1]
