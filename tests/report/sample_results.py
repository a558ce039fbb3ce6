"""Made-up results of every kind, built straight from the dataclasses, for the tests of the views."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import fields, is_dataclass, replace
from datetime import date, timedelta
from itertools import product
from pathlib import Path
from typing import Any

from matrix_bisect.model import probe, results
from matrix_bisect.model.numbers import Series, Shift
from matrix_bisect.model.probe import Point, Signature
from matrix_bisect.model.results import (
    CellResult,
    Culprit,
    Finding,
    Group,
    Level,
    MatrixResult,
    Pattern,
    ProbeCount,
    Rule,
    RunResult,
    Sighting,
    SweepResult,
    TableResult,
    TrackerMatch,
    TriageResult,
    TrialSummary,
)
from matrix_bisect.model.test_id import TestId
from matrix_bisect.store.history import Night

MARKUP = "</pre></title></script>\"'><img src=x onerror=window.hit=1><script>window.hit=1</script>"
HOSTILE = f"{MARKUP}\x1b[31m\x00\u202e"
STATUSES = ("pass", "known", *results.CELL_FAILURES, "unavailable", "infra", "listed")
DSL = "nvidia-cutlass-dsl"
TEST = TestId("test/test_gemm.py::test_swiglu[bf16]")
FAILURE = Signature(
    "fail",
    "AttributeError: module 'cutlass.cute' has no attribute 'make_fragment'",
    test=TEST,
    place="gemm_swiglu/kernel.py:epilogue",
)
POINT = Point(python="3.12.8", hardware=("NVIDIA H100, driver 580.65",), installed={DSL: "4.8.1"})
DRAFT = "# Summary\n\nlib 1.3 → 1.4 <b> & more\n"
TONIGHT = {"id": "0714-a3f9", "started": "2026-07-14T02:00:00Z", "seconds": 4380.0}


def sha(seed: object) -> str:
    return hashlib.sha1(str(seed).encode()).hexdigest()


def log(folder: Path, name: str, text: str = "") -> str:
    path = folder / f"{sha(name)}.log"
    path.write_text(text or f"collected 412 items\nthe log of {name}\n")
    return str(path)


def level(
    folder: Path, kind: str, names: Sequence[str], culprit: int, *, name: str = DSL, broken: Sequence[int] = ()
) -> Level:
    """A plain binary search, which steps aside from the `broken` positions."""
    low, high, samples = 1, len(names) - 1, []

    def run(at: int) -> None:
        nonlocal low, high
        judgement = "untestable" if at in broken else "bad" if at >= culprit else "good"
        low, high = max(low, at + 1) if judgement == "good" else low, at if judgement == "bad" else high
        outcome = {"good": "pass", "bad": "fail", "untestable": "unbuildable"}[judgement]
        path = log(folder, f"{kind} {names[at]}")
        samples.append(
            TrialSummary(
                candidate=names[at], position=at, judgement=judgement, outcome=outcome, seconds=41.0,
                log=path, left=(low, high),
            )
        )  # fmt: skip

    run(high)
    run(0)
    while low < high:
        at = (low + high - 1) // 2
        run(at + 1 if samples[-1].position == at else at)
    return Level(kind=kind, name=name, status="found", size=len(names), samples=tuple(samples))


def run_result(folder: Path) -> RunResult:
    releases = ["4.7.0", "4.7.1", "4.7.2", "4.8.0", "4.8.1"]
    commits = [sha(number) for number in range(94)]
    levels = (level(folder, "version", releases, 3), level(folder, "commit", commits, 58, broken=[69]))
    return RunResult(
        **TONIGHT,
        status="found",
        culprits=(
            Culprit(kind="pin", name=DSL, value="4.8.1", previous="4.7.0", detail="1 of 3 changed pins"),
            Culprit(kind="version", name=DSL, value="4.8.0", previous="4.7.2", detail="released 2026-07-13"),
            Culprit(
                kind="commit",
                name=DSL,
                value=commits[58],
                previous=commits[57],
                detail="Remove the deprecated make_fragment alias (2026-07-02)",
            ),
        ),
        confidence=0.996,
        signature=FAILURE,
        probes=ProbeCount(run=sum(len(each.samples) for each in levels)),
        reproduce=f"bisect shell 0714-a3f9 -- pytest '{TEST}'",
        levels=levels,
    )


def long_run(folder: Path) -> RunResult:
    """500 probes among 100,000 commits."""
    found = level(folder, "commit", [f"c{number}" for number in range(100_000)], 61_803)
    repeats = found.samples[-1:] * (500 - len(found.samples))
    return replace(run_result(folder), levels=(replace(found, samples=found.samples + repeats),))


def cells(axes: dict[str, Sequence[str]], make: Callable[..., dict[str, Any] | None]) -> tuple[CellResult, ...]:
    """`make` gets a cell's id and values, and gives its other fields, or None to exclude it."""
    made = []
    for combination in product(*axes.values()):
        values = dict(zip(axes, combination, strict=True))
        id = ",".join(f"{axis}={value}" for axis, value in values.items())
        if (rest := make(id, *combination)) is not None:
            made.append(CellResult(id=id, values=values, **rest))
    return tuple(made)


