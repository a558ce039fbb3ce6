"""`bisect run --by-hand` and `bisect mark`, between every kind of end."""

import shlex
import shutil

import pytest

from kit import Repo, project_files, write
from matrix_bisect.config.options import Options
from matrix_bisect.config.project import make_request
from matrix_bisect.store.history import History
from matrix_bisect.support.errors import UsageError


def start(bisect, *arguments):
    return bisect("run", "--by-hand", *arguments)


def values(bisect, good, bad, *arguments):
    return start(bisect, "--good", f"value:{good}", "--bad", f"value:{bad}", *arguments)


def finish(bisect, result, is_bad):
    """Mark the first open probe until there is an answer."""
    for _ in range(20):
        if result.json["status"] != "waiting":
            return result
        assert result.status == 0
        probe = result.json["next"][0]
        result = bisect("mark", "bad" if is_bad(probe) else "good", probe["point"])
    raise AssertionError("the search does not end")


def entered(bisect, line):
    """Run a line of the result, without the variables and the program that it begins with."""
    words = shlex.split(line)
    return bisect.text(*words[words.index("shell") :])


def open_values(result):
    return [probe["value"] for probe in result.json["next"]]


def test_the_report_waits_for_the_answer_and_claims_no_run(bisect):
    values(bisect, 0, 2, "--markdown", "r.md", "--html", "r.html")
    assert "bisect mark good" in (bisect.cwd / "r.md").read_text()
    bisect.text("mark", "bad")
    bisect.text("mark", "good")
    report = (bisect.cwd / "r.md").read_text()
    assert report.startswith("# `Introduced by value 1`") and "seen to pass" not in report


def test_a_person_finds_a_value_and_takes_a_mark_back(bisect):
    first = bisect.text("run", "--by-hand", "--good", "value:a", "--bad", "value:e", "--values", "a,b,c,d,e")
    assert first.status == 0 and "Waiting for a mark on value c" in first.out and "bisect mark good" in first.out
    assert "value d" in bisect.text("mark", "good").out
    assert "value c" in bisect.text("mark", "undo").out
    assert bisect("history").json["rows"][0]["result"] == "waiting"

    shutil.rmtree(bisect.cache)  # only the history has to last
    assert open_values(bisect("resume")) == ["c"]
    bisect.text("mark", "bad")
    answer = bisect.text("mark", "good")
    assert answer.status == 0 and "Introduced by value c" in answer.out
    assert "rests on 2 marks" in answer.out and "clean" not in answer.out

    stored = bisect("show").json
    assert stored["marks"] == [{"label": "c", "mark": "bad"}, {"label": "b", "mark": "good"}]
    assert (stored["proof"]["proven"], stored["probes"]["run"], stored["next"]) == (False, 0, [])
    assert "has its answer" in bisect.text("mark", "good").err
    assert open_values(bisect("mark", "good", "c")) == ["d"]  # a second mark corrects the first


def test_commits_are_built_only_when_entered_and_marks_serve_no_other_search(bisect, repo, tmp_path):
    builds = tmp_path / "builds"
    files = project_files("app")
    files["backend.py"] = f"open({str(builds)!r}, 'a').close()\n{files['backend.py']}"
    commits = [repo.commit({**files, "src/app.py": f"N = {number}"}, f"step {number}") for number in range(5)]
    write(bisect.cwd, {"check.py": "import app; print('N is', app.N); assert app.N < 4"})
    search = ("--good", commits[0], "--", "python", "check.py")

    result = start(bisect, *search)
    (probe,) = result.json["next"]
    assert (probe["label"], probe["value"], probe["detail"][:6]) == (commits[2], commits[2], "step 2")
    repo.git("checkout", "-q", commits[2])  # as a person may, to look
    answer = finish(bisect, result, lambda probe: probe["value"] != commits[1])  # which is not what the script says
    assert answer.culprits() == [("commit", "app", commits[2])]
    assert not builds.exists()

    ran = entered(bisect, probe["command"])
    assert (ran.status, ran.out, builds.exists()) == (0, "N is 2\n", True)
    repo.git("checkout", "-q", "main")
    ordinary = bisect("run", "--deterministic", *search)
    assert ordinary.culprits() == [("commit", "app", commits[4])] and ordinary.json["probes"]["reused"] == 0


def test_it_goes_from_locks_to_a_release_to_a_commit(bisect, index, tmp_path):
    core = Repo(tmp_path / "core")
    for number in range(1, 5):
        if number == 3:
            core.commit()
        commit = core.commit({**project_files("core", f"{number}.0"), "src/core.py": f"VERSION = '{number}.0'"})
        if number == 3:
            culprit = commit
            core.commit()
        core.git("tag", f"v{number}.0")
        index.add("core", f"{number}.0")
        index.add("other", f"{number}.0")
    write(bisect.cwd, {"old.txt": "core==1.0\nother==1.0", "new.txt": "core==4.0\nother==4.0"})
    script = "import core; assert core.VERSION < '3'"

    result = start(bisect, "--good", "old.txt", "--bad", "new.txt", "--source", core.path, "--", "python", "-c", script)
    assert result.json["next"][0]["requirements"] == ["core==4.0", "other==1.0"]
    answer = finish(bisect, result, lambda probe: entered(bisect, probe["command"]).status)
    assert answer.culprits() == [("pin", "core", "4.0"), ("version", "core", "3.0"), ("commit", "core", culprit)]


