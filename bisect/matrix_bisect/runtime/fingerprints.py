"""
Names what a probe does, apart from its point.

An outcome also depends on things that no recipe lists: the test files on the user's disk, and inherited variables.
A fingerprint covers those, and the point's own key covers the rest. Fingerprints are stored, so any change to what
goes into one makes every stored outcome useless.
"""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Collection
from pathlib import Path

from matrix_bisect.envs.checkouts.relocation import named_paths
from matrix_bisect.executors.probe.folders import has_placeholder
from matrix_bisect.executors.scripts import is_code, is_script, pytest_files
from matrix_bisect.model.keys import outcome_key
from matrix_bisect.model.probe import Probe
from matrix_bisect.support.files import tree_digest
from matrix_bisect.support.serial import digest

_MOST_FILES = 30_000
_KERNEL_FOLDERS = ("/dev", "/proc", "/sys")
# Variables that differ from one shell or CI job to the next. Every other inherited variable is taken to matter.
_HARMLESS_VARIABLE = re.compile(
    r"_|(OLD)?PWD|SHLVL|TERM.*|COLORTERM|COLUMNS|LINES|(SSH|TMUX|XDG_SESSION|DBUS|VSCODE|ITERM|KITTY|NOX).*|STY"
    r"|WINDOWID|HOSTNAME|LS_COLORS|GPG_TTY|INVOCATION_ID|JOURNAL_STREAM|SYSTEMD_EXEC_PID|PYTEST_CURRENT_TEST"
    r"|(GITHUB|RUNNER|ACTIONS|CI|GITLAB|BUILDKITE)_.*|BUILD_(ID|NUMBER|URL|TAG)|BISECT_(HOME|CACHE|MARK)"
)
# The first name in a path that a script spells out, as in "data/x.csv", f"{here}/data/" or "$(dirname $0)/data".
_NAME_IN_A_SCRIPT = re.compile(r"""["'})]/?([\w.-]+)[/"'\s]""")


class Fingerprints:
    """Gives the fingerprints of one run's probes. Each file is read once, when it is first needed."""

    def __init__(self, run_id: str, outputs: Collection[Path]) -> None:
        """`outputs` are files that we write ourselves, and that are therefore no change to the user's tests."""
        self._run_id = run_id
        self._outputs = outputs
        self._surroundings: dict[str, str] = {}
        self._trees: dict[Path, str | None] = {}
        self._lock = threading.Lock()

    def of(self, probe: Probe) -> str:
        """Return a name that is equal for two probes which differ in nothing but their point."""
        recipe = probe.recipe
        work = (probe.programs, probe.folder, recipe.setup, recipe.setup_folder, probe.test_timeout, probe.shard)
        key = digest(work, recipe.env.get("PYTHONPATH"))
        with self._lock:
            if key not in self._surroundings:
                self._surroundings[key] = self._digest_surroundings(key, probe)
            return digest(self._surroundings[key], outcome_key(probe))

    def _digest_surroundings(self, key: str, probe: Probe) -> str:
        trees = self._readable_trees(probe)
        variables = {name: value for name, value in os.environ.items() if not _HARMLESS_VARIABLE.fullmatch(name)}
        if None in trees:
            # We could not tell whether those files have changed, so no other run may share this fingerprint.
            return digest(key, trees, variables, self._run_id)
        return digest(key, trees, variables, False)

    def _readable_trees(self, probe: Probe) -> list[str | None]:
        """Return digests of the files outside a checkout that the command could read. None means too many files."""
        folder = _working_folder(probe)
        trees = []
        if folder.is_absolute():  # a relative folder lies in a checkout, which the point's key covers
            trees.append(self._tree(folder))
            trees += [self._tree(file) for file in pytest_files(folder)]
        for path in _named_outside(probe, folder):
            trees.append(self._tree(path))
            if is_script(path):
                trees.append(_digest_beside(path))
        return trees

    def _tree(self, top: Path) -> str | None:
        if top not in self._trees:
            self._trees[top] = tree_digest(top, ignore=self._outputs, limit=_MOST_FILES)
        return self._trees[top]


def _working_folder(probe: Probe) -> Path:
    if has_placeholder(probe.folder):
        return Path(probe.recipe.setup_folder or "/")
    return Path(probe.folder)


def _named_outside(probe: Probe, folder: Path) -> list[Path]:
    """Return the paths outside the folder that the commands, the setup or PYTHONPATH name."""
    recipe = probe.recipe
    # PYTHONPATH is read like the arguments of a command that has no name.
    search_path = ("", *recipe.env.get("PYTHONPATH", "").split(os.pathsep))
    # Nothing lies under /dev/null, so starting from there finds only absolute paths.
    start = folder if folder.is_absolute() else Path(os.devnull)
    paths = []
    for _, path in named_paths([*probe.programs, *recipe.setup, search_path], start):
        if not any(path.is_relative_to(top) for top in (folder, *_KERNEL_FOLDERS)):
            paths.append(path)
    return paths


def _digest_beside(script: Path) -> str | None:
    """Return a digest of what a script could import, and of the files beside it that it names."""
    try:
        named = set(_NAME_IN_A_SCRIPT.findall(script.read_text(errors="replace")))
        nearby = []
        for path in sorted(script.parent.iterdir()):
            is_input = path.name in named and path.suffix != ".log"
            if is_input or is_code(path):
                nearby.append(path)
    except OSError:
        return None
    return digest([(path.name, tree_digest(path, limit=_MOST_FILES)) for path in nearby])
