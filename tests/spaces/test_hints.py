"""The clues of a failure point to some commits or pins, and a search tries those first."""

import textwrap

from kit import Repo, write
from matrix_bisect.envs.checkouts.git import Repository
from matrix_bisect.hunt.clues import Clues, Functions, Suspects
from matrix_bisect.model.footprint import Footprint
from matrix_bisect.search.graph import Graph
from matrix_bisect.search.prior import Hint
from matrix_bisect.spaces.commits.hints import CommitHints
from matrix_bisect.spaces.pins.hints import likely_pins


def core(run=0, fail=0, idle=0, added="", constant=0):
    source = f"""
        class Engine:
            def run(self):
                return {run}
            {added}
            def idle(self):
                return {idle}

        def fail():
            return {fail}

        CONSTANT = {constant}
    """
    return {"src/lib/core.py": textwrap.dedent(source)}


def circles(path, commits, clues):
    hints = CommitHints(Repository(path), commits, Graph.line(len(commits)))
    return {hint: sorted(nodes) for hint, nodes in hints.circles(clues, range(1, len(commits))).items() if nodes}


def test_each_commit_is_held_against_the_footprint_and_the_traceback(tmp_path):
    repo = Repo(tmp_path)
    changes = [
        core(),
        core(run=1),
        core(run=1, fail=1),
        core(run=1, fail=1, idle=1),
        core(run=1, fail=1, idle=1, constant=1),
        core(run=1, fail=1, idle=1, constant=1, added="def new(self): pass"),
        {"src/other/core.py": "def run(): pass", "README.md": "run"},
        {"data/größe table.json": "{}"},
        {"csrc/kernel.cu": ""},
    ]
    commits = [repo.commit(files) for files in changes]
    footprint = Footprint({"lib/core.py": ("run", "fail"), "lib/_C.abi3.so": ()})
    traceback = Functions([("/venv/site-packages/lib/core.py", ["fail"])])
    suspects = Suspects([commits[3][:8], "./data/", "*.md", "nothing"])
    assert circles(tmp_path, commits, Clues.of(suspects, [footprint], traceback)) == {
        Hint.LOADED: [1, 2, 3, 4, 5, 7, 8],
        Hint.EXECUTED: [1, 2, 8],
        Hint.IN_TRACEBACK: [2],
        Hint.NAMED: [3, 6, 7],
    }
    assert suspects.unmet == ["nothing"]


def test_a_partial_clone_fetches_nothing_for_hints(tmp_path):
    repo = Repo(tmp_path / "origin")
    commits = [repo.commit(core(run=number)) for number in range(3)]
    repo.git("config", "uploadpack.allowFilter", "true")
    repo.git("clone", "-q", "--no-checkout", "--filter=blob:none", repo.path.as_uri(), tmp_path / "clone")
    packs = set((tmp_path / "clone/.git/objects/pack").iterdir())
    clues = Clues(Suspects(), Functions([("lib/core.py", ["run"])]))
    assert circles(tmp_path / "clone", commits, clues) == {Hint.LOADED: [1, 2]}
    assert set((tmp_path / "clone/.git/objects/pack").iterdir()) == packs


def test_each_pin_is_held_against_them_too():
    files = {"yaml/loader.py": ("load",), "six.py": ()}
    footprint = Footprint(files, {"pyyaml": ("yaml/loader.py",), "six": ("six.py",)})
    clues = Clues.of(Suspects(["Set_Up"]), [footprint], Functions([("loader.py", ["load"])]))
    packages = {"pyyaml": "pyyaml", "six": "six", "idle": "idle", "set-up (build)": "set-up"}
    assert likely_pins(packages, clues) == {
        Hint.LOADED: {"pyyaml", "six"},
        Hint.EXECUTED: {"pyyaml"},
        Hint.IN_TRACEBACK: {"pyyaml"},
        Hint.NAMED: {"set-up (build)"},
    }


def test_a_search_goes_straight_to_the_commit_that_changed_what_ran(bisect, repo):
    check = "import sys\nsys.path.append('src')\nfrom lib.core import Engine\nassert Engine().run() == 0"
    first = repo.commit({**core(), "check.py": check})
    for number in range(1, 17):
        commit = repo.commit(core(run=int(number >= 11), idle=number))
        if number == 11:
            culprit = commit
    result = bisect("run", "--good", first, "--deterministic", "--suspect", "typo", "--", "python", "check.py")
    assert [value for _, _, value in result.culprits()] == [culprit]
    assert {sample["position"] for sample in result.json["levels"][0]["samples"]} == {0, 10, 11, 16}
    assert "--suspect typo was not used" in str(result.json["notes"])


def test_a_command_that_notices_the_recording_still_gets_the_right_answer(bisect, repo):
    check = "import os\nassert 'BISECT_FOOTPRINT' not in os.environ and not os.path.exists('bug')"
    first = repo.commit({"check.py": check})
    repo.commits(4)
    culprit = repo.commit({"bug": ""})
    repo.commits(4)
    result = bisect("run", "--good", first, "--deterministic", "--", "python", "check.py")
    assert [value for _, _, value in result.culprits()] == [culprit]
    assert "recording the functions that were executed misled" in str(result.json["notes"])


def test_a_search_goes_straight_to_the_pin_in_the_traceback(bisect, index):
    names = [f"p{number}" for number in range(10)]
    for name in names:
        index.add(name, "1", "def work(): pass")
        index.add(name, "2", "def work(): raise ValueError('broken')")
    locks = {f"{version}.txt": "\n".join(f"{name}=={version}" for name in names) for version in "12"}
    write(bisect.cwd, {**locks, "repro.py": "import p0, p5\np0.work()"})
    result = bisect("run", "--good", "1.txt", "--bad", "2.txt", "--deterministic", "--", "python", "repro.py")
    assert result.culprits()[0] == ("pin", "p0", "2")
    assert {sample["position"] for sample in result.json["levels"][0]["samples"]} == {0, 1, 10}
