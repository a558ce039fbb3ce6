"""When a search says "found", it is right."""

import pytest

from kit import write
from kit.checks import CHECK, COUNT, FAIL, blamed


def test_a_stale_incremental_build_is_caught(bisect, repo):
    build = "cmp -s main main.built || { cp main main.built; cp header app; }"
    first = repo.commit({"build.sh": build, "main": "1", "header": "true", "check.sh": "sh app"})
    repo.commit()
    culprit = repo.commit({"header": "false"})
    repo.commits(2)
    repo.commit({"main": "2"}, "innocent")
    repo.commit()
    result = bisect("run", "--good", first, "--build", "sh build.sh", "--deterministic", *CHECK)
    assert blamed(result) == ("found", [culprit])
    assert "incremental builds misled" in str(result.json["notes"])
    assert [check["kind"] for check in result.json["proof"]["checks"]] == ["before", "after", "undone"]


def test_stored_outcomes_that_a_hidden_input_has_outdated_are_dropped(bisect, repo):
    first = repo.commit({"n": "0", "check.sh": FAIL + '[ "$(cat n)" -lt "$CI_LIMIT" ] || fail "too many"'})
    commits = [first, *(repo.commit({"n": str(n)}) for n in range(1, 8))]
    for limit in (2, 6):
        result = bisect("run", "--good", first, "--deterministic", *CHECK, env={"CI_LIMIT": str(limit)})
        assert blamed(result) == ("found", [commits[limit]])
    assert "stored by an earlier run misled" in str(result.json["notes"])


def test_break_fix_and_break_again_names_the_break_that_matters_today(bisect, repo):
    first = repo.commit({"check.sh": FAIL + "[ ! -e one ] && [ ! -e two ] || fail broken"})
    repo.commit({"one": ""})
    repo.commits(7)
    repo.commit({"one": None})
    again = repo.commit({"two": ""})
    repo.commit()
    assert blamed(bisect("run", "--good", first, "--deterministic", *CHECK)) == ("found", [again])


def test_a_change_that_was_taken_back_and_landed_again_is_blamed_where_it_landed_again(bisect, repo):
    first = repo.commit({"check.sh": FAIL + "sh state || fail broken", "state": "true"})
    repo.commit({"state": "false"})
    repo.commits(7)
    repo.commit({"state": "true"})
    again = repo.commit({"state": "false"})
    assert blamed(bisect("run", "--good", first, "--bad", repo.commit(), "--deterministic", *CHECK)) == (
        "found",
        [again],
    )


def test_a_break_is_followed_past_a_rewrite_of_its_harmless_lines(bisect, repo):
    first = repo.commit({"check.sh": FAIL + "sh state || fail broken", "state": "true", "version": "one"})
    repo.commit({"state": "false", "version": "two"})
    repo.commit({"version": "three"})
    repo.commits(7)
    repo.commit({"state": "true"})
    again = repo.commit({"state": "false"})
    repo.commit()
    assert blamed(bisect("run", "--good", first, "--deterministic", *CHECK)) == ("found", [again])


def test_a_conflict_in_a_harmless_file_does_not_hide_that_a_break_was_mended(bisect, repo):
    check = FAIL + "sh one && sh two || fail broken"
    first = repo.commit({"check.sh": check, "one": "true", "two": "true", "version": "1"})
    repo.commit({"one": "false", "version": "2"})
    again = repo.commit({"one": "true", "two": "false"})
    repo.commit({"version": "3"})
    result = bisect("run", "--good", first, "--deterministic", *CHECK)
    assert blamed(result) == ("found", [again])
    assert "undone except in version, where that conflicts" in result.json["proof"]["checks"][-1]["text"]


def test_a_break_is_not_undone_in_part_if_its_cause_is_in_the_file_that_conflicts(bisect, repo):
    first = repo.commit({"check.sh": FAIL + "sh state || fail broken", "state": "true", "other": "1"})
    culprit = repo.commit({"state": "false", "other": "2"})
    repo.commit({"state": "false # tidied"})
    result = bisect("run", "--good", first, "--deterministic", "--markdown", "bug.md", *CHECK)
    assert blamed(result) == ("found", [culprit])
    assert "with later changes to the same lines, the bad end was good" in result.json["proof"]["checks"][-1]["text"]
    assert "Workaround: revert" not in (repo.path / "bug.md").read_text()
    assert "RuntimeError: broken" in bisect.text("shell", result.json["id"], culprit[:10], "--rerun").err


