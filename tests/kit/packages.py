"""Makes wheels, source distributions and projects that need no public index."""

import base64
import hashlib
import io
import json
import re
import tarfile
import textwrap
import zipfile
from pathlib import Path


def make_wheel(folder, name, version, code="", *, requires=(), files=None, metadata="", tag="py3-none-any"):
    """Write a wheel and return its path. It holds `files`, or else one package with `VERSION` and this code."""
    module = name.replace("-", "_")
    if files is None:
        files = {f"{module}/__init__.py": f"VERSION = {version!r}\n{textwrap.dedent(code)}"}
    info = f"{module}-{version}.dist-info"
    content = {
        **files,
        f"{info}/METADATA": _core_metadata(name, version, requires) + metadata,
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    Path(folder).mkdir(parents=True, exist_ok=True)
    wheel = Path(folder, f"{module}-{version}-{tag}.whl")
    with zipfile.ZipFile(wheel, "w") as archive:
        record = ""
        for path, data in content.items():
            if isinstance(data, str):
                data = data.encode()
            archive.writestr(path, data)
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
            record += f"{path},sha256={digest},{len(data)}\n"
        archive.writestr(f"{info}/RECORD", f"{record}{info}/RECORD,,\n")
    return wheel


def _core_metadata(name, version, requires):
    extras = sorted(set(re.findall(r"extra == ['\"](\w+)", " ".join(requires))))
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    lines += [f"Requires-Dist: {requirement}" for requirement in requires]
    lines += [f"Provides-Extra: {extra}" for extra in extras]
    return "\n".join(lines) + "\n"


def make_sdist(folder, name, version, *, build_requires=(), build=""):
    """Write a source distribution. Its backend first runs the code in `build`, which may set the module's `SOURCE`."""
    backend = f"""SOURCE = ""\n{textwrap.dedent(build)}
import pathlib
pathlib.Path("src").mkdir(exist_ok=True)
pathlib.Path("src/{name}.py").write_text(SOURCE)
{BACKEND}"""
    project = textwrap.dedent(project_files(name, version)["pyproject.toml"])
    project = project.replace("requires = []", f"requires = {json.dumps(list(build_requires))}")
    # Like most older packages, it only tells its dependencies when it is built.
    project = project.replace("[project]", "[tool.backend]")
    Path(folder).mkdir(parents=True, exist_ok=True)
    sdist = Path(folder, f"{name}-{version}.tar.gz")
    with tarfile.open(sdist, "w:gz") as archive:
        for path, text in {"backend.py": backend, "pyproject.toml": project}.items():
            member = tarfile.TarInfo(f"{name}-{version}/{path}")
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    return sdist


# A build backend that needs nothing from an index. It packs the folder named like the project.
BACKEND = """
import pathlib, re, zipfile

def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    text = pathlib.Path("pyproject.toml").read_text()
    name, version = (re.search(key + ' = "(.*)"', text)[1] for key in ("name", "version"))
    needs = re.findall(r'"(.*?)"', re.search(r"dependencies = (.*)", text)[1])
    stem = f"{name}-{version}"
    with zipfile.ZipFile(f"{wheel_directory}/{stem}-py3-none-any.whl", "w") as wheel:
        for file in pathlib.Path("src").rglob("*.py"):
            compile(file.read_text(), str(file), "exec")
            wheel.writestr(str(file.relative_to("src")), file.read_text())
        lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        wheel.writestr(f"{stem}.dist-info/METADATA", "\\n".join(lines + [f"Requires-Dist: {n}" for n in needs]))
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr(f"{stem}.dist-info/RECORD", "")
    return f"{stem}-py3-none-any.whl"
"""


def project_files(name, version="0", needs=(), folder=""):
    """Return the files that make a folder a project, which `BACKEND` builds."""
    return {
        f"{folder}backend.py": BACKEND,
        f"{folder}pyproject.toml": f"""
            [build-system]
            requires = []
            build-backend = "backend"
            backend-path = ["."]
            [project]
            name = "{name}"
            version = "{version}"
            dependencies = {json.dumps(list(needs))}
        """,
    }
