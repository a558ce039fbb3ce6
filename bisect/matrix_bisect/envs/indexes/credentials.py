"""Finds the password of an index where the installers would: in .netrc, in uv's store, or in the keyring."""

from __future__ import annotations

import base64
import json
import subprocess
from urllib.parse import quote, urlsplit

from uv import find_uv_bin

from matrix_bisect.support import secrets

from .settings import InstallerSettings, Location


def basic(user: str, password: str) -> str:
    """Return the value of an Authorization header."""
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def stored_authorization(place: Location, settings: InstallerSettings) -> str | None:
    """Return an Authorization header for this index, if one is stored. This starts processes, so it is slow."""
    from requests.utils import get_netrc_auth

    user = place.credentials[0] if place.credentials else ""
    url = secrets.without_credentials(place.url)
    if (in_netrc := get_netrc_auth(url)) and user in ("", in_netrc[0]):
        return basic(*in_netrc)
    found = _from_uv(url, user)
    if found is None and settings.keyring:
        found = _from_keyring(url, user)
    return found


def _from_uv(url: str, user: str) -> str | None:
    """Ask for what `uv auth login` has stored."""
    if user:
        url = url.replace("://", f"://{quote(user, safe='')}@", 1)
    answer = _output(
        [find_uv_bin(), "auth", "helper", "--no-config", "--protocol=bazel", "get"], json.dumps({"uri": url})
    )
    headers = json.loads(answer).get("headers", {}) if answer else {}
    return next(iter(headers.get("Authorization", [])), None)


def _from_keyring(url: str, user: str) -> str | None:
    parts = urlsplit(url)
    for service in (url, parts.netloc, f"{parts.scheme}://{parts.netloc}"):
        if user:
            lines = [user, *_output(["keyring", "get", service, user]).splitlines()]
        else:
            lines = _output(["keyring", "get", service, "--mode", "creds"]).splitlines()
        if len(lines) > 1:
            secrets.learn_variables({"PASSWORD": lines[1]})
            return basic(lines[0], lines[1])
    return None


def _output(command: list[str], text: str = "") -> str:
    """Return what a command prints, or nothing if it is missing or has no answer."""
    try:
        return subprocess.run(command, input=text, capture_output=True, text=True, timeout=60, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return ""
