"""`--executor slurm`, on a real Slurm. `nox -s slurm` runs these in a network namespace."""

import contextlib
import json
import re
import signal
import time
from pathlib import Path

import pytest

from kit import alive, project_files, wait_for, write
from kit.engine import Engine
from kit.images import Images, Registry
from slurm import Node, Slurm

pytestmark = pytest.mark.slurm

ON_SLURM = ("--executor", "slurm")
OK, BROKEN = "def work(): pass\n", "def work(): raise ValueError('the widget lost its shape')\n"
TOKEN = "hf_Zq81kLm0PqX7vB3nT5yR"
# Signs in on the board under the probe's name, and waits for as long as the board says so.
HELD = 'echo $SLURM_JOB_ID >> "$BOARD/$1"; while [ -e "$BOARD/hold" ]; do sleep 0.1; done'


@pytest.fixture(scope="module")
def cluster():
    nodes = [Node("hopper", 2, "nvidia_h100", 2), Node("ampere", 2, "a100", 1)]
    with contextlib.closing(Slurm(nodes, "SchedulerParameters=batch_sched_delay=0")) as slurm:
        yield slurm


@pytest.fixture
def slurm(cluster, bisect):
    bisect.env |= cluster.access
    yield cluster
    cluster.cancel_all()


@pytest.fixture
def board(tmp_path, bisect):
    """A folder through which probes tell the test what they are doing, and the test holds them up."""
    write(tmp_path / "board", {"hold": "", "held.sh": HELD})
    bisect.env["BOARD"] = str(tmp_path / "board")
    return tmp_path / "board"


def signed_in(board, name):
    """Return the jobs that have run the probe with this name."""
    return (board / name).read_text().split() if (board / name).exists() else []


def result_of(process):
    out, err = process.communicate()
    print(err)
    return json.loads(out)


def test_a_matrix_waits_in_the_queue_and_then_needs_no_index(bisect, slurm, index):
    index.add("lib", "1", OK)
    index.add("lib", "2", BROKEN)
    text = """
        command = ["python", "check.py"]
        root = ".."
        timeout = "2s"
        axes.lib = { package = "lib", values = ["1", "2"] }
        axes.gpu.values = [
          { name = "none" },
          { name = "hopper", requires = "cuda>=9.0", devices = 2 },
          { name = "blackwell", requires = "cuda==10.*" },
        ]
    """
    check = """
        import os, lib
        token = os.environ["HF_TOKEN"]
        print(os.environ["SLURMD_NODENAME"], os.environ.get("CUDA_VISIBLE_DEVICES"), token, len(token))
        lib.work()
    """
    configuration = "[tool.bisect]\nexecutor = 'slurm'\nslurm-account = 'kernels'\nslurm-flag = ['--comment nightly']"
    write(bisect.cwd, {"matrices/default.toml": text, "check.py": check, "pyproject.toml": configuration})
    slurm("scontrol", "update", "PartitionName=main", "State=DOWN")
    try:
        run = bisect.start("matrix", "--json", "-", env={"HF_TOKEN": TOKEN, "CUDA_VISIBLE_DEVICES": "7"})
        wait_for(lambda: len(slurm.jobs()) == 4)
        jobs = slurm.jobs()
        wait_for(lambda: all(int(slurm.field(job, "PendingTime")) > 2 for job in jobs))  # longer than the cap
        kept_by_slurm = b"".join(path.read_bytes() for path in slurm.folder.glob("state/hash.*/*/*"))
        assert b"BISECT_CACHE" in kept_by_slurm and b"worker" in kept_by_slurm
        assert TOKEN.encode() not in kept_by_slurm and TOKEN not in slurm("scontrol", "show", "jobs")
        assert {(slurm.field(job, "Account"), slurm.field(job, "Comment")) for job in jobs} == {("kernels", "nightly")}
        index.fault = lambda path: 503
    finally:
        slurm("scontrol", "update", "PartitionName=main", "State=UP")

    cells = {cell["id"]: cell for cell in result_of(run)["cells"]}
    assert {id: cell["status"] for id, cell in cells.items()} == {
        "lib=1,gpu=none": "pass",
        "lib=2,gpu=none": "fail",
        "lib=1,gpu=hopper": "pass",
        "lib=2,gpu=hopper": "fail",
        "lib=1,gpu=blackwell": "unavailable",
        "lib=2,gpu=blackwell": "unavailable",
    }
    assert f"hopper 0,1 **** {len(TOKEN)}" in Path(cells["lib=1,gpu=hopper"]["log"]).read_text()
    assert " 7 " not in Path(cells["lib=1,gpu=none"]["log"]).read_text()
    assert cells["lib=1,gpu=hopper"]["point"]["hardware"] == ["nvidia_h100, compute capability 9.0"]
    assert "nvidia_h100" in cells["lib=1,gpu=blackwell"]["reason"]
    assert not list(bisect.cache.glob("jobs/2*"))


