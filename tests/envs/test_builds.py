"""How a checkout becomes a wheel, and when a build is spared."""

import contextlib
import venv
import zipfile

import pytest

from kit import BACKEND, make_wheel, project_files, write
from matrix_bisect.envs.builds.builder import Builder
from matrix_bisect.envs.builds.command import installs_itself
from matrix_bisect.envs.builds.memory import BuildMemory
from matrix_bisect.envs.builds.wheels import read_metadata
from matrix_bisect.envs.checkouts.slots import Checkouts
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.resolving.resolver import Resolver
from matrix_bisect.envs.venv.cache import use_environment
from matrix_bisect.model.recipe import Build, Packages, Source

LIB = "src/lib/__init__.py"
ONLY_PYTHON = Packages()


@pytest.fixture
def builder_at(repo, job, tmp_path):
    """A function that lends the builder of a commit. All of them belong to one run, unless `built` is given."""
    checkouts, resolver, this_run = Checkouts(), Resolver(), BuildMemory()
    work = tmp_path / "probe"
    work.mkdir()

    @contextlib.contextmanager
    def lend(commit, build=None, avoid=(), built=this_run, packages=ONLY_PYTHON):
        source = Source(str(repo.path), commit, build=build)
        with checkouts.use(source, "", job) as checkout:
            yield Builder(source, checkout, resolver.resolve(packages, job), resolver, {}, work, job, built, avoid)

    return lend


@pytest.fixture
def make(builder_at):
    """A function that builds a commit, and returns the product."""

    def make(*arguments, **options):
        with builder_at(*arguments, **options) as builder:
            return builder.make()

    return make


def shipped(product):
    with zipfile.ZipFile(product.wheel) as wheel:
        return sorted(name for name in wheel.namelist() if ".dist-info/" not in name)


def project_built_with_tool():
    """Return the files of a project whose backend needs the function `old` of the package `tool`."""
    files = project_files("lib")
    pyproject = files["pyproject.toml"].replace("requires = []", 'requires = ["tool"]')
    return {"pyproject.toml": pyproject, "backend.py": "from tool import old\n" + BACKEND, LIB: ""}


def test_an_old_commit_falls_back_on_the_build_tools_of_its_day(make, repo, index):
    index.add("tool", "1.0", "def old(): pass", date="2020-01-01")
    index.add("tool", "2.0", date="2090-01-01")
    commit = repo.commit(project_built_with_tool())
    with pytest.raises(SetupFailed) as failure:
        make(commit)
    assert (failure.value.kind, failure.value.package) == ("unbuildable", "lib")
    assert shipped(make(commit, packages=Packages(as_of="2021-01-01T00:00:00Z"))) == ["lib/__init__.py"]


def test_a_base_environment_builds_with_its_own_tools_which_no_index_has(make, repo, tmp_path):
    venv.create(tmp_path / "base", symlinks=True)
    (site,) = tmp_path.glob("base/lib/*/site-packages")
    with zipfile.ZipFile(make_wheel(tmp_path, "tool", "1.0", "def old(): pass")) as wheel:
        wheel.extractall(site)
    product = make(repo.commit(project_built_with_tool()), packages=Packages(base_env=str(tmp_path / "base")))
    assert shipped(product) == ["lib/__init__.py"]


def test_a_command_that_installs_runs_in_the_environment_that_it_is_given(builder_at, repo, job):
    build = Build(command=("python", "-c", "import sys; open('prefix', 'w').write(sys.prefix)"))
    with builder_at(repo.commit(), build) as builder, use_environment(builder.resolution, job) as lease:
        builder.build_into(lease.environment)
        assert (builder.checkout.top / "prefix").read_text() == str(lease.environment.prefix)


