"""Being killed, interrupted, starved of disk, or run four times at once."""

import random
import shutil
import signal
import sqlite3
import subprocess
import time
from contextlib import closing

import psutil
import pytest

from kit import Ran, alive, wait_for, write

OK, BROKEN = "def work(): pass", "def work(): raise ValueError('the widget lost its shape')"
RELEASES = ("run", "--package", "pkg", "--good", "1.0", "--bad", "1.15", "--deterministic", "--", "sh", "check.sh")
MATRIX = 'command = "sh check.sh"\naxes.pkg = { package = "pkg", values = ["1.0", "1.8", "1.9", "1.15"] }\n'
TESTS = """
    import os, pytest
    @pytest.mark.parametrize("n", range(2))
    def test_n(n):
        print(os.getpid(), file=open(os.environ["PIDS"], "a"))
        assert n
"""
CELLS = {"pkg=1.0": "pass", "pkg=1.8": "pass", "pkg=1.9": "fail", "pkg=1.15": "fail"}
# For each command: its arguments, the probes that it needs, and whether its result is right.
WORK = {
    "run": (RELEASES, 6, lambda result: result.culprits() == [("version", "pkg", "1.9")]),
    "matrix": (("matrix", "m.toml"), 4, lambda result: result.by_id() == CELLS),
    "sweep": (
        ("sweep", "m.toml", "--deterministic"),
        7,
        lambda result: (
            [(f["state"], f["culprits"][-1]["value"]) for f in result.json["findings"]] == [("new-lane", "1.9")]
        ),
    ),
    "triage": (
        ("triage", "test_a.py", "--repeats", "1"),
        2,
        lambda result: list(result.by_id("tests", "verdict").values()) == ["fail", "pass"],
    ),
}


@pytest.fixture
def pids(bisect, index, tmp_path):
    """Sets up the work, and returns the processes that its probes have started so far."""
    for minor in range(16):
        index.add("pkg", f"1.{minor}", BROKEN if minor >= 9 else OK)
    script = (
        'setsid sleep 600 &\necho $! >> "$PIDS"\ntest ! -e "$PIDS.hold" || wait\npython -c "import pkg; pkg.work()"'
    )
    write(tmp_path, {"pids": "", "work/check.sh": script, "work/m.toml": MATRIX, "work/test_a.py": TESTS})
    bisect.env["PIDS"] = str(tmp_path / "pids")
    return lambda: (tmp_path / "pids").read_text().split()


def is_sound(bisect):
    with closing(sqlite3.connect(bisect.home / "history.sqlite")) as db:
        return db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


FURTHER_SEEDS = [("run", 3), *((kind, seed) for kind in WORK for seed in (1, 2))]


@pytest.mark.parametrize(
    ("kind", "seed"),
    [*((kind, 0) for kind in WORK), *(pytest.param(*case, marks=pytest.mark.stress) for case in FURTHER_SEEDS)],
)
def test_a_run_that_is_killed_again_and_again_loses_only_the_probes_in_flight(bisect, pids, kind, seed):
    """Four kill points for each seed, in the run itself and in its resumption: 52 in all."""
    (arguments, needed, is_right), rng = WORK[kind], random.Random(f"{kind}{seed}")
    id, kills = None, 4
    for _ in range(kills):
        with bisect.fork(*(("resume", id) if id else arguments)) as process:
            process.stderr.readline()  # its first word of progress
            time.sleep(rng.uniform(0, 0.3))
            process.kill()
        (id,) = (folder.name for folder in (bisect.home / "logs").glob("2*"))
    assert is_right(bisect("resume", id))
    assert len(pids()) <= needed + kills and not any(map(alive, pids()))
    assert is_sound(bisect) and bisect("resume").status == 2


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_prints_the_range_so_far_and_leaves_no_process(bisect, pids, tmp_path, how):
    with open(bisect.cwd / "check.sh", "a") as script:
        script.write('\nstatus=$?; test $(wc -l < "$PIDS") != 3 || touch "$PIDS.hold"; exit $status')
    with bisect.start(*RELEASES) as process:
        wait_for(lambda: len(pids()) == 4)
        process.send_signal(how)
        out, err = process.communicate(timeout=30)
    assert process.returncode == 130 and not any(map(alive, pids()))
    assert "1.9" in out.partition("Could be")[2] and "bisect resume" in err
    (tmp_path / "pids.hold").unlink()
    resumed = bisect("resume")
    assert resumed.culprits() == [("version", "pkg", "1.9")] and resumed.json["probes"]["reused"] == 3


def test_resume_ends_what_is_left_when_the_supervisors_were_killed_too(bisect, pids, tmp_path):
    (tmp_path / "pids.hold").touch()
    with bisect.fork("matrix", "m.toml") as process:
        wait_for(pids)
        process.send_signal(signal.SIGSTOP)
        for child in psutil.Process(process.pid).children():
            child.kill()
        process.kill()
    (tmp_path / "pids.hold").unlink()
    assert alive(pids()[0])
    assert bisect("resume").by_id() == CELLS and not any(map(alive, pids()))


def test_four_commands_at_once_share_one_cache_and_one_history(bisect, pids):
    kinds = ("run", "matrix", "sweep", "run")
    started = [bisect.start(WORK[kind][0][0], "--json", "-", *WORK[kind][0][1:]) for kind in kinds]
    for kind, process in zip(kinds, started, strict=True):
        out, err = process.communicate()
        assert WORK[kind][2](Ran(process.returncode, out, err))
    assert is_sound(bisect) and len(bisect("history").json["rows"]) == 4
    assert all(len(list(home.glob("????????/env"))) <= 1 for home in bisect.cache.glob("envs/[0-9a-f]*"))


def test_a_cache_that_is_deleted_between_or_during_probes_changes_no_verdict(bisect, pids):
    assert WORK["run"][2](bisect(*RELEASES))
    shutil.rmtree(bisect.cache)
    script = (bisect.cwd / "check.sh").read_text()
    wipe = 'test $(wc -l < "$PIDS") != 8 || find "$BISECT_CACHE" -mindepth 1 -delete\n'
    write(bisect.cwd, {"check.sh": wipe + script})
    result = bisect(*RELEASES)
    assert WORK["run"][2](result) and result.json["other_failures"] == {}


@pytest.mark.parametrize("what", ["BISECT_CACHE", "BISECT_HOME"])
def test_a_full_disk_is_named_and_the_run_goes_on_once_there_is_room(bisect, pids, tmp_path, what):
    if subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("a small file system needs a mount namespace")
    (disk := tmp_path / "disk").mkdir()
    script = (bisect.cwd / "check.sh").read_text()
    write(bisect.cwd, {"check.sh": f'test $(wc -l < "$PIDS") != 2 || cat /dev/zero > {disk}/filler 2>&-\n{script}'})
    steps = f"""
        mount -t tmpfs -o size=8m tmpfs {disk} && export {what}={disk}/bisect
        bisect {" ".join(RELEASES)} > {tmp_path}/full.txt 2>&1; echo $? > {tmp_path}/status
        rm {disk}/filler; bisect resume --json -
    """
    resumed = bisect.sh(f"unshare -rm sh {write(tmp_path, {'steps.sh': steps})}/steps.sh")
    said = (tmp_path / "full.txt").read_text()
    assert (tmp_path / "status").read_text() == "3\n" and "Traceback" not in said
    assert "disk is full" in said or "No space left" in said
    assert WORK["run"][2](resumed)
