"""What `--executor slurm` decides without a cluster. tests/executors/test_slurm.py has a real one."""

import os
import threading
import time
from dataclasses import replace

import pytest

from kit import write
from matrix_bisect.config.options import Options
from matrix_bisect.executors.devices.demand import Demand
from matrix_bisect.executors.slurm import following, queue, spares
from matrix_bisect.executors.slurm.cards import parse_declarations
from matrix_bisect.executors.slurm.cluster import Cluster
from matrix_bisect.executors.slurm.flags import Flags, submitted_variables
from matrix_bisect.executors.slurm.folder import JobFolder, Lost, Node, Report
from matrix_bisect.executors.slurm.following import Follower
from matrix_bisect.executors.slurm.nodes import Nodes
from matrix_bisect.executors.slurm.queue import Queue
from matrix_bisect.model.probe import Outcome, Point, Probe
from matrix_bisect.model.recipe import Recipe
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.files import LONGEST_RESERVATION, reserve, try_lock
from matrix_bisect.support.process import Control

SINFO = """\
cpu*|2-00:00:00|c[001-100]|100|(null)|xeon
gpu|4:00:00|a[01-20]|20|gpu:a100:8(S:0-1),shard:a100:64|ib
gpu|4:00:00|h[1-4]|4|gpu:nvidia_h100_80gb_hbm3:4(S:0,2)|ib
debug|10:00|h5|1|gpu:nvidia_h100_80gb_hbm3:8|ib
plain|infinite|p[1-2]|2|gpu:4|ib,B200
plain|infinite|p[3-9]|7|gpu:(null):4(S:0)|ib,V100
odd|infinite|o1|1|gpu:big:no_consume:2|(null)
"""
PROBE = Probe(Recipe(), (("true",),), "/", timeout=660)


def cluster_of(options):
    return Cluster(SINFO, Flags.of(options).partitions, parse_declarations(options.slurm_gpu))


def flags_for(demand, probe=PROBE, **options):
    options = Options(**options)
    return " ".join(Flags.of(options).for_job(probe, cluster_of(options).place(demand)))


@pytest.mark.parametrize(
    ("requires", "number", "partition", "expected"),
    [
        ((), 0, None, "--time=16"),
        ((), 1, "cpu,gpu", "--time=16 --partition=gpu --gres=gpu:a100:1"),
        (("cuda>=9.0",), 2, "gpu,debug", "--time=16 --partition=gpu,debug --gres=gpu:nvidia_h100_80gb_hbm3:2"),
        (("cuda:H100",), 8, "gpu,debug", "--time=10 --partition=debug --gres=gpu:nvidia_h100_80gb_hbm3:8"),
        (("cuda==10.*",), 1, "gpu,plain", "--time=16 --partition=plain --gres=gpu:1 --exclude=p[3-9]"),
        (("cuda>=9.0",), 2, "odd", "--time=16 --partition=odd --gres=gpu:big:2"),  # the job finds out what they are
    ],
)
def test_needs_become_resources(requires, number, partition, expected):
    assert flags_for(Demand(requires, number), slurm_partition=partition) == expected


def test_what_the_cluster_lacks_is_named_with_the_partitions_that_have_it():
    blackwell = Demand(("cuda==10.*",), 1)
    declared = Options(slurm_gpu=["big=xpu:B60"])
    assert cluster_of(declared).lack(blackwell).endswith("in cpu, Slurm has no GPU; try --slurm-partition plain")
    on_odd = cluster_of(replace(declared, slurm_partition="odd"))
    assert "B60 (up to 2 on a node)" in on_odd.lack(blackwell)
    assert on_odd.lack(Demand(("xpu:B60",), 2)) is None
    assert on_odd.lack(Demand(("xpu:B60",), 3))


def test_the_users_flags_are_merged_with_ours():
    given = ["--time 2:00:00 -c 4", "--gres=scratch:10,gpu:3", "-xp1", "-p plain", "--comment='two words'"]
    assert flags_for(Demand(("cuda==10.*",), 1), slurm_flag=given, slurm_account="ml") == (
        "--time=2:00:00 -c4 --gres=scratch:10,gpu:1 --exclude=p1,p[3-9] --comment=two words --account=ml "
        "--partition=plain"
    )


def test_a_timed_probe_takes_a_whole_node_unless_told_to_share():
    timed = replace(PROBE, timed=True)
    assert flags_for(Demand(), timed) == "--time=16 --exclusive"
    assert flags_for(Demand(), timed, slurm_flag=["-s"]) == "--time=16 --oversubscribe"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"slurm_partition": "gpus"}, "no partition 'gpus'.*gpu"),
        ({"slurm_flag": ["mem=8G"]}, "is no flag of sbatch"),
        ({"slurm_flag": ["--comment='open"]}, "no closing quotation"),
        ({"slurm_flag": ["-J mine"]}, "with --job-name"),
        ({"slurm_gpu": ["big=9.0"]}, "=cuda:9.0"),
    ],
)
def test_bad_settings_are_refused(options, words):
    with pytest.raises(UsageError, match=words):
        cluster_of(Options(**options))


def test_slurm_is_given_no_secret_and_nothing_of_the_job_that_we_are_in(monkeypatch):
    left_out = {"HF_TOKEN": "hunter2-hunter2", "INDEX": "https://ci:hunter2@example.org", "SLURM_MEM_PER_CPU": "1"}
    kept = {"SLURM_CONF": "/etc/slurm.conf", "SBATCH_QOS": "high", "OMP_NUM_THREADS": "2", "BISECT_CACHE": "/a"}
    monkeypatch.setattr(os, "environ", left_out | kept)
    assert submitted_variables() == kept


