"""Reads what people paste into a bug report: `pip list`, `conda list` and `collect_env`."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from matrix_bisect.support.text import shorten, strip_escapes

from .listing import Requirements

NAME = r"[A-Za-z\d](?:[\w.-]*[A-Za-z\d])?"
_PIP_HEADER = re.compile(r"Package\s+Version(?!\s+Latest)(\s.*)?")
_PIP_ROW = re.compile(rf"({NAME})\s+(\d[\w.!+~-]*)((?:\s+\d\w*)?(?:\s+(?:[/~]|\w:\\).*)?)")
_CONDA_HEADER = re.compile(r"(#\s*)?Name\s+Version\s+Build(\s+Channel)?|# packages in environment at .*")
_CONDA_ROW = re.compile(r"(\w[\w.+-]*)\s+(\d[\w.!+]*)\s+([\w.+]+|<pip>|<develop>)(?:\s+(\S+))?")
_CONDA_EXPORT = re.compile(r"(?:- )?(\w[\w.+-]*)=(\d[\w.!+]*)=([\w.+]+)")
_PINNED = re.compile(rf"(?:\[pip3?\]|-)\s*({NAME})==(\d\S*)")
_FACT = re.compile(r"([A-Za-z][\w ]*?)\s*:\s*(\S.*)")
_PYTHON_BUILD = re.compile(r"(^|_)py(\d|h|_|pi)|<pip>")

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
_PACKAGE_FACTS = {"pytorch version": "torch", "vllm version": "vllm"}
_MACHINE_FACTS = {
    "cuda runtime version",
    "cuda used to build pytorch",
    "cudnn version",
    "gcc version",
    "gpu 0",
    "gpu models and configuration",
    "hip runtime version",
    "libc version",
    "nvidia driver version",
    "os",
    "rocm used to build pytorch",
}


@dataclass
class Installed:
    """An environment, as it is put together from lines of text. What is said later wins."""

    pins: dict[str, str] = field(default_factory=dict)  # a version, or `@ URL`
    left_out: dict[str, str] = field(default_factory=dict)
    python: str | None = None
    _table: str | None = None  # the header of the table that is being read
    _odd_line: str | None = None  # the last line, if it was no row of that table
    notes: list[str] = field(default_factory=list)

    def add(self, name: str, version: str, *, is_local: bool = False) -> None:
        """Record a package. One from a folder of the other machine is not the index's package of that name."""
        name = canonicalize_name(name)
        self.remove(name)
        if is_local or not re.fullmatch(NAME, name) or not (version.startswith("@") or _is_version(version)):
            self.left_out[name] = version
        else:
            self.pins[name] = version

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
        elif _PYTHON_BUILD.search(build):
            self.add(name if build == "pypi_0" else _CONDA_NAMES.get(name, name), version)
        else:
            self.left_out[f"{name} (conda)"] = version

    def read_table_line(self, line: str) -> bool:
        """Take a line if it belongs to the table of `pip list` or `conda list`, and return whether it did."""
        if _PIP_HEADER.fullmatch(line) or _CONDA_HEADER.fullmatch(line):
            self._table, self._odd_line = line, None
            return True
        if self._table is None or re.fullmatch(r"[-\s#─]*", line):
            return False
        if self._read_row(line, self._table):
            if self._odd_line:
                self.notes.append(f"a line in a list of packages was not understood: {shorten(self._odd_line, 80)}")
            self._odd_line = None
            return True
        # A warning can land in the middle of a table, and pip lists a damaged package as `-umpy` or `~umpy`.
        if line.startswith(("WARNING", "DEPRECATION", "[notice]", "-", "~")):
            return False
        # One odd line does not end the table, since the packages after it would then seem to be removed.
        if self._odd_line or line.startswith(("```", "$ ")):
            self._table = None
        self._odd_line = line
        return False

    def _read_row(self, line: str, header: str) -> bool:
        if header.startswith("Package"):
            if row := _PIP_ROW.fullmatch(line):
                self.add(row[1], row[2], is_local=_is_editable(row[3], header))
        elif row := _CONDA_ROW.fullmatch(line):
            self.add_conda(row[1], row[2], row[3])
        return row is not None

    def requirements(self) -> Requirements:
        """Return what was read, as a lock would give it."""
        lines = [f"{name} {pin}" if pin[0] == "@" else f"{name}=={pin}" for name, pin in self.pins.items()]
        python = re.match(r"\d+\.\d+(\.\d+)?", self.python or "")
        return Requirements(
            lines, notes=list(self.notes), left_out=dict(self.left_out), python=python[0] if python else None
        )


