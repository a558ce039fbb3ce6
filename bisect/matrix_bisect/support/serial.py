"""Turns dataclasses into plain data and back, and gives them digests."""

from __future__ import annotations

import hashlib
import json
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")


def _plain_string(value: object) -> str:
    """Store a kind of string, such as a test's id, as plain text."""
    if not isinstance(value, str):
        raise TypeError(f"{type(value).__name__} cannot be stored")
    return str(value)


def _typed_string(kind: type, text: object) -> object:
    """Make plain text a kind of string again."""
    if not isinstance(text, str):
        raise TypeError(f"expected text, and got {type(text).__name__}")
    return kind(text)


def to_data(value: object) -> Any:
    """Return a value as dictionaries, lists, strings and numbers."""
    return msgspec.to_builtins(value, enc_hook=_plain_string)


def from_data(data: object, kind: type[T]) -> T:
    """Return plain data as a `kind`. Unknown keys are ignored, so a field can be added without a new format."""
    try:
        return msgspec.convert(data, kind, dec_hook=_typed_string)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None


def digest(*values: object) -> str:
    """Return a short name that is equal exactly when the values are."""
    text = json.dumps(to_data(values), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:20]
