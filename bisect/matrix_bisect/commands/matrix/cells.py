"""What an outcome means for a cell, and what a matrix of them has in common."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from matrix_bisect.config.matrix import Cell, Known, Matrix, matches_test
from matrix_bisect.envs.checkouts.git import Repository
from matrix_bisect.envs.uv_errors import is_pinned_by_another
from matrix_bisect.failures.signature import without_echoed_source
from matrix_bisect.model.probe import FAILURES, Outcome, Signature, TestResult
from matrix_bisect.model.results import CELL_FAILURES, CellResult
from matrix_bisect.store.history import History
from matrix_bisect.support.files import file_digest, relative_to
from matrix_bisect.support.secrets import without_credentials
from matrix_bisect.support.text import read_tail, shorten
from matrix_bisect.support.units import count


def matrix_name(matrix: Matrix) -> str:
    """The name that its history is kept under: the same on every runner that clones the repository."""
    if matrix.name:
        return matrix.name
    repository = Repository.around(matrix.file.parent)
    origin = repository and repository.ask("config", "remote.origin.url")
    if not repository or not origin:
        return str(matrix.file.resolve())
    place = re.sub(r"^\w+://|git@|\.git/?$", "", without_credentials(origin)).replace(":", "/")
    return f"{place}/{os.path.relpath(matrix.file.resolve(), repository.path)}"


def matrix_place(matrix: Matrix) -> str:
    """Its path within the project, wherever a runner has put that."""
    repository = Repository.around(matrix.file.parent)
    return relative_to(matrix.file, repository.path if repository else Path.cwd()) or matrix.file.name


def cell_result(matrix: Matrix, cell: Cell, outcome: Outcome, *, sharded: bool = False) -> CellResult:
    entries = [known for known in matrix.known if cell.is_selected(known.cells, outcome.point.installed)]
    result = CellResult(
        id=cell.id, status=outcome.kind, reason=outcome.reason, values=cell.names, installed=outcome.point.installed,
        point=outcome.point, signature=outcome.signature, tests=outcome.tests, known=_known(entries, outcome),
        seconds=outcome.seconds, log=outcome.log, notes=outcome.notes, collected=outcome.collected,
        sources=_sources(matrix.root, outcome.tests),
    )  # fmt: skip
    if outcome.kind == "conflict":
        result = _suggest_override(result, matrix, cell)
    if sharded and outcome.kind == "empty" and outcome.collected:
        return replace(result, status="pass", reason="this shard had nothing to run")
    return (
        settle(result, () if sharded else matrix.must_run) if outcome.kind not in ("infra", "unavailable") else result
    )


def _suggest_override(result: CellResult, matrix: Matrix, cell: Cell) -> CellResult:
    """Add the remedy to a conflict between an axis and a pin of the project's, or of another package's."""
    for axis in matrix.axes:
        package = axis.package
        if package and not cell.values[axis.name].overrides and is_pinned_by_another(result.reason, package):
            remedy = f"to test this {package} in spite of that pin, add `override = true` to [axes.{axis.name}]"
            # The remedy is no part of the failure, by which a finding is known from night to night.
            reason = f"{shorten(result.reason, 550).rstrip('.')}; {remedy}"
            return replace(result, reason=reason, signature=failures_of(result)[""])
    return result


def failures_of(cell: CellResult) -> dict[str, Signature]:
    """By test. A failure of the cell as a whole is under ""."""
    found: dict[str, Signature] = {
        test.id: test.signature for test in cell.tests if test.outcome in FAILURES and test.signature
    }
    if cell.signature and not cell.signature.test:
        found[""] = cell.signature
    elif not found and (cell.status in CELL_FAILURES or "" in cell.known):
        found[""] = Signature(cell.status, cell.reason, cause=cell.status, message=cell.reason)
    return found


def _known(entries: Sequence[Known], outcome: Outcome) -> dict[str, str]:
    def reason(test: str, text: str) -> str | None:
        fitting = (k for k in entries if (not k.test or (test and matches_test(k.test, test))))
        return next((k.reason for k in fitting if not k.match or k.match.search(without_echoed_source(text))), None)

    texts: dict[str, str] = {
        t.id: f"{t.signature.text}\n{t.detail}" for t in outcome.tests if t.outcome in FAILURES and t.signature
    }
    if outcome.kind in CELL_FAILURES and not (outcome.signature and outcome.signature.test) and entries:
        texts[""] = f"{outcome.reason}\n{read_tail(Path(outcome.log)) if outcome.log else ''}"
    return {test: found for test, text in texts.items() if (found := reason(test, text))}


def settle(cell: CellResult, must_run: Sequence[str]) -> CellResult:
    """Known only if every failure is known and none hid a test; failed if a test that must run did not."""
    failures = failures_of(cell)
    unknown = {test: found for test, found in failures.items() if test not in cell.known}
    hidden = [test for test in cell.tests if test.outcome in ("not-run", "unfinished")]
    if unknown and cell.known and "" not in unknown:
        test, first = next(iter(unknown.items()))
        more = f" (and {len(unknown) - 1} more)" if len(unknown) > 1 else ""
        return replace(cell, status=first.kind, reason=f"{test}: {first.text}{more}", signature=first)
    if failures and not unknown:
        if hidden and "" not in cell.known:
            return replace(cell, reason=f"a known failure kept {count(len(hidden), 'test')} from running")
        cell = replace(cell, status="known", reason="; ".join(dict.fromkeys(cell.known.values())))
    if (
        cell.status in ("pass", "known", "empty")
        and "" not in cell.known
        and (problem := _not_run(cell.tests, must_run))
    ):
        return replace(cell, status="fail", reason=problem, signature=Signature("must-run", problem, message=problem))
    return cell


def _not_run(tests: Sequence[TestResult], must_run: Iterable[str]) -> str | None:
    for pattern in must_run:
        matching = [test for test in tests if matches_test(pattern, test.id) or pattern.startswith(f"{test.id}::")]
        if not matching:
            return f"must-run: no test matches {pattern}"
        for test in matching:
            if test.outcome in ("skipped", "not-run", "unfinished") and not test.ran:
                return f"must-run: {test.id} did not run ({test.detail or test.outcome})"
    return None


def _sources(root: str, tests: Iterable[TestResult]) -> dict[str, str]:
    files = {test.id.partition("::")[0] for test in tests}
    return {file: file_digest(Path(root, file))[:12] for file in sorted(files) if os.path.isfile(Path(root, file))}


def distance(one: Mapping[str, str], other: Mapping[str, str], matrix: Matrix) -> tuple[int, int, int]:
    """Fewest axes apart; then apart in packages, which can be searched further; then closest in the list."""
    apart = [axis for axis in matrix.axes if one.get(axis.name) != other.get(axis.name)]
    names = [[value.name for value in axis.values] for axis in apart]
    steps = sum(
        abs(listed.index(one[axis.name]) - listed.index(other[axis.name]))
        for axis, listed in zip(apart, names, strict=True)
        if one.get(axis.name) in listed and other.get(axis.name) in listed
    )
    return len(apart), sum(not any(value.packages for value in axis.values) for axis in apart), steps


def matrix_argument(matrix: Matrix) -> str:
    here = Path.cwd()
    return os.path.relpath(matrix.file) if matrix.file.is_relative_to(here) else str(matrix.file)


def command_line(command: str, matrix: Matrix, *more: str) -> str:
    return shlex.join(["bisect", command, *(["--matrix"] if command == "run" else []), matrix_argument(matrix), *more])


def deeper_command(matrix: Matrix, good: str, bad: str, test: str | None = None) -> str:
    return command_line(
        "run", matrix, "--good", f"cell:{good}", "--bad", f"cell:{bad}", *(["--test", test] if test else [])
    )


def nearest_passing(history: History, name: str, matrix: Matrix, cell: Cell) -> str | None:
    latest = {night.cell: night.status for night in reversed(history.nights(name, limit=5000))}
    passing = [other for other in matrix.cells() if other.id != cell.id and latest.get(other.id) == "pass"]
    if not passing:
        return "Run `bisect matrix` to find a cell that passes, and search between the two cells."
    nearest = min(passing, key=lambda other: distance(other.names, cell.names, matrix))
    return (
        f"The nearest cell that passes is {nearest.id}. To compare them: {deeper_command(matrix, nearest.id, cell.id)}"
    )
