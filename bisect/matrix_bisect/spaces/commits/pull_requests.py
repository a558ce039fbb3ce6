"""The pull request that a commit names, as the forges write it."""

from __future__ import annotations

import re
from typing import NamedTuple
from urllib.parse import urlsplit

from matrix_bisect.envs.checkouts.borrowing import Lender
from matrix_bisect.envs.checkouts.git import Repository
from matrix_bisect.envs.checkouts.remotes import web_page

_TRAILER = re.compile(
    r"^(?:Pull[- ]Request(?:[- ]resolved)?|PR-URL|Part-of|Reviewed-on): +<?"
    r"(?P<url>https?://[^\s<>?#]+/(?:pulls?|pull-requests|merge_requests)/(?P<number>\d+))\b",
    re.IGNORECASE | re.MULTILINE,
)
_MERGE_REQUEST = re.compile(r"^See merge request (?P<project>[\w./-]*)!(?P<number>\d+)\s*$", re.MULTILINE)
# What a subject looks like, and where that forge keeps the page.
_SUBJECTS = (
    (re.compile(r"^Merge pull request #(\d+) "), "pull"),
    (re.compile(r"^Merge pull request '.*' \(#(\d+)\) from "), "pulls"),
    (re.compile(r"\(pull request #(\d+)\)$"), "pull-requests"),
    (re.compile(r"\(!(\d+)\)$"), "-/merge_requests"),
)
_SQUASHED = re.compile(r"\(#(\d+)\)$")


class PullRequest(NamedTuple):
    """A pull request. Its URL is empty where the repository has no remote on a server."""

    number: int | None = None
    url: str = ""


def pull_request_of(repository: Repository, commit: str, tip: str) -> PullRequest:
    """Return the pull request that a commit names, or else the one that merged its branch on the way to `tip`."""
    lender = Lender(repository)
    # A clone of a fork has the pull requests of its upstream.
    remote = lender.config.get("remote.upstream.url") or lender.url

    def named_by(one: str) -> PullRequest:
        return read_pull_request(repository.run("log", "-1", "--format=%B", one, "--"), remote)

    own = named_by(commit)
    merge = None if own.number else _merge_of_branch(repository, commit, tip)
    return named_by(merge) if merge else own


def _merge_of_branch(repository: Repository, commit: str, tip: str) -> str | None:
    """Return the first merge that brought a commit to a branch which lacked it. None if it was made on `tip`'s own."""
    later = repository.run("rev-list", "--reverse", "--topo-order", "--ancestry-path", "--parents", f"{commit}..{tip}")
    first_parents = {line.split()[0]: line.split()[1] for line in later.splitlines()}
    descendants = {commit, *first_parents}
    mainline = tip
    while mainline in first_parents:
        mainline = first_parents[mainline]
    if mainline == commit:
        return None
    return next((merge for merge, parent in first_parents.items() if parent not in descendants), None)


def read_pull_request(message: str, remote: str) -> PullRequest:
    """Return the pull request in a message. Of several trailers the last counts, as earlier ones may be quoted."""
    if trailers := list(_TRAILER.finditer(message)):
        return PullRequest(int(trailers[-1]["number"]), web_page(trailers[-1]["url"]))

    home = web_page(remote)
    if requests := list(_MERGE_REQUEST.finditer(message)):
        if home and requests[-1]["project"]:
            home = urlsplit(home)._replace(path=requests[-1]["project"]).geturl()
        return _at(home, "-/merge_requests", requests[-1]["number"])

    subject = message.partition("\n")[0].strip()
    for pattern, pages in _SUBJECTS:
        if found := pattern.search(subject):
            return _at(home, pages, found[1])
    is_on_gitlab = "gitlab" in urlsplit(home).netloc  # where #12 is an issue
    if (found := _SQUASHED.search(subject)) and not is_on_gitlab:
        return _at(home, "pull", found[1])
    return PullRequest()


def _at(home: str, pages: str, number: str) -> PullRequest:
    return PullRequest(int(number), f"{home}/{pages}/{number}" if home else "")
