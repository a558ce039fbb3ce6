"""Real parts for tests: wheels, an index server, git repositories, and the command itself."""

import base64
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

from warm import WarmProcess

DATA = Path(__file__).parent / "data"
TOP = Path(__file__).parent.parent
_UNUSED = re.compile(r"pygments/(lexers/(?!__init__|_mapping|python|diff)|styles/(?!__init__|_mapping))")


def write(folder, files):
    for name, text in files.items():
        path = Path(folder, name)
        if text is None:
            path.unlink()
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(textwrap.dedent(text))
    return Path(folder)


def make_wheel(folder, name, version, code="", *, requires=(), files=None, metadata="", tag="py3-none-any"):
    stem = f"{name.replace('-', '_')}-{version}"
    module = {f"{name.replace('-', '_')}/__init__.py": f"VERSION = {version!r}\n{textwrap.dedent(code)}"}
    extras = sorted(set(re.findall(r"extra == ['\"](\w+)", " ".join(requires))))
    headers = [f"Requires-Dist: {line}" for line in requires] + [f"Provides-Extra: {e}" for e in extras]
    content = {
        **(module if files is None else files),
        f"{stem}.dist-info/METADATA": "\n".join(
            ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}", *headers, metadata]
        ),
        f"{stem}.dist-info/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    content = {path: data.encode() if isinstance(data, str) else data for path, data in content.items()}
    record = "".join(
        f"{path},sha256={base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip('=')},{len(data)}\n"
        for path, data in content.items()
    )
    Path(folder).mkdir(parents=True, exist_ok=True)
    wheel = Path(folder, f"{stem}-{tag}.whl")
    with zipfile.ZipFile(wheel, "w") as archive:
        for path, data in {**content, f"{stem}.dist-info/RECORD": f"{record}{stem}.dist-info/RECORD,,\n"}.items():
            archive.writestr(path, data)
    return wheel


def make_sdist(folder, name, version, *, build_requires=(), build=""):
    """A source distribution whose backend first runs the code in `build`, which may set the package's `SOURCE`."""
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
    """Wheels of packages that are installed here, so that tests need no public index."""
    for name in names:
        try:
            found = metadata.distribution(name)
        except metadata.PackageNotFoundError:
            continue  # a backport that this Python does without
        own = [f for f in found.files if not re.search(r"\.dist-info/|\.pyc$|\.so$|^\.\.", str(f))]
        files = {str(file): file.read_binary() for file in own if not _UNUSED.match(str(file))}
        for path in [path for path in files if path.endswith(".py")]:  # compiled once, and not in every test
            code = marshal.dumps(compile(files[path], path, "exec", dont_inherit=True))
            files[cache_from_source(path)] = MAGIC_NUMBER + (1).to_bytes(4, "little") + source_hash(files[path]) + code
        name = re.sub(r"[-_.]+", "-", found.name.lower())
        if points := found.read_text("entry_points.txt"):
            files[f"{name.replace('-', '_')}-{found.version}.dist-info/entry_points.txt"] = points
        requires = [line for line in found.requires or () if "extra" not in line]
        make_wheel(folder, name, found.version, requires=requires, files=files)


@dataclass
class Reply:
    """What an index answers in place of a page or a file. With `missing`, it hangs up that many bytes early."""

    status: int = 200
    body: bytes = b""
    retry_after: str | None = None
    missing: int = 0


