"""A probe that a search asks for, and the trial that it gets back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from matrix_bisect.model.probe import FAILURES, Outcome, Shortcut


@dataclass(frozen=True)
class ProbeRequest:
    """A run that a search wants."""

    node: int
    fallback: bool = False  # set the candidate up in its second way
    full_cap: bool = False  # give it all the time that the user allows
    clean: bool = False  # take no shortcut
    fresh: bool = False  # run it now, even if its outcome is stored
    recorded: bool = False  # record its footprint, as in the first run of an end


@dataclass(frozen=True)
class Suspects:
    """The nodes that could still be the culprit. In a history with merges, not all between the first and last are."""

    first: int = 0
    last: int = 0
    number: int = 0

    @classmethod
    def of(cls, nodes: Sequence[int]) -> Suspects:
        """Sum up some nodes, which are in order."""
        return cls(nodes[0], nodes[-1], len(nodes)) if nodes else cls()


@dataclass(frozen=True, eq=False)
class Trial:
    """One outcome at one candidate. Two trials are never equal, even with equal outcomes."""

    node: int
    outcome: Outcome
    fallback: bool = False  # the candidate was set up in its second way
    origin: str = "run"  # or "reused" from an earlier run, or "shared" with another search of this one

    @property
    def skipped(self) -> bool:
        """Whether its fallback came to the same point as its usual probe, so that nothing was run."""
        return self.outcome.kind == "pass" and not self.outcome.ran

    @property
    def failed(self) -> bool:
        """Whether the command ran and failed, in whatever way."""
        return self.outcome.kind in FAILURES

    @property
    def shortcuts(self) -> set[Shortcut]:
        """The shortcuts that it took."""
        shortcuts = set(self.outcome.shortcuts)
        if self.origin == "reused":
            shortcuts.add("stored-outcome")
        return shortcuts
