"""
What pip's and uv's configuration have in common.

We read both ourselves. Asking the tools would cost a process at each start, and uv has no stable way to print its
settings.
"""

from __future__ import annotations

import os
from pathlib import Path


def system_config_folders() -> list[Path]:
    """Return the folders that hold the configuration of all users."""
    folders = os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg"
    return [Path(folder) for folder in folders.split(os.pathsep)]


def user_config_folder() -> Path:
    """Return the folder that holds the user's own configuration."""
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def is_true(text: str | None) -> bool:
    """Return whether the value of a setting switches it on."""
    return (text or "").lower() in ("1", "true", "yes", "on")
