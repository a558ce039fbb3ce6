"""Makes a repository of our own that borrows another's objects, and fetches what that one lacks as it would."""

from __future__ import annotations

import os
import shutil
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from matrix_bisect.support.secrets import learn, redact

from .git import GitSettings, Repository, is_url, mirrored_url

# How the keys begin that say how a server is reached, and those that say where missing files come from.
_TRANSPORT = ("url.", "http.", "credential.", "protocol.", "ssh.", "core.sshcommand", "core.gitproxy", "core.askpass")
_DOWNLOADS = ("remote.", "lfs.", "filter.lfs.")


@dataclass(frozen=True)
class Lender:
    """A repository that checkouts borrow from. Each fact about it is asked of git once."""

    repository: Repository

    @cached_property
    def config(self) -> dict[str, str]:
        """The settings that apply inside the repository. A key that is set twice has its last value."""
        return dict(self._all_settings)

    @cached_property
    def transport(self) -> GitSettings:
        """The settings with which it reaches servers. They may hold tokens, so they are never written down."""
        settings = tuple((key, value) for key, value in self._own_settings if key.startswith(_TRANSPORT))
        learn(repr(settings))
        return settings

    @property
    def url(self) -> str:
        """The place that its relative submodule URLs start from."""
        return self._remotes.get(self._default_remote, str(self.repository.path))

    def lend_to(self, top: Path, lfs_storage: Path) -> None:
        """Make `top` a repository that has all of the lender's commits and tags."""
        theirs = self.repository.common_folder
        ours = top / ".git"
        top.mkdir(parents=True, exist_ok=True)
        for stale in (*ours.glob("*.lock"), ours / "shallow", ours / "config"):
            stale.unlink(missing_ok=True)
        checkout = Repository(top)
        checkout.run("init", "--quiet", "--template=", f"--object-format={self._object_format}")

        # git looks in the folders that this file lists for the objects that it does not have.
        (ours / "objects/info/alternates").write_bytes(os.fsencode(theirs / "objects") + b"\n")
        if self.repository.is_shallow:
            shutil.copy(theirs / "shallow", ours / "shallow")
        (ours / "packed-refs").write_bytes(self._tags)  # builds take their version from tags

        # Some builds take an untracked file for a change, and mark their version as dirty.
        (ours / "info").mkdir(exist_ok=True)
        (ours / "info/exclude").write_text("__pycache__/\n")
        for key, value in self._lasting_settings(lfs_storage).items():
            checkout.run("config", key, value)

    def borrower(self, top: Path) -> Repository:
        """Return the checkout in `top`, with the settings that let it fetch what the lender could."""
        return Repository(top, (*self.transport, *self._downloads.items()))

    @cached_property
    def _all_settings(self) -> GitSettings:
        return self.repository.config()

    @cached_property
    def _own_settings(self) -> GitSettings:
        """The settings that apply only inside the repository: its own, and those of an `includeIf`."""
        everywhere = Counter(Repository(Path("/")).config())
        own = []
        for setting in self._all_settings:
            if everywhere[setting]:
                everywhere[setting] -= 1  # given twice, a header would be sent twice
            else:
                own.append(setting)
        return tuple(own)

    @cached_property
    def _remotes(self) -> dict[str, str]:
        """Each remote's URL, by its name."""
        mirrored = mirrored_url(self.repository)
        if mirrored:
            return {"origin": mirrored}
        remotes: dict[str, str] = {}
        for key, url in self._all_settings:
            if not (key.startswith("remote.") and key.endswith(".url")):
                continue
            learn(url)
            if not is_url(url):
                url = os.path.normpath(self.repository.path / os.path.expanduser(url))
            name = key.removeprefix("remote.").removesuffix(".url")
            remotes.setdefault(name, url)  # of several URLs, git fetches from the first
        return remotes

    @cached_property
    def _default_remote(self) -> str:
        names = list(self._remotes)
        if not names:
            return "origin"
        if len(names) == 1:
            return names[0]
        branch = self.repository.ask("symbolic-ref", "--quiet", "--short", "HEAD")
        return self.config.get(f"branch.{branch}.remote", "origin")

    @cached_property
    def _downloads(self) -> dict[str, str]:
        """The settings that say where a partial clone's files and LFS objects come from."""
        settings = {"remote.lfsdefault": self._default_remote}
        for key, value in self._own_settings:
            if key.startswith(_DOWNLOADS):
                settings[key] = value
        for name, url in self._remotes.items():
            settings[f"remote.{name}.url"] = url
        # A "promisor" is a remote that has what a partial clone lacks. Older gits marked it with this key.
        promisor = self.config.get("extensions.partialclone")
        if promisor:
            settings[f"remote.{promisor}.promisor"] = "true"
        settings.pop("lfs.storage", None)  # passed in a variable, it would apply to a remote on this disk too
        return settings

    @cached_property
    def _object_format(self) -> str:
        return self.repository.run("rev-parse", "--show-object-format")

    @cached_property
    def _tags(self) -> bytes:
        """Its tags, in the format of a packed-refs file."""
        return self.repository.run_bytes("for-each-ref", "--format=%(objectname) %(refname)", "refs/tags")

    def _lasting_settings(self, lfs_storage: Path) -> dict[str, str]:
        """Return the settings that git needs when a build or a test calls it. None of them holds a credential."""
        settings = {key: value for key, value in self._downloads.items() if key.startswith("filter.lfs.")}
        their_storage = self.config.get("lfs.storage")
        if their_storage:
            settings["lfs.storage"] = str(self.repository.common_folder / their_storage)
        elif (self.repository.common_folder / "lfs").exists():
            settings["lfs.storage"] = str(lfs_storage)
        for name, url in self._remotes.items():
            promisor = f"remote.{name}.promisor"
            has_secret = redact(url) != url
            if promisor in self._downloads and not has_secret:
                settings[f"remote.{name}.url"] = url
                settings[promisor] = self._downloads[promisor]
        return settings
