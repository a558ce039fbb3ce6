"""Puts run.sh together from its parts, with the files that it needs."""

from __future__ import annotations

import os
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from matrix_bisect.config.command_lines import path_words
from matrix_bisect.executors.probe.folders import has_placeholder
from matrix_bisect.model.recipe import Command
from matrix_bisect.runners.selection import plain_commands

from . import images, packages, running, sources, variables
from .files import UserFiles
from .folder import CannotReproduce, Folder, Step, shell_line, shell_word
from .place import FIRST_LINES
from .subject import Side, Subject

NOT_SET_UP = 125  # the exit status of run.sh if it did not get as far as the command

_OPENING = """\
set -eu
side=${1:-}
case $side in
  good | bad) ;;
  *) echo "usage: sh run.sh good|bad" >&2; exit 2 ;;
esac
cd "$(dirname "$0")"
here=$PWD"""
_FOLDERS = """\
mkdir -p "${REPRO_WORK:=work}" && base=$(cd "$REPRO_WORK" && pwd)
work=$base/$side env=$base/$side/env top=$base/$side/top scratch=$base/$side/scratch"""
_PYTHON = """\
python=${PYTHON:-python%(version)s}
"$python" -c '' 2>/dev/null || { echo "There is no $python, so python3 is used." >&2; python=python3; }
"$python" -m venv%(options)s "$env"
export VIRTUAL_ENV="$env" PATH="$env/bin:$PATH"\
"""
_SITE_PACKAGES = """site_packages=$(python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')"""


@dataclass(frozen=True)
class Extent:
    """How much of the user's set-up a reproducer takes. The least that shows the failure is the best."""

    whole: bool = False  # every pin, variable and file, and not only those that seem to matter
    one_test: bool = True  # only the test that fails, and not the whole command
    at_a_glance: bool = False  # only enough to describe it, which every search does and so must be quick


