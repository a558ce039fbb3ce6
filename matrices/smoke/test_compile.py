"""Compiling needs no GPU."""

import re

import pytest
from kernels import compile_for


@pytest.mark.parametrize("ffi", [False, True], ids=["plain", "ffi"])
@pytest.mark.parametrize("arch", ["sm_90a", "sm_100a", "sm_100f"])
def test_compiles(arch, ffi):
    module = str(compile_for(arch, ffi).ir_module)
    assert "announce" in module


def test_family_arch():
    """An sm_100f build is valid on an sm_100a host, so a call must get as far as the driver."""
    compiled = compile_for("sm_100f", ffi=True)
    try:
        compiled(1)
    except Exception as error:
        assert re.search(r"cudaError|CUDA_ERROR", str(error)), error
