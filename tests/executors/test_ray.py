"""
`--executor ray`, on a real cluster whose nodes cannot see the driver's files.

    unshare -rn sh -c 'ip link set lo up && pytest -m cluster'
"""

import contextlib
import json
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations
from pathlib import Path

import psutil
import pytest

from cluster import HOW, Cluster, free_port, is_sealed
from kit import Bisect, Index, Repo, alive, make_wheel, project_files, wait_for, write
from matrix_bisect.config.options import Options
from matrix_bisect.envs.jobs import Job
from matrix_bisect.executors.protocol import make_executor
from matrix_bisect.model.events import Activity
from matrix_bisect.model.probe import Probe
from matrix_bisect.model.recipe import Recipe
from matrix_bisect.support.process import Control

pytestmark = [pytest.mark.cluster, pytest.mark.skipif(not is_sealed(), reason=f"it must be run as: {HOW}")]

H100, B200 = ("NVIDIA H100", "9.0"), ("NVIDIA B200", "10.0")
PASSWORD = "0nly-the-n0de-has-it"
OK, BROKEN = "def work(): pass\n", "def work(): raise ValueError('the widget lost its shape')\n"
# Leaves a grandchild in a session of its own, and says which processes must end with the probe.
LINGER = "setsid sleep 600 & echo $$ $! > $BOARD/pids.tmp; mv $BOARD/pids.tmp $BOARD/pids; sleep 600"


@pytest.fixture(scope="module")
def public(tmp_path_factory, runner_wheels):
    with contextlib.closing(Index(tmp_path_factory.mktemp("public"))) as index:
        index.link(runner_wheels)
        yield index


@pytest.fixture(scope="module")
def private(tmp_path_factory):
    with contextlib.closing(Index(tmp_path_factory.mktemp("private"), password=PASSWORD)) as index:
        index.add("inner", "1")
        index.add("inner", "2", BROKEN)
        yield index


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, public, private):
    """The nodes see neither the tests' folders nor this package, so they have only what the driver sends."""
    env = Bisect(tmp_path_factory.mktemp("nodes"), public.url).env
    source = Path(make_executor.__code__.co_filename).parent.parent
    with contextlib.closing(Cluster(env, hidden=[tmp_path_factory.getbasetemp(), source])) as cluster:
        cluster.add("hopper", cards=[H100, H100], gpus=2)
        internal = {"INTERNAL_INDEX": private.url.replace("//", f"//ci:{PASSWORD}@")}
        cluster.add("mixed", cards=[B200], resources={"xpu:B60": 1}, env=internal)
        yield cluster


@pytest.fixture
def bisect(tmp_path, public):
    return Bisect(tmp_path, public.url)