def test_a_mended_break_is_undone_on_a_branch_that_lacks_its_fix(bisect, repo):
    first = repo.commit({"check.sh": FAIL + "sh one && sh two || fail broken", "one": "true", "two": "true"})
    repo.commit({"one": "false"})
    repo.commits(6)
    repo.git("branch", "side")
    repo.commit({"one": "true"})
    repo.git("checkout", "-q", "side")
    repo.commit()
    culprit = repo.commit({"two": "false"})
    repo.git("checkout", "-q", "main")
    repo.merge("side")
    assert blamed(bisect("run", "--good", first, "--deterministic", *CHECK)) == ("found", [culprit])


def test_a_commit_that_only_replaces_one_flaky_failure_with_another_is_not_blamed(bisect, repo):
    check = COUNT + "[ $((run * run % 11)) -lt 5 ] || { cat message >&2; exit 1; }"
    first = repo.commit({"check.sh": check, "message": "KeyError: 'lost'\n"})
    repo.commit({"message": "RuntimeError: broken\n"})
    result = bisect("run", "--good", first, "--max-probes", "100", *CHECK)
    assert blamed(result) == ("range", [])
    assert "The good end could not be tested: another failure" in result.json["reason"]


def test_a_stale_build_does_not_hide_a_rare_failure_at_the_bad_end(bisect, repo):
    build = '[ -e app ] || { cp header app; echo >> "$BISECT_HOME.builds"; }'
    check = FAIL + COUNT + "sh app || [ $run != 5 ] || fail broken"
    first = repo.commit({"build.sh": build, "header": "true", "check.sh": check})
    repo.commit({"header": "false"})
    result = bisect("run", "--good", first, "--build", "sh build.sh", "--max-probes", "5", *CHECK)
    assert result.json["signature"]["text"] == "RuntimeError: broken"
    assert (bisect.folder / "home.builds").read_text() == "\n\n"  # the repeats shared one new build


@pytest.mark.parametrize("mended", ["true # mended", "true"])
def test_a_bug_whose_fix_another_bug_hides_is_not_named(bisect, repo, mended):
    first = repo.commit({"check.sh": FAIL + "sh one && sh two || fail broken", "one": "true", "two": "true"})
    repo.commit({"one": "false"})
    repo.commit()
    live = repo.commit({"two": "false"})
    repo.commit({"one": mended})
    repo.commit()
    assert blamed(bisect("run", "--good", first, "--deterministic", *CHECK)) == ("found", [live])


def test_a_bug_that_may_have_been_fixed_behind_an_unknown_one_is_not_named(bisect, repo):
    check = FAIL + "[ ! -e untestable ] || exit 125\nsh one && sh two || fail broken"
    first = repo.commit({"check.sh": check, "one": "true", "two": "true"})
    repo.commit({"one": "false"})
    repo.commit({"untestable": ""})
    repo.commit({"two": "false"})
    repo.commit({"untestable": None})
    repo.commit({"one": "true # mended"})
    result = bisect("run", "--good", first, "--deterministic", *CHECK)
    assert blamed(result) == ("range", []) and "rewrote those lines" in result.json["reason"]


def test_a_bug_whose_fix_only_uncovered_another_failure_is_not_named(bisect, repo):
    check = FAIL + "sh one && sh two || fail broken\n[ ! -e other ] || exit 7"
    first = repo.commit({"check.sh": check, "one": "true", "two": "true"})
    repo.commit({"one": "false"})
    repo.commits(7)
    repo.commit({"other": ""})
    repo.commit({"one": "true # mended"})
    repo.commit({"two": "false"})
    repo.commit()
    assert blamed(bisect("run", "--good", first, "--deterministic", *CHECK)) == ("inconclusive", [])


def test_a_range_whose_break_was_mended_is_passed_over(bisect, repo):
    check = FAIL + "[ ! -e untestable ] || exit 125\nsh one && sh two || fail broken"
    first = repo.commit({"check.sh": check, "one": "true", "two": "true"})
    repo.commit({"untestable": ""})
    repo.commit({"one": "false", "untestable": None})
    repo.commits(5)
    repo.commit({"one": "true"})
    live = repo.commit({"two": "false"})
    assert blamed(bisect("run", "--good", first, "--deterministic", *CHECK)) == ("found", [live])


def test_a_commit_that_mends_one_bug_and_brings_another_is_named_alone(bisect, repo):
    first = repo.commit({"check.sh": FAIL + "sh one && sh two || fail broken", "one": "true", "two": "true"})
    repo.commit({"one": "false"})
    both = repo.commit({"one": "true", "two": "false"})
    repo.commit()
    assert blamed(bisect("run", "--good", first, "--deterministic", *CHECK)) == ("found", [both])