def nightly_cells(folder: Path) -> tuple[CellResult, ...]:
    def make(id: str, cutlass: str, cudnn: str, arch: str) -> dict[str, Any] | None:
        if (cutlass, arch) == ("4.5.0", "sm_120a"):
            return None
        cell = {"status": "pass", "point": POINT, "seconds": 380.0 + int(sha(id)[:2], 16), "log": log(folder, id)}
        tests = [probe.TestResult(TestId(f"test/test_norm.py::test_rms[{number}]"), "pass") for number in range(20)]
        if cutlass == "latest" and arch != "sm_90a":
            tests.append(probe.TestResult(TEST, "fail", signature=FAILURE, detail=f"E   {FAILURE.text}"))
            cell |= {"status": "fail", "reason": "1 test failed", "job_urls": ("https://ci.example/jobs/7",)}
        elif (cutlass, arch) == ("4.5.0", "sm_100a"):
            tests.append(probe.TestResult(TestId("test/test_arch.py::test_family_arch"), "crash"))
            cell |= {"status": "known", "known": {tests[-1].id: "Fixed in cutlass-dsl 4.6.0"}}
        elif (cutlass, cudnn, arch) == ("4.6.1", "9.14", "sm_90a"):
            tests.append(probe.TestResult(TestId("test/test_sdpa.py::test_paged[fp8]"), "hang"))
            cell |= {"status": "hang", "reason": "1 test hung"}
        return cell | {"tests": tuple(tests)}

    axes = {
        "cutlass": ["4.5.0", "4.6.1", "4.7.0", "latest"],
        "cudnn": ["9.13", "9.14"],
        "arch": ["sm_90a", "sm_100a", "sm_120a"],
    }
    return cells(axes, make)


def sweep_result(folder: Path, out: Path | None = None) -> SweepResult:
    tonight, search = nightly_cells(folder), run_result(folder)
    failing, hanging, known = (tuple(c.id for c in tonight if c.status == s) for s in ("fail", "hang", "known"))
    similar = TrackerMatch(
        source="#412", title="SwiGLU GEMM is wrong on sm_100a", url="https://tracker.example/412", same=False,
        reason="It names the same test, but an AssertionError.",
    )  # fmt: skip
    new = Finding(
        state="new",
        fingerprint="7c1e09b4",
        title="test_swiglu fails with nvidia-cutlass-dsl 4.8.0: make_fragment is gone",
        cells=failing,
        tests=(TEST,),
        culprits=search.culprits,
        draft=str(out / "drafts" / "7c1e09b4.md") if out else None,
        signature=FAILURE,
        last_good=Sighting(cell=failing[0], run="0713", time="2026-07-13T02:00:00Z", commit=sha("a")),
        first_bad=Sighting(cell=failing[0], run="0714", time="2026-07-14T02:00:00Z", commit=sha("a")),
        changes={DSL: ("4.7.0", "4.8.1"), "cuda-python": ("13.0.1", "13.0.2"), "numpy": ("2.3.1", "2.3.2")},
        tracker=(similar,),
        search=search,
    )
    ongoing = Finding(
        state="ongoing", fingerprint="e52d77a0", title="test_paged[fp8] hangs with cuDNN 9.14 on sm_90a",
        cells=hanging, tests=("test/test_sdpa.py::test_paged[fp8]",), since="2026-07-10T02:00:00Z",
    )  # fmt: skip
    old = Finding(
        state="known", fingerprint="19ab3c6f", title="test_family_arch crashes before cutlass-dsl 4.6.0",
        cells=known, tests=("test/test_arch.py::test_family_arch",),
        tracker=(TrackerMatch(source="[[known]]", title="Fixed in 4.6.0", same=True, reason="same test"),),
    )  # fmt: skip
    rule = Rule(
        text="fails if and only if cutlass=latest and arch is not sm_90a",
        cells=failing,
        signature=FAILURE.text,
        deeper="bisect run --good cutlass=4.7.0,arch=sm_100a --bad cutlass=latest,arch=sm_100a",
    )
    return SweepResult(
        **TONIGHT, file="matrices/nightly.toml", findings=(old, ongoing, new), cells=tonight, rules=(rule,)
    )


