"""A culprit commit that moves a pin is followed inside it."""

import shlex

import pytest

from kit import Repo, project_files
from matrix_bisect.envs.checkouts.git import Repository
from matrix_bisect.envs.checkouts.slots import Checkouts
from matrix_bisect.envs.jobs import Job
from matrix_bisect.model.recipe import Edit, Source
from matrix_bisect.spaces.bumps.diff import Diff
from matrix_bisect.spaces.commits.pull_requests import pull_request_of, read_pull_request
from matrix_bisect.spaces.commits.snapshots import copied_commit

A, B = "a1" * 20, "b2" * 20


def history(path, states, file="state"):
    """Return a repository with one commit for each state of a file, and those commits."""
    repo = Repo(path)
    return repo, [repo.commit({file: state, "number": str(number)}) for number, state in enumerate(states)]


def move_submodule(repo, path, inner, commit, files=None, message=None):
    """Commit a submodule at a commit. It is not cloned, so its commits are found at its URL."""
    repo.git("config", "-f", ".gitmodules", f"submodule.{path}.path", path)
    repo.git("config", "-f", ".gitmodules", f"submodule.{path}.url", str(inner.path))
    repo.git("add", ".gitmodules")
    repo.git("update-index", "--add", "--cacheinfo", f"160000,{commit},{path}")
    return repo.commit(files, message)


def search(bisect, good, script, *options):
    return bisect("run", "--good", good, "--deterministic", *options, "--", "sh", "-c", script)


def test_a_bump_is_followed_through_a_submodule_a_pin_and_a_release_to_a_commit(bisect, repo, index, tmp_path):
    core = Repo(tmp_path / "core")
    for number, ok in enumerate([True, True, False, False], start=1):
        code = f"OK = {ok}"
        commit = core.commit(
            {**project_files("core", f"{number}.0"), "src/core.py": code}, f"core {number} (#{number})"
        )
        if number == 3:
            innermost = commit
            core.commit()
        core.git("tag", f"v{number}.0")
        index.add("core", f"{number}.0", code)
    core.git("remote", "add", "origin", "https://someone:secret@forge.example/org/core.git")
    index.add("other", "1.0")
    index.add("other", "2.0")

    lib = Repo(tmp_path / "lib")
    old = lib.commit({**project_files("lib", needs=["core==1.0", "other==1.0"]), "src/lib.py": ""})
    lib.commit()
    in_submodule = lib.commit(project_files("lib", needs=["core==4.0", "other==2.0"]))
    new = lib.commit()

    files = project_files("app", needs=["lib"])
    files["pyproject.toml"] += '    [tool.uv.sources]\n            lib = { path = "vendor" }\n'
    good = move_submodule(repo, "vendor", lib, old, {**files, "src/app.py": ""})
    outermost = move_submodule(repo, "vendor", lib, new)
    repo.commit()

    page = tmp_path / "page.html"
    ran = search(bisect, good, "python -c 'import core; assert core.OK'", "--source", core.path, "--html", page)
    assert ran.culprits() == [
        ("commit", "app", outermost),
        ("commit", "vendor", in_submodule),
        ("pin", "core", "4.0"),
        ("version", "core", "3.0"),
        ("commit", "core", innermost),
    ]
    result = ran.json
    assert [culprit["inside"] for culprit in result["culprits"]] == ["", outermost, *[in_submodule] * 3]
    assert result["culprits"][-1]["pull_request_url"] == "https://forge.example/org/core/pull/3"
    assert 'href="https://forge.example/org/core/pull/3"' in page.read_text()
    assert not any("was not used" in note for note in result["notes"])
    shown = bisect.text("show", result["id"]).out
    assert f"Introduced by core commit {innermost[:10]}, through app commit {outermost[:10]}" in shown
    assert "#3 https://forge.example" in shown
    undoings = [check["text"] for check in result["proof"]["checks"] if check["kind"] == "undone"]
    assert undoings[0] == f"with {outermost[:10]} undone, the bad end was good"
    release = core.git("rev-parse", "v3.0").strip()
    assert undoings[-1] == f"with {innermost[:10]} undone, core commit {release[:10]} was good"
    again = bisect.text("shell", result["id"], innermost, "--rerun")
    assert again.status == 1 and "AssertionError" in again.err


