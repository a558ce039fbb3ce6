"""The part of run.sh that lays out the code: checkouts, and the user's files over them."""

from __future__ import annotations

import os
import shlex
from functools import partial
from pathlib import Path

from matrix_bisect.envs.checkouts.carrying import has_test, support_paths
from matrix_bisect.envs.checkouts.git import Repository
from matrix_bisect.envs.checkouts.remotes import public_remote
from matrix_bisect.envs.project.folders import project_folder
from matrix_bisect.model.recipe import Edit, Source

from .files import UserFiles, publishable_files
from .folder import LARGEST, CannotReproduce, Folder, Step, shell_line
from .subject import Side

_ARCHIVES = 2  # one for each side
_COMPRESSION = 4  # of source code, at the least


def lay_out(side: Side, files: UserFiles, folder: Folder, *, whole: bool, at_a_glance: bool) -> Step:
    """Return the lines that fill `$top`, and a folder for each dependency that is built from a commit."""
    steps = [_check_out(source, side, folder) for source in side.sources if source.package]
    project = next((source for source in side.sources if not source.package), None)
    copies = {files.name_of(path): path for path in files.outside}
    if project and project.commit:
        steps.append(_check_out(project, side, folder))
        for name in project.carry:
            carried = [files.top / name] if at_a_glance else publishable_files(files.top / name)
            copies |= {files.name_of(path): path for path in carried}
        steps.append(_carry_tests(project, side, folder))
    elif project or whole:
        step, changed = _working_tree(files, side, folder)
        steps.append(step)
        copies |= {files.name_of(path): path for path in changed}
    else:
        copies |= {files.name_of(path): path for path in files.needed}

    folder.files |= {f"files/{name}": path for name, path in copies.items()}
    if copies:
        steps.append(Step(['cp -R "$here/files/." "$top"']))
    return Step([line for step in steps for line in step.lines], [line for step in steps for line in step.plain])


def build(side: Side, files: UserFiles, install: str) -> Step:
    """Return the lines that build and install each source tree. `install` is how pip is called."""
    lines, plain = [], []
    for source in side.sources:
        place = _place_of(source)
        top = Path(source.path) if source.commit else files.top
        start = Path(source.path, source.folder)
        inside = os.path.relpath(project_folder(start, top) or start, top)
        variables = "".join(f"{name}={shlex.quote(value)} " for name, value in _build_variables(source, side).items())
        if source.build and source.build.command:
            command = shell_line(files.relocated(source.build.command, start))
            where = shlex.quote(source.build.folder or inside)
            lines.append(f'(cd "{place}"/{where} && {variables}{command})')
            new_wheels = f'find "{place}" "$scratch" -name \'*.whl\' -newer "$env/pyvenv.cfg"'
            lines.append(f"{new_wheels} -exec {install} {{}} +")
            plain.append(command)
        elif _is_installed(source, side):
            lacks_isolation = source.build and not source.build.isolation
            options = " --no-build-isolation" if lacks_isolation else ""
            lines.append(f'{variables}{install}{options} "{place}"/{shlex.quote(inside)}')
            path = os.path.normpath(os.path.join(source.package or "", inside))
            plain.append(f"pip install{options} {shlex.quote(path if path == '.' else f'./{path}')}")
    return Step(lines, plain)


def _place_of(source: Source) -> str:
    return f"$work/{source.package}" if source.package else "$top"


def _is_installed(source: Source, side: Side) -> bool:
    point = side.outcome.point
    dependencies = {other.package for other in side.sources}
    failed_to_build = not side.outcome.ran and source.install
    return bool(source.package or set(point.built) - dependencies or failed_to_build)


def _build_variables(source: Source, side: Side) -> dict[str, str]:
    """A copy of a commit has no tags, from which many builds take their version."""
    variables = dict(source.build.env) if source.build else {}
    point = side.outcome.point
    version = point.installed.get(source.package or next(iter(point.built), ""))
    if version and not public_remote(Path(source.path), source.commit or "HEAD"):
        variables["SETUPTOOLS_SCM_PRETEND_VERSION"] = version
    return variables


