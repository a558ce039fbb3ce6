"""Whether a failure is in the tracker already. Looking alike is not enough."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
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
from matrix_bisect.model.probe import Signature
from matrix_bisect.model.results import TrackerMatch

_RAISED = re.compile(r"\b(\w*(?:Error|Exception))\b(?::[ \t]*([^\n`]*))?")
_SAID = re.compile(
    r"(?m)(?:^\W*(?:FAILED|ERROR) \S+::.*? - |^E {3}|`(?=assert ))([^\n`]+)|([^\n`.]*\b[Ee]rror: [^\n`]+)"
)
_PASSES = re.compile(r"\W*(still )?(passes|passed|works|is fine)\b(?! (alone|in isolation|locally|only|when|if|on))")
_FATAL = {
    "SIGSEGV": r"SIGSEGV|seg(mentation )?fault",
    "SIGABRT": r"SIGABRT|\babort",
    "hang": r"\bhang(s|ing)?\b|\bhung\b|\btime[sd]? ?out\b|deadlock",
}
_ANY_FATAL = "(?i)crashed|" + "|".join(_FATAL.values())
_MOST_SIMILAR = 3


@dataclass(frozen=True)
class _Entry:
    issue: Issue
    tests: frozenset[str]
    errors: tuple[Signature, ...]
    fatal: frozenset[str]
    codes: frozenset[str]

    def shows(self, signature: Signature) -> bool | None:
        """None where the issue gives no failure."""
        if not self.errors and not self.fatal:
            return None
        if signature.kind != "fail":
            return ("hang" if signature.kind == "hang" else signature.cause) in self.fatal
        if codes_conflict(signature.codes, self.codes):
            return False
        message = messages.mask(signature.message)
        quoted = len(messages.telling(message)) >= 2 and messages.contains([self.issue.body], signature.message)
        bare = Signature("fail", "", None, signature.cause, signature.message)
        errors = [replace(error, cause=error.cause or signature.cause) for error in self.errors]
        worded = [error for error in errors if error.message]
        return quoted or any(
            same_symptom(error, bare)
            or (error.cause == signature.cause and _is_start(messages.mask(error.message), message))
            for error in worded or errors
        )


def _is_start(short: str, whole: str) -> bool:
    """pytest's summary cuts a message off with three dots."""
    return not short or (short.endswith("...") and whole.startswith(short.removesuffix("...")))


class Tracker:
    def __init__(self, issues: Sequence[Issue], tests: Iterable[str]) -> None:
        suite = Suite(tests if issues else ())
        self._entries = [self._read(issue, suite) for issue in issues]

    @staticmethod
    def _read(issue: Issue, suite: Suite) -> _Entry:
        mentions, text = Mentions(), f"{issue.title}\n\n{issue.body}"
        ConsoleReader(mentions).read(text.split("\n"))
        prose = re.sub(r"~~.*?~~", "", text)
        names = [name.text for name in mentions.names] or re.findall(
            r"(?<![\w/])test_\w+\b(?!\.py)(?:\[[^\]\s]*\])?", prose
        )
        matches = [suite.find(name) for name in names if not _PASSES.match(split_id(name)[1])]
        raised = _RAISED.findall(prose)
        said = [one or other for one, other in _SAID.findall(prose) if not _RAISED.search(one or other)]
        raised += [("", text.strip().removeprefix("Failed: ")) for text in said if not re.search(_ANY_FATAL, text)]
        return _Entry(
            issue,
            frozenset(id for match in matches if not match.problem for id in match.ids),
            tuple(of_error(Error(name, message)) for name, message in dict.fromkeys(raised[:200])),
            frozenset(name for name, pattern in _FATAL.items() if re.search(f"(?i)(?<![\\w-])({pattern})", prose)),
            frozenset(code for line in prose.split("\n") for code in codes_in(line)),
        )

    def same(self, test: str, signature: Signature) -> TrackerMatch | None:
        for entry in self._entries:
            if entry.issue.open and test in entry.tests and (shown := entry.shows(signature)) is not False:
                return _match(
                    entry.issue,
                    True,
                    "it names the test and this failure" if shown else "it names the test, and no failure",
                )
        return None

    def filed(self, fingerprint: str, codes: Collection[str] = ()) -> TrackerMatch | None:
        """Return the open issue that carries the fingerprint, unless it gives other error codes than `codes`."""
        issues = (entry.issue for entry in self._entries if not codes_conflict(codes, entry.codes))
        found = next((issue for issue in issues if issue.open and fingerprint in issue.body + issue.title), None)
        return _match(found, True, "it carries this finding's fingerprint") if found else None

    def similar(
        self, tests: Collection[str], signature: Signature, values: Collection[str]
    ) -> tuple[TrackerMatch, ...]:
        """`values` are those of the axes in the affected cells."""
        ranked = []
        for entry in self._entries:
            named, shown, title = entry.tests.intersection(tests), entry.shows(signature), entry.issue.title
            lanes = [
                v
                for v in values
                if len(v) > 2
                and v != "none"
                and re.search(rf"(?<![\w.]){re.escape(v)}(?!\.?\w)", f"{title} {entry.issue.body}")
            ]
            ours = messages.telling(f"{messages.mask(signature.text)} {' '.join(list(tests)[:5])}")
            ours -= {"py", "test", "tests"}
            words = sorted(messages.telling(title) & ours)
            reasons = [
                (
                    named and shown is not False,
                    "it has the test and the failure but is closed, so this may be its return",
                ),
                (named, "it names the same test, with another failure"),
                (shown and signature.kind == "fail", "it has the same failure, but names none of these tests"),
                (lanes, f"it only shares the lane name {', '.join(lanes)}"),
                (len(words) >= 2, f"it only shares the words {', '.join(words)}"),
            ]
            rank = next((rank for rank, (holds, _) in enumerate(reasons) if holds), None)
            ranked += [] if rank is None else [(rank, _match(entry.issue, False, reasons[rank][1]))]
        return tuple(match for _, match in sorted(ranked, key=lambda pair: pair[0])[:_MOST_SIMILAR])

    def now_passing(self, passing: Collection[str]) -> list[str]:
        return [
            f"{entry.issue.number} ({entry.issue.title}): every test that it names passed"
            for entry in self._entries
            if entry.issue.open and entry.tests and all(test in passing for test in entry.tests)
        ]


def _match(issue: Issue, same: bool, reason: str) -> TrackerMatch:
    return TrackerMatch(source=issue.number, title=issue.title, url=issue.url, same=same, reason=reason)
