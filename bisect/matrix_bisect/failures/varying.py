"""Learns from repeated runs which parts of a message are random, such as the name of a job or of a worker."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from matrix_bisect.model.signature import Signature

from . import messages

_HOLE = "\0"
_GENERATED = re.compile(r"\d|[a-z][A-Z]|[A-Z]{2}[a-z]")
# Two different words or codes may be a failure and a glitch. Three different ones are not.
_VALUES_THAT_PROVE_IT = 3


def with_what_varies(signature: Signature, repeats: Sequence[Signature]) -> Signature:
    """Return the signature, marked with what differs in `repeats`, which are failures at the same point."""
    alike = [signature, *(other for other in repeats if _has_same_shape(signature, other))]
    if len({other.codes for other in alike}) >= _VALUES_THAT_PROVE_IT:
        signature = replace(signature, codes=())
    else:
        alike = [other for other in alike if other.codes == signature.codes]
    columns = zip(*(other.message.split() for other in alike), strict=True)
    parts = [part for words in columns if (part := _random_part(words))]
    marked = replace(signature, varying=tuple(dict.fromkeys(parts)))
    # With no place and no telling word left, it would fit any failure.
    if marked.place or messages.telling(_template(marked)):
        return marked
    return signature


def _has_same_shape(one: Signature, other: Signature) -> bool:
    """Return whether two failures come from one statement and agree in at least half of their words."""
    if (one.kind, one.test, one.cause, one.statement) != (other.kind, other.test, other.cause, other.statement):
        return False
    mine, theirs = one.message.split(), other.message.split()
    if len(mine) != len(theirs):
        return False
    differing = sum(_blur(word) != _blur(its) for word, its in zip(mine, theirs, strict=True))
    return differing <= max(1, len(mine) / 2)


def _random_part(words: Sequence[str]) -> str:
    """Return what is random in the first of these words, each of which stood at one position in its run."""
    values = len({_blur(word) for word in words})
    if values == 1:
        return ""
    # What they all share stays, so that `/runs/x7/model.bin` does not come to fit `/etc/hosts`.
    pieces = [re.findall(r"[^\W_]+|.", word) for word in words]
    start = _shared_length(pieces)
    end = _shared_length([some[start:][::-1] for some in pieces])
    parts = ["".join(some[start : len(some) - end]) for some in pieces]
    if values >= _VALUES_THAT_PROVE_IT or all(_GENERATED.search(part) for part in parts):
        return parts[0]
    return ""


def _shared_length(rows: Sequence[Sequence[str]]) -> int:
    """Return for how many pieces the rows begin alike."""
    agree = [len(set(column)) == 1 for column in zip(*rows, strict=False)]
    return [*agree, False].index(False)


def _blur(text: str) -> str:
    return re.sub(r"\b\d+\b", "<n>", messages.mask(text))


def _template(signature: Signature) -> str:
    message = signature.message
    for part in signature.varying:
        message = re.sub(rf"(?<![^\W_]){re.escape(part)}(?![^\W_])", _HOLE, message)
    return _blur(message)


def without_what_varies(one: Signature, other: Signature) -> tuple[Signature, Signature]:
    """Return both with the random parts of the first one's message masked, in the other's too if it fits."""
    if not one.varying:
        return one, other
    template = _template(one)
    pattern = r"\S+".join(map(re.escape, template.split(_HOLE)))
    masked = template.replace(_HOLE, "<id>")
    if re.fullmatch(pattern, _blur(other.message)):
        other = replace(other, message=masked, varying=())
    return replace(one, message=masked, varying=()), other