def test_of_two_submodules_the_guilty_one_is_searched_even_backwards(bisect, repo, tmp_path):
    guilty, commits = history(tmp_path / "guilty", ["bad", "bad", "good", "good"])
    harmless, others = history(tmp_path / "harmless", ["a", "b"])
    move_submodule(repo, "one", harmless, others[0])
    good = move_submodule(repo, "two", guilty, commits[-1])
    repo.git("update-index", "--cacheinfo", f"160000,{others[1]},one")
    culprit = move_submodule(repo, "two", guilty, commits[0])
    repo.commit()

    result = search(bisect, good, "grep -q good two/state", "--source", f"numpy={tmp_path}/work").json
    found = [(one["value"], one["direction"]) for one in result["culprits"]]
    assert (result["direction"], found) == ("introduced", [(culprit, "introduced"), (commits[2], "fixed")])
    assert [bump["path"] for bump in result["bumps"]] == ["two"]
    assert any(check["kind"] == "undone" and check["judgement"] == "good" for check in result["proof"]["checks"])
    assert any("--source numpy=" in note and "was not used" in note for note in result["notes"])


def test_nothing_inside_is_blamed_if_the_pin_alone_is_harmless(bisect, repo, tmp_path):
    inner, commits = history(tmp_path / "inner", ["a", "b", "c"])
    good = move_submodule(repo, "sub", inner, commits[0], {"own": "good"})
    culprit = move_submodule(repo, "sub", inner, commits[2], {"own": "bad"})
    ran = search(bisect, good, "grep -q good own || grep -q a sub/state")
    assert [value for *_, value in ran.culprits()] == [culprit]
    assert "with only the new sub was good" in ran.json["reason"] and not ran.json["bumps"]


def test_a_bump_that_rewords_the_failure_is_entered_with_match(bisect, repo, tmp_path):
    inner, commits = history(tmp_path / "inner", ["good", "bad", "bad"])
    good = move_submodule(repo, "sub", inner, commits[0], {"words": "unknown problem: too wide"})
    culprit = move_submodule(repo, "sub", inner, commits[2], {"words": "the layout is too wide"})
    script = "grep -q good sub/state || { cat words; exit 1; }"
    ran = search(bisect, good, script)
    assert [value for *_, value in ran.culprits()] == [culprit]
    assert "give a --match that fits both" in ran.json["reason"]
    ran = search(bisect, good, script, "--match", "too wide")
    assert [value for *_, value in ran.culprits()] == [culprit, commits[1]]


def test_a_fix_in_a_hash_file_gets_the_command_that_goes_on(bisect, repo, tmp_path):
    inner, commits = history(tmp_path / "llvm", ["bad", "bad", "good", "good"])
    bad = repo.commit({"hash.txt": commits[0]})
    fix = repo.commit({"hash.txt": commits[3]})
    ran = search(bisect, fix, f"git -C {inner.path} show $(cat hash.txt):state | grep -q good", "--bad", bad)
    (bump,) = ran.json["bumps"]
    assert (bump["previous"], bump["value"], len(ran.culprits())) == (commits[0], commits[3], 1)

    _, *words = shlex.split(bump["deeper"].replace("PATH-OR-URL", str(inner.path)))
    deeper = bisect(*words)
    assert deeper.culprits()[1:] == [("commit", "llvm", commits[2])]
    assert deeper.json["direction"] == "fixed"


def test_undoing_a_commit_puts_its_submodule_back(repo, tmp_path, monkeypatch):
    monkeypatch.setenv("BISECT_CACHE", str(tmp_path / "cache"))
    inner, commits = history(tmp_path / "inner", ["a", "b"])
    repo.commit()
    added = move_submodule(repo, "sub", inner, commits[0])
    moved = move_submodule(repo, "sub", inner, commits[1])
    checkouts = Checkouts()

    def state_without(*undone):
        source = Source(str(repo.path), moved, edits=tuple(Edit("undo", ".", commit) for commit in undone))
        with checkouts.use(source, "", Job(tmp_path / "log")) as checkout:
            return [file.read_text() for file in checkout.top.glob("sub/state")]

    assert [state_without(moved), state_without(moved, added), state_without()] == [["a"], [], ["b"]]


