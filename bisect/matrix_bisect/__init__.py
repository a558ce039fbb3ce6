"""Test a matrix of dependency versions, and name the axis, release and commit that broke it."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .api import matrix, run, sweep, triage
    from .config.options import Options
    from .model.events import Event
    from .model.results import MatrixResult, RunResult, SweepResult, TriageResult
    from .support.errors import BisectError, InfraError, UsageError

__all__ = [
    "BisectError",
    "Event",
    "InfraError",
    "MatrixResult",
    "Options",
    "RunResult",
    "SweepResult",
    "TriageResult",
    "UsageError",
    "matrix",
    "run",
    "sweep",
    "triage",
]

# The modules that define those names, the quickest to import first.
_MODULES = (".support.errors", ".config.options", ".model.events", ".model.results", ".api")


def __getattr__(name: str) -> Any:
    """Load a public name on first use, so that `bisect --help` need not wait for it."""
    if name in __all__:
        for module_name in _MODULES:
            module = import_module(module_name, __name__)
            if hasattr(module, name):
                return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
