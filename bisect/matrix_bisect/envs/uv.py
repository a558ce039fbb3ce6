"""Runs uv with our indexes, our settings and the chosen build tools."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import tomli_w
from uv import find_uv_bin

from matrix_bisect.model.events import Activity
from matrix_bisect.model.reason import Reason
from matrix_bisect.support import process
from matrix_bisect.support.files import cache_folder
from matrix_bisect.support.serial import digest

from . import uv_errors
from .errors import SetupFailed
from .images.container import Container, runner_for
from .images.contents import variables_inside
from .indexes.health import check_after_failure
from .indexes.locations import Location, place_of
from .indexes.network import fetch
from .indexes.settings import FIRST_MATCH, InstallerSettings
from .indexes.trust import trusted_bundle
from .jobs import Job, scratch
from .uv_config import UvIndex, config_table, config_variables
from .uv_in_images import check_that_it_started, for_image, with_our_settings

_MOST_WAITS = 3  # for a busy index, in one command
_MOST_TRIES = 10  # each further try has mended one cause
_TWO_HOURS = 2 * 3600


@dataclass(frozen=True)
class BuildTools:
    """Which versions of setuptools, Cython and the like build source distributions. By default, today's."""

    constraints: tuple[str, ...] = ()
    as_of: str | None = None
    undated: tuple[str, ...] = ()  # the date does not limit these

    def __bool__(self) -> bool:
        """Return whether these differ from the default."""
        return bool(self.constraints or self.as_of)

    @property
    def cache(self) -> Path:
        """
        A cache for uv that only these tools use.

        uv reuses a built wheel, and the files that its build generated, whichever tools made them.
        """
        return cache_folder() / "uv" / "build-tools" / digest(self.constraints, self.as_of)


