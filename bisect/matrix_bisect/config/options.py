"""
Every long option, once: for the command line, for `[tool.bisect]` and for the Python API.

To add an option, add a field at the end of `Options` and a row to docs/commands.md. The parser, the help and the
reader of `[tool.bisect]` all work from the metadata of the fields.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

# What an option's argument is. A "flag" has none, and a "list" may be given many times.
Kind = Literal["flag", "text", "list", "number", "count", "duration"]

# Where probes can run: each value of --executor, and its class. A new executor is one file, and one line here.
# The class follows `executors/protocol.py`. It is imported only when it is chosen, as Ray is optional and slow to load.
EXECUTORS = {
    "local": "matrix_bisect.executors.local:LocalExecutor",
    "ray": "matrix_bisect.executors.ray.executor:RayExecutor",
    "slurm": "matrix_bisect.executors.slurm.executor:SlurmExecutor",
}

# What can run an image: each value of --runtime, and its class, which follows `envs/images/runtimes/protocol.py`.
# The first that a machine has is its default.
RUNTIMES = {
    "docker": "matrix_bisect.envs.images.runtimes.docker:Docker",
    "podman": "matrix_bisect.envs.images.runtimes.docker:Podman",
    "apptainer": "matrix_bisect.envs.images.runtimes.apptainer:Apptainer",
    "pyxis": "matrix_bisect.envs.images.runtimes.pyxis:Pyxis",
    "bwrap": "matrix_bisect.envs.images.runtimes.bwrap:Bubblewrap",
}

# What --measure can record of any command. Time is in seconds, and memory in bytes.
MEASURES = ("time", "memory", "gpu-memory")


@dataclass(frozen=True)
class Group:
    """Options that the help lists under one heading."""

    heading: str
    commands: str  # those that take its options, with spaces between them; an option may name others


SPACE = Group("Where to look", "run")
FAILURE = Group("What counts as bad", "run")
CELLS = Group("Which cells", "matrix sweep lock export")
LOCKS = Group("Locks", "lock")
TRIAGE = Group("How tests are verified", "triage")
SWEEP = Group("Findings and reports", "sweep")
JOBS = Group("CI jobs", "export")
SCHEDULES = Group("Schedules", "init")
CACHE = Group("The cache", "gc")
SHELL = Group("The shell", "shell")
BY_HAND = Group("By hand", "run")
ENVIRONMENT = Group("The environment", "run triage")
IMAGES = Group("Container images", "matrix run triage sweep")
COMMITS = Group("Searching commits", "run")
SEARCH = Group("How sure, and how long", "run sweep")
INDEXES = Group("Indexes, as in pip", "matrix lock run triage sweep doctor")
RUNNING = Group("Time caps, devices and clusters", "matrix run triage sweep")
OUTPUT = Group("Output", "matrix lock run triage sweep show history resume mark report merge init doctor gc")

# The help lists a command's common options first, and then the groups in this order.
GROUPS = (
    SPACE,
    FAILURE,
    CELLS,
    LOCKS,
    TRIAGE,
    SWEEP,
    JOBS,
    SCHEDULES,
    CACHE,
    SHELL,
    ENVIRONMENT,
    IMAGES,
    COMMITS,
    SEARCH,
    BY_HAND,
    INDEXES,
    RUNNING,
    OUTPUT,
)


def _option(
    group: Group,
    value: str,
    help: str,
    *,
    kind: Kind = "text",
    default: Any = None,
    commands: str = "",
    common: str = "",
    short: str = "",
    choices: tuple[str, ...] = (),
    path: bool = False,
    configurable: bool = True,
) -> Any:
    """
    Return the dataclass field of an option.

    value: the name that the help gives to its argument.
    commands: the commands that take it, where they are not those of its group.
    common: the commands whose help lists it at the top, because most people need it. A help with no such
        option is short, and has no headings.
    path: whether a relative value is relative to the folder where it was given.
    configurable: whether `[tool.bisect]` may set it.
    """
    metadata: dict[str, Any] = {
        "group": group.heading,
        "value": value,
        "help": help,
        "kind": kind,
        "commands": commands or group.commands,
        "common": common,
        "short": short,
        "path": path,
        "configurable": configurable,
    }
    if choices:
        metadata["choices"] = choices
    return field(default=default, metadata=metadata)


def _flag(group: Group, help: str, **more: Any) -> Any:
    """Return the field of an option that takes no argument."""
    return _option(group, "", help, kind="flag", default=False, **more)


def _list(group: Group, value: str, help: str, **more: Any) -> Any:
    """Return the field of an option that may be given many times."""
    return _option(group, value, help, kind="list", default=(), **more)


def _choice(group: Group, choices: tuple[str, ...], help: str, **more: Any) -> Any:
    """Return the field of an option whose argument is one of a few words."""
    return _option(group, "|".join(choices), help, choices=choices, **more)


@dataclass(frozen=True, kw_only=True)
class Options:
    """The long options of the command line, with `_` for `-`. `--with` is `with_`."""

    # What to search
    package: str | None = _option(SPACE, "NAME", "search the releases of this package", common="run")
    source: Sequence[str] = _list(
        SPACE,
        "[NAME=]PATH-OR-URL",
        "go on from a release or a pinned hash into this repository; 'auto' finds it in the package's metadata",
        commands="run sweep",
        common="run sweep",
    )
    revision_command: str | None = _option(
        SPACE, "CMD", "a command that prints the commit that an installed release was built from", commands="run sweep"
    )
    good_lock: str | None = _option(SPACE, "FILE", "the pins that the good commit ran with", path=True)
    bad_lock: str | None = _option(SPACE, "FILE", "the pins that the bad commit ran with", path=True)
    check_latest: bool = _flag(SPACE, "also test whether the newest release fixes the failure")
    matrix: str | None = _option(SPACE, "FILE", "use this matrix file", path=True, commands="run triage history show")
    cell: str | None = _option(SPACE, "ID", "work inside this cell of the matrix", commands="run triage history show")

    # The environment
    with_: Sequence[str] = _list(ENVIRONMENT, "REQ", "install this requirement", common="run triage")
    requirement: Sequence[str] = _list(
        ENVIRONMENT, "FILE", "install the requirements in this file", short="-r", path=True, common="run triage"
    )
    group: Sequence[str] = _list(
        ENVIRONMENT, "NAME", "install this dependency group, and not the one for tests", commands="run"
    )
    extra: Sequence[str] = _list(
        ENVIRONMENT, "NAME", "install this extra of the project, and not the one for tests", commands="run"
    )
    project_env: str = _choice(
        ENVIRONMENT,
        ("auto", "unlocked", "none"),
        "use the test environment that each commit declares (default: auto)",
        default="auto",
        commands="run",
    )
    override: Sequence[str] = _list(
        ENVIRONMENT, "REQ", "let this requirement win over another package's pin", commands="matrix run triage"
    )
    python: str | None = _option(
        ENVIRONMENT,
        "X.Y",
        "use this version of Python, or the interpreter at this path",
        commands="matrix lock run triage sweep",
        common="run",
    )
    env: Sequence[str] = _list(ENVIRONMENT, "K=V", "set this variable", commands="matrix run triage sweep")
    base_env: str | None = _option(
        ENVIRONMENT, "DIR", "install on top of this existing environment", path=True, commands="matrix run triage sweep"
    )
    setup: Sequence[str] = _list(ENVIRONMENT, "CMD", "run this command at each point, after installing")
    allow_sdist: bool = _flag(ENVIRONMENT, "build the releases that have no wheel", commands="run")

    # Indexes
    index_url: str | None = _option(INDEXES, "URL", "use this as the default index")
    extra_index_url: Sequence[str] = _list(INDEXES, "URL", "use this index too")
    find_links: Sequence[str] = _list(INDEXES, "DIR-OR-URL", "use this folder or page of wheels too", path=True)
    no_index: bool = _flag(INDEXES, "use --find-links alone")
    pre: bool = _flag(INDEXES, "include pre-releases")

    # Searching commits
    install: str | None = _choice(COMMITS, ("auto", "none"), "install each commit if it is installable (default: auto)")
    build: str | None = _option(COMMITS, "CMD", "build each commit with this command, incrementally")
    commit_wheels: str | None = _option(
        COMMITS, "TEMPLATE", "a URL or folder, with {commit} in it, that has wheels for some commits", path=True
    )
    carry: Sequence[str] = _list(COMMITS, "PATH", "copy this file or folder into every checkout", path=True)
    first_parent: bool = _flag(COMMITS, "do not look inside merged branches")
    path: Sequence[str] = _list(COMMITS, "PATH", "assume that only changes under this path can matter")

    # What counts as bad
    match: str | None = _option(FAILURE, "REGEX", "count only a failure whose output matches this", common="run")
    any_failure: bool = _flag(FAILURE, "count any failure, and not only the one at the bad end")
    test: str | None = _option(
        FAILURE, "NODEID", "look only at this test", commands="run history show shell", common="run"
    )
    slower_than: float | None = _option(
        FAILURE, "FACTOR", "ask that the bad end be this many times worse than the good end", kind="number"
    )
    metric: str | Sequence[str] | None = _option(
        FAILURE, "REGEX", "judge by the number that this finds in the output, or by benchmark-json:FILE", kind="list"
    )

    # How sure, and how long
    deterministic: bool = _flag(SEARCH, "trust a single run, because the failure is not flaky", common="run")
    confidence: float = _option(SEARCH, "P", "stop when this sure (default: 0.99)", kind="number", default=0.99)
    max_probes: int | None = _option(SEARCH, "N", "give up after this many probes (default: 500)", kind="count")
    scan: bool = _flag(SEARCH, "test every candidate, and list each transition", commands="run")
    fresh: bool = _flag(SEARCH, "reuse no stored outcome and no built wheel")
    trust_build: bool = _flag(SEARCH, "skip the clean build that proves the answer")

    # Cells and their locks
    only: Sequence[str] = _list(CELLS, "AXIS=VALUE", "take only the cells with this value", common="matrix sweep lock")
    pairwise: bool = _flag(CELLS, "take only enough cells to cover every pair of values")
    check: bool = _flag(LOCKS, "write nothing, and fail if a lock is stale or missing", common="lock")
    upgrade: bool = _flag(LOCKS, "move every pin to its newest release", common="lock")
    list: bool = _flag(CELLS, "list what would run, and run nothing", commands="matrix triage", common="matrix triage")
    shard: str | None = _option(JOBS, "K/N", "run part K of N of each cell's tests", commands="matrix")
    durations: str | None = _option(
        JOBS, "FILE", "balance the shards by the test durations in this file", path=True, commands="matrix export"
    )
    bundle: str | None = _option(
        JOBS, "FILE", "leave the results in this file, for `bisect merge`", path=True, commands="matrix sweep"
    )

    # How tests are verified
    root: str | None = _option(TRIAGE, "DIR", "run the tests in this folder", path=True, common="triage")
    siblings: bool = _flag(TRIAGE, "also run the other variants of each failing test")
    repeats: int = _option(
        TRIAGE,
        "N",
        "run a test this many times, to tell flaky from steady (default: 3)",
        kind="count",
        default=3,
        commands="triage sweep",
    )

    # Sweeps
    out: str | None = _option(
        SWEEP, "DIR", "write the reports in this folder", path=True, commands="sweep report", common="sweep"
    )
    no_run: bool = _flag(JOBS, "compare the merged results, and run nothing", commands="sweep")
    budget: str | None = _option(
        SWEEP, "T", "stop searching this long after the start", kind="duration", common="sweep"
    )
    issues: Sequence[str] = _list(SWEEP, "FILE", "compare findings with a tracker's export, in JSON", path=True)
    finding: str | None = _option(
        JOBS, "TICKET", "work on one finding, as `export --pending` names it", commands="sweep"
    )

    # The smaller commands
    format: str = _choice(
        JOBS, ("github", "gitlab"), "print a job matrix, or a child pipeline (default: github)", default="github"
    )
    shards: int = _option(JOBS, "N", "make this many jobs for each cell (default: 1)", kind="count", default=1)
    pending: bool = _flag(JOBS, "print the jobs that triage and bisect what `sweep --no-run` found")
    ci: Sequence[str] = _list(SCHEDULES, "github|gitlab|systemd", "also write this nightly schedule")
    max_size: str = _option(
        CACHE, "SIZE", "remove what was least recently used, down to this size (default: 20G)", default="20G"
    )
    rerun: bool = _flag(SHELL, "run the probe's own command, and not a shell")

    # By hand
    by_hand: bool = _flag(BY_HAND, "run nothing: offer the next probe, and wait for `bisect mark`", configurable=False)
    flaky: bool = _flag(BY_HAND, "do not trust a single mark, because the failure comes and goes", configurable=False)
    run_id: str | None = _option(
        BY_HAND, "ID", "mark this search, and not the project's latest", commands="mark", configurable=False
    )

    # Time caps, devices and clusters
    timeout: str | float | None = _option(
        RUNNING,
        "T",
        "stop a probe after this long, such as 660, 11m or 1h",
        kind="duration",
        common="matrix run triage",
    )
    test_timeout: str | float | None = _option(RUNNING, "T", "stop one test after this long", kind="duration")
    jobs: int | None = _option(
        RUNNING, "N", "run this many probes at once", kind="count", short="-j", common="matrix run triage sweep"
    )
    devices: str | None = _option(RUNNING, "LIST", "give each of these devices a slot: cuda:0-7, xpu:0,2 or auto")
    devices_per_probe: int | None = _option(RUNNING, "N", "let each probe hold this many devices", kind="count")
    health_check: str | None = _option(RUNNING, "CMD", "a command that fails when the probe's device is dead")
    executor: str = _choice(RUNNING, tuple(EXECUTORS), "where probes run (default: local)", default="local")
    ray_address: str | None = _option(RUNNING, "ADDRESS", "join this Ray cluster")
    slurm_partition: str | None = _option(RUNNING, "NAMES", "submit Slurm jobs to these partitions, such as cpu,gpu")
    slurm_account: str | None = _option(RUNNING, "NAME", "charge Slurm jobs to this account")
    slurm_flag: Sequence[str] = _list(RUNNING, "FLAG", "give sbatch this flag, as in --slurm-flag=--mem=16G")
    slurm_gpu: Sequence[str] = _list(
        RUNNING, "LABEL=CARD", "say which card a GPU type, feature or partition has, as in big=cuda:9.0"
    )

    # Output
    json: str | None = _option(OUTPUT, "FILE", "write the result as JSON; - is stdout", path=True)
    markdown: str | None = _option(OUTPUT, "FILE", "write the result as Markdown", path=True)
    html: str | None = _option(OUTPUT, "FILE", "write the result as a web page", path=True)
    junit: str | None = _option(OUTPUT, "FILE", "write the result as JUnit XML", path=True)

    # It belongs to one pair of ends. As a project's default, it would turn a search of integers into one of the list.
    values: str | None = _option(
        SPACE,
        "FILE-OR-LIST",
        "the list that value: ends or image tags are taken from: a file with one on a line, or a list with commas",
        configurable=False,
    )

    measure: Sequence[str] = _list(
        FAILURE, "|".join(MEASURES), "judge by this, with no change to the command", choices=MEASURES
    )
    compare: Sequence[str] = _list(FAILURE, "PATH", "count a run whose output differs from the good end's; - is stdout")
    rtol: float | None = _option(FAILURE, "X", "under --compare, allow this relative difference", kind="number")
    atol: float | None = _option(FAILURE, "X", "under --compare, allow this absolute difference", kind="number")
    keep: Sequence[str] = _list(
        OUTPUT, "GLOB", "keep these files from both sides of the boundary, and show their diff", commands="run"
    )
    serve: str | None = _option(
        ENVIRONMENT, "CMD", "run this server beside the command at each point, on the port {port}", commands="run"
    )
    ready: str | None = _option(
        ENVIRONMENT, "URL", "wait until the server answers here (default: until its port is open)", commands="run"
    )
    cold: bool = _flag(FAILURE, "measure each run with empty compile caches, so that compile time shows")

    @property
    def metrics(self) -> tuple[str, ...]:
        """The values of --metric. A caller, or a run that an earlier release stored, may give one without a list."""
        given = [self.metric] if isinstance(self.metric, str) else self.metric or ()
        return tuple(text for text in given if text)

    suspect: Sequence[str] = _list(SEARCH, "COMMIT|PATH|PACKAGE", "try this first, without ruling out any other")
    repro: str | None = _option(
        OUTPUT, "DIR", "write a reproducer that needs only Python and pip", path=True, commands="run triage"
    )
    trust_repro: bool = _flag(OUTPUT, "write reproducers without running them first", commands="run triage sweep")

    @property
    def asks_for_a_report(self) -> bool:
        """Whether the result is to go to someone else, and so is worth some further runs."""
        return bool(self.markdown or self.repro)

    image: str | None = _option(IMAGES, "REF", "run in this image: NAME:TAG in a registry, or oci:DIR:TAG")
    runtime: str | None = _choice(IMAGES, tuple(RUNTIMES), "what runs images (default: the first that is here)")
    mount: Sequence[str] = _list(IMAGES, "PATH", "let the image see this folder too, under the same path", path=True)
    good_image: str | None = _option(IMAGES, "REF", "the image that the good commit ran in", commands="run")
    bad_image: str | None = _option(IMAGES, "REF", "the image that the bad commit ran in", commands="run")


def long_name(name: str) -> str:
    """Return how the command line spells a field of `Options`, without the leading dashes."""
    return name.rstrip("_").replace("_", "-")
