"""The part of run.sh that installs packages with pip."""

from __future__ import annotations

import importlib.metadata
import json
import os
import shlex
import sys
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from matrix_bisect.envs.indexes.filenames import parse_filename
from matrix_bisect.envs.indexes.locations import Location
from matrix_bisect.envs.requirements import name_of
from matrix_bisect.envs.venv.pythons import find_python, python_on_path
from matrix_bisect.model.pins import pins_at, same_pin
from matrix_bisect.runners.table import runner_of
from matrix_bisect.support.secrets import redact, without_credentials

from .files import UserFiles, publishable_files
from .folder import LARGEST, Folder, Step
from .subject import Side, Subject

_MOST_ASKED_FOR = 12  # requirements that a person would write; more are a lock
_TYPED_BEFORE_A_BUILD = "PIP_NO_CACHE_DIR=1 PIP_CONSTRAINT=$PWD/build.txt PIP_BUILD_CONSTRAINT=$PWD/build.txt"
_SIDES = 2  # each may need as much room
_TOOLS_OF_ANY_ENVIRONMENT = ("pip", "matrix-bisect")


@dataclass(frozen=True)
class Installation:
    """How one side's packages are installed."""

    step: Step
    pip: str  # the start of a line that installs more, at the same versions


def install(side: Side, subject: Subject, files: UserFiles, folder: Folder, *, whole: bool) -> Installation:
    """Write a side's pins. pip is asked for the few that matter, or with `whole` for every one and nothing else."""
    pins = pins_at(side.outcome.point) | _installed_from_folders(side)
    wanted = side.probe.recipe.wanted
    is_resolved = side.outcome.ran or bool(pins)
    local = {name: line for name, pin in pins.items() if (line := _copy_if_local(name, pin, folder))}
    lines = {name: _line(name, pin) for name, pin in pins.items() if name not in {*local, *_TOOLS_OF_ANY_ENVIRONMENT}}
    if is_resolved:
        that_matter = _that_matter(side, subject, files)
        few = [_with_extras(name, lines[name], side) for name in lines if name in that_matter]
    else:
        few = [without_credentials(line) for line in wanted.requirements]
        lines = {name: _line(name, pin) for name, pin in wanted.preferred.items()}
    if side.image:  # pip is told every version, and leaves those alone that the image has
        laid_over = set(map(name_of, wanted.requirements))
        few = [line for line in few if name_of(line) in laid_over]
        if not (laid_over or side.sources):
            return Installation(Step(), "")
    few += local.values()

    indexes = list(_index_options(side, pins or wanted.preferred, folder))
    folder.files[f"{side.name}.txt"] = "".join(f"{line}\n" for line in few)
    folder.files[f"{side.name}-all.txt"] = "".join(f"{line}\n" for line in lines.values())
    pip = " ".join(["python -m pip install --quiet", *indexes])
    if (whole or side.image) and is_resolved:
        pip += " --no-deps"
        commands = [f'{pip} -r "$side.txt" -r "$side-all.txt"'] if lines or few else []
    else:
        pip += ' -c "$here/$side-all.txt"'
        commands = [f'{pip} -r "$side.txt"'] if few else []
    if wanted.build_pins:
        commands[:0] = _hold_build_tools(side, folder)

    typed = [shlex.quote(line) for line in few]
    if whole and is_resolved:
        typed = ["--no-deps", "-r", f"{side.name}.txt", "-r", f"{side.name}-all.txt"]
    public_indexes = [option for option in indexes if "$here" not in option]
    plain = [" ".join(["pip install", *public_indexes, *typed])] if commands and typed else []
    if plain and wanted.build_pins:
        tools = shlex.join(_line(name, pin) for name, pin in wanted.build_pins.items())
        plain = [f"printf '%s\\n' {tools} > build.txt", f"{_TYPED_BEFORE_A_BUILD} {plain[0]}"]
    return Installation(Step(commands, plain), pip)


def _line(name: str, pin: str) -> str:
    return f"{name} {redact(without_credentials(pin))}" if pin.startswith("@") else f"{name}=={pin}"


def _that_matter(side: Side, subject: Subject, files: UserFiles) -> set[str]:
    """Return the packages that are to blame, or that the command uses itself. The others come as their dependencies."""
    wanted = side.probe.recipe.wanted
    names = {culprit.name for culprit in subject.culprits} | files.imports
    names.update(side.outcome.chosen.test_packages)
    is_a_whole_lock = wanted.exact or len(wanted.requirements) > _MOST_ASKED_FOR
    if not is_a_whole_lock or subject.judge.judges_builds or _imports_an_unknown_module(side, files):
        names.update(map(name_of, wanted.requirements))
    for command in side.probe.programs:
        names.update([runner_of(command).package or "", *command[:3]])
    return {canonicalize_name(name) for name in names}


