"""Results as web pages that need no server and no network."""

from .render import page, write_site

__all__ = ["page", "write_site"]
