"""The cuDNN that is loaded must be the cell's, and not one that the machine happens to have."""

from importlib import metadata
from pathlib import Path

import cudnn

CELL = metadata.distribution("nvidia-cudnn-cu13")


def test_backend_version_is_the_cells():
    major, minor, patch = map(int, CELL.version.split(".")[:3])
    assert cudnn.backend_version() == major * 10000 + minor * 100 + patch


def test_loaded_libraries_are_the_cells():
    cudnn.backend_version()
    maps = Path("/proc/self/maps").read_text().splitlines()
    loaded = {Path(line.split(maxsplit=5)[5]) for line in maps if "/libcudnn" in line}
    assert loaded
    assert loaded <= {Path(CELL.locate_file(file)).resolve() for file in CELL.files}