def _imports_an_unknown_module(side: Side, files: UserFiles) -> bool:
    """Return whether the user's files import a module that is not named after its package, as `yaml` is not."""
    own = {part.removesuffix(".py") for path in files.needed for part in path.parts}
    foreign = files.imports - own - sys.stdlib_module_names
    return any(canonicalize_name(name) not in side.outcome.point.installed for name in foreign)


def _with_extras(name: str, line: str, side: Side) -> str:
    extras: set[str] = set()
    for requirement in side.probe.recipe.wanted.requirements:
        if name_of(requirement) == name:
            extras |= Requirement(requirement).extras
    return line.replace(name, f"{name}[{','.join(sorted(extras))}]", 1) if extras else line


def _installed_from_folders(side: Side) -> dict[str, str]:
    """Return the pins that the user's own environment has from no index. An index may have a namesake of theirs."""
    packages = side.probe.recipe.packages
    if side.image or (packages and not packages.base_env):
        return {}
    python = find_python(None, packages.base_env) if packages else python_on_path()
    installed = pins_at(side.outcome.point)
    pins = {}
    for distribution in importlib.metadata.distributions(path=python.path):
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        name: str = canonicalize_name(distribution.name or "") if origin else ""
        if name in _TOOLS_OF_ANY_ENVIRONMENT or name not in installed or installed[name] != distribution.version:
            continue
        url = origin["url"]
        if control := origin.get("vcs_info"):
            url = f"{control['vcs']}+{url}@{control['commit_id']}"
        pins[name] = f"@ {url}"
    return pins


def _copy_if_local(name: str, pin: str, folder: Folder) -> str | None:
    """Put a package that is a file or a folder on this machine in the reproducer, and return its requirement."""
    path = Location(pin.removeprefix("@ ").partition("#")[0]).local if pin.startswith("@") else None
    if path is None:
        return None
    if not path.is_dir():
        folder.files[f"wheels/{path.name}"] = path
        return f"./wheels/{path.name}"
    folder.files |= {f"source/{name}/{file.relative_to(path)}": file for file in publishable_files(path)}
    folder.holds_source = True
    return f"./source/{name}"


def _index_options(side: Side, pins: dict[str, str], folder: Folder) -> Iterator[str]:
    """Yield pip's options for the indexes that the user named. Those in the machine's own settings are left to it."""
    wanted = side.probe.recipe.wanted
    indexes = wanted.indexes
    places = [("--index-url", indexes.index_url or "", "INDEX_URL")]
    places += [("--extra-index-url", url, f"INDEX_URL_{at}") for at, url in enumerate(indexes.extra_index_urls, 2)]
    places += [("--find-links", place, f"FIND_LINKS_{at}") for at, place in enumerate(indexes.find_links, 1)]
    for index in dict.fromkeys(index for name, index in wanted.ties.items() if name in pins):
        option = "--find-links" if index.find_links else "--extra-index-url"
        if index.url_env and index.url_env in os.environ:
            yield f"{option} {folder.ask_for(index.url_env, os.environ[index.url_env])}"
        else:
            variable = f"{index.name}_url".upper().replace("-", "_")
            places.append((option, index.url or index.find_links or "", variable))

    has_wheels = False
    for option, url, variable in places:
        if not url:
            continue
        path = Location(url).local
        wheels = _files_of(path, [*pins.items(), *wanted.build_pins.items()]) if path else []
        if path and pins and not wheels and option == "--find-links":
            continue  # nothing came from there
        if wheels and _SIDES * sum(file.stat().st_size for file in wheels) <= LARGEST:
            folder.files |= {f"wheels/{file.name}": file for file in wheels}
            has_wheels = True
        elif path or redact(url) != url:
            yield f"{option} {folder.ask_for(variable, url)}"
        else:
            yield f"{option} {shlex.quote(url)}"
    if has_wheels:
        yield '--find-links "$here/wheels"'
    if indexes.no_index:
        yield "--no-index"


def _files_of(place: Path, pins: Collection[tuple[str, str]]) -> list[Path]:
    """Return the files that a local index has of some pins."""
    found = []
    for file in (*place.glob("*"), *place.glob("*/*")):
        parsed = parse_filename(file.name)
        if parsed and any(name == parsed.package and same_pin(pin, str(parsed.version)) for name, pin in pins):
            found.append(file)
    return found


def _hold_build_tools(side: Side, folder: Folder) -> list[str]:
    """An older pip holds builds to PIP_CONSTRAINT, and a newer one to PIP_BUILD_CONSTRAINT."""
    pins = side.probe.recipe.wanted.build_pins
    folder.files[f"{side.name}-build.txt"] = "".join(f"{_line(name, pin)}\n" for name, pin in pins.items())
    return [
        "export PIP_NO_CACHE_DIR=1",
        'export PIP_CONSTRAINT="$here/$side-build.txt" PIP_BUILD_CONSTRAINT="$here/$side-build.txt"',
    ]
