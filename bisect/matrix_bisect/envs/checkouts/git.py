"""Questions to git. Nothing here writes to a repository of the user's."""

from __future__ import annotations

import logging
import os
import posixpath
import re
import tempfile
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from matrix_bisect.envs.uv import Job
from matrix_bisect.envs.venv.activation import inherited
from matrix_bisect.support import process
from matrix_bisect.support.errors import BisectError, InfraError, UsageError
from matrix_bisect.support.files import cache_folder, lock, make_own_folder
from matrix_bisect.support.secrets import learn, without_credentials
from matrix_bisect.support.serial import digest
from matrix_bisect.support.text import shorten

InstallerSettings = tuple[tuple[str, str], ...]  # git's configuration, as keys and values in order

OLDEST_GIT = (2, 33)  # the first whose `rev-list` takes --no-commit-header
_UNKNOWN_OPTION = 129  # git's exit status
UNSHALLOW = "This clone is shallow: run `git fetch --unshallow --tags` (in GitHub Actions, fetch-depth: 0)"
# Set inside a git hook, these would point every command at the user's own repository.
_REDIRECTS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY", "GIT_CONFIG")
_QUIET: tuple[str, ...] = ("-c", "core.hooksPath=/dev/null", "-c", "gc.auto=0", "-c", "core.fsmonitor=false")
_QUIET += ("-c", "log.showSignature=false", "-c", "submodule.recurse=false")
_mirrored_urls: dict[Path, str] = {}  # with their credentials, which are not written down

logging.getLogger("git").setLevel(logging.WARNING)  # nox would print every call


class GitFailed(InfraError):
    """git ended with an error. `said` is what it printed."""

    def __init__(self, message: str, said: str = "") -> None:
        super().__init__(message)
        self.said = said


def _variables(settings: InstallerSettings) -> dict[str, str]:
    """Return the variables for a call of git. Settings go here, as anyone can read a command line."""
    variables = {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0"}
    # Our own repositories get their tags as one packed-refs file, which a reftable repository would ignore.
    variables["GIT_DEFAULT_REF_FORMAT"] = "files"
    first = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    for number, (key, value) in enumerate(settings, first):
        variables[f"GIT_CONFIG_KEY_{number}"] = key
        variables[f"GIT_CONFIG_VALUE_{number}"] = value
        variables["GIT_CONFIG_COUNT"] = str(number + 1)
    return variables


@dataclass(frozen=True)
class Repository:
    path: Path
    settings: InstallerSettings = field(
        default=(), compare=False, repr=False
    )  # added to its configuration in every call

    @classmethod
    def around(cls, folder: Path) -> Repository | None:
        """Return the repository that holds a folder. If git cannot read it, `why_unreadable` says why."""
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
                strip_newline_in_stdout=False, env=_variables(self.settings), start_new_session=True,
            )  # fmt: skip
        if status == _UNKNOWN_OPTION:
            check_version()
        if status:
            raise GitFailed(f"git {arguments[0]} failed in {self.path}: {shorten(errors, 400)}", errors)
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

    def config(self, *source: str) -> InstallerSettings:
        """Return the settings that apply here, or those in a `source` such as `--blob NAME`."""
        settings = []
        for entry in self.listing("config", *source, "--list", "-z"):
            key, has_value, value = entry.partition("\n")
            settings.append((key, value if has_value else "true"))
        return tuple(settings)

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
        check_version()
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


def check_version() -> None:
    """Raise UsageError if git is too old."""
    said = Repository(Path("/")).run("version")
    version = tuple(map(int, re.findall(r"\d+", said)[:2]))
    if version < OLDEST_GIT:
        oldest = ".".join(map(str, OLDEST_GIT))
        raise UsageError(f"git {oldest} or newer is needed, and PATH has {said}; put a newer git first on PATH")


def why_unreadable(folder: Path) -> str | None:
    """Return why git cannot read the repository around a folder, or None if it can or there is none."""
    if not any((above / ".git").exists() for above in (folder, *folder.parents)):
        return None
    try:
        check_version()
        Repository(folder).run("rev-parse", "--git-dir")
    except GitFailed as failure:  # such as a folder of another owner; git names the remedy
        return f"git cannot read the repository around {folder}: {shorten(failure.said, 1000)}"
    except BisectError as error:
        return str(error)
    return None


def mirror(url: str, job: Job, settings: InstallerSettings = (), *, commit: str | None = None) -> Repository:
    """Return our own copy of a remote repository, with its branches and tags up to date, or with one `commit`."""
    learn(url)
    url, folder = url.removeprefix("git+"), cache_folder() / "repos" / digest(without_credentials(url))
    repository = Repository(folder)
    wanted = ["refs/heads/*:refs/heads/*", "refs/tags/*:refs/tags/*"]
    if commit:
        wanted = [f"{commit}:refs/pinned/{commit}"]
    with lock(folder.with_suffix(".lock"), check=job.control.check):
        make_own_folder(folder)
        for stale in folder.glob("**/*.lock"):
            stale.unlink()
        if not (folder / "config").exists():
            repository.run("init", "--quiet", "--bare", "--template=", "--object-format=sha1")
        # Relative submodule URLs and LFS objects are found through this.
        repository.run("config", "remote.origin.url", without_credentials(url).partition("?")[0])
        _mirrored_urls[folder] = url
        job.control.report("fetching")
        fetch = ["fetch", "--quiet", "--force", "--update-shallow", "--no-write-fetch-head", "--end-of-options"]
        ended = process.run(
            ["git", *_QUIET, *fetch, url, *wanted],
            cwd=folder, env=inherited() | _variables(settings), log=job.log, cap=3600, control=job.control,
        )  # fmt: skip
    if ended.returncode != 0:
        check_version()
        raise GitFailed(f"cannot fetch {without_credentials(url)}: {shorten(ended.stderr, 300)}")
    return repository


def mirrored_url(repository: Repository) -> str | None:
    """Return the whole URL of a mirror that this process has fetched."""
    return _mirrored_urls.get(repository.path)