@dataclass(frozen=True)
class Uv:
    """uv, set up for one job. It tries a command again where the cause of a failure can be removed."""

    settings: InstallerSettings
    job: Job
    first: Sequence[Location] = ()  # named indexes, searched before all others
    local: Sequence[Location] = ()  # our own folders of wheels
    build_tools: BuildTools = BuildTools()
    ties: Mapping[str, Location] = field(default_factory=dict)  # the only index of each of these packages
    waits: int = 0  # how often this command has waited for a busy index
    container: Container | None = None  # it runs in this, as the Python that it works for does

    @property
    def inherited(self) -> Mapping[str, str]:
        """The variables that it starts from."""
        return variables_inside(self.container) if self.container else os.environ

    def run(
        self,
        *arguments: str | Path,
        cwd: Path | None = None,
        config: Mapping[str, Any] | None = None,
        variables: Mapping[str, str] | None = None,
        cap: float = _TWO_HOURS,
    ) -> str:
        """Run one command of uv and return its warnings. Raise SetupFailed if it fails."""
        words = [str(argument) for argument in arguments]
        uv = self
        for _ in range(_MOST_TRIES):
            ended = uv._run_once(words, cwd, config or {}, variables or self.inherited, cap)
            if ended.returncode == 0:
                return ended.stderr
            if ended.returncode is None or ended.returncode < 0:
                raise _unfinished(words[0], ended)
            mended = uv._mend(ended.stderr)
            if mended is None:
                break
            uv = mended

        failure = uv_errors.damaged_file(ended.stderr) or uv_errors.explain(ended.stderr)
        is_offline = "--offline" in words or self.settings.offline
        if failure.kind != "infra" and not is_offline:
            uv._check_indexes(ended.stderr)
        raise failure

    def with_default_tools(self) -> Uv:
        """Return this uv with today's build tools, and so with the cache that all environments share."""
        return replace(self, build_tools=BuildTools())

    @property
    def places(self) -> list[Location]:
        """Where uv looks for packages, in its order, without the public index unless that was named."""
        return [index.place for index in self.indexes()]

    def indexes(self) -> list[UvIndex]:
        """Return the indexes that uv is given, in the order in which it asks them."""
        find_links = self._find_links()
        others = [place for place in (*self.local, *self.settings.others) if place not in find_links]
        indexes = [UvIndex(f"bisect-{number}", place) for number, place in enumerate([*self.first, *others])]
        default = self._default_index()
        if default:
            indexes.append(UvIndex(f"bisect-{len(indexes)}", default, is_default=True))
        return indexes

    def _default_index(self) -> Location | None:
        """Return what takes the place of the public index, if anything does."""
        if not self.settings.no_index:
            return self.settings.default
        empty = cache_folder() / "empty"
        empty.mkdir(parents=True, exist_ok=True)
        return Location(str(empty), flat=True)

    def _find_links(self) -> list[Location]:
        """
        Return the folders that uv gets as --find-links, and not as indexes.

        Where the first index wins, the first folder with any release of a package would hide all its other releases.
        """
        if not self.settings.first_index_wins:
            return []
        places = [*self.local, *self.settings.others]
        return [place for place in places if place.flat and place.local and not place.name]

    def _run_once(
        self, words: list[str], cwd: Path | None, config: Mapping[str, Any], inherited: Mapping[str, str], cap: float
    ) -> process.Ended:
        indexes = self.indexes()
        table = config_table(self.settings, indexes, self._find_links())
        table.update(config)
        container = self.container
        if container:
            inherited = with_our_settings(inherited)
        variables = config_variables(self.settings, indexes, inherited)
        if self.first and not self.settings.first_index_wins:
            # What a tied package depends on is as private as it is, so its index is asked first.
            variables["UV_INDEX_STRATEGY"] = FIRST_MATCH
        if self.build_tools:
            variables["UV_CACHE_DIR"] = str(self.build_tools.cache)
        if container:
            places = [*self.first, *self.local, *self.settings.locations]
            container, variables = for_image(container, variables, self.settings, places, self.build_tools.cache.name)

        with scratch() as folder:
            config_file = folder / "uv.toml"
            config_file.write_text(tomli_w.dumps(table))
            variables["UV_CONFIG_FILE"] = str(config_file)
            command = [find_uv_bin(), *words, *self._build_options(words, folder)]
            job = self.job
            run = runner_for(container)
            ended = run(command, cwd=cwd or folder, env=variables, log=job.log, cap=cap, control=job.control)
        if container:
            check_that_it_started(ended, container)
        return ended

    def _build_options(self, words: list[str], folder: Path) -> list[str]:
        """Return the options that make this command build with the chosen tools."""
        tools = self.build_tools
        options = []
        if tools.constraints and words[0] in ("pip", "build"):
            file = folder / "build-constraints.txt"
            file.write_text("\n".join(tools.constraints))
            options.append(f"--build-constraints={file.as_uri()}")
        # uv's date limits all that it resolves, so only these two commands can be given one.
        resolves_only_build_tools = words[0] == "build" or words[:2] == ["pip", "install"]
        if tools.as_of and resolves_only_build_tools:
            options.append(f"--exclude-newer={tools.as_of}")
            options += [f"--exclude-newer-package={name}=false" for name in tools.undated]
        return options

    def _mend(self, stderr: str) -> Uv | None:
        """Return a uv for another try, if the cause of a failure is one that we can remove."""
        tools = self.build_tools
        undated = uv_errors.without_upload_times(stderr) - set(tools.undated)
        if tools.as_of and undated:
            tools = replace(tools, undated=(*tools.undated, *sorted(undated)))
            return replace(self, build_tools=tools)

        # pip trusts the system's authorities by default, and uv does not.
        if uv_errors.distrusts_certificate(stderr):
            bundle = trusted_bundle(self.settings.cert)
            if bundle != self.settings.cert:
                return replace(self, settings=replace(self.settings, cert=bundle))

        busy_url = uv_errors.busy_url(stderr)
        if busy_url and self.waits < _MOST_WAITS:
            self._wait_for_index(busy_url)
            return replace(self, waits=self.waits + 1)
        return None

    def _wait_for_index(self, url: str) -> None:
        """Wait as long as Retry-After asks, which uv ignores. Raise SetupFailed if that does not help."""
        response = fetch(url, place_of(url, self.places), self.settings, stream=True, pause=self._pause)
        if response is not None:
            response.close()

    def _pause(self, seconds: float) -> None:
        control = self.job.control
        control.report(Activity("waiting", "for the index"))
        control.cancelled.wait(seconds)
        control.check()

    def _check_indexes(self, stderr: str) -> None:
        """Raise SetupFailed if uv missed a package only because an index is at fault."""
        package = uv_errors.unavailable_package(stderr)
        if not package:
            return
        if package in self.ties:
            check_after_failure(package, [self.ties[package]], self.settings)
        else:
            check_after_failure(package, [*self.first, *self.settings.locations], self.settings)


def _unfinished(subcommand: str, ended: process.Ended) -> SetupFailed:
    """Return the failure for a command that was killed or never started."""
    cause = ended.unstarted or "it was stopped"
    reason = f"uv {subcommand} did not finish: {cause}"
    if ended.timed_out and subcommand == "build":
        return SetupFailed("unbuildable", reason, code=Reason.TIMED_OUT)
    return SetupFailed("infra", reason)
