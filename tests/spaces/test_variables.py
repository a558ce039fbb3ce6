"""Searches between `env:` ends."""

import subprocess

import pytest

from kit import write
from matrix_bisect.spaces.variables import parse_dump
from matrix_bisect.support.errors import UsageError

ENDS = ("--good", "env:good", "--bad", "env:bad", "--deterministic")
AWKWARD = {"EMPTY": "", "QUOTES": """a "b" 'c' $HOME `id` \\ =""", "LINES": "one\n two\nthree four", "WORD": "é"}


def blamed(result):
    return [(culprit["name"], culprit["previous"], culprit["value"]) for culprit in result.json["culprits"]]


@pytest.mark.parametrize("dump", ["env", "env -0", "export -p"])
@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_a_dump_is_read_as_the_shell_wrote_it(shell, dump):
    env = {**AWKWARD, "PATH": "/usr/bin:/bin", "LC_ALL": "C.UTF-8"}
    text = subprocess.run([shell, "-c", dump], env=env, capture_output=True, text=True, check=True).stdout
    assert parse_dump(text).items() >= env.items()


def test_a_file_that_is_no_dump_is_refused():
    with pytest.raises(UsageError, match="NAME=value"):
        parse_dump("Traceback (most recent call last):")


def test_a_flag_that_breaks_it_and_a_missing_switch_are_both_named(bisect):
    write(bisect.cwd, {"good": "SAME=1\nA=1\nSAFE_MODE=1\nPWD=/a\n", "bad": "SAME=1\nA=2\nFAST=1\nZ=1\nPWD=/b\n"})
    script = 'test "$SAME" = 1 || exit 125; test -z "$FAST" && test -n "$SAFE_MODE"'
    # What the shell has set must not stand in for a variable that a dump lacks.
    result = bisect("run", *ENDS, "--", "sh", "-c", script, env={"SAFE_MODE": "1", "FAST": "1"})
    assert blamed(result) == [("FAST", None, "1"), ("SAFE_MODE", "1", None)]
    assert "was good with the other 2 changes" in result.json["proof"]["checks"][-1]["text"]


def test_a_secret_may_be_the_culprit_and_is_not_shown(bisect):
    write(bisect.cwd, {"good": "API_TOKEN=old-7f3k9q2m\nA=1\n", "bad": "API_TOKEN=new-4h8d1z6w\nA=2\n"})
    result = bisect("run", *ENDS, "--", "sh", "-c", "echo $API_TOKEN | tee /dev/stderr | grep -q ^old")
    assert [name for name, _, _ in blamed(result)] == ["API_TOKEN"]
    stored = b"".join(file.read_bytes() for file in bisect.home.rglob("*") if file.is_file())
    for secret in ("7f3k9q2m", "4h8d1z6w"):
        assert secret not in result.out + result.err and secret.encode() not in stored


def test_what_belongs_to_the_machine_is_only_a_suspect(bisect):
    write(bisect.cwd, {"good": "HOME=/home/a\nA=1\n", "bad": "HOME=/home/b\nA=2\n"})
    result = bisect("run", *ENDS, "--", "sh", "-c", 'test -d "$HOME"')
    assert (result.json["status"], result.json["candidates"]) == ("not-reproduced", ["HOME"])
