"""A package index on loopback."""

import base64
import contextlib
import hashlib
import html
import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from .packages import make_wheel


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
