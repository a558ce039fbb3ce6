"""Writes options as a command line again."""

from __future__ import annotations

import shlex
from dataclasses import fields
from itertools import pairwise

from matrix_bisect.support.secrets import public_value

from .options import OUTPUT, Options, long_name
from .project import Request


def run_words(request: Request) -> list[str]:
    """Return the words of a `bisect run` that repeats a request. It writes none of the files that the request did."""
    words = ["bisect", "run", *option_words("--good", request.good), *option_words("--bad", request.bad)]
    for option in fields(Options):
        value = getattr(request.options, option.name)
        is_for_run = "run" in option.metadata["commands"].split() and option.metadata["group"] != OUTPUT.heading
        if is_for_run and value != option.default:
            words += option_words(f"--{long_name(option.name)}", value)
    if request.command:
        words += ["--", *request.command]
    return words


def option_words(flag: str, value: object) -> list[str]:
    """Return the words that give an option this value on a command line."""
    if not value:
        return []
    if value is True:
        return [flag]
    items = value if isinstance(value, tuple | list) else [value]
    words = []
    for item in map(str, items):
        words += [f"{flag}={item}"] if item.startswith("-") else [flag, item]
    return words


def join_without_secrets(words: list[str]) -> str:
    """Join a command line. An `--env` whose value may not be published takes it from the reader's shell."""
    quoted = [shlex.quote(words[0])]
    for flag, word in pairwise(words):
        name, _, value = word.partition("=")
        if flag == "--env" and name.isidentifier() and public_value(name, value) != value:
            quoted.append(f'{name}="${{{name}:?}}"')  # the shell stops if it is not set
        else:
            quoted.append(shlex.quote(word))
    return " ".join(quoted)
