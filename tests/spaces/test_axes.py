"""Axes at the edges of what a project allows, and those that `bisect init` proposes."""

import tomli
from packaging.requirements import Requirement

from kit import project_files, write
from matrix_bisect.commands.ci.proposals import propose_axes


def proposed(*lines):
    return tomli.loads(propose_axes([Requirement(line) for line in lines])).get("axes", {})


def test_init_proposes_gpu_packages_and_those_that_are_held_back():
    axes = proposed("click>=8", "numpy>=1.24,<2", "Py.Yaml==6.0", "torch", "pywin32<300; os_name == 'nt'", "rich<14")
    past_the_cap = {"name": "latest", "override": True}
    assert {name: axis["values"] for name, axis in axes.items()} == {
        "torch": ["latest"],
        "numpy": ["1.24", {"name": "newest", "version": "<2", "float": True}, past_the_cap],
        "py-yaml": ["6.0", past_the_cap],
    }
    assert list(proposed("click>=8", "rich")) == ["click"]
    assert proposed() == {}


def test_lowest_and_latest_against_the_projects_own_bounds(bisect, index):
    for version in "1234":
        index.add("dep", version)
    matrix = 'command = "true"\ninstall = "auto"\n[axes.dep]\npackage = "dep"\nvalues = ["lowest", "latest"]\n'
    write(bisect.cwd, {**project_files("app", needs=["dep>=2,<4"]), "m.toml": matrix})
    lowest, latest = bisect("matrix", "m.toml").json["cells"]
    assert (lowest["status"], lowest["installed"]["dep"]) == ("pass", "2")
    assert latest["status"] == "conflict" and "`override = true` to [axes.dep]" in latest["reason"]

    write(bisect.cwd, {"m.toml": f"{matrix}override = true"})
    assert [cell["installed"]["dep"] for cell in bisect("matrix", "m.toml").json["cells"]] == ["2", "4"]


def test_a_lock_holds_the_lowest_release(bisect, index):
    for version in "123":
        index.add("dep", version)
    write(bisect.cwd, {"m.toml": 'requirements = ["dep>1"]\n[axes.dep]\npackage = "dep"\nvalues = ["lowest"]\n'})
    assert bisect("lock", "m.toml").status == 0
    assert "dep==2\n" in (bisect.cwd / "locks/m.dep-lowest.txt").read_text()
