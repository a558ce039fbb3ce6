"""Finds the password of an index where the installers would: in .netrc, in uv's store, or in the keyring."""

from __future__ import annotations

import base64
import json
import subprocess
from urllib.parse import quote, urlsplit

from uv import find_uv_bin

from matrix_bisect.support import secrets

from .locations import Credentials, Location
from .settings import InstallerSettings

_LONGEST_WAIT = 60  # seconds, for a store that may be waiting to be unlocked


def basic_authorization(credentials: Credentials) -> str:
    """Return the value of an Authorization header."""
    pair = f"{credentials.user}:{credentials.password}"
    return "Basic " + base64.b64encode(pair.encode()).decode()


def stored_authorization(place: Location, settings: InstallerSettings) -> str | None:
    """Return an Authorization header for this index, if one is stored. This starts processes, so it is slow."""
    user = place.credentials.user if place.credentials else ""
    url = secrets.without_credentials(place.url)
    authorization = _from_netrc(url, user) or _from_uv(url, user)
    if authorization is None and settings.keyring:
        return _from_keyring(url, user)
    return authorization


def _from_netrc(url: str, user: str) -> str | None:
    from requests.utils import get_netrc_auth

    entry = get_netrc_auth(url)
    if not entry:
        return None
    credentials = Credentials(*entry)
    if user and user != credentials.user:
        return None
    return basic_authorization(credentials)


def _from_uv(url: str, user: str) -> str | None:
    """Ask for what `uv auth login` has stored."""
    if user:
        url = url.replace("://", f"://{quote(user, safe='')}@", 1)
    command = [find_uv_bin(), "auth", "helper", "--no-config", "--protocol=bazel", "get"]
    answer = _output(command, stdin=json.dumps({"uri": url}))
    if not answer:
        return None
    values = json.loads(answer).get("headers", {}).get("Authorization")
    return values[0] if values else None


def _from_keyring(url: str, user: str) -> str | None:
    """Ask the keyring under each name that an index may be stored as, the most exact one first."""
    parts = urlsplit(url)
    for service in (url, parts.netloc, f"{parts.scheme}://{parts.netloc}"):
        credentials = _ask_keyring(service, user)
        if credentials:
            secrets.learn_variables({"PASSWORD": credentials.password})
            return basic_authorization(credentials)
    return None


def _ask_keyring(service: str, user: str) -> Credentials | None:
    if user:
        lines = [user, *_output(["keyring", "get", service, user]).splitlines()]
    else:
        lines = _output(["keyring", "get", service, "--mode", "creds"]).splitlines()
    if len(lines) < 2:
        return None
    return Credentials(user=lines[0], password=lines[1])


def _output(command: list[str], stdin: str = "") -> str:
    """Return what a command prints, or nothing if it is missing or has no answer."""
    try:
        ended = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=_LONGEST_WAIT, check=True)
    except (OSError, subprocess.SubprocessError):
        return ""
    return ended.stdout
