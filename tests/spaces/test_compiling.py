"""Searches among commits that are slow to build, or that have wheels."""

import shutil

import pytest

from kit import BACKEND, make_wheel, project_files
from kit.native import native_project
from matrix_bisect.envs.checkouts.git import Repository
from matrix_bisect.model.recipe import Recipe, Source
from matrix_bisect.search.boundary import Problem, Search
from matrix_bisect.search.choice import Costs
from matrix_bisect.search.graph import Graph
from matrix_bisect.spaces.commits.compiling import CommitBuilds

COMMAND = ("--", "python", "-c", "import lib; assert lib.VALUE == 1")


def history_with_wheels(repo, folder, *, culprit, wheels):
    """Make 10 commits that each add a C file. A build adds its commit's number to the file `built`."""
    backend = f"""
import glob, os
open("{folder}/built", "a").write(max(glob.glob("*.c"))[0])
assert "NO_CC" not in os.environ
"""
    files = {**project_files("lib"), "backend.py": backend + BACKEND}
    commits = []
    for number in range(10):
        code = f"VALUE = {1 + (number >= culprit)}"
        commits.append(repo.commit({**files, f"{number}.c": "", "src/lib/__init__.py": code}))
        if number in wheels:
            make_wheel(folder / "wheels" / commits[-1], "lib", "1.0", f"VALUE = {wheels[number]}")
    return commits


def search(bisect, commits, **more):
    options = ("--good", commits[0], "--deterministic", "--commit-wheels", "../wheels/{commit}")
    return bisect("run", *options, *COMMAND, **more)


def test_only_the_last_gap_between_wheels_is_built(bisect, repo, tmp_path):
    commits = history_with_wheels(repo, tmp_path, culprit=3, wheels={0: 1, 1: 1, 4: 2, 7: 2, 9: 2})
    ran = search(bisect, commits)
    assert ran.culprits() == [("commit", "lib", commits[3])]
    assert "unproven" not in ran.out
    assert set((tmp_path / "built").read_text()) <= {"2", "3", "9"}  # the last, to undo the culprit there


def test_a_wheel_of_another_commit_misleads_no_answer(bisect, repo, tmp_path):
    commits = history_with_wheels(repo, tmp_path, culprit=8, wheels={0: 1, 6: 1, 7: 2, 9: 2})
    ran = search(bisect, commits)
    assert ran.culprits() == [("commit", "lib", commits[8])]
    assert "the wheels of --commit-wheels misled" in ran.err


def test_without_a_compiler_the_answer_is_the_gap(bisect, repo, tmp_path):
    commits = history_with_wheels(repo, tmp_path, culprit=3, wheels={0: 1, 1: 1, 4: 2, 7: 2, 9: 2})
    result = search(bisect, commits, env={"NO_CC": "1"}).json
    assert (result["status"], result["candidates"]) == ("range", commits[2:5])


def test_without_a_compiler_neighbouring_wheels_give_an_unproven_culprit(bisect, repo, tmp_path):
    commits = history_with_wheels(repo, tmp_path, culprit=3, wheels={0: 1, 2: 1, 3: 2, 9: 2})
    ran = search(bisect, commits, env={"NO_CC": "1"})
    assert ran.culprits() == [("commit", "lib", commits[3])]
    assert "unproven: it rests on wheels" in ran.out


def test_an_end_that_has_no_wheel_and_cannot_be_built_is_told_the_nearest_wheel(bisect, repo, tmp_path):
    commits = history_with_wheels(repo, tmp_path, culprit=3, wheels={0: 1, 4: 2, 7: 2})
    result = search(bisect, commits, env={"NO_CC": "1"}).json
    assert result["status"] == "cannot-run" and f"--bad {commits[7]}" in result["reason"]


def test_a_template_needs_its_placeholder(bisect, repo):
    ran = bisect.text("run", "--good", repo.commit(), "--commit-wheels", "wheels", *COMMAND)
    assert ran.status == 2 and "needs {commit}" in ran.err


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_a_change_in_a_header_alone_is_found_without_a_restart(bisect, repo):
    good = repo.commit(native_project())
    for number in range(4):
        repo.commit({"src/lib/more.py": f"N = {number}"})
        if number == 1:
            culprit = repo.commit({"value.h": "#define VALUE 2\n"})
    ran = bisect("run", "--good", good, "--deterministic", *COMMAND)
    assert ran.culprits() == [("commit", "lib", culprit)]
    assert "misled" not in ran.err and "unproven" not in ran.out


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")
def test_a_trusted_build_is_unproven_even_after_a_run_with_kept_binaries(bisect, repo, index):
    index.add("scikit-build-core", "1.0")
    good = repo.commit(native_project(cmake=True))
    repo.commit({"src/lib/a.py": ""})
    culprit = repo.commit({"value.h": "#define VALUE 2\n"})
    repo.commit({"src/lib/b.py": ""})
    ran = bisect("run", "--good", good, "--deterministic", "--trust-build", *COMMAND)
    assert ran.culprits() == [("commit", "lib", culprit)]
    assert "unproven: --trust-build" in ran.out


def test_commits_with_the_same_native_files_share_their_binaries(repo, bisect, monkeypatch):
    monkeypatch.setenv("BISECT_CACHE", str(bisect.cache))
    changes = [{"a.c": "1"}, {"a.py": ""}, {"a.c": "2"}, {"README.md": ""}, {"a.c": "1"}, {"a.h": ""}]
    commits = [repo.commit(files) for files in changes]
    recipe = Recipe(project=Source(str(repo.path)))
    binaries = CommitBuilds(Repository(repo.path), commits, Graph.line(6), recipe).binaries
    assert [binaries.index(number) for number in binaries] == [0, 0, 2, 2, 0, 5]


def test_a_search_that_knows_which_probes_compile_compiles_less():
    size, stretch = 128, 21  # the native files change at every 21st commit

    def compiles(culprit, *, knows):
        problem = Problem(Graph.line(size), deterministic=True)
        seen = [(0, "good"), (size - 1, "bad")]
        while True:
            built = {node // stretch for node, _ in seen}
            state = Search(problem, seen)
            if answer := state.answer():
                assert answer.nodes == (culprit,)
                return len(built)
            ready = frozenset(node for node in range(size) if knows and node // stretch in built)
            (node,) = state.propose(1, (), Costs(1, 1, 600, ready, 1))
            seen.append((node, "bad" if node >= culprit else "good"))

    culprits = range(1, size, 5)
    assert sum(compiles(at, knows=True) for at in culprits) < sum(compiles(at, knows=False) for at in culprits)
