"""Shared folders, read-only histories, closed pipes and other people's runs."""

import json
import os
import subprocess

import pytest

from kit import Repo, write
from matrix_bisect.commands.maintenance.gc import gc
from matrix_bisect.commands.maintenance.recall import to_resume
from matrix_bisect.config.options import Options
from matrix_bisect.config.project import Request
from matrix_bisect.runtime.session import run_lock
from matrix_bisect.store.history import History
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.files import OWN_FOLDER_MARK, lock

KEY = "0123456789abcdef0123"
MATRIX = {"m.toml": 'command = ["true"]'}
USERS_FILES = (
    *("work/data/a", "work/0123456789ab/a", "tmp/a", "tmp/tmpabcdefgh/a", "envs/base/a", f"envs/{KEY}/a", "uv/a"),
    *("wheels/a.whl", f"wheels/{KEY}/a.whl", f"checkouts/{KEY}/0/a", "checkouts/project/src/a", "repos/project/a"),
    *(f"base/{KEY}/a", "layouts/a/a", "downloads/a/a", "logs/a.log", "logs/20260101-000000-abcd/0001.log"),
)


def test_gc_in_a_shared_folder_removes_only_what_we_made_and_names_it_all(bisect, repo, tmp_path):
    shared = write(tmp_path / "shared", dict.fromkeys(USERS_FILES, "mine"))
    for path in shared.rglob("*"):
        os.utime(path, (0, 0))
    bisect.env |= {"BISECT_CACHE": str(shared), "BISECT_HOME": str(shared)}
    good, bad = repo.commit(), repo.commit({"bug": ""})
    assert bisect("run", "--good", good, "--bad", bad, "--deterministic", "--", "test", "!", "-e", "bug").status == 0
    before = set(shared.rglob("*"))
    rows = bisect("gc", "--max-size", "0").json["rows"]
    assert {(shared / name).read_text() for name in USERS_FILES} == {"mine"}
    gone = before - set(shared.rglob("*"))
    named = {row["value"].rpartition(" (")[0]: row["what"] for row in rows if row["what"].startswith("removed ")}
    assert set(named) == {str(path) for path in gone if path.parent not in gone}
    assert {"removed environment", "removed checkout", "removed log folder"} <= set(named.values())


def test_gc_cleans_a_cache_of_an_older_release_and_what_killed_runs_left(tmp_path, monkeypatch):
    names = (f"work/{OWN_FOLDER_MARK}", f"locks/{KEY}.lock", f"repos/{KEY}.lock")
    doomed = (f"wheels/{KEY}/a.whl", f"repos/{KEY}/HEAD", "uv/archive-v0/a", "tmp/tmpabcdefgh/1.1/plan.json")
    cache = write(tmp_path / "cache", dict.fromkeys((*names, *doomed, "work/0123456789ab/use.lock"), "x"))
    write(cache, {"uv/CACHEDIR.TAG": "Signature: 8a477f597d28d172789f06886806bc55"})
    monkeypatch.setenv("BISECT_CACHE", str(cache))
    monkeypatch.setenv("BISECT_HOME", str(tmp_path / "home"))
    with lock(cache / "work/0123456789ab/use.lock", shared=True):
        gc(1 << 30)
        assert all((cache / name).exists() for name in doomed)
    gc(0)
    assert not any((cache / name).exists() for name in (*doomed, "work/0123456789ab"))


def test_gc_keeps_logs_under_the_size_and_gives_up_those_of_unfinished_runs_last(tmp_path, monkeypatch):
    monkeypatch.setenv("BISECT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("BISECT_HOME", str(tmp_path))
    running, old, unfinished, newer = ids = [f"2026010{day}-000000-abcd" for day in range(1, 5)]
    with History() as history:
        for age, id in enumerate(ids):
            history.start_run(id, "run", "", {})
            history.save_result(id, None, "", finished=id != unfinished)
            os.utime(write(tmp_path / "logs" / id, {"0001.log": "x" * 1000, ".running": ""}), (age, age))
        with lock(run_lock(history, running)):
            for limit, left in [(3000, [running, unfinished, newer]), (2000, [running, unfinished]), (1, [running])]:
                gc(limit)
                assert sorted(path.name for path in tmp_path.glob("logs/2*")) == left
        assert history.run(old).finished


def test_resume_takes_only_a_run_of_this_project(tmp_path):
    ours, theirs = Repo(tmp_path / "ours").path, Repo(tmp_path / "theirs").path
    with History(tmp_path / "home") as history:
        for id, folder in (("first", ours / "tests"), ("second", theirs), ("third", tmp_path)):
            history.start_run(id, "run", "", Request("run", str(folder), Options()))
        assert to_resume(history, None, ours / "src").id == "first"
        assert to_resume(history, "second", ours).id == "second"
        with pytest.raises(UsageError, match="bisect resume third"):
            to_resume(history, None, tmp_path / "elsewhere")


def test_a_closed_pipe_loses_neither_the_result_nor_the_status(bisect):
    write(bisect.cwd, MATRIX)
    reader, writer = os.pipe()
    os.close(reader)
    with bisect.start("matrix", "m.toml", "--markdown", "-", "--json", "o.json", stdout=writer, stderr=writer) as run:
        os.close(writer)
    assert run.returncode == 0
    assert json.loads((bisect.cwd / "o.json").read_text())["cells"][0]["status"] == "pass"


def test_a_history_on_a_read_only_file_system_can_be_read(bisect):
    if subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("a read-only file system needs a mount namespace")
    write(bisect.cwd, MATRIX)
    id = bisect("matrix", "m.toml").json["id"]
    steps = f"mount --bind -o ro {bisect.home} {bisect.home} && bisect show --json - && bisect matrix m.toml"
    ran = bisect.sh(f"unshare -rm sh -c '{steps}'")
    assert ran.json["id"] == id
    assert ran.status == 3 and "read-only" in ran.err
