"""What the Python processes of one run loaded and executed."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Footprint:
    """
    The code that a run was seen to use, outside the standard library. It may have used more.

    A file is named as it is imported, such as `click/core.py`, so that the name is the same wherever it is installed.
    """

    files: dict[str, tuple[str, ...]] = field(default_factory=dict)  # each with the functions that were executed
    packages: dict[str, tuple[str, ...]] = field(default_factory=dict)  # those that were loaded, each with its files
