"""The repository itself: its layout, its tutorial, and installing from it."""

import re
import subprocess
import sys

import pytest
import tomli

from kit import TOP, Bisect, Repo, write


def test_the_source_root_does_not_shadow_the_standard_library():
    assert not (TOP / "bisect/__init__.py").exists()
    subprocess.run([sys.executable, "-c", "import bisect, random; bisect.bisect_left"], cwd=TOP, check=True)


def test_the_noxfile_asks_for_the_projects_dependencies():
    block = re.search(r"(?s)# /// script\n(.*)# ///", (TOP / "noxfile.py").read_text())[1]
    project = tomli.loads((TOP / "pyproject.toml").read_text())["project"]
    assert tomli.loads(re.sub(r"(?m)^#", "", block))["dependencies"] == project["dependencies"]


def test_the_shipped_locks_are_fresh(bisect):
    result = bisect("lock", "--check", cwd=TOP)
    assert (result.status, [row["status"] for row in result.json["rows"]].count("fresh")) == (0, 6)


@pytest.mark.acceptance
def test_the_tutorial(tmp_path):
    """Its commands run in order, and each line of the output that it shows is printed."""
    bisect, text = Bisect(tmp_path), (TOP / "docs/tutorial.md").read_text()
    steps = re.findall(r"(?s)```sh\n(.*?)```(?:\s*```text\n(.*?)```)?", text)
    assert len(steps) >= 5
    for commands, shown in steps:
        printed = " ".join(bisect.sh(commands).out.split())
        for piece in re.split(r"\n|…", shown):
            assert " ".join(piece.split()) in printed, commands


@pytest.mark.acceptance
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_it_works_when_installed_outside_the_checkout(tmp_path, origin):
    bisect, copy = Bisect(tmp_path), Repo(tmp_path / "copy")
    listed = subprocess.run(["git", "ls-files", "-co", "--exclude-standard"], cwd=TOP, capture_output=True, text=True)
    copy.commit({name: (TOP / name).read_text() for name in listed.stdout.split() if re.match(r"bisect/|[^/]+$", name)})
    built = bisect.sh(f"uv build --wheel -o . {copy.path}") if origin == "wheel" else None
    source = "./*.whl" if built else f"git+file://{copy.path}"
    assert bisect.sh(f"uv venv -p {sys.executable} ../tool && uv pip install -p ../tool {source}").status == 0
    write(bisect.cwd, {"test_a.py": "def test_a(): assert 0"})
    assert (
        bisect.sh("../tool/bin/bisect init && ../tool/bin/nox -s sweep -- --out out --repeats 1 --trust-repro").status
        == 1
    )
    assert "test_a.py::test_a" in (bisect.cwd / "out/index.html").read_text()
    assert list(tmp_path.glob("tool/lib/*/site-packages/matrix_bisect/py.typed"))
