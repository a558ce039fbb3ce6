"""`bisect run` over a project's own commits."""

import sys

import pytest

from kit import Repo, project_files, write

CHECK = "import lib\nassert lib.answer() == 42, 'the answer has drifted'\n"
GOOD, BAD = "def answer():\n    return 42\n", "def answer():\n    return 41\n"
QUICK = ("--deterministic", "--", "python", "check.py")


def history(repo, before=3, after=3):
    """The first commit, the culprit and the last."""
    first = repo.commit({"lib.py": GOOD, "check.py": CHECK})
    repo.commits(before)
    culprit = repo.commit({"lib.py": BAD}, "tune the answer")
    return first, culprit, [culprit, *repo.commits(after)][-1]


def culprit_of(result):
    assert (result.status, result.json["status"]) == (0, "found")
    return result.json["culprits"][-1]["value"]


def test_two_refs_are_enough_and_the_users_checkout_is_left_alone(bisect, repo):
    repo.commit({"pyproject.toml": '[tool.bisect]\ncommand = ["python", "check.py"]\n'})
    first, culprit, last = history(repo)
    write(repo.path, {"lib.py": "staged = 1\n", "scratch.txt": "mine"})
    repo.git("add", "lib.py")
    write(repo.path, {"lib.py": "dirty = 1\n"})

    def state():
        files = {f: f.read_bytes() for f in repo.path.rglob("*") if f.is_file()}
        return files, repo.git("worktree", "list")

    before = state()
    result = bisect("run", "--good", first[:8], "--bad", last[:8])
    assert state() == before
    assert culprit_of(result) == culprit
    assert result.json["culprits"][0]["previous"] == repo.git("rev-parse", f"{culprit}^")
    assert result.json["signature"]["text"] == "AssertionError: the answer has drifted"
    assert result.json["confidence"] >= 0.99
    again = bisect.sh(result.json["reproduce"], cwd=bisect.folder)
    assert again.status == 1 and "the answer has drifted" in again.err
    inside = bisect.text("shell", result.json["id"], first[:8], "--", "git", "rev-parse", "HEAD")
    assert inside.out.strip() == first
    shown = bisect.text("show").out
    assert culprit in shown and "tune the answer" in shown and "was good in" in shown


def test_a_culprit_inside_a_merged_branch_or_the_merge_with_first_parent(bisect, repo):
    first = repo.commit({"lib.py": GOOD, "check.py": CHECK})
    repo.git("checkout", "-q", "-b", "side")
    repo.commits(2)
    culprit = repo.commit({"lib.py": BAD})
    repo.commits(2)
    repo.git("checkout", "-q", "main")
    good = repo.commits(3)[0]
    merge = repo.merge("side")
    repo.commits(2)
    result = bisect("run", "--good", good, "--bad", "HEAD", *QUICK)
    assert culprit_of(result) == culprit
    suspects = [sample["suspects"] for sample in result.json["levels"][0]["samples"]]
    assert (suspects[0], suspects[-1]) == (10, 1)
    assert culprit_of(bisect("run", "--good", first, "--first-parent", *QUICK)) == merge


def test_a_good_end_on_another_branch(bisect, repo):
    first, culprit, last = history(repo)
    repo.git("checkout", "-q", "-b", "release", first)
    assert culprit_of(bisect("run", "--good", repo.commits(2)[-1], "--bad", last, *QUICK)) == culprit
    # Here the fork is bad already, so the difference is a fix on the good end's branch.
    repo.git("checkout", "-q", "-b", "mended", culprit)
    repo.commit()
    fix = repo.commit({"lib.py": GOOD})
    result = bisect("run", "--good", repo.commit(), "--bad", last, *QUICK)
    assert (culprit_of(result), result.json["direction"]) == (fix, "fixed")


def test_an_older_bad_end_finds_the_fix(bisect, repo):
    _, culprit, _ = history(repo)
    fix = repo.commit({"lib.py": GOOD})
    repo.commits(2)
    result = bisect("run", "--good", "latest", "--bad", culprit, *QUICK)
    assert (culprit_of(result), result.json["direction"]) == (fix, "fixed")


def test_ends_are_checked_before_they_are_trusted(bisect, repo):
    first, culprit, last = history(repo)
    fails = bisect("run", "--good", culprit, "--bad", last, "--", "python", "check.py")
    assert (fails.status, fails.json["status"], fails.json["culprits"]) == (1, "good-end-fails", [])
    passes = bisect("run", "--good", first, "--bad", f"{culprit}^", *QUICK)
    assert (passes.status, passes.json["status"]) == (1, "not-reproduced")


