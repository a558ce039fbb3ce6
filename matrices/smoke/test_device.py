"""These run where there is a device."""

import ctypes
import os
import subprocess
import sys
from importlib import metadata

import pytest


def has_nvidia_gpu():
    try:
        return ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    except OSError:
        return False


@pytest.mark.skipif(not has_nvidia_gpu(), reason="needs an NVIDIA GPU")
def test_kernel_runs():
    # In a process of its own, which compiles for the real card.
    env = {name: value for name, value in os.environ.items() if name != "CUTE_DSL_ARCH"}
    script = os.path.join(os.path.dirname(__file__), "kernels.py")
    ran = subprocess.run([sys.executable, script], env=env, capture_output=True, text=True)
    assert "twice n is 42" in ran.stdout, ran.stderr


# By its metadata, since cutlass-dsl puts a module of its own named torch on the path.
@pytest.mark.skipif(not list(metadata.distributions(name="torch")), reason="this cell has no torch")
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_xpu_agrees_with_cpu(dtype):
    import torch

    assert torch.xpu.is_available(), "the cell requires an Intel GPU, and torch sees none"
    x = torch.arange(16.0).reshape(4, 4).to(getattr(torch, dtype))
    torch.testing.assert_close((x.to("xpu") @ x.to("xpu")).cpu(), x @ x)
