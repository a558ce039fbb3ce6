"""What a failure's runs and the user say about where its cause is. A space holds that against its candidates."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from posixpath import basename

from matrix_bisect.failures.output import command_output
from matrix_bisect.failures.tracebacks import calls_in
from matrix_bisect.model.footprint import Footprint
from matrix_bisect.model.probe import Outcome, Signature

_OUTPUT_WITH_A_TRACEBACK = 32 << 10


class Functions:
    """Some files, each with some of its functions. A file is found by any path that ends like its own."""

    def __init__(self, files: Iterable[tuple[str, Iterable[str]]] = ()) -> None:
        self._by_name: dict[str, dict[str, set[str]]] = defaultdict(dict)
        for file, functions in files:
            self._by_name[basename(file)].setdefault(file, set()).update(functions)

    def __bool__(self) -> bool:
        return bool(self._by_name)

    def has_suffix(self, suffix: str) -> bool:
        """Return whether the name of any file ends like this."""
        return any(name.endswith(suffix) for name in self._by_name)

    def has_file(self, path: str) -> bool:
        """Return whether this file is one of them."""
        return bool(self._matches(path))

    def in_file(self, path: str) -> set[str]:
        """Return the functions of a file."""
        return set().union(*self._matches(path))

    def _matches(self, path: str) -> list[set[str]]:
        namesakes = self._by_name.get(basename(path), {})
        return [functions for file, functions in namesakes.items() if _end_alike(file, path)]


def _end_alike(one: str, other: str) -> bool:
    """Return whether two paths may be one file, as `src/click/core.py` and `…/site-packages/click/core.py` are."""
    one, other = (path.rpartition("-packages/")[2] for path in (one, other))
    return f"/{one}".endswith(f"/{other}") or f"/{other}".endswith(f"/{one}")


@dataclass
class Suspects:
    """The values of --suspect, and which of them have stood for a candidate so far."""

    names: Sequence[str] = ()
    met: set[str] = field(default_factory=set)

    @property
    def unmet(self) -> list[str]:
        """Those that have stood for nothing."""
        return [name for name in self.names if name not in self.met]


@dataclass(frozen=True)
class Clues:
    """All that points to some candidates before they are tried."""

    suspects: Suspects
    used: Functions = field(default_factory=Functions)  # the loaded files, with the functions that were executed
    traceback: Functions = field(default_factory=Functions)
    packages: Mapping[str, set[str]] = field(default_factory=dict)  # those that were loaded, each with its files

    @classmethod
    def of(cls, suspects: Suspects, footprints: Iterable[Footprint], traceback: Functions) -> Clues:
        """Return the clues of some runs together. A good run counts too, as the cause may be a call that is gone."""
        files: list[tuple[str, Sequence[str]]] = []
        packages: dict[str, set[str]] = defaultdict(set)
        for footprint in footprints:
            files += footprint.files.items()
            for package, its_files in footprint.packages.items():
                packages[package].update(its_files)
        return cls(suspects, Functions(files), traceback, dict(packages))


def traceback_of(failure: Signature, outcome: Outcome) -> Functions:
    """Return the functions that a failure went through, from the test down to where it was raised."""
    details = [test.detail for test in outcome.tests if test.id == failure.test]
    calls = calls_in(details[0] if details else command_output(outcome, _OUTPUT_WITH_A_TRACEBACK))
    if failure.place:
        file, _, function = failure.place.rpartition(":")
        calls.append((file, function))
    if failure.test and failure.test.names:
        calls.append((failure.test.file, failure.test.names[-1]))
    return Functions((file, [function]) for file, function in calls)
