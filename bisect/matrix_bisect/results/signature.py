"""Takes the noise out of a failure, and says whether two failures are the same one."""

from __future__ import annotations

import linecache
import re
import signal
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import PurePath

from matrix_bisect.model.probe import Signature

from . import messages
from .tracebacks import Error, Frame, read_dump, read_error

_DUMP_NAMES = {
    "Segmentation fault": "SIGSEGV",
    "Aborted": "SIGABRT",
    "Bus error": "SIGBUS",
    "Illegal instruction": "SIGILL",
    "Floating point exception": "SIGFPE",
    "Floating-point exception": "SIGFPE",
}
_FATAL = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGKILL)
_MACHINERY = re.compile(
    r"<frozen |/lib/(python|pypy)\d[\d.t]*/(?!(site|dist)-packages)|_matrix_bisect|/bin/py\.?test$"
    r"|-packages/(_pytest|pytest|pluggy|xdist|execnet)[/_.]"
)
_HEADER = re.compile(r"^(async|def|if|elif|else|for|while|with|try|except)\b.*?: *(?=(raise|assert)\b)")
_LOOKUPS = ("AttributeError", "ImportError", "ModuleNotFoundError", "KeyError", "NameError", "TypeError")
_UNKNOWN_EXIT = "process exit"


def signal_name(returncode: int | None) -> str | None:
    """The signal that killed a process, or that a shell reports as 128 and its number."""
    if returncode is None or (returncode >= 0 and returncode - 128 not in _FATAL):
        return None
    number = -returncode if returncode < 0 else returncode - 128
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def _located(signature: Signature, frames: Sequence[Frame]) -> Signature:
    own = [replace(f, line=_HEADER.sub("", f.line)) for f in frames if not _MACHINERY.search(f.file)]
    if not own:
        return signature
    path = PurePath(own[-1].file)
    file = f"{path.parent.name}/{path.name}" if path.name == "__init__.py" else path.name
    entry = next((frame.line for frame in own if "-packages/" not in frame.file), "")
    place = f"{file}:{own[-1].function}"
    return replace(signature, place=place, statement=own[-1].line, entry=entry, rivals=_rivals(own[-1]))


def _rivals(frame: Frame) -> tuple[str, ...]:
    """The statements nearby that could have failed in the same way."""
    opening = re.match(r"raise [\w.]+|assert |[\w.]*\bassert", frame.line)
    linecache.checkcache(frame.file)
    lines = [_HEADER.sub("", line.strip()) for line in linecache.getlines(frame.file)] if opening else []
    if not opening or frame.line not in lines:
        return ()
    at = lines.index(frame.line)
    nearest = sorted(range(max(0, at - 80), min(len(lines), at + 80)), key=lambda number: abs(number - at))
    return tuple(lines[n] for n in nearest if lines[n].startswith(opening[0]) and lines[n] != frame.line)[:12]


def _with_lines(signature: Signature, lines: Sequence[str], at: int) -> Signature:
    tidied = [messages.tidy(line) for line in lines[:12]]
    message = tidied.pop(at) if tidied else ""
    if _is_plain(signature):
        text = message or signature.cause
    else:
        text = ": ".join(filter(None, [signature.cause, message.removeprefix(f"{signature.cause}: ")]))
    return replace(signature, text=text, message=message, context=tuple(tidied))


def of_error(error: Error, test: str | None = None) -> Signature:
    first, _, rest = error.message.partition("\n")
    lines = [line for line in [first, *messages.error_lines(rest)] if line.strip()]
    at = 0 if messages.words(messages.core(first)) and not first.endswith(":") else messages.headline(lines)
    return _located(_with_lines(Signature("fail", "", test, error.exception), lines, at), error.frames)


def of_crash(returncode: int | None, output: str, test: str | None = None) -> Signature:
    name, frames = read_dump(output)
    exited = _UNKNOWN_EXIT if returncode is None else f"exit status {returncode}"
    cause = _DUMP_NAMES.get(name) or signal_name(returncode) or exited
    found = _located(Signature("crash", cause, test, cause), frames)
    # An abort says why just before it dies: a failed assert, an uncaught C++ exception.
    said = messages.error_lines(output.partition("Fatal Python error: ")[0][-2000:])[-1:]
    message = messages.tidy(said[0]) if cause == "SIGABRT" and messages.looks_like_trouble(said) else ""
    where = f" in {found.place}" if found.place else ""
    return replace(found, text=f"{cause}{where}{message and ': '}{message}", message=message)


