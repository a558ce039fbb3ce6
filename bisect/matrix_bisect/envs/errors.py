"""Why a point could not be set up."""

from __future__ import annotations

from matrix_bisect.model.probe import Kind


class SetupFailed(Exception):
    """Becomes the probe's outcome, of this kind."""

    def __init__(self, kind: Kind, reason: str) -> None:
        super().__init__(reason)
        self.kind, self.reason = kind, reason
