"""Searches the environment variables that differ between two dumps, such as the output of `env`."""

from __future__ import annotations

import codecs
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from matrix_bisect.hunt.candidates import Changes, Mix
from matrix_bisect.hunt.descent import Space
from matrix_bisect.hunt.progress import Progress
from matrix_bisect.model.probe import Probe
from matrix_bisect.model.results import Culprit
from matrix_bisect.support import secrets
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.text import read_text
from matrix_bisect.support.units import count

from .context import BetweenEnds
from .put_back import put_back
from .suspects import name_suspects

_NAME = r"[A-Za-z_]\w*"
# These describe the shell that wrote the dump, and are no settings.
_OF_THE_SHELL = re.compile(r"_|PWD|OLDPWD|SHLVL|PS\d|BASH_FUNC_.*|SSH_.*|BISECT_.*")
# These say where things were on that machine. Each probe has its own.
_OF_THE_MACHINE = re.compile(
    r"HOME|TMPDIR|VIRTUAL_ENV|CONDA_PREFIX|PYTHONHOME|XDG_.*|.*CACHE_(DIR|HOME|PATH|ROOT)|TORCH_EXTENSIONS_DIR"
)
_QUOTED_BY_BASH = re.compile(r"""\$'((?:\\.|[^'\\])*)'|"((?:\\.|[^"\\])*)\"""", re.DOTALL)


class Variables(BetweenEnds):
    """The variables that differ between `env:` ends."""

    def search(self, progress: Progress) -> Iterator[Space]:
        """Search all that can be set here, and name the rest as suspects if that explains nothing."""
        good, bad = self._read(self.given_good.text), self._read(self.bad.text)
        template = self.context.in_current_environment()
        names = sorted(good.keys() | bad.keys())
        differing = [name for name in names if good.get(name) != bad.get(name)]
        if not differing:
            raise UsageError("the two dumps set the same variables to the same values")

        left_out = {name for name in names if _OF_THE_MACHINE.fullmatch(name)}
        if "PATH" not in differing:
            left_out.add("PATH")
        set_by_user = self.context.template.recipe.env
        for name in sorted(set_by_user.keys() & differing):
            progress.session.note(f"--env sets {name} for both ends, so it is not searched")
            left_out.add(name)
        searched = [name for name in differing if name not in left_out]
        if searched:
            shared = {name: good[name] for name in names if name not in differing and name not in left_out}
            recipe = replace(template.recipe, env=template.recipe.env | shared | set_by_user)
            yield VariableSpace(replace(template, recipe=recipe), good, bad, searched)
        name_suspects(progress, [name for name in differing if name in left_out])

    def _read(self, name: str) -> dict[str, str]:
        variables = parse_dump(read_text(self.context.session.request.cwd / name))
        secrets.declare(variables)
        return {name: value for name, value in variables.items() if not _OF_THE_SHELL.fullmatch(name)}


@dataclass(frozen=True)
class VariableSpace:
    """Some variables, each with its value at the good end and at the bad end. It may be unset at either."""

    template: Probe
    good: Mapping[str, str]
    bad: Mapping[str, str]
    names: list[str]
    subject = "the variables"

    def search(self, progress: Progress) -> Iterator[Space]:
        """Find the fewest changes that fail. Then see whether the bad end passes without them."""
        changes = Changes("variable", self.names, self.probe)
        search = progress.hunt_mixes(changes, f"Searching {count(len(self.names), 'changed variable')}")
        guilty = sorted(search.failing) if search.is_found else []
        progress.conclude(search, [self._culprit(name) for name in guilty])
        if guilty:
            yield from put_back(progress, search, min(search.kept[0]), self._only)

    def _only(self, changed: Mix) -> VariableSpace:
        """Return the space in which all the other variables stay as at the good end."""
        return replace(self, template=self.probe(frozenset()), names=sorted(changed))

    def probe(self, changed: Mix) -> Probe:
        """Return the probe in which these variables are as at the bad end, and the others as at the good end."""
        recipe = self.template.recipe
        env, unset = dict(recipe.env), set(recipe.unset)
        for name in self.names:
            value = (self.bad if name in changed else self.good).get(name)
            if value is None:
                env.pop(name, None)
                unset.add(name)
            else:
                env[name] = value
                unset.discard(name)
        if "PATH" in self.names:  # `python` must still be that of the probe's environment
            env["PATH"] = os.pathsep.join(["{env}/bin", env.get("PATH", os.defpath)])
            unset.discard("PATH")
        return replace(self.template, recipe=replace(recipe, env=env, unset=tuple(sorted(unset))))

    def _culprit(self, name: str) -> Culprit:
        before, after = self.good.get(name), self.bad.get(name)
        return Culprit(
            kind="variable",
            name=name,
            value=after and secrets.public_value(name, after),
            previous=before and secrets.public_value(name, before),
        )


def parse_dump(text: str) -> dict[str, str]:
    """Return the variables in the output of `env`, `env -0` or `export -p`."""
    if "\0" in text:
        entries = text.split("\0")
    elif re.match(r"\s*(declare -\w+|export) ", text):
        entries = _words_of_shell(text)
    else:
        # A line that does not begin with a name continues the value above it, as in an exported shell function.
        entries = re.split(rf"\r?\n(?={_NAME}(?:%%)?=)", text.strip("\r\n"))
    variables = {}
    for entry in entries:
        if found := re.fullmatch(rf"({_NAME})=(.*)", entry, re.DOTALL):
            variables[found[1]] = found[2]
    if text.strip() and not variables:
        raise UsageError("a dump of variables has lines such as NAME=value; write one with `env > FILE`")
    return variables


def _words_of_shell(text: str) -> list[str]:
    """Split the output of `export -p`. Bash has two ways of quoting that shlex does not know."""
    if text.lstrip().startswith("declare"):
        text = _QUOTED_BY_BASH.sub(_quoted_for_shlex, text)
    try:
        return shlex.split(text)
    except ValueError as error:
        raise UsageError(f"the output of `export -p` cannot be read ({error}); use `env -0 > FILE`") from None


def _quoted_for_shlex(quoted: re.Match[str]) -> str:
    with_c_escapes, in_double_quotes = quoted.groups()
    if with_c_escapes is None:
        return shlex.quote(re.sub(r'\\([$`"\\])', r"\1", in_double_quotes))
    as_bytes = codecs.decode(with_c_escapes.encode(), "unicode_escape").encode("latin-1")
    return shlex.quote(os.fsdecode(as_bytes))
