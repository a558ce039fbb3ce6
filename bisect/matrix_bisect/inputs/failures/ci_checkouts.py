"""Reads from the log of a CI job which commits it checked out."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

_HASH = "[0-9a-f]{40}"
_GITHUB_PULL_REQUEST = re.compile(r"git checkout .*refs/remotes/(?P<pull>pull/\d+)/merge")
_GITHUB_MERGE = re.compile(rf"HEAD is now at (?P<commit>\w+) Merge (?P<head>{_HASH}) into (?P<base>{_HASH})")
_GITHUB_ASKS_FOR_HASH = "log -1 --format="
_HASH_ALONE = re.compile(rf"'?(?P<commit>{_HASH})'?")
_GITLAB_CHECKOUT = re.compile(
    r"Checking out (?P<commit>[0-9a-f]{8,40}) as (?:detached HEAD \(ref is )?(?P<ref>[^\s)]+?)\)?(\.\.\.|…)"
)


@dataclass(frozen=True)
class Checkout:
    """A commit that a job checked out. For a pull request it is a merge that only the CI service has."""

    commit: str
    head: str | None = None  # of a merge: the pull request's own last commit
    base: str | None = None  # and the commit that it was merged into
    ref: str | None = None  # what to fetch to get it


class CheckoutReader:
    """Is shown the lines of a log in turn. GitHub spreads one checkout over several of them."""

    def __init__(self) -> None:
        self._under_way = Checkout("")

    def read(self, line: str, previous_line: str) -> Checkout | None:
        """Return the checkout whose commit this line names, if it names one."""
        if found := _GITHUB_PULL_REQUEST.search(line):
            self._under_way = Checkout("", ref=f"{found['pull']}/head")
            return None
        if found := _GITHUB_MERGE.fullmatch(line):
            self._under_way = replace(self._under_way, commit=found["commit"], head=found["head"], base=found["base"])
            return self._under_way
        if _GITHUB_ASKS_FOR_HASH in previous_line and (found := _HASH_ALONE.fullmatch(line)):
            checkout = replace(self._under_way, commit=found["commit"])
            self._under_way = Checkout("")
            return checkout
        if found := _GITLAB_CHECKOUT.match(line):
            return Checkout(found["commit"], ref=found["ref"])
        return None
