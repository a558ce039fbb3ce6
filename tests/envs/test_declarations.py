"""What is made of the lists, locks and Pythons that a project declares."""

import pytest

from kit import write
from matrix_bisect.config.dependencies import declared_dependencies
from matrix_bisect.envs.project.environment import declared_needs, needs_of_application
from matrix_bisect.envs.project.files import Project, find_project
from matrix_bisect.envs.project.folders import is_installable
from matrix_bisect.envs.project.lists import RequirementLists
from matrix_bisect.envs.project.needs import Needs
from matrix_bisect.envs.project.python import allows, choose_python, required_python, version_file
from matrix_bisect.envs.project.sources import read_sources
from matrix_bisect.envs.venv.pythons import find_python
from matrix_bisect.model.project import Declared

GROUPS = """
    [dependency-groups]
    base = ["attrs"]
    tests = ["pytest>=8", {include-group = "base"}]
    docs = ["sphinx"]
    dev = ["ruff", "tox"]
"""
POETRY = """
    [tool.poetry.group.test.dependencies]
    pytest = "^7.1"
    [tool.poetry.group.docs.dependencies]
    mkdocs = "*"
"""
TOX = """
    [base]
    deps = attrs
    [testenv]
    deps =
        {[base]deps}
        -r{toxinidir}/more.txt
        py{310,311}: modern  # a comment
        py27,pypy: ancient
        !lint: pytest
        lint: flake8
"""


def needs(folder, files, extras=None, declared=Declared(), command=("python", "check.py")):  # noqa: B008
    lists = RequirementLists(Project(write(folder, files), folder), "demo", extras or {}, "3.11")
    return declared_needs(lists, declared, [command], is_carried=False).requirements


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"pyproject.toml": GROUPS}, ["pytest>=8", "attrs"]),
        ({"pyproject.toml": POETRY}, ["pytest<8.0,>=7.1"]),
        ({"pyproject.toml": '[tool.pdm.dev-dependencies]\ntest = ["pytest"]\nlint = ["ruff"]'}, ["pytest"]),
        ({"pyproject.toml": '[tool.uv]\ndev-dependencies = ["pytest", "mypy", "types-toml", "Sphinx"]'}, ["pytest"]),
        ({"pyproject.toml": '[tool.hatch.envs.test]\ndependencies = ["pytest"]'}, ["pytest"]),
        ({"pyproject.toml": '[tool.tox.env_run_base]\ndeps = ["pytest"]'}, ["pytest"]),
        ({"tox.ini": TOX, "more.txt": "six\n"}, ["attrs", "six", "modern", "pytest"]),
        ({"requirements/test.txt": "pytest\n", "requirements/docs.txt": "sphinx\n"}, ["pytest"]),
        ({"tests/requirements.txt": "pytest\n", "requirements-dev.txt": "other\n"}, ["pytest"]),
        ({"dev-requirements.txt": "-e .\npytest\nblack\n", "setup.py": "setup(name='demo')"}, ["pytest"]),
        ({"setup.py": "setup(name='demo', tests_require=['mock'])"}, ["mock"]),
        ({"pyproject.toml": '[dependency-groups]\ndocs = ["sphinx"]'}, []),
    ],
)
def test_the_list_for_tests_is_taken_and_no_other(tmp_path, files, expected):
    assert needs(tmp_path, files) == expected


def test_extras_that_name_each_other_are_followed(tmp_path):
    extras = {"test": ["pytest", "demo[yaml]"], "yaml": ["pyyaml", "demo[test]"], "gpu": ["torch"]}
    assert needs(tmp_path, {}, extras) == ["pytest", "pyyaml"]
    development = {"dev": ["demo[docs,yaml]", "pytest"], "docs": ["unknown-theme-tool"], "yaml": ["pyyaml"]}
    assert needs(tmp_path, {}, development) == ["pytest", "pyyaml"]


def test_the_users_choice_replaces_ours(tmp_path):
    chosen = Declared(groups=("docs", "absent"), extras=("gpu",))
    assert needs(tmp_path, {"pyproject.toml": GROUPS}, {"gpu": ["torch"]}, chosen) == ["sphinx", "torch"]


def test_what_a_test_imports_and_pytests_options_need_are_added(tmp_path):
    files = {"pytest.ini": "[pytest]\naddopts = --cov=demo\n"}
    extras = {"yaml": ["PyYAML>=6"], "gpu": ["torch"]}
    found = needs(tmp_path, files, extras, Declared(modules=("yaml", "undeclared")), ("pytest", "-n2"))
    assert found == ["pytest-cov", "pytest-xdist", "pyyaml"]


