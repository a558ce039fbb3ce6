"""An environment on another machine, as it is put together from a paste or a log."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from .listing import Requirements, pin_requirement

NAME = r"[A-Za-z\d](?:[\w.-]*[A-Za-z\d])?"  # the pattern of a package's name
_PYTHON_VERSION = re.compile(r"\d+\.\d+(\.\d+)?")
# The build strings of conda's Python packages, such as py311h71ddf71_0, pyhd8ed1ab_0, py_0 and pypi_0.
_PYTHON_BUILD = re.compile(r"(^|_)py(\d|h|_|pi)|<pip>")
_INSTALLED_BY_PIP = "pypi_0"

# Python packages that conda knows by another name than the index does.
_CONDA_NAMES = {
    "brotli-python": "brotli",
    "dask-core": "dask",
    "matplotlib-base": "matplotlib",
    "msgpack-python": "msgpack",
    "numpy-base": "numpy",
    "py-opencv": "opencv-python",
    "py-xgboost": "xgboost",
    "pytables": "tables",
    "python-build": "build",
    "python-duckdb": "duckdb",
    "python-fastjsonschema": "fastjsonschema",
    "python-graphviz": "graphviz",
    "python-tzdata": "tzdata",
    "python-xxhash": "xxhash",
    "pytorch": "torch",
    "seaborn-base": "seaborn",
    "torchtriton": "triton",
}


@dataclass
class Installed:
    """The packages and the Python of an environment. What is said later wins."""

    pins: dict[str, str] = field(default_factory=dict)  # a version, or `@ URL`
    left_out: dict[str, str] = field(default_factory=dict)  # what cannot be installed here
    python: str | None = None
    notes: list[str] = field(default_factory=list)

    def add(self, name: str, pin: str, *, is_local: bool = False) -> None:
        """Record a package. One from a folder of the other machine is not the index's package of that name."""
        name = canonicalize_name(name)
        self.remove(name)
        if not is_local and re.fullmatch(NAME, name) and _is_pin(pin):
            self.pins[name] = pin
        else:
            self.left_out[name] = pin

    def remove(self, name: str) -> None:
        """Forget a package."""
        self.pins.pop(canonicalize_name(name), None)
        self.left_out.pop(canonicalize_name(name), None)

    def add_conda(self, name: str, version: str, build: str) -> None:
        """Record a package of conda. Only its build string says whether it is a Python package."""
        if name == "python":
            self.python = version
        elif build == "<develop>":
            self.add(name, version, is_local=True)
        elif build == _INSTALLED_BY_PIP:
            self.add(name, version)
        elif _PYTHON_BUILD.search(build):
            self.add(_CONDA_NAMES.get(name, name), version)
        else:
            self.left_out[f"{name} (conda)"] = version

    def requirements(self) -> Requirements:
        """Return what was read, as a lock would give it."""
        python = _PYTHON_VERSION.match(self.python or "")
        return Requirements(
            requirements=[pin_requirement(name, pin) for name, pin in self.pins.items()],
            notes=list(self.notes),
            left_out=dict(self.left_out),
            python=python[0] if python else None,
        )


def _is_pin(text: str) -> bool:
    if text.startswith("@"):
        return True
    try:
        Version(text)
    except InvalidVersion:
        return False
    return True
