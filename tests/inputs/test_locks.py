"""The locks of uv, Poetry, PDM and pipenv, and pip's option lines."""

import json
import os
import subprocess

import pytest
from uv import find_uv_bin

from kit import make_wheel, write
from matrix_bisect.inputs.packages.places import project_name
from matrix_bisect.inputs.packages.requirements import pins_of, read_requirements
from matrix_bisect.model.recipe import NamedIndex
from matrix_bisect.support.errors import UsageError

LINUX = {"sys_platform": "linux", "python_version": "3.11", "python_full_version": "3.11.7"}
PRIVATE = "https://packages.example.org/simple"


def read(folder, name, markers=LINUX, **choices):
    found = read_requirements(folder / name, **choices)
    return pins_of(found.requirements, markers, name), found


def test_a_uv_workspace_with_conflicting_extras_and_its_own_indexes(tmp_path, make_index, bisect):
    cpu, gpu, project = make_index(), make_index(), tmp_path / "project"
    cpu.add("torch", "2.9+cpu")
    gpu.add("torch", "2.9+cu130")
    make_wheel(project / "wheels", "vendored", "3")
    pyproject = f"""
        [project]
        name = "mine"
        version = "0"
        requires-python = ">=3.10"
        dependencies = ["member", "vendored"]
        optional-dependencies = {{ cpu = ["torch"], gpu = ["torch"] }}
        [tool.uv]
        conflicts = [[{{ extra = "cpu" }}, {{ extra = "gpu" }}]]
        workspace.members = ["member"]
        sources.member.workspace = true
        sources.vendored.index = "shelf"
        sources.torch = [{{ index = "small", extra = "cpu" }}, {{ index = "large", extra = "gpu" }}]
        index = [
            {{ name = "small", url = "{cpu.url}", explicit = true }},
            {{ name = "large", url = "{gpu.url}", explicit = true }},
            {{ name = "shelf", url = "wheels", format = "flat", explicit = true }},
        ]
    """
    write(project, {"pyproject.toml": pyproject, "member/pyproject.toml": '[project]\nname = "member"\nversion = "1"'})
    env = {**bisect.env, "UV_CACHE_DIR": os.fspath(tmp_path / "uv")}
    subprocess.run([find_uv_bin(), "lock", "-q"], cwd=project, env=env, check=True)

    pins, found = read(project, "uv.lock")
    assert pins == {"member": f"@ {(project / 'member').as_uri()}", "torch": "2.9+cpu", "vendored": "3"}
    assert found.ties == {
        "torch": NamedIndex("small", cpu.url),
        "vendored": NamedIndex("shelf", find_links=str(project / "wheels")),
    }
    assert "without gpu" in found.notes[0]
    pins, found = read(project, "uv.lock", extras=["GPU"])
    assert (pins["torch"], found.ties["torch"].name) == ("2.9+cu130", "large")
    with pytest.raises(UsageError, match="cpu and gpu conflict"):
        read(project, "uv.lock", extras=["cpu", "gpu"])


POETRY_1 = """
[[package]]
name = "app"
version = "1.0"
dependencies.pywin32 = { version = "*", markers = 'sys_platform == "win32"' }
dependencies.colorama = { version = "*", markers = 'sys_platform == "win32"' }
dependencies.socks = { version = "*", optional = true, markers = 'extra == "socks"' }
dependencies.numpy = [
    { version = ">=1,<2", markers = 'python_version < "3.11"' },
    { version = "^2.0", markers = 'python_version >= "3.11"' },
]
[[package]]
name = "numpy"
version = "1.26"
[[package]]
name = "numpy"
version = "2.1"
[[package]]
name = "pywin32"
version = "306"
[[package]]
name = "colorama"
version = "0.4"
[[package]]
name = "socks"
version = "1.7"
source = { type = "legacy", url = "https://packages.example.org/simple", reference = "ours" }
[metadata]
lock-version = "2.0"
"""


def test_poetry_1_has_its_markers_on_dependencies(tmp_path):
    write(tmp_path, {"poetry.lock": POETRY_1, "pyproject.toml": '[tool.poetry.dependencies]\ncolorama = "*"'})
    pins, found = read(tmp_path, "poetry.lock")
    assert pins == {"app": "1.0", "numpy": "2.1", "colorama": "0.4", "socks": "1.7"}
    assert found.ties == {"socks": NamedIndex("ours", PRIVATE)}
    assert read(tmp_path, "poetry.lock", {**LINUX, "python_version": "3.10"})[0]["numpy"] == "1.26"


