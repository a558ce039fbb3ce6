"""Boundaries that another failure hides, and breaks that were mended where no run can see it."""

import pytest

from kit.checks import CHECK, COUNT, FAIL, blamed

BOTH = FAIL + "sh one && sh two || fail broken"
SKIPS = "[ ! -e untestable ] || exit 125\n"


def search(bisect, good, *more):
    return bisect("run", "--good", good, "--deterministic", *more, *CHECK)


@pytest.mark.parametrize("direction", ["introduced", "fixed"])
def test_a_message_that_the_source_rewords_is_one_failure(bisect, repo, direction):
    check = FAIL + 'sh state || fail "{}"'
    before, after = ("true", "false") if direction == "introduced" else ("false", "true")
    changes = [{"state": after}, {"check.sh": check.replace("{}", "could not start $0 on device 7")}]
    if direction == "fixed":
        changes.reverse()
    first = repo.commit({"check.sh": check.replace("{}", "kernel $0 refused by card 7"), "state": before})
    commits = [repo.commit(changes[0]), *repo.commits(6), repo.commit(changes[1])]
    last = repo.commit({"state": f"{after} # tidied"})

    ends = (first, last) if direction == "introduced" else (last, first)
    result = search(bisect, ends[0], "--bad", ends[1])
    assert blamed(result) == ("found", [commits[0] if direction == "introduced" else commits[-1]])
    assert "the source rewords this failure" in str(result.json["notes"])


def test_a_message_that_the_culprit_brings_may_be_reworded_too(bisect, repo):
    first = repo.commit({"check.sh": FAIL + ". ./state", "state": "true"})
    culprit = repo.commit({"state": "fail 'too many jobs'"})
    repo.commits(3)
    repo.commit({"state": "fail 'the queue has overflowed'"})
    assert blamed(search(bisect, first)) == ("found", [culprit])


def test_a_failure_that_changes_its_face_is_laid_at_the_commit_whose_undoing_ends_it(bisect, repo):
    first = repo.commit({"check.sh": "sh state || { echo 'TypeError: a null handle' >&2; exit 1; }", "state": "true"})
    culprit = repo.commit({"state": "false"})
    repo.commits(3)
    repo.commit({"check.sh": FAIL + "if ! sh state; then fail 'the device went away'; fi"})
    result = search(bisect, first)
    assert blamed(result) == ("found", [culprit])
    assert "fails in other words (TypeError: a null handle)" in result.json["reason"]


def test_a_failure_that_replaces_another_on_the_same_line_is_not_laid_at_the_first(bisect, repo):
    first = repo.commit({"check.sh": FAIL + ". ./state", "state": "true"})
    hidden = [repo.commit({"state": "fail 'CUDA error 2'"}), repo.commit({"state": "fail 'CUDA error 700'"})]
    repo.commit()
    result = search(bisect, first)
    assert (blamed(result), result.json["candidates"]) == (("range", []), hidden)


def test_a_long_mask_that_no_longer_reverts_is_undone_by_force_and_not_run_throughout(bisect, repo):
    first = repo.commit({"check.sh": FAIL + "sh one || fail broken\nsh two || exit 7", "one": "true", "two": "true"})
    mask = repo.commit({"two": "false"})
    repo.commit({"two": "false # tidied"})
    repo.commits(60)
    culprit = repo.commit({"one": "false"})
    result = search(bisect, first)
    assert blamed(result) == ("found", [culprit, mask])
    assert result.json["probes"]["run"] < 50


def test_a_fix_that_uncovers_another_failure_is_named(bisect, repo):
    first = repo.commit({"check.sh": FAIL + "sh one || fail broken\nsh two || exit 7", "one": "false", "two": "false"})
    fix = repo.commit({"one": "true"})
    repo.commit()
    result = search(bisect, repo.commit({"two": "true"}), "--bad", first)
    assert blamed(result) == ("found", [fix])
    assert "still fails at" in result.json["reason"]


def test_a_commit_that_only_mends_a_later_break_is_not_the_fix(bisect, repo):
    first = repo.commit({"check.sh": BOTH, "one": "false", "two": "true"})
    repo.commit({"two": "exit 1 # a new bug"})
    fix = repo.commit({"one": "true"})
    repo.commit()
    passes = repo.commit({"two": "true"})
    result = search(bisect, repo.commit(), "--bad", first)
    assert blamed(result) == ("found", [fix])
    assert f"until {passes[:10]} mended that" in result.json["reason"]


