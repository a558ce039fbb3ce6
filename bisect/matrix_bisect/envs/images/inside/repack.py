"""
Makes a wheel of a package that is installed in an image: python repack.py OUT WHEEL-NAME DIST-INFO

It runs on the image's Python, which may be much older than ours.
"""

import base64
import configparser
import csv
import hashlib
import io
import os
import re
import stat
import sys
import zipfile

OF_THE_INSTALLER = ("INSTALLER", "REQUESTED", "RECORD", "WHEEL", "direct_url.json", "uv_cache.json", "uv_build.json")
WHEEL = "Wheel-Version: 1.0\nGenerator: matrix-bisect\nRoot-Is-Purelib: true\nTag: {}\n"


def place_in_wheel(path: str, info: str, stem: str) -> "str | None":
    """Return the name in the wheel of an installed file, or None if the next installer makes that file again."""
    site = os.path.dirname(info)
    folder, name = os.path.split(path)
    if os.path.basename(folder) == "__pycache__" or (folder == info and name in OF_THE_INSTALLER):
        return None
    if folder == info or folder.startswith(info + "/"):
        return stem + ".dist-info/" + os.path.relpath(path, info)
    if path.startswith(site + "/"):
        return os.path.relpath(path, site)
    inside_prefix = os.path.relpath(path, os.path.join(site, "../../.."))
    if inside_prefix.startswith(".."):
        return None
    if os.path.dirname(inside_prefix) != "bin":
        return stem + ".data/data/" + inside_prefix
    return None if name in entry_points(info) else stem + ".data/scripts/" + name


def entry_points(info: str) -> "list[str]":
    """Return the names of the scripts that an installer writes for the package."""
    parser = configparser.RawConfigParser(delimiters="=", strict=False)
    parser.optionxform = str  # type: ignore[assignment, method-assign]
    parser.read(os.path.join(info, "entry_points.txt"), encoding="utf-8")
    groups = [group for group in ("console_scripts", "gui_scripts") if parser.has_section(group)]
    return [name for group in groups for name in parser.options(group)]


def add_file(wheel: zipfile.ZipFile, name: str, path: str) -> "tuple[str, str, int]":
    """Add a file, which may have gigabytes. Return its row of RECORD."""
    entry = zipfile.ZipInfo(name)
    entry.external_attr = (stat.S_IFREG | os.stat(path).st_mode & 0o777) << 16
    entry.file_size = os.path.getsize(path)
    hasher = hashlib.sha256()
    with open(path, "rb") as source, wheel.open(entry, "w") as target:
        block = source.read(1 << 20)
        if ".data/scripts/" in name:  # it must start the Python that it is installed for
            block = re.sub(rb"\A#!\S*python\S*", b"#!python", block)
        while block:
            hasher.update(block)
            target.write(block)
            block = source.read(1 << 20)
    return name, "sha256=" + base64.urlsafe_b64encode(hasher.digest()).decode().rstrip("="), entry.file_size


def repack(out: str, wheel_name: str, info: str) -> None:
    """Write the wheel. It is not compressed, as it is unpacked again at once."""
    project, version, tag = wheel_name[: -len(".whl")].split("-", 2)
    stem = project + "-" + version
    with open(os.path.join(info, "RECORD"), newline="", encoding="utf-8") as record:
        listed = [row[0] for row in csv.reader(record) if row]
    paths = sorted({os.path.normpath(os.path.join(os.path.dirname(info), path)) for path in listed})

    rows = io.StringIO()
    with zipfile.ZipFile(os.path.join(out, wheel_name), "w") as wheel:
        for path in paths:
            name = place_in_wheel(path, info, stem)
            if name and os.path.isfile(path):  # many images are slimmed after the installation
                csv.writer(rows).writerow(add_file(wheel, name, path))
        csv.writer(rows).writerows([(stem + ".dist-info/" + name, "", "") for name in ("WHEEL", "RECORD")])
        wheel.writestr(stem + ".dist-info/WHEEL", WHEEL.format(tag))
        wheel.writestr(stem + ".dist-info/RECORD", rows.getvalue())


if __name__ == "__main__":
    repack(*sys.argv[1:])
