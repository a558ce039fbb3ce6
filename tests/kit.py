"""Real parts for tests: wheels, an index server, git repositories, and the command itself."""

import base64
import contextlib
import hashlib
import html
import io
import itertools
import json
import marshal
import os
import re
import subprocess
import sys
import tarfile
import textwrap
import threading
import time
import zipfile
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import metadata
from importlib.util import MAGIC_NUMBER, cache_from_source, source_hash
from pathlib import Path

import psutil
from packaging.utils import canonicalize_name

from warm import WarmProcess

DATA = Path(__file__).parent / "data"
TOP = Path(__file__).parent.parent
# The parts of an installed package that its new wheel does without: what the installer wrote, and most of Pygments.
_NOT_REPACKED = re.compile(
    r"\.dist-info/|\.pyc$|\.so$|^\.\."
    r"|^pygments/(lexers|styles|formatters)/(?!__init__|_mapping|python|diff|terminal)"
)
# The garbage collector takes a third of a small run of pytest, in visits to pytest's own modules. These lines are added
# to the ends of two of them, so that it leaves those alone.
_QUICKER_PYTEST = {
    "_pytest/__init__.py": b"\nimport atexit, gc\ngc.set_threshold(100_000)\natexit.register(gc.freeze)\n",
    "pytest/__init__.py": b"\nimport gc\ngc.freeze()\n",
}


def write(folder, files):
    """Write texts into a folder by their names, without their indentation. A text of None removes its file."""
    for name, text in files.items():
        path = Path(folder, name)
        if text is None:
            path.unlink()
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(textwrap.dedent(text))
    return Path(folder)


