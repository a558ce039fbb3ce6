"""Compiles a kernel for $TARGET and calls it. Getting as far as the CUDA driver counts as success."""

import os
import re

import cutlass
import cutlass.cute as cute


@cute.kernel
def kernel(n: cutlass.Int32):
    cute.printf("n={}", n)


@cute.jit
def launch(n: cutlass.Int32):
    kernel(n).launch(grid=(1, 1, 1), block=(1, 1, 1))


ffi = [cute.EnableTVMFFI(True)] if os.environ["TVM_FFI"] == "on" else []
compiled = cute.compile[(cute.GPUArch(os.environ["TARGET"]), *ffi)](launch, cutlass.Int32(1))
try:
    compiled(1)
except Exception as error:
    if not re.search(r"cudaError|CUDA_ERROR", str(error)):
        raise
