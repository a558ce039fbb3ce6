"""Reads the command line. The parser and its help are built from the tables of commands and of options."""

from __future__ import annotations

import argparse
import textwrap
from collections.abc import Sequence
from dataclasses import Field, dataclass, fields
from typing import Any, NoReturn

from matrix_bisect.config.options import GROUPS, Options, long_name
from matrix_bisect.support.errors import UsageError, did_you_mean

from .syntax import COMMANDS, MATRIX_FILE, Command

_COMMON = "What most people need"
_GOOD_HELP = (
    "where it works: a git ref, a version (with --package), a lock file, a cell, date:2026-07-01, "
    "value:5000 (an integer, or one of --values) or env:FILE (a dump of variables). Left out, one is looked for"
)
_BAD_HELP = (
    "where it fails: an end of the same kind, such as value:9000 or env:FILE. By default HEAD, or the latest release"
)
# What argparse must be told about each kind of option, beyond its names and its help.
_SETTINGS: dict[str, dict[str, Any]] = {
    "flag": {"action": "store_true"},
    "list": {"action": "append"},
    "number": {"type": float},
    "count": {"type": int},
}


@dataclass(frozen=True)
class Parsed:
    """A command line, taken apart."""

    name: str
    values: dict[str, Any]  # only the options that were given, by their field in `Options`
    inputs: tuple[str, ...]
    command: tuple[str, ...]  # what follows `--`
    good: str | None
    bad: str | None


def parse(arguments: Sequence[str]) -> Parsed | None:
    """Take a command line apart, or raise UsageError. Return None once the version has been printed."""
    name = arguments[0] if arguments else ""
    if name in COMMANDS:
        return parse_command(name, arguments[1:])
    if name and not name.startswith("-"):
        raise UsageError(f"unknown command {name!r}{did_you_mean(name, COMMANDS)}")

    parser = build_parser(with_options=False)
    if parser.parse_args(arguments).version:
        from importlib.metadata import version

        print(f"matrix-bisect {version('matrix-bisect')}")
        return None
    parser.print_help()
    raise UsageError("name a command")


def parse_command(name: str, arguments: Sequence[str]) -> Parsed:
    """Take apart what follows the name of a command, or raise UsageError. With --help, print that and exit."""
    command = COMMANDS[name]
    parser = _Parser(**_description(name))
    _add_arguments(parser, name)

    ours, after_dashes = split_at_dashes(arguments)
    found, unknown = parser.parse_known_intermixed_args(ours)
    if unknown:
        _refuse(unknown[0], name)
    if after_dashes and not command.after_dashes:
        raise UsageError(f"unexpected argument {after_dashes[0]!r}")

    values = vars(found)
    inputs = _pop_inputs(values, command)
    if inputs and MATRIX_FILE in command.arguments:
        values["matrix"] = inputs.pop()
    good = values.pop("good", None)
    bad = values.pop("bad", None)
    return Parsed(name, values, tuple(inputs), tuple(after_dashes), good, bad)


def split_at_dashes(arguments: Sequence[str]) -> tuple[Sequence[str], Sequence[str]]:
    """Return the arguments before the first `--`, and those after it."""
    if "--" not in arguments:
        return arguments, ()
    dashes = arguments.index("--")
    return arguments[:dashes], arguments[dashes + 1 :]


