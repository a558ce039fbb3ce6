"""
Lets a build use ccache or sccache, and keeps a clean build from taking what an unknown cache holds.

There are two kinds of cache here.

The run's own is safe even for a proof. It starts empty, ignores the user's settings, and serves only C and C++. ccache
runs the preprocessor for each file, and gives an object again only for the same text, options and compiler.

Any other is a shortcut: the user's ccache, which a project may call by itself, and sccache.
"""

from __future__ import annotations

import functools
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from matrix_bisect.support.files import write_atomically

_COMPILER = re.compile(r"(\w+-linux-\w+-|\w+-\w+-linux-\w+-)?(cc|c\+\+|gcc|g\+\+|clang|clang\+\+)(-[\d.]+)?")
_HIT = re.compile(rb"^[^#\n]*hit", re.MULTILINE)  # in ccache's log, where a line with # names the file
_OWN_CACHE = "BISECT_COMPILER_CACHE"

# A compiler may be a wrapper that looks for the next of its name, and must not find our script again.
_PREAMBLE = """\
#!/bin/sh
case $PATH in *{folder}:*) PATH=${{PATH%%{folder}:*}}${{PATH#*{folder}:}} ;; esac
[ -n "${variable}" ] || exec {compiler} "$@"
"""
# Code for a GPU is preprocessed once for each target, and assembly may include files that no preprocessor sees.
_THROUGH_CCACHE = """\
for word; do
  case $word in
    *.cu|*.hip|*.s|*.S|cuda|hip|-xcuda|-xhip|--cuda*|--offload*|-foffload*|-fopenmp-targets*|-fsycl*)
      exec {compiler} "$@" ;;
  esac
done
unset $(env | sed -n 's/^\\(CCACHE_[A-Z0-9_]*\\)=.*/\\1/p')
export CCACHE_DIR="${variable}" CCACHE_CONFIGPATH=/dev/null CCACHE_NODIRECT=1 CCACHE_NOHASHDIR=1
exec {cache} {compiler} "$@"
"""
_THROUGH_SCCACHE = 'exec {cache} {compiler} "$@"\n'


@dataclass(frozen=True)
class OtherCaches:
    """The compiler caches that are not the run's own, during one build."""

    allowed: bool
    log: Path  # where ccache says what it did with each file

    @property
    def variables(self) -> dict[str, str]:
        """The variables that watch these caches, or else turn them off."""
        if self.allowed:
            return {"CCACHE_STATSLOG": str(self.log)}
        return {"CCACHE_DISABLE": "1", "SCCACHE_RECACHE": "1"}

    def may_have_served(self, variables: Mapping[str, str]) -> bool:
        """Return whether a build that had these variables may have taken an object from one of them."""
        if not self.allowed:
            return False
        ccache = _find("ccache", variables)
        cannot_be_watched = _find("sccache", variables) or (ccache and not _keeps_a_log(ccache))
        if cannot_be_watched:
            return True
        return self.log.exists() and bool(_HIT.search(self.log.read_bytes()))


def with_cached_compilers(variables: Mapping[str, str], folder: Path, own_cache: Path) -> dict[str, str]:
    """
    Return variables under which each compiler runs through a cache, if this machine has one.

    `folder` gets a script for each compiler, and goes first on PATH. That reaches every build tool alike.
    """
    variables = dict(variables)
    if cache := _find("ccache", variables):
        script = _THROUGH_CCACHE
    elif cache := _find("sccache", variables):
        script = _THROUGH_SCCACHE
    else:
        return variables

    compilers = {folder / name: compiler for name, compiler in _compilers_on_path(variables).items()}
    for variable in ("CC", "CXX"):
        named = Path(variables.get(variable, ""))
        if named.is_absolute() and _is_compiler(named):
            variables[variable] = str(folder / variable / named.name)
            compilers[folder / variable / named.name] = named
    for file, compiler in compilers.items():
        words = {"folder": folder, "cache": cache, "compiler": compiler}
        quoted = {name: shlex.quote(str(word)) for name, word in words.items()}
        _write_script(file, (_PREAMBLE + script).format(variable=_OWN_CACHE, **quoted))
    variables["PATH"] = os.pathsep.join([str(folder), *os.get_exec_path(variables)])
    variables[_OWN_CACHE] = str(own_cache)
    return variables


def _find(program: str, variables: Mapping[str, str]) -> str | None:
    return shutil.which(program, path=variables.get("PATH"))


@functools.cache
def _keeps_a_log(ccache: str) -> bool:
    """Return whether a ccache is new enough to say what it did in one build."""
    return subprocess.run([ccache, "--get-config", "stats_log"], capture_output=True, check=False).returncode == 0


def _compilers_on_path(variables: Mapping[str, str]) -> dict[str, Path]:
    compilers: dict[str, Path] = {}
    for folder in filter(os.path.isabs, os.get_exec_path(variables)):
        for file in filter(_is_compiler, Path(folder).glob("*")):
            compilers.setdefault(file.name, file)
    return compilers


def _is_compiler(file: Path) -> bool:
    """Return whether a file is a C or C++ compiler, and not a link by which a cache stands in for one."""
    if not _COMPILER.fullmatch(file.name) or not os.access(file, os.X_OK):
        return False
    return file.resolve().name not in ("ccache", "sccache")


def _write_script(file: Path, text: str) -> None:
    # A build tool may take a newer script for a new compiler, and build everything again.
    if not file.exists() or file.read_text() != text:
        write_atomically(file, text)
    file.chmod(0o755)
