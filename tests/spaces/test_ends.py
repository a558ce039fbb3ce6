"""Searches that start from what people have: CI logs, pastes, locks at a commit, and builds that broke."""

import platform

import pytest

from kit import make_sdist, project_files, write
from matrix_bisect.envs.indexes.releases import Release
from matrix_bisect.envs.venv.pythons import installed_pythons
from matrix_bisect.spaces.environments.stand_ins import nearest_release

CHECK = ("--deterministic", "--", "python", "-c", "import lib; assert lib.OK")
TEST = "import lib, mine\ndef test_it():\n    assert lib.OK and mine.OK\n"


@pytest.fixture
def lib(index):
    for version in (1, 2, 3):
        index.add("lib", str(version), f"OK = {version < 2}", date=f"2024-0{version}-01")


def log(commit, packages, *, failed="", python=None):
    lines = [
        "[command]/usr/bin/git log -1 --format=%H",
        commit,
        f"Successfully installed mine-0 pytest-{pytest.__version__} {packages}",
        "===== test session starts =====",
        f"platform linux -- Python {python or platform.python_version()}, pytest-{pytest.__version__}",
        *(["===== short test summary info =====", f"FAILED {failed} - assert False"] if failed else []),
        f"===== 1 {'failed' if failed else 'passed'} in 0.01s =====",
    ]
    return "".join(f"2026-07-01T10:00:00.1234567Z {line}\n" for line in lines)


def start_project(repo, test=TEST):
    files = {"src/mine.py": "OK = True", "tests/test_it.py": test, "tests/test_other.py": "assert False"}
    return repo.commit({**project_files("mine", needs=["lib"]), **files})


def search_logs(bisect, green, red):
    write(bisect.folder, {"green.log": green, "red.log": red})
    return bisect("run", "--good", "../green.log", "--bad", "../red.log", "--deterministic")


def test_two_logs_in_which_a_pin_matters_and_the_commit_does_not(bisect, repo, lib):
    good, bad = start_project(repo), repo.commit()
    ran = search_logs(bisect, log(good, "lib-1"), log(bad, "lib-3", failed="tests/test_it.py::test_it"))
    assert ran.culprits() == [("pin", "lib", "3"), ("version", "lib", "2")]


def test_two_logs_in_which_a_pull_request_matters_and_the_new_dependency_does_not(bisect, repo, index, lib):
    index.add("helper", "1")
    good = start_project(repo)
    repo.commit({**project_files("mine", needs=["lib", "helper"]), "src/mine.py": "import helper\nOK = True"})
    culprit, head = repo.commit({"src/mine.py": "import helper\nOK = False"}), repo.commit()
    red = log("f" * 40, "lib-1 helper-1", failed="tests/test_it.py::test_it")
    ran = search_logs(bisect, log(good, "lib-1"), f"HEAD is now at fffffff Merge {head} into {good}\n{red}")
    assert ran.culprits() == [("commit", "mine", culprit)]


def test_two_logs_in_which_the_python_matters(bisect, repo, lib):
    ours = platform.python_version().rpartition(".")[0]
    others = [python.markers["python_version"] for python in installed_pythons()]
    other = next((version for version in others if version != ours and int(version[2:]) >= 11), None)
    if other is None:
        pytest.skip("needs a second Python")
    good = start_project(repo, f"import sys\ndef test_it():\n    assert sys.version.startswith('{ours}.')")
    red = log(repo.commit(), "lib-2", failed="tests/test_it.py::test_it", python=f"{other}.0")
    assert search_logs(bisect, log(good, "lib-1"), red).culprits() == [("axis", "python", other)]


def test_a_commit_that_the_clone_lacks_is_named(bisect, repo):
    ran = search_logs(bisect, log(start_project(repo), "lib-1"), log("f" * 40, "lib-1"))
    assert ran.status == 2
    assert f"git fetch origin {'f' * 40}" in ran.err


def test_a_lock_at_a_commit_with_bystanders_that_cannot_be_had(bisect, repo, index, lib):
    index.add("six", "1.16")
    make_sdist(index.folder, "driver", "1", build="raise SystemExit('pg_config not found')")
    bystanders = "six==1.16+g1e7b\nprivate==4\ndriver==1"
    repo.commit({"lock.txt": "-r base.txt\n" + bystanders, "base.txt": "lib==1"})
    repo.commit({"base.txt": "lib==3"})
    ran = bisect("run", "--good", "HEAD~:lock.txt", "--bad", "lock:HEAD:lock.txt", *CHECK)
    assert ran.culprits() == [("pin", "lib", "3"), ("version", "lib", "2")]
    assert "1.16 stands in for it" in " ".join(ran.json["notes"])


def test_what_needs_a_missing_pin_is_a_suspect_and_no_culprit(bisect, index):
    index.add("core", "1", "NEW = False")
    index.add("lib", "1", "OK = True", requires=["core"])
    index.add("lib", "2", "import core\nOK = core.NEW", requires=["core>=2"])
    conda = "# Name Version Build\nlib {0} pypi_0\ncore {0} pypi_0\nopenssl 3.{0} h4bc722e_0"
    write(bisect.cwd, {"good": conda.format(1), "bad": conda.format(2)})
    ran = bisect("run", "--good", "good", "--bad", "bad", *CHECK)
    assert (ran.status, ran.culprits()) == (1, [])
    assert ran.json["candidates"] == ["openssl (conda) 3.1 -> 3.2", "core 1 -> 2", "lib 1 -> 2"]


