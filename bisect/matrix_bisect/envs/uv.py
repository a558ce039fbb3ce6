"""Runs uv with our indexes, and tells a fault of the packages from a fault of the machine."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import tomli_w
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from matrix_bisect.model.probe import Kind
from matrix_bisect.support import process
from matrix_bisect.support.files import cache_folder
from matrix_bisect.support.process import Control
from matrix_bisect.support.secrets import without_credentials
from matrix_bisect.support.serial import digest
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
_BUILD_FAILED = re.compile(r"Failed to (?:download and )?build `([^`]*)`")


@dataclass(frozen=True)
class BuildTools:
    """Which versions of setuptools, Cython and the like build source distributions. By default, today's."""

    constraints: tuple[str, ...] = ()
    as_of: str | None = None
    undated: tuple[str, ...] = ()  # the date does not limit these

    def __bool__(self) -> bool:
        return bool(self.constraints or self.as_of)

    @property
    def cache(self) -> Path:
        """
        Return a cache for uv that only these tools use. uv reuses a built wheel, and the files that its build
        generated, whichever tools made them.
        """
        return cache_folder() / "uv" / "build-tools" / digest(self.constraints, self.as_of)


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
    build_tools: BuildTools = BuildTools()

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
        if self.build_tools:
            env["UV_CACHE_DIR"] = str(self.build_tools.cache)
        for entry, place in indexes:
            if place.credentials:
                prefix = credential_prefix(entry["name"])
                env[f"{prefix}_USERNAME"], env[f"{prefix}_PASSWORD"] = place.credentials
        return env

    def _build_options(self, arguments: Sequence[str | Path], folder: Path) -> list[str]:
        """Return the options that make this command build with the chosen tools."""
        tools, options = self.build_tools, []
        if tools.constraints and arguments[0] in ("pip", "build"):
            (folder / "build-constraints.txt").write_text("\n".join(tools.constraints))
            options.append(f"--build-constraints={(folder / 'build-constraints.txt').as_uri()}")
        # uv's date limits all that it resolves. These two commands resolve nothing but build tools.
        if tools.as_of and (arguments[0] == "build" or arguments[:2] == ("pip", "install")):
            options.append(f"--exclude-newer={tools.as_of}")
            options += [f"--exclude-newer-package={name}=false" for name in tools.undated]
        return options

    def run(
        self,
        *arguments: str | Path,
        cwd: Path | None = None,
        config: Mapping[str, Any] | None = None,
        variables: Mapping[str, str] = os.environ,
        cap: float = 2 * 3600,
    ) -> None:
        """Run one command of uv, and raise SetupFailed if it fails."""
        with scratch() as folder:
            env = self._configure(folder, config or {}, variables)
            command = [find_uv_bin(), *map(str, arguments), *self._build_options(arguments, folder)]
            ended = process.run(
                command, cwd=cwd or folder, env=env, log=self.job.log, cap=cap, control=self.job.control
            )
        if ended.returncode is None or ended.returncode < 0:
            kind: Kind = "unbuildable" if ended.timed_out and arguments[0] == "build" else "infra"
            raise SetupFailed(kind, f"uv {arguments[0]} did not finish: {ended.unstarted or 'it was stopped'}")
        if not ended.returncode:
            return
        tools = self.build_tools
        undated = _without_upload_times(ended.stderr) - set(tools.undated)
        if not (tools.as_of and undated):
            raise explain(ended.stderr)
        exempting = replace(self, build_tools=replace(tools, undated=(*tools.undated, *sorted(undated))))
        exempting.run(*arguments, cwd=cwd, config=config, variables=variables, cap=cap)


def _without_upload_times(stderr: str) -> set[str]:
    """Return the packages that uv's date ruled out only because their index gives no upload times."""
    hints = re.findall(r"`([\w.-]+)` was filtered by `exclude-newer`(.*)", stderr)
    return {name for name, rest in hints if "published at" not in rest}


def missing_package(reason: str) -> str | None:
    """The package that no index has at all, if that is the reason for a conflict."""
    found = re.search(r"([\w.-]+)\S* was not found in the (package registry|provided package locations)", reason)
    return found[1] if found else None


def _unavailable_package(reason: str) -> str | None:
    """Return the package of which no usable release was found. Two that merely disagree give None."""
    patterns = (
        r"there (?:is|are) no versions? of ([\w.-]+)",
        r"Because ([\w.-]+)\S* (?:has no (?:usable )?(?:wheels|source distribution)|was yanked|requires Python)",
        r"does not satisfy Python\S* and ([\w.-]+)\S* depends on Python",
    )
    found = next(filter(None, (re.search(pattern, reason) for pattern in patterns)), None)
    return found[1] if found else missing_package(reason)


def _unbuildable_package(reason: str) -> str | None:
    """Return the package whose build failed. uv names it as `name==version` or `name @ url`, or gives a path."""
    failed = _BUILD_FAILED.search(reason)
    found = failed and re.match(r"(\w[\w.-]*)(?:==| @ )", failed[1])
    return canonicalize_name(found[1]) if found else None


def explain(stderr: str) -> SetupFailed:
    """Turn what a failed command of uv printed into a probe's outcome."""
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
    if "No solution found" in own and not _BUILD_FAILED.search(own):
        conflict = shorten(re.sub(r"No solution found[^\n]*", "", reason), 1200)
        return SetupFailed("conflict", conflict, _unavailable_package(own))
    printed = (backend[-1].partition("hint:")[0] if backend else stderr[: start.start() if start else 0]).splitlines()
    errors = [line for line in printed if re.search(r"(?i)error", line)] or [line for line in printed if line.strip()]
    cause = f": {shorten(errors[-1], 300)}" if errors and re.search("(?i)build", own) else ""
    return SetupFailed("unbuildable", shorten(reason, 400) + cause, _unbuildable_package(own))