@pytest.mark.parametrize("breakage", ["import not_here\n", "raise SystemExit(125)\n"])
def test_other_failures_are_untestable_and_may_hide_the_boundary(bisect, repo, breakage):
    first = repo.commit({"lib.py": GOOD, "check.py": CHECK})
    repo.commit({"lib.py": breakage})
    repo.commits(4)
    repo.commit({"lib.py": GOOD + "# mended\n"})
    hidden = [repo.commit({"lib.py": breakage + "# again\n"}), repo.commit(), repo.commit({"lib.py": BAD})]
    repo.commit()
    result = bisect("run", "--good", first, "--bad", "HEAD", *QUICK)
    assert (result.status, result.json["status"], result.json["candidates"]) == (1, "range", hidden)
    assert set(hidden[:2]) <= {name for names in result.json["other_failures"].values() for name in names}


def test_a_segfault_is_hunted_like_any_failure(bisect, repo):
    first = repo.commit({"check.py": "pass\n"})
    repo.commits(2)
    culprit = repo.commit({"check.py": "import ctypes\nctypes.string_at(0)\n"})
    result = bisect("run", "--good", first, "--bad", repo.commit(), *QUICK)
    assert culprit_of(result) == culprit
    assert (result.json["signature"]["kind"], result.json["signature"]["cause"]) == ("crash", "SIGSEGV")


def test_each_commit_is_installed_and_one_that_does_not_build_is_not_blamed(bisect, repo, index):
    index.add("helper", "1.0")
    first = repo.commit({**project_files("lib", needs=["helper"]), "src/lib/__init__.py": "import helper\n" + GOOD})
    repo.commit({"src/lib/__init__.py": "this does not compile"})
    repo.commit({"src/lib/__init__.py": GOOD})
    culprit = repo.commit({"src/lib/__init__.py": BAD})
    write(repo.path, {"check.py": "import expected\n" + CHECK, "expected.py": ""})  # both untracked
    result = bisect("run", "--good", first, "--scan", "--deterministic", "--", "python", repo.path / "check.py")
    assert culprit_of(result) == culprit
    assert any("unbuildable" in reason for reason in result.json["other_failures"])


def test_a_new_test_is_carried_back_and_runs_in_the_callers_folder(bisect, repo):
    first = repo.commit({"sub/lib.py": GOOD})
    culprit = repo.commit({"sub/lib.py": BAD})
    repo.commit()
    repo.commit({"sub/check.py": CHECK})
    result = bisect("run", "--good", first, "--carry", "check.py", *QUICK, cwd=repo.path / "sub")
    assert culprit_of(result) == culprit


def test_a_build_is_incremental(bisect, repo, tmp_path):
    makefile = f"lib.py: lib.in\n\tcp lib.in lib.py\n\techo built >> {tmp_path}/builds\n"
    (repo.path / "Makefile").write_text(makefile)
    repo.git("add", "Makefile")
    first = repo.commit({"lib.in": GOOD, "check.py": CHECK, ".gitignore": "lib.py\n"})
    culprit = repo.commit({"lib.in": BAD})
    repo.commits(6)
    trusting = bisect("run", "--good", first, "--build", "make", "--trust-build", *QUICK)
    assert (culprit_of(trusting), trusting.json["proof"]["proven"]) == (culprit, False)
    assert "unproven" in trusting.json["reason"]
    # It builds only when lib.in changes: for each end, for the good side again, and for the undone culprit.
    assert len((tmp_path / "builds").read_text().split()) == 4 < trusting.json["probes"]["run"]
    proved = bisect("run", "--good", first, "--build", "make", *QUICK)
    assert (culprit_of(proved), proved.json["proof"]["proven"]) == (culprit, True)


def test_a_test_is_followed_when_its_file_moves_and_a_misspelt_one_is_named(bisect, repo):
    tests = "import os\ndef test_old(): assert 0\ndef test_new(): assert not os.path.exists('flag')\n"
    first = repo.commit({"test_it.py": tests})
    culprit = repo.commit({"flag": ""})
    repo.commit({"test_it.py": None, "tests/test_it.py": tests})
    assert culprit_of(bisect("run", "--good", first, "--deterministic")) == culprit
    typo = bisect("run", "--good", first, "--fresh", "--test", "tests/test_it.py::test_nwe", "--", "pytest").json
    assert (typo["status"], sum(typo["probes"].values())) == ("cannot-run", 2)
    assert "did you mean 'tests/test_it.py::test_new'" in typo["reason"]


