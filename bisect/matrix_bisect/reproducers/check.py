"""Runs both sides of a reproducer as its reader will, and judges what they show."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.images.folders import source_of
from matrix_bisect.envs.jobs import scratch
from matrix_bisect.envs.venv.pythons import find_python
from matrix_bisect.failures.output import command_output
from matrix_bisect.failures.signature import same_failure
from matrix_bisect.hunt.judges.build import BuildJudge
from matrix_bisect.model.probe import Outcome, Probe, Signature
from matrix_bisect.model.recipe import Recipe
from matrix_bisect.model.test_id import TestId
from matrix_bisect.runtime.session import Session
from matrix_bisect.support.files import OWN_FOLDER_MARK
from matrix_bisect.support.text import shorten

from . import running
from .folder import Folder
from .script import NOT_SET_UP
from .subject import Side, Subject

_SECONDS_TO_SET_UP = 3600
# These say how a machine reaches its indexes, servers, compilers and devices. The reader has others like them.
# Every other variable is kept from the check, since the reader will not have it.
_OF_THE_MACHINE = re.compile(
    r"PATH|HOME|USER|LOGNAME|LANG|LC_.*|TMPDIR|XDG_.*|PYENV_.*|(PIP|GIT|SSH|SLURM|DOCKER|APPTAINER|REGISTRY|CONTAINERS?|HF)_.*|NETRC"
    r"|(?i:.*_proxy)|.*(_CERT_FILE|_CERT_DIR|_CA_BUNDLE)|LD_LIBRARY_PATH|CC|CXX|CUDA_(HOME|PATH|DEVICE_ORDER)"
    r"|.*_VISIBLE_DEVICES|ZE_AFFINITY_MASK|ZE_FLAT_DEVICE_HIERARCHY|ONEAPI_.*"
)


def problem_with(session: Session, subject: Subject, folder: Folder, path: Path) -> str | None:
    """Run each side from a fresh copy of the folder at `path`. Return what went wrong, or None if nothing did."""
    good = subject.good or replace(subject.bad, name="good")
    for side in (subject.bad, good):  # the bad side is the likelier to disappoint
        with scratch() as place, _readers_variables(session, side, folder) as variables:
            copy = Path(shutil.copytree(path, place / "reproducer"))
            (copy / OWN_FOLDER_MARK).unlink(missing_ok=True)
            probe = _probe(side, subject, variables, copy)
            outcome = session.scheduler.run_aside(probe, f"sh run.sh {side.name}")
        outcome = _with_the_users_ids(outcome, subject)
        if not outcome.ran:
            return f"`sh run.sh {side.name}` could not be run: {outcome.reason or 'the time was up'}"
        if outcome.returncode == NOT_SET_UP:
            return f"the {side.name} side could not be set up: {_last_error(outcome)}"
        if side.name == "bad" and not _shows_the_failure(subject, outcome):
            return f"`sh run.sh bad` {'passed' if outcome.returncode == 0 else f'failed otherwise: {outcome.reason}'}"
        if side.name == "good" and not _is_good(subject, side, outcome):
            return f"`sh run.sh good` did not pass: {outcome.reason or 'the command did not do what it did before'}"
    return None


@contextlib.contextmanager
def _readers_variables(session: Session, side: Side, folder: Folder) -> Iterator[dict[str, str]]:
    """Lend the variables that a reader would set: those that the folder asks for, and the choice of tools."""
    variables = dict(folder.given)
    image = side.probe.recipe.image
    if image and image.runtime:
        variables["RUNTIME"] = image.runtime
    if not image and session.scheduler.shares_files and (python := _interpreter(side)):
        variables["PYTHON"] = python
    with contextlib.ExitStack() as stack:
        for name, reference in folder.local_images.items():
            if reference.digest:  # its tag may have moved
                variables[name] = stack.enter_context(source_of(reference))
        yield variables


def _probe(side: Side, subject: Subject, variables: dict[str, str], copy: Path) -> Probe:
    """Return the probe that runs one side, with the devices that the search had and nothing else of its set-up."""
    unset = tuple(name for name in os.environ if name not in variables and not _OF_THE_MACHINE.fullmatch(name))
    recipe = side.probe.recipe
    outputs: tuple[str, ...] = ()
    if subject.judge.judges_outputs:
        numbers = range(1, len(side.probe.compare) + 1)
        outputs = tuple(f"work/{running.saved_output(side, number)}" for number in numbers)
    return Probe(
        Recipe(packages=None, env=variables, unset=unset, requires=recipe.requires, devices=recipe.devices),
        commands=(("sh", "run.sh", side.name),),
        folder=str(copy),
        timeout=_SECONDS_TO_SET_UP + side.probe.timeout * max(subject.runs, len(side.probe.commands)),
        compare=outputs,
    )


def _interpreter(side: Side) -> str | None:
    """Return the Python that a side ran with. It may be one that is not on PATH."""
    try:
        return find_python(side.outcome.point.python or None).base
    except SetupFailed:
        return None


def _with_the_users_ids(outcome: Outcome, subject: Subject) -> Outcome:
    """Return an outcome with the ids that its tests have in the user's folder. run.sh ran them in one below its own."""
    known = [test.id for side in subject.sides for test in side.outcome.tests]
    known += [failure.test for failure in subject.failures if failure.test]
    files = sorted({test.file for test in known}, key=len, reverse=True)

    def users_id(id: TestId) -> TestId:
        file = next((file for file in files if id.file.endswith(f"/{file}")), id.file)
        return TestId(file + id.removeprefix(id.file))

    def with_users_id(failure: Signature | None) -> Signature | None:
        return replace(failure, test=users_id(failure.test)) if failure and failure.test else failure

    tests = [replace(test, id=users_id(test.id), signature=with_users_id(test.signature)) for test in outcome.tests]
    return replace(outcome, tests=tuple(tests), signature=with_users_id(outcome.signature))


