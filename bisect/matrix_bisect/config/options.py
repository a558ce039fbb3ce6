"""Every long option, once: for the command line, for `[tool.bisect]` and for the Python API."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

_ENVIRONMENT = ("The environment", "run triage")
_INDEXES = ("Indexes, as in pip", "matrix lock run triage sweep doctor")
_SPACE = ("What to search", "run")
_COMMITS = ("Commits", "run")
_BAD = ("What counts as bad", "run")
_SEARCH = ("The search", "run sweep")
_RUNNING = ("Running", "matrix run triage sweep")
_CELLS = ("Cells", "matrix sweep lock export")
_LOCKS = ("Locks", "lock")
_TRIAGE = ("Triage", "triage")
_SWEEP = ("The sweep", "sweep")
_EXPORT = ("Jobs", "export")
_OUTPUT = ("Output", "matrix lock run triage sweep show history resume report merge init doctor gc")


def _option(group: tuple[str, str], value: str, help: str, default: Any = None, **more: Any) -> Any:
    """`value` names the option's argument; a flag has none. `path` marks what is relative to a folder."""
    kind = "list" if default == () else "flag" if not value else "text"
    metadata = {"group": group[0], "commands": group[1], "value": value, "help": help, "kind": kind, **more}
    return field(default=False if kind == "flag" else default, metadata=metadata)


