"""Changes the texts inside values that pass between the driver and a node."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from matrix_bisect.model.recipe import Packages
from matrix_bisect.support.secrets import redact_data, without_credentials
from matrix_bisect.support.serial import from_data, to_data

T = TypeVar("T")


def rewrite(value: T, change: Callable[[str], str]) -> T:
    """Return a dataclass with every text in it changed. The keys of its dictionaries stay."""

    def visit(data: Any) -> Any:
        if isinstance(data, dict):
            return {key: visit(item) for key, item in data.items()}
        if isinstance(data, list | tuple):
            return [visit(item) for item in data]
        if isinstance(data, str):
            return change(data)
        return data

    return from_data(visit(to_data(value)), type(value))


def without_secrets(wanted: Packages) -> Packages:
    """Return the packages with no password in any URL."""
    masked = from_data(redact_data(to_data(wanted)), Packages)
    # An index keeps the mask in its URL, which tells the node to look for credentials of its own.
    return replace(rewrite(masked, without_credentials), indexes=masked.indexes, ties=masked.ties)
