"""From a package to its repository, and from a release to the commit that it was made from."""

from __future__ import annotations

import re
from collections.abc import Mapping

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from matrix_bisect.envs.checkouts.git import Repository

_FORGE = re.compile(r"https?://(?:www\.)?(?:github\.com|codeberg\.org|bitbucket\.org)/(?!sponsors/)[^/]+/[^/#?]+")
_SOURCE_LABELS = ("source", "source code", "sourcecode", "repository", "code", "github", "git")
_PAGE_IN_A_REPOSITORY = re.compile(r"/-/.*|/+$")  # as GitLab spells it

_COMMIT_IN_VERSION = re.compile(r"(?:^|\.)(?:git\.?|g)([0-9a-f]{6,40})(?:\.|$)")  # 2.10.0a0+gitf1c49c9
_START_OF_A_NUMBER = re.compile(r"(?<![\d.])\d")
# What stands before the number in a tag, and is not a package's name.
_VERSION_MARK = re.compile(r"(^|[-_./@=\s])+(v|ver|version)?[-_.]?$|^v$")
_RELEASE_WORD = re.compile(r"^(releases?|rel|r|tags?|py|python)($|[-_/])|[-_/](releases?|rel|python|py)$")


def source_in_metadata(links: Mapping[str, str]) -> str | None:
    """Return the repository that a package's links point to. Those with a label such as "Source" come first."""
    for label in sorted(links, key=lambda label: label not in _SOURCE_LABELS):
        url = links[label]
        if forge := _FORGE.match(url):
            return forge[0]
        if label in _SOURCE_LABELS or url.endswith(".git"):
            return _PAGE_IN_A_REPOSITORY.sub("", url.removeprefix("git+"))
    return None


def commit_of(repository: Repository, package: str, release: str) -> str | None:
    """Return a release's commit, by a `+g<sha>` in its version or by a tag: v1.2.0, pkg-1.2, pkg/v1.2, REL_1_2."""
    version = Version(release)
    named = _COMMIT_IN_VERSION.search(version.local or "")
    if named and (commit := repository.find(named[1])):
        return commit

    ranked = []
    for tag in repository.run("for-each-ref", "--format=%(refname:strip=2)", "refs/tags").splitlines():
        for number in _START_OF_A_NUMBER.finditer(tag):
            rank = _rank(tag[: number.start()], package)
            if rank is not None and _spells(tag[number.start() :], version):
                is_spelled_otherwise = not tag.endswith(version.public)
                ranked.append((rank, is_spelled_otherwise, tag))
    if not ranked:
        return None
    _, _, best = min(ranked)
    return repository.find(f"refs/tags/{best}")


def _rank(prefix: str, package: str) -> int | None:
    """Return how well what stands before a tag's number fits a package. Lower is better, and None is not at all."""
    words = _RELEASE_WORD.sub("", _VERSION_MARK.sub("", prefix.lower()))
    name = canonicalize_name(words.rpartition("/")[2])
    if name == package:
        return 0
    if not name:
        return 1
    is_part_of_the_name = f"-{name}-" in f"-{package}-"
    return 2 if is_part_of_the_name else None


def _spells(text: str, version: Version) -> bool:
    """Return whether a text is this version. Its numbers may be joined by `_` or `-`."""
    if "." not in text:
        text = re.sub(r"(?<=\d)[_-](?=\d)", ".", text)
    try:
        return Version(text) in (version, Version(version.public))
    except InvalidVersion:
        return False
