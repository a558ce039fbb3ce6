"""Reads a wheel's metadata, and writes the small wheels that stand in for it."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

from packaging.markers import Marker
from packaging.metadata import parse_email
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.support.files import cache_folder, make_own_folder, write_atomically
from matrix_bisect.support.serial import digest


@dataclass(frozen=True)
class Metadata:
    name: str
    version: str
    requires_python: str
    dependencies: tuple[str, ...]  # those that apply to one Python, without their markers
    extras: dict[str, tuple[str, ...]]  # likewise, for each extra


def read_metadata(wheel: Path, markers: Mapping[str, str]) -> Metadata:
    """Read what a wheel requires on the Python that has these markers."""
    try:
        name, version, _, _ = parse_wheel_filename(wheel.name)
        with zipfile.ZipFile(wheel) as archive:
            (path,) = [path for path in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", path)]
            fields, _ = parse_email(archive.read(path))
        requirements = [Requirement(line) for line in fields.get("requires_dist", [])]
    except (ValueError, zipfile.BadZipFile) as error:
        raise SetupFailed("unbuildable", f"the build left a wheel that cannot be read: {error}") from None

    def needed(extra: str) -> list[str]:
        always = Marker("os_name != ''")
        applying = [r for r in requirements if (r.marker or always).evaluate({**markers, "extra": extra})]
        return [_without_marker(requirement) for requirement in applying]

    dependencies = needed("")
    extras = {
        str(canonicalize_name(extra)): tuple(line for line in needed(extra) if line not in dependencies)
        for extra in fields.get("provides_extra", [])
    }
    return Metadata(name, str(version), fields.get("requires_python", ""), tuple(dependencies), extras)


def _without_marker(requirement: Requirement) -> str:
    copy = Requirement(str(requirement))
    copy.marker = None
    return str(copy)


def write_wheel(name: str, version: str, files: Mapping[str, bytes]) -> Path:
    """Return a wheel of these files, which include its .dist-info. Equal content gives the same path."""
    stem = f"{name.replace('-', '_')}-{version}"
    content = digest({path: data.hex() for path, data in files.items()})
    wheel = make_own_folder(cache_folder() / "layouts") / content / f"{stem}-py3-none-any.whl"
    if not wheel.exists():
        info = next(path.partition("/")[0] for path in files if path.endswith(".dist-info/METADATA"))
        record = "".join(f"{path},,\n" for path in (*files, f"{info}/RECORD"))
        with zipfile.ZipFile(buffer := BytesIO(), "w") as archive:
            for path, data in {**files, f"{info}/RECORD": record.encode()}.items():
                archive.writestr(zipfile.ZipInfo(path), data)
        write_atomically(wheel, buffer.getvalue())
    return wheel


def requirements_wheel(name: str, requires_python: str, requirements: Iterable[str]) -> Path:
    """
    Return an empty wheel of version 0 with these requirements. The resolver is asked about it in place of each
    commit's own wheel, so that commits with the same requirements share one answer.
    """
    lines = ["Metadata-Version: 2.1", f"Name: {name}", "Version: 0"]
    lines += [f"Requires-Python: {requires_python}"] if requires_python else []
    lines += [f"Requires-Dist: {line}" for line in sorted(set(requirements))]
    info = f"{name.replace('-', '_')}-0.dist-info"
    files = {
        f"{info}/METADATA": "\n".join(lines).encode(),
        f"{info}/WHEEL": b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    return write_wheel(name, "0", files)