def test_a_reproducer_that_the_commits_lack_gets_the_remedy(bisect, repo):
    first = repo.commit()
    repo.commit({"check.py": "assert 0"})
    assert "--carry check.py" in bisect("run", "--good", first, *QUICK).json["notes"][0]
    missing = bisect.text("run", "--good", first, "--", "no-such-program")
    assert missing.status == 2 and "could not be started" in missing.err


def test_submodules_come_along(bisect, repo, tmp_path):
    inner = Repo(tmp_path / "inner")
    inner.commit({"lib.py": GOOD})
    repo.git("submodule", "add", "-q", str(inner.path), "vendor")
    first = repo.commit({"check.py": "import sys; sys.path.append('vendor')\n" + CHECK})
    repo.commit()
    inside = inner.commit({"lib.py": BAD})
    repo.git("-C", "vendor", "pull", "-q")
    repo.git("add", "vendor")
    culprit = repo.commit()
    result = bisect("run", "--good", first, "--bad", repo.commit(), *QUICK)
    assert (result.json["culprits"][0]["value"], culprit_of(result)) == (culprit, inside)


def test_a_shallow_clone_or_an_unknown_ref_gets_the_remedy(bisect, repo, tmp_path):
    first = repo.commits(3)[0]
    repo.git("clone", "-q", "--depth=2", f"file://{repo.path}", str(tmp_path / "shallow"))
    shallow = bisect("run", "--good", first, *QUICK, cwd=tmp_path / "shallow")
    assert shallow.status == 2 and "git fetch --unshallow" in shallow.err
    unknown = bisect("run", "--good", "v9", *QUICK)
    assert unknown.status == 2 and "git fetch --all --tags" in unknown.err
    write(repo.path, {"main": ""})
    both = bisect("run", "--good", "main", *QUICK)
    assert both.status == 2 and "commit:main or lock:main" in both.err


def test_commits_that_change_nothing_that_matters_share_a_result(bisect, repo):
    first, culprit, _ = history(repo, 6, 6)
    result = bisect("run", "--good", first, "--path", "lib.py", *QUICK)
    assert (culprit_of(result), result.json["probes"]["run"]) == (culprit, 2)
    assert result.json["culprits"][0]["previous"] == repo.git("rev-parse", f"{culprit}^")
    for _ in range(8):
        repo.git("commit", "-q", "--allow-empty", "-m", "empty")
    fix = repo.commit({"lib.py": GOOD})
    result = bisect("run", "--good", fix, "--bad", f"{fix}~9", "--fresh", *QUICK)
    assert (culprit_of(result), result.json["probes"]["run"]) == (fix, 2)


def test_dates_and_a_missing_good_end(bisect, repo):
    repo.commit({"lib.py": GOOD, "check.py": CHECK}, date="2026-01-01")
    repo.commit(date="2026-02-01")
    culprit = repo.commit({"lib.py": BAD}, date="2026-03-01")
    for day in range(1, 7):
        repo.commit(date=f"2026-04-0{day}")
    assert culprit_of(bisect("run", "--good", "date:2026-02-01", "--bad", "date:2026-04-02", *QUICK)) == culprit
    assert culprit_of(bisect("run", "--bad", "HEAD", *QUICK)) == culprit
    assert "no commit is as old" in bisect("run", "--good", "date:2020-01-01", *QUICK).err


def test_stored_outcomes_are_reused_only_while_all_is_the_same(bisect, repo):
    first, _, _ = history(repo)
    write(repo.path, {"mine.py": CHECK})

    def probes(*more, env=None):
        return bisect("run", "--good", first, "--deterministic", *more, "--", "python", "mine.py", env=env).json[
            "probes"
        ]

    ran = probes()["run"]
    again = probes()
    assert (again["run"], again["reused"] > 2) == (4, True)  # a pass, a failure, a pass and the undoing run now
    assert probes("--fresh") == probes(env={"PRECISION": "half"}) == {"run": ran, "reused": 0}
    write(repo.path, {"mine.py": CHECK + "# edited\n"})
    assert probes() == {"run": ran, "reused": 0}


def test_a_flaky_failure_is_found_and_a_budget_gives_the_range(bisect, repo, tmp_path):
    script = f"echo >> {tmp_path}/runs; test ! -e broken || test $(($(wc -l < {tmp_path}/runs) % 2)) = 1\n"
    first = repo.commit({"check.sh": script})
    repo.commits(5)
    culprit = repo.commit({"broken": ""})
    repo.commits(5)
    result = bisect("run", "--good", first, "--confidence", "0.999", "--", "sh", "check.sh")
    assert culprit_of(result) == culprit
    assert result.json["failure_rate"] < 0.9
    short = bisect("run", "--good", first, "--fresh", "--max-probes", "4", "--", "sh", "check.sh").json
    assert (short["status"], short["probes"]["run"]) == ("inconclusive", 4) and culprit in short["candidates"]


