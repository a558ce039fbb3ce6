"""Real container images, in an OCI folder or in a registry on loopback."""

import contextlib
import importlib.util
import re
import shutil
import socket
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from importlib import metadata
from pathlib import Path

from uv import find_uv_bin

from .command import wait_for
from .files import write
from .pytest_wheels import OF_PYTEST

PREFIX = "opt/python"
_IS_DEBIANS = "deb_system" in sysconfig.get_scheme_names()
SITE = f"{PREFIX}/lib/python{sysconfig.get_python_version()}/{'dist' if _IS_DEBIANS else 'site'}-packages"
_NOT_NEEDED = (
    *(
        "site-packages",
        "test",
        "tests",
        "_test*",
        "idlelib",
        "*tkinter*",
        "turtle*",
        "lib2to3",
        "ensurepip",
        "distutils",
    ),
    *(
        "pydoc_data",
        "*curses*",
        "*sqlite3*",
        "_ssl.*",
        "_hashlib.*",
        "_codecs_*",
        "_dbm*",
        "_gdbm*",
        "nis.*",
        "readline.*",
    ),
)


def _run(*command):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout


class Images:
    """An OCI folder. Its tag `shell` has BusyBox alone, and `python` adds a copy of the Python that runs the tests."""

    def __init__(self, folder):
        self.folder = Path(folder)
        _run("umoci", "init", "--layout", self.folder)
        _run("umoci", "new", "--image", f"{self.folder}:shell")
        with self._layer("shell", "shell") as root:
            _add_busybox(root)
        with self._layer("shell", "python") as root:
            _add_python(root)
        self._configure("python", {"PATH": f"/{PREFIX}/bin:/bin", "LD_LIBRARY_PATH": f"/{PREFIX}/lib"})

    def reference(self, tag):
        return f"oci:{self.folder}:{tag}"

    def digest(self, tag):
        return _run("skopeo", "inspect", "--format={{.Digest}}", self.reference(tag)).strip()

    def add(self, tag, *, base="shell", files=None, wheels=(), env=None, system=None, pytest=False):
        """Tag an image that has this much more than `base`, and return its reference."""
        with self._layer(base, tag) as root:
            write(root, {"etc/tag": tag, **(files or {})})
            if system:
                write(root, {"lib/apk/db/installed": "".join(f"P:{n}\nV:{v}\n\n" for n, v in system.items())})
            for package in OF_PYTEST if pytest else ():
                _add_installed(root, package)
            if wheels:
                options = ["--quiet", "--no-config", "--no-cache", "--no-index", "--no-deps"]
                _run(find_uv_bin(), "pip", "install", *options, "-p", sys.executable, "--target", root / SITE, *wheels)
        if env:
            self._configure(tag, env)
        return self.reference(tag)

    @contextlib.contextmanager
    def _layer(self, base, tag):
        with tempfile.TemporaryDirectory() as scratch:
            root = Path(scratch, "root")
            root.mkdir()
            yield root
            _run("tar", "-C", root, "--owner=0", "--group=0", "-cf", f"{scratch}/layer.tar", ".")
            _run("umoci", "raw", "add-layer", "--image", f"{self.folder}:{base}", "--tag", tag, f"{scratch}/layer.tar")

    def _configure(self, tag, env):
        _run("umoci", "config", "--image", f"{self.folder}:{tag}", *(f"--config.env={n}={v}" for n, v in env.items()))


def _add_busybox(root):
    busybox = Path(shutil.which("busybox"))
    (root / "bin").mkdir()
    shutil.copy(busybox, root / "bin")
    _add_libraries(root, [busybox])
    for program in set(_run(busybox, "--list").split()) - {"busybox"}:
        (root / "bin" / program).symlink_to("busybox")


