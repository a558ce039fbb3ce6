"""Runs uv with our indexes, and tells a fault of the packages from a fault of the machine."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomli_w
from uv import find_uv_bin

from matrix_bisect.model.probe import Kind
from matrix_bisect.support import process
from matrix_bisect.support.files import cache_folder
from matrix_bisect.support.process import Control
from matrix_bisect.support.secrets import without_credentials
from matrix_bisect.support.text import shorten

from .errors import SetupFailed
from .settings import UV_INDEX_VARIABLES, Location, Settings, credential_prefix

_DROPPED: tuple[str, ...] = (
    *UV_INDEX_VARIABLES,
    "UV_CONFIG_FILE",
    "UV_NO_CONFIG",
    "UV_PYTHON",
    "UV_SYSTEM_PYTHON",
    "UV_NO_SOURCES",
)
_DROPPED += ("UV_PROJECT", "UV_WORKING_DIR", "UV_VENV_SEED", "VIRTUAL_ENV", "PYTHONPATH", "PYTHONHOME")
_MACHINE = re.compile(
    r"(?i)no space left|disk quota|os error (5|12|24|28|30|122)\b|failed to fetch|error sending request|"
    r"network timeout|operation timed out|HTTP status (client|server) error|could not be queried|"
    r"request failed after|failed to read `--find-links`|invalid peer certificate|network (was|is) disabled|"
    r"returned a 40[13]|received some unexpected|failed to clone|failed to acquire lock"
)
_CORRUPT = re.compile(r"(?i)hash mismatch|failed to (extract|unzip)|\bzip\b|bad crc|central directory")


@dataclass(frozen=True)
class Job:
    """Where one probe's preparation writes its output, and how it is stopped."""

    log: Path
    control: Control = field(default_factory=Control)


@contextmanager
def scratch() -> Iterator[Path]:
    parent = cache_folder() / "tmp"
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as folder:
        yield Path(folder)


@dataclass(frozen=True)
class Uv:
    settings: Settings
    job: Job
    first: Sequence[Location] = ()  # named indexes, searched before all others
    local: Sequence[Location] = ()  # our own folders of wheels

    def indexes(self) -> list[tuple[dict[str, Any], Location]]:
        """Each gets a name, as credentials reach uv through variables and never through a file."""
        settings, empty = self.settings, cache_folder() / "empty"
        empty.mkdir(parents=True, exist_ok=True)
        default = Location(str(empty), flat=True) if settings.no_index else settings.default
        places = [*self.first, *self.local, *settings.others, *filter(None, [default])]
        entries: list[dict[str, Any]] = [
            {
                "name": f"bisect-{at}",
                "url": without_credentials(place.url),
                **({"format": "flat"} if place.flat else {}),
            }
            for at, place in enumerate(places)
        ]
        if default:
            entries[-1]["default"] = True
        return list(zip(entries, places, strict=True))

    def _configure(self, folder: Path, more: Mapping[str, Any], variables: Mapping[str, str]) -> dict[str, str]:
        settings, indexes = self.settings, self.indexes()
        config = {
            "cache-dir": str(cache_folder() / "uv"),  # on one file system with the environments, for hard links
            "link-mode": "hardlink",
            "index-strategy": "first-index" if settings.first_index_wins else "unsafe-best-match",
            **settings.uv,
            "allow-insecure-host": list(settings.insecure_hosts),
            "index": [entry for entry, _ in indexes],
            **more,
        }
        env = {name: value for name, value in variables.items() if name not in _DROPPED}
        if self.first and not settings.first_index_wins:
            # What a tied package depends on is as private as it is, so its index is asked first.
            env["UV_INDEX_STRATEGY"] = "unsafe-first-match"
        (folder / "uv.toml").write_text(tomli_w.dumps(config))
        env |= {"UV_PYTHON_DOWNLOADS": "never", "UV_NO_PROGRESS": "1", "UV_NO_WRAP": "1", "NO_COLOR": "1"}
        env |= {"UV_CONFIG_FILE": str(folder / "uv.toml"), "UV_HTTP_TIMEOUT": str(round(settings.timeout))}
        if settings.cert:
            env["SSL_CERT_DIR" if os.path.isdir(settings.cert) else "SSL_CERT_FILE"] = settings.cert
        if settings.client_cert:
            env["SSL_CLIENT_CERT"] = settings.client_cert
        for entry, place in indexes:
            if place.credentials:
                prefix = credential_prefix(entry["name"])
                env[f"{prefix}_USERNAME"], env[f"{prefix}_PASSWORD"] = place.credentials
        return env

    def run(
        self,
        *arguments: str | Path,
        cwd: Path | None = None,
        config: Mapping[str, Any] | None = None,
        variables: Mapping[str, str] = os.environ,
        cap: float = 2 * 3600,
    ) -> None:
        with scratch() as folder:
            env = self._configure(folder, config or {}, variables)
            command = [find_uv_bin(), *map(str, arguments)]
            ended = process.run(
                command, cwd=cwd or folder, env=env, log=self.job.log, cap=cap, control=self.job.control
            )
        if ended.returncode is None or ended.returncode < 0:
            kind: Kind = "unbuildable" if ended.timed_out and arguments[0] == "build" else "infra"
            raise SetupFailed(kind, f"uv {arguments[0]} did not finish: {ended.unstarted or 'it was stopped'}")
        if ended.returncode:
            raise explain(ended.stderr)


def missing_package(reason: str) -> str | None:
    """The package that no index has at all, if that is the reason for a conflict."""
    found = re.search(r"([\w.-]+)\S* was not found in the (package registry|provided package locations)", reason)
    return found[1] if found else None


def explain(stderr: str) -> SetupFailed:
    start = re.search(r"(?m)^\s*(error:|\u00d7)", stderr)
    text = stderr[start.start() :] if start else stderr
    own, *backend = re.split(r"\[std(?:out|err)\]", text)
    reason = re.sub(
        r"(?m)^\s*(error|cause|Caused by): |[\u00d7│├╰─▶]", "", own.strip().replace("\n  cause", ":\n  cause")
    )
    reason = re.sub(r"matrix-bisect-point(==0)? depends on|your project depends on", "you require", reason)
    if re.search("(?i)no space left", stderr):
        return SetupFailed("infra", f"the disk is full: {shorten(reason, 300)}")
    if _MACHINE.search(own) and not backend:
        return SetupFailed("infra", shorten(reason, 900))
    if _CORRUPT.search(own) and not backend:
        return SetupFailed("infra", f"a file on the index is damaged: {shorten(reason, 600)}")
    if "No solution found" in own and "Failed to build" not in own:
        return SetupFailed("conflict", shorten(re.sub(r"No solution found[^\n]*", "", reason), 1200))
    printed = (backend[-1].partition("hint:")[0] if backend else stderr[: start.start() if start else 0]).splitlines()
    errors = [line for line in printed if re.search(r"(?i)error", line)] or [line for line in printed if line.strip()]
    cause = f": {shorten(errors[-1], 300)}" if errors and re.search("(?i)build", own) else ""
    return SetupFailed("unbuildable", shorten(reason, 400) + cause)
