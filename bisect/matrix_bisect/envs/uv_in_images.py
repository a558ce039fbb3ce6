"""Lets our uv run inside an image, with this machine's settings and not with the image's."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from uv import find_uv_bin

from matrix_bisect.support.process import Ended

from .errors import SetupFailed
from .images.container import Container
from .indexes.locations import Location
from .indexes.settings import InstallerSettings

_SETTING = re.compile(r"UV_.*|SSL_(CERT_FILE|CERT_DIR|CLIENT_CERT)|NETRC")
_NAME_A_FILE = ("SSL_CERT_FILE", "SSL_CERT_DIR", "SSL_CLIENT_CERT", "NETRC")
_CANNOT_START = (126, 127)  # the statuses of a shell and of the loader; uv never exits with them


def with_our_settings(of_image: Mapping[str, str]) -> dict[str, str]:
    """Return an image's variables, with those that steer uv as this machine has them."""
    variables = {name: value for name, value in of_image.items() if not _SETTING.fullmatch(name)}
    if (Path.home() / ".netrc").exists():
        variables["NETRC"] = str(Path.home() / ".netrc")
    return variables | {name: value for name, value in os.environ.items() if _SETTING.fullmatch(name)}


def for_image(
    container: Container,
    variables: Mapping[str, str],
    settings: InstallerSettings,
    places: Sequence[Location],
    build_tools: str,
) -> tuple[Container, dict[str, str]]:
    """
    Return the container with all the files that uv reads, and the variables that lead to them.

    uv would take a wheel that it built in one image to another. So each image, with each set of tools, has a cache.
    """
    files = {name: os.path.realpath(variables[name]) for name in _NAME_A_FILE if variables.get(name)}
    paths = [Path(find_uv_bin()), *map(Path, files.values())]
    for place in (*places, *map(Location, settings.constraints)):
        if local := place.local:
            paths.append(local.parent if local.suffix == ".html" else local)
    cache = container.folder / "uv" / build_tools
    return container.seeing(paths), {**variables, **files, "UV_CACHE_DIR": str(cache)}


def check_that_it_started(ended: Ended, container: Container) -> None:
    """Raise SetupFailed if an image cannot run uv, as one with another C library than this machine's cannot."""
    if ended.unstarted or ended.returncode in _CANNOT_START:
        said = ended.unstarted or ended.stderr.strip().rpartition("\n")[2]
        problem = f"nothing can be installed in {container.reference}, as it lacks libraries that our uv needs"
        raise SetupFailed("unavailable", f"{problem}: {said}")