@pytest.mark.parametrize(
    "files",
    [
        {"pyproject.toml": '[project]\nrequires-python = ">=3.8"'},
        {"pyproject.toml": '[tool.poetry.dependencies]\npython = "~2.7 || ^3.8"'},
        {"setup.cfg": "[options]\npython_requires = >=3.8"},
        {"setup.py": "setup(python_requires='>=3.8')"},
    ],
)
def test_our_python_is_kept_where_the_project_allows_it(tmp_path, files):
    project = Project(write(tmp_path, files), tmp_path)
    assert "3.8" in required_python(project)
    assert choose_python(project, Declared()) == (None, None)
    assert not allows(required_python(project).replace("3.8", "3.99"), find_python(None))


def test_a_python_version_file_wins_and_a_missing_python_is_named(tmp_path):
    ours = find_python(None).markers["python_version"]
    project = Project(write(tmp_path, {".python-version": f"# ours\n{ours}.99\n", "sub/x": ""}) / "sub", tmp_path)
    assert (version_file(project), choose_python(project, Declared())) == (ours, (ours, None))
    write(tmp_path, {".python-version": "3.99"})
    version, note = choose_python(project, Declared())
    assert version is None and "uv python install 3.99" in note


def test_a_workspace_member_finds_its_siblings_and_the_roots_sources(tmp_path):
    root = """
        [tool.uv.workspace]
        members = ["packages/*"]
        [tool.uv.sources]
        torch = [{index = "xpu", extra = "xpu"}, {index = "cpu", marker = "sys_platform == 'linux'"}]
        [[tool.uv.index]]
        name = "cpu"
        url = "https://cpu.example/simple"
        [[tool.uv.index]]
        name = "xpu"
        url = "https://xpu.example/simple"
    """
    members = {f"packages/{name}/pyproject.toml": f'[project]\nname = "{name}"' for name in ("app", "core")}
    write(tmp_path, {"pyproject.toml": root, **members})
    sources = read_sources(find_project(tmp_path / "packages/app/tests", tmp_path), {"sys_platform": "linux"}, set())
    assert sources.folders == {name: tmp_path / "packages" / name for name in ("app", "core")}
    assert sources.ties["torch"].url == "https://cpu.example/simple"


@pytest.mark.parametrize(
    ("pyproject", "expected"),
    [
        ('\ufeff[project]\r\nname = "demo"', True),
        ('[ project ]\nname = "demo"', True),
        ('tool.poetry.name = "demo"', True),
        ("[build-system]\nrequires = []", True),
        ("[project]\nname = not TOML", True),
        ("[tool.ruff]\nline-length = 80", False),
        ('[project.urls]\nhome = "https://example.org"', False),
        ("[tool.notes]\ntemplate = '''\n[project]\n'''", False),
    ],
)
def test_a_folder_is_installable_if_its_pyproject_declares_a_project(tmp_path, pyproject, expected):
    assert is_installable(write(tmp_path, {"pyproject.toml": pyproject})) == expected


@pytest.mark.parametrize(
    "files",
    [
        {"pyproject.toml": '[project]\ndependencies = ["dep>=1"]', "requirements.txt": "other"},
        {"pyproject.toml": '[tool.poetry.dependencies]\npython = "^3.8"\ndep = ">=1"'},
        {"Pipfile": '[packages]\ndep = {version = ">=1"}\nlocal = {path = "."}'},
        {"requirements.txt": "dep>=1"},
    ],
)
def test_an_application_gets_its_own_dependencies(tmp_path, files):
    project = Project(write(tmp_path, files), tmp_path)
    assert needs_of_application(project, Needs(requirements=["pytest"])).requirements == ["dep>=1", "pytest"]


def test_a_packages_dependencies_are_read_without_a_build(tmp_path):
    write(tmp_path, {"setup.cfg": "[options]\ninstall_requires =\n  dep>=1  # why\n  not valid", "sub/x": ""})
    assert [str(found) for found in declared_dependencies(tmp_path / "sub")] == ["dep>=1"]
    write(tmp_path, {"pyproject.toml": '[project]\ndependencies = ["dep>=2"]'})
    assert [str(found) for found in declared_dependencies(tmp_path)] == ["dep>=2"]
