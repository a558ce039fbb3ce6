"""Dataclasses to and from plain data, and names for them."""

from __future__ import annotations

import hashlib
import json
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")


def to_data(value: object) -> Any:
    return msgspec.to_builtins(value)


def from_data(data: object, kind: type[T]) -> T:
    """Unknown keys are ignored, so that a field can be added without a new format."""
    try:
        return msgspec.convert(data, kind)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None


def digest(*values: object) -> str:
    """A short name that is equal exactly when the values are."""
    text = json.dumps(to_data(values), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:20]
