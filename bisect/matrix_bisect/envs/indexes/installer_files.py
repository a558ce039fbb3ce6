"""
Finds and reads pip's and uv's configuration.

Asking the tools would cost a process at each start, and uv has no stable way to print its settings.
"""

from __future__ import annotations

import configparser
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from matrix_bisect.config.project import folders_up
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.text import read_text, read_toml


def _config_folders() -> tuple[list[Path], Path]:
    system = [Path(folder) for folder in (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)]
    return system, Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def _pip_files() -> list[Path]:
    """Weakest first, as pip reads them."""
    named = os.environ.get("PIP_CONFIG_FILE")
    if named == os.devnull:
        return []
    system, user = _config_folders()
    files = [*(folder / "pip/pip.conf" for folder in system), Path("/etc/pip.conf")]
    if not (named and os.path.exists(named)):
        files += [Path.home() / ".pip/pip.conf", user / "pip/pip.conf"]
    files += [Path(prefix, "pip.conf") for prefix in (sys.prefix, os.environ.get("VIRTUAL_ENV")) if prefix]
    return [*files, *([Path(named)] if named else [])]


def pip_options() -> dict[str, str]:
    """Return what pip's files and variables set for `pip install`, by the option's long name."""
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for file in filter(os.path.isfile, _pip_files()):
        parser = configparser.RawConfigParser(strict=False)
        try:
            parser.read_string(read_text(file))
        except configparser.Error as error:
            raise UsageError(f"cannot read pip's configuration {file}: {error}") from None
        for name in filter(parser.has_section, sections):
            sections[name].update({key.replace("_", "-").lstrip("-"): value for key, value in parser[name].items()})
    variables = {name[4:].lower().replace("_", "-"): v for name, v in os.environ.items() if name.startswith("PIP_")}
    return {key: value for some in (*sections.values(), variables) for key, value in some.items() if value}


def uv_tables() -> Iterator[tuple[dict[str, Any], Path]]:
    """Yield each of uv's tables of settings with its folder, weakest first."""
    if is_true(os.environ.get("UV_NO_CONFIG")):
        return
    system, user = _config_folders()
    files = [Path("/etc/uv/uv.toml"), *(folder / "uv/uv.toml" for folder in (*system, user))]
    nearby = (folder / name for folder in folders_up(Path.cwd()) for name in ("uv.toml", "pyproject.toml"))
    files += [f for f in nearby if f.is_file() and (f.name == "uv.toml" or "tool.uv" in read_text(f))][:1]
    for file in [Path(named)] if (named := os.environ.get("UV_CONFIG_FILE")) else filter(os.path.isfile, files):
        data = read_toml(file)
        data = data.get("tool", {}).get("uv", {}) if file.name == "pyproject.toml" else data
        yield {**data, **data.get("pip", {})}, file.parent


def is_true(text: str | None) -> bool:
    return (text or "").lower() in ("1", "true", "yes", "on")
