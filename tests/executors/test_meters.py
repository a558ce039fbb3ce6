"""--measure memory on real processes, and --measure gpu-memory on a stand-in for the driver."""

import os
import sys
import textwrap
from types import SimpleNamespace

import pynvml
import pytest

from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.jobs import Job
from matrix_bisect.executors.probe.gpu_meter import GpuMeter
from matrix_bisect.executors.probe.recording import run_and_record
from matrix_bisect.executors.probe.stage import Stage
from matrix_bisect.model.probe import Point, Probe
from matrix_bisect.model.recipe import Recipe

MB = 1 << 20


@pytest.fixture
def megabytes(tmp_path, monkeypatch):
    """A function that runs some code, and returns its peak memory."""
    monkeypatch.setenv("BISECT_CACHE", str(tmp_path / "cache"))

    def measure(code):
        command = (sys.executable, "-S", "-c", "import os, time\nMB = 1 << 20\n" + textwrap.dedent(code))
        probe = Probe(Recipe(), (command,), str(tmp_path), 60, measure=("memory", "time"))
        outcome = run_and_record(probe, Stage(tmp_path, dict(os.environ), Point()), Job(tmp_path / "1.log"))
        assert (outcome.kind, outcome.measured["time"]) == ("pass", outcome.seconds)
        return outcome.measured["memory"] / MB

    return measure


def test_a_spike_in_a_short_lived_child_counts(megabytes):
    assert 80 < megabytes("os.fork() or (b'x' * (80 * MB), os._exit(0)); os.wait()") < 110
    assert megabytes("pass") < 30  # and not for the next command, which has the same supervisor


def test_the_processes_of_a_tree_add_up_and_shared_pages_count_once(megabytes):
    code = """
        shared = b'x' * (60 * MB)
        reader, writer = os.pipe()
        for _ in range(3):
            if not os.fork():
                own = b'y' * (20 * MB)
                os.write(writer, b'!')
                time.sleep(60)
        for _ in range(3):
            os.read(reader, 1)
        time.sleep(1)
    """
    assert 120 < megabytes(code) < 150


@pytest.fixture
def cards(monkeypatch):
    """Two cards. Each has the bytes that every process holds on it, by the host's process id."""
    cards = [{7: 500}, {}]
    driver = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetCount": lambda: len(cards),
        "nvmlDeviceGetHandleByIndex": lambda index: index,
        "nvmlDeviceGetUUID": lambda card: f"GPU-{card}abc",
        "nvmlDeviceGetMemoryInfo": lambda card: SimpleNamespace(used=sum(cards[card].values())),
        "nvmlDeviceGetComputeRunningProcesses": lambda card: [
            SimpleNamespace(pid=pid, usedGpuMemory=used) for pid, used in cards[card].items()
        ],
    }
    for name, function in driver.items():
        monkeypatch.setattr(pynvml, name, function)
    return cards


def processes(*pids):
    return [SimpleNamespace(pid=pid) for pid in pids]


def test_gpu_memory_is_that_of_the_commands_own_processes(cards):
    meter = GpuMeter({})
    cards[0] |= {7: 9000, 20: 100}
    cards[1] |= {21: 30}
    meter.sample(processes(20, 21))
    cards[0][20] = 10
    meter.sample(processes(20, 21))
    assert meter.peak == 130


@pytest.mark.parametrize("mask", ["0", "GPU-0a"])
def test_in_a_container_it_is_the_growth_on_the_commands_device(cards, mask):
    meter = GpuMeter({"CUDA_VISIBLE_DEVICES": mask})
    cards[0][81234] = 100
    cards[1][81235] = 9000
    meter.sample(processes(7))  # which is also the id of a stranger on the host
    assert meter.peak == 100


def test_without_a_gpu_it_says_so(cards, monkeypatch):
    with pytest.raises(SetupFailed, match="needs an NVIDIA GPU, and the command can see none"):
        GpuMeter({"CUDA_VISIBLE_DEVICES": ""})

    def no_driver():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)

    monkeypatch.setattr(pynvml, "nvmlInit", no_driver)
    with pytest.raises(SetupFailed, match="its driver does not answer"):
        GpuMeter({})