def _is_version(text: str) -> bool:
    try:
        Version(text)
    except InvalidVersion:
        return False
    return True


def _is_editable(rest_of_row: str, header: str) -> bool:
    """`pip list -v` gives every package a location. Otherwise only editable ones have one."""
    folders = re.findall(r"\s(?:[/~]|\w:\\)", rest_of_row)
    return len(folders) > ("Installer" in header)


def read_paste(text: str) -> Requirements | None:
    """Read a paste, with whatever prompts and prose surround it. Return None if the text is no paste."""
    installed = Installed()
    text = strip_escapes(text).replace("\u00a0", " ")
    lines = [_unquoted(line) for line in text.split("\n")]
    if rows := _json_rows(text):
        _read_json(rows, installed)
    elif any(line.startswith(("[pip", "[conda]")) for line in lines):
        _read_collect_env(lines, installed)
    elif any(_CONDA_EXPORT.fullmatch(line) for line in lines):
        _read_conda_export(lines, installed)
    else:
        for line in _with_header(lines):
            installed.read_table_line(line)
    if not (installed.pins or installed.left_out):
        return None
    return installed.requirements()


def _unquoted(line: str) -> str:
    """Strip what Markdown puts around a line: a quotation's marks, or a table's bars."""
    return line.strip().lstrip("> ").replace("|", " ").strip()


def _with_header(lines: list[str]) -> Iterator[str]:
    """`pip list | grep torch` has rows and no header."""
    rows = [line for line in lines if line and not line.startswith(("```", "$ ", "#"))]
    if all(_PIP_ROW.fullmatch(row) for row in rows):
        yield "Package Version"
    elif all(_CONDA_ROW.fullmatch(row) for row in rows):
        yield "Name Version Build"
    yield from lines


def _json_rows(text: str) -> list[dict[str, Any]]:
    start = re.search(r'\[\s*\{\s*"', text)
    try:
        rows = json.JSONDecoder().raw_decode(text, start.start())[0] if start else []
    except (ValueError, RecursionError):
        return []
    return [row for row in rows if isinstance(row, dict) and isinstance(row.get("name"), str)]


def _read_json(rows: list[dict[str, Any]], installed: Installed) -> None:
    for row in rows:
        name, version = row["name"].strip(), str(row.get("version", "")).strip()
        if "build_string" in row:
            installed.add_conda(name, version, str(row["build_string"]))
        else:
            installed.add(name, version, is_local="editable_project_location" in row)


def _read_conda_export(lines: list[str], installed: Installed) -> None:
    """Read `conda list --export` or `conda env export`."""
    for line in lines:
        if row := _CONDA_EXPORT.fullmatch(line):
            installed.add_conda(row[1], row[2], row[3])
        elif row := _PINNED.fullmatch(line):
            installed.add(row[1], row[2])


def _read_collect_env(lines: list[str], installed: Installed) -> None:
    """Read the report of torch or vLLM. pip's lines win, since they describe the Python that ran."""
    for line in lines:
        if fact := _FACT.fullmatch(line):
            _read_fact(fact[1], fact[2], installed)
        elif line.startswith("[conda]") and (row := _CONDA_ROW.fullmatch(line.removeprefix("[conda]").strip())):
            installed.add_conda(row[1], row[2], row[3])
    for line in lines:
        if line.startswith("[pip") and (row := _PINNED.fullmatch(line)):
            installed.add(row[1], row[2])


def _read_fact(label: str, value: str, installed: Installed) -> None:
    version = re.match(r"\d[\w.+]*", value)
    if label.lower() == "python version" and version:
        installed.python = version[0]
    elif label.lower() in _PACKAGE_FACTS and version:
        installed.add(_PACKAGE_FACTS[label.lower()], version[0])
    elif label.lower() in _MACHINE_FACTS and not value.startswith(("N/A", "Could not", "Probably", "No CUDA", "None")):
        installed.left_out[label] = value
