"""
Gives each point a home folder of its own, so that no compile cache passes from one point to another.

It holds a symbolic link to everything in the user's home but the caches. In those, only downloads are linked.
Removing the folder removes the links, and never what they point to.
"""

from __future__ import annotations

import os
import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path

from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.files import cache_folder, make_own_folder, remove
from matrix_bisect.support.serial import digest

from .shared_files import Links, cache_links, create_main_downloads, download_links, home_links

SHARED_CACHES_VARIABLE = "BISECT_SHARED_CACHES"

# The places in the folder that we make.
_HOME = "home"
_CACHE_IN_HOME = "home/.cache"
_CACHE_ELSEWHERE = "xdg-cache"  # only where the user's XDG_CACHE_HOME is not ~/.cache

# Tools that would build everything again if the path of their folder changed.
_TOOL_HOMES = {"CARGO_HOME": ".cargo", "RUSTUP_HOME": ".rustup"}


def private_home(folder: Path, variables: Mapping[str, str]) -> dict[str, str]:
    """Make a home folder inside `folder`, and return the variables that lead a command to it."""
    users_home = Path(os.path.abspath(variables.get("HOME") or os.path.expanduser("~")))
    also_shared = _asked_to_share(variables)

    users_caches = {_CACHE_IN_HOME: users_home / ".cache"}  # by our place for each
    main_cache = _CACHE_IN_HOME
    xdg_cache = Path(variables.get("XDG_CACHE_HOME", ""))
    if xdg_cache.is_absolute() and xdg_cache != users_home / ".cache":
        main_cache = _CACHE_ELSEWHERE
        users_caches[_CACHE_ELSEWHERE] = xdg_cache
    create_main_downloads(users_caches[main_cache])

    links = _under(_HOME, home_links(users_home))
    for place, cache in users_caches.items():
        links.update(_under(place, cache_links(cache, also_shared)))
    # Marking the folder as ours keeps searches for files, such as for a build's wheel, from following the links.
    made = make_own_folder(folder) / digest(links)[:8]
    if not made.exists():
        _publish(made, links, folders=users_caches.keys())
    return {**_tool_homes(users_home, variables), "HOME": str(made / _HOME), "XDG_CACHE_HOME": str(made / main_cache)}


def home_in_an_image(folder: Path) -> dict[str, str]:
    """Make a home folder that has the user's downloads and nothing else of theirs. Return the variables for it."""
    links = _under(_CACHE_IN_HOME, _links_to_downloads())
    made = make_own_folder(folder) / digest(links)[:8]
    if not made.exists():
        _publish(made, links, folders=[_CACHE_IN_HOME])
    return {"HOME": str(made / _HOME), "XDG_CACHE_HOME": str(made / _CACHE_IN_HOME)}


def users_downloads() -> list[Path]:
    """Return what the links of `home_in_an_image` point to outside our cache."""
    targets = map(Path, _links_to_downloads().values())
    return [target for target in targets if not target.is_relative_to(cache_folder())]


def _links_to_downloads() -> Links:
    cache = Path(os.environ.get("XDG_CACHE_HOME", ""))
    if not cache.is_absolute():
        cache = Path.home() / ".cache"
    create_main_downloads(cache)
    return download_links(cache, _asked_to_share(os.environ))


def _asked_to_share(variables: Mapping[str, str]) -> list[str]:
    """Return the further folders of the cache that the user wants all points to share."""
    folders = []
    for item in variables.get(SHARED_CACHES_VARIABLE, "").split(","):
        name = item.strip()
        if not name:
            continue
        path = Path(name)
        leads_outside = path.is_absolute() or name.startswith("~") or ".." in path.parts
        if leads_outside or not path.parts:
            raise UsageError(f"{SHARED_CACHES_VARIABLE}: {name!r} must be a folder inside ~/.cache, such as mylib/data")
        folders.append(path.as_posix())
    return folders


def _tool_homes(users_home: Path, variables: Mapping[str, str]) -> dict[str, str]:
    """Return variables that keep some tools in the user's own folders."""
    homes = {}
    for variable, name in _TOOL_HOMES.items():
        if variable not in variables and os.path.isdir(users_home / name):
            homes[variable] = str(users_home / name)
    return homes


def _under(place: str, links: Links) -> Links:
    return {f"{place}/{name}": target for name, target in links.items()}


def _publish(place: Path, links: Links, folders: Iterable[str]) -> None:
    """Make a folder with these links and folders. It is built aside, since another probe may be doing the same."""
    aside = place.with_name(uuid.uuid4().hex)
    parents = {os.path.dirname(name) for name in links}
    try:
        for folder in parents.union(folders):
            (aside / folder).mkdir(parents=True, exist_ok=True)
        for name, target in links.items():
            os.symlink(target, f"{aside}/{name}")
        aside.rename(place)
    except OSError:
        remove(aside)
        if not place.exists():
            raise
