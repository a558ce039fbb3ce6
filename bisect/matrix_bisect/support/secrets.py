"""Keeps credentials out of everything that is stored or shown."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

MASK = "****"
_USERINFO = re.compile(r"(?<=://)([^/\s\"'<>]+)@")
_QUERY = re.compile(r"(?i)([?&][\w-]*(?:token|key|signature|sig|password|secret|credential)=)([^&\s\"'#]+)")
_SECRET_NAME = re.compile(r"(?i)(^|_)(TOKEN|PASSWORD|PASSWD|SECRET|(API|ACCESS|PRIVATE)_?KEY)(_KEY)?$")
_SHORTEST = 6  # masking a shorter word wherever it occurs would garble ordinary text

_known: set[str] = set()


def learn(text: str) -> None:
    """Remember the credentials in any URL of `text`, so that they are masked even out of context."""
    found = [value for _, value in _QUERY.findall(text)]
    for userinfo in _USERINFO.findall(text):
        user, _, password = userinfo.partition(":")
        found.append(password or (user if len(user) >= 16 else ""))
    _known.update(form for word in found for form in (word, unquote(word)) if len(form) >= _SHORTEST)


def learn_variables(variables: Mapping[str, str] = os.environ) -> None:
    for name, value in variables.items():
        learn(value)
        if _SECRET_NAME.search(name) and len(value) >= 8:
            _known.add(value)


def known() -> list[str]:
    return sorted(_known.copy(), key=len, reverse=True)


def redact(text: str) -> str:
    if "://" in text:
        text = _USERINFO.sub(lambda found: found[0] if found[1] == "git" else f"{MASK}@", text)
        text = _QUERY.sub(rf"\1{MASK}", text)
    for secret in known() if _known else ():
        text = text.replace(secret, MASK)
    return text


def redact_data(data: Any) -> Any:
    """`redact`, over every string in plain data."""
    if isinstance(data, str):
        return redact(data)
    if isinstance(data, dict):
        return {key: redact_data(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return data if len(data) > 100 and _is_clean(data) else [redact_data(value) for value in data]
    return data


def _is_clean(data: object) -> bool:
    """One quick look at a long list, which seldom holds anything to mask."""
    text = json.dumps(data)
    return "://" not in text and not any(json.dumps(secret)[1:-1] in text for secret in known())


def without_credentials(url: str) -> str:
    return _USERINFO.sub(lambda found: found[0] if found[1] == "git" else "", url)
