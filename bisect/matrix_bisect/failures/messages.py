"""The words of an error message: which are noise, which are stock, and which tell one failure from another."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from matrix_bisect.support.text import strip_escapes

_TEMPORARY = "/(?:private/)?(?:tmp|var/tmp|var/folders|dev/shm)"
_ENVIRONMENT = r"(?<![\w.:/\]\[<])/[^\s'\"(),:;\]]*/(?:site|dist)-packages/"
_NOISE = [
    (r"\b0x[0-9a-fA-F]{5,}\b", "<address>"),
    (r"\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b", "<id>"),
    (r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d([.,]\d+)?)?(Z|[+-]\d\d:?\d\d)?|\b\d\d:\d\d:\d\d([.,]\d+)?", "<time>"),
    (_ENVIRONMENT, ""),
    (rf"(?<![\w.:/\]\[<]){_TEMPORARY}/[^\s'\"(),:;\]]*?(\w+\.py\b|(?=[\s'\"(),:;\]]|$))", r"<tmp>/\1"),
    (r"(?<![\w.:/\]\[<>])/(?:[^\s'\"(),:;/\]]+/){3,}", "<dir>/"),
    (r"\btmp[a-z\d_]{8}\b", "<tmp>"),
    (r"(\.[a-z]{1,4}):\d+(:\d+)?\b", r"\1"),
    (r"(?i)\b(line|column|pid|process|port|thread|seed|attempt|rank)([ :=#]+)\d+", r"\1\2<n>"),
    (r"(?<![\w.])(?=[0-9a-f]*\d)(?=[0-9a-f]*[a-f])[0-9a-f]{7,}\b", "<id>"),
    (r"(?<![\w.])(\d+\.\d+(e[+-]?\d+)?(?!\.?\d)|\d{4,}|\d+(?= ?(ms|us|ns|s|seconds|[KMG]i?B|bytes)\b))", "<n>"),
    (r"[.]? Did you (mean|forget).*", ""),
]  # fmt: skip
_COMPILED = [(re.compile(pattern), replacement) for pattern, replacement in _NOISE]
_MASK = re.compile(r"<(address|id|time|tmp|dir|n)>")
LONGEST_LINE = 500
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
_ADVICE = re.compile(
    r"(?i)\W*(note|hint|help|tip|suggestions?|suggested|please|see|for more|try|if (you|this)|re-?run|report|"
    r"docs?|documentation|usage|info|debug|warn(ing)?)\b|.*\b\w*Warning: |\s*(-->|\d*\s*\||File \")|.*https?://"
)
_LABEL = re.compile(r"(?i)^(\W*(\[[^\]]*\]|([\w.]*(error|exception)|fatal|failed|failure|panic)(\[\w+\])?\s*:))+\s*")
_RUNNER = re.compile(r"g?make(\[\d+\])?: |ninja: build stopped|nox > |npm (ERR!|error)|error: Recipe `")
_SUMMARY = frozenset(
    """test tests build step job lane check checks session script suite run stage ci some one more see output above
    log logs details aborting exiting sorry rc""".split()  # noqa: SIM905
)
_DECORATION = " \t│┃║|╭╮╰╯─━═┌┐└┘=*#~!-_+>"


def normalise(line: str) -> str:
    """Without addresses, temporary paths, line numbers, and the numbers that differ from run to run."""
    line = " ".join(strip_escapes(line[:2000]).split())
    for pattern, replacement in _COMPILED:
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
    """For comparison: no case, no punctuation, no numbers."""
    return [word for word in re.findall(r"\w+", text.lower()) if not re.fullmatch(r"[\d_]+|n", word)]


def telling(text: str) -> set[str]:
    return set(words(text)) - _STOCK


def core(line: str) -> str:
    """Without `error:` and its like in front."""
    return _LABEL.sub("", line.strip(_DECORATION)).strip()


def overlap(one: str, other: str) -> float:
    """The share of the shorter message's telling words that the other has too."""
    mine, theirs = ({word[:5] for word in telling(text)} for text in (one, other))
    return len(mine & theirs) / min(len(mine), len(theirs)) if mine and theirs else 0.0


def quoted_names(text: str) -> set[str]:
    return set(re.findall(r"""['"`]([A-Za-z_][\w.]*)['"`]""", text))


def clauses(line: str) -> list[str]:
    return [part for part in re.split(r"[:;.!]\s+|\s[-–—]\s|\s\(|\)(?:\s|$)", core(line)) if words(part)]  # noqa: RUF001


def contains(body: Iterable[str], sentence: str) -> bool:
    """Return whether the sentence is in the body, even wrapped over several lines or with other noise in it."""
    lines = [line for text in body for line in text.split("\n")]
    return _has_words(lines, sentence) or _has_words(map(mask, lines), mask(sentence))


def _has_words(body: Iterable[str], sentence: str) -> bool:
    return f" {' '.join(words(sentence))} " in f" {' '.join(words(' '.join(body)))} "


def error_lines(text: str) -> list[str]:
    """The lines of an error that are about the error, without advice, warnings and quoted source."""
    kept, advice_depth = [], None
    for line in strip_escapes(text).split("\n"):
        bare = line.lstrip("│┃║")
        depth = len(bare) - len(bare.lstrip())
        if not re.search(r"\w", line) or (advice_depth is not None and depth > advice_depth):
            continue
        advice_depth = depth if _ADVICE.match(bare[:2000]) and not _LABEL.match(bare.strip()) else None
        if advice_depth is None:
            kept.append(bare.rstrip(" │┃║"))
    return kept


def without_build_tools(text: str) -> str:
    """make and its like say only that something under them failed."""
    return "\n".join(line for line in text.split("\n") if not _RUNNER.match(line))


def only_sums_up(line: str) -> bool:
    return telling(line) <= _SUMMARY


def looks_like_trouble(lines: Sequence[str]) -> bool:
    return any(_TROUBLE.search(line) for line in lines)


def final_error(lines: Sequence[str]) -> list[str]:
    """From the headline of the last error onwards; or, where nothing looks like one, the last line."""
    depths = {at: len(line) - len(line.lstrip()) for at, line in enumerate(lines) if _TROUBLE.search(line)}
    if not depths:
        return list(lines[-1:])
    depths = {at: depth for at, depth in depths.items() if not only_sums_up(lines[at])} or depths
    start = max(depths, key=lambda at: (-depths[at], at))
    while start - 1 in depths and depths[start - 1] <= depths[start] and len(telling(lines[start])) < 3:
        start -= 1  # "build failed" only sums up the line above it
    return list(lines[start:])


def headline(lines: Sequence[str]) -> int:
    """Which of an error's lines says what happened. A banner's title does not."""
    for at, line in enumerate(lines[:6]):
        titled = re.search(r"[─━═=*#~!-]{3}", line) or line.rstrip().endswith(":")
        if len(telling(core(line))) >= (2 if _LABEL.match(line.strip()) else 3) and not titled:
            return at
    return max(range(min(6, len(lines))), key=lambda at: (len(telling(core(lines[at]))), -at), default=0)


def tidy(line: str) -> str:
    """Return a line of a message as it is shown: without colours, a banner's border and our environment's path."""
    if re.match(r"\s*[^\w\s]{3}", line):
        line = line.strip(_DECORATION)
    return re.sub(_ENVIRONMENT, "", " ".join(strip_escapes(line[:2000]).split()))
