"""The variables of a probe: the caller's, less whatever could put other code in place of the tested."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable
from pathlib import Path

from matrix_bisect.runners.pytest.stream import HOOKS

from .environment import Environment
from .homes import private_home
from matrix_bisect.envs.resolving.resolver import Resolution

JIT_CACHES = (
    *("CUTE_DSL_CACHE_DIR", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TORCH_EXTENSIONS_DIR"),
    *("SYCL_CACHE_DIR", "NEO_CACHE_DIR", "CUDA_CACHE_PATH", "TVM_FFI_CACHE_DIR", "NUMBA_CACHE_DIR"),
)
# These are off, or in the point's own home, unless the user has set them.
_OPTIONAL_JIT_CACHES = (
    *("CUPY_CACHE_DIR", "JAX_COMPILATION_CACHE_DIR", "VLLM_CACHE_ROOT", "FLASHINFER_WORKSPACE_BASE"),
    *("DG_JIT_CACHE_DIR", "TILELANG_CACHE_DIR", "WARP_CACHE_PATH", "PYTORCH_KERNEL_CACHE_PATH"),
    *("MIOPEN_CUSTOM_CACHE_DIR", "POCL_CACHE_DIR", "CYTHON_CACHE_DIR"),
)
_OF_AN_OUTER_RUN = re.compile(
    r"PYTEST_(CURRENT_TEST|XDIST_(WORKER|WORKER_COUNT|TESTRUNUID)|VERSION)|"
    r"BISECT_(STREAM|IN_TEST|OWN_MODULES|PART_OF_SUITE|GUARD|BASE_PATH|HOOKS)|GIT_(DIR|WORK_TREE|INDEX_FILE|PREFIX|COMMON_DIR)"
)
_SHADOWING = ("PYTHONPATH", "PYTHONHOME", "PYTHONPYCACHEPREFIX", "__PYVENV_LAUNCHER__", "UV_PROJECT_ENVIRONMENT")
_DRIVER = re.compile(r"lib(cuda|nvidia-|ze_intel_gpu)\b")


def inherited() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not _OF_AN_OUTER_RUN.fullmatch(name)}


def activate(environment: Environment, resolution: Resolution, jit: Path) -> dict[str, str]:
    """Return the variables for a command in `environment`. Its caches go to `jit`, which is the point's own."""
    variables = {name: value for name, value in inherited().items() if name not in _SHADOWING}
    prefix, outer = environment.prefix, variables.get("VIRTUAL_ENV")
    path = [folder for folder in os.get_exec_path() if not outer or Path(folder) != Path(outer, "bin")]
    if resolution.base:
        path.insert(0, os.path.dirname(resolution.base.python.executable))
        variables["BISECT_BASE_PATH"] = os.pathsep.join(resolution.base.python.site_folders)
    variables |= {
        # The outer environment goes last and not away: it may hold tools such as cmake.
        "PATH": os.pathsep.join([str(prefix / "bin"), *path, *([f"{outer}/bin"] if outer else [])]),
        "VIRTUAL_ENV": str(prefix),
        "PIP_PYTHON": str(prefix / "bin/python"),  # so that another Python's pip never installs there
        "PYTHONNOUSERSITE": "1",
        "BISECT_HOOKS": str(HOOKS),
        **{name: str(jit / name.lower()) for name in JIT_CACHES},
        **{name: str(jit / name.lower()) for name in _OPTIONAL_JIT_CACHES if variables.get(name)},
        **private_home(jit, variables),
    }
    _prefer_own_libraries(environment, resolution, variables)
    return variables


def guard(environment: Environment, resolution: Resolution, names: Iterable[str]) -> str:
    """The import names of these packages, and of those that they are only a metapackage for."""
    members, base = environment.members, resolution.base.installed if resolution.base else {}
    modules: set[str] = set()
    for name in names:
        modules.update(base[name].modules if name in base and name not in members else ())
        for other, member in members.items():
            if other == name or (other.startswith(f"{name}-") and name in members and not members[name].modules):
                modules.update(member.modules)
    return ",".join(sorted(modules))


def _stem(name: str) -> str:
    return name.partition(".so")[0]


def _prefer_own_libraries(environment: Environment, resolution: Resolution, variables: dict[str, str]) -> None:
    """
    Our folders go in front of LD_LIBRARY_PATH wherever it has a library of the same name. Nothing is
    taken out of it, since the GPU's driver may lie beside the library that must lose.
    """
    own = {
        Path(path).name: environment.site_packages / path
        for member in environment.members.values()
        for path in member.libraries
        if not _DRIVER.match(Path(path).name)
    }
    stems = {_stem(name): path for name, path in own.items()}
    folders = [folder for folder in variables.get("LD_LIBRARY_PATH", "").split(os.pathsep) if folder]
    rivals = {name for folder in folders for name in _listing(folder) if ".so" in name and _stem(name) in stems}
    if resolution.base:
        replaced = resolution.base.installed.keys() & environment.members.keys()
        rivals |= {Path(path).name for name in replaced for path in environment.members[name].libraries} & own.keys()
    front = [str(own.get(name, stems[_stem(name)]).parent) for name in sorted(rivals)]
    for name in sorted(rivals - own.keys()):
        if name.endswith(".so"):  # wheels hold libcudnn.so.9 alone, and a loader may ask for libcudnn.so
            alias = Path(environment.folder, "aliases", name)
            alias.parent.mkdir(exist_ok=True)
            with contextlib.suppress(FileExistsError):
                alias.symlink_to(stems[_stem(name)])
            front.append(str(alias.parent))
    if front:
        variables["LD_LIBRARY_PATH"] = os.pathsep.join(dict.fromkeys([*front, *folders]))
    if "LD_PRELOAD" in variables:
        preloaded = re.split(r"[:\s]+", variables["LD_PRELOAD"])
        variables["LD_PRELOAD"] = ":".join(path for path in preloaded if _stem(Path(path).name) not in stems)
    for name in ("CUDNN_PATH", "CUDNN_HOME", "CUDNN_ROOT") if "libcudnn" in stems else ():
        variables.pop(name, None)


def _listing(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []
