"""A small project with a C library, whose backend needs nothing from an index."""

from .packages import BACKEND, project_files

# It calls the compiler by itself, or CMake where it is given a build folder.
_BACKEND = """
import os, shutil, subprocess
pack = build_wheel

def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    folder = (config_settings or {}).get("build-dir")
    if folder:
        subprocess.run(["cmake", "-S", ".", "-B", folder], check=True)
        subprocess.run(["cmake", "--build", folder], check=True)
        shutil.copy(f"{folder}/libcore.so", "core.so")
    else:
        for name in ("value", "other"):
            subprocess.run([*os.environ.get("CC", "cc").split(), "-fPIC", "-c", f"{name}.c"], check=True)
        subprocess.run(["cc", "-shared", "value.o", "other.o", "-o", "core.so"], check=True)
    name = pack(wheel_directory)
    with zipfile.ZipFile(f"{wheel_directory}/{name}", "a") as wheel:
        wheel.write("core.so", "lib/core.so")
    return name
"""
CMAKE_LISTS = """
cmake_minimum_required(VERSION 3.15)
project(core C)
set(EXTRA %d CACHE STRING "")
add_compile_definitions(EXTRA=${EXTRA})
add_library(core SHARED value.c other.c)
"""
MODULE = "import ctypes, os\nVALUE = ctypes.CDLL(os.path.dirname(__file__) + '/core.so').value()\n"


def native_project(*, cmake=False):
    """Return the files of `lib`, whose `VALUE` comes from value.h. With `cmake`, it asks for scikit-build-core."""
    pyproject = project_files("lib")["pyproject.toml"]
    if cmake:
        pyproject = pyproject.replace("requires = []", 'requires = ["scikit-build-core"]')
    return {
        "pyproject.toml": pyproject,
        "backend.py": BACKEND + _BACKEND,
        "CMakeLists.txt": CMAKE_LISTS % 0,
        "value.h": "#define VALUE 1\n",
        "value.c": '#include "value.h"\n#ifndef EXTRA\n#define EXTRA 0\n#endif\nint value() {return VALUE+EXTRA;}\n',
        "other.c": "int other() { return 0; }\n",
        "src/lib/__init__.py": MODULE,
    }
