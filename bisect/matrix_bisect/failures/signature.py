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
from .googletest import read_failed_check
from .tracebacks import FATAL_ERROR, TRACEBACK, Error, Frame, read_dump, read_error

_SIGNALS_IN_A_DUMP = {
    "Segmentation fault": "SIGSEGV",
    "Aborted": "SIGABRT",
    "Bus error": "SIGBUS",
    "Illegal instruction": "SIGILL",
    "Floating point exception": "SIGFPE",
    "Floating-point exception": "SIGFPE",
}
_FATAL_SIGNALS = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGKILL)
_SHELL_ADDS_TO_A_SIGNAL = 128
# The files of the standard library, of our hooks and of pytest. A failure is never placed in them.
_MACHINERY = re.compile(
    r"<frozen |/lib/(python|pypy)\d[\d.t]*/(?!(site|dist)-packages)|_matrix_bisect|/bin/py\.?test$"
    r"|-packages/(_pytest|pytest|pluggy|xdist|execnet)[/_.]"
)
# The `if wrong: ` of `if wrong: raise ...`, which goes when the code is laid out on two lines.
_CLAUSE_IN_FRONT = re.compile(r"^(async|def|if|elif|else|for|while|with|try|except)\b.*?: *(?=(raise|assert)\b)")
_OPENING_OF_A_CHECK = re.compile(r"raise |assert |[\w.]*\bassert")
_SOURCE_IN_A_TRACEBACK = re.compile(r'(?m)^(  File ".*", line \d+.*\n)(?:    .*\n)+')
_SOURCE_IN_PYTESTS_REPORT = re.compile(r"(?m)^    (?:async )?def .*\n(?:(?:    .*)?\n)*>.*\n")

_LINES_KEPT = 12  # of an error
_LINES_SEARCHED = 60  # for the error, at the end of a command's output
_LINES_OF_NOISE = 400
_REACH_OF_RIVALS = 80  # lines of source, on each side
_MOST_RIVALS = 20


def of_error(error: Error, test: str | None = None) -> Signature:
    """Return the signature of an exception."""
    first, _, rest = error.message.partition("\n")
    lines = [line for line in [first, *messages.error_lines(rest)] if line.strip()]
    first_says_it = messages.words(messages.core(first)) and not first.endswith(":")
    headline = 0 if first_says_it else messages.headline(lines)
    bare = Signature("fail", "", _id(test), error.exception)
    return _with_place(_with_message(bare, lines, headline), error.frames)


def of_crash(returncode: int | None, output: str, test: str | None = None) -> Signature:
    """Return the signature of a process that died. `returncode` is None where it is not known."""
    exited = UNKNOWN_EXIT if returncode is None else f"exit status {returncode}"
    return of_signal(signal_name(returncode) or exited, output, test)


def of_signal(name: str, output: str, test: str | None = None) -> Signature:
    """Return the signature of a process that a signal killed. A dump in its output knows better than `name`."""
    dump = read_dump(output)
    cause = _SIGNALS_IN_A_DUMP.get(dump.fatal_error, name)
    crash = _with_place(Signature("crash", cause, _id(test), cause), dump.frames)
    message = _last_words(output) if cause == "SIGABRT" else ""
    text = cause
    if crash.place:
        text += f" in {crash.place}"
    if message:
        text += f": {message[: messages.LONGEST_LINE]}"
    return replace(crash, text=text, message=message, codes=codes_in(message))


def _last_words(output: str) -> str:
    """Return what a process said just before it aborted: a failed assert, or an uncaught C++ exception."""
    before_the_dump = output.partition(FATAL_ERROR)[0]
    last_line = messages.error_lines(before_the_dump[-2000:])[-1:]
    return messages.tidy(last_line[0]) if messages.looks_like_trouble(last_line) else ""


def of_hang(stack: str, test: str | None = None) -> Signature:
    """Return the signature of a process that ran into its cap."""
    return _with_place(Signature("hang", "TIMEOUT: still running at the cap", _id(test)), read_dump(stack).frames)


def of_output(returncode: int, stderr: str, output: str) -> Signature:
    """Return the signature of a command that ended badly. `output` is both of its streams."""
    if signal_name(returncode):
        return of_crash(returncode, stderr)
    stderr = messages.without_build_tools(stderr)
    output = messages.without_build_tools(output)
    if error := read_error(stderr):
        printed_before = output.rpartition(TRACEBACK)[0]
        if error.exception == "CalledProcessError" and _shows_trouble(printed_before):
            return of_output(returncode, stderr.rpartition(TRACEBACK)[0], printed_before)  # the child has said why
        return of_error(error)
    lines = messages.error_lines(stderr)[-_LINES_SEARCHED:]
    if not messages.looks_like_trouble([line for line in lines if not messages.only_sums_up(line)]):
        if error := read_error(output):
            return of_error(error)
        of_both_streams = messages.error_lines(output)[-_LINES_SEARCHED:]
        if messages.looks_like_trouble(of_both_streams) or not lines:
            lines = of_both_streams
    return _of_lines(f"exit status {returncode}", lines)


def of_report(test: TestId, message: str, output: str) -> Signature:
    """Return the signature of a test of which a runner has only text: its own words for the failure, and the output."""
    texts = [message, output]
    for text in texts:
        if error := read_error(text) or read_failed_check(text):
            return of_error(error, test)
    if messages.telling(message):
        return of_error(Error("Failed", message), test)
    lines = messages.error_lines(messages.without_build_tools(output))[-_LINES_SEARCHED:]
    # Without the name, all the tests that fail in silence would seem to have one cause.
    said = "\n".join(messages.final_error(lines)) or message or f"{test.within_file} gave no reason"
    return of_error(Error("Failed", said), test)


