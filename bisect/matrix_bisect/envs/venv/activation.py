"""The variables of a probe: the caller's, less whatever could put other code in place of the tested."""

from __future__ import annotations

from matrix_bisect.envs.images.container import Container
from matrix_bisect.envs.images.contents import variables_inside, libraries_of
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from matrix_bisect.envs.resolving.resolution import Resolution
from matrix_bisect.runners.protocol import HOOKS

from .base import Base
from .environment import Environment, Member
from .homes import home_in_an_image, private_home
from .libraries import prefer_own_libraries

# Each names the folder where some library keeps the kernels that it compiles at run time.
JIT_CACHES = (
    "CUTE_DSL_CACHE_DIR",
    "TRITON_CACHE_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TORCH_EXTENSIONS_DIR",
    "SYCL_CACHE_DIR",
    "NEO_CACHE_DIR",
    "CUDA_CACHE_PATH",
    "TVM_FFI_CACHE_DIR",
    "NUMBA_CACHE_DIR",
)
# These are off, or in the point's own home, unless the user has set them.
_OPTIONAL_JIT_CACHES = (
    "CUPY_CACHE_DIR",
    "JAX_COMPILATION_CACHE_DIR",
    "VLLM_CACHE_ROOT",
    "FLASHINFER_WORKSPACE_BASE",
    "DG_JIT_CACHE_DIR",
    "TILELANG_CACHE_DIR",
    "WARP_CACHE_PATH",
    "PYTORCH_KERNEL_CACHE_PATH",
    "MIOPEN_CUSTOM_CACHE_DIR",
    "POCL_CACHE_DIR",
    "CYTHON_CACHE_DIR",
)
# We may have been started by a test, by another probe or by a git hook. What those have set is not about our probes.
_OF_AN_OUTER_RUN = frozenset(
    {
        "PYTEST_CURRENT_TEST",
        "PYTEST_VERSION",
        "PYTEST_XDIST_WORKER",
        "PYTEST_XDIST_WORKER_COUNT",
        "PYTEST_XDIST_TESTRUNUID",
        "BISECT_STREAM",
        "BISECT_IN_TEST",
        "BISECT_OWN_MODULES",
        "BISECT_PART_OF_SUITE",
        "BISECT_GUARD",
        "BISECT_BASE_PATH",
        "BISECT_HOOKS",
        "BISECT_FOOTPRINT",
        "GIT_DIR",
        "GIT_WORK_TREE",
        "GIT_INDEX_FILE",
        "GIT_PREFIX",
        "GIT_COMMON_DIR",
    }
)
# These would make a command find code outside its environment.
_SHADOWING = ("PYTHONPATH", "PYTHONHOME", "PYTHONPYCACHEPREFIX", "__PYVENV_LAUNCHER__", "UV_PROJECT_ENVIRONMENT")


def inherited() -> dict[str, str]:
    """Return our own variables, without those that belong to whatever started us."""
    return {name: value for name, value in os.environ.items() if name not in _OF_AN_OUTER_RUN}


def activate(environment: Environment, resolution: Resolution, jit: Path) -> dict[str, str]:
    """Return the variables for a command in `environment`. Its caches go to `jit`, which is the point's own."""
    prefix = environment.prefix
    base = resolution.base
    container = resolution.python.container
    if container:  # its PYTHONPATH is a part of it
        variables = variables_inside(container)
        variables["PATH"] = os.pathsep.join([str(prefix / "bin"), variables["PATH"]])
    else:
        variables = {name: value for name, value in inherited().items() if name not in _SHADOWING}
        variables["PATH"] = _search_path(prefix, base, outer=variables.get("VIRTUAL_ENV"))
    variables["VIRTUAL_ENV"] = str(prefix)
    variables["PIP_PYTHON"] = str(prefix / "bin/python")  # so that another Python's pip never installs there
    variables["PYTHONNOUSERSITE"] = "1"
    variables["BISECT_HOOKS"] = str(HOOKS)
    if base:
        variables["BISECT_BASE_PATH"] = os.pathsep.join(base.python.site_folders)
    variables.update(_jit_caches(jit, variables))
    variables.update(home_in_an_image(jit) if container else private_home(jit, variables))
    prefer_own_libraries(environment, base, variables, libraries_of(container) if container else None)
    return variables


def activate_image(container: Container, base: Base | None, jit: Path) -> dict[str, str]:
    """Return the variables for a command in an image that has nothing laid over it. `base` is its Python."""
    variables = variables_inside(container)
    for folder in base.python.site_folders if base else ():
        home, in_home, _ = folder.partition("/.local/lib/")
        if in_home:  # `pip install --user` put packages into a home folder that is no longer the command's
            variables["PYTHONUSERBASE"] = f"{home}/.local"
    return variables | _jit_caches(jit, variables) | home_in_an_image(jit)


def _search_path(prefix: Path, base: Base | None, outer: str | None) -> str:
    """Return the value of PATH. `outer` is the virtual environment that was active when we were started."""
    folders = [str(prefix / "bin")]
    if base:
        folders.append(os.path.dirname(base.python.executable))
    if outer:
        # The outer environment goes last and not away: it may hold tools such as cmake.
        folders += [folder for folder in os.get_exec_path() if Path(folder) != Path(outer, "bin")]
        folders.append(f"{outer}/bin")
    else:
        folders += os.get_exec_path()
    return os.pathsep.join(folders)


def _jit_caches(jit: Path, variables: Mapping[str, str]) -> dict[str, str]:
    set_by_user = [name for name in _OPTIONAL_JIT_CACHES if variables.get(name)]
    return {name: str(jit / name.lower()) for name in (*JIT_CACHES, *set_by_user)}


def guard(environment: Environment, resolution: Resolution, names: Iterable[str]) -> str:
    """Return the value of BISECT_GUARD: the modules of these packages, which no source folder may shadow."""
    members = environment.members
    base = resolution.base
    modules: set[str] = set()
    for name in names:
        if name in members:
            modules.update(_modules_of(name, members))
        elif base and name in base.installed:
            modules.update(base.installed[name].modules)
    return ",".join(sorted(modules))


def _modules_of(name: str, members: Mapping[str, Member]) -> list[str]:
    """Return a package's modules. One that has none is a metapackage, for those whose names start with its own."""
    if members[name].modules:
        return list(members[name].modules)
    modules: list[str] = []
    for other, member in members.items():
        if other.startswith(f"{name}-"):
            modules += member.modules
    return modules
