"""The words of an error message: which are noise, which are stock, and which tell one failure from another."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from matrix_bisect.support.text import strip_escapes

_TEMPORARY = "/(?:private/)?(?:tmp|var/tmp|var/folders|dev/shm)"
_ENVIRONMENT = r"(?<![\w.:/\]\[<])/[^\s'\"(),:;\]]*/(?:site|dist)-packages/"
# What differs from run to run, and the mask that stands for it.
_NOISE = [
    (r"\b0x[0-9a-fA-F]{5,}\b", "<address>"),
    (r"\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b", "<id>"),
    (r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d([.,]\d+)?)?(Z|[+-]\d\d:?\d\d)?|\b\d\d:\d\d:\d\d([.,]\d+)?", "<time>"),
    (_ENVIRONMENT, ""),
    (rf"(?<![\w.:/\]\[<]){_TEMPORARY}/[^\s'\"(),:;\]]*?(\w+\.py\b|(?=[\s'\"(),:;\]]|$))", r"<tmp>/\1"),
    (r"(?<![\w.:/\]\[<>])/(?:[^\s'\"(),:;/\]]+/){3,}", "<dir>/"),
    (r"\btmp[a-z\d_]{8}\b", "<tmp>"),
    (r"(\.[a-z]{1,4}):\d+(:\d+)?\b", r"\1"),  # a line and a column after a file
    (r"(?i)\b(line|column|pid|process|port|thread|seed|attempt|rank)([ :=#]+)\d+", r"\1\2<n>"),
    (r"(?<![\w.])(?=[0-9a-f]*\d)(?=[0-9a-f]*[a-f])[0-9a-f]{7,}\b", "<id>"),  # a hash
    # Decimals, long numbers and numbers with a unit. A short whole number may be a code or a shape, and stays.
    (r"(?<![\w.])(\d+\.\d+(e[+-]?\d+)?(?!\.?\d)|\d{4,}|\d+(?= ?(ms|us|ns|s|seconds|[KMG]i?B|bytes)\b))", "<n>"),
    (r"[.]? Did you (mean|forget).*", ""),
]  # fmt: skip
_NOISE_PATTERNS = [(re.compile(pattern), replacement) for pattern, replacement in _NOISE]
_MASK = re.compile(r"<(address|id|time|tmp|dir|n)>")
LONGEST_LINE = 500
_MOST_READ = 2000  # characters of a line
_STEM = 5  # letters, so that "compile" and "compiling" are one word
_REACH_OF_A_HEADLINE = 6  # lines
# Words that any error may have. All others are "telling".
_STOCK = frozenset(
    """a an the is are was were be been being of to in on at for from by with without while during when and or
    not no it its this that these there has have had do does did can cannot could as but so if than then t s
    error errors exception fail fails failed failure fatal internal unexpected unexpectedly occurred something
    went wrong problem warning assert assertion true false none nonetype object type value argument str int
    float list dict tuple index out range division zero subscriptable iterable callable attribute module named
    name import where expected got actual exit exited status code command returned non n id tmp dir time
    address traceback compilation compiler compile runtime""".split()  # noqa: SIM905
)
_TROUBLE = re.compile(
    r"(?i)error|exception|\bfail|fatal|panic|abort|cannot|can't|could not|unable|invalid|unsupported|"
    r"not (found|supported)|mismatch|denied|\bwrong|\bbad\b|\bbroken|\bexpected|assert"
)
# The start of a line that is no part of the error: a hint, a warning, quoted source or a link.
_ADVICE = re.compile(
    r"(?i)\W*(note|hint|help|tip|suggestions?|suggested|please|see|for more|try|if (you|this)|re-?run|report|"
    r"docs?|documentation|usage|info|debug|warn(ing)?)\b|.*\b\w*Warning: |\s*(-->|\d*\s*\||File \")|.*https?://"
)
# What stands in front of a message, such as "[rank 0] RuntimeError: ".
_LABEL = re.compile(r"(?i)^(\W*(\[[^\]]*\]|([\w.]*(error|exception)|fatal|failed|failure|panic)(\[\w+\])?\s*:))+\s*")
_BUILD_TOOL = re.compile(r"g?make(\[\d+\])?: |ninja: build stopped|nox > |npm (ERR!|error)|error: Recipe `")
# The words of a line such as "Some tests failed, see the log above".
_SUMMARY = frozenset(
    """test tests build step job lane check checks session script suite run stage ci some one more see output above
    log logs details aborting exiting sorry rc""".split()  # noqa: SIM905
)
_SIDES = "│┃║"
_RULE = re.compile(r"[─━═=*#~!-]{3}")
_DECORATION = " \t│┃║|╭╮╰╯─━═┌┐└┘=*#~!-_+>"


def normalise(line: str) -> str:
    """Return a line without addresses, temporary paths, line numbers, and the numbers that differ from run to run."""
    line = " ".join(strip_escapes(line[:_MOST_READ]).split())
    for pattern, replacement in _NOISE_PATTERNS:
        line = pattern.sub(replacement, line)
    return line


@lru_cache(maxsize=8192)
def mask(line: str) -> str:
    """Return a line of a message as it is compared. People are never shown this form."""
    return normalise(line)[:LONGEST_LINE]


def is_masked(text: str) -> bool:
    """Return whether a text has masks in it, as those that older versions stored do."""
    return bool(_MASK.search(text))


def words(text: str) -> list[str]:
    """Return the words of a text in lower case, without numbers or the masks that stand for them."""
    return [word for word in re.findall(r"\w+", text.lower()) if not re.fullmatch(r"[\d_]+|n", word)]


def telling(text: str) -> set[str]:
    """Return the words that can tell this message from another."""
    return set(words(text)) - _STOCK


def core(line: str) -> str:
    """Return a line without `error:` and its like in front."""
    return _LABEL.sub("", line.strip(_DECORATION)).strip()


def overlap(one: str, other: str) -> float:
    """Return the share of the shorter message's telling words that the other has too."""
    mine = {word[:_STEM] for word in telling(one)}
    theirs = {word[:_STEM] for word in telling(other)}
    if not mine or not theirs:
        return 0.0
    return len(mine & theirs) / min(len(mine), len(theirs))


