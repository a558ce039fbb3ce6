"""Runs the `bisect` command, and follows the processes that it starts."""

import itertools
import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from warm import WarmProcess


@dataclass
class Ran:
    """A run that has ended."""

    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out.startswith("{"), self.err
        return json.loads(self.out)

    def culprits(self):
        """Return the kind, the name and the value of each culprit."""
        return [(culprit["kind"], culprit["name"], culprit["value"]) for culprit in self.json["culprits"]]

    def by_id(self, key="cells", field="status"):
        """Return one field of each entry in a list of the result, by the entry's id."""
        return {entry["id"]: entry[field] for entry in self.json[key]}


def _user_variables():
    """Return our variables, without those of the CI service and the test run around us."""
    not_a_users = ("GITHUB_", "CI_", "PYTEST_", "PYTHONDONT", "OPENBLAS_")
    env = {name: value for name, value in os.environ.items() if not name.startswith(not_a_users)}
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
    return env


# A test's runs take turns between two. So they hash strings differently, as two runs by a user do.
_WARM_PROCESSES = (WarmProcess(_user_variables()), WarmProcess(_user_variables()))


class Bisect:
    """
    Runs the command as a user would, with a history and a cache of its own.

    With an `index_url` it asks no other index, and is forked from a warm process. `start` and `sh` always start a new
    interpreter, and so does every run once `may_fork` is False: use those where start-up or signals matter.
    """

    may_fork = True
    runs_reproducers = False  # of a sweep's drafts; pip takes seconds for each

    def __init__(self, folder, index_url=None):
        self.folder = Path(folder)
        self.cwd = self.folder / "work"
        self.home = self.folder / "home"
        self.cache = self.folder / "cache"
        self.cwd.mkdir(parents=True, exist_ok=True)
        self.env = {**_user_variables(), "BISECT_HOME": str(self.home), "BISECT_CACHE": str(self.cache)}
        self._warm_processes = itertools.cycle(_WARM_PROCESSES)
        if index_url:
            self._use_only(index_url)
        else:
            self.may_fork = False

    def _use_only(self, index_url):
        self.env = {name: value for name, value in self.env.items() if not name.startswith(("PIP_", "UV_"))}
        self.env["PIP_CONFIG_FILE"] = os.devnull
        self.env["PIP_INDEX_URL"] = index_url
        self.env["UV_NO_CONFIG"] = "1"
        self.env["UV_HTTP_RETRIES"] = "0"

    def _completed(self, arguments):
        if arguments[:1] == ("sweep",) and not self.runs_reproducers:
            return ("sweep", "--trust-repro", *arguments[1:])
        return arguments

    def start(self, *arguments, cwd=None, env=None, **more):
        """Start the command in a new interpreter, and return its process. `more` goes to Popen."""
        arguments = self._completed(arguments)
        command = [sys.executable, "-m", "matrix_bisect", *map(str, arguments)]
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **more}
        return subprocess.Popen(command, cwd=cwd or self.cwd, env=self.env | (env or {}), text=True, **options)

    def fork(self, *arguments, cwd=None, env=None, **more):
        """Start the command in the cheapest way. Its process has pipes, `pid`, `kill`, `wait` and `communicate`."""
        if self.may_fork and not more:
            warm = next(self._warm_processes)
            words = list(map(str, self._completed(arguments)))
            if process := warm.fork(words, cwd or self.cwd, self.env | (env or {})):
                return process
        return self.start(*arguments, cwd=cwd, env=env, stdin=subprocess.PIPE, **more)

    def text(self, *arguments, input=None, **more):
        """Run the command to its end."""
        with self.fork(*arguments, **more) as process:
            try:
                out, err = process.communicate(input)
            except BaseException:
                process.kill()
                raise
        print(err, out[:3000])
        assert "matrix_bisect/cli/" not in err, "a traceback reached the user"
        return Ran(process.returncode, out, err)

    def __call__(self, name, *arguments, **more):
        """Run the subcommand `name` to its end, with its result as JSON."""
        return self.text(name, "--json", "-", *arguments, **more)

    def typed(self, line, **more):
        """Have a shell take a line of the form `bisect ...` apart, and run the command with what it gives."""
        print_arguments = 'bisect() { printf "%s\\0" "$@"; }'
        words = subprocess.check_output(f"{print_arguments}; {line}", shell=True, cwd=self.cwd, env=self.env, text=True)
        return self.text(*words.split("\0")[:-1], **more)

    def sh(self, line, cwd=None):
        """Run a line in a shell, which has the real `bisect` program on its PATH."""
        done = subprocess.run(line, shell=True, cwd=cwd or self.cwd, env=self.env, capture_output=True, text=True)
        print(done.stderr, done.stdout[:3000])
        return Ran(done.returncode, done.stdout, done.stderr)


def alive(pid):
    """Return whether a process is still running."""
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_for(condition, seconds=60):
    """Wait until `condition()` is true, and fail the test if that takes too long."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)
