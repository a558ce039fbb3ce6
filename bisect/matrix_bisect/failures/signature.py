"""Makes the signature of a failure from an error, a crash, a hang or what a command printed."""

from __future__ import annotations

import linecache
import re
import signal
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import PurePath

from matrix_bisect.model.signature import Signature
from matrix_bisect.model.test_id import TestId

from . import messages
from .checks import steps_to_check
from .codes import codes_in
from .comparison import UNKNOWN_EXIT, is_plain
from .comparison import is_distinctive as is_distinctive
from .comparison import same_cause as same_cause
from .comparison import same_failure as same_failure
from .comparison import same_symptom as same_symptom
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
    steps = steps_to_check(signature.cause, own) if signature.kind == "fail" else ()
    return replace(signature, place=place, statement=own[-1].line, entry=entry, rivals=_rivals(own[-1]), steps=steps)


def _rivals(frame: Frame) -> tuple[str, ...]:
    """The statements nearby that could have failed in the same way."""
    opening = re.match(r"raise |assert |[\w.]*\bassert", frame.line)
    linecache.checkcache(frame.file)
    lines = [_HEADER.sub("", line.strip()) for line in linecache.getlines(frame.file)] if opening else []
    if not opening or frame.line not in lines:
        return ()
    at = lines.index(frame.line)
    nearest = sorted(range(max(0, at - 80), min(len(lines), at + 80)), key=lambda number: abs(number - at))
    return tuple(lines[n] for n in nearest if lines[n].startswith(opening[0]) and lines[n] != frame.line)[:20]


def _with_lines(signature: Signature, lines: Sequence[str], at: int) -> Signature:
    tidied = [messages.tidy(line) for line in lines[:12]]
    message = tidied.pop(at) if tidied else ""
    context = tuple(line[: messages.LONGEST_LINE] for line in tidied)
    shown = message[: messages.LONGEST_LINE]
    if is_plain(signature):
        text = shown or signature.cause
    else:
        text = ": ".join(filter(None, [signature.cause, shown.removeprefix(f"{signature.cause}: ")]))
    # A code may have a line to itself, just under the message.
    codes = next(filter(None, map(codes_in, [message, *context[:2]])), ())
    return replace(signature, text=text, message=message, context=context, codes=codes)


def _id(test: str | None) -> TestId | None:
    return None if test is None else TestId(test)


def of_error(error: Error, test: str | None = None) -> Signature:
    first, _, rest = error.message.partition("\n")
    lines = [line for line in [first, *messages.error_lines(rest)] if line.strip()]
    at = 0 if messages.words(messages.core(first)) and not first.endswith(":") else messages.headline(lines)
    return _located(_with_lines(Signature("fail", "", _id(test), error.exception), lines, at), error.frames)


def of_crash(returncode: int | None, output: str, test: str | None = None) -> Signature:
    name, frames = read_dump(output)
    exited = UNKNOWN_EXIT if returncode is None else f"exit status {returncode}"
    cause = _DUMP_NAMES.get(name) or signal_name(returncode) or exited
    found = _located(Signature("crash", cause, _id(test), cause), frames)
    # An abort says why just before it dies: a failed assert, an uncaught C++ exception.
    said = messages.error_lines(output.partition("Fatal Python error: ")[0][-2000:])[-1:]
    message = messages.tidy(said[0]) if cause == "SIGABRT" and messages.looks_like_trouble(said) else ""
    where = f" in {found.place}" if found.place else ""
    text = f"{cause}{where}{message and ': '}{message[: messages.LONGEST_LINE]}"
    return replace(found, text=text, message=message, codes=codes_in(message))


def of_hang(stack: str, test: str | None = None) -> Signature:
    return _located(Signature("hang", "TIMEOUT: still running at the cap", _id(test)), read_dump(stack)[1])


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
    return {_bare_words(messages.tidy(line)) for line in output.split("\n")[-400:]} - {""}


def _bare_words(line: str) -> str:
    return " ".join(messages.words(messages.mask(line)))


def without_noise(signature: Signature, noise: Collection[str]) -> Signature:
    def is_noise(line: str) -> bool:
        return _bare_words(line) in noise

    plain = is_plain(signature)
    if signature.kind != "fail" or signature.test:
        return signature
    context = tuple(line for line in signature.context if not is_noise(line))
    if not is_noise(signature.message if plain else signature.text) or not (plain or context):
        return replace(signature, context=context)
    lines = messages.final_error(context)
    bare = Signature("fail", "", None, signature.cause if plain else "exit status 1")
    return _with_lines(bare, lines, messages.headline(lines))


def common_text(signatures: Sequence[Signature]) -> str:
    """Return the text to show for a failure that was seen several times: the first that has its real words."""
    texts = [signature.text for signature in signatures]
    return next((text for text in texts if not messages.is_masked(text)), texts[0])


def without_echoed_source(output: str) -> str:
    """Tracebacks quote source lines, and a message that is only quoted there was never raised."""
    output = re.sub(r'(?m)^(  File ".*", line \d+.*\n)(?:    .*\n)+', r"\1", output)
    return re.sub(r"(?m)^    (?:async )?def .*\n(?:(?:    .*)?\n)*>.*\n", "", output)
