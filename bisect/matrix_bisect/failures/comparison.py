"""
Says whether two failures are the same one. `same_symptom` is the heart of it.

First it looks for proof that they differ, and then for a reason to call them the same. With neither they differ, since
that costs only a wider range, while the opposite mistake names a wrong culprit.
"""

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
# Python itself quotes a name in the messages of these.
_LOOKUPS = ("AttributeError", "ImportError", "ModuleNotFoundError", "KeyError", "NameError", "TypeError")
_MISSING_NAME = re.compile(r"(?:attribute|name) '(\w+)'")
_ANNOUNCES_A_REASON = re.compile(r"(?i)(error|fail(ed|ure|s)?|exception)\W*$|^\W*(failed|unable|could not|cannot)")
_ONE_WORD = re.compile(r"[\w.-]+")
_MESSAGE_OF_AN_ASSERT = re.compile(r""",\s*(\(|[a-z]{0,2}["']|\w+$).*""")
_NUMBER = re.compile(r"\b\d[\d.]*")
_STRING_OR_NUMBER = re.compile(r"""[a-z]{0,2}("[^"]*"|'[^']*')|\b\d[\d.]*""")
# Shares of the telling words that two messages have in common.
_HALF = 0.5
_OVER_A_THIRD = 0.34


@lru_cache(maxsize=4096)
def masked(signature: Signature) -> Signature:
    """Return a failure without its noise. It is for comparing and for keys, and is never shown."""
    context = tuple(messages.mask(line) for line in signature.context)
    return replace(signature, text="", message=messages.mask(signature.message), context=context)


def same_failure(one: Signature, other: Signature) -> bool:
    """Return whether two failures are the same, and in the same test where both name one."""
    if one.test and other.test and one.test != other.test:
        return False
    return same_symptom(one, other)


def same_cause(one: Signature, other: Signature) -> bool:
    """Return whether the failures of two tests belong in one group."""
    if one.test == other.test:
        return same_symptom(one, other)
    if _is_in_a_library(one) and _is_in_a_library(other):
        return same_symptom(replace(one, entry=""), replace(other, entry=""))  # each test calls it in its own way
    if one.place == other.place:
        return same_symptom(one, other)
    # Two tests that fail in their own bodies have only their words in common.
    if one.kind == "fail" and not is_distinctive(one):
        return False
    return same_symptom(_without_place(one), _without_place(other))


def is_distinctive(signature: Signature) -> bool:
    """Return whether a failure says enough to be recognised in a test where it has not been seen before."""
    if signature.kind != "hang" and _is_in_a_library(signature):
        return True
    return bool(messages.telling(messages.mask(signature.message)))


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
    if _stand_side_by_side(one, other) or _name_different_things(one, other):
        return False
    if _same_words(one, other) or _same_place(one, other) or _subclassed(one, other):
        return True
    return _rewrapped(one, other) or _rewrapped(other, one)


def is_plain(signature: Signature) -> bool:
    """Return whether all that is known of a failure is an exit status and what was printed."""
    return signature.cause.startswith("exit ")


# Proofs that two failures differ


def _is_about_another_case(one: Signature, other: Signature) -> bool:
    """Return whether one check in a loop failed for two cases. numpy prints `err_msg` under its own message."""
    if not one.steps or not other.steps or one.steps[-1].statement != other.steps[-1].statement:
        return False
    mine, theirs = (messages.words(" ".join(side.context[:1])) for side in (one, other))
    return "err_msg=" in one.steps[-1].statement and mine != theirs


def _stand_side_by_side(one: Signature, other: Signature) -> bool:
    """Return whether one version of the code has both statements. Then neither is a rewording of the other."""
    if _both_begin(one, other, "<line "):  # of a script on the command line, which has only one version
        return one.statement != other.statement
    if one.cause != other.cause or one.place != other.place or one.statement == other.statement:
        return False
    versions = _versions_with_both(one, other)
    if versions == 1:
        # A statement may have been split in two, which then read alike.
        return _overlap(one, other) < _HALF
    return versions == 2


def _name_different_things(one: Signature, other: Signature) -> bool:
    """Return whether the messages read alike only in their frame, as `has no attribute 'a'` and `... 'b'` do."""
    mine = messages.quoted_names(one.message)
    theirs = messages.quoted_names(other.message)
    each_has_its_own = mine - theirs and theirs - mine
    # Elsewhere, one statement may quote whatever data it was given.
    names_matter = one.cause in _LOOKUPS or one.place != other.place or not one.place
    if not (names_matter and each_has_its_own):
        return _give_different_reasons(one, other)
    if one.cause == other.cause and one.cause in ("AttributeError", "ImportError"):
        # What is missing matters. The module or class that lacks it may have been renamed.
        missing = _MISSING_NAME.findall(one.message)
        return not missing or missing != _MISSING_NAME.findall(other.message)
    return True


def _give_different_reasons(one: Signature, other: Signature) -> bool:
    """Return whether both open alike, as with "Compilation failed:", and then go on in other words."""
    mine = [*messages.clauses(one.message), *one.context[:1]]
    theirs = [*messages.clauses(other.message), *other.context[:1]]
    shared = 0
    for my_clause, their_clause in zip(mine, theirs, strict=False):
        if messages.words(my_clause) != messages.words(their_clause):
            break
        shared += 1
    if not _ANNOUNCES_A_REASON.search(" ".join(mine[:shared])):
        return False
    reasons = (" ".join(mine[shared:]), " ".join(theirs[shared:]))
    both_say_something = all(len(messages.telling(reason)) >= 2 for reason in reasons)
    return both_say_something and messages.overlap(*reasons) < _OVER_A_THIRD