def quoted_names(text: str) -> set[str]:
    """Return the identifiers that stand in quotes."""
    return set(re.findall(r"""['"`]([A-Za-z_][\w.]*)['"`]""", text))


def clauses(line: str) -> list[str]:
    """Return the parts of a message between its colons, full stops, dashes and brackets."""
    parts = re.split(r"[:;.!]\s+|\s[-–—]\s|\s\(|\)(?:\s|$)", core(line))  # noqa: RUF001
    return [part for part in parts if words(part)]


def contains(body: Iterable[str], sentence: str) -> bool:
    """Return whether the sentence is in the body, even wrapped over several lines or with other noise in it."""
    lines = [line for text in body for line in text.split("\n")]
    return _has_words(lines, sentence) or _has_words(map(mask, lines), mask(sentence))


def _has_words(body: Iterable[str], sentence: str) -> bool:
    wanted = " ".join(words(sentence))
    present = " ".join(words(" ".join(body)))
    return f" {wanted} " in f" {present} "


def error_lines(text: str) -> list[str]:
    """Return the lines of an error that are about the error, without advice, warnings and quoted source."""
    kept = []
    advice_indent = None  # while we are inside a piece of advice
    for boxed in strip_escapes(text).split("\n"):
        line = boxed.lstrip(_SIDES)
        continues_advice = advice_indent is not None and _indent(line) > advice_indent
        if continues_advice or not re.search(r"\w", line):
            continue
        if _ADVICE.match(line[:_MOST_READ]) and not _has_label(line):
            advice_indent = _indent(line)
        else:
            advice_indent = None
            kept.append(line.rstrip(" " + _SIDES))
    return kept


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _has_label(line: str) -> bool:
    return bool(_LABEL.match(line.strip()))


def without_build_tools(text: str) -> str:
    """Return output without the lines of make and its like, which say only that something under them failed."""
    return "\n".join(line for line in text.split("\n") if not _BUILD_TOOL.match(line))


def only_sums_up(line: str) -> bool:
    """Return whether a line says no more than that something failed."""
    return telling(line) <= _SUMMARY


def looks_like_trouble(lines: Sequence[str]) -> bool:
    """Return whether any line has a word such as "error" or "cannot"."""
    return any(_TROUBLE.search(line) for line in lines)


def final_error(lines: Sequence[str]) -> list[str]:
    """Return the lines from the start of the last error onwards. Where nothing looks like one, return the last line."""
    troubled = {at for at, line in enumerate(lines) if _TROUBLE.search(line)}
    if not troubled:
        return list(lines[-1:])
    candidates = {at for at in troubled if not only_sums_up(lines[at])} or troubled
    outermost = min(_indent(lines[at]) for at in candidates)
    starts = {at for at in candidates if _indent(lines[at]) == outermost}  # the others are details of these
    start = max(starts)
    while start - 1 in starts and len(telling(lines[start])) < 3:
        start -= 1  # "linker failed" only sums up the line above it
    return list(lines[start:])


def headline(lines: Sequence[str]) -> int:
    """Return the index of the line that says what happened. A banner's title does not."""
    lines = lines[:_REACH_OF_A_HEADLINE]
    telling_words = [len(telling(core(line))) for line in lines]
    for at, line in enumerate(lines):
        is_title = _RULE.search(line) or line.rstrip().endswith(":")
        enough = 2 if _has_label(line) else 3
        if telling_words[at] >= enough and not is_title:
            return at
    return telling_words.index(max(telling_words)) if lines else 0


def tidy(line: str) -> str:
    """Return a line of a message as it is shown: without colours, a banner's border and our environment's path."""
    if re.match(r"\s*[^\w\s]{3}", line):
        line = line.strip(_DECORATION)
    return re.sub(_ENVIRONMENT, "", " ".join(strip_escapes(line[:_MOST_READ]).split()))
