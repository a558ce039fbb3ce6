"""How a failure is recognised on another night. Users keep fingerprints in their trackers, so they never change."""

from __future__ import annotations

from collections.abc import Sequence

from matrix_bisect.config.matrix import Matrix
from matrix_bisect.failures.comparison import is_distinctive, same_cause
from matrix_bisect.failures.messages import mask, normalise, words
from matrix_bisect.model.probe import FAILURES
from matrix_bisect.model.signature import Signature
from matrix_bisect.support.serial import digest

_LENGTH = 12


def alike(one: Signature, other: Signature) -> bool:
    """Return whether two failures can belong to one finding."""
    if one.kind in FAILURES:
        return same_cause(one, other)
    return one.kind == other.kind and one.cause == other.cause and _steady_words(one) == _steady_words(other)


def is_telling(signature: Signature) -> bool:
    """Return whether a failure can be recognised by itself, whichever test shows it."""
    return signature.kind != "lost" and is_distinctive(signature)


def fingerprint(matrix: Matrix, signature: Signature, tests: Sequence[str]) -> str:
    """Return the name of a finding. It is the same on every machine and every night, and as more cells are hit."""
    where = signature.place if is_telling(signature) else _first_function(tests)
    what = (signature.kind, signature.cause, _steady_words(signature))
    return make_fingerprint(matrix.file.stem, *what, where, *signature.codes)


def make_fingerprint(*parts: object) -> str:
    """Return a fingerprint that is equal exactly when the parts are."""
    return "mb-" + digest(*parts)[:_LENGTH]


def _first_function(tests: Sequence[str]) -> str:
    # Not `TestId.function`: that would give other fingerprints where a path holds a bracket.
    return min((test.partition("[")[0] for test in tests), default="")


def _steady_words(signature: Signature) -> list[str]:
    """Return the words of the message that are the same every night."""
    if signature.kind in ("fail", "crash"):
        return words(mask(signature.message))
    if signature.kind in ("lost", "unbuildable"):  # these quote a skip's reason or a build's error
        return words(normalise(signature.message))
    return words(signature.message)
