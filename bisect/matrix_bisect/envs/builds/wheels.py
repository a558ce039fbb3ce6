"""Reads a wheel's metadata, and writes the small wheels that stand in for it."""

from __future__ import annotations

import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

from packaging.metadata import RawMetadata, parse_email
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.support.files import cache_folder, make_own_folder, write_atomically
from matrix_bisect.support.serial import digest

_PURE_WHEEL = b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"  # the content of its WHEEL file


@dataclass(frozen=True)
class Metadata:
    """What a wheel says of itself, for one Python."""

    name: str
    version: str
    requires_python: str
    dependencies: tuple[str, ...]  # those that apply to the Python, without their markers
    extras: dict[str, tuple[str, ...]]  # likewise, what each extra adds


def is_metadata(member: str) -> bool:
    """Return whether a member of a wheel lies in the wheel's own .dist-info, and not in one that it has vendored."""
    folder, slash, _ = member.partition("/")
    return bool(slash) and folder.endswith(".dist-info")


def wheel_name(wheel: Path) -> str:
    """Return the canonical name of a wheel's package. Raise SetupFailed if the file is not named like a wheel."""
    try:
        name, _, _, _ = parse_wheel_filename(wheel.name)
    except ValueError as error:
        raise SetupFailed("unbuildable", f"the build left a wheel with a bad name: {error}") from None
    return name


def read_metadata(wheel: Path, markers: Mapping[str, str]) -> Metadata:
    """Read what a wheel requires on the Python that has these markers."""
    try:
        name, version, _, _ = parse_wheel_filename(wheel.name)
        fields = _metadata_fields(wheel)
        requirements = [Requirement(line) for line in fields.get("requires_dist", [])]
    except (ValueError, zipfile.BadZipFile) as error:
        raise SetupFailed("unbuildable", f"the build left a wheel that cannot be read: {error}") from None

    dependencies = _applying(requirements, {**markers, "extra": ""})
    extras = {}
    for extra in fields.get("provides_extra", []):
        lines = _applying(requirements, {**markers, "extra": extra})
        extras[str(canonicalize_name(extra))] = tuple(line for line in lines if line not in dependencies)
    return Metadata(name, str(version), fields.get("requires_python", ""), dependencies, extras)


def _metadata_fields(wheel: Path) -> RawMetadata:
    """Return the fields of a wheel's METADATA. They are not validated, as installers accept much that is not valid."""
    with zipfile.ZipFile(wheel) as archive:
        folder = _dist_info(archive.namelist())
        fields, _ = parse_email(archive.read(f"{folder}/METADATA"))
    return fields


def _dist_info(members: Iterable[str]) -> str:
    """Return the name of a wheel's .dist-info. Raise ValueError unless it has exactly one."""
    folders = []
    for member in members:
        folder, _, file = member.partition("/")
        if is_metadata(member) and file == "METADATA":
            folders.append(folder)
    if len(folders) != 1:
        raise ValueError(f"it has {len(folders)} METADATA files, and must have one")
    return folders[0]


def _applying(requirements: Iterable[Requirement], markers: dict[str, str]) -> tuple[str, ...]:
    """Return the requirements that apply under these markers, each without its marker."""
    lines = []
    for requirement in requirements:
        if requirement.marker is None or requirement.marker.evaluate(markers):
            copy = Requirement(str(requirement))
            copy.marker = None
            lines.append(str(copy))
    return tuple(lines)


def write_wheel(name: str, version: str, files: Mapping[str, bytes]) -> Path:
    """Return a wheel of these files, which include its .dist-info. Equal content gives the same path."""
    key = digest({path: data.hex() for path, data in files.items()})
    wheel = make_own_folder(cache_folder() / "layouts") / key / f"{_stem(name, version)}-py3-none-any.whl"
    if not wheel.exists():
        write_atomically(wheel, _zipped(files))
    return wheel


def requirements_wheel(name: str, requires_python: str, requirements: Iterable[str]) -> Path:
    """
    Return an empty wheel of version 0 with these requirements.

    The resolver is asked about it in place of each commit's own wheel, so that commits with the same requirements
    share one answer.
    """
    lines = ["Metadata-Version: 2.1", f"Name: {name}", "Version: 0"]
    if requires_python:
        lines.append(f"Requires-Python: {requires_python}")
    lines += [f"Requires-Dist: {line}" for line in sorted(set(requirements))]
    folder = f"{_stem(name, '0')}.dist-info"
    files = {f"{folder}/METADATA": "\n".join(lines).encode(), f"{folder}/WHEEL": _PURE_WHEEL}
    return write_wheel(name, "0", files)


def _stem(name: str, version: str) -> str:
    """Return how the names of a wheel and of its .dist-info begin."""
    return f"{name.replace('-', '_')}-{version}"


def _zipped(files: Mapping[str, bytes]) -> bytes:
    """Return the bytes of a wheel of these files, with a RECORD that lists them."""
    record_path = f"{_dist_info(files)}/RECORD"
    record = "".join(f"{path},,\n" for path in (*files, record_path))
    buffer = BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, data in {**files, record_path: record.encode()}.items():
            archive.writestr(zipfile.ZipInfo(path), data)  # a bare ZipInfo has a fixed date
    return buffer.getvalue()
