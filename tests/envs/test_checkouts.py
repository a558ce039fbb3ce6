"""What a checkout keeps from one use to the next, and what it never does."""

import os
import py_compile
import subprocess
import sys
import time
from pathlib import Path

import pytest

from kit import Repo, write
from matrix_bisect.envs.checkouts.git import Repository
from matrix_bisect.envs.checkouts.relocation import paths_to_carry, relocate
from matrix_bisect.envs.checkouts.slots import Checkouts
from matrix_bisect.envs.checkouts.undoing import files_to_spare
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.jobs import Job
from matrix_bisect.model.recipe import Build, Edit, Source

MAKE = Build(command=("make",))


@pytest.fixture
def use(tmp_path, monkeypatch):
    monkeypatch.setenv("BISECT_CACHE", str(tmp_path / "cache"))
    checkouts = Checkouts()

    def use(repo, commit, build=None, clean=False, edits=()):
        source = Source(str(repo.path), commit, build=build, edits=edits)
        return checkouts.use(source, "", Job(tmp_path / "log"), clean=clean)

    return use


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path / "project")


def python(top, code):
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    done = subprocess.run([sys.executable, "-S", "-c", code], cwd=top, env=env, capture_output=True, text=True)
    return done.stdout.strip() or done.stderr.splitlines()[-1]


def compiled(top):
    return sorted(file.name.partition(".")[0] for file in top.rglob("*.pyc"))


def test_bytecode_stays_only_for_files_that_did_not_change(use, repo):
    old = repo.commit({"same.py": "", "changed.py": "X = 1", "overwritten.py": "X = 1"})
    new = repo.commit({"changed.py": "X = 2"})
    with use(repo, old) as checkout:
        write(checkout.top, {"overwritten.py": "X = 3", "added.py": ""})
        time.sleep(1.05)  # the bytecode of a file that was written in this very second is never kept
        assert python(checkout.top, "import same, changed, overwritten, added; print(changed.X)") == "1"
    with use(repo, new) as checkout:
        assert compiled(checkout.top) == ["same"]
        assert not checkout.leftovers
        assert Repo(checkout.top).git("status", "--porcelain") == ""
    with use(repo, new, clean=True) as checkout:
        assert compiled(checkout.top) == []


def test_bytecode_is_never_stale_when_the_size_and_the_second_match(use, repo):
    commits = [repo.commit({"lib.py": f"X = {number}"}) for number in range(3)]
    for number, commit in enumerate(commits):
        with use(repo, commit) as checkout:
            assert python(checkout.top, "import lib; print(lib.X)") == str(number)
        with use(repo, commit) as checkout:
            write(checkout.top, {"lib.py": "X = 9"})
            assert python(checkout.top, "import lib; print(lib.X)") == "9"


@pytest.mark.parametrize("build", [None, MAKE])
def test_a_removed_package_does_not_import_from_its_bytecode_folder(use, repo, build):
    old = repo.commit({"gone/inner/__init__.py": "", "kept.py": ""})
    new = repo.commit({"gone/inner/__init__.py": None})
    with use(repo, old, build) as checkout:
        py_compile.compile(checkout.top / "gone/inner/__init__.py")
    with use(repo, new, build) as checkout:
        assert "No module named 'gone'" in python(checkout.top, "import gone")
        assert not checkout.leftovers


def test_a_clean_checkout_has_no_build_products_and_spares_the_incremental_ones(use, repo, tmp_path):
    inner = Repo(tmp_path / "inner")
    inner.commit({"inner.c": ""})
    repo.git("submodule", "add", "-q", inner.path, "sub")
    repo.commit({".gitignore": "*.o"})
    products = {"main.o": "", "sub/inner.o": ""}
    for clean, expected in [(False, False), (True, False), (True, False), (True, False), (False, True)]:
        with use(repo, repo.commit(), MAKE, clean) as checkout:
            assert [(checkout.top / name).exists() for name in products] == [expected, expected]
            assert checkout.leftovers == expected
            assert (checkout.top / "sub/inner.c").exists()
            write(checkout.top, products)


def test_a_file_is_read_at_a_commit(repo):
    (repo.path / "link").symlink_to("a b/data")
    repo.git("add", "link")
    commit = repo.commit({"a b/data": "one\n\n", "empty": ""})
    repo.commit({"a b/data": "two"})
    read = Repository(Path(repo.path)).read
    assert read(commit, "a b/data") == read(commit, "./link") == b"one\n\n"
    assert read(commit, "empty") == b""
    assert [read(commit, path) for path in ("missing", "a b", "../outside", ".")] == [None] * 4


