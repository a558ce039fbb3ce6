"""Reads the tables that `pip list` and `conda list` print, from among other lines."""

from __future__ import annotations

import re

from matrix_bisect.support.text import shorten

from .installed import NAME, Installed

_FOLDER_START = r"(?:[/~]|\w:\\)"
_PIP_HEADER = re.compile(r"Package\s+Version(?!\s+Latest)(\s.*)?")  # not that of `pip list --outdated`
PIP_ROW = re.compile(
    rf"(?P<name>{NAME})\s+(?P<version>\d[\w.!+~-]*)"
    r"(?:\s+\d\w*)?"  # a wheel's build number
    rf"(?P<folders>(?:\s+{_FOLDER_START}.*)?)"
)
_CONDA_HEADER = re.compile(r"(#\s*)?Name\s+Version\s+Build(\s+Channel)?|# packages in environment at .*")
CONDA_ROW = re.compile(
    r"(?P<name>\w[\w.+-]*)\s+(?P<version>\d[\w.!+]*)\s+(?P<build>[\w.+]+|<pip>|<develop>)"
    r"(?:\s+\S+)?"  # the channel
)
_RULE_OR_BLANK = re.compile(r"[-\s#─]*")
# A warning can land in the middle of a table, and pip lists a damaged package as `-umpy` or `~umpy`.
_HARMLESS_STARTS = ("WARNING", "DEPRECATION", "[notice]", "-", "~")
FENCE_OR_PROMPT = ("```", "$ ")
_LONGEST_QUOTE = 80


class TableReader:
    """Is shown every line of a text, and adds the rows of any table of packages to `installed`."""

    def __init__(self, installed: Installed) -> None:
        self._installed = installed
        self._header: str | None = None  # of the table that is being read
        self._odd_line: str | None = None  # the last line, if it was no row of that table

    def read(self, line: str) -> bool:
        """Take a line if it belongs to a table, and return whether it did."""
        if _PIP_HEADER.fullmatch(line) or _CONDA_HEADER.fullmatch(line):
            self._header = line
            self._odd_line = None
            return True
        if self._header is None or _RULE_OR_BLANK.fullmatch(line):
            return False

        if self._read_row(line, self._header):
            if self._odd_line:
                quote = shorten(self._odd_line, _LONGEST_QUOTE)
                self._installed.notes.append(f"a line in a list of packages was not understood: {quote}")
            self._odd_line = None
            return True

        if line.startswith(_HARMLESS_STARTS):
            return False
        # One odd line does not end the table, since the packages after it would then seem to be removed.
        if self._odd_line or line.startswith(FENCE_OR_PROMPT):
            self._header = None
        self._odd_line = line
        return False

    def _read_row(self, line: str, header: str) -> bool:
        if header.startswith("Package"):
            row = PIP_ROW.fullmatch(line)
            if row:
                self._installed.add(row["name"], row["version"], is_local=_is_editable(row["folders"], header))
        else:
            row = CONDA_ROW.fullmatch(line)
            if row:
                self._installed.add_conda(row["name"], row["version"], row["build"])
        return row is not None


def _is_editable(folders: str, header: str) -> bool:
    """Return whether a row of `pip list` has one more folder than other rows, which is that of an editable project."""
    is_verbose = "Installer" in header  # `pip list -v` gives every package a location
    usual_count = 1 if is_verbose else 0
    return len(re.findall(rf"\s{_FOLDER_START}", folders)) > usual_count
