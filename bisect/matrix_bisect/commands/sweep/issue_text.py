"""Reads which tests and which failures an issue speaks of, from the text that a person wrote."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from matrix_bisect.failures import messages
from matrix_bisect.failures.codes import codes_conflict, codes_in
from matrix_bisect.failures.signature import of_error, same_symptom
from matrix_bisect.failures.tracebacks import Error
from matrix_bisect.inputs.failures.console import ConsoleReader
from matrix_bisect.inputs.failures.lists import split_id
from matrix_bisect.inputs.failures.mentions import Mentions
from matrix_bisect.inputs.failures.names import Suite
from matrix_bisect.inputs.failures.trackers import Issue
from matrix_bisect.model.signature import Signature

_STRUCK_OUT = re.compile(r"~~.*?~~")
# `test_add` or `test_add[x]` in a sentence, but not the file `test_add.py`.
_BARE_TEST_NAME = re.compile(r"(?<![\w/])test_\w+\b(?!\.py)(?:\[[^\]\s]*\])?")
# What follows the name of a test that is said to pass. "Passes alone" and the like still report a failure.
_PASSES = re.compile(r"\W*(still )?(passes|passed|works|is fine)\b(?! (alone|in isolation|locally|only|when|if|on))")
# The name of an exception, and its message if it has one.
_EXCEPTION = re.compile(r"\b(\w*(?:Error|Exception))\b(?::[ \t]*([^\n`]*))?")
# A message that may come without the name of its exception.
_MESSAGE = re.compile(
    r"(?:^\W*(?:FAILED|ERROR) \S+::.*? - "  # after a test in pytest's summary,
    r"|^E {3}"  # on a line of pytest's traceback,
    r"|`(?=assert ))"  # or as an assertion in backticks;
    r"([^\n`]+)"
    r"|([^\n`.]*\b[Ee]rror: [^\n`]+)",  # or else a phrase such as "CUDA error: ..."
    re.MULTILINE,
)
# The words that people use for each way in which a process dies.
_FATAL_WORDS = {
    "SIGSEGV": r"SIGSEGV|seg(mentation )?fault",
    "SIGABRT": r"SIGABRT|\babort",
    "hang": r"\bhang(s|ing)?\b|\bhung\b|\btime[sd]? ?out\b|deadlock",
}
_ANY_FATAL_WORD = re.compile("|".join(["crashed", *_FATAL_WORDS.values()]), re.IGNORECASE)
_MOST_ERRORS = 200
_TELLING_WORDS_IN_A_QUOTE = 2  # with fewer, a message could be in an issue by chance


@dataclass(frozen=True)
class IssueReport:
    """What an issue reports."""

    issue: Issue
    tests: frozenset[str]  # ids in tonight's suite
    errors: tuple[Signature, ...]
    fatal: frozenset[str]  # signals, and "hang"
    codes: frozenset[str]  # error codes

    @classmethod
    def read(cls, issue: Issue, suite: Suite) -> IssueReport:
        """Read an issue, and hold the names in it against the suite."""
        text = f"{issue.title}\n\n{issue.body}"
        prose = _STRUCK_OUT.sub("", text)
        codes: set[str] = set()
        for line in prose.split("\n"):
            codes.update(codes_in(line))
        return cls(issue, _failing_tests(text, prose, suite), _errors(prose), _fatal_ends(prose), frozenset(codes))

    @property
    def gives_a_failure(self) -> bool:
        """Whether it says how anything fails."""
        return bool(self.errors or self.fatal)

    def shows(self, signature: Signature) -> bool:
        """Return whether it gives this failure."""
        if not self.gives_a_failure:
            return False
        if signature.kind == "hang":
            return "hang" in self.fatal
        if signature.kind != "fail":
            return signature.cause in self.fatal
        if codes_conflict(signature.codes, self.codes):
            return False
        if self._quotes(signature.message):
            return True
        # The bare name of an exception counts only where the issue gives no message at all.
        with_message = [error for error in self.errors if error.message]
        return any(_is_same_error(error, signature) for error in with_message or self.errors)

    def _quotes(self, message: str) -> bool:
        is_telling = len(messages.telling(messages.mask(message))) >= _TELLING_WORDS_IN_A_QUOTE
        return is_telling and messages.contains([self.issue.body], message)


def _is_same_error(reported: Signature, failure: Signature) -> bool:
    """Return whether an error in an issue, which has no place and may lack its exception, is this failure."""
    reported = replace(reported, cause=reported.cause or failure.cause)
    if same_symptom(reported, Signature("fail", "", cause=failure.cause, message=failure.message)):
        return True
    if reported.cause != failure.cause:
        return False
    message = messages.mask(reported.message)
    if not message:
        return True
    # pytest's summary cuts a message off with three dots.
    return message.endswith("...") and messages.mask(failure.message).startswith(message.removesuffix("..."))


def _failing_tests(text: str, prose: str, suite: Suite) -> frozenset[str]:
    mentions = Mentions()
    ConsoleReader(mentions).read(text.split("\n"))
    # A row of dots shows that something in a file failed. That does not make every failure in it known.
    names = [name.text for name in mentions.names if not (name.weak and name.text.endswith(".py"))]
    names = names or _BARE_TEST_NAME.findall(prose)
    tests: set[str] = set()
    for name in names:
        _, rest_of_line = split_id(name)
        if _PASSES.match(rest_of_line):
            continue
        match = suite.find(name)
        if not match.problem:
            tests.update(match.ids)
    return frozenset(tests)


def _errors(prose: str) -> tuple[Signature, ...]:
    named = _EXCEPTION.findall(prose)
    for found in _MESSAGE.finditer(prose):
        message = found[1] or found[2]
        if not _EXCEPTION.search(message) and not _ANY_FATAL_WORD.search(message):
            named.append(("", message.strip().removeprefix("Failed: ")))
    distinct = dict.fromkeys(named[:_MOST_ERRORS])
    return tuple(of_error(Error(exception, message)) for exception, message in distinct)


def _fatal_ends(prose: str) -> frozenset[str]:
    ends = set()
    for end, words in _FATAL_WORDS.items():
        # Not as a part of another word, such as `--timeout`.
        if re.search(rf"(?<![\w-])({words})", prose, re.IGNORECASE):
            ends.add(end)
    return frozenset(ends)
