"""Says whether two failures are the same one."""

from __future__ import annotations

import builtins
import re
from dataclasses import replace
from functools import lru_cache

from matrix_bisect.model.signature import Signature

from . import messages
from .checks import different_checks
from .codes import codes_conflict
from .varying import without_what_varies

UNKNOWN_EXIT = "process exit"
_LOOKUPS = ("AttributeError", "ImportError", "ModuleNotFoundError", "KeyError", "NameError", "TypeError")


@lru_cache(maxsize=4096)
def masked(signature: Signature) -> Signature:
    """Return a failure without its noise. It is for comparing and for keys, and is never shown."""
    context = tuple(messages.mask(line) for line in signature.context)
    return replace(signature, text="", message=messages.mask(signature.message), context=context)


def same_failure(one: Signature, other: Signature) -> bool:
    """In doubt, no: that costs a wider range, while a wrong yes costs a wrong culprit."""
    return (not one.test or not other.test or one.test == other.test) and same_symptom(one, other)


def same_cause(one: Signature, other: Signature) -> bool:
    """For grouping the failures of different tests."""
    in_tests = one.statement == one.entry or other.statement == other.entry
    if one.test == other.test or (in_tests and one.place == other.place):
        return same_symptom(one, other)
    if not in_tests:
        return same_symptom(replace(one, entry=""), replace(other, entry=""))
    # Two tests that fail in their own bodies have only their words in common.
    nowhere = [replace(side, place="", statement="", entry="") for side in (one, other)]
    return (one.kind != "fail" or is_distinctive(one)) and same_symptom(*nowhere)


def is_distinctive(signature: Signature) -> bool:
    """Whether it says enough to be recognised in a test where it has not been seen before."""
    in_library = signature.kind != "hang" and signature.statement != signature.entry
    return in_library or bool(messages.telling(messages.mask(signature.message)))


def same_symptom(one: Signature, other: Signature) -> bool:
    """Return whether two failures are the same, whichever tests they came from."""
    if one.kind != other.kind:
        return False
    if one.kind == "hang":
        return True
    if codes_conflict(one.codes, other.codes) or different_checks(one.steps, other.steps):
        return False
    one, other = without_what_varies(one, other)
    other, one = without_what_varies(other, one)
    one, other = masked(one), masked(other)
    if one.kind == "crash":
        return _same_crash(one, other)
    if _is_about_another_case(one, other):
        return False
    if _is_same_check(one, other):
        # The line that the traceback quotes may differ, where the check was only laid out in another way.
        other = replace(other, statement=one.statement, entry=one.entry)
    if _stand_side_by_side(one, other) or _about_different_things(one, other):
        return False
    if _same_words(one, other) or _same_place(one, other) or _subclassed(one, other):
        return True
    return _rewrapped(one, other) or _rewrapped(other, one)


def _is_about_another_case(one: Signature, other: Signature) -> bool:
    """Return whether one check in a loop failed for two cases. numpy prints `err_msg` under its own message."""
    if not one.steps or not other.steps or one.steps[-1].statement != other.steps[-1].statement:
        return False
    mine, theirs = (messages.words(" ".join(side.context[:1])) for side in (one, other))
    return "err_msg=" in one.steps[-1].statement and mine != theirs


def _is_same_check(one: Signature, other: Signature) -> bool:
    """Return whether the same statements lead all the way to where both errors were raised."""
    mine, theirs = ([(step.function, step.statement) for step in side.steps] for side in (one, other))
    return bool(mine) and mine == theirs and mine[-1][0] == _function(one) == _function(other)


def _same_crash(one: Signature, other: Signature) -> bool:
    if one.cause != other.cause and UNKNOWN_EXIT not in (one.cause, other.cause):
        return False
    if one.message and other.message:
        return messages.overlap(one.message, other.message) >= 0.5 or one.message == other.message
    if not one.place or not other.place:
        return True
    if _function(one) != "<module>" and _function(one) == _function(other):
        return True
    return one.statement == other.statement


def _function(signature: Signature) -> str:
    return signature.place.rpartition(":")[2]


def is_plain(signature: Signature) -> bool:
    """Return whether all that is known of a failure is an exit status and what was printed."""
    return signature.cause.startswith("exit ")


def _stand_side_by_side(one: Signature, other: Signature) -> bool:
    """Neither statement is a rewording of the other if one version of the code has both."""
    if all(side.statement.startswith("<line ") for side in (one, other)):
        return one.statement != other.statement
    if one.cause != other.cause or one.statement == other.statement:
        return False
    beside = [one.statement in other.rivals, other.statement in one.rivals]
    # Where only one version has both, a statement may have been split in two, which then read alike.
    unlike = messages.overlap(one.message, other.message) < 0.5
    return one.place == other.place and (all(beside) or (any(beside) and unlike))


