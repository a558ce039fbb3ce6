"""The lines that a triage prints for each failure: one that shows it, and one that hunts it."""

from __future__ import annotations

import os
import re
import shlex
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path

from matrix_bisect.config.options import Options, long_name
from matrix_bisect.config.project import PYTEST_FILES, Request, folders_up
from matrix_bisect.envs.venv.pythons import python_on_path
from matrix_bisect.model.probe import Probe
from matrix_bisect.model.results import TestVerdict
from matrix_bisect.support.secrets import public_value


def _join(words: list[str]) -> str:
    """Join a command line. An `--env` whose value may not be published takes it from the reader's shell."""
    quoted = [shlex.quote(words[0])]
    for flag, word in pairwise(words):
        name, _, value = word.partition("=")
        if flag == "--env" and name.isidentifier() and public_value(name, value) != value:
            quoted.append(f'{name}="${{{name}:?}}"')
        else:
            quoted.append(shlex.quote(word))
    return " ".join(quoted)


@dataclass(frozen=True)
class Reproducers:
    request: Request
    template: Probe
    cap: float

    @cached_property
    def _pytest(self) -> list[str]:
        """A `-m` in the configuration deselects a test even when it is named."""
        files = [top / name for top in folders_up(Path(self.template.folder)) for name in PYTEST_FILES]
        texts = [file.read_text(errors="replace") for file in files if file.suffix != ".py" and file.is_file()]
        added = [os.environ.get("PYTEST_ADDOPTS", ""), *(text.partition("addopts")[2][:500] for text in texts)]
        marks = ["-m", ""] if any(re.search(r"""(^|[\s"'=])-m""", text) for text in added) else []
        return ["python", "-m", "pytest", *self.request.command, *marks]

    @cached_property
    def _environment(self) -> list[str]:
        words = []
        for option in fields(Options):
            value, flag = getattr(self.request.options, option.name), f"--{long_name(option.name)}"
            if value and (
                option.metadata["group"].startswith(("The env", "Indexes")) or flag in ("--matrix", "--cell")
            ):
                values = [] if value is True else value if isinstance(value, tuple) else [value]
                words += [word for one in values for word in (flag, one)] or [flag]
        return words + ([] if self.template.recipe.packages else ["--base-env", python_on_path().prefix])

    def add_to(self, verdict: TestVerdict) -> TestVerdict:
        if not verdict.signature:
            return verdict
        folder, cap = self.template.folder, f"{self.cap:g}"
        here = "{" in folder or folder == self.request.folder
        cd = "" if here else f"cd {shlex.quote(os.path.relpath(folder, self.request.folder))} && "
        pytest = [*self._pytest, *verdict.caused_by, verdict.id]
        limit = ["timeout", "-s", "KILL", cap] if verdict.verdict == "hang" else []
        hunt = ["bisect", "run", "--bad", "HEAD", *self._environment, "--timeout", cap, "--test", verdict.id]
        lines = [shlex.join([*limit, *pytest]), _join([*hunt, "--", *pytest])]
        if cd:
            lines = [f"({cd}{line})" for line in lines]
        return replace(verdict, reproduce=lines[0], hunt=lines[1] if verdict.verdict != "collateral" else "")
