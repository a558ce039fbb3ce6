"""
Runs git. Nothing here writes to a repository of the user's.

GitPython starts each local command, and that is all we use it for. Its `Repo` reads references and objects itself,
so it cannot open the HEAD of a SHA-256 or reftable repository, and it is not safe to share between the threads
that run probes. The fetch of a mirror goes through `support.process` instead, which can cancel it at any moment
and masks the secrets in its log.
"""

from __future__ import annotations

import logging
import os
import posixpath
import re
import tempfile
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from matrix_bisect.envs.jobs import Job
from matrix_bisect.envs.venv.activation import inherited
from matrix_bisect.model.events import Activity
from matrix_bisect.support import process
from matrix_bisect.support.errors import BisectError, InfraError, UsageError
from matrix_bisect.support.files import cache_folder, lock, make_own_folder
from matrix_bisect.support.secrets import learn, without_credentials
from matrix_bisect.support.serial import digest
from matrix_bisect.support.text import shorten

GitSettings = tuple[tuple[str, str], ...]  # git's configuration, as keys and values in order

OLDEST_GIT = (2, 33)  # the first whose `rev-list` takes --no-commit-header
SUBMODULE_MODE = "160000"  # the file mode that marks a submodule in a tree
UNSHALLOW = "This clone is shallow: run `git fetch --unshallow --tags` (in GitHub Actions, fetch-depth: 0)"

_UNKNOWN_OPTION = 129  # git's exit status
_FETCH_CAP_SECONDS = 3600
# Set inside a git hook, these would point every command at the user's own repository.
_REDIRECTS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY", "GIT_CONFIG")
# Whatever the user has configured, a command of ours does and prints only what we ask for.
_FIXED_SETTINGS = (
    "core.hooksPath=/dev/null",
    "gc.auto=0",
    "core.fsmonitor=false",
    "log.showSignature=false",
    "submodule.recurse=false",
)
_mirrored_urls: dict[Path, str] = {}  # with their credentials, which are not written down

logging.getLogger("git").setLevel(logging.WARNING)  # nox would print every call


class GitFailed(InfraError):
    """git ended with an error. `said` is what it printed."""

    def __init__(self, message: str, said: str = "") -> None:
        super().__init__(message)
        self.said = said


@dataclass(frozen=True)
class Repository:
    """A folder in which git is run."""

    path: Path
    # These are added to its configuration in every call.
    settings: GitSettings = field(default=(), compare=False, repr=False)

    @classmethod
    def around(cls, folder: Path) -> Repository | None:
        """Return the repository that holds a folder. If git cannot read it, `why_unreadable` says why."""
        if not any(_looks_like_repository(above) for above in (folder, *folder.parents)):
            return None
        here = cls(folder)
        top = here.ask("rev-parse", "--show-toplevel")
        if top:
            return cls(Path(top).resolve())
        bare = here.ask("rev-parse", "--absolute-git-dir")
        if bare:
            return cls(Path(bare))
        return None

    def run(self, *arguments: str | Path, stdin: Path | None = None) -> str:
        """Run a command and return its output, without the last line end. Raise GitFailed if it fails."""
        output = self.run_bytes(*arguments, stdin=stdin)
        return os.fsdecode(output).removesuffix("\n")

    def run_bytes(self, *arguments: str | Path, stdin: Path | None = None) -> bytes:
        """Run a command and return its exact output. Raise GitFailed if it fails."""
        try:
            from git import Git  # slow to import, and it needs git, which a matrix does not
        except ImportError:
            raise InfraError("git was not found on PATH") from None
        command = [*_without_redirects(), *_git_command("-C", self.path, *arguments)]
        with open(stdin or os.devnull, "rb") as source:
            status, output, errors = Git("/").execute(
                command,
                istream=source,
                with_extended_output=True,
                with_exceptions=False,
                stdout_as_string=False,
                strip_newline_in_stdout=False,
                env=_variables(self.settings),
                start_new_session=True,
            )
        if status == _UNKNOWN_OPTION:
            check_version()
        if status:
            raise GitFailed(f"git {arguments[0]} failed in {self.path}: {shorten(errors, 400)}", errors)
        return bytes(output)

    def ask(self, *arguments: str | Path) -> str | None:
        """Run a command and return its output, or None if it fails. Many commands say "no" by failing."""
        try:
            return self.run(*arguments)
        except GitFailed:
            return None

    def listing(self, *arguments: str | Path) -> list[str]:
        """Run a command that has the option -z, and return the entries that it lists."""
        entries = self.run(*arguments).split("\0")
        return [entry for entry in entries if entry]

    def config(self, *source: str) -> GitSettings:
        """Return the settings that apply here, or those in a `source` such as `--blob NAME`."""
        settings = []
        for entry in self.listing("config", *source, "--list", "-z"):
            key, has_value, value = entry.partition("\n")
            if not has_value:
                value = "true"  # git's meaning of a key that stands alone
            settings.append((key, value))
        return tuple(settings)

    @cached_property
    def common_folder(self) -> Path:
        """The `.git` folder that has the objects. All the work trees of a repository share it."""
        return (self.path / self.run("rev-parse", "--git-common-dir")).resolve()

    @property
    def is_shallow(self) -> bool:
        """Whether the older part of its history is missing."""
        return (self.common_folder / "shallow").exists()

    def find(self, ref: str) -> str | None:
        """Return the commit that a name stands for, or None if there is none."""
        return self.ask("rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")

    def commit(self, ref: str) -> str:
        """Return the commit that a name stands for. If there is none, raise UsageError with a remedy."""
        found = self.find(ref)
        if found:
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
        is_outside = path.partition("/")[0] in ("", "..")
        if is_outside:
            return None
        # git follows links only in batch mode, which reads its requests from stdin.
        with tempfile.NamedTemporaryFile() as request:
            request.write(os.fsencode(f"{commit}:{path}\n"))
            request.flush()
            answer = self.run_bytes("cat-file", "--batch=%(objecttype)", "--follow-symlinks", stdin=Path(request.name))
        kind, _, content = answer.partition(b"\n")
        if kind != b"blob":
            return None
        return content.removesuffix(b"\n")

    def is_ancestor(self, older: str, newer: str) -> bool:
        """Return whether `newer` is `older`, or descends from it."""
        return self.ask("merge-base", "--is-ancestor", older, newer) is not None

    def is_ignored(self, path: Path) -> bool:
        """Return whether a path is untracked, and a rule such as a line of .gitignore covers it."""
        return self.ask("check-ignore", path) is not None

    def describe(self, commit: str) -> str:
        """Return a commit's subject, author and date, on one line."""
        return self.run("log", "-1", "--no-decorate", "--date=short", "--format=%s (%an, %cd)", commit, "--")

    def changed_files(self) -> list[str]:
        """Return what differs from HEAD in the working tree, with the untracked files that are not ignored."""
        entries = self.listing("status", "--porcelain", "-z", "--no-renames", "--untracked-files=all")
        return sorted(entry[3:] for entry in entries)  # two letters and a space come before each path