def build_parser(*, with_options: bool = True) -> argparse.ArgumentParser:
    """Return a parser of all the commands. It is quicker to build without their options, and can still list them."""
    parser = _Parser(
        prog="bisect",
        description="Test a matrix of dependency versions, and name the axis, release and commit that broke it.",
    )
    parser.add_argument("--version", action="store_true", help="print the version")
    commands = parser.add_subparsers(dest="name", metavar="COMMAND", title="commands")
    for name, command in COMMANDS.items():
        command_parser = commands.add_parser(name, help=command.summary, **_description(name))
        if with_options:
            _add_arguments(command_parser, name)
    return parser


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`")


def _description(name: str) -> dict[str, Any]:
    """Return the keywords that make the parser of a command: what its help says above the options."""
    command = COMMANDS[name]
    description = f"{command.summary[0].upper()}{command.summary[1:]}."
    if command.examples:
        description += "\n\nExamples:\n" + textwrap.indent("\n".join(command.examples), "  ")
    return {
        "prog": f"bisect {name}",
        "usage": _usage(name, command),
        "description": description,
        "formatter_class": argparse.RawDescriptionHelpFormatter,  # keeps the lines of the examples
        "allow_abbrev": False,
    }


def _usage(name: str, command: Command) -> str:
    words = ["bisect", name]
    if command.has_ends:
        words.append("[--good END] [--bad END]")
    words += [argument.usage for argument in command.arguments]
    words.append("[options]")
    if command.after_dashes:
        words.append(f"[-- {command.after_dashes}...]")
    return " ".join(words)


def _add_arguments(parser: argparse.ArgumentParser, name: str) -> None:
    command = COMMANDS[name]
    for number, argument in enumerate(command.arguments):
        parser.add_argument(f"input{number}", metavar=argument.name, nargs=argument.nargs, help=argument.help)

    options = _options_of(name)
    common = [option for option in options if name in option.metadata["common"].split()]
    if not common:  # a command with so few options needs no headings
        for option in options:
            _add_option(parser, option)
        return

    # The help has the groups in the order in which they are added, and leaves out those that stay empty.
    headings = [_COMMON] + [group.heading for group in GROUPS]
    groups = {heading: parser.add_argument_group(heading) for heading in headings}
    if command.has_ends:
        groups[_COMMON].add_argument("--good", metavar="END", help=_GOOD_HELP)
        groups[_COMMON].add_argument("--bad", metavar="END", help=_BAD_HELP)
    for option in options:
        heading = _COMMON if option in common else option.metadata["group"]
        _add_option(groups[heading], option)


def _options_of(name: str) -> list[Field[Any]]:
    return [option for option in fields(Options) if name in option.metadata["commands"].split()]


def _spellings(option: Field[Any]) -> list[str]:
    long = f"--{long_name(option.name)}"
    if option.metadata["short"]:
        return [option.metadata["short"], long]
    return [long]


def _add_option(group: argparse._ActionsContainer, option: Field[Any]) -> None:
    about = option.metadata
    settings = dict(_SETTINGS.get(about["kind"], {}))
    if about["value"]:
        settings["metavar"] = about["value"]
    if "choices" in about:
        settings["choices"] = about["choices"]
    # It gets no default, so that [tool.bisect] can fill in exactly what was left out.
    group.add_argument(*_spellings(option), dest=option.name, help=about["help"], default=argparse.SUPPRESS, **settings)

    # A hidden --no-FLAG undoes a flag that [tool.bisect] sets.
    name = long_name(option.name)
    if about["kind"] == "flag" and not name.startswith("no-"):
        group.add_argument(
            f"--no-{name}", dest=option.name, action="store_false", default=argparse.SUPPRESS, help=argparse.SUPPRESS
        )


def _refuse(word: str, name: str) -> NoReturn:
    """Raise the error for a word that the command does not know."""
    command = COMMANDS[name]
    if word.startswith("-"):
        known = ["-h", "--help"]
        if command.has_ends:
            known += ["--good", "--bad"]
        for option in _options_of(name):
            known += _spellings(option)
        without_value = word.partition("=")[0]
        raise UsageError(f"unknown option {word}{did_you_mean(without_value, known)}")
    if command.after_dashes:
        raise UsageError(f"unexpected argument {word!r}; the {command.after_dashes} goes after --")
    raise UsageError(f"unexpected argument {word!r}")


def _pop_inputs(values: dict[str, Any], command: Command) -> list[str]:
    """Take the words that are not options out of what argparse found."""
    inputs: list[str] = []
    for number in range(len(command.arguments)):
        given = values.pop(f"input{number}")
        if isinstance(given, list):
            inputs += given
        elif given is not None:
            inputs.append(given)
    return inputs
