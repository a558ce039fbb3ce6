"""How each runtime is asked for this machine's GPUs. Empty files stand for the devices."""

from pathlib import Path

import pytest

from kit import write
from matrix_bisect.envs.images.runtimes import docker, gpus
from matrix_bisect.envs.images.runtimes.apptainer import Apptainer
from matrix_bisect.envs.images.runtimes.protocol import Mount, Start
from matrix_bisect.envs.images.runtimes.pyxis import Pyxis

START = Start("IMAGE", Path("/cache/one"), ("/bin/sh", "start.sh"), [Mount("/my work")], interactive=False)


@pytest.fixture(autouse=True)
def devices(tmp_path, monkeypatch):
    monkeypatch.setattr(gpus, "DEVICES", write(tmp_path, {"nvidiactl": "", "dri/renderD128": ""}))
    monkeypatch.setattr(docker, "_security_options", lambda: "28.0.0 []")
    for name in ("CUDA_VISIBLE_DEVICES", "SLURM_JOB_ID"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path


@pytest.mark.parametrize(
    ("runtime", "job", "word"),
    [
        (docker.Docker, None, "--gpus=all"),
        (docker.Podman, None, "--device=nvidia.com/gpu=all"),
        (Apptainer, None, "--nv"),
        (Pyxis, None, "NVIDIA_VISIBLE_DEVICES=all"),
        (Pyxis, "7", "--export=NVIDIA_VISIBLE_DEVICES=all,NVIDIA_DRIVER_CAPABILITIES=all"),
    ],
)
def test_nvidias_are_passed_unless_the_user_hides_them(monkeypatch, runtime, job, word):
    if job:
        monkeypatch.setenv("SLURM_JOB_ID", job)
    command = runtime().command(START)
    assert word in command[: command.index("start.sh")]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert word not in runtime().command(START)


@pytest.mark.parametrize("runtime", [docker.Docker, docker.Podman])
def test_an_engine_is_given_intels_devices(devices, runtime):
    assert f"--device={devices}/dri/renderD128" in runtime().command(START)


def test_enroot_gets_a_path_with_a_space_as_fstab_writes_it():
    assert r"/my\040work:/my\040work:none:x-create=auto,rbind,rw" in Pyxis().command(START)