@pytest.mark.parametrize(
    ("old", "new", "pins"),
    [
        (A, B, [(A, B)]),
        (f"set(TAG {A[:8]})  # before the fix", f"set(TAG {B[:8]})  # with it", [(A[:8], B[:8])]),
        (f"url = https://x.example/archive/{A}.tar.gz", f"url = https://x.example/archive/{B}.tar.gz", [(A, B)]),
        ("GIT_TAG v1.2.0", "GIT_TAG v1.10.0", [("v1.2.0", "v1.10.0")]),
        ("boto3==1.0\nh5py==2.0", "h5py==3.0", [("2.0", "3.0")]),
        (f"sha256 = {'a1' * 32}", f"sha256 = {'b2' * 32}", []),
        ("limit = 1000000", "limit = 2000000", []),
        ('version = "1.2"', 'version = "1.3"', []),
        (f"one = {A}", f"other = {B}", []),
    ],
)
def test_pins_are_read_from_a_diff(repo, old, new, pins):
    first, second = (repo.commit({"a file": f"top\n{text}\n", "NEWS.md": text}) for text in (old, new))
    words = [(path, word) for path, word in Diff(Repository(repo.path), first, second).words() if word.evident_pin()]
    assert [word.evident_pin() for _, word in words] == pins
    for path, word in words:
        assert path == "a file" and word.old in f"top\n{old}".splitlines()[word.line - 1]


def test_a_snapshot_is_told_from_a_commit_that_only_names_another(repo):
    first = repo.commit({"a": "1", "b": "1"})
    repo.commit({"a": "2", "b": "2"})
    main = repo.commit({"c": "1"})
    repo.git("checkout", "-q", "-b", "other", first)
    names_it = repo.commit({"c": "1"}, f"Take the fix of {main}")
    snapshot = repo.commit({"a": "2", "b": "2", "version": "dev1"}, f"Nightly ({main[:12]})")
    names_its_own = repo.commit({"version": "dev2"}, f"Follow up on {snapshot}")
    found = [copied_commit(Repository(repo.path), commit) for commit in (names_it, snapshot, names_its_own)]
    assert found == [None, main, None]


@pytest.mark.parametrize(
    ("message", "remote", "number", "url"),
    [
        ("Merge pull request #7 from a/b", "git@github.com:o/r.git", 7, "https://github.com/o/r/pull/7"),
        ("Fix (#1) again (#8)\n\nBody", "https://u:token@github.com/o/r/", 8, "https://github.com/o/r/pull/8"),
        ("Fix (#8)", "/a/folder", 8, ""),
        ("F (#1)\n\nPull Request resolved: https://g.example/o/r/pull/9", "", 9, "https://g.example/o/r/pull/9"),
        ("M\n\nSee merge request g/p!4", "ssh://git@g.example:22/me/p", 4, "https://g.example/g/p/-/merge_requests/4"),
        ("Fix (#8)", "https://gitlab.com/g/p", None, ""),
        ('Revert "Fix (#8)"\n\nSee #9', "https://github.com/o/r", None, ""),
    ],
)
def test_a_commit_names_its_pull_request(message, remote, number, url):
    assert read_pull_request(message, remote) == (number, url)


def test_a_commit_on_a_branch_has_the_pull_request_that_merged_it(repo):
    repo.commit()
    repo.git("branch", "topic")
    on_main = repo.commit()
    repo.git("checkout", "-q", "topic")
    on_topic = repo.commit()
    repo.git("checkout", "-q", "main")
    repo.git("merge", "-q", "--no-ff", "-m", "Merge pull request #7 from a/topic", "topic")
    tip = repo.commit(message="Later (#8)")
    numbers = [pull_request_of(Repository(repo.path), commit, tip).number for commit in (on_main, on_topic, tip)]
    assert numbers == [None, 7, 8]