class Index:
    """A PEP 503 and PEP 691 index on loopback, which can be made to misbehave."""

    def __init__(self, folder, *, password=None, as_json=True, tls=None):
        self.folder, self.password, self.as_json = Path(folder), password, as_json
        self.folder.mkdir(parents=True, exist_ok=True)
        self.uploaded, self.yanked, self.requests = {}, set(), []
        self.fault = lambda path: None  # a status, "stall", or a Reply
        self.closing = threading.Event()
        index = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                status, kind, body = index._answer(self.path, self.headers)
                reply = body if isinstance(body, Reply) else Reply(status, body)
                try:
                    self.send_response(status)
                    self.send_header("Content-Type", kind)
                    self.send_header("Content-Length", str(len(reply.body)))
                    if reply.retry_after:
                        self.send_header("Retry-After", reply.retry_after)
                    self.end_headers()
                    if self.command == "GET":
                        self.wfile.write(reply.body[: len(reply.body) - reply.missing])
                except OSError:
                    pass

            do_HEAD = do_GET

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            self.server.socket = tls.wrap_socket(self.server.socket, server_side=True)
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self.server.server_port}/simple"

    def add(self, name, version, code="", *, date=None, yanked=False, **more):
        wheel = make_wheel(self.folder, name, version, code, **more)
        if date:
            self.uploaded[wheel.name] = f"{date}T10:00:00Z"
        if yanked:
            self.yanked.add(wheel.name)
        return wheel

    def link(self, folder):
        for wheel in Path(folder).iterdir():
            (self.folder / wheel.name).symlink_to(wheel)

    def _answer(self, path, headers):
        self.requests.append(path)
        if (fault := self.fault(path)) == "stall":
            self.closing.wait(30)
        if isinstance(fault, Reply):
            return fault.status, "text/html", fault
        expected = "Basic " + base64.b64encode(f"ci:{self.password}".encode()).decode()
        if fault or (self.password and headers.get("Authorization") != expected):
            return fault if isinstance(fault, int) else 401, "text/plain", b""
        kind, _, name = path.strip("/").replace("%2B", "+").partition("/")
        if kind == "files" and (self.folder / name).exists():
            return 200, "application/octet-stream", (self.folder / name).read_bytes()
        files = sorted(self.folder.glob(f"{name.replace('-', '_')}-[0-9]*")) if kind == "simple" else []
        entries = [
            {
                "filename": file.name,
                "url": f"/files/{file.name.replace('+', '%2B')}",
                "hashes": {"sha256": hashlib.sha256(file.read_bytes()).hexdigest()},
                "yanked": file.name in self.yanked,
                **({"upload-time": self.uploaded[file.name]} if file.name in self.uploaded else {}),
            }
            for file in files
        ]
        if not entries:
            return 404, "text/plain", b""
        if self.as_json and "json" in headers.get("Accept", ""):
            page = {"meta": {"api-version": "1.0"}, "name": name, "files": entries}
            return 200, "application/vnd.pypi.simple.v1+json", json.dumps(page).encode()
        links = (
            f'<a href="{e["url"]}"{" data-yanked" * e["yanked"]}>{html.escape(e["filename"])}</a>' for e in entries
        )
        return 200, "text/html", "\n".join(links).encode()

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


class Repo:
    def __init__(self, path):
        self.path = Path(path)
        self.path.mkdir(parents=True, exist_ok=True)
        self.git("init", "-q", "-b", "main")
        self.count = 0

    def git(self, *arguments, **env):
        who = {
            f"GIT_{role}_{key}": v
            for role in ("AUTHOR", "COMMITTER")
            for key, v in (("NAME", "ci"), ("EMAIL", "ci@example.org"))
        }
        command = ["git", "-C", self.path, "-c", "protocol.file.allow=always", *arguments]
        env = {**os.environ, **who, **env}
        return subprocess.run(command, env=env, check=True, capture_output=True, text=True).stdout.strip()

    def commit(self, files=None, message=None, date=None):
        self.count += 1
        write(self.path, {f"notes/{self.count}": ""} if files is None else files)
        self.git("add", "--", *(files or [f"notes/{self.count}"]))
        when = {"GIT_COMMITTER_DATE": f"{date}T10:00:00Z"} if date else {}
        self.git("commit", "-q", "--allow-empty", "-m", message or f"change {self.count}", **when)
        return self.git("rev-parse", "HEAD")

    def commits(self, number):
        return [self.commit() for _ in range(number)]

    def merge(self, branch):
        self.git("merge", "-q", "--no-ff", "-m", f"merge {branch}", branch)
        return self.git("rev-parse", "HEAD")


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out.startswith("{"), self.err
        return json.loads(self.out)

    def culprits(self):
        return [(c["kind"], c["name"], c["value"]) for c in self.json["culprits"]]

    def by_id(self, key="cells", field="status"):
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
        return self.text(name, "--json", "-", *arguments, **more)

    def sh(self, line, cwd=None):
        done = subprocess.run(line, shell=True, cwd=cwd or self.cwd, env=self.env, capture_output=True, text=True)
        print(done.stderr, done.stdout[:3000])
        return Ran(done.returncode, done.stdout, done.stderr)


def alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)
