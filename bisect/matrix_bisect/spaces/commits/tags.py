"""From a release to the commit that it was made from."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from matrix_bisect.config.parsing import locate
from matrix_bisect.envs.checkouts.git import Repository, is_url
from matrix_bisect.support.errors import UsageError

_FORGE = re.compile(r"https?://(?:www\.)?(?:github\.com|codeberg\.org|bitbucket\.org)/(?!sponsors/)[^/]+/[^/#?]+")
_SOURCE_LABELS = ("source", "source code", "sourcecode", "repository", "code", "github", "git")


def parse_sources(given: Sequence[str], cwd: Path) -> dict[str, str]:
    """By package. One that names no package is under "", and serves whichever is to blame."""
    sources = {}
    for text in given:
        named = re.fullmatch(r"([\w.-]+)=(.+)", text)
        place = named[2] if named else text
        if place != "auto" and not is_url(place):
            place = locate(place, cwd)
            if not Path(place.partition("#")[0]).is_dir():
                raise UsageError(f"--source {text}: there is no such folder")
        sources[str(canonicalize_name(named[1])) if named else ""] = place
    return sources


def source_in_metadata(links: Mapping[str, str]) -> str | None:
    ranked = sorted(links.items(), key=lambda link: link[0] not in _SOURCE_LABELS)
    for label, url in ranked:
        if forge := _FORGE.match(url):
            return forge[0]
        if label in _SOURCE_LABELS or url.endswith(".git"):
            return re.sub(r"/-/.*|/+$", "", url.removeprefix("git+"))
    return None


def commit_of(repository: Repository, package: str, release: str) -> str | None:
    """By a `+g<sha>` in the version, or by a tag: 1.2, v1.2.0, pkg-1.2, pkg/v1.2, release-1.2, REL_1_2."""
    version = Version(release)
    sha = re.search(r"(?:^|\.)(?:git\.?|g)([0-9a-f]{6,40})(?:\.|$)", version.local or "")
    if sha and (commit := repository.find(sha[1])):
        return commit
    ranked = []
    for tag in repository.run("for-each-ref", "--format=%(refname:strip=2)", "refs/tags").splitlines():
        for start in re.finditer(r"(?<![\d.])\d", tag):
            prefix = re.sub(r"(^|[-_./@=\s])+(v|ver|version)?[-_.]?$|^v$", "", tag[: start.start()].lower())
            prefix = re.sub(r"^(releases?|rel|r|tags?|py|python)($|[-_/])|[-_/](releases?|rel|python|py)$", "", prefix)
            name = canonicalize_name(prefix.rpartition("/")[2])
            rank = 0 if name == package else 1 if not name else 2 if f"-{name}-" in f"-{package}-" else None
            if rank is not None and _spells(tag[start.start() :], version):
                ranked.append((rank, not tag.endswith(version.public), tag))
    return repository.find(f"refs/tags/{min(ranked)[2]}") if ranked else None


def _spells(text: str, version: Version) -> bool:
    try:
        dotted = text if "." in text else re.sub(r"(?<=\d)[_-](?=\d)", ".", text)
        return Version(dotted) in (version, Version(version.public))
    except InvalidVersion:
        return False
