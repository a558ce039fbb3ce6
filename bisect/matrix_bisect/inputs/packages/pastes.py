"""Reads what people paste into a bug report: `pip list`, `conda list` and `collect_env`."""

from __future__ import annotations

import json
import re
from typing import Any

from matrix_bisect.support.text import strip_escapes

from .installed import NAME, Installed
from .listing import Requirements
from .source import SourceFile
from .tables import CONDA_ROW, FENCE_OR_PROMPT, PIP_ROW, TableReader

_START_OF_JSON_ROWS = re.compile(r'\[\s*\{\s*"')
_CONDA_EXPORT = re.compile(r"(?:- )?(?P<name>\w[\w.+-]*)=(?P<version>\d[\w.!+]*)=(?P<build>[\w.+]+)")
_PIP_PIN = re.compile(rf"(?:\[pip3?\]|-)\s*(?P<name>{NAME})==(?P<version>\d\S*)")

# The lines of `collect_env` that have the form `Label: value`.
_FACT = re.compile(r"(?P<label>[A-Za-z][\w ]*?)\s*:\s*(?P<value>\S.*)")
_LEADING_VERSION = re.compile(r"\d[\w.+]*")
_NO_ANSWER = ("N/A", "Could not", "Probably", "No CUDA", "None")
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


def read_paste(source: SourceFile) -> Requirements | None:
    """Read a paste, with whatever prompts and prose surround it. Return None if the text is no paste."""
    text = strip_escapes(source.text)
    lines = [_without_markdown(line) for line in text.split("\n")]
    installed = Installed()
    if rows := _json_rows(text):
        _read_json(rows, installed)
    elif any(line.startswith(("[pip", "[conda]")) for line in lines):
        _read_collect_env(lines, installed)
    elif any(_CONDA_EXPORT.fullmatch(line) for line in lines):
        _read_conda_export(lines, installed)
    else:
        _read_tables(lines, installed)
    if not installed.pins and not installed.left_out:
        return None
    return installed.requirements()


def _without_markdown(line: str) -> str:
    """Strip what Markdown puts around a line: a quotation's marks, or a table's bars."""
    unquoted = line.strip().lstrip("> ")
    return unquoted.replace("|", " ").strip()


def _read_tables(lines: list[str], installed: Installed) -> None:
    """Read `pip list` or `conda list`."""
    reader = TableReader(installed)
    # `pip list | grep torch` has rows and no header.
    content = [line for line in lines if line and not line.startswith((*FENCE_OR_PROMPT, "#"))]
    if all(PIP_ROW.fullmatch(line) for line in content):
        reader.read("Package Version")
    elif all(CONDA_ROW.fullmatch(line) for line in content):
        reader.read("Name Version Build")
    for line in lines:
        reader.read(line)


def _json_rows(text: str) -> list[dict[str, Any]]:
    """Return the packages of the first JSON array of objects in a text."""
    start = _START_OF_JSON_ROWS.search(text)
    if not start:
        return []
    try:
        rows, _end = json.JSONDecoder().raw_decode(text, start.start())
    except (ValueError, RecursionError):
        return []
    return [row for row in rows if isinstance(row, dict) and isinstance(row.get("name"), str)]


def _read_json(rows: list[dict[str, Any]], installed: Installed) -> None:
    """Read `pip list --format=json` or `conda list --json`."""
    for row in rows:
        name = row["name"].strip()
        version = str(row.get("version", "")).strip()
        if "build_string" in row:
            installed.add_conda(name, version, str(row["build_string"]))
        else:
            installed.add(name, version, is_local="editable_project_location" in row)


def _read_conda_export(lines: list[str], installed: Installed) -> None:
    """Read `conda list --export` or `conda env export`."""
    for line in lines:
        if row := _CONDA_EXPORT.fullmatch(line):
            installed.add_conda(row["name"], row["version"], row["build"])
        elif row := _PIP_PIN.fullmatch(line):
            installed.add(row["name"], row["version"])


def _read_collect_env(lines: list[str], installed: Installed) -> None:
    """Read the report of torch or vLLM."""
    for line in lines:
        if fact := _FACT.fullmatch(line):
            _read_fact(fact["label"], fact["value"], installed)
        elif line.startswith("[conda]"):
            row = CONDA_ROW.fullmatch(line.removeprefix("[conda]").strip())
            if row:
                installed.add_conda(row["name"], row["version"], row["build"])

    # pip's lines are read last so that they win, since they describe the Python that ran.
    for line in lines:
        row = _PIP_PIN.fullmatch(line)
        if row and line.startswith("[pip"):
            installed.add(row["name"], row["version"])


def _read_fact(label: str, value: str, installed: Installed) -> None:
    topic = label.lower()
    version = _LEADING_VERSION.match(value)
    if topic == "python version" and version:
        installed.python = version[0]
    elif topic in _PACKAGE_FACTS and version:
        installed.add(_PACKAGE_FACTS[topic], version[0])
    elif topic in _MACHINE_FACTS and not value.startswith(_NO_ANSWER):
        installed.left_out[label] = value
