"""
Runs `bisect` in a fork of a process that has imported it already, as imports are a third of the cost of a small run.

Each run is still a process of its own, with its own arguments, variables, folder and streams. The process that is
forked never runs a command itself, so no run sees anything of another.
"""

import atexit
import contextlib
import gc
import importlib
import io
import json
import os
import pkgutil
import runpy
import shutil
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TextIO

# The product imports these only when it needs them.
_LIBRARIES = (
    "numpy",
    "git",
    "requests",
    "poetry.core.factory",
    "packaging.metadata",
    "defusedxml.ElementTree",
    "tarfile",
    "netrc",
)
# These are programs of their own, need an extra, or load a library that few runs use.
_NOT_IMPORTED = {"arrays", "gpu_meter", "__main__", "hooks", "nox", "ray", "remote", "slurm"}
# Python reads these as it starts, and so do the libraries as they are imported.
_READ_AT_START = ("PYTHON", "LANG", "LC_", "TZ", "GIT_PYTHON", "COVERAGE")
_LONGEST_REQUEST = 1 << 20


def _seen_at_start(env):
    """Return what a process takes from its variables before it is forked. Of PATH, that is only its git."""
    variables = {name: value for name, value in env.items() if name.startswith(_READ_AT_START)}
    return variables, shutil.which("git", path=env.get("PATH", os.defpath))


class WarmProcess:
    """Forks for one run at a time. It starts when it is first needed."""

    def __init__(self, env):
        self._env = env
        self._process = None
        self._is_reaping = False
        self.busy = threading.Lock()
        atexit.register(self.stop)

    def fork(self, arguments, cwd, env):
        """Start a run and return it. Return None if only a new interpreter can do it."""
        starts_alike = _seen_at_start(env) == _seen_at_start(self._env)
        if not starts_alike or not self.busy.acquire(blocking=False):
            return None
        if self._process is None:
            self._start()
        their_stdin, stdin = os.pipe()
        stdout, their_stdout = os.pipe()
        stderr, their_stderr = os.pipe()
        theirs = [their_stdin, their_stdout, their_stderr]
        request = {"arguments": arguments, "cwd": os.path.abspath(cwd), "env": env}
        socket.send_fds(self._channel, [json.dumps(request, default=os.fspath).encode()], theirs)
        for descriptor in theirs:
            os.close(descriptor)
        return Fork(self, self._receive_number(), open(stdin, "w"), open(stdout), open(stderr))

    def _start(self):
        self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            # Its streams are pipes, as those of a run will be. Python looks at that only once.
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
            command = [sys.executable, __file__, str(theirs.fileno())]
            self._process = subprocess.Popen(command, env=self._env, pass_fds=[theirs.fileno()], **pipes)

    def stop(self):
        """End the process, and return what it complained of."""
        if self._process is None:
            return ""
        self._channel.close()
        _, complaint = self._process.communicate()
        self._process = None
        return complaint.decode()

    def reap(self):
        """Wait for the run to end, and return its exit status. Until then its pid cannot pass to another process."""
        if not self._is_reaping:  # an interrupted wait must not ask twice
            self._channel.send(b"reap")
            self._is_reaping = True
        status = self._receive_number()
        self._is_reaping = False
        return status

    def _receive_number(self):
        with contextlib.suppress(ConnectionError):
            if reply := self._channel.recv(64):
                return int(reply)
        raise RuntimeError(f"the warm process has ended: {self.stop()}")


@dataclass
class Fork:
    """A run, with as much of Popen's interface as tests need. Use it in a `with` statement."""

    parent: WarmProcess
    pid: int
    stdin: TextIO
    stdout: TextIO
    stderr: TextIO
    returncode: int | None = None

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        if failure:  # the run may be waiting for something that the test will now never do
            self.kill()
        for stream in (self.stdin, self.stdout, self.stderr):
            stream.close()
        self.wait()
        self.parent.busy.release()

    def wait(self):
        if self.returncode is None:
            self.returncode = self.parent.reap()
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def communicate(self, input=None):
        with ThreadPoolExecutor() as threads:
            threads.submit(self._send, input or "")
            out = threads.submit(self.stdout.read)
            err = threads.submit(self.stderr.read)
            try:
                self.wait()
            except BaseException:  # such as the test's time running out; the threads end only when the run does
                self.kill()
                raise
        return out.result(), err.result()

    def _send(self, input):
        with contextlib.suppress(BrokenPipeError), self.stdin:
            self.stdin.write(input)


# What follows runs in the warm process.


def _import_tree(name):
    module = importlib.import_module(name)
    for child in pkgutil.iter_modules(getattr(module, "__path__", [])):
        if child.name not in _NOT_IMPORTED:
            _import_tree(f"{name}.{child.name}")


def _look_at_our_python():
    """Do once what most runs begin with, which starts an interpreter. Its answer does not depend on any variable."""
    from matrix_bisect.envs.venv.pythons import find_python

    assert find_python(None).wheel_tags


def _fill_caches_of_libraries():
    """Have rich load its tables, and Jinja compile the templates of the HTML report, which takes most of a second."""
    from rich.console import Console

    from matrix_bisect.report.html.render import _jinja

    Console(file=io.StringIO()).print("[bold]1.0 → 1.1[/] :x:")
    for name in _jinja().list_templates():
        _jinja().get_template(name)


def _serve(channel):
    """Fork for each request, and reply with the pid and later with the exit status. A fork returns its request."""
    while True:
        request, streams, _, _ = socket.recv_fds(channel, _LONGEST_REQUEST, 3)
        if not request:
            sys.exit()
        pid = os.fork()
        for number, descriptor in enumerate(streams):
            if pid == 0:
                os.dup2(descriptor, number)
            os.close(descriptor)
        if pid == 0:
            return json.loads(request)
        channel.send(b"%d" % pid)
        if not channel.recv(64):  # the tests have gone, and left the run behind
            os.kill(pid, signal.SIGKILL)
            sys.exit()
        channel.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def _main():
    del sys.path[0]  # the folder of the tests
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # a process with threads is not safe to fork
    for library in _LIBRARIES:
        importlib.import_module(library)
    _import_tree("matrix_bisect")
    _look_at_our_python()
    _fill_caches_of_libraries()
    gc.freeze()  # or each fork would copy every page that the collector visits

    with socket.socket(fileno=int(sys.argv[1])) as channel:
        request = _serve(channel)
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    sys.argv[1:] = request["arguments"]
    try:
        runpy.run_module("matrix_bisect", run_name="__main__")
    except SystemExit as leaving:
        if isinstance(leaving.code, int):
            _leave(leaving.code)
        raise


def _leave(status):
    """End as Python does, but without taking every module apart, for which a fork must copy all its memory."""
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


if __name__ == "__main__":
    _main()