def test_a_killed_search_picks_up_its_jobs_which_keep_their_checkouts(bisect, slurm, repo, board):
    commits = []
    for number in range(6):
        code = f"NUMBER = {number}\n{BROKEN if number >= 4 else OK}"
        commits.append(repo.commit({**project_files("app"), "app/__init__.py": code, "number": str(number)}))
    check = 'n=$(cat number); sh $BOARD/held.sh $n; [ $n = $(cat number) ] && python -c "import app; app.work()"'
    ends = ("--good", commits[0], "--bad", commits[-1], "--deterministic", "--", "sh", "-c", check)
    run = bisect.start("run", *ON_SLURM, *ends)
    wait_for(lambda: signed_in(board, "0") and signed_in(board, "5"))
    run.kill()
    run.communicate()
    left = slurm.jobs("RUNNING")
    assert set(signed_in(board, "0") + signed_in(board, "5")) <= set(left)

    assert bisect("gc", "--max-size", "0").status == 0
    resumed = bisect.start("resume", "--json", "-")
    for line in resumed.stderr:
        if "running" in line:
            break
    (board / "hold").unlink()
    result = result_of(resumed)
    assert [culprit["value"] for culprit in result["culprits"]] == [commits[4]]
    assert len(signed_in(board, "0")) == len(signed_in(board, "5")) == 1
    assert not any("lost" in note or "were ended" in note for note in result["notes"])


def test_a_job_that_is_cancelled_preempted_or_loses_its_node_runs_again(bisect, slurm, board):
    # The command ends well on SIGTERM, as one that saves a checkpoint does. That must not count as a pass.
    text = """
        command = ["sh", "-c", "trap 'exit 0' TERM; set -- $HOW; . $BOARD/held.sh; echo the real end; exit 1"]
        axes.how = { env = "HOW", values = ["job"] }
    """
    write(bisect.cwd, {"matrices/default.toml": text})
    run = bisect.start("matrix", *ON_SLURM, "--json", "-")

    def job_number(number):
        wait_for(lambda: len(signed_in(board, "job")) == number)
        return signed_in(board, "job")[-1]

    slurm("scancel", job_number(1))
    second = job_number(2)
    node = slurm.field(second, "NodeList")
    slurm("sbatch", "--partition=urgent", "--exclusive", f"--nodelist={node}", "--wrap=true")
    third = job_number(3)
    node = slurm.field(third, "NodeList")
    slurm("scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=test")
    try:
        job_number(4)
        (board / "hold").unlink()
        (cell,) = result_of(run)["cells"]
    finally:
        slurm("scontrol", "update", f"NodeName={node}", "State=RESUME")
    assert [slurm.field(job, "State") for job in (second, third)] == ["PREEMPTED", "NODE_FAIL"]
    assert (cell["status"], Path(cell["log"]).read_text()) == ("fail", "the real end\n")


def test_a_search_cancels_the_probes_that_no_longer_matter(bisect, slurm, board):
    # 1 never answers. 2 waits until it has started, and then shows that it does not matter.
    stuck_or_waiting = "1) sh $BOARD/held.sh stuck;; 2) until [ -e $BOARD/stuck ]; do sleep 0.1; done;;"
    check = f"case {{value}} in {stuck_or_waiting} esac; [ {{value}} -lt 3 ]"
    ends = ("--good", "value:0", "--bad", "value:3", "--deterministic")
    result = bisect("run", *ON_SLURM, *ends, "--", "sh", "-c", check)
    assert [value for _, _, value in result.culprits()] == ["3"]
    wait_for(lambda: not slurm.jobs())
    assert {slurm.field(job, "State") for job in signed_in(board, "stuck")} == {"CANCELLED"}


def test_an_interrupt_cancels_running_and_waiting_jobs(bisect, slurm, board):
    text = """
        command = ["sh", "-c", "setsid sleep 600 & echo $! >> $BOARD/pids; wait"]
        axes.number = { env = "NUMBER", values = ["1", "2"] }
        axes.gpu.values = [{ name = "ampere", requires = "cuda:A100" }]
    """
    write(bisect.cwd, {"matrices/default.toml": text})
    run = bisect.start("matrix", *ON_SLURM, "--json", "-")
    wait_for(lambda: signed_in(board, "pids") and slurm.jobs("PENDING"))
    jobs = slurm.jobs()
    run.send_signal(signal.SIGINT)
    assert result_of(run)["interrupted"]
    assert not any(map(alive, signed_in(board, "pids")))
    wait_for(lambda: not slurm.jobs())
    assert [slurm.field(job, "State") for job in jobs] == ["CANCELLED", "CANCELLED"]


def test_triage_tells_a_hang_from_a_bystander(bisect, slurm):
    write(bisect.cwd, {"test_it.py": "import time\ndef test_hangs(): time.sleep(600)\ndef test_fine(): pass"})
    write(bisect.folder, {"failed.txt": "test_it.py::test_hangs\ntest_it.py::test_fine\n"})
    options = ("--with", "pytest", "--timeout", "2s", "--repeats", "1")
    result = bisect("triage", bisect.folder / "failed.txt", *ON_SLURM, *options)
    assert result.by_id("tests", "verdict") == {"test_it.py::test_hangs": "hang", "test_it.py::test_fine": "pass"}