def troubled_sweep(folder: Path) -> SweepResult:
    """A changed driver, an unfinished search, a new lane and a broken index, all in one night."""
    sweep = sweep_result(folder)
    new = sweep.findings[-1]
    releases, commits = new.search.levels
    search = replace(
        new.search,
        culprits=new.culprits[:2],
        reason="The time budget ran out, with 47 candidates left.",
        candidates=tuple(sha(number) for number in range(47, 94)),
        levels=(releases, replace(commits, status="inconclusive", samples=commits.samples[:3])),
        other_failures={"the build failed": (sha(69),)},
    )
    axis = Culprit(kind="axis", name="cutlass", value="latest", previous="4.7.0")
    verdict = results.TestVerdict(id=TEST, verdict="fail", runs=3, failures=3, log=log(folder, TEST))
    findings = (
        Finding(state="infra", fingerprint="00aa", title="The index did not answer", detail="HTTP 503"),
        replace(new, culprits=search.culprits, search=search, pending=True, hardware_change="driver 575 to 580"),
        replace(new, state="new-lane", culprits=(axis, *new.culprits), search=None, verdicts=(verdict,)),
        Finding(state="lost", fingerprint="00bb", title="300 tests now skip", tests=tuple(map(sha, range(300)))),
    )
    return replace(sweep, findings=findings, now_passing=("#398 test_rms",), trackers=("issues.json",))


def history(tonight: Sequence[CellResult], length: int = 60) -> dict[str, list[Night]]:
    def status(cell: CellResult, age: int) -> str:
        if age < {"hang": 5, "known": length}.get(cell.status, 1):
            return cell.status
        if cell.values.get("cutlass") == "latest" and age in (10, 11):
            return "fail"
        return "infra" if age == 7 and cell.values.get("arch") == "sm_120a" else "pass"

    days = [f"{date(2026, 7, 14) - timedelta(days=age)}T02:00:00Z" for age in range(length)]
    return {
        cell.id: [Night(age, "nightly", cell.id, day, day, status(cell, age)) for age, day in enumerate(days)]
        for cell in tonight
    }


def matrix_result(folder: Path) -> MatrixResult:
    sweep = sweep_result(folder)
    return MatrixResult(**TONIGHT, file=sweep.file, cells=sweep.cells, rules=sweep.rules, left_out=("cutlass=4.4",))