def of_hang(stack: str, test: str | None = None) -> Signature:
    return _located(Signature("hang", "TIMEOUT: still running at the cap", test), read_dump(stack)[1])


def of_output(returncode: int, stderr: str, output: str) -> Signature:
    """Of a command that ended badly. `output` is both of its streams."""
    if signal_name(returncode):
        return of_crash(returncode, stderr)
    stderr, output = messages.without_runners(stderr), messages.without_runners(output)
    if error := read_error(stderr):
        before, printed = (text.rpartition("Traceback (most recent call last)")[0] for text in (stderr, output))
        if error.exception == "CalledProcessError" and messages.looks_like_trouble(messages.error_lines(printed)):
            return of_output(returncode, before, printed)  # the child has said what is wrong
        return of_error(error)
    lines = messages.error_lines(stderr)[-60:]
    if not messages.looks_like_trouble([line for line in lines if not messages.only_sums_up(line)]):
        if error := read_error(output):
            return of_error(error)
        everything = messages.error_lines(output)[-60:]
        lines = everything if messages.looks_like_trouble(everything) or not lines else lines
    lines = messages.final_error(lines)
    return _with_lines(Signature("fail", "", None, f"exit status {returncode}"), lines, messages.headline(lines))


def noise_in(output: str) -> set[str]:
    """The lines that a passing run prints, which therefore describe no failure."""
    return {" ".join(messages.words(messages.tidy(line))) for line in output.split("\n")[-400:]} - {""}


def without_noise(signature: Signature, noise: Collection[str]) -> Signature:
    def is_noise(line: str) -> bool:
        return " ".join(messages.words(line)) in noise

    plain = _is_plain(signature)
    if signature.kind != "fail" or signature.test:
        return signature
    context = tuple(line for line in signature.context if not is_noise(line))
    if not is_noise(signature.message if plain else signature.text) or not (plain or context):
        return replace(signature, context=context)
    lines = messages.final_error(context)
    bare = Signature("fail", "", None, signature.cause if plain else "exit status 1")
    return _with_lines(bare, lines, messages.headline(lines))


def common_text(signatures: Sequence[Signature]) -> str:
    """The first one's text, less the numbers that the others show to vary."""
    pieces = re.split(r"(\b\d+\b)", signatures[0].text)
    for other in signatures[1:]:
        theirs = re.split(r"(\b\d+\b)", other.text)
        if theirs[::2] == pieces[::2]:
            pieces = [mine if mine == its else "<n>" for mine, its in zip(pieces, theirs, strict=True)]
    return "".join(pieces)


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
    return in_library or bool(messages.telling(signature.message))


def same_symptom(one: Signature, other: Signature) -> bool:
    if one.kind != other.kind:
        return False
    if one.kind == "hang":
        return True
    if one.kind == "crash":
        return _same_crash(one, other)
    if _stand_side_by_side(one, other) or _about_different_things(one, other):
        return False
    return _same_words(one, other) or _same_place(one, other) or _rewrapped(one, other) or _rewrapped(other, one)


def _same_crash(one: Signature, other: Signature) -> bool:
    if one.cause != other.cause and _UNKNOWN_EXIT not in (one.cause, other.cause):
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


def _is_plain(signature: Signature) -> bool:
    return signature.cause.startswith("exit ")


def _stand_side_by_side(one: Signature, other: Signature) -> bool:
    """Neither statement is a rewording of the other if one version of the code has both."""
    if all(side.statement.startswith("<line ") for side in (one, other)):
        return one.statement != other.statement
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


def _rewrapped(one: Signature, other: Signature) -> bool:
    """The heart of one's message stands, word for word, somewhere in the other's error."""
    heart = max(messages.clauses(one.message), key=lambda clause: len(messages.telling(clause)), default="")
    distinctive = len(messages.telling(heart)) >= 3 or (len(messages.telling(heart)) == 2 and len(heart.split()) >= 4)
    return distinctive and messages.contains([other.message, *other.context], heart)


def without_echoed_source(output: str) -> str:
    """Tracebacks quote source lines, and a message that is only quoted there was never raised."""
    output = re.sub(r'(?m)^(  File ".*", line \d+.*\n)(?:    .*\n)+', r"\1", output)
    return re.sub(r"(?m)^    (?:async )?def .*\n(?:(?:    .*)?\n)*>.*\n", "", output)
