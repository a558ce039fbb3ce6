"""Results as web pages that need no server and no network."""

from .render import page, write_site
from .strip import MOST_NIGHTS

__all__ = ["MOST_NIGHTS", "page", "write_site"]
