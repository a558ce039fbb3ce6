"""Searches between `value:` ends."""

import pytest

from kit import write

ONCE = ("--deterministic", "--")


def boundary(result):
    (culprit,) = result.json["culprits"]
    return culprit["kind"], culprit["previous"], culprit["value"], result.json["direction"]


def test_an_integer_reaches_the_command_the_variables_and_the_setup(bisect):
    script = 'test "{value} {value} {value}" = "$LIMIT $BISECT_VALUE $(cat set-up)" || exit 125; test {value} -lt 11'
    options = ("--env", "LIMIT={value}", "--setup", "sh -c 'echo {value} > set-up'")
    result = bisect("run", "--good", "value:-4", "--bad", "value:20", *options, *ONCE, "sh", "-c", script)
    assert boundary(result) == ("value", "10", "11", "introduced")


def test_a_vast_range_is_narrowed_first_and_may_be_searched_for_a_fix(bisect):
    command = ("test", "{value}", "-ge", "654321")
    result = bisect("run", "--bad", "value:0", "--good", "value:1000000", *ONCE, *command)
    assert boundary(result) == ("value", "654320", "654321", "fixed")
    assert result.json["probes"]["run"] < 32


def test_values_from_a_file_stay_text_and_run_in_the_current_environment(bisect):
    write(bisect.cwd, {"values": "12.4\r\n\r\n12.6 beta\r\n$(touch hacked)\r\n13.0\r\n"})
    script = "python -c 'import hypothesis' || exit 125; case '{value}' in 12*) ;; *) exit 1;; esac"
    result = bisect(
        "run", "--good", "value:12.4", "--bad", "value:13.0", "--values", "values", *ONCE, "sh", "-c", script
    )
    assert boundary(result) == ("value", "12.6 beta", "$(touch hacked)", "introduced")
    assert not (bisect.cwd / "hacked").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--good value:a --bad value:f", "is not an integer; give the list"),
        ("--good value:alpha --bad value:gama --values alpha,beta,gamma", "did you mean"),
        ("--good value:a --bad value:b --values absent.txt", "there is no such file"),
        ("--good value:3 --bad value:03", "both ends are the value"),
        ("--bad value:3", "needs --good"),
    ],
)
def test_ends_that_cannot_be_searched(bisect, arguments, message):
    result = bisect.text("run", *arguments.split(), "--", "true")
    assert result.status == 2 and message in " ".join(result.err.split())