POETRY_2 = """
[[package]]
name = "colorama"
version = "0.4"
groups = ["main", "dev"]
markers = { dev = 'sys_platform == "win32"' }
[[package]]
name = "torch"
version = "2.9+cpu"
groups = ["main"]
markers = 'extra == "cpu" and extra != "gpu"'
[[package]]
name = "torch"
version = "2.9+cu130"
groups = ["main"]
markers = 'extra == "gpu" and extra != "cpu"'
[metadata]
lock-version = "2.1"
"""


@pytest.mark.parametrize(("extras", "torch"), [([], "2.9+cpu"), (["gpu"], "2.9+cu130")])
def test_poetry_2_with_groups_and_exclusive_extras(tmp_path, extras, torch):
    write(tmp_path, {"poetry.lock": POETRY_2})
    assert read(tmp_path, "poetry.lock", extras=extras)[0] == {"colorama": "0.4", "torch": torch}


PDM = """
[metadata]
lock_version = "4.4"
[[package]]
name = "lib"
version = "1"
git = "https://example.org/lib.git"
ref = "main"
revision = "1a2b3c"
dependencies = ["pywin32; sys_platform == 'win32'"]
[[package]]
name = "pywin32"
version = "306"
[[package]]
name = "ours-core"
version = "2"
[[package]]
name = "ours-core"
version = "2"
extras = ["fast"]
dependencies = ["ours-core==2"]
"""


def test_pdm(tmp_path):
    source = f'[[tool.pdm.source]]\nname = "ours"\nurl = "{PRIVATE}"\ninclude_packages = ["ours-*"]'
    pins, found = read(write(tmp_path, {"pdm.lock": PDM, "pyproject.toml": source}), "pdm.lock")
    assert pins == {"lib": "@ git+https://example.org/lib.git@1a2b3c", "ours-core": "2"}
    assert found.ties == {"ours-core": NamedIndex("ours", PRIVATE)}


def test_a_lock_that_lacks_a_key_says_which(tmp_path):
    with pytest.raises(UsageError, match=r"poetry\.lock is not a lock .* lacks the key 'version'"):
        read(write(tmp_path, {"poetry.lock": '[[package]]\nname = "six"'}), "poetry.lock")


def test_pipenv(tmp_path):
    from pip._internal.models.index import PyPI

    lock = {
        "_meta": {"sources": [{"name": "pypi", "url": PyPI.simple_url}, {"name": "ours", "url": PRIVATE}]},
        "default": {
            "six": {"version": "==1.16.0"},
            "core": {"version": "==2", "index": "ours"},
            "pywin32": {"version": "==306", "sys_platform": "== 'win32'"},
            "mine": {"path": ".", "editable": True},
        },
        "develop": {"six": {"version": "==1.15.0"}, "tool": {"git": "git@example.org:a/tool.git", "ref": "1a2b"}},
    }
    pins, found = read(write(tmp_path, {"Pipfile.lock": json.dumps(lock)}), "Pipfile.lock")
    assert pins == {"six": "1.16.0", "core": "2", "tool": "@ git+ssh://git@example.org/a/tool.git@1a2b"}
    assert found.ties == {"core": NamedIndex("ours", PRIVATE)}


def test_one_line_holds_several_options(tmp_path):
    text = f"--pre --index-url {PRIVATE} --only-binary :all: -f wheels\n--use-feature=2020-resolver\n-r my base.txt"
    pins, found = read(write(tmp_path, {"lock.txt": text, "my base.txt": "six==1 --hash=sha256:ab"}), "lock.txt")
    assert (pins, found.pre, found.indexes.index_url) == ({"six": "1"}, True, PRIVATE)
    assert found.indexes.find_links == (str(tmp_path / "wheels"),)
    with pytest.raises(UsageError, match="line 1: unknown option --frobnicate"):
        read(write(tmp_path, {"lock.txt": "--frobnicate"}), "lock.txt")


@pytest.mark.parametrize(
    "files",
    [
        {"pyproject.toml": "project.name = 'My_Tool'"},
        {"pyproject.toml": "[project]\nauthors = [\n{ name = 'ci' },\n]\n'name' = 'my.tool'"},
        {"pyproject.toml": "[", "setup.cfg": "[tool:other]\nname = other\n[metadata]\nname: my-tool"},
    ],
)
def test_a_projects_name(tmp_path, files):
    assert project_name(write(tmp_path, files)) == "my-tool"
