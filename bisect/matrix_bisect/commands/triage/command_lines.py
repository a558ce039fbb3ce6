"""The lines that a triage prints for each failure: one that shows it, and one that hunts it."""

from __future__ import annotations

import os
import shlex
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path

from matrix_bisect.config.folders import configuration_picks_markers
from matrix_bisect.config.options import ENVIRONMENT, IMAGES, INDEXES, Options, long_name
from matrix_bisect.config.project import Request
from matrix_bisect.config.spelling import join_without_secrets, option_words
from matrix_bisect.envs.venv.pythons import python_on_path
from matrix_bisect.model.probe import Probe
from matrix_bisect.model.results import TestVerdict


@dataclass(frozen=True)
class CommandLines:
    """Writes the command lines of one triage."""

    request: Request
    template: Probe
    cap: float

    def add_to(self, verdict: TestVerdict) -> TestVerdict:
        """Return the verdict with its two lines. One without a failure gets none."""
        if not verdict.signature:
            return verdict
        pytest = [*self._pytest, *verdict.caused_by, verdict.id]
        cap = f"{self.cap:g}"
        time_limit = ["timeout", "-s", "KILL", cap] if verdict.verdict == "hang" else []
        reproduce = self._in_test_folder(shlex.join([*time_limit, *pytest]))
        if verdict.verdict == "collateral":  # the fault is another test's
            return replace(verdict, reproduce=reproduce)
        hunt = ["bisect", "run", "--bad", "HEAD", *self._environment, "--timeout", cap, "--test", verdict.id]
        hunt_line = self._in_test_folder(join_without_secrets([*hunt, "--", *pytest]))
        return replace(verdict, reproduce=reproduce, hunt=hunt_line)

    @cached_property
    def _pytest(self) -> list[str]:
        command = ["python", "-m", "pytest", *self.request.command]
        if configuration_picks_markers(Path(self.template.folder)):
            command += ["-m", ""]
        return command

    @cached_property
    def _environment(self) -> list[str]:
        """The options that give a hunt the environment that the triage had."""
        words = []
        for option in fields(Options):
            in_those_groups = option.metadata["group"] in (ENVIRONMENT.heading, IMAGES.heading, INDEXES.heading)
            if in_those_groups or option.name in ("matrix", "cell"):
                words += option_words(f"--{long_name(option.name)}", getattr(self.request.options, option.name))
        if not self.template.recipe.packages:  # the tests ran in the environment on PATH
            words += ["--base-env", python_on_path().prefix]
        return words

    def _in_test_folder(self, line: str) -> str:
        folder = self.template.folder
        has_placeholder = "{" in folder
        if has_placeholder or folder == self.request.folder:
            return line
        return f"(cd {shlex.quote(os.path.relpath(folder, self.request.folder))} && {line})"
