"""Reads --serve and --ready."""

from __future__ import annotations

import re

from matrix_bisect.model.probe import Server
from matrix_bisect.support.errors import UsageError

from .command_lines import parse_command
from .options import Options

_LOOPBACK_URL = re.compile(r"http://(127\.0\.0\.1|localhost|\[::1\]|0\.0\.0\.0):(?P<port>\{port\}|[1-9]\d{0,4})(/\S*)?")
_HIGHEST_PORT = 65535


def server_of(options: Options) -> Server | None:
    """Return the server that the options ask for, if any."""
    if options.serve is None:
        if options.ready:
            raise UsageError("--ready needs --serve, with the command that starts the server")
        return None
    return Server(parse_command(options.serve), _ready_url(options.ready or ""))


def _ready_url(text: str) -> str:
    """Return the URL to wait for. A bare path is on the server's port."""
    if not text:
        return ""
    url = re.sub(r"\$BISECT_PORT\b|\$\{BISECT_PORT\}", "{port}", text)
    if url.startswith("/"):
        url = f"http://127.0.0.1:{{port}}{url}"
    found = _LOOPBACK_URL.fullmatch(url)
    if not found or (found["port"].isdigit() and int(found["port"]) > _HIGHEST_PORT):
        raise UsageError(f"--ready {text}: give a URL on this machine, such as http://127.0.0.1:{{port}}/health")
    return url
