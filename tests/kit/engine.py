"""
A stand-in for Docker, Podman, Apptainer and pyxis, which records their command lines.

It refuses an option that is not in the tables below, which follow each program's manual. Like Docker's engine, it
starts a container (under bubblewrap) that is no descendant of the client, and that goes on if the client is killed.
"""

import hashlib
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

_CLIENT = """#!{python} -IS
import json, os, socket, sys
with socket.socket(socket.AF_UNIX) as engine:
    engine.connect({socket!r})
    message = [os.getcwd(), os.path.basename(sys.argv[0]), *sys.argv[1:]]
    socket.send_fds(engine, [json.dumps(message).encode()], [1, 2])
    sys.exit(engine.recv(1)[0])
"""
_OF_BOTH_ENGINES = (
    "rm init pull name entrypoint env network ipc security-opt log-driver user group-add device volume interactive tty"
)
_OF_PYXIS = "container-image container-mounts no-container-mount-home no-container-entrypoint container-writable"
_OPTIONS = {
    "docker": f"{_OF_BOTH_ENGINES} gpus",
    "podman": _OF_BOTH_ENGINES,
    "apptainer": "cleanenv pid no-mount writable-tmpfs pwd scratch workdir nv bind",
    "srun": f"overlap nodes ntasks nodelist export quiet pty {_OF_PYXIS}",
    "enroot": "rw rc env mount",
}
_SKOPEO = """#!/bin/sh
case "$*" in *docker-daemon:*) exec {programs}/docker load-from "$3" "${{4#docker-daemon:}}";; esac
PATH=${{PATH#*:}} exec skopeo "$@"
"""