@dataclass(frozen=True, kw_only=True)
class Options:
    """The long options of the command line, with `_` for `-`. `--with` is `with_`."""

    package: str | None = _option(_SPACE, "NAME", "search this package's releases")
    source: Sequence[str] = _option(
        _SPACE, "[NAME=]PATH-OR-URL", "go on into a package's commits; 'auto' reads its metadata", (),
        commands="run sweep",
    )  # fmt: skip
    revision_command: str | None = _option(
        _SPACE, "CMD", "prints the commit that an installed release was built from", commands="run sweep"
    )
    good_lock: str | None = _option(_SPACE, "FILE", "the pins that the good commit ran with", path=True)
    bad_lock: str | None = _option(_SPACE, "FILE", "the pins that the bad commit ran with", path=True)
    check_latest: bool = _option(_SPACE, "", "also test whether the newest release fixes it")
    matrix: str | None = _option(_SPACE, "FILE", "the matrix file", path=True, commands="run triage history show")
    cell: str | None = _option(_SPACE, "ID", "work inside this cell", commands="run triage history show")

    with_: Sequence[str] = _option(_ENVIRONMENT, "REQ", "install this requirement", ())
    requirement: Sequence[str] = _option(_ENVIRONMENT, "FILE", "install this file", (), short="-r", path=True)
    group: Sequence[str] = _option(_ENVIRONMENT, "NAME", "install this dependency group", (), commands="run")
    extra: Sequence[str] = _option(_ENVIRONMENT, "NAME", "install this extra of the project", (), commands="run")
    project_env: str = _option(
        _ENVIRONMENT, "auto|unlocked|none", "use the test environment that each commit declares (auto)", "auto",
        choices=("auto", "unlocked", "none"), commands="run",
    )  # fmt: skip
    override: Sequence[str] = _option(
        _ENVIRONMENT, "REQ", "win over another package's pin", (), commands="matrix run triage"
    )
    python: str | None = _option(
        _ENVIRONMENT, "X.Y", "a version, or the path of an interpreter", commands="matrix lock run triage sweep"
    )
    env: Sequence[str] = _option(_ENVIRONMENT, "K=V", "set a variable", (), commands="matrix run triage sweep")
    base_env: str | None = _option(
        _ENVIRONMENT, "DIR", "layer over this environment", path=True, commands="matrix run triage sweep"
    )
    setup: Sequence[str] = _option(_ENVIRONMENT, "CMD", "run this at each point, after installing", ())
    allow_sdist: bool = _option(_ENVIRONMENT, "", "build releases that have no wheel", commands="run")

    index_url: str | None = _option(_INDEXES, "URL", "the default index")
    extra_index_url: Sequence[str] = _option(_INDEXES, "URL", "one more index", ())
    find_links: Sequence[str] = _option(_INDEXES, "DIR-OR-URL", "a folder or page of wheels", (), path=True)
    no_index: bool = _option(_INDEXES, "", "use --find-links alone")
    pre: bool = _option(_INDEXES, "", "include pre-releases")

    install: str | None = _option(
        _COMMITS, "auto|none", "install each commit if it is installable (auto)", choices=("auto", "none")
    )
    build: str | None = _option(_COMMITS, "CMD", "build each commit, incrementally")
    carry: Sequence[str] = _option(_COMMITS, "PATH", "copy this into every checkout", (), path=True)
    first_parent: bool = _option(_COMMITS, "", "do not look inside merged branches")
    path: Sequence[str] = _option(_COMMITS, "PATH", "only changes under this path can matter", ())

    match: str | None = _option(_BAD, "REGEX", "a failure whose output matches")
    any_failure: bool = _option(_BAD, "", "any failure at all")
    test: str | None = _option(_BAD, "NODEID", "a failure of this test", commands="run history show shell")
    slower_than: float | None = _option(_BAD, "FACTOR", "this much worse than the good end", kind="number")
    metric: str | None = _option(_BAD, "REGEX", "judge by this number in the output")

    deterministic: bool = _option(_SEARCH, "", "trust a single run")
    confidence: float = _option(_SEARCH, "P", "stop when this sure (0.99)", 0.99, kind="number")
    max_probes: int | None = _option(_SEARCH, "N", "give up after this many (500)", kind="count")
    scan: bool = _option(_SEARCH, "", "test every candidate and list each transition", commands="run")
    fresh: bool = _option(_SEARCH, "", "reuse no stored outcome or built wheel")

    trust_build: bool = _option(_SEARCH, "", "skip the clean build that proves the answer")
    only: Sequence[str] = _option(_CELLS, "AXIS=VALUE", "only the cells with this value", ())
    pairwise: bool = _option(_CELLS, "", "only enough cells to cover every pair of values")
    check: bool = _option(_LOCKS, "", "write nothing, and fail if a lock is stale or missing")
    upgrade: bool = _option(_LOCKS, "", "move every pin to its newest release")
    list: bool = _option(_CELLS, "", "list what would run, and run nothing", commands="matrix triage")
    shard: str | None = _option(_CELLS, "K/N", "run part K of N of each cell's tests", commands="matrix")
    durations: str | None = _option(
        _CELLS, "FILE", "test durations that balance the shards", path=True, commands="matrix export"
    )
    bundle: str | None = _option(
        _CELLS, "FILE", "leave the results here, for `bisect merge`", path=True, commands="matrix sweep"
    )

    root: str | None = _option(_TRIAGE, "DIR", "the folder that the tests run in", path=True)
    siblings: bool = _option(_TRIAGE, "", "also run the other variants of each failing test")
    repeats: int = _option(
        _TRIAGE, "N", "runs that tell flaky from steady (3)", 3, kind="count", commands="triage sweep"
    )

    out: str | None = _option(_SWEEP, "DIR", "write the reports here", path=True, commands="sweep report")
    no_run: bool = _option(_SWEEP, "", "compare merged results, and run nothing")
    budget: str | None = _option(_SWEEP, "T", "stop searching this long after the start", kind="duration")
    issues: Sequence[str] = _option(_SWEEP, "FILE", "a tracker's export, as JSON", (), path=True)
    finding: str | None = _option(_SWEEP, "TICKET", "work on one finding, as `export --pending` names it")

    format: str = _option(
        _EXPORT, "github|gitlab", "a job matrix, or a child pipeline", "github", choices=("github", "gitlab")
    )
    shards: int = _option(_EXPORT, "N", "jobs for each cell", 1, kind="count")
    pending: bool = _option(_EXPORT, "", "the jobs that triage and bisect what `sweep --no-run` found")
    ci: Sequence[str] = _option(("Schedules", "init"), "github|gitlab|systemd", "also write this nightly schedule", ())
    max_size: str = _option(("The cache", "gc"), "SIZE", "remove the least recently used beyond this (20G)", "20G")
    rerun: bool = _option(("The shell", "shell"), "", "run the probe's own command, and not a shell")

    timeout: str | float | None = _option(_RUNNING, "T", "the cap on a probe: 660, 11m, 1h", kind="duration")
    test_timeout: str | float | None = _option(_RUNNING, "T", "the cap on one test", kind="duration")
    jobs: int | None = _option(_RUNNING, "N", "probes at once", short="-j", kind="count")
    devices: str | None = _option(_RUNNING, "LIST", "a slot for each device: cuda:0-7, xpu:0,2 or auto")
    devices_per_probe: int | None = _option(_RUNNING, "N", "devices that a probe holds", kind="count")
    health_check: str | None = _option(_RUNNING, "CMD", "fails when the probe's device is dead")
    executor: str = _option(_RUNNING, "local|ray", "where probes run", "local", choices=("local", "ray"))
    ray_address: str | None = _option(_RUNNING, "ADDRESS", "the Ray cluster to join")

    json: str | None = _option(_OUTPUT, "FILE", "write the result as JSON; - is stdout", path=True)
    markdown: str | None = _option(_OUTPUT, "FILE", "write it as Markdown", path=True)
    html: str | None = _option(_OUTPUT, "FILE", "write it as a page", path=True)
    junit: str | None = _option(_OUTPUT, "FILE", "write it as JUnit XML", path=True)


def long_name(name: str) -> str:
    return name.rstrip("_").replace("_", "-")