@pytest.mark.parametrize(
    ("missing", "other_end", "expected"),
    [("2.0+cpu", "1.0", "2.0"), ("2.0.1.dev3+g1", "1.0", "2.0"), ("1.5", "3.0", "2.0"), ("2.0.5", "2.0.5", "2.0"),
     ("7.1", "7.1", None), ("7.1", "7.0", None)],
)  # fmt: skip
def test_the_nearest_release(missing, other_end, expected):
    releases = [Release(version, wheel=True, fits=True) for version in ("1.0", "2.0", "3.0")]
    assert nearest_release(releases, missing, other_end) == expected


@pytest.fixture
def tools(index):
    for version in (1, 2, 3):
        index.add("compiler", str(version), f"assert {version} < 2, 'no such attribute'", date=f"2024-0{version}-15")
        index.add("bystander", str(version), date=f"2024-0{version}-15")


def test_a_build_tool_that_broke_a_dependencys_build(bisect, index, tools):
    needs = ["compiler", "bystander"]
    sdist = make_sdist(index.folder, "lib", "1", build_requires=needs, build="import compiler\nSOURCE = 'OK = True'")
    index.uploaded[sdist.name] = "2024-01-01T10:00:00Z"
    write(bisect.cwd, {"in.txt": "lib"})
    ran = bisect("run", "-r", "in.txt", "--good", "date:2024-02-01", "--bad", "date:2024-04-01", *CHECK)
    assert ran.culprits() == [("pin", "compiler", "3"), ("version", "compiler", "2")]


def test_a_build_tool_that_broke_the_projects_build(bisect, index, tools):
    files = project_files("mine")
    files["pyproject.toml"] = files["pyproject.toml"].replace("requires = []", 'requires = ["compiler"]')
    write(bisect.cwd, {**files, "backend.py": "import compiler\n" + files["backend.py"], "src/lib.py": "OK = True"})
    ran = bisect("run", "--good", "date:2024-02-01", "--bad", "date:2024-04-01", *CHECK)
    assert ran.culprits() == [("pin", "compiler", "3"), ("version", "compiler", "2")]


def test_a_red_job_that_never_got_past_the_build(bisect, repo, tools, lib):
    start_project(repo)
    files = project_files("mine", needs=["lib"])
    pyproject = files["pyproject.toml"].replace("requires = []", 'requires = ["compiler"]')
    backend = "import compiler\n" + files["backend.py"]
    good = repo.commit({"pyproject.toml": pyproject, "backend.py": backend, "tests/test_other.py": None})
    green = log(good, "lib-1").replace("2026-07-01", "2024-02-01")
    red = (
        f"2024-04-01T10:00:00.1Z Checking out {repo.commit()[:8]} as main...\n2024-04-01T10:00:09.1Z error: no build\n"
    )
    assert search_logs(bisect, green, red).culprits() == [("pin", "compiler", "3"), ("version", "compiler", "2")]


def test_a_build_tool_that_two_locks_list(bisect, index, tools):
    make_sdist(index.folder, "lib", "1", build_requires=["compiler"], build="import compiler\nSOURCE = 'OK = True'")
    write(bisect.cwd, {"good.txt": "lib==1\ncompiler==1", "bad.txt": "lib==1\ncompiler==3"})
    ran = bisect("run", "--good", "good.txt", "--bad", "bad.txt", *CHECK)
    assert ran.culprits() == [("pin", "compiler", "3"), ("version", "compiler", "2")]


def test_a_listed_tool_that_the_build_rules_out_is_not_blamed(bisect, index, tools):
    make_sdist(index.folder, "lib", "1", build_requires=["bystander<2"], build="SOURCE = 'OK = True'")
    write(bisect.cwd, {"good.txt": "lib==1\nbystander==1", "bad.txt": "lib==1\nbystander==3"})
    assert bisect("run", "--good", "good.txt", "--bad", "bad.txt", *CHECK).json["status"] == "not-reproduced"


def test_an_editable_package_of_the_repository_is_not_taken_from_the_index(bisect, repo, index, lib):
    index.add("sibling", "0", "raise SystemExit('the namesake')")
    repo.commit({**project_files("mine", needs=["sibling"]), "src/mine.py": ""})
    repo.commit({**project_files("sibling", folder="libs/s/"), "libs/s/src/sibling.py": ""})
    table = "Package Version Editable project location\nsibling 0 /ci/libs/s\nlib {}"
    write(bisect.folder, {"good": table.format(1), "bad": table.format(2)})
    ran = bisect("run", "--good", "../good", "--bad", "../bad", *CHECK[:-1], f"import sibling; {CHECK[-1]}")
    assert ran.culprits() == [("pin", "lib", "2"), ("version", "lib", "2")]