def test_a_hang_is_hunted_under_a_short_cap_and_confirmed_under_the_full_one(bisect, repo):
    first = repo.commit({"check.sh": "true\n"})
    repo.commits(3)
    culprit = repo.commit({"check.sh": "sleep 600\n"})
    repo.commits(3)
    result = bisect("run", "--good", first, "--deterministic", "--timeout", "5", "--", "sh", "check.sh")
    assert (culprit_of(result), result.json["signature"]["kind"]) == (culprit, "hang")
    full = [s["candidate"] for s in result.json["levels"][0]["samples"] if s["seconds"] >= 4.9]
    assert full == [culprit]


def test_a_commit_that_is_only_slow_is_not_blamed_for_a_hang(bisect, repo):
    first = repo.commit({"check.sh": "true\n"})
    repo.commit({"check.sh": "sleep 1.6\n"})
    culprit = repo.commit({"check.sh": "sleep 600\n"})
    assert (
        culprit_of(bisect("run", "--good", first, "--deterministic", "--timeout", "4", "--", "sh", "check.sh"))
        == culprit
    )


def test_slowdowns_by_wall_time_and_by_a_printed_number(bisect, repo):
    first = repo.commit({"check.sh": "sleep 0.02; echo rate=1,000\n"})
    repo.commit({"check.sh": "sleep 0.02; echo rate=900\n"})
    culprit = repo.commit({"check.sh": "sleep 0.5; echo rate=300\n"})
    repo.commit()
    for criterion in (("--slower-than", "5"), ("--metric", r"rate=([\d,]+)")):
        result = bisect("run", "--good", first, "--deterministic", *criterion, "--", "sh", "check.sh")
        assert (culprit_of(result), result.json["signature"]["kind"]) == (culprit, "slow")


def test_parallel_probes_begin_with_both_ends_and_the_useless_are_cancelled(bisect, repo):
    first = repo.commit({"check.sh": "true\n"})
    repo.commit({"check.sh": "sleep 600\n"})
    repo.commits(9)
    repo.commit({"check.sh": "true # quick again\n"})
    repo.commits(8)
    culprit = repo.commit({"check.sh": "false\n"})
    result = bisect(
        "run", "--good", first, "--bad", repo.commit(), "-j", "5", "--deterministic", "--", "sh", "check.sh"
    )
    assert culprit_of(result) == culprit
    assert "hang" not in [sample["outcome"] for sample in result.json["levels"][0]["samples"]]


def test_one_test_is_hunted_among_others_and_a_skip_is_no_pass(bisect, repo):
    tests = "import pytest\ndef test_old(): assert 0, 'failed all along'\ndef test_new(): {}\n"
    first = repo.commit({"test_it.py": tests.format("pass")})
    skipped = repo.commit({"test_it.py": tests.format("pytest.skip('no GPU')")})
    failing = repo.commit({"test_it.py": tests.format("assert 1 == 2")})
    for more in ((), ("--test", "test_it.py::test_new")):
        result = bisect("run", "--good", first, "--deterministic", *more).json
        assert (result["status"], result["candidates"]) == ("range", [skipped, failing])
        assert result["signature"]["test"] == "test_it.py::test_new"


def test_match_and_any_failure_override_the_learnt_signature(bisect, repo):
    first = repo.commit({"check.py": "pass\n"})
    other = repo.commit({"check.py": "raise OSError('disk on fire')\n"})
    repo.commit({"check.py": "raise KeyError('lost key')\n"})
    assert culprit_of(bisect("run", "--good", first, "--any-failure", *QUICK)) == other
    assert culprit_of(bisect("run", "--good", first, "--match", "fire|lost", *QUICK)) == other
    assert bisect("run", "--good", first, "--match", "unrelated", *QUICK).json["status"] == "not-reproduced"


def test_an_inherited_pythonpath_means_each_commit(bisect, repo):
    first = repo.commit({"src/lib.py": GOOD, "check.py": CHECK})
    culprit = repo.commit({"src/lib.py": BAD})
    env = {"PYTHONPATH": str(repo.path / "src")}
    assert (
        culprit_of(bisect("run", "--good", first, "--deterministic", "--", sys.executable, "check.py", env=env))
        == culprit
    )