def test_what_an_earlier_build_copied_is_not_installed_at_another_commit(make, repo):
    # As setuptools does it: the sources are copied to build/lib, and all that is there is packed.
    backend = "import shutil\nshutil.copytree('src', 'build/lib', dirs_exist_ok=True)\n"
    backend += BACKEND.replace('"src"', '"build/lib"').replace("*.py", "*.*")
    older = repo.commit({**project_files("lib"), "backend.py": backend, LIB: ""})
    newer = repo.commit({"src/lib/table.json": "1"})
    build = Build(command=("true",))
    assert shipped(make(newer, build)) == ["lib/__init__.py", "lib/table.json"]
    assert shipped(make(older, build)) == ["lib/__init__.py"]


def test_sources_are_copied_until_the_packaging_or_the_kind_of_files_changes(make, repo):
    first = make(repo.commit({**project_files("lib"), LIB: "X = 1", "src/lib/old/__init__.py": ""}))
    assert first.shortcuts == ()
    make(repo.commit({LIB: "X = 2"}))
    copied = make(repo.commit({"src/lib/new.py": "", "src/lib/old/__init__.py": None}))
    assert copied.shortcuts == ("copied-sources",)
    assert sorted(path.name for path in (copied.site / "lib").iterdir()) == ["__init__.py", "new.py"]
    assert (copied.site / "lib/__init__.py").read_text() == "X = 2"

    assert make(repo.commit({"src/lib/table.json": ""})).shortcuts == ()
    assert make(repo.commit(project_files("lib", needs=["dep"]))).shortcuts == ()


def test_another_runs_wheel_is_a_shortcut_that_can_be_avoided(make, repo):
    commit = repo.commit({**project_files("lib"), LIB: ""})
    first = make(commit)
    stored = make(commit, built=BuildMemory())
    assert (stored.wheel, stored.shortcuts) == (first.wheel, ("stored-wheel",))
    fresh = make(commit, built=BuildMemory(), avoid=("stored-wheel",))
    assert fresh.wheel != first.wheel and fresh.shortcuts == ()


def test_of_the_wheels_that_a_command_leaves_the_projects_own_is_taken(make, repo, tmp_path):
    own, other = (make_wheel(tmp_path / "made", name, "1.0") for name in ("lib", "other"))
    build = Build(command=("sh", "-c", f"mkdir dist && cp {own} dist && cp {other} dist"))
    assert make(repo.commit(project_files("lib")), build).wheel.name == own.name


@pytest.mark.parametrize(("script", "timeout", "was_cut_short"), [("false", 600, False), ("sleep 600", 0.1, True)])
def test_only_a_build_that_was_cut_short_spoils_its_checkout(builder_at, repo, script, timeout, was_cut_short):
    build = Build(command=("sh", "-c", script), timeout=timeout)
    with builder_at(repo.commit(), build) as builder:
        with pytest.raises(SetupFailed, match="the build"):
            builder.make()
        assert builder.checkout.build_marker.exists() == was_cut_short


def test_a_command_that_installs_the_project_is_recognised():
    def installs(line):
        return installs_itself(Build(command=tuple(line.split())))

    assert installs("python -m pip install -e .") and installs("python setup.py develop")
    assert not installs("pip wheel .") and not installs("make install") and not installs_itself(None)


def test_a_wheels_requirements_are_read_for_one_python(tmp_path):
    requires = ["always>=1", "old; python_version < '3'", "always>=1; extra == 'gpu'", "torch; extra == 'gpu'"]
    files = {"lib/_vendor/six-1.dist-info/METADATA": "Name: six"}
    metadata = read_metadata(make_wheel(tmp_path, "lib", "1.0", requires=requires, files=files), {})
    assert (metadata.name, metadata.dependencies, metadata.extras) == ("lib", ("always>=1",), {"gpu": ("torch",)})


def test_a_wheel_that_cannot_be_read_is_unbuildable(tmp_path):
    write(tmp_path, {"text-1-py3-none-any.whl": "no archive"})
    zipfile.ZipFile(tmp_path / "empty-1-py3-none-any.whl", "w").close()
    for name, cause in (("text", "not a zip file"), ("empty", "0 METADATA files")):
        with pytest.raises(SetupFailed, match=cause):
            read_metadata(tmp_path / f"{name}-1-py3-none-any.whl", {})