def test_the_marks_inside_a_culprit_that_was_taken_back_do_not_count(bisect, index):
    for version in ("1", "2", "3"):
        index.add("one", version)
        index.add("two", version)
    axes = "".join(f'[axes.{name}]\npackage = "{name}"\nvalues = ["1", "3"]\n' for name in ("one", "two"))
    write(bisect.cwd, {"m.toml": f'command = "true"\nrequires = ["cuda"]\n{axes}'})

    def blames(package):
        return lambda probe: f"{package}==1" not in probe["requirements"]

    result = start(bisect, "--matrix", "m.toml", "--good", "one=1,two=1", "--bad", "one=3,two=3")
    first = result.json["next"][0]["point"]
    assert finish(bisect, result, blames("one")).culprits() == [("axis", "one", "3"), ("version", "one", "2")]
    answer = finish(bisect, bisect("mark", "undo", first), lambda probe: "two==3" in probe["requirements"])
    assert answer.culprits() == [("axis", "two", "3"), ("version", "two", "3")]


def test_a_variable_is_found_and_a_secret_is_not_stored(bisect):
    secret = "ghp_" + "s3cr3t" * 6
    write(bisect.cwd, {"good.env": f"A=1\nB=1\nMY_TOKEN={secret}", "bad.env": f"A=2\nB=2\nMY_TOKEN={secret}"})
    result = start(bisect, "--good", "env:good.env", "--bad", "env:bad.env")
    (probe,) = result.json["next"]
    assert probe["command"] == probe["shell"]
    assert entered(bisect, probe["command"] + " -- sh -c 'echo $A $B'").out == "2 1\n"
    assert "no command" in entered(bisect, probe["command"] + " --rerun").err
    assert finish(bisect, result, lambda probe: "B" in probe["detail"]).culprits() == [("variable", "B", "2")]
    with History(bisect.home) as history:
        assert secret not in str(history.facts(f"{result.json['id']} offers"))


def test_a_mark_that_serves_several_searches_among_mixes_is_counted_once(bisect):
    write(bisect.cwd, {"good.env": "A=1\nB=1", "bad.env": "A=2\nB=2"})
    result = start(bisect, "--good", "env:good.env", "--bad", "env:bad.env")
    answer = finish(bisect, result, lambda probe: "A" in probe["detail"] and "B" in probe["detail"])
    assert [name for _, name, _ in answer.culprits()] == ["A", "B"]
    counted = [sample["candidate"] for sample in answer.json["levels"][0]["samples"]]
    assert sorted(counted) == sorted(mark["label"] for mark in answer.json["marks"])


def test_a_commit_is_followed_into_the_submodule_that_it_moves(bisect, repo, tmp_path):
    inner = Repo(tmp_path / "inner")
    inside = [inner.commit({"state": state}) for state in ("good", "bad", "bad too")]
    repo.git("submodule", "add", "-q", str(inner.path), "lib")
    for commit in (inside[0], inside[2]):
        repo.git("-C", "lib", "checkout", "-q", commit)
        repo.git("add", "lib")
        outer = repo.commit()
    result = start(bisect, "--good", "HEAD~1", "--", "grep", "good", "lib/state")
    answer = finish(bisect, result, lambda probe: entered(bisect, probe["command"]).status)
    assert [value for _, _, value in answer.culprits()] == [outer, inside[1]]


def test_jobs_may_mark_at_once_and_late(bisect, tmp_path):
    result = values(bisect, 0, 4, "-j", "3")
    assert sorted(open_values(result)) == ["1", "2", "3"]
    assert "3 probes are open" in bisect.text("mark", "good").err

    assert f"--run-id {result.json['id']}" in bisect.text("mark", "good", "1", cwd=tmp_path).err
    marks = [("good", "1"), ("bad", "2"), ("bad", "3")]
    jobs = [bisect.fork("mark", *mark, "--run-id", result.json["id"], cwd=tmp_path) for mark in marks]
    for job in jobs:
        with job:
            job.communicate()
    assert [job.returncode for job in jobs] == [0, 0, 0]
    answer = bisect("show")
    assert (answer.culprits(), len(answer.json["marks"])) == ([("value", "", "2")], 3)


def test_a_mark_that_cannot_be_placed_is_refused(bisect):
    assert "no search by hand" in bisect.text("mark", "good").err
    assert open_values(values(bisect, 0, 256)) == ["128"]
    for arguments, message in [
        ("god", "did you mean"),
        ("good 12", "it waits for 128"),
        ("undo", "no mark to take back"),
    ]:
        refused = bisect.text("mark", *arguments.split())
        assert refused.status == 2 and message in refused.err


@pytest.mark.parametrize("option", ["--match=x", "--measure=time", "--executor=ray"])
def test_options_that_judge_or_run_probes_are_refused_but_not_as_the_projects_defaults(tmp_path, option):
    name, _, value = option.removeprefix("--").partition("=")
    with pytest.raises(UsageError, match=f"--{name} does not go with --by-hand"):
        make_request("run", Options(by_hand=True, **{name: value}), cwd=tmp_path)
    write(tmp_path, {"pyproject.toml": f'[tool.bisect]\n{name} = "{value}"'})
    assert make_request("run", Options(by_hand=True), cwd=tmp_path).options == Options(by_hand=True)
