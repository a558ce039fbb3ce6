"""The part of run.sh that runs the command, and exits with 0 only if the failure did not show."""

from __future__ import annotations

import math
import shlex
from collections.abc import Sequence
from urllib.parse import urlsplit

from matrix_bisect.hunt.judges.number import MetricJudge
from matrix_bisect.model.probe import FAILURES, STDOUT
from matrix_bisect.model.recipe import Command
from matrix_bisect.model.results import Culprit

from .files import UserFiles
from .folder import HELPERS, CannotReproduce, Folder, shell_line, shell_word
from .subject import Side, Subject

TIMED_OUT = 124  # the exit status of `timeout`
DIFFERS = 1  # that of `diff`, and of measure.py
_SHORTEST_CAP = 20  # seconds
_SLOWEST_MACHINE = 20  # times slower than ours
_SECONDS_TO_START = 10  # beyond the cap on a test
_RUNS_OF_A_NUMBER = 3


def compares_sides(subject: Subject) -> bool:
    """Return whether the bad side is bad only beside what the good side gives on the same machine."""
    step = subject.step
    return subject.judge.judges_outputs or bool(step and _bad_reading(step) not in FAILURES)


def hangs(subject: Subject) -> bool:
    """Return whether the bad side must be ended from outside."""
    return subject.bad.outcome.kind == "hang" or any(failure.kind == "hang" for failure in subject.failures)


def run(side: Side, subject: Subject, commands: Sequence[Command], folder: Folder) -> list[str]:
    """Return the lines that run a side's commands and judge them."""
    if subject.judge.judges_builds:
        return ['echo "It installs."']
    if subject.judge.judges_outputs:
        return _compare_outputs(side, subject, commands)
    if subject.judge.takes_measurements and not subject.step:
        raise CannotReproduce("no single change was seen to move the number")
    if subject.step and compares_sides(subject):
        return _compare_numbers(subject, subject.step, commands, folder)

    lines = [shell_line(command) for command in commands]
    cap = _cap_on_a_hang(subject) if hangs(subject) else None
    if cap:  # at SIGABRT, Python shows where it is
        lines = [f"timeout -s ABRT -k 5 {cap} {line}" for line in lines]
    if len(lines) == 1 and not cap and subject.runs == 1:
        return lines
    lines = [f"{line} || status=$?" for line in lines]
    if subject.runs > 1:
        loop = f"for run in $(seq {subject.runs}); do  # it fails only in some runs"
        lines = [loop, *(f"  {line}" for line in lines), '  [ "$status" = 0 ] || break', "done"]
    if cap:
        lines.append(f'[ "$status" != {TIMED_OUT} ] || echo "It hangs: it was ended after {cap} s." >&2')
    return ["status=0", *lines, 'exit "$status"']


def serve(side: Side, files: UserFiles, folder: Folder) -> list[str]:
    """Return the lines that start a side's server, and wait until it is ready."""
    server = side.probe.server
    if server is None:
        return []
    folder.files["serving.py"] = HELPERS / "serving.py"
    return [
        f"{shell_line(files.relocated(server.command))} &",
        "server=$!",
        "trap 'kill \"$server\" 2>/dev/null || true' EXIT",
        f'python "$here/serving.py" wait "$server" "$BISECT_PORT" {shell_word(server.ready)}',
    ]


def choose_port(side: Side) -> list[str]:
    """Return the line that says on which port a side's server is to listen."""
    server = side.probe.server
    if server is None:
        return []
    address = urlsplit(server.ready)
    if "{port}" not in address.netloc and address.port:
        return [f"export BISECT_PORT={address.port}"]
    return ['export BISECT_PORT="$(python "$here/serving.py" port)"']


def saved_output(side: Side, number: int) -> str:
    """Return where run.sh leaves a copy of an output, from its folder of work."""
    return f"{side.name}/result/output-{number}"


def _cap_on_a_hang(subject: Subject) -> int:
    probe = subject.bad.probe
    cap = probe.timeout
    if probe.test_timeout and any(failure.test for failure in subject.failures):
        cap = probe.test_timeout + _SECONDS_TO_START
    if subject.good and subject.culprits:  # the same command is known to take far less
        cap = min(cap, max(_SHORTEST_CAP, _SLOWEST_MACHINE * subject.good.outcome.seconds))
    return math.ceil(cap)


def _compare_outputs(side: Side, subject: Subject, commands: Sequence[Command]) -> list[str]:
    if subject.good is None:
        raise CannotReproduce("no output was seen that is good")
    line = "; ".join(map(shell_line, commands))
    lines = [f'{{ {line}; }} >"$work/stdout" || true']
    for number, name in enumerate(side.probe.compare, 1):
        path = '"$work/stdout"' if name == STDOUT else shell_word(name)
        lines.append(f'cp {path} "$work/output-{number}" || exit 125')
    lines.append('mkdir "$work/result" && mv "$work"/output-* "$work/result"')
    return [*lines, 'cd "$base" && diff -ru good/result "$side/result"']


def _bad_reading(step: Culprit) -> object:
    return step.before if step.direction == "fixed" else step.after


def _compare_numbers(subject: Subject, step: Culprit, commands: Sequence[Command], folder: Folder) -> list[str]:
    """Machines differ, so the bad side is held against the good side there: it must show half of the step."""
    assert isinstance(subject.judge, MetricJudge) and subject.good
    metrics = subject.judge.metrics
    options = ["--name", step.metric, "--runs", str(_RUNS_OF_A_NUMBER)]
    if step.metric == "gpu-memory" and step.metric in metrics.measures:
        raise CannotReproduce("the memory of a GPU cannot be measured with Python alone")
    if step.metric in metrics.measures:
        options += ["--measure", step.metric]
    elif printed := metrics.where_printed(step.metric, subject.good.outcome):
        options += [f"--pattern={printed.pattern}", "--group", printed.group]
        if printed.subject:
            options += [f"--subject={printed.subject}"]
    elif metrics.files:
        options += [f"--benchmark-json={metrics.files[0]}"]
    else:
        raise CannotReproduce(f"the log that shows how {step.metric} is printed is gone")

    good, bad = (step.after, step.before) if step.direction == "fixed" else (step.before, step.after)
    if isinstance(good, float) and isinstance(bad, float):
        if min(good, bad) > 0:
            options.append(f"--factor={math.sqrt(bad / good):.6g}")
        else:
            options.append(f"--difference={(bad - good) / 2:.6g}")
    folder.files["measure.py"] = HELPERS / "measure.py"
    command = shell_line(commands[0])
    if len(commands) > 1:
        command = "sh -c " + shell_word(" && ".join(map(shlex.join, commands)))
    files = '--save "$work/result" --good "$base/good/result"'
    return [f'python "$here/measure.py" {shlex.join(options)} {files} -- {command}']
