"""The kernel that the smoke tests compile. Run as a script, it is launched on the GPU."""

import cutlass
import cutlass.cute as cute


@cute.kernel
def announce(n: cutlass.Int32):
    cute.printf("twice n is {}", n * 2)


@cute.jit
def launch(n: cutlass.Int32):
    announce(n).launch(grid=(1, 1, 1), block=(1, 1, 1))


def compile_for(arch, ffi):
    options = (cute.GPUArch(arch), *([cute.EnableTVMFFI(True)] if ffi else []))
    return cute.compile[options](launch, cutlass.Int32(1))


if __name__ == "__main__":
    from cuda.bindings import driver

    cutlass.cuda.initialize_cuda_context()
    launch(cutlass.Int32(21))
    driver.cuCtxSynchronize()