def large_sweep(folder: Path) -> SweepResult:
    """500 cells of 5,000 tests each, in every status. In a failing cell, every test fails."""
    ids = [f"test/test_ops.py::test_op[{number}]" for number in range(5000)]
    passed = tuple(probe.TestResult(TestId(id), "pass") for id in ids)
    failed = tuple(probe.TestResult(TestId(id), "fail", signature=FAILURE, detail="frame\n" * 900) for id in ids)

    def make(id: str, cutlass: str, *_: str) -> dict[str, Any]:
        draw = int(sha(id)[:2], 16)
        status = "fail" if cutlass == "4.9.0" else STATUSES[draw % len(STATUSES)] if draw < 44 else "pass"
        return {"status": status, "tests": failed if status == "fail" else passed, "log": log(folder, id)}

    axes = {
        "cutlass": [f"4.{minor}.0" for minor in range(10)],
        "cudnn": [f"9.{minor}" for minor in range(10, 15)],
        "python": ["3.10", "3.12"],
        "arch": ["sm_80", "sm_89", "sm_90a", "sm_100a", "sm_120a"],
    }
    return SweepResult(**TONIGHT, cells=cells(axes, make))


def triage_result(folder: Path) -> TriageResult:
    def verdict(id: str, word: Any, **rest: Any) -> results.TestVerdict:
        rest = {"runs": 3, "failures": 0 if word == "pass" else 3, "seconds": 12.0, **rest}
        return results.TestVerdict(id=id, verdict=word, log=log(folder, id), reproduce=f"pytest '{id}'", **rest)

    hangs = tuple(f"test_linalg.py::test_{name}[complex128]" for name in ("svd", "eig", "qr"))
    tests = (
        verdict("test_linalg.py::test_svd[float32]", "pass", sibling=True),
        *(verdict(id, "hang", reason="no end after 660 s", seconds=660.0, detail="in svd\nin sync") for id in hangs),
        verdict(TEST, "fail", signature=FAILURE, hunt="bisect run --good GOOD --bad HEAD"),
        verdict("test_nn.py::test_dropout", "flaky", runs=20, failures=3, reason="3 of 20 runs failed"),
        verdict("test_nn.py::test_conv", "collateral", caused_by=hangs[:1], reason="passes alone"),
        results.TestVerdict(id="test_gone", verdict="missing"),
    )
    text = "complex128: 3 of 3 hang; float32: 0 of 1"
    return TriageResult(
        **TONIGHT,
        tests=tests,
        unmatched=("test_gone",),
        unmatched_reasons={"test_gone": "no test has this name"},
        unnamed=2,
        patterns=(Pattern(verdict="hang", token="complex128", text=text, matching=3, total=3),),
        groups=(Group(verdict="hang", signature="hang in linalg.py:sync", tests=hangs),),
        point=POINT,
        cap=660.0,
    )


def table_result(folder: Path) -> TableResult:
    rows = ({"run": "0714-a3f9", "status": "fail", "changed": DSL}, {"run": "0713-77b2", "status": "pass"})
    return TableResult(kind="history", title="History of test_swiglu", rows=rows)


def measured_run(folder: Path) -> RunResult:
    """A time that steps once, and later is no number at all."""
    readings: dict[int, Any] = {0: 0.02, 9: "nan", 4: 0.02, 8: 0.026, 5: 0.026}
    trials = tuple(
        TrialSummary(
            candidate=f"v{at}", position=at, judgement="bad" if at > 4 else "good", outcome="pass",
            readings={"time": reading}, log=log(folder, f"v{at}"),
        )
        for at, reading in readings.items()
    )  # fmt: skip
    steps = tuple(
        Shift(
            kind="step",
            previous=f"v{at - 1}",
            value=f"v{at}",
            positions=(at - 1, at),
            before=readings[at - 1],
            after=readings[at],
        )
        for at in (5, 9)
    )
    series = Series(metric="time", unit="seconds", shifts=steps)
    culprit = Culprit(
        kind="version", name="lib", value="v5", previous="v4", metric="time", unit="seconds", before=0.02, after=0.026
    )
    found = Level(kind="version", name="lib", status="found", size=10, samples=trials, series=(series,))
    return RunResult(status="found", culprits=(culprit,), levels=(found,), probes=ProbeCount(run=5))


def dump(file: str, function: str) -> str:
    """What faulthandler prints under pytest: the innermost frame first, and then many of the runner's."""
    runners = '  File "/env/site-packages/pluggy/_callers.py", line 121 in _multicall\n' * 90
    return f'Current thread 0x7f (most recent call first):\n  File "/env/lib/{file}", line 6 in {function}\n{runners}'


