"""A rule or a constraint says no more than was seen."""

import pytest

from kit import write

AXES = "".join(f'axes.{name} = {{ env = "{name.upper()}", values = ["0", "1"] }}\n' for name in "abc")


def test_a_rule_is_if_and_only_if_only_where_every_cell_ran(bisect):
    def rule(*options):
        return bisect("matrix", "m.toml", *options).json["rules"][0]["text"]

    write(bisect.cwd, {"m.toml": f'command = ["sh", "-c", "test $A$C != 01"]\n{AXES}'})
    assert rule() == "fails if and only if a = 0 and c = 1"
    assert rule("--only", "a=0") == "fails where c = 1, among the 4 cells that ran"
    unsure = rule("--pairwise")
    assert "cannot tell several rules apart" in unsure and "a = 0 and c = 1" in unsure


@pytest.mark.parametrize(
    ("releases", "options", "constraint"),
    [
        pytest.param("+--+", "--good 1.0 --bad 1.1", "<1.1", id="the next release fails too"),
        pytest.param("+-", "--good 1.0 --bad 1.1", "<1.1", id="there is no next release"),
        pytest.param("+-++", "--good 1.0 --bad 1.1", "!=1.1", id="every later release passes"),
        pytest.param("-++-+", "--good 1.1 --bad 1.0", ">=1.1,<=1.2", id="the bug comes back"),
        pytest.param("-+++++++", "--good 1.1 --bad 1.0", "==1.1", id="too many are untested"),
    ],
)
def test_a_constraint_admits_no_later_release_that_is_untested_or_fails(bisect, index, releases, options, constraint):
    for minor, sign in enumerate(releases):
        index.add("pkg", f"1.{minor}", f"assert {sign == '+'}")
    result = bisect("run", "--package", "pkg", *options.split(), "--deterministic", "--", "python", "-c", "import pkg")
    assert result.json["constraint"] == f"pkg{constraint}"
