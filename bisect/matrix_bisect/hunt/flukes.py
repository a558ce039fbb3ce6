"""Finds the results that a boundary rests on although they may be accidents."""

from __future__ import annotations

from collections import Counter

from matrix_bisect.failures.comparison import masked
from matrix_bisect.search.boundary import Answer, Search
from matrix_bisect.search.forks import nodes_before

from .evidence import Evidence
from .trials import ProbeRequest

_MOST_FLUKES = 3  # more candidates than this that fail alike are no luck


def hang_under_full_cap(evidence: Evidence, failing: int) -> list[ProbeRequest]:
    """Return a run of the failing side, if only short caps have ended it so far."""
    failures = [trial for trial in evidence.judged_as("bad") if trial.node == failing]
    if all(map(evidence.caps.is_cut_short, failures)):
        return [evidence.request(failing, full_cap=True)]
    return []


def possible_flukes(evidence: Evidence, search: Search, answer: Answer) -> list[ProbeRequest]:
    """Return a second run of each candidate that hides the boundary with one failure, which few others have."""
    hiding = search.untestable.intersection([*nodes_before(search, answer.nodes), *answer.nodes])
    failures = {}
    for trial in evidence.counted:
        if trial.node in hiding and trial.failed and trial.outcome.signature:
            found = masked(trial.outcome.signature)
            failures[trial.node] = (found.test, found.cause, found.place, found.message.partition(":")[0])
    alike = Counter(failures.values())
    rare = [node for node, failure in failures.items() if alike[failure] <= _MOST_FLUKES]
    once = [node for node in rare if len(evidence.counted_at(node)) == 1]
    return [evidence.request(node, full_cap=True) for node in once]