@pytest.fixture
def board():
    """A folder that the nodes do see, through which a probe tells the test what it is doing."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@pytest.fixture
def on_ray(bisect, cluster, board):
    bisect.env |= {**cluster.access, "RAY_ADDRESS": cluster.address}
    return "--executor", "ray", "--env", f"BOARD={board}"


def matrix(bisect, text, files=None):
    write(bisect.cwd, {"matrices/default.toml": text, **(files or {})})


def logs(result):
    return {cell["id"]: Path(cell["log"]).read_text() for cell in result.json["cells"] if cell["log"]}


def lingering(board):
    wait_for((board / "pids").exists)
    pids = (board / "pids").read_text().split()
    assert len(pids) == 2 and all(map(alive, pids))
    return pids


def test_a_matrix_gives_the_same_answers_as_locally(bisect, on_ray, cluster, tmp_path):
    for version, code in (("1", OK), ("2", BROKEN), ("3", "import os\ndef work(): os.abort()"), ("4", OK)):
        make_wheel(tmp_path / "wheels", "lib", version, code)
    text = """
        command = ["pytest", "suite"]
        root = "../tests"
        find-links = ["../../wheels"]
        axes.lib = { package = "lib", values = ["1", "2", "3", "4"] }
    """
    files = {
        "conftest.py": "import pytest\n@pytest.fixture\ndef above(): return 7",
        "pytest.ini": "[pytest]\naddopts = -s",
        "tests/data/big": "x" * (9 << 20),
        "tests/suite/test_it.py": """
            import lib, os
            def test_work(): lib.work()
            def test_files(above):
                print("running in", os.getcwd())
                assert (above, os.path.getsize("link/big"), os.access("tool", os.X_OK)) == (7, 9 << 20, True)
        """,
        "tests/tool": "",
    }
    matrix(bisect, text, files)
    (bisect.cwd / "tests/link").symlink_to("data")
    (bisect.cwd / "tests/tool").chmod(0o755)
    Repo(bisect.cwd)
    env = {"PIP_CONSTRAINT": str(write(tmp_path, {"constraints.txt": "lib!=4"}) / "constraints.txt")}

    def answers(result):
        cells = result.json["cells"]
        return [
            (c["status"], c["signature"], c["installed"], [(t["id"], t["outcome"]) for t in c["tests"]]) for c in cells
        ]

    here, there = bisect("matrix", env=env), bisect("matrix", *on_ray, env=env)
    assert list(there.by_id().values()) == ["pass", "fail", "crash", "conflict"]
    assert (there.status, answers(there)) == (here.status, answers(here))
    assert f"running in {bisect.cwd}/tests\n" in logs(there)["lib=1"] and "/root/" + str(tmp_path)[1:] not in there.out
    assert all(list(cluster.nodes[name].cache.glob("envs/*/current")) for name in ("hopper", "mixed"))

    (bisect.cwd / "tests/tool").unlink()  # the nodes' copies from the last run must not stand in for it
    assert bisect("matrix", *on_ray, "--only", "lib=1").by_id() == {"lib=1": "fail"}


def test_a_search_of_commits_finds_the_same_culprit_as_locally(bisect, repo, on_ray, tmp_path):
    inner = Repo(tmp_path / "inner")
    inner.commit({"size": "1"})
    repo.git("submodule", "add", "-q", inner.path, "vendor")
    repo.commit({**project_files("app"), "src/app/__init__.py": OK})
    repo.git("tag", "-a", "-m", "first", "v1")
    repo.commits(3)
    inside = Repo(repo.path / "vendor").commit({"size": "2"})
    repo.git("add", "vendor")
    culprit = repo.commit()
    repo.commits(2)
    repro = """
        import app, helper, subprocess, sys
        assert subprocess.check_output(["git", "describe"]).startswith(b"v1") and open(sys.argv[1]).read() == "given"
        assert helper.size() == "1", "the size has changed"
    """
    write(
        repo.path, {"repro.py": repro, "helper.py": "def size(): return open('vendor/size').read()", "../in": "given"}
    )
    search = ("--good", "v1", "--bad", "HEAD", "--deterministic", "--fresh", "--", "python", "repro.py", "../in")
    here, there = bisect("run", *search), bisect("run", *on_ray, *search)
    assert there.culprits() == here.culprits() == [("commit", "app", culprit), ("commit", "vendor", inside)]
    assert there.json["signature"] == here.json["signature"]


def test_triage(bisect, on_ray):
    tests = """
        import os, time
        def test_fine(): pass
        def test_crash(): os.abort()
        def test_hang(): time.sleep(600)
    """
    write(bisect.cwd, {"test_it.py": tests})
    result = bisect("triage", "test_it.py", *on_ray, "--with", "pytest", "--timeout", "6", "--repeats", "1", "-j", "3")
    expected = {"fine": "pass", "crash": "crash", "hang": "hang"}
    assert result.by_id("tests", "verdict") == {f"test_it.py::test_{name}": v for name, v in expected.items()}


def test_a_sweep_installs_the_working_tree_and_finds_the_release(bisect, repo, on_ray, public):
    text = """
        root = ".."
        install = "auto"
        axes.edge = { package = "edge", values = ["latest"] }
    """
    test = "import app, edge\ndef test_it():\n    assert app.edited\n    edge.work()"
    repo.commit({**project_files("app"), "src/app/__init__.py": "", "matrices/default.toml": text, "test_it.py": test})
    write(repo.path, {"src/app/__init__.py": "from .new import edited", "src/app/new.py": "edited = True"})
    sweep = ("sweep", *on_ray, "--deterministic", "--repeats", "1", "--out", bisect.folder / "out")
    public.add("edge", "1", OK)
    assert bisect(*sweep).json["findings"] == []
    for version, code in (("2", OK), ("3", BROKEN), ("4", BROKEN)):
        public.add("edge", version, code)
    (found,) = bisect(*sweep).json["findings"]
    assert (found["state"], found["tests"], found["culprits"][-1]["value"]) == ("new", ["test_it.py::test_it"], "3")


def test_each_need_finds_its_node_and_one_that_none_meets_is_unavailable(bisect, on_ray, private):
    text = """
        command = ["sh", "-c", "echo on $NODE, cuda=$CUDA_VISIBLE_DEVICES xpu=$ZE_AFFINITY_MASK $INTERNAL_INDEX."]
        indexes.internal.url-env = "INTERNAL_INDEX"
        indexes.other.url-env = "OTHER_INDEX"
        axes.lane.values = [
          { name = "hopper", requires = "cuda==9.0", devices = 2 },
          { name = "blackwell", requires = "cuda>=10.0" },
          { name = "intel", requires = "xpu:B60" },
          { name = "internal", requirements = ["inner==1"], index = "internal" },
          { name = "future", requires = "cuda>=12.0" },
          { name = "three", requires = "cuda", devices = 3 },
          { name = "other", requirements = ["inner"], index = "other" },
          { name = "python", python = "3.99" },
        ]
    """
    matrix(bisect, text)
    result = bisect("matrix", *on_ray, env={"OTHER_INDEX": private.url})
    assert list(result.by_id().values()) == ["pass"] * 4 + ["unavailable"] * 4
    printed, reasons = logs(result), result.by_id(field="reason")
    assert "on hopper, cuda=0,1 xpu= ." in printed["lane=hopper"] or "cuda=1,0" in printed["lane=hopper"]
    assert "on mixed, cuda=0 xpu= " in printed["lane=blackwell"] and "on mixed, cuda= xpu=0 " in printed["lane=intel"]
    assert "on mixed" in printed["lane=internal"] and PASSWORD not in repr(printed) + result.out
    assert "cuda>=12.0" in reasons["lane=future"] and "2 of NVIDIA H100" in reasons["lane=future"]
    assert "3 at once" in reasons["lane=three"] and "OTHER_INDEX" in reasons["lane=other"]
    assert "Python 3.99" in reasons["lane=python"]


def test_the_drivers_credentials_stay_with_it(bisect, on_ray, private, cluster):
    matrix(bisect, 'command = "true"\naxes.inner = { package = "inner", values = ["2"] }')
    index = ("--index-url", private.url.replace("//", f"//ci:{PASSWORD}@"))
    assert bisect("matrix", *index).by_id() == {"inner=2": "pass"}
    private.requests.clear()
    assert bisect("matrix", *index, *on_ray).by_id()["inner=2"] != "pass" and "/simple/inner/" in private.requests
    left = [file for file in cluster.folder.rglob("*") if file.is_file() and PASSWORD.encode() in file.read_bytes()]
    assert left == []


def test_a_gpu_is_held_alone_even_against_another_driver(bisect, on_ray, board):
    text = """
        command = ["sh", "use.sh"]
        requires = "cuda"
        axes.n = { env = "N", values = ["1", "2", "3", "4", "5"] }
    """
    use = 'from=$(date +%s.%N); sleep 1; echo "$NODE:$CUDA_VISIBLE_DEVICES $from $(date +%s.%N)" >> $BOARD/uses'
    matrix(bisect, text, {"matrices/use.sh": use})
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda more: bisect("matrix", *on_ray, *more), [("-j", "5"), ("--devices", "auto")]))
    assert [result.status for result in results] == [0, 0]
    uses = [
        (card, float(start), float(end))
        for card, start, end in map(str.split, (board / "uses").read_text().splitlines())
    ]
    assert len(uses) == 10 and {card for card, _, _ in uses} == {"hopper:0", "hopper:1", "mixed:0"}
    together = [(one[0], other[0]) for one, other in combinations(uses, 2) if one[1] < other[2] and other[1] < one[2]]
    assert together and all(one != other for one, other in together)


def test_a_card_that_dies_is_retired_and_its_probe_runs_on_another(bisect, on_ray, cluster, board):
    text = """
        command = ["sh", "use.sh"]
        requires = "cuda==9.0"
        axes.n = { env = "N", values = ["1", "2", "3"] }
    """
    use = """
        echo $CUDA_VISIBLE_DEVICES >> $BOARD/uses
        mkdir $BOARD/died 2>/dev/null || exit 0
        sed -i "/^$CUDA_VISIBLE_DEVICES,/d" "$(dirname "$(command -v nvidia-smi)")/cards"
        echo "CUDA error: the device has fallen off the bus" >&2; exit 1
    """
    matrix(bisect, text, {"matrices/use.sh": use})
    try:
        result = bisect("matrix", *on_ray)
    finally:
        cluster.nodes["hopper"].set_cards({0: H100, 1: H100})
    dead, *later = (board / "uses").read_text().split()
    assert (result.status, len(later)) == (0, 3) and dead not in later
    assert f"cuda:{dead} failed its health check" in " ".join(result.json["notes"])


def test_a_probe_goes_where_its_environment_is(bisect, on_ray, public):
    for version in "12":
        public.add("heavy", version)
    text = """
        command = ["sh", "-c", "echo on $NODE"]
        axes.heavy = { package = "heavy", values = ["1", "2"] }
        axes.lane.values = [
          { name = "hopper", requires = "cuda==9.0" }, { name = "mixed", requires = "xpu" }, { name = "any" },
        ]
    """
    matrix(bisect, text)
    for cell in ("heavy=1,lane=hopper", "heavy=2,lane=mixed"):
        assert bisect("matrix", *on_ray, "--only", cell).status == 0
    result = bisect("matrix", *on_ray, "--only", "lane=any", "-j", "1")
    assert [log.split()[-1] for log in logs(result).values()] == ["hopper", "mixed"]
    assert "ran on different hardware" in " ".join(result.json["notes"])


def test_the_next_environment_is_built_while_a_probe_runs(bisect, on_ray, public):
    for version in "12":
        public.add("early", version)
    wait = "until find $BISECT_CACHE/envs -name early-2.dist-info | grep -q .; do sleep 0.2; done"
    lanes = 'axes.early = { package = "early", values = ["1", "2"] }'
    matrix(bisect, f"command = {json.dumps(['sh', '-c', wait])}\n{lanes}")
    assert bisect("matrix", *on_ray, "-j", "1", "--timeout", "30").by_id() == {"early=1": "pass", "early=2": "pass"}


# Ray leaves files open, and warns of its own plans.
@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::FutureWarning", "ignore::DeprecationWarning")
def test_a_running_probe_reports_and_can_be_hurried_or_cancelled(cluster, board, tmp_path, monkeypatch):
    for name, value in {**cluster.access, "BISECT_CACHE": str(tmp_path / "cache")}.items():
        monkeypatch.setenv(name, value)
    command = ("sh", "-c", f"echo begun; {LINGER}")
    probe = Probe(Recipe(env={"BOARD": str(board)}), (command,), str(write(tmp_path / "work", {"file": ""})), 600)
    options = Options(executor="ray", ray_address=cluster.address)
    with contextlib.closing(make_executor(options, "test")) as executor, ThreadPoolExecutor() as pool:
        assert executor.slots == 2
        for kind in ("hang", "cancelled"):
            activities, log = [], tmp_path / f"{kind}.log"
            control = Control("test", activities.append)
            running = pool.submit(executor.run, probe, Job(log, control))
            try:
                pids = lingering(board)
                wait_for(lambda: log.exists() and "begun" in log.read_text() and Activity("running") in activities)  # noqa: B023
                control.cap = 0.1
            finally:
                if kind == "cancelled" or not control.cap:
                    control.cap = None
                    control.cancelled.set()
            outcome = running.result(60)
            assert (outcome.kind, outcome.log, list(filter(alive, pids))) == (kind, str(log), [])
            (board / "pids").unlink()


@pytest.mark.parametrize(("ending", "status"), [(signal.SIGKILL, -signal.SIGKILL), (signal.SIGTERM, 130)])
def test_no_process_outlives_the_driver(bisect, on_ray, board, ending, status):
    # It holds both cards, so the second case also shows that those of a dead driver are given back.
    lane = 'axes.lane.values = [{ name = "both", requires = "cuda==9.0", devices = 2 }]'
    matrix(bisect, f"command = {json.dumps(['sh', '-c', LINGER])}\n{lane}")
    with bisect.start("matrix", *on_ray) as driver:
        try:
            pids = lingering(board)
            above = psutil.Process(int(pids[0])).parents()[:2]  # its supervisor and the agent
        finally:
            driver.send_signal(ending)
        driver.communicate()
    assert driver.returncode == status
    wait_for(lambda: not any(map(alive, [*pids, *(process.pid for process in above)])), 30)


def test_a_node_that_dies_in_mid_search_costs_no_verdict(bisect, repo, on_ray, cluster, board):
    doomed = cluster.add("doomed")  # it has no GPU to keep free, so it is the first choice
    script = """
        if [ $NODE = doomed ] && [ -e notes/2 ] && [ ! -e notes/8 ]; then
            echo "error: half of a run"; touch $BOARD/stuck; sleep 600
        fi
        # Long enough for Ray to announce the death, which must not get into the JSON.
        [ -e $BOARD/stuck ] && mkdir $BOARD/waited 2>/dev/null && sleep 4
        [ ! -e notes/6 ] || { echo "error: the sixth note" >&2; exit 1; }
    """
    commits = [repo.commit({"check.sh": script}), *repo.commits(7)]
    search = ("--good", commits[0], "--bad", commits[-1], "--deterministic", "--", "sh", "check.sh")
    with ThreadPoolExecutor() as pool:
        searching = pool.submit(bisect, "run", *on_ray, "-j", "1", *search)
        try:
            wait_for(lambda: (board / "stuck").exists() or searching.done())
        finally:
            doomed.kill()
    result = searching.result()
    assert (result.status, result.culprits()) == (0, [("commit", "work", commits[5])])
    assert "was lost" in " ".join(result.json["notes"])
    assert not any("half of a run" in log.read_text() for log in bisect.home.glob("logs/*/*.log"))


def test_an_agent_that_is_killed_is_started_again_but_not_for_ever(bisect, on_ray, board):
    agent = "$(cut -d' ' -f4 /proc/$PPID/stat)"
    kill = f"echo $$ >> $BOARD/runs; [ $(wc -l < $BOARD/runs) = 2 ] && exit; kill -9 {agent}; exec sleep 600"
    lanes = 'axes.n = { env = "N", values = ["1", "2"] }\nrequires = "cuda==9.0"'
    matrix(bisect, f"command = {json.dumps(['sh', '-c', kill])}\n{lanes}")
    result = bisect("matrix", *on_ray, "-j", "1")
    assert (result.status, result.by_id()) == (3, {"n=1": "pass", "n=2": "infra"})
    assert "every node that could run this was lost" in result.by_id(field="reason")["n=2"]
    wait_for(lambda: not any(map(alive, (board / "runs").read_text().split())), 30)


def test_a_node_without_the_dependencies_says_so_and_the_others_go_on(bisect, on_ray, cluster, board):
    write(board, {"old/msgspec.py": "raise ModuleNotFoundError(\"No module named 'msgspec'\")"})
    bare = cluster.add("bare", env={"PYTHONPATH": str(board / "old")})
    try:
        matrix(bisect, 'command = "true"\naxes.n = { env = "N", values = ["1"] }')
        result = bisect("matrix", *on_ray)
    finally:
        bare.kill()
    notes = " ".join(result.json["notes"])
    assert result.status == 0 and "No module named 'msgspec'" in notes and "matrix-bisect[ray]" in notes


def test_without_an_address_a_private_cluster_comes_and_goes(bisect, board):
    wait = "touch $BOARD/up; while [ ! -e $BOARD/seen ]; do sleep 0.1; done"
    matrix(bisect, f'command = {json.dumps(["sh", "-c", wait])}\naxes.n = {{ env = "N", values = ["1", "2"] }}')
    env = {"BOARD": str(board), "HOME": str(board), "RAY_ADDRESS": ""}
    with bisect.start("matrix", "--executor", "ray", "--json", "-", "-j", "2", env=env) as driver:
        try:
            wait_for(lambda: (board / "up").exists() or driver.poll() is not None, 120)
            started = psutil.Process(driver.pid).children(recursive=True)
            (raylet,) = [process for process in started if process.name() == "raylet"]
            assert raylet.environ()["RAY_USAGE_STATS_ENABLED"] == "0"
            ports = [
                one.laddr
                for one in psutil.net_connections()
                if one.status == "LISTEN" and one.pid in {p.pid for p in started}
            ]
        finally:
            (board / "seen").touch()
            out, err = driver.communicate()
    assert [cell["status"] for cell in json.loads(out)["cells"]] == ["pass", "pass"], err
    assert ports and all(ip.endswith("127.0.0.1") and port != 8265 for ip, port in ports), ports
    wait_for(lambda: not any(alive(process.pid) for process in started), 30)


def test_what_keeps_ray_from_starting_is_said_plainly(bisect, public, tmp_path):
    matrix(bisect, 'command = "true"\naxes.n = { env = "N", values = ["1"] }')
    for address, status, words in (
        (f"127.0.0.1:{free_port()}", 3, "no Ray cluster answers"),
        (f"127.0.0.1:{public.server.server_port}", 3, "another kind of server"),
        ("nowhere", 2, "HOST:PORT"),
    ):
        result = bisect.text("matrix", "--executor", "ray", "--ray-address", address)
        assert result.status == status and words in result.err
    write(tmp_path, {"without/ray.py": "raise ImportError"})
    result = bisect.text("matrix", "--executor", "ray", env={"PYTHONPATH": str(tmp_path / "without")})
    assert result.status == 2 and "matrix-bisect[ray]" in result.err
