"""Reads what installers print as they work: pip, uv, Poetry, PDM and tox."""

from __future__ import annotations

import re
from urllib.parse import unquote, urlsplit

from packaging.utils import canonicalize_name

from .installed import NAME, Installed
from .places import release_in_filename

_NAME = rf"(?P<name>{NAME})"
_HIDDEN = "***"  # what a CI service prints in place of credentials

_PIP_BUILD_STARTS = re.compile(r"Running command .*(build|backend) dependencies|Installing \w+ dependencies: started")
_PIP_RELEASE = re.compile(rf"\s{_NAME}-(?P<version>\d[^\s-]*)(?=\s|$)")
_PIP_SATISFIED = re.compile(rf"Requirement already satisfied: {_NAME}.* \((?P<version>\d[^\s()]*)\)$")
_PIP_UNINSTALLED = re.compile(rf"Successfully uninstalled {_NAME}-\d[^\s-]*")
_PIP_FROM_GIT = re.compile(rf"Collecting {_NAME}(?:\[\S*\])? ?(?:@|from) git\+(?P<url>\w+://[^/]+/[^\s@#]+)")
_PIP_EDITABLE = re.compile(rf"(?:Building editable|Running setup.py develop) for {_NAME}")
_PIP_RESOLVED = re.compile(r"Resolved (?P<url>\S+) to commit (?P<commit>[0-9a-f]{40})")

_UV_ADDED = re.compile(rf"[+~] {_NAME}==(?P<version>\S+)(?: \(from (?P<url>\S+)\))?")
_UV_REMOVED = re.compile(rf"- {_NAME}==(?P<version>\S+)")
_POETRY_ADDED = re.compile(
    rf"[-•] (?:Installing|Updating|Downgrading) {_NAME} \((?:.* -> )?(?P<version>\S+)(?P<path_or_revision> \S+)?\)"
)
_POETRY_REMOVED = re.compile(rf"[-•] Removing {_NAME} \(")
_PDM_ADDED = re.compile(rf"✔ (?:Install|Update) {_NAME} (?:\S+ -> )?(?P<version>\S+) successful")

# tox prints the lines of `pip freeze`, joined by commas, after the name of its environment.
_TOX_ENTRY = rf"(?:{NAME}(?:==| @ )[^,\s]+|-e [^,]+|#[^,]*)"
_TOX_LIST = re.compile(rf"[a-z\d][\w.-]*(?: installed)?: (?P<entries>{_TOX_ENTRY}(?:,{_TOX_ENTRY})+)")
_FROZEN_VERSION = re.compile(rf"(?:\[pip3?\] )?{_NAME}==(?P<version>\d[\w.!+-]*)")
_FROZEN_URL = re.compile(rf"{_NAME} @ (?P<url>[\w+]+://\S+)")


class InstallerReader:
    """Is shown the lines of a log in turn, and keeps an environment up to date with what they say."""

    def __init__(self) -> None:
        self._in_build_environment = False
        self._editable: set[str] = set()
        self._repositories: dict[str, str] = {}  # by package, the repository that pip was asked to take it from
        self._commits: dict[str, str] = {}  # by repository

    def read(self, line: str, installed: Installed) -> None:
        """Read one line, which still has its indentation."""
        self._follow_build_environment(line)
        if not self._in_build_environment:
            self._read_pip(line.strip(), installed)
        _read_other_installers(line.strip(), installed)

    def _follow_build_environment(self, line: str) -> None:
        """Notice where `pip -v` shows, indented, what it installs only for a build."""
        bare = line.strip()
        is_outermost = bool(bare) and not line.startswith(" ")
        if _PIP_BUILD_STARTS.match(bare):
            self._in_build_environment = True
        elif is_outermost or "dependencies: finished" in bare:
            self._in_build_environment = False

    def _read_pip(self, line: str, installed: Installed) -> None:
        if line.startswith("Successfully installed "):
            for release in _PIP_RELEASE.finditer(line):
                name = canonicalize_name(release["name"])
                installed.add(name, self._git_pin(name) or release["version"], is_local=name in self._editable)
        elif found := _PIP_SATISFIED.match(line):
            # The line gives only a version, which must not replace a folder or a commit.
            name = canonicalize_name(found["name"])
            if name not in installed.left_out and name not in self._repositories:
                installed.add(name, found["version"])
        elif found := _PIP_UNINSTALLED.fullmatch(line):
            installed.remove(found["name"])
        elif found := _PIP_FROM_GIT.match(line):
            self._repositories[canonicalize_name(found["name"])] = found["url"]
        elif found := _PIP_EDITABLE.match(line):
            self._editable.add(canonicalize_name(found["name"]))
        elif found := _PIP_RESOLVED.fullmatch(line):
            self._commits[found["url"]] = found["commit"]

    def _git_pin(self, name: str) -> str | None:
        url = self._repositories.get(name, "")
        if url not in self._commits or _HIDDEN in url:
            return None
        return f"@ git+{url}@{self._commits[url]}"


def _read_other_installers(line: str, installed: Installed) -> None:
    if found := _UV_ADDED.fullmatch(line):
        _add_from_url(found["name"], found["version"], found["url"], installed)
    elif found := _UV_REMOVED.match(line):
        # The line for the new version may come before that for the old one.
        if installed.pins.get(canonicalize_name(found["name"])) == found["version"]:
            installed.remove(found["name"])
    elif found := _POETRY_ADDED.match(line):
        installed.add(found["name"], found["version"], is_local=bool(found["path_or_revision"]))
    elif found := _POETRY_REMOVED.match(line):
        installed.remove(found["name"])
    elif found := _PDM_ADDED.fullmatch(line):
        installed.add(found["name"], found["version"])
    elif found := _TOX_LIST.fullmatch(line):
        # tox lists its whole environment, which is not the one that tox itself was installed into.
        installed.pins.clear()
        for entry in found["entries"].split(","):
            _read_frozen(entry, installed)
    else:
        _read_frozen(line, installed)


def _read_frozen(line: str, installed: Installed) -> None:
    """Read a line of `pip freeze`."""
    if found := _FROZEN_VERSION.fullmatch(line):
        installed.add(found["name"], found["version"])
    elif found := _FROZEN_URL.fullmatch(line):
        known_version = installed.pins.get(canonicalize_name(found["name"]), "")
        _add_from_url(found["name"], known_version, found["url"], installed)


def _add_from_url(name: str, version: str, url: str | None, installed: Installed) -> None:
    """Record a package that may have come from a URL, which this machine may be unable to reach."""
    if url is None:
        installed.add(name, version)
    elif not url.startswith("file:") and _HIDDEN not in url:
        installed.add(name, f"@ {url}")
    elif release := release_in_filename(unquote(urlsplit(url).path)):
        installed.add(name, release.version)
    else:
        installed.add(name, version or "from a folder", is_local=True)