def _add_python(root):
    """Copy the Python that runs the tests. Each test unpacks it, so it is made small, and of few files."""
    standard, inside = Path(sysconfig.get_path("stdlib")), (root / SITE).parent
    (root / SITE).mkdir(parents=True)
    shutil.copy(standard / "os.py", inside)  # by which Python finds its prefix
    with zipfile.ZipFile(inside.with_name(f"{inside.name.replace('.', '')}.zip"), "w") as archive:
        for source in _modules_in(standard):
            compiled = Path(importlib.util.cache_from_source(source))
            name = source.relative_to(standard)
            archive.write(*((compiled, name.with_suffix(".pyc")) if compiled.exists() else (source, name)))
    shutil.copytree(standard / "lib-dynload", inside / "lib-dynload", ignore=shutil.ignore_patterns(*_NOT_NEEDED))
    (root / PREFIX / "bin").mkdir()
    python = Path(sys.executable).resolve()
    shutil.copy(python, root / PREFIX / "bin/python")
    _add_libraries(root, [python, find_uv_bin(), *inside.glob("lib-dynload/*.so")])
    _run("strip", "--strip-debug", *(root / PREFIX).glob("lib/**/*.so*"))


def _modules_in(folder):
    for path in folder.iterdir():
        if any(map(path.match, _NOT_NEEDED)):
            continue
        if path.suffix == ".py":
            yield path
        elif path.is_dir():
            yield from _modules_in(path)


def _add_installed(root, package):
    (root / SITE).mkdir(parents=True, exist_ok=True)
    for installed in metadata.distributions(name=package):
        for top in {file.parts[0] for file in installed.files} - {"..", "__pycache__"}:
            source = Path(installed.locate_file(top))
            if source.is_dir():
                shutil.copytree(source, root / SITE / top, dirs_exist_ok=True)
            else:
                shutil.copy2(source, root / SITE)


def _add_libraries(root, programs):
    """Copy what the programs load, under the same paths. A library of Python's own goes beside it."""
    listing = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    for library in set(map(Path, re.findall(r"(/\S+) \(0x", listing))):
        is_pythons = not re.match(r"(/usr)?/lib", str(library))
        target = root / PREFIX / "lib" / library.name if is_pythons else root / library.relative_to("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(library, target)


class Registry:
    """The reference registry, on loopback. `env` lets skopeo talk to it without TLS."""

    def __init__(self, folder):
        self.folder = Path(folder)
        with socket.socket() as unused:
            unused.bind(("127.0.0.1", 0))
            self.port = unused.getsockname()[1]
        self.host = f"127.0.0.1:{self.port}"
        settings = (
            f"version: 0.1\nstorage: {{filesystem: {{rootdirectory: {folder}}}}}\nhttp: {{addr: '{self.host}'}}\n"
        )
        trust = f'[[registry]]\nlocation = "{self.host}"\ninsecure = true\n'
        write(self.folder, {"config.yml": settings, "home/.config/containers/registries.conf": trust})
        self.env = {"HOME": str(self.folder / "home")}
        self._process = subprocess.Popen(
            ["docker-registry", "serve", self.folder / "config.yml"],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        wait_for(self._is_listening)

    def _is_listening(self):
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", self.port)) == 0

    def push(self, source, name):
        """Copy an image into it as `name`, which is `REPOSITORY:TAG`. Return its reference."""
        _run("skopeo", "copy", "--quiet", "--dest-tls-verify=false", source, f"docker://{self.host}/{name}")
        return f"{self.host}/{name}"

    def prune(self, name):
        """Remove an image's manifest and leave its tag, as a registry's clean-up can."""
        repository, _, tag = name.partition(":")
        store = self.folder / "docker/registry/v2"
        digest = (store / f"repositories/{repository}/_manifests/tags/{tag}/current/link").read_text()[len("sha256:") :]
        shutil.rmtree(store / f"repositories/{repository}/_manifests/revisions/sha256/{digest}")

    def close(self):
        self._process.terminate()
        self._process.wait()
