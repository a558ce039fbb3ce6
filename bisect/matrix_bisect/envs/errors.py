"""Why a point could not be set up."""

from __future__ import annotations

from matrix_bisect.model.probe import Kind
from matrix_bisect.model.reason import Reason


class SetupFailed(Exception):
    """
    Becomes the probe's outcome, of this kind.

    `package` is the canonical name of the package that could not be found or built, where one is to blame.
    """

    def __init__(self, kind: Kind, reason: str, package: str | None = None, code: Reason = Reason.OTHER) -> None:
        super().__init__(reason)
        self.kind = kind
        self.reason = reason
        self.package = package
        self.code = code