def test_a_fix_that_landed_again_is_the_fix(bisect, repo):
    first = repo.commit({"check.sh": BOTH, "one": "false", "two": "true"})
    repo.commit({"one": "true"})
    repo.commit({"one": "false"})
    repo.commits(8)
    again = repo.commit({"one": "true"})
    assert blamed(search(bisect, repo.commit(), "--bad", first)) == ("found", [again])


def test_a_mended_break_that_no_longer_reverts_is_not_named_for_a_newer_one(bisect, repo):
    first = repo.commit({"check.sh": BOTH, "one": "true", "two": "true"})
    repo.commit({"one": "false"})
    repo.commit({"one": "false # tidied"})
    live = repo.commit({"two": "false"})
    repo.commit({"one": "true # mended"})
    repo.commit()
    assert blamed(search(bisect, first)) == ("found", [live])


def test_a_break_that_was_tidied_mended_and_made_again_is_named_where_it_was_made_again(bisect, repo):
    first = repo.commit({"check.sh": BOTH, "one": "true", "two": "true"})
    repo.commit({"one": "false"})
    repo.commit({"one": "false # tidied"})
    repo.commits(12)
    repo.commit({"one": "true # mended"})
    again = repo.commit({"one": "false # again"})
    repo.commit()
    assert blamed(search(bisect, first)) == ("found", [again])


def test_a_change_that_landed_again_where_nothing_runs_gives_that_range(bisect, repo):
    first = repo.commit({"check.sh": SKIPS + BOTH, "one": "true", "two": "true"})
    mended = repo.commit({"one": "false"})
    repo.commit({"untestable": ""})
    repo.commit({"one": "true"})
    again = repo.commit({"one": "false"})
    repo.commit({"untestable": None})
    result = search(bisect, first)
    assert blamed(result) == ("range", [])
    assert again in result.json["candidates"] and mended not in result.json["candidates"]


def test_a_fork_that_was_mended_on_another_branch_gives_no_range(bisect, repo):
    first = repo.commit({"check.sh": SKIPS + BOTH, "one": "true", "two": "true"})
    repo.commit({"one": "false"})
    repo.git("branch", "side")
    repo.commit({"untestable": ""})
    repo.commit({"untestable": None, "other": ""})
    repo.git("checkout", "-q", "side")
    repo.commit({"one": "true"})
    repo.commits(6)
    repo.git("checkout", "-q", "main")
    repo.merge("side")
    live = repo.commit({"two": "false"})
    assert blamed(search(bisect, first)) == ("found", [live])


def test_a_commit_that_uncovers_a_flaky_failure_is_not_blamed_for_it(bisect, repo):
    check = FAIL + COUNT + "[ $((run * run % 11)) -lt 5 ] && exit 0\nsh two || exit 7\nsh one || fail broken"
    first = repo.commit({"check.sh": check, "one": "true", "two": "true"})
    repo.commit({"two": "false"})
    culprit = repo.commit({"one": "false"})
    repo.commit({"two": "true"})
    assert blamed(bisect("run", "--good", first, *CHECK)) == ("found", [culprit])


def test_a_range_is_passed_over_if_a_commit_inside_it_was_mended(bisect, repo):
    first = repo.commit({"check.sh": SKIPS + BOTH, "one": "true", "two": "true"})
    for change in ({"untestable": ""}, {"one": "false"}, {"untestable": None}):
        repo.commit(change)
    repo.commits(12)
    repo.commit({"one": "true"})
    again = repo.commit({"one": "false"})
    assert blamed(search(bisect, first)) == ("found", [again])


def test_a_range_whose_break_was_mended_behind_a_newer_one_is_not_the_answer(bisect, repo):
    first = repo.commit({"check.sh": SKIPS + BOTH, "one": "true", "two": "true"})
    hidden = [repo.commit({"untestable": ""}), repo.commit({"one": "false"}), repo.commit({"untestable": None})]
    live = repo.commit({"two": "false"})
    repo.commit({"one": "true"})
    result = search(bisect, first)
    assert blamed(result) == ("found", [live])
    assert f"from {hidden[0][:10]} to {hidden[-1][:10]}" in result.json["reason"]
