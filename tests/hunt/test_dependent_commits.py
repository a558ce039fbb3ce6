"""Histories whose commits build on each other, so that undoing one makes a failure of its own."""

from kit.checks import CHECK, FAIL, blamed

BOTH = FAIL + "[ ! -e untestable ] || exit 125\nsh one && sh two 2>/dev/null || fail broken"
USES = "{0}={1}\n#\n#\n[ ${0} = 5 ]\n".format  # a variable that is set on one line, and read on another


def search(bisect, good, *more):
    return bisect("run", "--good", good, "--deterministic", *more, *CHECK)


def test_a_rename_that_only_fails_once_the_culprit_is_forced_out_is_not_blamed(bisect, repo):
    first = repo.commit({"check.sh": BOTH, "one": "true", "two": USES("size", 5)})
    culprit = repo.commit({"two": USES("size", 6)})
    repo.commit()
    rename = repo.commit({"two": USES("count", 6)})
    result = search(bisect, first)
    assert blamed(result) == ("found", [culprit])
    assert f"fails again from {rename[:10]} on" in str(result.json["notes"])


def test_a_rename_that_only_fails_once_a_mask_is_forced_out_is_not_blamed(bisect, repo):
    check = "[ $(grep -c masked two) = 0 ] || exit 7\n" + BOTH
    first = repo.commit({"check.sh": check, "one": "true", "two": USES("size", 5)})
    repo.commit({"two": USES("size", "5 # masked")})
    culprit = repo.commit({"one": "false"})
    repo.commit({"two": USES("size", "5 # mended")})
    repo.commit({"two": USES("count", "5 # mended")})
    assert blamed(search(bisect, first)) == ("found", [culprit])


def test_a_mended_break_is_not_named_because_force_takes_a_live_one_with_it(bisect, repo):
    settings = "{0}a={1}\n{0}b=1\n{0}c=1\n{0}d=1\n{0}e={2}\n".format
    check = FAIL + ". ./settings; [ $a$e = 11 ] || fail broken"
    first = repo.commit({"check.sh": check, "settings": settings("", 1, 1)})
    mended = repo.commit({"settings": settings("", 2, 1)})
    repo.commit({"settings": settings("", 2, 2)})
    repo.commit({"settings": settings("export ", 1, 2)})
    result = search(bisect, first)
    assert mended not in blamed(result)[1] and "rewrote those lines" in result.json["reason"]


def test_a_commit_that_only_builds_on_a_range_does_not_replace_it(bisect, repo):
    first = repo.commit({"check.sh": BOTH, "one": "true", "two": "true"})
    changes = [{"untestable": ""}, {"helper": "true"}, {"one": "false"}, {"untestable": None}]
    hidden = [repo.commit(change) for change in changes]
    repo.commit({"two": "sh helper"})
    result = search(bisect, first)
    assert (blamed(result), result.json["candidates"]) == (("range", []), hidden)


def test_a_commit_that_only_adds_the_test_is_not_blamed_for_a_break_that_it_hides(bisect, repo):
    first = repo.commit({"check.sh": FAIL + "[ ! -e test ] || . ./test", "code": "true"})
    changes = [{"test": "[ -e data ] || exit 7; sh code || fail broken"}, {"code": "false"}, {"data": ""}]
    hidden = [repo.commit(change) for change in changes]
    result = search(bisect, first)
    assert (blamed(result), result.json["candidates"]) == (("range", []), hidden)


def test_a_commit_that_only_prepares_the_fix_is_not_the_fix(bisect, repo):
    first = repo.commit({"check.sh": "[ ! -e typo ] || exit 7\n" + BOTH, "one": "true", "two": "false"})
    changes = [{"helper": "true", "typo": ""}, {"two": "sh helper"}, {"typo": None}]
    hidden = [repo.commit(change) for change in changes]
    result = search(bisect, hidden[-1], "--bad", first)
    assert (blamed(result), result.json["candidates"]) == (("range", []), hidden)


def test_a_bug_that_was_only_moved_is_no_later_break(bisect, repo):
    check = FAIL + "for file in plug_*; do [ ! -e $file ] || sh $file || fail broken; done"
    first = repo.commit({"check.sh": check, "plug_old": "[ 1 = 2 ]"})
    repo.commit({"plug_new": "[ 1 = 2 ]"})
    repo.commit({"plug_old": None})
    fix = repo.commit({"plug_new": "[ 1 = 1 ]"})
    assert blamed(search(bisect, fix, "--bad", first)) == ("found", [fix])