def make_wheel(folder, name, version, code="", *, requires=(), files=None, metadata="", tag="py3-none-any"):
    """Write a wheel and return its path. It holds `files`, or else one package with `VERSION` and this code."""
    module = name.replace("-", "_")
    if files is None:
        files = {f"{module}/__init__.py": f"VERSION = {version!r}\n{textwrap.dedent(code)}"}
    info = f"{module}-{version}.dist-info"
    content = {
        **files,
        f"{info}/METADATA": _core_metadata(name, version, requires) + metadata,
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    Path(folder).mkdir(parents=True, exist_ok=True)
    wheel = Path(folder, f"{module}-{version}-{tag}.whl")
    with zipfile.ZipFile(wheel, "w") as archive:
        record = ""
        for path, data in content.items():
            if isinstance(data, str):
                data = data.encode()
            archive.writestr(path, data)
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
            record += f"{path},sha256={digest},{len(data)}\n"
        archive.writestr(f"{info}/RECORD", f"{record}{info}/RECORD,,\n")
    return wheel


def _core_metadata(name, version, requires):
    extras = sorted(set(re.findall(r"extra == ['\"](\w+)", " ".join(requires))))
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    lines += [f"Requires-Dist: {requirement}" for requirement in requires]
    lines += [f"Provides-Extra: {extra}" for extra in extras]
    return "\n".join(lines) + "\n"


def make_sdist(folder, name, version, *, build_requires=(), build=""):
    """Write a source distribution. Its backend first runs the code in `build`, which may set the module's `SOURCE`."""
    backend = f"""SOURCE = ""\n{textwrap.dedent(build)}
import pathlib
pathlib.Path("src").mkdir(exist_ok=True)
pathlib.Path("src/{name}.py").write_text(SOURCE)
{BACKEND}"""
    project = textwrap.dedent(project_files(name, version)["pyproject.toml"])
    project = project.replace("requires = []", f"requires = {json.dumps(list(build_requires))}")
    # Like most older packages, it only tells its dependencies when it is built.
    project = project.replace("[project]", "[tool.backend]")
    Path(folder).mkdir(parents=True, exist_ok=True)
    sdist = Path(folder, f"{name}-{version}.tar.gz")
    with tarfile.open(sdist, "w:gz") as archive:
        for path, text in {"backend.py": backend, "pyproject.toml": project}.items():
            member = tarfile.TarInfo(f"{name}-{version}/{path}")
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    return sdist


def repack(folder, *names):
    """Write wheels of packages that are installed here, so that tests need no public index."""
    for name in names:
        try:
            installed = metadata.distribution(name)
        except metadata.PackageNotFoundError:
            continue  # a backport that this Python does without
        name = canonicalize_name(installed.name)
        files = _files_of(installed)
        if entry_points := installed.read_text("entry_points.txt"):
            files[f"{name.replace('-', '_')}-{installed.version}.dist-info/entry_points.txt"] = entry_points
        requires = [line for line in installed.requires or () if "extra" not in line]
        make_wheel(folder, name, installed.version, requires=requires, files=files)


def _files_of(installed):
    """Return a package's files with their bytecode, which is then compiled once and not in every test."""
    files = {}
    for file in installed.files:
        path = str(file)
        if _NOT_REPACKED.search(path):
            continue
        files[path] = file.read_binary() + _QUICKER_PYTEST.get(path, b"")
        if path.endswith(".py"):
            files[cache_from_source(path)] = _bytecode(files[path], path)
    return files


def _bytecode(source, path):
    """Return a bytecode file that Python takes without a look at the source's time stamp (PEP 552)."""
    unchecked_hash = (1).to_bytes(4, "little")
    code = compile(source, path, "exec", dont_inherit=True)
    return MAGIC_NUMBER + unchecked_hash + source_hash(source) + marshal.dumps(code)


@dataclass
class Reply:
    """What an index answers in place of a page or a file. With `missing`, it hangs up that many bytes early."""

    status: int = 200
    body: bytes = b""
    retry_after: str | None = None
    missing: int = 0
    content_type: str = "text/html"


def _refusal(status):
    return Reply(status, content_type="text/plain")


class _IndexHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        reply = self.server.index._answer(self.path, self.headers)
        with contextlib.suppress(OSError):  # the client may have given up
            self.send_response(reply.status)
            self.send_header("Content-Type", reply.content_type)
            self.send_header("Content-Length", str(len(reply.body)))
            if reply.retry_after:
                self.send_header("Retry-After", reply.retry_after)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(reply.body[: len(reply.body) - reply.missing])

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


class Index:
    """A PEP 503 and PEP 691 index on loopback, which can be made to misbehave."""

    def __init__(self, folder, *, password=None, as_json=True, tls=None):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.password = password  # of the user "ci"
        self.as_json = as_json
        self.uploaded = {}  # a time, by file name
        self.yanked = set()  # file names
        self.requests = []  # the paths that were asked for
        self.fault = lambda path: None  # a test sets this to return a status, "stall", or a Reply
        self.closing = threading.Event()

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), _IndexHandler)
        self.server.index = self
        scheme = "http"
        if tls:
            scheme = "https"
            self.server.socket = tls.wrap_socket(self.server.socket, server_side=True)
        self.url = f"{scheme}://127.0.0.1:{self.server.server_port}/simple"
        threading.Thread(target=self.server.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()

    def add(self, name, version, code="", *, date=None, yanked=False, **more):
        """Publish a wheel, and return its path. `more` goes to `make_wheel`."""
        wheel = make_wheel(self.folder, name, version, code, **more)
        if date:
            self.uploaded[wheel.name] = f"{date}T10:00:00Z"
        if yanked:
            self.yanked.add(wheel.name)
        return wheel

    def link(self, folder):
        """Publish every wheel in a folder."""
        for wheel in Path(folder).iterdir():
            (self.folder / wheel.name).symlink_to(wheel)

    def _answer(self, path, headers):
        """Return the reply to a request."""
        self.requests.append(path)
        fault = self.fault(path)
        if isinstance(fault, Reply):
            return fault
        if fault == "stall":
            self.closing.wait(30)
            return _refusal(401)
        if fault:
            return _refusal(fault)
        if not self._admits(headers):
            return _refusal(401)

        section, _, name = path.strip("/").replace("%2B", "+").partition("/")
        if section == "simple":
            return self._page(name, as_json=self.as_json and "json" in headers.get("Accept", ""))
        if section == "files" and (self.folder / name).exists():
            return Reply(body=(self.folder / name).read_bytes(), content_type="application/octet-stream")
        return _refusal(404)

    def _admits(self, headers):
        expected = "Basic " + base64.b64encode(f"ci:{self.password}".encode()).decode()
        return not self.password or headers.get("Authorization") == expected

    def _page(self, name, *, as_json):
        files = sorted(self.folder.glob(f"{name.replace('-', '_')}-[0-9]*"))
        if not files:
            return _refusal(404)
        entries = [self._entry(file) for file in files]
        if as_json:
            page = {"meta": {"api-version": "1.0"}, "name": name, "files": entries}
            return Reply(body=json.dumps(page).encode(), content_type="application/vnd.pypi.simple.v1+json")
        links = []
        for entry in entries:
            yanked = " data-yanked" if entry["yanked"] else ""
            links.append(f'<a href="{entry["url"]}"{yanked}>{html.escape(entry["filename"])}</a>')
        return Reply(body="\n".join(links).encode())

    def _entry(self, file):
        entry = {
            "filename": file.name,
            "url": f"/files/{file.name.replace('+', '%2B')}",
            "hashes": {"sha256": hashlib.sha256(file.read_bytes()).hexdigest()},
            "yanked": file.name in self.yanked,
        }
        if file.name in self.uploaded:
            entry["upload-time"] = self.uploaded[file.name]
        return entry

    def close(self):
        self.closing.set()
        self.server.shutdown()
        self.server.server_close()


# A build backend that needs nothing from an index. It packs the folder named like the project.
BACKEND = """
import pathlib, re, zipfile

def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    text = pathlib.Path("pyproject.toml").read_text()
    name, version = (re.search(key + ' = "(.*)"', text)[1] for key in ("name", "version"))
    needs = re.findall(r'"(.*?)"', re.search(r"dependencies = (.*)", text)[1])
    stem = f"{name}-{version}"
    with zipfile.ZipFile(f"{wheel_directory}/{stem}-py3-none-any.whl", "w") as wheel:
        for file in pathlib.Path("src").rglob("*.py"):
            compile(file.read_text(), str(file), "exec")
            wheel.writestr(str(file.relative_to("src")), file.read_text())
        lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        wheel.writestr(f"{stem}.dist-info/METADATA", "\\n".join(lines + [f"Requires-Dist: {n}" for n in needs]))
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr(f"{stem}.dist-info/RECORD", "")
    return f"{stem}-py3-none-any.whl"
"""


def project_files(name, version="0", needs=(), folder=""):
    """Return the files that make a folder a project, which `BACKEND` builds."""
    return {
        f"{folder}backend.py": BACKEND,
        f"{folder}pyproject.toml": f"""
            [build-system]
            requires = []
            build-backend = "backend"
            backend-path = ["."]
            [project]
            name = "{name}"
            version = "{version}"
            dependencies = {json.dumps(list(needs))}
        """,
    }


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
        self.git("commit", "-q", "--allow-empty", "-m", message or f"change {self.count}", **when)
        return self.git("rev-parse", "HEAD")

    def commits(self, number):
        """Make commits that change nothing of importance, and return their hashes."""
        return [self.commit() for _ in range(number)]

    def merge(self, branch):
        """Merge a branch into the current one, and return the hash of the merge commit."""
        self.git("merge", "-q", "--no-ff", "-m", f"merge {branch}", branch)
        return self.git("rev-parse", "HEAD")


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
    not_a_users = ("GITHUB_", "CI_", "PYTEST_", "PYTHONDONT")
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

    def start(self, *arguments, cwd=None, env=None, **more):
        """Start the command in a new interpreter, and return its process. `more` goes to Popen."""
        command = [sys.executable, "-m", "matrix_bisect", *map(str, arguments)]
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **more}
        return subprocess.Popen(command, cwd=cwd or self.cwd, env=self.env | (env or {}), text=True, **options)

    def fork(self, *arguments, cwd=None, env=None, **more):
        """Start the command in the cheapest way. Its process has pipes, `pid`, `kill`, `wait` and `communicate`."""
        if self.may_fork and not more:
            warm = next(self._warm_processes)
            if process := warm.fork(list(map(str, arguments)), cwd or self.cwd, self.env | (env or {})):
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
