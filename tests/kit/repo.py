"""A git repository that a test fills with commits."""

import os
import subprocess
from pathlib import Path

from .files import write

_COMMITTER = {
    "GIT_AUTHOR_NAME": "ci",
    "GIT_AUTHOR_EMAIL": "ci@example.org",
    "GIT_COMMITTER_NAME": "ci",
    "GIT_COMMITTER_EMAIL": "ci@example.org",
}


class Repo:
    """A new git repository, on the branch `main`."""

    def __init__(self, path):
        self.path = Path(path)
        self.path.mkdir(parents=True, exist_ok=True)
        self.git("init", "-q", "-b", "main")
        self.count = 0

    def git(self, *arguments, **env):
        """Run git here with these further variables, and return its output."""
        command = ["git", "-C", self.path, "-c", "protocol.file.allow=always", *arguments]
        env = {**os.environ, **_COMMITTER, **env}
        return subprocess.run(command, env=env, check=True, capture_output=True, text=True).stdout.strip()

    def commit(self, files=None, message=None, date=None):
        """Write these files, or else one that matters to nobody, and return the hash of their commit."""
        self.count += 1
        if files is None:
            files = {f"notes/{self.count}": ""}
        write(self.path, files)
        self.git("add", "--", *files)
        when = {"GIT_COMMITTER_DATE": f"{date}T10:00:00Z"} if date else {}
        self.git(
            "-c",
            "maintenance.auto=false",
            "commit",
            "-q",
            "--allow-empty",
            "-m",
            message or f"change {self.count}",
            **when,
        )
        return self.git("rev-parse", "HEAD")

    def commits(self, number):
        """Make commits that change nothing of importance, and return their hashes."""
        return [self.commit() for _ in range(number)]

    def merge(self, branch):
        """Merge a branch into the current one, and return the hash of the merge commit."""
        self.git("merge", "-q", "--no-ff", "-m", f"merge {branch}", branch)
        return self.git("rev-parse", "HEAD")
