"""Makes a repository of our own that borrows another's objects, and fetches what that one lacks as it would."""

from __future__ import annotations

import os
import shutil
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from matrix_bisect.support.secrets import learn, redact

from .git import InstallerSettings, Repository, is_url, mirrored_url

_TRANSPORT = ("url.", "http.", "credential.", "protocol.", "ssh.", "core.sshcommand", "core.gitproxy", "core.askpass")
_DOWNLOADS = ("remote.", "lfs.", "filter.lfs.")


@dataclass(frozen=True)
class Lender:
    """A repository that checkouts borrow from. Each fact about it is asked of git once."""

    repository: Repository

    @cached_property
    def config(self) -> InstallerSettings:
        """Return all the settings that apply inside the repository."""
        return self.repository.config()

    @cached_property
    def _own_config(self) -> InstallerSettings:
        """Return the settings that apply only there: its own, and those of an `includeIf`."""
        everywhere = Counter(Repository(Path("/")).config())
        own = []
        for key, value in self.config:
            if everywhere[key, value]:
                everywhere[key, value] -= 1  # given twice, a header would be sent twice
            else:
                own.append((key, value))
        return tuple(own)

    @cached_property
    def transport(self) -> InstallerSettings:
        """Return the settings with which it reaches servers. They may hold tokens, so they are never written down."""
        settings = tuple((key, value) for key, value in self._own_config if key.startswith(_TRANSPORT))
        learn(repr(settings))
        return settings

    @cached_property
    def _remotes(self) -> dict[str, str]:
        """Return each remote's URL by its name."""
        if url := mirrored_url(self.repository):
            return {"origin": url}
        remotes: dict[str, str] = {}
        for key, url in self.config:
            if key.startswith("remote.") and key.endswith(".url"):
                learn(url)
                if not is_url(url):
                    url = os.path.normpath(self.repository.path / os.path.expanduser(url))
                remotes.setdefault(key.removeprefix("remote.").removesuffix(".url"), url)
        return remotes

    @cached_property
    def _default_remote(self) -> str:
        if len(self._remotes) <= 1:
            return next(iter(self._remotes), "origin")
        branch = self.repository.ask("symbolic-ref", "--quiet", "--short", "HEAD")
        return dict(self.config).get(f"branch.{branch}.remote", "origin")

    @property
    def url(self) -> str:
        """Return the place that its relative submodule URLs start from."""
        return self._remotes.get(self._default_remote, str(self.repository.path))

    @cached_property
    def _downloads(self) -> dict[str, str]:
        """Return the settings that say where a partial clone's files and LFS objects come from."""
        settings = {"remote.lfsdefault": self._default_remote}
        settings |= {key: value for key, value in self._own_config if key.startswith(_DOWNLOADS)}
        settings |= {f"remote.{name}.url": url for name, url in self._remotes.items()}
        if promisor := dict(self.config).get("extensions.partialclone"):  # as older gits marked it
            settings[f"remote.{promisor}.promisor"] = "true"
        settings.pop("lfs.storage", None)  # passed in a variable, it would apply to a remote on this disk too
        return settings

    def borrower(self, top: Path) -> Repository:
        """Return the checkout in `top`, with the settings that let it fetch what the lender could."""
        return Repository(top, (*self.transport, *self._downloads.items()))

    @cached_property
    def _object_format(self) -> str:
        return self.repository.run("rev-parse", "--show-object-format")

    @cached_property
    def _tags(self) -> bytes:
        return self.repository.run_bytes("for-each-ref", "--format=%(objectname) %(refname)", "refs/tags")

    def lend_to(self, top: Path, lfs_storage: Path) -> None:
        """Make `top` a repository that has all of the lender's commits and tags."""
        top.mkdir(parents=True, exist_ok=True)
        here, theirs, ours = Repository(top), self.repository.common_folder, top / ".git"
        for stale in (*ours.glob("*.lock"), ours / "shallow", ours / "config"):
            stale.unlink(missing_ok=True)
        here.run("init", "--quiet", "--template=", f"--object-format={self._object_format}")
        (ours / "objects/info/alternates").write_bytes(os.fsencode(theirs / "objects") + b"\n")
        if self.repository.is_shallow:
            shutil.copy(theirs / "shallow", ours / "shallow")
        (ours / "packed-refs").write_bytes(self._tags)  # builds take their version from tags
        # Some builds take an untracked file for a change, and mark their version as dirty.
        (ours / "info").mkdir(exist_ok=True)
        (ours / "info/exclude").write_text("__pycache__/\n")
        for key, value in self._lasting_settings(lfs_storage).items():
            here.run("config", key, value)

    def _lasting_settings(self, lfs_storage: Path) -> dict[str, str]:
        """Return the settings that git needs when a build or a test calls it. None of them holds a credential."""
        settings = {key: value for key, value in self._downloads.items() if key.startswith("filter.lfs.")}
        if storage := dict(self.config).get("lfs.storage"):
            settings["lfs.storage"] = str(self.repository.common_folder / storage)
        elif (self.repository.common_folder / "lfs").exists():
            settings["lfs.storage"] = str(lfs_storage)
        for name, url in self._remotes.items():
            promisor = f"remote.{name}.promisor"
            if promisor in self._downloads and redact(url) == url:
                settings |= {f"remote.{name}.url": url, promisor: self._downloads[promisor]}
        return settings
