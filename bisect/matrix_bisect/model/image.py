"""Container images: one to run in, and what it holds."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Image:
    """An image to run in, and how."""

    reference: str
    runtime: str | None = None  # None: the first that the machine has
    mounts: tuple[str, ...] = ()  # this machine's files and folders that it sees, each under its own path


@dataclass(frozen=True)
class ImagePackage:
    """One of the Python packages of an image."""

    version: str
    files: str = ""  # a digest of them; empty if they cannot be listed
    is_compiled: bool = False
    is_editable: bool = False  # it only points to a folder of sources


@dataclass(frozen=True)
class Contents:
    """What an image holds, as far as two images are compared."""

    variables: dict[str, str] = field(default_factory=dict)
    system: dict[str, str] = field(default_factory=dict)  # the version of each package of dpkg, rpm, apk or conda
    packages: dict[str, ImagePackage] = field(default_factory=dict)
