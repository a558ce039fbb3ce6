"""A real Ray cluster on one machine: a head that runs nothing, and nodes with caches and GPUs of their own."""

import contextlib
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from kit import wait_for

HOW = "unshare -rn sh -c 'ip link set lo up && COMMAND'"
# Hides the folders in $HIDDEN behind empty ones that cannot be written to.
_HIDE = 'IFS=:; for f in $HIDDEN; do mount -t tmpfs -o ro none "$f" || exit; done; exec "$@"'
_NVIDIA_SMI = """#!/bin/sh
for word; do [ "$last" = -i ] && only=$word; last=$word; done
grep "^$only" "$(dirname "$0")/cards"
"""


def is_sealed():
    """Ray probes outside addresses as it starts, so it is started only where none can be reached."""
    return [name for _, name in socket.if_nameindex()] == ["lo"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Node:
    def __init__(self, folder, process):
        self.folder, self.cache, self.process = folder, folder / "cache", process

    def set_cards(self, cards):
        """What its stand-in for nvidia-smi lists: a name and a compute capability by index."""
        rows = [f"{index}, {name}, {capability}, 580.65, GPU-{index}\n" for index, (name, capability) in cards.items()]
        (self.folder / "bin/cards").write_text("".join(rows))

    def processes(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            top = psutil.Process(self.process.pid)
            return [top, *top.children(recursive=True)]
        return []

    def kill(self):
        """All at once and with no warning, as when the power goes."""
        doomed = self.processes() if self.process.poll() is None else []
        for end in (psutil.Process.suspend, psutil.Process.kill):
            for process in doomed:
                with contextlib.suppress(psutil.NoSuchProcess):
                    end(process)
        self.process.wait()


class Cluster:
    def __init__(self, env=None, hidden=()):
        """The nodes get the variables in `env`, and cannot see the `hidden` folders."""
        if not is_sealed():
            raise RuntimeError(f"Ray may be started only where loopback is the one interface: {HOW}")
        self.folder = Path(tempfile.mkdtemp(prefix="ray", dir="/tmp"))  # the path of a socket must be short
        self.env = {name: value for name, value in (env or os.environ).items() if not name.startswith("RAY_")}
        self.access = {"RAY_AUTH_TOKEN": secrets.token_hex(32)}  # the variables that a driver needs
        self.env |= {"RAY_USAGE_STATS_ENABLED": "0", **self.access}
        self.hidden, self.nodes, port = hidden, {}, free_port()
        self.address = f"127.0.0.1:{port}"
        head = ["--head", f"--port={port}", "--include-dashboard=false", f"--temp-dir={self.folder}"]
        # Ray would take half a minute to be sure that a node is dead.
        checks = {"initial_delay_ms": 0, "period_ms": 500, "failure_threshold": 5}
        try:
            self._start("head", [*head, "--num-cpus=0"], {f"RAY_health_check_{k}": str(v) for k, v in checks.items()})
        except BaseException:
            self.close()
            raise

    def add(self, name, *, cpus=4, cards=(), gpus=0, resources=None, env=None):
        """Its probes see its name in $NODE."""
        options = [f"--num-cpus={cpus}", f"--num-gpus={gpus}", f"--resources={json.dumps(resources or {})}"]
        node = self._start(name, [f"--address={self.address}", *options], env or {})
        node.set_cards(dict(enumerate(cards)))
        return node

    def _start(self, name, options, env):
        folder, first = self.folder / name, 11000 + 500 * len(self.nodes)
        (folder / "bin").mkdir(parents=True)
        (folder / "bin/nvidia-smi").write_text(_NVIDIA_SMI)
        (folder / "bin/nvidia-smi").chmod(0o755)
        env = {**self.env, "NODE": name, "BISECT_CACHE": str(folder / "cache"), **env}
        env |= {"PATH": f"{folder / 'bin'}{os.pathsep}{env['PATH']}", "PYTHONUNBUFFERED": "1"}
        command = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block", "--object-store-memory=100000000"]
        command += [f"--min-worker-port={first}", f"--max-worker-port={first + 499}", *options]
        if self.hidden:
            env["HIDDEN"] = ":".join(map(str, self.hidden))
            command = ["unshare", "--mount", "sh", "-c", _HIDE, "sh", *command]
        with (folder / "log").open("w") as log:
            process = subprocess.Popen(
                command, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
        self.nodes[name] = Node(folder, process)
        # One at a time, since two that start together choose the same names for their sockets.
        wait_for(lambda: "--block" in (folder / "log").read_text() or process.poll() is not None, 120)
        assert process.poll() is None, (folder / "log").read_text()
        return self.nodes[name]

    def close(self):
        for node in reversed(self.nodes.values()):
            node.kill()
        shutil.rmtree(self.folder, ignore_errors=True)
