"""One finding for each cause: what the searches show may join findings, or split one."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from matrix_bisect.model.test_id import TestId
from matrix_bisect.support.serial import digest

from .findings import Tracked, title


def _covering(tracked: Tracked, seen: Mapping[str, Sequence[str]]) -> Tracked:
    cells = {cell: tuple(dict.fromkeys(some)) for cell, some in seen.items() if some}
    tests = tuple(dict.fromkeys(test for some in cells.values() for test in some if test))
    heading = title(tracked.finding.signature or tracked.signatures[0], tests, list(cells))
    return replace(
        tracked, seen=cells, finding=replace(tracked.finding, cells=tuple(cells), tests=tests, title=heading)
    )


def split(tracked: Tracked, unexplained: Collection[str]) -> tuple[Tracked, Tracked]:
    """What its culprit explains, and a finding of their own for the functions of the `unexplained` tests."""
    functions, case = {test.partition("[")[0] for test in unexplained}, tracked.case
    assert case

    def part(apart: bool) -> Tracked:
        seen = tracked.seen.items()
        return _covering(
            tracked, {c: [t for t in some if (t.partition("[")[0] in functions) == apart] for c, some in seen}
        )

    rest, tests = part(True), tuple(unexplained)
    fingerprint = "mb-" + digest(case.fingerprint, tests[0].partition("[")[0])[:12]
    signature = replace(case.signature, test=TestId(tests[0]))
    case = replace(case, fingerprint=fingerprint, signature=signature, tests=tests[:1], others=tests, order=())
    finding = replace(rest.finding, fingerprint=fingerprint, signature=signature, detail="")
    return part(False), replace(rest, case=case, finding=finding)


def join(findings: Sequence[Tracked]) -> list[Tracked]:
    """Failures that read differently, or came on different nights, are one once they lead to the same change."""
    joined: dict[object, Tracked] = {}
    for tracked in findings:
        finding = tracked.finding
        deepest = [(c.kind, c.name, c.value) for c in finding.culprits if c.kind == finding.culprits[-1].kind]
        precise = deepest and deepest[0][0] in ("version", "commit")
        key = (finding.first_state == "lost", *deepest) if precise else finding.fingerprint
        if other := joined.get(key):
            first, second = sorted((other, tracked), key=lambda one: one.finding.state != "ongoing")
            seen = {c: [*first.seen.get(c, ()), *second.seen.get(c, ())] for c in {**first.seen, **second.seen}}
            whole = replace(
                first.finding,
                verdicts=(*first.finding.verdicts, *second.finding.verdicts),
                tracker=tuple({m.source: m for m in (*second.finding.tracker, *first.finding.tracker)}.values()),
            )
            tracked = _covering(replace(first, finding=whole, signatures=(*first.signatures, *second.signatures)), seen)
        joined[key] = tracked
    return list(joined.values())
