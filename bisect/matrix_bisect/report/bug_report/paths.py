"""Takes the paths of the reporter's machine out of a text. What is left still tells which file is meant."""

from __future__ import annotations

import os
import re
from pathlib import Path

from matrix_bisect.support.files import cache_folder, home_folder, is_of_the_system

_START = r"""(?<![^\s"'`(\[=,])"""  # of a word; so never inside a URL
_REST = r"""[^\s"'`()\[\],]"""
# What comes before a file of an environment, of the standard library or of one of our checkouts.
_PREFIX = re.compile(
    rf"""{_START} (?:file://)? [./] {_REST}*?
    (?: /(?=(?:site|dist)-packages/) | /lib/(?=(?:python|pypy)\d[\d.t]*/(?!(?:site|dist)-packages/))
      | /checkouts/[0-9a-f]{{20}}/[^/\s]+/[^/\s]+/ )""",
    re.VERBOSE,
)
_FRAME = re.compile(r'(?<=File ")/[^"\n]+')
_PATH = re.compile(rf"(?:{_START}|(?<=file://)|(?<=[\w/]:)(?!//))/{_REST.replace('^', '^:')}+")
_HOMES = ("home", "Users", "root")  # these are somebody's own on any machine
_SHALLOWEST = 4  # parts; /tmp/file gives nothing away


def without_local_paths(text: str) -> str:
    """Return a text with each local path made relative, or cut to its name. A URL's path, such as /a/b, stays."""
    if "/" not in text:
        return text
    for folder in (cache_folder(), home_folder()):  # their names may have spaces
        text = text.replace(f"{folder}/", f"/{_HOMES[0]}/bisect/")
    text = _PREFIX.sub("", text)
    here = Path.cwd()
    if not is_of_the_system(here):
        text = re.sub(rf"{_START}{re.escape(str(here))}/(?={_REST})", "", text)
    text = _FRAME.sub(lambda found: _shortened(found[0]), text)
    return _PATH.sub(lambda found: _shortened(found[0]) if _is_local(Path(found[0])) else found[0], text)


def _is_local(path: Path) -> bool:
    if is_of_the_system(path):
        return False
    if path.parts[1] in _HOMES:
        return True
    return len(path.parts) >= _SHALLOWEST and os.path.isdir(Path(*path.parts[:2]))


def _shortened(text: str) -> str:
    path = Path(text)
    if is_of_the_system(path):
        return text
    is_a_home = path.parent.name in _HOMES and path.parent.name != "root" and len(path.parts) < _SHALLOWEST
    return "~" if is_a_home else f"…/{path.name}"
