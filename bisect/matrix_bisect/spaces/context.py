"""What the searches of one `bisect run` start from."""

from __future__ import annotations

from dataclasses import dataclass

from matrix_bisect.config.matrix import Cell, Matrix
from matrix_bisect.model.probe import Probe
from matrix_bisect.runtime.session import Session

from .descent import Descent


@dataclass(frozen=True)
class SearchContext:
    """What every probe of the search shares."""

    descent: Descent
    template: Probe
    matrix: Matrix | None
    cell: Cell | None

    @property
    def session(self) -> Session:
        return self.descent.session
