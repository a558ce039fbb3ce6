"""Resolves a lock with pip-tools."""

from __future__ import annotations

import os
import sys
from collections.abc import Collection
from dataclasses import dataclass

from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.indexes.locations import Location
from matrix_bisect.envs.indexes.settings import load_settings
from matrix_bisect.envs.jobs import Job, scratch
from matrix_bisect.envs.venv.cache import use_environment
from matrix_bisect.envs.venv.pythons import Python, find_python
from matrix_bisect.inputs.packages.requirements import pins_of, read_requirements
from matrix_bisect.model.events import Activity
from matrix_bisect.model.recipe import Packages
from matrix_bisect.support import process
from matrix_bisect.support.text import shorten

from .resolver import Resolver

_CAP = 3600  # seconds
_OPTIONS = (
    "--quiet",
    "--no-config",
    "--no-header",
    "--no-annotate",
    "--no-emit-options",
    "--strip-extras",
    "--allow-unsafe",  # or it would leave out setuptools and pip
)


@dataclass(frozen=True)
class PipCompile:
    """One run of pip-compile."""

    wanted: Packages
    python: Python
    wheels_only: Collection[str]  # these may not be built from source
    job: Job

    def run(self, resolver: Resolver) -> dict[str, str] | None:
        """
        Return the pins, or None if pip-tools cannot be had for this Python.

        pip-tools resolves for the interpreter that runs it, so another Python than ours needs a copy of its own.
        """
        if self.python.base == find_python(None).base:
            return self._run_with(sys.executable)
        pip_tools = Packages(self.wanted.python, ("pip-tools",), indexes=self.wanted.indexes)
        try:
            resolution = resolver.resolve(pip_tools, self.job)
        except SetupFailed as failure:
            if failure.kind == "conflict":
                return None
            raise
        with use_environment(resolution, self.job) as lease:
            return self._run_with(str(lease.environment.prefix / "bin/python"))

    def _run_with(self, executable: str) -> dict[str, str]:
        wanted = self.wanted
        job = self.job
        variables = self._variables()
        command = [executable, "-m", "piptools", "compile", "cell.in", "--output-file=cell.txt", *_OPTIONS]
        if wanted.pre:
            command.append("--pre")

        job.control.report(Activity("locking"))
        with scratch() as folder:
            (folder / "cell.in").write_text("\n".join(wanted.requirements))
            # pip-tools keeps the versions that its output file already has.
            output = folder / "cell.txt"
            output.write_text("".join(f"{name}=={version}\n" for name, version in wanted.preferred.items()))
            ended = process.run(command, cwd=folder, env=variables, log=job.log, cap=_CAP, control=job.control)
            if ended.returncode != 0:
                raise SetupFailed("conflict", f"pip-compile failed: {shorten(ended.stderr[-400:], 400)}")
            return pins_of(read_requirements(output).requirements, self.python.markers, "pip-compile")

    def _variables(self) -> dict[str, str]:
        """Return variables that send pip to the same places as uv."""
        places = load_settings(self.wanted.indexes).locations
        links = [_url_for_pip(place) for place in places if place.flat]
        indexes = [_url_for_pip(place) for place in reversed(places) if not place.flat]  # the default one first

        variables = dict(os.environ)
        variables.pop("PYTHONPATH", None)
        variables["PIP_FIND_LINKS"] = " ".join(links)
        variables["PIP_ONLY_BINARY"] = ",".join(sorted(self.wheels_only))
        variables["PIP_NO_INPUT"] = "1"
        if indexes:
            variables["PIP_INDEX_URL"] = indexes[0]
            variables["PIP_EXTRA_INDEX_URL"] = " ".join(indexes[1:])
        else:
            variables["PIP_NO_INDEX"] = "1"
        return variables


def _url_for_pip(place: Location) -> str:
    """Return a place as a URL. pip splits its variables at spaces, which a path may have."""
    return place.local.as_uri() if place.local else place.url