def _shows_the_failure(subject: Subject, outcome: Outcome) -> bool:
    judge = subject.judge
    if isinstance(judge, BuildJudge):
        return bool(outcome.returncode) and judge.is_shown_in(command_output(outcome))
    if judge.judges_outputs:
        return outcome.returncode == running.DIFFERS and _judged(subject, subject.bad, outcome) == "bad"
    if running.compares_sides(subject):
        return outcome.returncode == running.DIFFERS
    if len(subject.failures) > 1 or running.hangs(subject):
        failures = subject.failures or subject.bad.outcome.signatures[:1]
        return all(_has(failure, outcome) for failure in failures)
    if judge.takes_measurements:  # in place of a number, the bad side had a failure
        return any(_has(failure, outcome) for failure in subject.bad.outcome.signatures)
    return _judged(subject, subject.bad, outcome) == "bad"


def _has(failure: Signature, outcome: Outcome) -> bool:
    """Return whether a run shows a failure. A hang looks like a crash there, as `timeout` ends it with a signal."""
    if failure.kind != "hang":
        return any(same_failure(failure, found) for found in outcome.signatures)
    if outcome.returncode == running.TIMED_OUT:
        return True
    return any(test.id == failure.test and test.outcome in ("crash", "hang") for test in outcome.tests)


def _is_good(subject: Subject, side: Side, outcome: Outcome) -> bool:
    if outcome.returncode != 0:
        return False
    needs_no_judge = not subject.culprits or subject.judge.takes_measurements or subject.judge.judges_builds
    if needs_no_judge:
        return outcome.kind == "pass"
    return _judged(subject, side, outcome) == "good"


def _judged(subject: Subject, side: Side, outcome: Outcome) -> str:
    """Judge a run of run.sh as if it were one of the side's own probe."""
    if subject.judge.judges_outputs:
        copies = dict(zip(side.probe.compare, outcome.outputs.values(), strict=False))
        outcome = replace(outcome, kind="pass", signature=None, outputs=copies, point=side.outcome.point)
    return subject.judge.judge(outcome).judgement


def _last_error(outcome: Outcome) -> str:
    *before, _ = command_output(outcome).strip().split("\n")  # the last line is the script's own
    errors = [line for line in before if line.lower().startswith(("error", "fatal"))]
    return shorten((errors or before or ["it gave no reason"])[-1], 300)
