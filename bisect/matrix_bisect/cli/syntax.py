"""The commands of `bisect`, with what each takes besides its options. The options are in `config/options.py`."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Argument:
    """A word that is not an option."""

    name: str
    help: str
    nargs: str | None = None  # as in argparse: exactly one by default, or else "?", "*" or "+"

    @property
    def usage(self) -> str:
        """How a line of usage writes it."""
        shapes = {None: "{}", "?": "[{}]", "*": "[{}...]", "+": "{}..."}
        return shapes[self.nargs].format(self.name)


# It becomes `Options.matrix`.
MATRIX_FILE = Argument("FILE", "the matrix file (default: matrices/default.toml)", "?")
_ID_HELP = "the id of a run, or the start of it"
_RUN_ID = Argument("ID", _ID_HELP, "?")


@dataclass(frozen=True)
class Command:
    """How one command is written, and what its help says."""

    summary: str
    arguments: tuple[Argument, ...] = ()
    after_dashes: str = ""  # the name of what may follow `--`
    has_ends: bool = False  # whether it takes --good and --bad
    examples: tuple[str, ...] = ()  # lines for a shell, with comments


COMMANDS = {
    "matrix": Command(
        "run every cell of a matrix",
        (MATRIX_FILE,),
        examples=(
            "# Run matrices/default.toml.",
            "bisect matrix",
            "# Run some cells of another file, four at a time.",
            "bisect matrix matrices/nightly.toml --only python=3.12 -j 4",
        ),
    ),
    "run": Command(
        "find the axis, pin, release or commit that causes a failure",
        after_dashes="COMMAND",
        has_ends=True,
        examples=(
            "# Which of my commits broke this test?",
            "bisect run --good v1.2 -- pytest tests/test_io.py",
            "# Which release of a dependency?",
            "bisect run --package werkzeug --good 2.0.0 --bad 3.0.1 -- python repro.py",
            "# Which pin, of those that differ between two locks?",
            "bisect run --good old.txt --bad new.txt -- pytest",
        ),
    ),
    "triage": Command(
        "verify each test that logs, JUnit files or lists name",
        (Argument("INPUT", "a file, a folder, the id of a test or of a stored run, or - for stdin", "*"),),
        after_dashes="PYTEST-OPTIONS",
        examples=(
            "# Run alone each test that failed in a log, and write a report to file.",
            "bisect triage ci.log --timeout 11m --markdown report.md",
        ),
    ),
    "sweep": Command(
        "run the matrix, compare it with history, and bisect what is new",
        (MATRIX_FILE,),
        examples=(
            "# Search for two hours at most, and leave the site and the drafts in a folder.",
            "bisect sweep --budget 2h --out bisect-report",
        ),
    ),
    "lock": Command("write a lock for each cell", (MATRIX_FILE,)),
    "show": Command("show a stored result; by default the latest", (_RUN_ID,)),
    "history": Command("list the runs, or the nights of a cell or a test"),
    "resume": Command("go on with a run that was cut short", (_RUN_ID,)),
    "mark": Command(
        "judge a probe of `bisect run --by-hand`, and get the next",
        (
            Argument("good|bad|skip|undo", "skip is for a probe that cannot be judged; undo takes a mark back"),
            Argument("POINT", "the label of a probe (default: the open one; for undo, the last to be marked)", "?"),
        ),
        examples=(
            "# The open probe shows the failure.",
            "bisect mark bad",
            "# One of several open probes works.",
            "bisect mark good 2.1.0",
            "# That was a mistake.",
            "bisect mark undo",
        ),
    ),
    "shell": Command(
        "open a shell, or run a command, where a probe ran",
        (Argument("ID", _ID_HELP), Argument("POINT", "the label of a probe, or the start of it", "?")),
        after_dashes="COMMAND",
    ),
    "report": Command("write the static site of a stored result; by default the latest sweep", (_RUN_ID,)),
    "export": Command("print the work as CI jobs", (MATRIX_FILE,)),
    "merge": Command(
        "join the bundles that CI jobs left into the history",
        (Argument("BUNDLE", "a bundle, or a folder of them", "+"),),
    ),
    "init": Command("write a starter matrix, a noxfile and a schedule"),
    "doctor": Command("check Pythons, git, indexes, devices and disk", (MATRIX_FILE,)),
    "gc": Command("keep the cache under a size"),
    "completion": Command("print the script that sets up shell completion", (Argument("bash|zsh|fish", "your shell"),)),
}
