"""A reproducer shows the failure in another folder, with nothing of ours and none of the user's variables."""

import os
import shutil
import subprocess
import sys

import pytest

from kit import write

BREAKS = "def shape(): raise ValueError('lost its shape at 17')"


@pytest.fixture
def elsewhere(bisect, tmp_path):
    """A function that moves the folder `r` away, removes the user's files and ours, and runs one side of it."""
    folder = tmp_path / "another machine"

    def run(side, source="r", **variables):
        if not folder.exists():
            shutil.move(bisect.cwd / source, folder)
            for ours in (bisect.cache, bisect.home):
                shutil.rmtree(ours)
            bisect.cwd.rename(tmp_path / "gone")
        env = {name: value for name, value in bisect.env.items() if name.startswith("PIP_")}
        env |= {"PATH": os.defpath, "PYTHON": os.path.realpath(sys.executable), **variables}
        done = subprocess.run(["sh", "run.sh", side], cwd=folder, env=env, capture_output=True, text=True)
        print(done.stdout, done.stderr)
        return done.returncode, done.stdout + done.stderr

    return run


def search(bisect, *arguments, **more):
    """Return the reproducer of a search, and its report."""
    result = bisect("run", "--deterministic", "--repro", "r", "--markdown", "r.md", *arguments, **more).json
    report = (bisect.cwd / "r.md").read_text()
    assert str(bisect.folder) not in report
    for file in (bisect.cwd / "r").rglob("*"):
        assert not file.is_file() or bytes(bisect.folder) not in file.read_bytes(), file
    return result["reproducer"], report


def test_a_release(bisect, index, elsewhere):
    index.add("steady", "1.0")
    for version, code in {"1.0": "def shape(): pass", "1.1": BREAKS, "1.2": BREAKS, "1.3": "def shape(): pass"}.items():
        index.add("lib", version, code, requires=["steady"])
    script = "import helper, lib\nassert open('data.txt').read()\nlib.shape()\n"
    write(bisect.cwd, {"repro.py": script, "helper.py": "", "data.txt": "1", "private.txt": "plans"})
    ends = ("--package", "lib", "--good", "1.0", "--bad", "1.2", "--trust-repro")
    _, report = search(bisect, *ends, "--", "python", bisect.cwd / "repro.py")

    assert report.startswith("# `ValueError: lost its shape at 17 (introduced by lib 1.1)`\n")
    frame = 'File "site-packages/lib/__init__.py", line 2, in shape'
    for part in (frame, script, "pip install lib==1.1\n", "\npython repro.py\n", "fixed in lib 1.3", "not been run"):
        assert part in report
    assert {file.name for file in (bisect.cwd / "r/files").iterdir()} == {"repro.py", "helper.py", "data.txt"}
    index.add("steady", "2.0", "raise ImportError")
    status, output = elsewhere("bad")
    assert status == 1 and "lost its shape at 17" in output
    assert elsewhere("good")[0] == 0
    assert list(bisect.folder.glob("another machine/work/good/env/lib/*/site-packages/steady-1.0.dist-info"))


def test_commits_that_were_never_pushed_travel_with_it(bisect, repo, elsewhere):
    repo.commit({"sub/lib.py": "def shape(): pass"})
    repo.commit({"sub/lib.py": BREAKS})
    write(bisect.cwd, {"sub/check.py": "import lib; lib.shape()"})
    made, report = search(bisect, "--good", "HEAD~1", "--", "sh", "-c", "cd sub && python ./check.py", "sub/check.py")
    assert (made["status"], made["holds_source"], made["needs"]) == ("confirmed", True, [])
    assert 'File "sub/lib.py", line 1, in shape' in report and "Both sides were run" in report
    assert (elsewhere("good")[0], elsewhere("bad")[0]) == (0, 1)


def test_pushed_commits_are_cloned_and_linked(bisect, repo, elsewhere, tmp_path):
    good = repo.commit({"check.py": "import ctypes"})
    bad = repo.commit({"check.py": "import ctypes; ctypes.string_at(0)"})
    repo.git("remote", "add", "origin", "https://ci:hunter2hunter2@forge.example/team/app.git")
    repo.git("update-ref", "refs/remotes/origin/main", bad)
    made, report = search(bisect, "--good", good, "--", "python", "check.py")
    assert (made["status"], made["holds_source"], made["needs"]) == ("confirmed", False, ["git"])
    for commit in (good, bad):
        assert f"<https://forge.example/team/app/commit/{commit}>" in report
    assert "```python\nimport ctypes; ctypes.string_at(0)\n```" in report
    assert "in string_at" in report and "hunter2" not in report + (bisect.cwd / "r/run.sh").read_text()
    status, output = elsewhere("bad", REPOSITORY=str(tmp_path / "gone"))
    assert status == 139 and "in string_at" in output