# Reasons to call two failures the same


def _is_same_check(one: Signature, other: Signature) -> bool:
    """Return whether the same statements lead all the way to where both errors were raised."""
    mine = [(step.function, step.statement) for step in one.steps]
    theirs = [(step.function, step.statement) for step in other.steps]
    return bool(mine) and mine == theirs and one.steps[-1].function == _function(one) == _function(other)


def _same_crash(one: Signature, other: Signature) -> bool:
    """Return whether the signal is the same, and so are the last words or else the place."""
    if one.cause != other.cause and UNKNOWN_EXIT not in (one.cause, other.cause):
        return False
    if one.message and other.message:
        return _overlap(one, other) >= _HALF or one.message == other.message
    if not one.place or not other.place:
        return True
    if _is_in_a_function(one) and _function(one) == _function(other):
        return True
    return one.statement == other.statement


def _same_words(one: Signature, other: Signature) -> bool:
    """Return whether the exception and its words are the same. Stock words count only where no place is known."""
    if one.cause != other.cause or _core_words(one) != _core_words(other):
        return False
    return bool(messages.telling(one.message)) or not one.place or not other.place


def _same_place(one: Signature, other: Signature) -> bool:
    """Return whether the same exception comes from the same code, and so was only reworded."""
    if one.cause != other.cause or not one.place or not other.place:
        return False
    same_statement = one.statement == other.statement
    if _function(one) != _function(other) and not (one.statement and same_statement):
        return False
    read_alike = _overlap(one, other) >= _OVER_A_THIRD
    one_says_nothing = not messages.telling(one.message) or not messages.telling(other.message)
    if _come_from_different_calls(one, other) and not read_alike:
        return False
    same_expression = _expression(one.statement) == _expression(other.statement)
    if _both_begin(one, other, "assert"):
        messages_name_a_case = _ONE_WORD.fullmatch(one.message) and _ONE_WORD.fullmatch(other.message)
        if same_statement and messages_name_a_case:  # one check in a loop
            return read_alike or one_says_nothing
        return same_expression
    if _both_begin(one, other, "raise") and not same_statement:
        return read_alike or (one.place == other.place and _is_in_a_function(one))
    # One statement that says two things got them from its data, so they must read alike.
    if read_alike or (one_says_nothing and same_expression):
        return True
    return _is_in_a_function(one) and messages.words(one.message) == messages.words(other.message)


def _come_from_different_calls(one: Signature, other: Signature) -> bool:
    """Return whether the project's code entered a library through two different statements."""
    if not all(side.entry and _is_in_a_library(side) for side in (one, other)):
        return False
    return _expression(one.entry) != _expression(other.entry)


def _subclassed(one: Signature, other: Signature) -> bool:
    """Return whether one error is the other, raised as a more exact class of exception."""
    if not _may_be_related(one, other):
        return False
    versions = _versions_with_both(one, other)
    same_words = _core_words(one) == _core_words(other)
    if versions == 2 or (versions == 1 and not same_words):
        return False
    mine, theirs = messages.telling(one.message), messages.telling(other.message)
    if same_words and mine:
        return True
    if not one.place or _function(one) != _function(other):
        return False
    if same_words:
        return _both_begin(one, other, "raise") or one.statement == other.statement
    overlap = _overlap(one, other)
    return overlap == 1 or (overlap > _HALF and len(mine & theirs) >= 2)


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
    """Return whether the heart of one message stands, word for word, somewhere in the other error."""
    heart = max(messages.clauses(one.message), key=lambda clause: len(messages.telling(clause)), default="")
    telling_words = len(messages.telling(heart))
    is_no_coincidence = telling_words >= 3 or (telling_words == 2 and len(heart.split()) >= 4)
    return is_no_coincidence and messages.contains([other.message, *other.context], heart)


# The parts of a signature


def _function(signature: Signature) -> str:
    return signature.place.rpartition(":")[2]


def _is_in_a_function(signature: Signature) -> bool:
    return _function(signature) != "<module>"


def _is_in_a_library(signature: Signature) -> bool:
    """Return whether it was raised below the statement through which the project's code was entered."""
    return signature.statement != signature.entry


def _without_place(signature: Signature) -> Signature:
    return replace(signature, place="", statement="", entry="")


def _core_words(signature: Signature) -> list[str]:
    return messages.words(messages.core(signature.message))


def _overlap(one: Signature, other: Signature) -> float:
    return messages.overlap(one.message, other.message)


def _both_begin(one: Signature, other: Signature, opening: str) -> bool:
    return one.statement.startswith(opening) and other.statement.startswith(opening)


def _versions_with_both(one: Signature, other: Signature) -> int:
    """Return in how many of the two versions of the code both statements stand near each other."""
    return (one.statement in other.rivals) + (other.statement in one.rivals)


def _expression(statement: str) -> str:
    """Return an `assert` without its message and its numbers, or another statement without strings and numbers."""
    if statement.startswith("assert "):
        return _NUMBER.sub("0", _MESSAGE_OF_AN_ASSERT.sub("", statement))
    return _STRING_OR_NUMBER.sub("", statement)
