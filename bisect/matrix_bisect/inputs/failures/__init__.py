"""
Finds the names of failed tests in what people have: logs, JUnit files, lists and the issues of a tracker.

To add a format, write a `Reader` (mentions.py) in a file of its own, and add it to `READERS` in files.py. junit.py is
a small example.
"""

from .files import read_path, read_stream

__all__ = ["read_path", "read_stream"]
