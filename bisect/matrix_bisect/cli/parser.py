"""The command line, built from the list of options."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, NoReturn

from matrix_bisect.config.options import Options, long_name
from matrix_bisect.support.errors import UsageError, did_you_mean

# For each command: what it does, its positional arguments, and what may follow `--`.
COMMANDS: dict[str, tuple[str, list[tuple[str, str]], str]] = {
    "matrix": ("run every cell of a matrix", [("FILE", "?")], ""),
    "run": ("find the axis, pin, release or commit that causes a failure", [], "COMMAND"),
    "triage": ("verify each test that logs, JUnit files or lists name", [("INPUT", "*")], "PYTEST-OPTIONS"),
    "sweep": ("run the matrix, compare it with history, and bisect what is new", [("FILE", "?")], ""),
    "lock": ("write a lock for each cell", [("FILE", "?")], ""),
    "show": ("show a stored result; by default the latest", [("ID", "?")], ""),
    "history": ("list the runs, or the nights of a cell or a test", [], ""),
    "resume": ("go on with a run that was cut short", [("ID", "?")], ""),
    "shell": ("open a shell, or run a command, where a probe ran", [("ID", ""), ("POINT", "?")], "COMMAND"),
    "report": ("write the static site of a stored result; by default the latest sweep", [("ID", "?")], ""),
    "export": ("print the work as CI jobs", [("FILE", "?")], ""),
    "merge": ("join the bundles that CI jobs left into the history", [("BUNDLE", "+")], ""),
    "init": ("write a starter matrix, a noxfile and a schedule", [], ""),
    "doctor": ("check Pythons, git, indexes, devices and disk", [("FILE", "?")], ""),
    "gc": ("keep the cache under a size", [], ""),
    "completion": ("print the script that sets up shell completion", [("bash|zsh|fish", "")], ""),
}
_KINDS: dict[str, dict[str, Any]] = {"list": {"action": "append"}, "number": {"type": float}, "count": {"type": int}}
_ENDS = "a git ref, a version (with --package), a lock file, a cell, date:2026-07-01, value:5000 or env:FILE"


@dataclass(frozen=True)
class Parsed:
    name: str
    values: dict[str, Any]  # only the options that were given
    inputs: tuple[str, ...]
    command: tuple[str, ...]
    good: str | None
    bad: str | None


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`")


def _add_command(parser: argparse.ArgumentParser, name: str) -> None:
    for number, (metavar, how_many) in enumerate(COMMANDS[name][1]):
        parser.add_argument(f"input{number}", metavar=metavar, nargs=how_many or None)
    if name == "run":
        parser.add_argument("--good", metavar="END", help=f"where it works: {_ENDS}; left out, one is looked for")
        parser.add_argument("--bad", metavar="END", help="where it fails; by default HEAD, or the latest release")
    groups: dict[str, Any] = {}
    for option in fields(Options):
        about, flag = option.metadata, long_name(option.name)
        if name not in about["commands"].split():
            continue
        if about["group"] not in groups:
            groups[about["group"]] = parser.add_argument_group(about["group"])
        more: dict[str, Any] = {"action": "store_true"} if about["kind"] == "flag" else {"metavar": about["value"]}
        more |= _KINDS.get(about["kind"], {})
        more |= {"choices": about["choices"]} if "choices" in about else {}
        names = [*filter(None, [about.get("short")]), f"--{flag}"]
        groups[about["group"]].add_argument(
            *names, dest=option.name, help=about["help"], default=argparse.SUPPRESS, **more
        )
        if about["kind"] == "flag" and not flag.startswith("no-"):  # to undo a default from [tool.bisect]
            parser.add_argument(
                f"--no-{flag}",
                dest=option.name,
                action="store_false",
                default=argparse.SUPPRESS,
                help=argparse.SUPPRESS,
            )


def build_parser(only: str | None = None) -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    """With `only`, the other commands are just listed, which is quicker."""
    parser = _Parser(
        prog="bisect",
        description="Test a matrix of dependency versions, and name the axis, release and commit that broke it.",
    )
    parser.add_argument("--version", action="store_true", help="print the version")
    commands = parser.add_subparsers(dest="name", metavar="COMMAND", title="commands")
    parsers: dict[str, argparse.ArgumentParser] = {}
    for name, (summary, positionals, tail) in COMMANDS.items():
        shapes = {"": "{}", "?": "[{}]", "*": "[{}...]", "+": "{}..."}
        words = [
            *(["[--good END] [--bad END]"] if name == "run" else []),
            *(shapes[how].format(word) for word, how in positionals),
        ]
        usage = " ".join(["bisect", name, *words, "[options]", *([f"[-- {tail}...]"] if tail else [])])
        parsers[name] = commands.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            usage=usage,
            prog=f"bisect {name}",
            allow_abbrev=False,
        )
        if only in (None, name):
            _add_command(parsers[name], name)
    return parser, parsers


def parse(arguments: Sequence[str]) -> Parsed | None:
    """None once the help or the version has been printed."""
    name = arguments[0] if arguments else ""
    parser, parsers = build_parser(name)
    if name not in COMMANDS:
        if name and not name.startswith("-"):
            raise UsageError(f"unknown command {name!r}{did_you_mean(name, COMMANDS)}")
        if parser.parse_args(arguments).version:
            from importlib.metadata import version

            print(f"matrix-bisect {version('matrix-bisect')}")
            return None
        parser.print_help()
        raise UsageError("name a command")
    cut = arguments.index("--") if "--" in arguments else len(arguments)
    found, unknown = parsers[name].parse_known_intermixed_args(arguments[1:cut])
    if unknown and unknown[0].startswith("-"):
        flags = [
            flag
            for action in parsers[name]._actions
            if action.help != argparse.SUPPRESS
            for flag in action.option_strings
        ]
        raise UsageError(f"unknown option {unknown[0]}{did_you_mean(unknown[0].partition('=')[0], flags)}")
    if unknown or (arguments[cut + 1 :] and not COMMANDS[name][2]):
        hint = f"; the {COMMANDS[name][2]} goes after --" if COMMANDS[name][2] else ""
        raise UsageError(f"unexpected argument {[*unknown, *arguments[cut + 1 :]][0]!r}{hint}")
    values, inputs = vars(found), []
    for number in range(len(COMMANDS[name][1])):
        given = values.pop(f"input{number}")
        inputs += given if isinstance(given, list) else [] if given is None else [given]
    if inputs and COMMANDS[name][1][0][0] == "FILE":
        values["matrix"] = inputs.pop()
    good, bad = values.pop("good", None), values.pop("bad", None)
    return Parsed(name, values, tuple(inputs), tuple(arguments[cut + 1 :]), good, bad)
