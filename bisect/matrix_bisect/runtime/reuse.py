"""When a stored outcome may stand in for a run. In doubt, it may not."""

from __future__ import annotations

import os
import re
import threading
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from matrix_bisect.config.project import PYTEST_FILES, folders_up
from matrix_bisect.envs.checkouts.relocation import named_paths
from matrix_bisect.model.keys import outcome_key
from matrix_bisect.model.probe import Outcome, Probe
from matrix_bisect.store.history import History
from matrix_bisect.support.files import source_files, tree_digest
from matrix_bisect.support.serial import digest

_MOST_FILES = 30_000
# Every other inherited variable is taken to matter.
_HARMLESS = re.compile(
    r"_|(OLD)?PWD|SHLVL|TERM.*|COLORTERM|COLUMNS|LINES|(SSH|TMUX|XDG_SESSION|DBUS|VSCODE|ITERM|KITTY|NOX).*|STY"
    r"|WINDOWID|HOSTNAME|LS_COLORS|GPG_TTY|INVOCATION_ID|JOURNAL_STREAM|SYSTEMD_EXEC_PID|PYTEST_CURRENT_TEST"
    r"|(GITHUB|RUNNER|ACTIONS|CI|GITLAB|BUILDKITE)_.*|BUILD_(ID|NUMBER|URL|TAG)|BISECT_(HOME|CACHE|MARK)"
)


def _code_beside(script: Path) -> str | None:
    """What a script could import, and the files beside it that it names."""
    try:
        named = set(re.findall(r"""["'})]/?([\w.-]+)[/"'\s]""", script.read_text(errors="replace")))
        nearby = [
            path
            for path in script.parent.iterdir()
            if path.suffix in (".py", ".sh")
            or os.path.exists(path / "__init__.py")
            or (path.suffix != ".log" and path.name in named)
        ]
    except OSError:
        return None
    return digest([(path.name, tree_digest(path, limit=_MOST_FILES)) for path in sorted(nearby)])


class StoredOutcomes:
    """The outcomes of this run and of earlier ones, each of which serves a search once at most."""

    def __init__(self, history: History, run: str, outputs: Collection[Path], *, fresh: bool) -> None:
        self._history, self._run, self._outputs, self._fresh = history, run, outputs, fresh
        self._surroundings: dict[str, str] = {}
        self._trees: dict[Path, str | None] = {}
        self._rows: dict[str, list[tuple[int, str, str]]] = {}
        self._used: dict[str, set[int]] = defaultdict(set)
        self._lock = threading.RLock()

    def fingerprint(self, probe: Probe) -> str:
        """Equal where all but the point is the same. The point's own key says the rest."""
        recipe = probe.recipe
        what = (probe.commands, probe.folder, recipe.setup, recipe.setup_folder, probe.test_timeout, probe.shard)
        key = digest(what, recipe.env.get("PYTHONPATH"))
        with self._lock:
            if key not in self._surroundings:
                trees = self._test_trees(probe)
                variables = {name: value for name, value in os.environ.items() if not _HARMLESS.fullmatch(name)}
                self._surroundings[key] = digest(key, trees, variables, None in trees and self._run)
            return digest(self._surroundings[key], outcome_key(probe))

    def _tree(self, top: Path) -> str | None:
        if top not in self._trees:
            self._trees[top] = tree_digest(top, ignore=self._outputs, limit=_MOST_FILES)
        return self._trees[top]

    def _test_trees(self, probe: Probe) -> list[str | None]:
        """Of the files outside a checkout that the command could read. None where there are too many."""
        recipe, trees = probe.recipe, []
        folder = Path(recipe.setup_folder or "/" if "{" in probe.folder else probe.folder)
        if folder.is_absolute():
            above = [top / name for top in folders_up(folder) for name in PYTEST_FILES]
            trees += [self._tree(path) for path in (folder, *filter(os.path.isfile, above))]
        search_path = [("", *recipe.env.get("PYTHONPATH", "").split(os.pathsep))]
        start = folder if folder.is_absolute() else Path(os.devnull)
        for _, path in named_paths([*probe.commands, *recipe.setup, *search_path], start):
            if not path.is_relative_to(folder) and path.parts[1:2] not in (("dev",), ("proc",), ("sys",)):
                trees.append(self._tree(path))
                if path.suffix in (".py", ".sh"):
                    trees.append(_code_beside(path))
        return trees

    def _known(self, fingerprint: str) -> list[tuple[int, str, str]]:
        if fingerprint not in self._rows:
            stored = self._history.samples(fingerprint)
            withdrawn = self._history.recall("", "withdrawn runs") or []
            trusted = [row for row in stored if row[1] not in withdrawn]
            self._rows[fingerprint] = [row for row in trusted if not self._fresh or row[1] == self._run]
        return self._rows[fingerprint]

    def points(self, fingerprint: str, step: str, *, again: bool) -> tuple[str, ...]:
        """With `again`, one run is proof, so what this search has seen serves another candidate too."""
        with self._lock:
            used = () if again else self._used[step]
            return tuple({point: None for row, _, point in self._known(fingerprint) if row not in used})

    def take(self, fingerprint: str, step: str, point: str, cap: float, *, again: bool) -> tuple[Outcome, str] | None:
        """An outcome at this point that this search has not counted yet, and its origin."""
        with self._lock:
            for row, run, key in self._known(fingerprint):
                if key == point and (again or row not in self._used[step]):
                    outcome = self._history.outcome(row)
                    if _answers(outcome, cap):
                        self._used[step].add(row)
                        return outcome, "shared" if run == self._run else "reused"
        return None

    def add(self, fingerprint: str, step: str, row: int, outcome: Outcome) -> None:
        with self._lock:
            self._used[step].add(row)
            if fingerprint in self._rows and all(row != other for other, _, _ in self._rows[fingerprint]):
                self._rows[fingerprint].append((row, self._run, outcome.point.key))

    def mark_used(self, step: str, row: int) -> None:
        self._used[step].add(row)

    def withdraw(self) -> None:
        """Keep later runs from reusing this one's outcomes, as something outside it changed while it ran."""
        withdrawn = self._history.recall("", "withdrawn runs") or []
        self._history.remember("", "withdrawn runs", [*withdrawn[-200:], self._run])

    def forgo_earlier_runs(self) -> None:
        """A resumed run cannot tell which of their samples it has counted already."""
        self._fresh = True


def _answers(outcome: Outcome, cap: float) -> bool:
    """A hang under a short cap says nothing about a longer one, nor a slow pass about a shorter one."""
    if not outcome.ran or not (outcome.log and os.path.exists(outcome.log)):
        return False
    return outcome.cap >= cap if outcome.returncode is None else outcome.seconds <= cap


def scripts_digest(probe: Probe, cwd: Path) -> str:
    """Of the scripts that the command names."""
    paths = [path for _, path in named_paths(probe.commands, cwd) if path.suffix in (".py", ".sh")]
    return digest([tree_digest(file) for path in paths for file in source_files(path)])