def literal(path: str) -> str:
    """Return a path in a form that git does not take for a pattern."""
    return f":(literal){path}"


def is_url(place: str) -> bool:
    """Return whether a place is a URL, which includes the short form `host:path`."""
    if "://" in place:
        return True
    has_host = ":" in place.partition("/")[0]
    return has_host and not os.path.exists(place)


def check_version() -> None:
    """Raise UsageError if git is too old."""
    said = Repository(Path("/")).run("version")
    numbers = tuple(int(number) for number in re.findall(r"\d+", said))
    if numbers < OLDEST_GIT:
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


def mirror(url: str, job: Job, settings: GitSettings = (), *, commit: str | None = None) -> Repository:
    """Return our own copy of a remote repository, with its branches and tags up to date, or with one `commit`."""
    learn(url)
    folder = cache_folder() / "repos" / digest(without_credentials(url))
    url = url.removeprefix("git+")  # pip's prefix, which git does not know
    if commit:
        refspecs = [f"{commit}:refs/pinned/{commit}"]
    else:
        refspecs = ["refs/heads/*:refs/heads/*", "refs/tags/*:refs/tags/*"]
    options = ["--quiet", "--force", "--update-shallow", "--no-write-fetch-head", "--end-of-options"]
    with lock(folder.with_suffix(".lock"), check=job.control.check):
        repository = _prepare_mirror(folder, url)
        job.control.report(Activity("fetching"))
        ended = process.run(
            _git_command("fetch", *options, url, *refspecs),
            cwd=folder,
            env=inherited() | _variables(settings),
            log=job.log,
            cap=_FETCH_CAP_SECONDS,
            control=job.control,
        )
    if ended.returncode != 0:
        check_version()
        raise GitFailed(f"cannot fetch {without_credentials(url)}: {shorten(ended.stderr, 300)}")
    return repository


def mirrored_url(repository: Repository) -> str | None:
    """Return the whole URL of a mirror that this process has fetched."""
    return _mirrored_urls.get(repository.path)


def _prepare_mirror(folder: Path, url: str) -> Repository:
    """Make a folder a bare repository that is ready to fetch from a URL."""
    repository = Repository(make_own_folder(folder))
    for stale in folder.glob("**/*.lock"):  # left by a fetch that was killed
        stale.unlink()
    if not (folder / "config").exists():
        repository.run("init", "--quiet", "--bare", "--template=", "--object-format=sha1")
    # Relative submodule URLs and LFS objects are found through this.
    public_url = without_credentials(url).partition("?")[0]
    repository.run("config", "remote.origin.url", public_url)
    _mirrored_urls[folder] = url
    return repository


def _looks_like_repository(folder: Path) -> bool:
    """Return whether a folder may be the top of a work tree, or a bare repository."""
    return (folder / ".git").exists() or (folder / "HEAD").is_file()


def _git_command(*arguments: str | Path) -> list[str]:
    command = ["git"]
    for setting in _FIXED_SETTINGS:
        command += ["-c", setting]
    return command + [str(argument) for argument in arguments]


def _without_redirects() -> list[str]:
    """Return the words to put before a command, so that it does not inherit any of `_REDIRECTS`."""
    options = []
    for name in _REDIRECTS:
        if name in os.environ:
            options += ["-u", name]
    if not options:
        return []
    return ["env", *options]


def _variables(settings: GitSettings) -> dict[str, str]:
    """Return the variables for a call of git. Settings go here, as anyone can read a command line."""
    variables = {
        "GIT_OPTIONAL_LOCKS": "0",  # or else `git status` would write to the user's index
        "GIT_TERMINAL_PROMPT": "0",
        # Our own repositories get their tags as one packed-refs file, which a reftable repository would ignore.
        "GIT_DEFAULT_REF_FORMAT": "files",
    }
    inherited_count = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    for number, (key, value) in enumerate(settings, start=inherited_count):
        variables[f"GIT_CONFIG_KEY_{number}"] = key
        variables[f"GIT_CONFIG_VALUE_{number}"] = value
        variables["GIT_CONFIG_COUNT"] = str(number + 1)
    return variables
