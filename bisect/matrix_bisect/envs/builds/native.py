"""
Tells from a path whether a file may go into a compiled module.

These are guesses, and serve only shortcuts. In doubt a file counts as native, which costs no more than a build.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

_COMPILED_SOURCE = re.compile(r"(?i).*\.(c|cc|cpp|cxx|cu|hip|m|mm|pyx|rs|f|f90)|\.gitmodules")
_FOR_PEOPLE_AND_TESTS = re.compile(
    r"""(?ix)
    (docs?|tests?|examples?|benchmarks?|changes|changelog\.d|news|requirements|\.github|\.gitlab|\.circleci|\.ci)/.*
    | (.*/)?(tests?/.*\.py|conftest\.py|noxfile\.py|tox\.ini|pytest\.ini|uv\.lock|poetry\.lock|requirements[^/]*\.txt)
    | (.*/)?(readme|license|notice|changes|changelog|authors|contributors)(\.txt)?
    | .*\.(md|rst|png|jpg|svg|ipynb)
    | \.(?!bazel|gitattributes|gitmodules)[^/]*  # the settings of linters and of CI
    """
)
# Python that may write or configure native code, such as tools/gen_ops.py or lib/_ffi_build.py.
_GENERATOR = re.compile(r"(^|[/_])([a-z]*gen|generat[a-z]*|build[a-z]*|setup|backend|cmake|tools|scripts)[/_.]")


def has_native_sources(paths: Iterable[str]) -> bool:
    """Return whether any of these files is for a compiler, outside tests and examples. A submodule may hold some."""
    return any(_COMPILED_SOURCE.fullmatch(path) and not is_beside_the_build(path) for path in paths)


def is_beside_the_build(path: str) -> bool:
    """Return whether a file is documentation, a test or the like, which no compiler reads for a wheel."""
    return bool(_FOR_PEOPLE_AND_TESTS.fullmatch(path))


def is_plain_python(path: str) -> bool:
    """Return whether a file is Python that does not look like a part of the build."""
    return path.endswith((".py", ".pyi")) and not _GENERATOR.search(path)


def is_native(path: str) -> bool:
    """Return whether a change to this file may change a compiled module."""
    return not is_beside_the_build(path) and not is_plain_python(path)