def morning_sweep(folder: Path) -> SweepResult:
    """A cell that has been red for months now also crashes and hangs, early in a long log. A green one loses tests."""

    def failed(name: str, failure: Signature, detail: str = "") -> probe.TestResult:
        return probe.TestResult(TestId(f"test_ops.py::{name}"), failure.kind, signature=failure, detail=detail)

    def skipped(name: str, reason: str) -> probe.TestResult:
        return probe.TestResult(TestId(f"test_ops.py::{name}"), "skipped", detail=reason)

    crash = Signature("crash", "SIGSEGV in gemm.py:launch", place="gemm.py:launch")
    hang = Signature("hang", "TIMEOUT: still running at the cap", place="comms.py:wait")
    failures = (
        failed("test_gemm", crash, dump("gemm.py", "launch")),
        failed("test_sync", hang, dump("comms.py", "wait")),
        failed("test_swiglu", FAILURE),
    )
    lost = tuple(skipped(f"test_fast[{number}]", "no fast path") for number in range(300))
    gone = probe.TestResult(TestId("test_ops.py::test_gone"), "pass")
    chatter = "one more test has passed\n" * 2000
    long_log = log(folder, "red", chatter.join(["", failures[0].detail, failures[1].detail, ""]))

    def make(id: str, lib: str, python: str) -> dict[str, Any]:
        tests = (skipped("test_two_gpus", "needs two GPUs"), *(lost if lib == "latest" else ()))
        metrics = {"time_to_the_first_token_of_the_largest_model": 0.026, "tokens": 51200.0, "loss": "nan"}
        cell = {
            "status": "pass",
            "tests": (*tests, gone),
            "metrics": metrics,
            "units": {next(iter(metrics)): "seconds"},
        }
        if lib != "latest":
            return cell
        if python == "3.10":
            return cell | {"versions": {"lib": "1.3"}}
        red = {"status": "crash", "tests": (*tests, *failures), "log": long_log, "since": "2026-03-02T02:00:00Z"}
        return cell | red | {"versions": {"lib": "1.4"}}

    tonight = cells({"lib": ["1.0", "latest"], "python": ["3.10", "3.12"]}, make)
    *_, green, red = (cell.id for cell in tonight)
    crashes, hangs, fails = (
        Finding(
            state="new", fingerprint=f"mb-{number}", title=f"{test.id}: {test.signature.text}", cells=(red,),
            tests=(test.id,), signature=test.signature, detail=test.detail, since=TONIGHT["started"],
        )
        for number, test in enumerate(failures)
    )  # fmt: skip
    loss = Finding(
        state="lost", fingerprint="mb-3", title="301 tests: skipped", cells=(green, red),
        tests=(*(test.id for test in lost), gone.id), signature=Signature("lost", "skipped"),
    )  # fmt: skip
    (folder / "mb-0.md").write_text(DRAFT)
    (folder / "mb-0.title").write_text("gemm crashes ≥ 1.4\n")
    crashes = replace(crashes, draft=str(folder / "mb-0.md"))
    fails = replace(fails, state="ongoing", since="2026-03-02T02:00:00Z")
    return SweepResult(**TONIGHT, cells=tonight, findings=(crashes, hangs, loss, fails))


EVERY_KIND = (
    run_result, measured_run, matrix_result, triage_result, sweep_result, troubled_sweep, morning_sweep, table_result
)  # fmt: skip
_VOCABULARY = ("unit", "kind", "status", "state", "verdict", "judgement", "outcome", "direction")


def poisoned(value: Any, folder: Path) -> Any:
    """The same result, with markup and control characters in every text and every log."""
    if is_dataclass(value):
        names = [field.name for field in fields(value) if field.name not in _VOCABULARY]
        changes = {name: poisoned(getattr(value, name), folder) for name in names}
        if changes.get("log"):
            changes["log"] = log(folder, "hostile", HOSTILE)
        return replace(value, **changes)
    if isinstance(value, dict):
        return {poisoned(key, folder): poisoned(item, folder) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(poisoned(item, folder) for item in value)
    return type(value)(f"javascript:{value}{HOSTILE}") if isinstance(value, str) else value
