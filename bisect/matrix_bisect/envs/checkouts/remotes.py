"""Where other people can find a repository, and its commits."""

from __future__ import annotations

import re
from pathlib import Path
from urllib.parse import urlsplit

from .git import Repository, mirrored_url

_SHORT_FORM = re.compile(r"(?:[^@/]+@)?([^:/]+):(?!//)(.+)")  # git@host:path


def public_remote(path: Path, commit: str) -> str:
    """Return the page of a remote that is known to have a commit, `upstream` if it has. It is empty if none is."""
    repository = Repository(path)
    if mirrored := mirrored_url(repository):
        return web_page(mirrored)
    listed = repository.ask("config", "--get-regexp", r"^remote\..*\.url$") or ""
    pages = {}
    for line in listed.splitlines():
        key, _, url = line.partition(" ")
        pages[key.removeprefix("remote.").removesuffix(".url")] = web_page(url)
    for name in sorted(pages, key=lambda name: (name != "upstream", name != "origin")):
        if pages[name] and _was_pushed(repository, commit, name):
            return pages[name]
    return ""


def _was_pushed(repository: Repository, commit: str, remote: str) -> bool:
    """The default branch is asked first, since a large project has thousands of others."""
    branches = f"refs/remotes/{remote}/"
    searches = (f"{branches}HEAD", branches)
    return any(repository.ask("for-each-ref", "--count=1", "--contains", commit, refs) for refs in searches)


def commit_page(path: Path, commit: str | None) -> str:
    """Return the address of a commit's page, or nothing if it was not pushed."""
    home = public_remote(path, commit) if commit else ""
    if not home:
        return ""
    pages = "commits" if "bitbucket" in urlsplit(home).netloc else "commit"
    return f"{home}/{pages}/{commit}"


def web_page(remote: str) -> str:
    """Return the address of a remote's page, with no credentials. It is empty for a folder, or an alias of a host."""
    if short_form := _SHORT_FORM.fullmatch(remote):
        remote = f"ssh://{short_form[1]}/{short_form[2].lstrip('/')}"
    try:
        parts = urlsplit(remote.removeprefix("git+"))
    except ValueError:
        return ""
    path = parts.path.rstrip("/").removesuffix(".git")
    if parts.scheme in ("http", "https"):
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{path}"
    if parts.scheme in ("ssh", "git") and "." in (parts.hostname or ""):
        return f"https://{parts.hostname}{path}"
    return ""