def test_two_commits_with_the_same_failure_are_both_named(bisect, repo):
    first = repo.commit({"check.sh": FAIL + "[ ! -e one ] && [ ! -e two ] || fail broken"})
    one = repo.commit({"one": "", "CHANGES.rst": "One"})
    repo.commits(2)
    two = repo.commit({"two": "", "CHANGES.rst": "Two\nOne"})
    repo.commit()
    result = bisect("run", "--good", first, "--deterministic", *CHECK)
    assert blamed(result) == ("found", [one, two])
    assert [culprit["cause"] for culprit in result.json["culprits"]] == [1, 2]
    assert f"and also by work commit {two[:10]}" in " ".join(bisect.text("show").out.split())


def test_a_bug_that_hides_the_boundary_is_undone_and_named_too(bisect, repo):
    first = repo.commit({"check.sh": FAIL + "[ ! -e late ] || fail 'wrong sum'\n[ ! -e early ] || exit 7"})
    early = repo.commit({"early": ""})
    repo.commits(2)
    late = repo.commit({"late": ""})
    repo.commit()
    result = bisect("run", "--good", first, "--deterministic", *CHECK)
    assert blamed(result) == ("found", [late, early])
    undoings = [check["text"] for check in result.json["proof"]["checks"] if check["kind"] == "undone"]
    assert undoings == [f"with {early[:10]} and {late[:10]} undone, the bad end was good"]
    assert early not in str(result.json["other_failures"])


def test_a_bug_that_hides_the_boundary_is_undone_where_it_still_can_be(bisect, repo):
    check = FAIL + "[ ! -e late ] || fail 'wrong sum'\nsh early || exit 7"
    first = repo.commit({"check.sh": check, "early": "true"})
    repo.commit({"early": "false"})
    late = repo.commit({"late": ""})
    repo.commit({"early": "false # tidied"})
    assert blamed(bisect("run", "--good", first, "--deterministic", *CHECK))[1][0] == late


def test_a_bug_that_hides_the_boundary_is_undone_except_in_a_harmless_file(bisect, repo):
    check = FAIL + "sh one || fail first; sh two || { echo 'KeyError: second' >&2; exit 1; }"
    first = repo.commit({"check.sh": check, "one": "true", "two": "true", "version": "1"})
    repo.commit({"two": "false", "version": "2"})
    repo.commit({"version": "3"})
    culprit = repo.commit({"one": "false"})
    assert blamed(bisect("run", "--good", first, "--deterministic", *CHECK))[1][0] == culprit


def test_a_bug_that_hid_the_boundary_is_not_named_if_it_was_mended(bisect, repo):
    check = FAIL + "sh one || fail first; sh two || { echo 'KeyError: second' >&2; exit 1; }"
    first = repo.commit({"check.sh": check, "one": "true", "two": "true"})
    repo.commit({"two": "false"})
    culprit = repo.commit({"one": "false"})
    repo.commit({"two": "true # mended"})
    repo.commit({"two": "false # again"})
    assert blamed(bisect("run", "--good", first, "--deterministic", *CHECK)) == ("found", [culprit])


def test_a_budget_that_ends_before_the_undoing_is_named_as_the_reason(bisect, repo):
    first = repo.commit({"check.sh": FAIL + "[ ! -e bug ] || fail broken"})
    culprit = repo.commit({"bug": ""})
    repo.commit()
    result = bisect("run", "--good", first, "--deterministic", "--max-probes", "4", *CHECK)
    assert blamed(result) == ("found", [culprit]) and "The budget ran out before" in result.json["reason"]


def test_a_commit_that_only_builds_on_the_culprit_is_not_blamed(bisect, repo):
    first = repo.commit({"check.sh": FAIL + "[ ! -e feature ] || fail broken\n[ ! -e user ] || . ./feature"})
    culprit = repo.commit({"feature": ""})
    repo.commit({"user": ""})
    result = bisect("run", "--good", first, "--deterministic", *CHECK)
    assert blamed(result) == ("found", [culprit])
    assert "still fails, in another way" in result.json["reason"]


def test_a_second_test_that_a_second_commit_broke_is_followed(bisect, repo):
    tests = "import os\ndef test_a(): assert not os.path.exists('a')\ndef test_b(): assert not os.path.exists('b')"
    first = repo.commit({"test_it.py": tests})
    causes = [repo.commit({"a": ""}), repo.commit({"b": ""})]
    result = bisect("run", "--good", first, "--deterministic")
    assert (blamed(result), result.json["reason"]) == (("found", causes), "")
    assert [culprit["failure"] for culprit in result.json["culprits"]] == ["test_it.py::test_a", "test_it.py::test_b"]
    assert result.json["proof"]["checks"][-1]["judgement"] == "good"


