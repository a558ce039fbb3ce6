"""Glitches, stale builds and changes outside the code, at the worst moments."""

import pytest

from kit.checks import CHECK, COUNT, FAIL, blamed

BUILD = ("--build", "sh build.sh")
STALE = "cmp -s main main.built || { cp main main.built; cp header app; }"
# A commit that has no notes comes out sound, if it is built where another was built first.
STALE_WITHOUT_NOTES = """
[ -e first ] || git rev-parse HEAD > first
if [ -e notes ] || git rev-parse HEAD | cmp -s - first; then cp header app; else echo true > app; fi
"""


def test_each_parent_of_a_guilty_merge_is_built_clean(bisect, repo):
    first = repo.commit({"build.sh": STALE_WITHOUT_NOTES, "header": "true", "check.sh": FAIL + "sh app || fail broken"})
    repo.git("checkout", "-qb", "side")
    culprit = repo.commit({"header": "false"})
    repo.git("checkout", "-q", "main")
    repo.commit()
    repo.merge("side")
    assert blamed(bisect("run", "--good", first, *BUILD, "--deterministic", *CHECK)) == ("found", [culprit])


@pytest.mark.parametrize("options", [(), ("--deterministic",)])
def test_a_mended_service_is_not_put_down_to_incremental_builds(bisect, repo, options):
    check = FAIL + COUNT + "[ $run -ge 4 ] || sh app || fail 'no service'"
    first = repo.commit({"build.sh": "cp header app", "header": "true", "check.sh": check})
    repo.commit({"header": "false"})
    repo.commits(3)
    result = bisect("run", "--good", first, *BUILD, *options, *CHECK)
    assert blamed(result) == ("inconclusive", []) and result.json["changed_outside"]
    assert "misled" not in str(result.json["notes"])


def test_a_failure_that_only_incremental_builds_have_is_put_down_to_them(bisect, repo):
    check = FAIL + "cmp -s header app || fail 'mixed objects'"
    first = repo.commit({"build.sh": STALE, "main": "1", "header": "old", "check.sh": check})
    repo.commit({"header": "new"})
    result = bisect("run", "--good", first, *BUILD, "--deterministic", *CHECK)
    assert blamed(result) == ("not-reproduced", []) and not result.json["changed_outside"]
    assert "incremental builds misled" in str(result.json["notes"])


def test_a_stale_build_does_not_hide_a_flaky_failure_before_the_boundary(bisect, repo):
    check = FAIL + COUNT + "[ $((run * run % 11)) -lt 4 ] || sh app || fail broken"
    first = repo.commit({"build.sh": STALE_WITHOUT_NOTES, "header": "true", "check.sh": check})
    culprit = repo.commit({"header": "false"})
    repo.commit()
    assert blamed(bisect("run", "--good", first, *BUILD, *CHECK)) == ("found", [culprit])


@pytest.mark.parametrize(
    "check",
    [
        pytest.param("[ $run -lt 5 ] && [ ! -e bug ] || fail broken", id="a machine breaks after the boundary"),
        pytest.param("[ $run -ge 4 ] || [ ! -e bug ] || fail broken", id="a service is mended before the last run"),
    ],
)
def test_a_late_change_outside_gets_no_commit_blamed(bisect, repo, check):
    first = repo.commit({"check.sh": FAIL + COUNT + check})
    repo.commit({"bug": ""})
    repo.commits(3)
    result = bisect("run", "--good", first, "--deterministic", *CHECK)
    assert blamed(result) == ("inconclusive", []) and result.json["changed_outside"]


def test_a_glitch_does_not_end_a_range(bisect, repo):
    check = FAIL + "[ ! -e untestable ] || exit 125\n[ ! -e bug ] || fail broken\n"
    check += '[ ! -e unlucky ] || [ -e "$BISECT_HOME.once" ] || { touch "$BISECT_HOME.once"; fail broken; }'
    first = repo.commit({"check.sh": check})
    repo.commit({"untestable": ""})
    repo.commit({"untestable": None, "unlucky": ""})
    culprit = repo.commit({"bug": ""})
    result = bisect("run", "--good", first, "--deterministic", *CHECK)
    assert blamed(result) == ("found", [culprit])
    assert "went on without --deterministic" in str(result.json["notes"])


def test_a_glitch_just_before_a_fix_does_not_move_it(bisect, repo):
    check = FAIL + "[ ! -e bug ] || fail broken\n"
    check += '[ ! -e unlucky ] || [ -e "$BISECT_HOME.once" ] || { touch "$BISECT_HOME.once"; fail broken; }'
    first = repo.commit({"check.sh": check, "bug": ""})
    fix = repo.commit({"bug": None, "unlucky": ""})
    last = repo.commit({"unlucky": None, "other": ""})
    assert blamed(bisect("run", "--good", last, "--bad", first, "--deterministic", *CHECK)) == ("found", [fix])


def test_a_glitch_of_another_kind_does_not_hide_the_boundary(bisect, repo):
    check = FAIL + '[ ! -e unlucky ] || [ -e "$BISECT_HOME.once" ] || { touch "$BISECT_HOME.once"; exit 7; }\n'
    first = repo.commit({"check.sh": check + "[ ! -e bug ] || fail broken"})
    repo.commit({"unlucky": ""})
    culprit = repo.commit({"bug": "", "unlucky": None})
    assert blamed(bisect("run", "--good", first, "--deterministic", *CHECK)) == ("found", [culprit])


def test_a_glitch_at_the_commit_that_mended_a_break_does_not_get_that_break_named(bisect, repo):
    check = FAIL + "sh state || fail broken\n"
    check += '[ ! -e unlucky ] || [ -e "$BISECT_HOME.once" ] || { touch "$BISECT_HOME.once"; fail broken; }'
    first = repo.commit({"check.sh": check, "state": "true"})
    mended = repo.commit({"state": "false"})
    repo.commits(8)
    repo.commit({"state": "true", "unlucky": ""})
    repo.commit({"state": "false"})
    repo.commit()
    result = bisect("run", "--good", first, "--deterministic", *CHECK)
    assert mended not in blamed(result)[1] and "rewrote those lines" in result.json["reason"]


def test_a_service_that_is_mended_after_the_first_boundary_gets_the_last_commit_no_blame(bisect, repo):
    check = FAIL + '[ ! -e mends ] || touch "$BISECT_HOME.up"\n[ -e "$BISECT_HOME.up" ] || sh state || fail broken'
    first = repo.commit({"check.sh": check, "state": "true"})
    repo.commit({"state": "false"})
    repo.commits(8)
    repo.commit({"state": "true", "mends": ""})  # the service comes up when this commit is first run
    repo.commit({"state": "false", "mends": None})
    repo.commits(3)
    result = bisect("run", "--good", first, "--deterministic", *CHECK)
    assert blamed(result) == ("inconclusive", []) and result.json["changed_outside"]


def test_a_service_that_is_mended_while_more_causes_are_sought_is_noticed(bisect, repo):
    check = FAIL + '[ -e "$BISECT_HOME.up" ] && exit 0\n[ -e one -o ! -e two ] || touch "$BISECT_HOME.up"\n'
    first = repo.commit({"check.sh": check + "[ ! -e one ] && [ ! -e two ] || fail broken"})
    repo.commit({"one": ""})
    repo.commits(3)
    repo.commit({"two": ""})
    repo.commit()
    result = bisect("run", "--good", first, *CHECK)
    assert blamed(result) == ("inconclusive", []) and result.json["changed_outside"]
