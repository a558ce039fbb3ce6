"""A bug report can be filed as it is: it fits, has no path of ours, and says what was seen."""

import re
from dataclasses import replace

import pytest

from matrix_bisect.model import results
from matrix_bisect.model.probe import Point, Signature
from matrix_bisect.model.results import Check, Culprit, Group, Proof, RunResult, TriageResult
from matrix_bisect.report.bug_report.paths import without_local_paths
from matrix_bisect.report.outputs import FORMATS

report = FORMATS["markdown"]


def found(culprit, *checks, **more):
    sides = ("bad", "good") if culprit.direction == "fixed" else ("good", "bad")
    proved = [
        Check(kind=kind, candidate=name, judgement=judgement, text="")
        for kind, name, judgement in zip(("before", "after"), (culprit.previous, culprit.value), sides, strict=True)
    ]
    more = {"signature": Signature("crash", "SIGSEGV"), "direction": culprit.direction, **more}
    return RunResult(status="found", culprits=(culprit,), proof=Proof(proven=True, checks=(*proved, *checks)), **more)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ('File "/x/env/lib/python3.12/site-packages/a/b.py", line 1', 'File "site-packages/a/b.py", line 1'),
        ("../../c/lib/python3.9/site-packages/a.py:3: Error", "site-packages/a.py:3: Error"),
        ('File "/opt/py/lib/python3.13t/ctypes/__init__.py"', 'File "python3.13t/ctypes/__init__.py"'),
        (f'File "/ci/cache/checkouts/{"0a" * 10}/1/app/src/m.py"', 'File "src/m.py"'),
        ('File "/builds/secret project/t.py", line 2', 'File "…/t.py", line 2'),
        ("cannot open '/home/ana/plans/data.csv'", "cannot open '…/data.csv'"),
        ("P=/usr/lib:/Users/ana/lib:/home/ana", "P=/usr/lib:…/lib:~"),
        ("404 for /api/v1/users/7, https://example.org/home/ana/x and /dev/null", None),
    ],
)
def test_local_paths_go_and_others_stay(text, shown):
    assert without_local_paths(text) == (shown or text)


def test_a_fix_reads_as_a_fix():
    fix = Culprit(kind="version", name="lib", previous="1.1", value="1.2", direction="fixed")
    text = report(found(fix, other_failures={"ImportError": ("1.0",)}))
    assert text.startswith("# `SIGSEGV (fixed by lib 1.2)`")
    assert "**Last bad:** `lib 1.1`" in text and "**First good:** `lib 1.2`" in text and "use `lib 1.2`" in text
    assert not re.search("(?i)blame|culprit|introduc|cause|first bad", text)


def test_a_workaround_is_given_only_if_it_was_seen_to_pass():
    commit = Culprit(kind="commit", name="app", previous="a" * 40, value="b" * 40, direction="introduced")
    undone = Check(kind="undone", candidate="HEAD", judgement="good", text="HEAD passes without it")
    assert "Workaround: revert `bbbbbbbbbb`" in report(found(commit, undone))
    not_all = replace(undone, judgement="bad", text="HEAD fails without it too", is_in_reason=True)
    text = report(found(commit, not_all, reason="HEAD fails without it too."))
    assert "Workaround" not in text and text.count("fails without it too") == 1


def test_a_huge_triage_fits_in_an_issue_and_keeps_its_counts():
    hang = Signature("hang", "TIMEOUT " + "very long " * 500)
    stack = (
        "Stack 0x1 (most recent call first):\n"
        + '  File "k.py", line 1 in spin\n'
        + '  File "b.py", line 2 in f\n' * 999
    )
    tests = [
        results.TestVerdict(id=f"test_{n}.py::test_é[{n}]", verdict="hang", reason="r" * 999, detail=stack)
        for n in range(5000)
    ]
    groups = tuple(Group(verdict="hang", signature=hang.text, tests=(test.id,)) for test in tests[:900])
    point = Point(python="3.12.1", installed={f"package-{n}": "1.0" for n in range(9000)})
    text = report(TriageResult(tests=tuple(tests), groups=groups, point=point, cap=660))
    assert 30_000 < len(text.encode()) <= 65_536 and len(text.partition("\n")[0]) <= 256
    listed = len(re.findall(r"(?m)^- `test_\d+", text))
    assert "## Hangs (5000)" in text and f"{5000 - listed:,} more lines did not fit" in text
    assert "line 1 in spin" in text and "3.12.1" in text and text.count("```") % 2 == 0


def test_a_fix_between_two_cells_says_which_settings_matter():
    axis = Culprit(kind="axis", name="dsl", previous="1.3", value="1.0")
    fix = Culprit(kind="version", name="lib", previous="1.1", value="1.2", direction="fixed")
    rules = (results.Rule(text="fails if and only if dsl < 1.3 and ffi = on", cells=("a",), signature="SIGSEGV"),)
    text = report(replace(found(fix, rules=rules), culprits=(axis, fix)))
    assert "`dsl 1.0 → 1.3`" in text and "With `SIGSEGV` it fails if and only if dsl < 1.3 and ffi = on." in text


def test_a_title_says_what_broke_where_no_command_failed():
    release = Culprit(kind="version", name="lib", previous="1.1", value="1.2", direction="introduced")
    slower = replace(release, metric="time", unit="s", before=1.0, after=3.0)
    assert re.match(r"# `time 1.* → 3.* \(introduced by lib 1.2\)`", report(found(slower, signature=None)))
    trial = results.TrialSummary(
        candidate="1.2", position=1, judgement="bad", outcome="unbuildable", reason="Failed to build app"
    )
    level = results.Level(kind="version", name="lib", status="found", size=2, samples=(trial,))
    assert report(found(release, signature=None, levels=(level,))).startswith("# `Failed to build app (introduced by")