def test_a_commit_is_undone_in_spite_of_the_changelog_but_not_of_other_conflicts(use, repo):
    repo.commit({"lib.py": "X = 1", "CHANGES.md": "first"})
    culprit = repo.commit({"lib.py": "X = 2", "CHANGES.md": "second"})
    undo = (Edit("undo", ".", culprit),)
    later = repo.commit({"CHANGES.md": "third"})
    with use(repo, later) as checkout:
        as_committed = checkout.tree
    with use(repo, later, edits=undo) as checkout:
        assert checkout.tree != as_committed
        assert [(checkout.top / name).read_text() for name in ("lib.py", "CHANGES.md")] == ["X = 1", "third"]
    with pytest.raises(SetupFailed, match="be reverted"), use(repo, repo.commit({"lib.py": "X = 3"}), edits=undo):
        pass


def test_a_commit_is_undone_except_in_the_files_where_that_conflicts(use, repo):
    lines = "{}\n\n\n\n{}\n".format
    repo.commit({"lib.py": lines("X = 1", "Y = 1"), "version": "1", "gone": "1", "back": "1"})
    culprit = repo.commit({"lib.py": lines("X = 2", "Y = 1"), "version": "2", "gone": "2", "back": "2", "new*": "1"})
    repo.git("rm", "gone")
    later = repo.commit({"lib.py": lines("X = 2", "Y = 2"), "version": "3", "back": "1", "new*": "2"})
    spared = files_to_spare(Repository(repo.path), culprit, later)
    assert spared == ("gone", "new*", "version")
    undo = (Edit("undo", ".", culprit, spared=spared),)
    with use(repo, later, edits=undo) as checkout:
        assert not (checkout.top / "gone").exists()
        texts = [(checkout.top / name).read_text() for name in ("lib.py", "version", "new*")]
        assert texts == [lines("X = 1", "Y = 2"), "3", "2"]
    with use(repo, culprit, edits=undo) as checkout:  # where they would revert, they are spared all the same
        assert [(checkout.top / name).read_text() for name in ("back", "version", "new*")] == ["1", "2", "1"]


def test_paths_in_a_command_come_to_mean_the_checkout(repo, tmp_path):
    top = write(repo.path, {"test_it.py": "", ".venv/pyvenv.cfg": "", ".venv/python": ""})
    write(tmp_path, {"data.csv": ""})
    command = (f"{top}/.venv/python", f"{top}/test_it.py::test_one", "--data=../data.csv")
    expected = (f"{top}/.venv/python", "./test_it.py::test_one", f"--data={tmp_path}/data.csv")
    assert relocate([command], top, top) == (expected,)


def test_an_untracked_script_is_carried_with_what_it_uses_but_never_a_build_product(repo):
    repo.commit({"lib.py": "", ".gitignore": "/out"})
    files = {"run.sh": "python check.py", "check.py": "import lib, mine", "mine.py": "", "out/program": "\x7fELF"}
    top = write(repo.path, {**files, "unrelated.py": ""})
    found = paths_to_carry(Repository(top), [("sh", "run.sh", "out/program")], top, asked=(), built=False)
    assert found == ("check.py", "mine.py", "run.sh")


def test_a_clean_build_serves_its_own_commit_again_and_no_other(use, repo):
    good, bad, third = repo.commits(3)

    def products_at(commit):
        with use(repo, commit, MAKE, clean=True) as checkout:
            found = [file.read_text() for file in checkout.top.glob("*.o")]
            write(checkout.top, {f"{commit}.o": commit})
            assert not checkout.leftovers
            return found

    assert [products_at(commit) for commit in (good, bad, good, bad)] == [[], [], [good], [bad]]
    assert [products_at(commit) for commit in (third, bad, good)] == [[], [bad], []]


def test_a_forced_undoing_takes_back_later_changes_to_the_same_lines_only(use, repo):
    text = "{}\n\n\n\n{}\n".format
    repo.commit({"code": text("sound", "old")})
    culprit = repo.commit({"code": text("broken", "old")})
    later = repo.commit({"code": text("broken, and tidied", "new")})
    with pytest.raises(SetupFailed), use(repo, later, edits=(Edit("undo", ".", culprit),)):
        pass
    with use(repo, later, edits=(Edit("undo", ".", culprit, forced=True),)) as checkout:
        assert (checkout.top / "code").read_text() == text("sound", "new")