def test_an_outcome_is_reused_only_for_the_kind_of_node_that_slurm_gives_now():
    def ran_on(nodes, node):
        return nodes.complete(Outcome("pass", point=Point("planned")), PROBE, Demand(), node)

    last_night = ran_on(Nodes(), Node("n1", ("H100, driver 570",), "old")).point.key
    nodes = Nodes()
    assert nodes.as_planned_here([last_night, "planned"], Demand()) == ()
    tonight = ran_on(nodes, Node("n1", ("H100, driver 580",), "new"))
    assert nodes.as_planned_here([last_night], Demand()) == ()
    assert nodes.as_planned_here([tonight.point.key], Demand()) == ("planned",)
    assert ran_on(nodes, None).point == tonight.point
    assert not tonight.notes and ran_on(nodes, Node("n2", ("A100",), "other")).notes


def test_timed_probes_stay_on_their_first_node_until_it_fails():
    nodes, first = Nodes(), Node("n1", key="alike")
    for node in (first, Node("n2", key="alike")):
        nodes.complete(Outcome("pass"), replace(PROBE, timed=True), Demand(), node)
    nodes.learn_of_loss(Demand(), first, Lost("preempted"))
    assert (nodes.for_timing(Demand()), nodes.faulty) == ("n1", set())
    nodes.learn_of_loss(Demand(), first, Lost("down", is_the_nodes_fault=True))
    assert (nodes.for_timing(Demand()), nodes.faulty) == ("", {"n1"})


def test_a_reservation_holds_a_lock_until_its_holder_is_gone_or_ancient(tmp_path):
    def is_free(**how):
        with try_lock(tmp_path / "use.lock", **how) as held:
            return held

    holder = tmp_path / "holder"
    holder.touch()
    reserve(tmp_path / "use.lock", holder)
    assert not is_free() and is_free(shared=True)
    os.utime(holder, (0, time.time() - LONGEST_RESERVATION - 1))
    assert is_free()
    holder.unlink()
    assert is_free()


@pytest.fixture
def squeue(tmp_path, monkeypatch):
    """Stand-ins for squeue and scancel, for the states that a small cluster does not reach. Each call is logged."""
    for name in ("squeue", "scancel"):
        write(tmp_path, {name: f"#!/bin/sh\necho {name} >> {tmp_path}/calls\ncat {tmp_path}/listed"})
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("BISECT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(queue, "SECONDS_BETWEEN_LISTINGS", 0)
    return tmp_path / "listed"


def follower_of_a_new_job(tmp_path, report=lambda activity: None):
    folder = JobFolder.create("run", tmp_path / "0001.log")
    folder.id = "7"
    return Follower(folder, Queue("run"), Control(report=lambda activity: report(folder))), folder


@pytest.mark.parametrize(
    ("state", "reason", "kind", "words"),
    [
        ("NODE_FAIL", "None", Lost, "its node failed"),
        ("CANCELLED", "None", Lost, "cancelled"),
        ("COMPLETED", "None", Lost, "without a report"),
        ("OUT_OF_MEMORY", "None", Outcome, "--mem"),
        ("FAILED", "JobLaunchFailure", Outcome, "BISECT_CACHE"),
        ("PENDING", "QOSMaxWallDurationPerJobLimit", Outcome, "can never start"),
    ],
)
def test_a_job_without_a_report_says_nothing_of_the_code(tmp_path, squeue, monkeypatch, state, reason, kind, words):
    monkeypatch.setattr(following, "_SECONDS_FOR_A_LATE_FILE", 0)
    squeue.write_text(f"7|{state}|{reason}|gpu|N/A|\n")
    follower, folder = follower_of_a_new_job(tmp_path)
    result = follower.wait().result
    assert isinstance(result, kind) and words in repr(result)
    assert kind is Lost or result.kind == "infra"
    assert "scancel" in (tmp_path / "calls").read_text() and not folder.path.exists()


@pytest.mark.parametrize(
    "listed",
    [None, "", "7|COMPLETED|None|gpu|N/A|", "7|PENDING|PartitionTimeLimit|a,b|N/A|", "7|PENDING|Priority|a|N/A|"],
    ids=["the controller is down", "forgotten", "the file is late", "another partition may do", "queued"],
)
def test_a_job_that_may_still_report_is_waited_for(tmp_path, squeue, listed):
    if listed is not None:
        squeue.write_text(listed)
    report = Report(Outcome("pass"))
    follower, _ = follower_of_a_new_job(tmp_path, lambda folder: folder.leave_report(report))
    assert follower.wait() == report
    assert "scancel" not in (tmp_path / "calls").read_text()


def test_one_listing_serves_every_job_for_a_while(tmp_path, squeue, monkeypatch):
    squeue.write_text("7|RUNNING|None|gpu|N/A|")
    before, jobs = time.monotonic(), Queue("run")
    assert jobs.since(before)["7"].state == "RUNNING"
    monkeypatch.setattr(queue, "SECONDS_BETWEEN_LISTINGS", 3600)
    assert all(jobs.since(before) for _ in range(100))
    assert jobs.since(time.monotonic()) is None  # a job that is newer than the listing is not taken for forgotten
    assert (tmp_path / "calls").read_text() == "squeue\n"


def test_an_order_is_withdrawn_from_a_spare_job_that_does_not_take_it(tmp_path, squeue, monkeypatch):
    monkeypatch.setattr(spares, "_SECONDS_TO_TAKE_AN_ORDER", 0)
    first, second = (JobFolder.create("run", tmp_path / name) for name in ("0001.log", "0002.log"))
    first.id = "7"
    spare = first.create_spare()
    second.leave_order("an order", None)
    assert not spares.hand_over(second, spare)
    assert spares.wait_for_a_successor(spare, threading.Event()) is None
    assert second.take_order() is None