def _check_out(source: Source, side: Side, folder: Folder) -> Step:
    """Clone a commit from where it was pushed. One that nobody else can fetch is put in the folder, if it is small."""
    assert source.commit
    repository, commit, place = Repository(Path(source.path)), source.commit, _place_of(source)
    variable = f"{source.package or ''}_repository".strip("_").upper().replace("-", "_")
    url = public_remote(repository.path, commit)
    plain = [f"git checkout {commit}"]
    if source.package:
        plain = [f"git -C {source.package} checkout {commit}"]
    if url:
        folder.given[variable] = str(repository.path)  # our check needs no server, as the commit is known to be there
        origin = f'"${{{variable}:-{url}}}"'
        clone = f"git clone {shlex.quote(url)} {source.package or 'project && cd project'}"
        plain.insert(0, clone)
    elif source.edits or not _fits_in_an_archive(repository, commit):
        origin = folder.ask_for(variable, str(repository.path))
    else:
        name = f"source/{source.package or 'project'}-{commit[:10]}.tar.gz"
        folder.files[name] = partial(repository.run_bytes, "archive", "--format=tar.gz", commit)
        folder.holds_source = True
        return Step([f'mkdir -p "{place}" && tar -xzf "$here/{name}" -C "{place}"'], plain)

    folder.need("git")
    git = f'git -C "{place}"'
    lines = [f'git clone --quiet --no-checkout {origin} "{place}"']
    lines.append(f"{git} cat-file -e {commit} || {git} fetch --quiet origin {commit}")
    lines.append(f"{git} checkout --quiet --detach {commit}")
    if repository.read(commit, ".gitmodules"):
        lines.append(f"{git} submodule update --quiet --init --recursive")
    for edit in source.edits:
        if edit.kind != "undo" or not edit.path:
            raise CannotReproduce("the two sides are checkouts in which a pin was moved")
        lines.append(_undoing(f"{git}/{shlex.quote(edit.path)}", edit))
        plain.append(_undoing("git", edit))
    return Step(lines, plain)


def _undoing(git: str, edit: Edit) -> str:
    if not edit.spared:
        force = " --strategy-option theirs" if edit.forced else ""
        return f"{git} revert --no-commit --mainline 1{force} {edit.value}"
    spared = shlex.join(f":(exclude,literal){path}" for path in edit.spared)
    return f"{git} diff --binary {edit.value} {edit.value}~ -- {spared} | {git} apply --3way"


def _fits_in_an_archive(repository: Repository, commit: str) -> bool:
    size = 0
    for entry in repository.listing("ls-tree", "-r", "-l", "-z", commit):
        _, kind, _, length = entry.partition("\t")[0].split()
        if kind != "blob":  # a submodule, which an archive lacks
            return False
        size += int(length) if length.isdigit() else LARGEST
    return size * _ARCHIVES < LARGEST * _COMPRESSION


def _working_tree(files: UserFiles, side: Side, folder: Folder) -> tuple[Step, list[Path]]:
    """Return how the user's whole tree is laid out, and the files that must be copied for that."""
    repository = Repository.around(files.top)
    commit = repository.find("HEAD") if repository else None
    if not repository or not commit:
        folder.holds_source = True
        return Step(), [*publishable_files(files.top), *files.needed]
    changed = repository.listing("diff", "--name-only", "-z", "--diff-filter=d", "--ignore-submodules", "HEAD")
    untracked = set(repository.listing("ls-files", "-z", "--others", "--directory", "--no-empty-directory"))
    copies = [files.top / name for name in changed]
    for path in files.needed:
        name = files.name_of(path)
        if any(name == other or (other.endswith("/") and name.startswith(other)) for other in untracked):
            copies.append(path)
    return _check_out(Source(str(repository.path), commit), side, folder), copies


def _carry_tests(project: Source, side: Side, folder: Folder) -> Step:
    """Give a commit the named tests that it lacks, as the search did."""
    assert project.commit
    repository = Repository(Path(project.path))
    plain = []
    for carried in project.tests:
        has_them = all(has_test(repository.read(project.commit, test.file), test) for test in carried.tests)
        if not carried.commit or (has_them and not carried.everywhere):
            continue
        names = []
        for test in carried.tests:
            for name in support_paths(test.file, repository.path):
                if name.endswith(".py") and (content := repository.read(carried.commit, name)) is not None:
                    folder.files[f"{side.name}-tests/{name}"] = content.decode(errors="surrogateescape")
                    names.append(name)
        if names:
            plain.append(f"git checkout {carried.commit} -- {shlex.join(dict.fromkeys(names))}")
    return Step([f'cp -R "$here/{side.name}-tests/." "$top"'] if plain else [], plain)