def test_a_sweep_finds_the_release_that_broke_the_night(bisect, slurm, index):
    matrix = 'root = ".."\ncommand = ["pytest"]\naxes.edge = { package = "edge", values = ["latest"] }'
    write(bisect.cwd, {"matrices/default.toml": matrix, "test_it.py": "import edge\ndef test_it(): edge.work()"})
    sweep = ("sweep", *ON_SLURM, "--deterministic", "--repeats", "1", "--out", bisect.folder / "out")
    index.add("edge", "1", OK)
    assert bisect(*sweep).json["findings"] == []
    for version, code in (("2", OK), ("3", BROKEN), ("4", BROKEN)):
        index.add("edge", version, code)
    (found,) = bisect(*sweep).json["findings"]
    assert (found["state"], found["tests"], found["culprits"][-1]["value"]) == ("new", ["test_it.py::test_it"], "3")


def test_a_job_runs_further_probes_that_have_the_same_needs_but_none_after_a_crash(bisect, slurm, board):
    text = """
        command = ["sh", "-c", "echo $SLURM_JOB_ID >> $BOARD/jobs; eval $END"]
        axes.gpu.values = [{ name = "none" }, { name = "ampere", requires = "cuda:A100" }]
        axes.end = { env = "END", values = ["true", "false", "kill -SEGV $$", "exit 0"] }
    """
    write(bisect.cwd, {"matrices/default.toml": text})
    result = bisect("matrix", *ON_SLURM, "-j", "1")
    assert list(result.by_id().values()) == ["pass", "fail", "crash", "pass"] * 2
    jobs = signed_in(board, "jobs")
    assert [jobs.index(job) for job in jobs] == [0, 0, 0, 3, 4, 4, 4, 7]
    wait_for(lambda: not slurm.jobs())
    assert {slurm.field(job, "State") for job in jobs} == {"COMPLETED"}


@pytest.mark.parametrize("runtime", ["pyxis", "apptainer"])
def test_an_image_is_pulled_here_and_started_in_the_job(bisect, slurm, index, tmp_path, runtime):
    index.add("lib", "1", OK)
    index.add("lib", "2", BROKEN)
    check = """
        import os, lib
        print(open("/etc/tag").read(), os.environ["CUDA_VISIBLE_DEVICES"])
        lib.work()
    """
    text = """
        root = ".."
        command = ["python", "check.py"]
        axes.lib = { package = "lib", values = ["1", "2"] }
        axes.gpu.values = [{ name = "hopper", requires = "cuda>=9.0", devices = 2 }]
    """
    write(bisect.cwd, {"matrices/default.toml": text, "check.py": check})
    with (
        contextlib.closing(Engine(tmp_path / "engine")) as engine,
        contextlib.closing(Registry(tmp_path / "registry")) as registry,
    ):
        if runtime == "apptainer":  # it is then chosen unasked, and Docker is not
            (engine.programs / "enroot").unlink()
        bisect.env |= registry.env | {"PATH": f"{engine.programs}:{bisect.env['PATH']}"}
        image = registry.push(Images(tmp_path / "oci").add("nightly", base="python"), "team/app:1")
        cells = bisect("matrix", *ON_SLURM, "--image", image, "-j", "1").json["cells"]
    assert [cell["status"] for cell in cells] == ["pass", "fail"]
    assert Path(cells[0]["log"]).read_text() == "nightly 0,1\n"
    calls = [" ".join(call) for call in engine.calls()]
    assert sum(call.startswith(("enroot import", "apptainer build")) for call in calls) == 1
    last = {"pyxis": "srun --overlap .* --nodelist=hopper .*image.sqsh ", "apptainer": "apptainer exec .*image.sif "}
    assert re.match(last[runtime], calls[-1])


def test_a_second_probe_of_a_job_runs_again_if_it_was_suspended_past_its_cap(bisect, slurm, board):
    text = """
        command = ["sh", "-c", "echo $SLURM_JOB_ID >> $BOARD/jobs; [ $N = 1 ] || sh $BOARD/held.sh second"]
        timeout = "4s"
        axes.number = { env = "N", values = ["1", "2"] }
    """
    write(bisect.cwd, {"matrices/default.toml": text})
    run = bisect.start("matrix", *ON_SLURM, "-j", "1", "--json", "-")
    wait_for(lambda: signed_in(board, "second"))
    (job,) = signed_in(board, "second")
    slurm("scontrol", "suspend", job)
    wait_for(lambda: len(slurm.jobs("SUSPENDED")) == 1)
    time.sleep(5)  # longer than the cap
    slurm("scontrol", "resume", job)
    wait_for(lambda: len(signed_in(board, "second")) == 2)
    (board / "hold").unlink()
    result = result_of(run)
    assert [cell["status"] for cell in result["cells"]] == ["pass", "pass"]
    assert [other == job for other in signed_in(board, "jobs")] == [True, True, False]
    assert "suspended" in str(result)