def test_two_bad_bumps_are_both_named_with_the_bumps_that_can_stay(bisect, index):
    errors = {1: "raise KeyError('one')", 4: "raise TypeError('other')"}
    for number in range(6):
        index.add(f"p{number}", "1.0")
        index.add(f"p{number}", "2.0", errors.get(number, ""))
    write(bisect.cwd, {f"{v}.txt": "".join(f"p{n}=={v}.0\n" for n in range(6)) for v in (1, 2)})
    command = ("--deterministic", "--", "python", "-c", "import p0, p1, p2, p3, p4, p5")
    result = bisect("run", "--good", "1.txt", "--bad", "2.txt", *command)
    assert [name for kind, name, _ in result.culprits() if kind == "version"] == ["p1", "p4"]
    assert "good with the other 4 changes" in result.json["proof"]["checks"][-1]["text"]


def test_a_machine_that_breaks_is_noticed_and_its_outcomes_are_not_reused(bisect, repo, tmp_path):
    broken = f'[ $run -lt 4 ] || [ ! -e {tmp_path}/broken ] || fail "launch failed"\n'
    first = repo.commit({"check.sh": FAIL + COUNT + broken + '[ ! -e bug ] || fail "launch failed"'})
    repo.commits(12)
    culprit = repo.commit({"bug": ""})
    repo.commit()
    write(tmp_path, {"broken": ""})
    result = bisect("run", "--good", first, *CHECK)
    assert blamed(result) == ("inconclusive", []) and result.json["changed_outside"]
    assert culprit in result.json["candidates"]
    (tmp_path / "broken").unlink()
    result = bisect("run", "--good", first, *CHECK)
    assert blamed(result) == ("found", [culprit]) and result.json["probes"]["reused"] == 0


def test_a_service_that_is_mended_is_noticed(bisect, repo):
    first = repo.commit({"check.sh": FAIL + COUNT + '[ $run -ge 4 ] || [ ! -e bug ] || fail "no service"'})
    repo.commits(2)
    repo.commit({"bug": ""})
    repo.commits(8)
    result = bisect("run", "--good", first, *CHECK)
    assert blamed(result) == ("inconclusive", []) and "The bad end failed at first" in result.json["reason"]
    assert result.json["probes"]["run"] < 60


def test_a_pass_with_other_dependencies_does_not_count_beside_todays(bisect, index):
    index.add("dep", "1.0", "def old(): pass\nThing = 1", date="2020-01-01")
    index.add("dep", "2.0", date="2025-01-01")
    for number in range(1, 6):
        code = "import dep\n" + "from dep import Thing\n" * (number == 3) + "dep.old()\n" * (number > 1)
        index.add("lib", f"{number}.0", code, date=f"2021-0{number}-01", requires=["dep"])
    command = ("--deterministic", "--", "python", "-c", "import lib")
    assert blamed(bisect("run", "--package", "lib", "--good", "1.0", "--bad", "5.0", *command)) == ("found", ["2.0"])


def test_a_search_for_a_fix_keeps_its_direction_inside_a_dependency(bisect, index):
    index.add("dep", "1.0")
    index.add("dep", "2.0", "raise OSError('a new binary interface')")
    for version, needs in (("1.0", "dep"), ("1.1", "dep"), ("1.2", "dep<2")):
        index.add("lib", version, "import dep", requires=[needs])
    index.add("lib", "1.3", requires=["dep"])
    command = ("--deterministic", "--", "python", "-c", "import lib")
    result = bisect("run", "--package", "lib", "--bad", "1.0", "--good", "1.3", *command)
    assert (result.json["direction"], blamed(result)) == ("fixed", ("found", ["1.2", "2.0", "2.0"]))
    assert "Fixed by lib 1.2\n" in bisect.text("show").out


def test_the_headline_names_no_release_after_one_that_failed(bisect, index):
    index.add("dep", "1.0")
    index.add("dep", "2.0", "raise DeprecationWarning('going')")
    for version in ("3.0", "3.1"):
        index.add("dep", version, "raise OSError('gone')")
    write(bisect.cwd, {"a.txt": "dep==1.0", "b.txt": "dep==3.1"})
    shown = bisect.text(
        "run", "--good", "a.txt", "--bad", "b.txt", "--deterministic", "--", "python", "-c", "import dep"
    )
    assert "Introduced by dep, in one of 2.0, 3.0\n" in shown.out
