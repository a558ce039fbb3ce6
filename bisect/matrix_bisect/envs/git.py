"""Questions to git. Nothing here writes to a repository of the user's."""

from __future__ import annotations

import logging
import os
import posixpath
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from matrix_bisect.support import process
from matrix_bisect.support.errors import InfraError, UsageError
from matrix_bisect.support.files import cache_folder, lock
from matrix_bisect.support.secrets import learn, without_credentials
from matrix_bisect.support.serial import digest
from matrix_bisect.support.text import shorten

from .activation import inherited
from .uv import Job

UNSHALLOW = "This clone is shallow: run `git fetch --unshallow --tags` (in GitHub Actions, fetch-depth: 0)"
# Set inside a git hook, these would point every command at the user's own repository.
_REDIRECTS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")
_QUIET: tuple[str, ...] = ("-c", "core.hooksPath=/dev/null", "-c", "gc.auto=0", "-c", "core.fsmonitor=false")
_QUIET += ("-c", "log.showSignature=false", "-c", "submodule.recurse=false")


logging.getLogger("git").setLevel(logging.WARNING)  # nox would print every call


class GitFailed(InfraError):
    pass


@dataclass(frozen=True)
class Repository:
    path: Path

    @classmethod
    def around(cls, folder: Path) -> Repository | None:
        if not any((above / ".git").exists() or (above / "HEAD").is_file() for above in (folder, *folder.parents)):
            return None
        here = cls(folder)
        if top := here.ask("rev-parse", "--show-toplevel"):
            return cls(Path(top).resolve())
        bare = here.ask("rev-parse", "--absolute-git-dir")
        return cls(Path(bare)) if bare else None

    def run(self, *arguments: str | Path, stdin: Path | None = None) -> str:
        return os.fsdecode(self.run_bytes(*arguments, stdin=stdin)).removesuffix("\n")

    def run_bytes(self, *arguments: str | Path, stdin: Path | None = None) -> bytes:
        try:
            from git import Git  # slow to import, and it needs git, which a matrix does not
        except ImportError:
            raise InfraError("git was not found on PATH") from None
        unset = [word for name in _REDIRECTS if name in os.environ for word in ("-u", name)]
        command = [*(["env", *unset] if unset else []), "git", "-C", str(self.path), *_QUIET, *map(str, arguments)]
        with open(stdin or os.devnull, "rb") as source:
            status, output, errors = Git("/").execute(
                command, istream=source, with_extended_output=True, with_exceptions=False, stdout_as_string=False,
                strip_newline_in_stdout=False, env={"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0"},
                start_new_session=True,
            )  # fmt: skip
        if status:
            raise GitFailed(f"git {arguments[0]} failed in {self.path}: {shorten(errors, 400)}")
        return bytes(output)

    def ask(self, *arguments: str | Path) -> str | None:
        """None where git says no."""
        try:
            return self.run(*arguments)
        except GitFailed:
            return None

    def listing(self, *arguments: str | Path) -> list[str]:
        """Of a command that was given -z."""
        return [entry for entry in self.run(*arguments).split("\0") if entry]

    @cached_property
    def common_folder(self) -> Path:
        return (self.path / self.run("rev-parse", "--git-common-dir")).resolve()

    @property
    def is_shallow(self) -> bool:
        return (self.common_folder / "shallow").exists()

    def find(self, ref: str) -> str | None:
        return self.ask("rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")

    def commit(self, ref: str) -> str:
        if found := self.find(ref):
            return found
        if self.is_shallow:
            remedy = UNSHALLOW
        elif self.find(f"origin/{ref}"):
            remedy = f"Did you mean origin/{ref}?"
        else:
            remedy = "Check the spelling, or run `git fetch --all --tags`. For releases, add --package NAME"
        raise UsageError(f"{ref!r} is not a commit in {self.path}. {remedy}")

    def read(self, commit: str, path: str) -> bytes | None:
        """
        Return a file's content at a commit, or None if the commit has no such file.

        `path` starts at the top of the repository. Symbolic links within the repository are followed.
        """
        path = posixpath.normpath(path)
        if path.partition("/")[0] in ("", ".."):
            return None
        with tempfile.NamedTemporaryFile() as request:
            request.write(os.fsencode(f"{commit}:{path}\n"))
            request.flush()
            answer = self.run_bytes("cat-file", "--batch=%(objecttype)", "--follow-symlinks", stdin=Path(request.name))
        kind, _, content = answer.partition(b"\n")
        if kind != b"blob":
            return None
        return content.removesuffix(b"\n")

    def is_ancestor(self, older: str, newer: str) -> bool:
        return self.ask("merge-base", "--is-ancestor", older, newer) is not None

    def describe(self, commit: str) -> str:
        return self.run("log", "-1", "--no-decorate", "--date=short", "--format=%s (%an, %cd)", commit, "--")

    def changed_files(self) -> list[str]:
        """What differs from HEAD in the working tree, with the untracked files that are not ignored."""
        status = self.listing("status", "--porcelain", "-z", "--no-renames", "--untracked-files=all")
        return sorted(entry[3:] for entry in status)


def is_url(place: str) -> bool:
    return "://" in place or (":" in place.partition("/")[0] and not os.path.exists(place))


def mirror(url: str, job: Job) -> Repository:
    """Our own copy of a remote repository, brought up to date. Its URL is not written down."""
    learn(url)
    folder = cache_folder() / "repos" / digest(without_credentials(url))
    with lock(folder.with_suffix(".lock"), check=job.control.check):
        folder.mkdir(parents=True, exist_ok=True)
        Repository(folder).run("init", "--quiet", "--bare")
        for stale in folder.glob("**/*.lock"):
            stale.unlink()
        job.control.report("fetching")
        fetch = ["fetch", "--quiet", "--force", "--update-shallow", "--no-write-fetch-head", "--end-of-options"]
        ended = process.run(
            ["git", *_QUIET, *fetch, url.removeprefix("git+"), "refs/heads/*:refs/heads/*", "refs/tags/*:refs/tags/*"],
            cwd=folder, env={**inherited(), "GIT_TERMINAL_PROMPT": "0"}, log=job.log, cap=3600, control=job.control,
        )  # fmt: skip
    if ended.returncode != 0:
        raise GitFailed(f"cannot fetch {without_credentials(url)}: {shorten(ended.stderr, 300)}")
    return Repository(folder)
