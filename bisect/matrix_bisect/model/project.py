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
    siblings: tuple[str, ...] = ()  # more projects to install, as folders of the same commit
    modules: tuple[str, ...] = ()  # what the named tests import
    for_carried: tuple[str, ...] = ()  # packages that carried tests had where they come from
    is_rescue: bool = False  # the commit did not run as declared, so it gets those packages in any case


@dataclass(frozen=True)
class Chosen:
    """What was made of a commit's declarations."""

    summary: str = ""  # one line for people
    test_packages: tuple[str, ...] = ()


@dataclass(frozen=True)
class NamedTest:
    """A test that the command names."""

    file: str  # relative to the top of the repository
    names: tuple[str, ...] = ()  # its class and function; empty for the whole file

    def __str__(self) -> str:
        return "::".join((self.file, *self.names))


@dataclass(frozen=True)
class CarriedTests:
    """Tests that are taken to the commits which lack them."""

    tests: tuple[NamedTest, ...]
    commit: str | None  # where they and their helpers are taken from; None if the checkout has the user's copy
    everywhere: bool = False  # also to commits that have their own version