class Engine:
    """Put `programs` first on PATH."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.programs = self.folder / "bin"
        self.programs.mkdir(parents=True)
        self.fault = None  # a test sets this to a message, with which every start then fails
        self._calls = []
        self._store = {}  # the folder of each image, by its name
        self._containers = []
        self._scratch = tempfile.TemporaryDirectory()  # a socket's path must be short
        address = f"{self._scratch.name}/socket"
        scripts = dict.fromkeys(_OPTIONS, _CLIENT.format(python=sys.executable, socket=address))
        for name, text in {**scripts, "skopeo": _SKOPEO.format(programs=self.programs)}.items():
            (self.programs / name).write_text(text)
            (self.programs / name).chmod(0o755)
        self._server = socket.create_server(address, family=socket.AF_UNIX)
        threading.Thread(target=self._serve, daemon=True).start()

    def build(self, source, name):
        """Put an image into the store, as `docker build` would."""
        folder = self._unpack(source)
        self._store[name] = self._store[f"sha256:{folder.name}"] = folder

    def calls(self):
        """Return the command lines so far."""
        return list(self._calls)

    def close(self):
        self._server.shutdown(socket.SHUT_RDWR)
        self._server.close()
        self._scratch.cleanup()
        for container in self._containers:
            container.kill()
            container.wait()

    def _serve(self):
        while True:
            try:
                client, _ = self._server.accept()
            except OSError:
                return
            threading.Thread(target=self._answer, args=[client], daemon=True).start()

    def _answer(self, client):
        message, (out, err), _, _ = socket.recv_fds(client, 1 << 20, 2)
        cwd, *words = json.loads(message)
        self._calls.append(words)
        try:
            status = self._carry_out(words, cwd, out, err)
        except (LookupError, OSError, ValueError, subprocess.CalledProcessError) as error:
            os.write(err, f"{words[0]}: {error}".encode())
            status = 125
        os.close(out)
        os.close(err)
        with client:
            try:
                client.send(bytes([status % 256]))
            except OSError:
                return  # it was killed

    def _carry_out(self, words, cwd, out, err):
        match words:
            case ["docker", "info", _]:
                os.write(out, b"28.0.0 [name=seccomp,profile=builtin]")
            case ["srun", "--help"]:
                os.write(out, b"--container-image=[USER@][REGISTRY#]IMAGE[:TAG]|PATH")
            case ["docker" | "podman", "image", "inspect", name]:
                image = {"Id": self._store[name].name, "RepoDigests": [name] if "@" in name else []}
                os.write(out, json.dumps([image]).encode())
            case ["docker" | "podman", "image", "ls", _, repository]:
                names = [name.rpartition(":") for name in self._store]
                os.write(out, "".join(f"{repository} {tag}\n" for of, _, tag in names if of == repository).encode())
            case ["podman", "pull", "--quiet", source] if source.startswith("oci:"):
                if not re.fullmatch(r"oci:[a-z\d]+([/._-][a-z\d]+)*", source):  # it names the image after the path
                    raise ValueError("invalid reference format")
                self.build(f"oci:{cwd}/{source.removeprefix('oci:')}", "loaded")
                os.write(out, b"loaded")
            case ["podman", "tag", old, new]:
                self._store[new] = self._store[old]
            case ["docker" | "podman", "pull", "--quiet", name]:
                self._store[name] = self._unpack(f"docker://{name}")
            case ["docker", "load-from", source, name]:
                self._store[name] = self._unpack(source)
            case ["docker" | "podman", "rm", "--force", _]:
                pass  # so that a test sees a container end without it
            case ["apptainer", "build", "--force", file, source]:
                if source.startswith("oci:") and not os.path.isdir(source.removeprefix("oci:")):  # it takes no tag
                    raise ValueError("no such file or directory")
                Path(file).write_text(str(self._unpack(source)))
            case ["enroot", "import", "--output", file, source]:
                Path(file).write_text(str(self._unpack(source.replace("#", "/").replace(":sha256", "@sha256"))))
            case (
                ["docker" | "podman", "run", *rest]
                | ["apptainer", "exec", *rest]
                | ["enroot", "start", *rest]
                | ["srun", *rest]
            ):
                return self._start(words[0], rest, out, err)
            case _:
                raise ValueError(f"unknown command: {words}")
        return 0

    def _unpack(self, source):
        folder = self.folder / hashlib.sha256(source.encode()).hexdigest()
        if folder.exists():
            return folder
        folder.mkdir()
        copy = ["skopeo", "copy", "--quiet", "--src-tls-verify=false", "--dest-oci-accept-uncompressed-layers"]
        subprocess.run([*copy, source, f"oci:{folder}/oci:it"], check=True)
        subprocess.run(["umoci", "unpack", "--rootless", "--image", f"{folder}/oci:it", folder / "bundle"], check=True)
        return folder

    def _start(self, program, words, out, err):
        if self.fault:
            raise ValueError(self.fault)
        options, rest = _split_options(program, words)
        if program == "srun":
            (image,), command = options["container-image"], rest
            mounts = options["container-mounts"][0].split(",")
        else:
            image, command = rest[0], [*options.get("entrypoint", []), *options.get("rc", []), *rest[1:]]
            mounts = [*options.get("volume", []), *options.get("bind", []), *options.get("mount", [])]
        name = image.removeprefix("docker://")
        if image not in self._store and name.startswith("127.0.0.1:") and options.get("pull") != ["never"]:
            self._store[image] = self._unpack(f"docker://{name}")
        bundle = (self._store.get(image) or Path(Path(image).read_text())) / "bundle"

        bwrap = [shutil.which("bwrap"), "--unshare-pid", "--die-with-parent", "--bind", bundle / "rootfs", "/"]
        bwrap += ["--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp"]
        for mount in mounts:
            source, target, *_ = mount.split(":")
            bwrap += ["--ro-bind" if mount.endswith("ro") else "--bind", source, target]
        variables = dict(
            entry.split("=", 1) for entry in json.loads((bundle / "config.json").read_text())["process"]["env"]
        )
        container = subprocess.Popen(
            [*bwrap, *command], env=variables, stdin=subprocess.DEVNULL, stdout=out, stderr=err
        )
        self._containers.append(container)
        return container.wait()


def _split_options(program, words):
    """Return the values of each option, and the words after them."""
    options, words = {}, list(words)
    while words[0].startswith("--"):
        name, equals, value = words.pop(0).removeprefix("--").partition("=")
        if not name:
            break
        if name not in _OPTIONS[program].split():
            raise ValueError(f"unknown option --{name}")
        if program == "enroot" and name != "rw" and not equals:
            value = words.pop(0)
        options.setdefault(name, []).append(value)
    return options, words
