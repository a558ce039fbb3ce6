"""Reading the command line, and its help."""

import re
import shlex
from dataclasses import fields

import pytest

from kit import TOP
from matrix_bisect.cli.parser import parse
from matrix_bisect.cli.syntax import COMMANDS
from matrix_bisect.config.options import Options, long_name
from matrix_bisect.support.errors import UsageError

REFERENCE = (TOP / "docs/commands.md").read_text()


def help_of(name, capsys):
    with pytest.raises(SystemExit):
        parse([name, "--help"])
    return capsys.readouterr().out


def listed_options(text):
    return re.findall(r"(?m)^  (?:-\w[ A-Z]*, )?(--[a-z-]+)", text)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("rnu", "did you mean 'run'"),
        ("run --godo a", "did you mean '--good'"),
        ("run --tiemout=5", "did you mean '--timeout'"),
        ("run --good a --bad b pytest", "goes after --"),
        ("matrix -- pytest", "unexpected argument 'pytest'"),
        ("matrix --values a,b", "unknown option --values"),
    ],
)
def test_a_bad_line_is_named(line, message):
    with pytest.raises(UsageError, match=message):
        parse(line.split())


def test_only_what_was_given_is_kept():
    line = "run --good value:a --values a,b -j 2 --no-fresh --with x --with y -- test --good -- z"
    parsed = parse(line.split())
    assert parsed.values == {"values": "a,b", "jobs": 2, "fresh": False, "with_": ["x", "y"]}
    assert (parsed.good, parsed.bad, parsed.command) == ("value:a", None, ("test", "--good", "--", "z"))


@pytest.mark.parametrize("name", COMMANDS)
def test_the_help_lists_each_option_once_and_its_examples_parse(name, capsys):
    taken = [f"--{long_name(option.name)}" for option in fields(Options) if name in option.metadata["commands"].split()]
    ends = ["--good", "--bad"] if name == "run" else []
    assert sorted(listed_options(help_of(name, capsys))) == sorted(["--help", *ends, *taken])
    for example in COMMANDS[name].examples:
        if not example.startswith("#"):
            assert parse(shlex.split(example)[1:]).name == name


def test_the_help_of_a_search_begins_with_examples_and_the_common_options(capsys):
    text = help_of("run", capsys)
    assert text.index("Examples:") < text.index("What most people need:") < text.index("--deterministic")
    assert listed_options(text)[:4] == ["--help", "--good", "--bad", "--package"]


def test_the_reference_names_every_command_and_option():
    names = [*(f"`bisect {name}" for name in COMMANDS), *(f"`--{long_name(option.name)}" for option in fields(Options))]
    assert [name for name in names if f"{name} " not in REFERENCE and f"{name}`" not in REFERENCE] == []


def test_the_reference_has_the_options_of_a_search_in_the_order_of_its_help(capsys):
    in_help = listed_options(help_of("run", capsys))[1:]
    in_reference = re.findall(r"(?m)^\| (?:`-\w`, )?`(--[a-z-]+)", REFERENCE)
    assert [option for option in in_reference if option in in_help] == in_help