def signal_name(returncode: int | None) -> str | None:
    """Return the signal that killed a process, also where a shell reports it as 128 and its number."""
    if returncode is None:
        return None
    if returncode < 0:
        number = -returncode
    elif returncode - _SHELL_ADDS_TO_A_SIGNAL in _FATAL_SIGNALS:
        number = returncode - _SHELL_ADDS_TO_A_SIGNAL
    else:
        return None
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def _id(test: str | None) -> TestId | None:
    return None if test is None else TestId(test)


def _shows_trouble(output: str) -> bool:
    return messages.looks_like_trouble(messages.error_lines(output))


def _of_lines(cause: str, lines: Sequence[str]) -> Signature:
    """Return the signature of the last error in some lines of output."""
    error = messages.final_error(lines)
    return _with_message(Signature("fail", "", None, cause), error, messages.headline(error))


def _with_message(signature: Signature, lines: Sequence[str], headline: int) -> Signature:
    """Add an error's lines to a signature. The one at the index `headline` is its message."""
    tidied = [messages.tidy(line) for line in lines[:_LINES_KEPT]]
    message = tidied.pop(headline) if tidied else ""
    context = tuple(line[: messages.LONGEST_LINE] for line in tidied)
    codes = _first_codes([message, *context[:2]])  # a code may have a line to itself, just under the message
    return replace(signature, text=_text(signature, message), message=message, context=context, codes=codes)


def _text(signature: Signature, message: str) -> str:
    """Return the line that people are shown."""
    shown = message[: messages.LONGEST_LINE]
    if is_plain(signature):
        return shown or signature.cause
    shown = shown.removeprefix(f"{signature.cause}: ")
    if signature.cause and shown:
        return f"{signature.cause}: {shown}"
    return signature.cause or shown


def _first_codes(lines: Sequence[str]) -> tuple[str, ...]:
    for line in lines:
        if codes := codes_in(line):
            return codes
    return ()


def _with_place(signature: Signature, frames: Sequence[Frame]) -> Signature:
    """Add to a signature where in the code it happened."""
    frames = [frame for frame in frames if not _MACHINERY.search(frame.file)]
    frames = [replace(frame, line=_CLAUSE_IN_FRONT.sub("", frame.line)) for frame in frames]
    if not frames:
        return signature
    innermost = frames[-1]
    users_own = [frame for frame in frames if "-packages/" not in frame.file]
    return replace(
        signature,
        place=f"{_short_name(innermost.file)}:{innermost.function}",
        statement=innermost.line,
        entry=users_own[0].line if users_own else "",
        rivals=_rivals(innermost),
        steps=steps_to_check(signature.cause, frames) if signature.kind == "fail" else (),
    )


def _short_name(file: str) -> str:
    path = PurePath(file)
    return f"{path.parent.name}/{path.name}" if path.name == "__init__.py" else path.name


def _rivals(frame: Frame) -> tuple[str, ...]:
    """Return the statements nearby that could have failed in the same way, nearest first."""
    opening = _OPENING_OF_A_CHECK.match(frame.line)
    linecache.checkcache(frame.file)
    if not opening:
        return ()
    lines = [_CLAUSE_IN_FRONT.sub("", line.strip()) for line in linecache.getlines(frame.file)]
    if frame.line not in lines:
        return ()
    at = lines.index(frame.line)
    nearby = range(max(0, at - _REACH_OF_RIVALS), min(len(lines), at + _REACH_OF_RIVALS))
    nearest_first = [lines[index] for index in sorted(nearby, key=lambda index: abs(index - at))]
    rivals = [line for line in nearest_first if line.startswith(opening[0]) and line != frame.line]
    return tuple(rivals[:_MOST_RIVALS])


def noise_in(output: str) -> set[str]:
    """Return the lines that a passing run prints, which therefore describe no failure."""
    lines = output.split("\n")[-_LINES_OF_NOISE:]
    return {_bare_words(messages.tidy(line)) for line in lines} - {""}


def without_noise(signature: Signature, noise: Collection[str]) -> Signature:
    """Return the failure of a whole command without the lines in `noise`. Its message may be one of them."""
    if signature.kind != "fail" or signature.test:
        return signature
    context = tuple(line for line in signature.context if _bare_words(line) not in noise)
    if is_plain(signature):
        if _bare_words(signature.message) in noise:
            return _of_lines(signature.cause, context)
    elif _bare_words(signature.text) in noise and context:
        return _of_lines("exit status 1", context)  # a passing run prints that traceback too
    return replace(signature, context=context)


def _bare_words(line: str) -> str:
    return " ".join(messages.words(messages.mask(line)))


def common_text(signatures: Sequence[Signature]) -> str:
    """Return the text to show for a failure that was seen several times: the first that has its real words."""
    for signature in signatures:
        if not messages.is_masked(signature.text):
            return signature.text
    return signatures[0].text


def without_echoed_source(output: str) -> str:
    """Return the output without the source that tracebacks quote. A message that is only there was never raised."""
    return _SOURCE_IN_PYTESTS_REPORT.sub("", _SOURCE_IN_A_TRACEBACK.sub(r"\1", output))