class Script:
    """The run.sh of one subject."""

    def __init__(self, subject: Subject, extent: Extent, variables_asked_for: Collection[str]) -> None:
        if len({side.image is None for side in subject.sides}) > 1:
            raise CannotReproduce("only one of the two sides runs in an image")
        self.subject = subject
        self.folder = Folder()
        self.files = UserFiles.of(subject, whole=extent.whole, at_a_glance=extent.at_a_glance)
        self._extent = extent
        self._variables = variables.variables_that_matter(subject, variables_asked_for)
        if extent.whole:
            self._variables = variables.all_variables(subject)
        self._set_up = {side.name: self._steps_to_set_up(side) for side in subject.sides}

    def plain_commands(self) -> str:
        """Return what a person would type for the bad side. Where the good side differs, a comment shows how."""
        good, bad = self.subject.good, self.subject.bad
        lines = []
        for mine, other in zip(self._plain(bad), self._plain(good or bad), strict=True):
            for line, good_line in zip_longest(mine, other, fillvalue=""):
                if line:
                    lines.append(line)
                if good_line and good_line != line:
                    lines.append(f"# good: {good_line}")
        return "\n".join(lines)

    def complete(self) -> Folder:
        """Return the folder, with run.sh in it."""
        subject = self.subject
        start = _merged({side.name: self._start(side) for side in subject.sides})
        rest = _merged({side.name: self._rest(side) for side in subject.sides})
        remarks = ["It works in ./work, or in $REPRO_WORK."]
        if subject.bad.image:
            remarks.append(f"It runs {images.INNER_SCRIPT} in an image. in-image.sh says what that takes.")
            inner = ["# The part of run.sh that runs in the image.", _OPENING, _FOLDERS, *self._trap(), "", rest, ""]
            self.folder.files[images.INNER_SCRIPT] = "\n".join(inner)
            rest = images.enter(self.folder)
        else:
            remarks.append("It needs Python and pip. $PYTHON chooses another interpreter.")
        if self.folder.needs:
            remarks.append(f"It also needs {', '.join(self.folder.needs)}.")
        if subject.good is None:
            remarks.append("No set-up is known in which it passes, so `good` only sets up the bad side.")
        comments = "".join(f"# {remark}\n" for remark in remarks)
        self.folder.files["run.sh"] = f"{FIRST_LINES}{comments}{_OPENING}\n{_FOLDERS}\n\n{start}\n\n{rest}\n"
        if subject.good is None:
            for name in [name for name in self.folder.files if name.startswith("bad")]:
                self.folder.files[name.replace("bad", "good", 1)] = self.folder.files[name]
        return self.folder

    def _steps_to_set_up(self, side: Side) -> dict[str, Step]:
        subject, files, folder, whole = self.subject, self.files, self.folder, self._extent.whole
        installation = packages.install(side, subject, files, folder, whole=whole)
        setup = [shell_line(files.relocated(command, self._setup_folder)) for command in side.probe.recipe.setup]
        inside = shlex.quote(os.path.relpath(self._setup_folder, files.top))
        return {
            "sources": sources.lay_out(side, files, folder, whole=whole, at_a_glance=self._extent.at_a_glance),
            "image": images.choose_image(side, subject, folder),
            "packages": installation.step,
            "builds": sources.build(side, files, installation.pip),
            "setup": Step([f'(cd "$top"/{inside} && {line})' for line in setup], setup),
            "variables": variables.set_variables(side, subject, files, folder, only=self._variables),
        }

    def _start(self, side: Side) -> list[Sequence[str]]:
        """Return the first paragraphs of a side's script. They run outside any image, which may lack git."""
        steps = self._set_up[side.name]
        start = ['rm -rf "$work" && mkdir -p "$top" "$scratch"', *self._trap()]
        if running.compares_sides(self.subject):
            start.append('[ "$side" = good ] || [ -e "$base/good/result" ] || sh run.sh good')
        return [start, steps["sources"].lines, steps["image"].lines]

    def _trap(self) -> list[str]:
        """Return the line that tells a fault in the set-up from the failure, unless that is the failure."""
        if self.subject.judge.judges_builds:
            return []
        return [f"trap 'echo \"The $side side could not be set up.\" >&2; exit {NOT_SET_UP}' EXIT"]

    def _python(self, side: Side, *, installs: bool) -> list[str]:
        """Return the lines that make and enter a side's environment."""
        installs = installs or any("pip" in path_words(command) for command in side.probe.programs)
        if side.image:
            return images.choose_python(self.folder, installs=installs)
        version = ".".join(side.outcome.point.python.split(".")[:2]) or "3"
        return (_PYTHON % {"version": version, "options": "" if installs else " --without-pip"}).split("\n")

    def _rest(self, side: Side) -> list[Sequence[str]]:
        """Return the paragraphs that install a side and run it."""
        subject, steps = self.subject, self._set_up[side.name]
        installing = [*steps["packages"].lines, *steps["builds"].lines, *steps["setup"].lines]
        running_lines = running.run(side, subject, self._commands(side), self.folder)
        serving = running.serve(side, self.files, self.folder)
        all_lines = "\n".join([*installing, *steps["variables"].lines, *running_lines, *serving, self._folder(side)])

        go = [f"cd {self._folder(side)}", "trap - EXIT", "ulimit -c 0"]
        if self.files.cwd != self.files.top:  # a copy has no empty folders
            go.insert(0, f"mkdir -p {self._folder(side)}")
        if subject.good is None:
            go.append('[ "$side" = bad ] || exit 0')
        return [
            [*self._python(side, installs=bool(installing)), *self._places(side, all_lines)],
            [*running.choose_port(side), *steps["variables"].lines],
            installing,
            [*go, "export PYTHONFAULTHANDLER=1", *serving],
            running_lines,
        ]

    def _places(self, side: Side, script: str) -> list[str]:
        """Return the lines that set the variables for those places which a script or the user's files speak of."""
        recipe = side.probe.recipe
        checkout = f"$work/{recipe.dependency.package}" if recipe.dependency and not recipe.project else "$top"
        lines = []
        if "$checkout" in script:
            lines.append(f'checkout="{checkout}"')
        if "$site_packages" in script:
            lines.append(_SITE_PACKAGES)
        for name, value in {"BISECT_CHECKOUT": checkout, "BISECT_WORK": "$scratch"}.items():
            if name in script or variables.is_mentioned(name, side, self.files):
                lines.append(f'export {name}="{value}"')
        return lines

    def _plain(self, side: Side) -> list[Sequence[str]]:
        steps = self._set_up[side.name]
        before = steps["variables"].plain
        commands = [" ".join([*before, shell_line(command)]) for command in self._commands(side)]
        if server := side.probe.server:
            commands.insert(0, " ".join([*before, shell_line(self.files.relocated(server.command)), "&"]))
        if self.files.cwd != self.files.top and self.files.place_of(self.files.cwd):
            commands.insert(0, f"cd {shlex.quote(self.files.name_of(self.files.cwd))}")
        return [*(steps[name].plain for name in ("sources", "image", "packages", "builds", "setup")), commands]

    def _commands(self, side: Side) -> list[Command]:
        """Return a side's commands, for the one test that fails where pytest can be told so."""
        probe, failures = side.probe, self.subject.failures
        test = None
        if self._extent.one_test and len(failures) == 1 and not probe.select and len(probe.commands) == 1:
            test = failures[0].test
        commands = plain_commands(probe, test, self.files.cwd)
        return [self.files.relocated(command) for command in commands]

    def _folder(self, side: Side) -> str:
        """Return the shell's word for the folder in which a side's command runs."""
        if has_placeholder(side.probe.folder):
            return shell_word(side.probe.folder)
        if self.files.place_of(self.files.cwd) is None:
            return '"$scratch"'
        return shell_word(os.path.normpath(f"{{top}}/{self.files.name_of(self.files.cwd)}"))

    @property
    def _setup_folder(self) -> Path:
        return self.files.cwd if self.files.place_of(self.files.cwd) else self.files.top


def _merged(paragraphs: Mapping[str, Sequence[Sequence[str]]]) -> str:
    """Return the text of a script, given each side's paragraphs."""
    texts = [_by_side(dict(zip(paragraphs, lines, strict=True))) for lines in zip(*paragraphs.values(), strict=True)]
    return "\n\n".join(filter(None, texts))


def _by_side(lines: Mapping[str, Sequence[str]]) -> str:
    """Return a paragraph of the script. The lines in which the two sides differ are in the branches of an `if`."""
    bad = list(lines["bad"])
    good = list(lines.get("good", bad))
    start: list[str] = []
    end: list[str] = []
    while good and bad and good[0] == bad[0]:
        start.append(good.pop(0))
        bad.pop(0)
    while good and bad and good[-1] == bad[-1]:
        end.insert(0, good.pop())
        bad.pop()
    if not good and not bad:
        return "\n".join(start)
    branches = ['if [ "$side" = good ]; then', *_indented(good), "else", *_indented(bad), "fi"]
    return "\n".join([*start, *branches, *end])


def _indented(lines: Sequence[str]) -> list[str]:
    return [f"  {line}" for line in lines or [":"]]
