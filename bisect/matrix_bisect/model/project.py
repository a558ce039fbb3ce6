"""How a commit of the user's project is set up, beyond its own files."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Declared:
    """Which part of the test environment that a commit declares is installed."""

    tests: bool = True  # False: only what the project itself depends on
    groups: tuple[str, ...] = ()  # chosen by the user; with `extras` empty too, they are chosen by name
    extras: tuple[str, ...] = ()
    use_lock: bool = True
    python: str | None = None  # used wherever the commit asks for no other


@dataclass(frozen=True)
class NamedTest:
    """A test that the command names."""

    file: str  # relative to the top of the repository
    names: tuple[str, ...] = ()  # its class and function; empty for the whole file


@dataclass(frozen=True)
class CarriedTests:
    """Tests that are taken to the commits which lack them."""

    tests: tuple[NamedTest, ...]
    commit: str | None  # where they are taken from; None is the user's working tree
    everywhere: bool = False  # also to commits that have their own version
