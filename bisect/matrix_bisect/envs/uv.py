"""Runs uv with our indexes, our settings and the chosen build tools."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import tomli_w
from uv import find_uv_bin

from matrix_bisect.model.probe import Kind
from matrix_bisect.support import process
from matrix_bisect.support.files import cache_folder
from matrix_bisect.support.process import Control
from matrix_bisect.support.secrets import without_credentials
from matrix_bisect.support.serial import digest

from . import uv_errors
from .errors import SetupFailed
from .indexes.health import check_after_failure
from .indexes.network import fetch, place_of
from .indexes.settings import UV_INDEX_VARIABLES, InstallerSettings, Location, credential_prefix
from .indexes.trust import trusted_bundle
from .uv_errors import missing_package

__all__ = ["BuildTools", "Job", "Uv", "missing_package", "scratch"]

_MOST_WAITS = 3
_MOST_TRIES = 10  # each further try has mended one cause
_DROPPED: tuple[str, ...] = (
    *UV_INDEX_VARIABLES,
    "UV_CONFIG_FILE",
    "UV_NO_CONFIG",
    "UV_PYTHON",
    "UV_SYSTEM_PYTHON",
    "UV_NO_SOURCES",
    "UV_INDEX_STRATEGY",
    "UV_BUILD_CONSTRAINT",
)
_DROPPED += ("UV_PROJECT", "UV_WORKING_DIR", "UV_VENV_SEED", "VIRTUAL_ENV", "PYTHONPATH", "PYTHONHOME")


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
    settings: InstallerSettings
    job: Job
    first: Sequence[Location] = ()  # named indexes, searched before all others
    local: Sequence[Location] = ()  # our own folders of wheels
    build_tools: BuildTools = BuildTools()
    ties: Mapping[str, Location] = field(default_factory=dict)  # the only index of each of these packages
    waits: int = 0  # how often this command has waited for a busy index

    @property
    def places(self) -> list[Location]:
        """Return where uv looks for packages, in its order, without the public index unless that was named."""
        return [place for _, place in self.indexes()]

    def _folders_beside_indexes(self) -> list[Location]:
        """
        Return the folders that uv gets as --find-links. As an index, the first folder with any release of a
        package would hide all its other releases.
        """
        if not self.settings.first_index_wins:
            return []
        return [
            place for place in (*self.local, *self.settings.others) if place.flat and place.local and not place.name
        ]

    def indexes(self) -> list[tuple[dict[str, Any], Location]]:
        """Each gets a name, as credentials reach uv through variables and never through a file."""
        settings, empty = self.settings, cache_folder() / "empty"
        empty.mkdir(parents=True, exist_ok=True)
        default = Location(str(empty), flat=True) if settings.no_index else settings.default
        beside = self._folders_beside_indexes()
        others = [place for place in (*self.local, *settings.others) if place not in beside]
        places = [*self.first, *others, *filter(None, [default])]
        entries: list[dict[str, Any]] = [
            {
                "name": f"bisect-{at}",
                "url": without_credentials(place.url),
                **({"format": "flat"} if place.flat else {}),
                **place.options,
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
            "index-strategy": settings.strategy,
            "find-links": [place.url for place in self._folders_beside_indexes()],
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
        env["UV_HTTP_RETRIES"] = str(settings.retries)
        for kind, value in settings.proxies.items():
            env[f"{kind}_proxy"] = env[f"{kind.upper()}_PROXY"] = value
        if settings.cert:
            env["SSL_CERT_DIR" if os.path.isdir(settings.cert) else "SSL_CERT_FILE"] = settings.cert
        if settings.client_cert:
            env["SSL_CLIENT_CERT"] = settings.client_cert
        if self.build_tools:
            env["UV_CACHE_DIR"] = str(self.build_tools.cache)
        for entry, place in indexes:
            if place.credentials:
                prefix = credential_prefix(entry["name"])
                env[f"{prefix}_USERNAME"], password = place.credentials
                if password:  # given an empty one, uv would not ask the keyring
                    env[f"{prefix}_PASSWORD"] = password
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
    ) -> str:
        """Run one command of uv and return its warnings. Raise SetupFailed if it fails."""
        uv = self
        for _ in range(_MOST_TRIES):
            with scratch() as folder:
                env = uv._configure(folder, config or {}, variables)
                command = [find_uv_bin(), *map(str, arguments), *uv._build_options(arguments, folder)]
                ended = process.run(
                    command, cwd=cwd or folder, env=env, log=self.job.log, cap=cap, control=self.job.control
                )
            if ended.returncode == 0:
                return ended.stderr
            if ended.returncode is None or ended.returncode < 0:
                kind: Kind = "unbuildable" if ended.timed_out and arguments[0] == "build" else "infra"
                raise SetupFailed(kind, f"uv {arguments[0]} did not finish: {ended.unstarted or 'it was stopped'}")
            if (mended := uv._mend(ended.stderr)) is None:
                break
            uv = mended
        failure = uv_errors.damaged_file(ended.stderr) or uv_errors.explain(ended.stderr)
        if failure.kind != "infra" and "--offline" not in arguments and not self.settings.offline:
            uv._check_indexes(ended.stderr)
        raise failure

    def _mend(self, stderr: str) -> Uv | None:
        """Return a uv for another try, if the cause of a failure is one that we can remove."""
        settings, tools = self.settings, self.build_tools
        undated = uv_errors.without_upload_times(stderr) - set(tools.undated)
        if tools.as_of and undated:
            return replace(self, build_tools=replace(tools, undated=(*tools.undated, *sorted(undated))))
        # pip trusts the system's authorities by default, and uv does not.
        if uv_errors.distrusts_certificate(stderr) and (bundle := trusted_bundle(settings.cert)) != settings.cert:
            return replace(self, settings=replace(settings, cert=bundle))
        # uv ignores Retry-After. Our own request waits as long as it asks, and raises if that does not help.
        if (url := uv_errors.busy_url(stderr)) and self.waits < _MOST_WAITS:
            if response := fetch(url, place_of(url, self.places), settings, stream=True, pause=self._pause):
                response.close()
            return replace(self, waits=self.waits + 1)
        return None

    def _pause(self, seconds: float) -> None:
        self.job.control.report("waiting for the index")
        self.job.control.cancelled.wait(seconds)
        self.job.control.check()

    def _check_indexes(self, stderr: str) -> None:
        """Raise SetupFailed if uv missed a package only because an index is at fault."""
        package = uv_errors.unavailable_package(stderr)
        if package and package in self.ties:
            check_after_failure(package, [self.ties[package]], self.settings)
        elif package:
            check_after_failure(package, [*self.first, *self.settings.locations], self.settings)
