"""What remote executors share, over the simplest transport there is: a pipe to a child process."""

import os
import subprocess
import sys
from multiprocessing import Pipe
from pathlib import Path

import pytest

from kit import Repo, write
from matrix_bisect.envs.checkouts.slots import Checkouts
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.jobs import Job
from matrix_bisect.executors.devices.demand import Demand
from matrix_bisect.executors.remote.agent import Agent
from matrix_bisect.executors.remote.following import Follower
from matrix_bisect.executors.remote.messages import AgentSettings, Allowance, Order
from matrix_bisect.executors.remote.node import Node
from matrix_bisect.executors.remote.packer import Packer
from matrix_bisect.executors.remote.upload import Upload
from matrix_bisect.model.probe import Probe
from matrix_bisect.model.recipe import Edit, Recipe, Source

SERVE = "import sys; from matrix_bisect.executors.remote.server import serve; serve(int(sys.argv[1]))"


class PipeNode(Node):
    """A node that takes one question at a time."""

    def __init__(self, cache):
        super().__init__("child")
        self.connection, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-c", SERVE, str(theirs.fileno())],
                env={**os.environ, "BISECT_CACHE": str(cache), "ONLY_ON_THE_NODE": "1"},
                pass_fds=[theirs.fileno()],
            )

    def ask(self, question, check, patience):
        self.connection.send((0, question))
        return self.connection.recv()[1]

    def disconnect(self):
        self.connection.close()
        self.process.wait()


@pytest.fixture
def node(tmp_path, monkeypatch):
    monkeypatch.setenv("BISECT_CACHE", str(tmp_path / "driver"))
    node = PipeNode(tmp_path / "node")
    node.begin_agent(AgentSettings("test", "owner"), Allowance())
    yield node
    node.disconnect()


@pytest.fixture
def run(node, tmp_path):
    """A function that runs one line of shell on the node, and returns the outcome and the command's output."""

    def run(recipe, line, folder):
        job = Job(tmp_path / "log")
        probe, upload = Packer().pack(Probe(recipe, (("sh", "-c", line),), str(folder), 60))
        node.deliver(upload, Checkouts(), job)
        node.call(Agent.start, Order("ticket", upload.probe_for(probe, node.facts.root), None, "", Demand()))
        outcome = Follower(node, "ticket", job).wait()
        return outcome.kind, job.log.read_bytes()[outcome.output_start :].decode()

    return run


def test_a_probe_runs_in_a_copy_of_its_folder_and_its_log_has_the_drivers_paths(run, tmp_path):
    work = write(tmp_path / "work", {"data": "sent"})
    kind, output = run(Recipe(), "pwd; cat data; touch written", work)
    assert (kind, output.split()) == ("pass", [str(work), "sent"])
    assert not (work / "written").exists()


def test_saved_files_come_back_from_the_node(node, tmp_path):
    command = ("sh", "-c", "head -c 5000000 /dev/zero > out.bin; touch empty.ptx; echo hi")
    folder = write(tmp_path / "work", {"stale.ptx": ""})
    probe, upload = Packer().pack(
        Probe(Recipe(), (command,), str(folder), 60, compare=("out.bin", "-"), keep=("*.ptx",))
    )
    job = Job(tmp_path / "1.log")
    node.deliver(upload, Checkouts(), job)
    node.call(Agent.start, Order("ticket", upload.probe_for(probe, node.facts.root), None, "", Demand()))
    outcome = Follower(node, "ticket", job).wait()
    copies = outcome.outputs | outcome.kept
    sizes = {name: (tmp_path / "1.files" / copy).stat().st_size for name, copy in copies.items()}
    assert sizes == {"out.bin": 5_000_000, "-": 3, "empty.ptx": 0}


def test_a_commit_arrives_with_its_tags(run, tmp_path):
    repo = Repo(tmp_path / "repo")
    first = repo.commit({"data": "old"})
    repo.git("tag", "v1")
    repo.commit({"data": "new"})
    kind, output = run(Recipe(project=Source(str(repo.path), first)), "git describe --tags; cat data", ".")
    assert (kind, output.split()) == ("pass", ["v1", "old"])


def test_a_variable_of_the_node_can_be_unset(run, tmp_path):
    work = write(tmp_path / "work", {"data": ""})
    assert run(Recipe(), "printenv ONLY_ON_THE_NODE", work)[0] == "pass"
    assert run(Recipe(unset=("ONLY_ON_THE_NODE",)), "printenv ONLY_ON_THE_NODE", work)[0] == "fail"


def test_an_error_in_the_agent_is_a_fault_of_that_node(node):
    with pytest.raises(SetupFailed, match=r"(?s)on the node child: .*KeyError") as raised:
        node.call(Agent.follow, "no such ticket", None, False)
    assert raised.value.kind == "infra"


@pytest.mark.parametrize(
    ("word", "moved"),
    [
        ("/my/data/x", "/a root/my/data/x"),
        ("--in=/my/data", "--in=/a root/my/data"),
        ("-I/my/data", "-I/a root/my/data"),
        ("file:///my/data/x", "file:///a%20root/my/data/x"),
        ("/my/data2", "/my/data2"),
        ("/not/my/data", "/not/my/data"),
    ],
)
def test_only_paths_that_were_sent_are_moved(word, moved):
    probe = Probe(Recipe(), ((word,),), ".", 1)
    assert Upload(tops={Path("/my/data")}).probe_for(probe, "/a root").commands == ((moved,),)


def test_a_node_moves_a_submodule_and_undoes_a_commit_in_it(run, tmp_path):
    inner, repo = Repo(tmp_path / "inner"), Repo(tmp_path / "project")
    first = inner.commit({"a": "old ", "b": "old "})
    undone = inner.commit({"a": "new "})
    last = inner.commit({"b": "new "})
    repo.git("submodule", "add", "-q", inner.path, "sub")
    repo.git("-C", "sub", "checkout", "-q", first)
    repo.git("add", "sub")
    commit = repo.commit({"pin": "at v1.0\n"})

    clone = str(repo.path / ".git/modules/sub")
    edits = (
        Edit("submodule", "sub", last, clone),
        Edit("undo", "sub", undone, clone),
        Edit("text", "pin", "v2.0", old="v1.0", line=1),
    )
    recipe = Recipe(project=Source(str(repo.path), commit, install=False, edits=edits))
    assert run(recipe, "cat sub/a sub/b pin", ".") == ("pass", "old new at v2.0\n")
