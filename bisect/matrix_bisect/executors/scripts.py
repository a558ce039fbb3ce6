"""Tells scripts from other files. A command depends on the script that it names, and on the code beside it."""

from __future__ import annotations

import os
from pathlib import Path


def is_script(path: Path) -> bool:
    """Return whether the name is that of a Python or shell script."""
    return path.suffix in (".py", ".sh")


def is_code(path: Path) -> bool:
    """Return whether a script in the same folder could import or run this."""
    return is_script(path) or os.path.exists(path / "__init__.py")