def test_a_variable_and_a_secret(bisect, elsewhere):
    check = "import os; assert len(os.environ['API_TOKEN']) == 12; assert 'FAST' not in os.environ, 'too fast'"
    write(bisect.cwd, {"good.env": "A=1\nB=1\n", "bad.env": "A=2\nB=1\nFAST=1\n", "check.py": check})
    ends = ("--good", "env:good.env", "--bad", "env:bad.env", "--env", "API_TOKEN=zq81jfk29dmw")
    made, report = search(bisect, *ends, "--", "python", "check.py")
    assert (made["status"], made["needs"]) == ("confirmed", ["the variable API_TOKEN"])
    assert "zq81" not in report + (bisect.cwd / "r/run.sh").read_text()
    assert "not needed for the failure: `A`" in report
    status, output = elsewhere("good")
    assert status == 125 and "API_TOKEN" in output
    assert elsewhere("good", API_TOKEN="x" * 12, FAST="1")[0] == 0
    assert "too fast" in elsewhere("bad", API_TOKEN="x" * 12)[1]


@pytest.mark.stress
def test_a_number_is_held_against_the_good_side_of_the_same_machine(bisect, elsewhere):
    write(bisect.cwd, {"b.sh": 'echo "io: 5 ms"; echo "sum: $((${SLOW:-1} * ($1 < 3 ? 10 : 20))) ms"'})
    metric = ("--metric", r"(?P<name>\w+): (?P<value>\S+) ms")
    made, _ = search(bisect, "--good", "value:1", "--bad", "value:4", *metric, "--", "sh", "b.sh", "{value}")
    assert made["status"] == "confirmed"
    status, output = elsewhere("bad", SLOW="7")
    assert status == 1 and "sum: 140, where the good side gave 70" in output


@pytest.mark.stress
def test_an_output_is_compared(bisect, elsewhere):
    command = ("sh", "-c", "echo total $(({value} / 3)) > out.txt")
    made, _ = search(bisect, "--good", "value:1", "--bad", "value:4", "--compare", "out.txt", "--", *command)
    assert made["status"] == "confirmed"
    status, output = elsewhere("bad")
    assert status == 1 and "-total 0\n+total 1" in output


@pytest.mark.stress
def test_a_hang_is_ended_and_a_server_is_started(bisect, elsewhere):
    client = "import os, sys, time, urllib.request\nurllib.request.urlopen('http://127.0.0.1:' + sys.argv[1])\n"
    write(bisect.cwd, {"client.py": client + "def wait(): time.sleep(99 * int(sys.argv[2]))\nwait()"})
    options = ("--timeout", "2", "--serve", "python -m http.server --bind 127.0.0.1 {port}")
    command = ("python", "client.py", "{port}", "{value}")
    made, report = search(bisect, "--good", "value:0", "--bad", "value:1", *options, "--", *command)
    assert made["status"] == "confirmed" and "line 3 in wait" in report


def test_one_that_leans_on_the_users_shell_is_not_offered(bisect, repo):
    repo.commit({"check.sh": "true"})
    repo.commit({"check.sh": 'test -z "$FROM_MY_SHELL"'})
    made, report = search(bisect, "--good", "HEAD~1", "--", "sh", "check.sh", env={"FROM_MY_SHELL": "1"})
    assert made["status"] == "failed" and made["reason"].startswith("`sh run.sh bad` passed")
    assert "No reproducer is attached" in report and "shows the failure" not in report


def test_a_folder_of_the_users_is_never_replaced(bisect):
    write(bisect.cwd, {"r/run.sh": "mine"})
    refused = bisect.text("run", "--good", "value:0", "--bad", "value:1", "--repro", "r", "--", "true")
    assert refused.status == 2 and "is not empty" in refused.err
    assert (bisect.cwd / "r/run.sh").read_text() == "mine"


def test_a_draft_has_its_reproducer_beside_it(bisect, repo, elsewhere):
    bisect.runs_reproducers = True
    matrix = 'command = "sh check.sh"\naxes.arch = { env = "ARCH", values = ["old", "new"] }'
    repo.commit({"m.toml": matrix, "check.sh": '[ $ARCH = old ] || { echo "no kernel for this card" >&2; exit 3; }'})
    (finding,) = bisect("sweep", "m.toml", "--deterministic", "--repeats", "1", "--out", "out").json["findings"]
    draft = (bisect.cwd / finding["draft"]).read_text()
    assert "if and only if arch = new" in draft and "ARCH=new sh check.sh" in draft and "Both sides were run" in draft
    folder = f"out/drafts/{finding['fingerprint']}.repro"
    assert (elsewhere("good", folder)[0], elsewhere("bad", folder)) == (0, (3, "no kernel for this card\n"))


def test_a_search_that_asks_for_no_report_runs_nothing_more(bisect, index):
    for version, code in {"1.0": "def shape(): pass", "1.1": BREAKS, "1.2": "def shape(): pass"}.items():
        index.add("lib", version, code)
    ends = ("--package", "lib", "--good", "1.0", "--bad", "1.1", "--deterministic")
    result = bisect("run", *ends, "--", "python", "-c", "import lib; lib.shape()").json
    assert (result["latest"], result["reproducer"]["status"], result["reproducer"]["folder"]) == ("", "not-run", "")
    report = bisect.text("show", "--markdown", "-").out
    assert "The newest release was not tested." in report and "pip install lib==1.1\n" in report