def _about_different_things(one: Signature, other: Signature) -> bool:
    """`has no attribute 'a'` is not `has no attribute 'b'`, however alike they read."""
    mine, theirs = messages.quoted_names(one.message), messages.quoted_names(other.message)
    named_by_python = one.cause in _LOOKUPS or one.place != other.place or not one.place
    if named_by_python and mine - theirs and theirs - mine:
        if one.cause == other.cause and one.cause in ("AttributeError", "ImportError"):
            # What is missing matters; the module or class that lacks it may have been renamed.
            missing = [re.findall(r"(?:attribute|name) '(\w+)'", side.message) for side in (one, other)]
            return not missing[0] or missing[0] != missing[1]
        return True
    # The same opening, and then different reasons.
    first, second = ([*messages.clauses(s.message), *s.context[:1]] for s in (one, other))
    shared = 0
    while shared < min(len(first), len(second)) and messages.words(first[shared]) == messages.words(second[shared]):
        shared += 1
    opening, rests = " ".join(first[:shared]), (" ".join(first[shared:]), " ".join(second[shared:]))
    announces = re.search(r"(?i)(error|fail(ed|ure|s)?|exception)\W*$|^\W*(failed|unable|could not|cannot)", opening)
    distinct = all(len(messages.telling(rest)) >= 2 for rest in rests) and messages.overlap(*rests) < 0.34
    return bool(announces and distinct)


def _same_words(one: Signature, other: Signature) -> bool:
    mine, theirs = (messages.words(messages.core(side.message)) for side in (one, other))
    if mine != theirs or one.cause != other.cause:
        return False
    return bool(messages.telling(one.message)) or not one.place or not other.place


def _expression(statement: str) -> str:
    """An `assert` without its message, and any statement without its strings and numbers."""
    if statement.startswith("assert "):
        statement = re.sub(r""",\s*(\(|[a-z]{0,2}["']|\w+$).*""", "", statement)
        return re.sub(r"\b\d[\d.]*", "0", statement)
    return re.sub(r"""[a-z]{0,2}("[^"]*"|'[^']*')|\b\d[\d.]*""", "", statement)


def _same_place(one: Signature, other: Signature) -> bool:
    """The same exception from the same code is the same failure, reworded."""
    if one.cause != other.cause or not one.place or not other.place:
        return False
    alike = messages.overlap(one.message, other.message) >= 0.34
    wordless = not messages.telling(one.message) or not messages.telling(other.message)
    same_function = _function(one) == _function(other)
    if not same_function and not (one.statement and one.statement == other.statement):
        return False
    inner = one.entry != one.statement and other.entry != other.statement
    if inner and one.entry and other.entry and _expression(one.entry) != _expression(other.entry) and not alike:
        return False
    statements = (one.statement, other.statement)
    if all(statement.startswith("assert") for statement in statements):
        # One check in a loop, whose message names the case.
        if one.statement == other.statement and all(re.fullmatch(r"[\w.-]+", s.message) for s in (one, other)):
            return alike or wordless
        return _expression(one.statement) == _expression(other.statement)
    if all(statement.startswith("raise") for statement in statements) and one.statement != other.statement:
        return alike or (one.place == other.place and _function(one) != "<module>")
    # One statement that says two things got them from its data: they must read alike.
    same_statement = _expression(one.statement) == _expression(other.statement)
    stock = messages.words(one.message) == messages.words(other.message)
    return alike or (wordless and same_statement) or (stock and _function(one) != "<module>")


def _subclassed(one: Signature, other: Signature) -> bool:
    """Return whether one error is the other, raised as a more exact class of exception."""
    if not _may_be_related(one, other):
        return False
    beside = [one.statement in other.rivals, other.statement in one.rivals]
    same_words = messages.words(messages.core(one.message)) == messages.words(messages.core(other.message))
    if all(beside) or (any(beside) and not same_words):
        return False
    mine, theirs = messages.telling(one.message), messages.telling(other.message)
    if same_words and mine:
        return True
    if not one.place or _function(one) != _function(other):
        return False
    if same_words:
        both_raise = all(side.statement.startswith("raise") for side in (one, other))
        return both_raise or one.statement == other.statement
    overlap = messages.overlap(one.message, other.message)
    return overlap == 1 or (overlap > 0.5 and len(mine & theirs) >= 2)


def _may_be_related(one: Signature, other: Signature) -> bool:
    """Return whether one exception may derive from the other. A traceback gives only their names."""
    if one.cause == other.cause or not one.cause or not other.cause or is_plain(one) or is_plain(other):
        return False
    mine, theirs = (getattr(builtins, side.cause, None) for side in (one, other))
    if isinstance(mine, type) and isinstance(theirs, type):
        return issubclass(mine, theirs) or issubclass(theirs, mine)
    # One statement that raises two classes of a library picks among siblings, as in `raise ERRORS[code](text)`.
    return bool(mine or theirs) or one.statement != other.statement


def _rewrapped(one: Signature, other: Signature) -> bool:
    """The heart of one's message stands, word for word, somewhere in the other's error."""
    heart = max(messages.clauses(one.message), key=lambda clause: len(messages.telling(clause)), default="")
    distinctive = len(messages.telling(heart)) >= 3 or (len(messages.telling(heart)) == 2 and len(heart.split()) >= 4)
    return distinctive and messages.contains([other.message, *other.context], heart)
