"""Finds error codes in a message. Unlike a measurement, an address or a duration, a code says which failure it is."""

from __future__ import annotations

import re
from collections.abc import Collection

_NUMBERED = re.compile(
    r"""
    (?:\b(?P<before>\w+)[ ])?
    \b(?:
        error(?:[ ]number|[ ]no\.?)? | err | errno | winerror | status | signal | rc | hresult | http
        | (?:\w+_|return|exit|error|status)?code | failure | failed[ ]with | returned
    )
    (?:[ ]?[:=#(\[][ ]?|[ ])
    (?P<code>0x[0-9a-f]{1,8}|-?\d+|(?-i:[A-Z]{1,4}-?\d+))
    (?!\w|[.,:/-]\d)                # not the start of a decimal, a time, a ratio or a date
    (?![ ](?:out[ ])?of[ ]\d)       # not a count
    (?!,?[ ](?:expected|instead|but|not[ ]-?\d))  # not a wrong result
    (?=[ ]?(?P<after>[a-z]+|[%<>])?)
    """,
    re.IGNORECASE | re.VERBOSE,
)
# Codes that come before their words: "404 Client Error" and "ORA-00942: no such table".
_LEADING = re.compile(r"\b[45]\d\d(?= (?:Client|Server) Error\b)|^[A-Z]{1,4}-?\d{3,}(?=:)")
# The constants of C libraries: CUBLAS_STATUS_NOT_SUPPORTED, ZE_RESULT_ERROR_DEVICE_LOST, cudaErrorIllegalAddress.
_NAMED = re.compile(r"\b(?:[A-Z]+_)+(?:ERROR|ERR|STATUS)_[A-Z0-9_]+\b|\b[a-z]+Error[A-Z]\w+")
# "max error 3", "error 3 ms" and "error 3 > 1" are measurements.
_BEFORE_A_MEASUREMENT = re.compile(
    r"(?i)max(imum)?|min(imum)?|mean|average|avg|median|total|abs(olute)?|rel(ative)?|squared?|rms|l[12]|largest"
    r"|greatest|worst|rounding|numeric(al)?"
)
_AFTER_A_MEASUREMENT = re.compile(
    r"(?i)[%<>]|[mun]?s|sec(ond)?s?|min(ute)?s?|[kmgt]i?b|bytes?|bits?|ulps?|px|pixels?|times|exceed(s|ed)?"
    r"|above|over|below"
)
# After "error:" a number usually opens a sentence, as in "error: 3 tests failed". A code is followed by one of these.
_AFTER_A_CODE = re.compile(r"(?i)at|in|on|from|for|while|when|during|after")


def codes_in(line: str) -> tuple[str, ...]:
    """Return the error codes in one line of a message."""
    numbered = [found["code"] for found in _NUMBERED.finditer(line) if _is_code(found)]
    spelled_alike = [str(int(code, 16)) if code.lower().startswith("0x") else code for code in numbered]
    return tuple(dict.fromkeys([*spelled_alike, *_LEADING.findall(line), *_NAMED.findall(line)]))


def _is_code(found: re.Match[str]) -> bool:
    before, after = found["before"] or "", found["after"] or ""
    if _BEFORE_A_MEASUREMENT.fullmatch(before) or _AFTER_A_MEASUREMENT.fullmatch(after):
        return False
    opens_a_sentence = found[0].lower().endswith(f"error: {found['code']}") and after
    return not opens_a_sentence or bool(_AFTER_A_CODE.fullmatch(after))


def codes_conflict(one: Collection[str], other: Collection[str]) -> bool:
    """Return whether each side gives a code that the other does not. A name may be the other side's number."""
    only_mine, only_theirs = set(one) - set(other), set(other) - set(one)
    return any(_is_number(mine) == _is_number(theirs) for mine in only_mine for theirs in only_theirs)


def _is_number(code: str) -> bool:
    return code.removeprefix("-").isdigit()
