"""Runs the git commands that read from their standard input. Both ends of a shipment need them."""

from __future__ import annotations

import os
from collections.abc import Iterable

from matrix_bisect.envs.checkouts.git import Repository
from matrix_bisect.envs.jobs import scratch


def feed_git(repository: Repository, data: bytes, *arguments: str) -> bytes:
    """Run git with this as its input, and return its output."""
    with scratch() as folder:
        (folder / "input").write_bytes(data)
        return repository.run_bytes(*arguments, stdin=folder / "input")


def as_lines(items: Iterable[str]) -> bytes:
    """Return the items as git reads a list: one on each line."""
    return os.fsencode("".join(f"{item}\n" for item in items))
