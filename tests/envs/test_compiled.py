"""How a compiled project is spared the compiler, and how a clean build stays clean."""

import ctypes
import os
import shutil
import subprocess
import uuid
import zipfile

import pytest

from kit import Reply, make_wheel, write
from kit.native import CMAKE_LISTS, native_project
from matrix_bisect.envs.builds.builder import Builder
from matrix_bisect.envs.builds.commit_wheels import CommitWheels
from matrix_bisect.envs.builds.compiler_caches import with_cached_compilers
from matrix_bisect.envs.builds.lasting_folder import LastingFolder
from matrix_bisect.envs.builds.memory import BuildMemory
from matrix_bisect.envs.builds.native import is_native
from matrix_bisect.envs.checkouts.slots import Checkouts
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.indexes.settings import load_settings
from matrix_bisect.envs.resolving.resolver import Resolver
from matrix_bisect.envs.venv.pythons import find_python
from matrix_bisect.model.probe import SHORTCUTS
from matrix_bisect.model.recipe import Indexes, Packages, Source

needs_ccache = pytest.mark.skipif(not shutil.which("ccache"), reason="needs ccache")
pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")


@pytest.fixture
def make(repo, job, tmp_path):
    """A function that builds a commit, and returns the product. All its builds belong to one run."""
    checkouts, resolver, built = Checkouts(), Resolver(), BuildMemory()

    def make(commit, avoid=(), variables=None):
        source = Source(str(repo.path), commit)
        work = tmp_path / uuid.uuid4().hex / "work"
        work.mkdir(parents=True)
        job.log.write_text("")
        with checkouts.use(source, "", job) as checkout:
            resolution = resolver.resolve(Packages(), job)
            return Builder(source, checkout, resolution, resolver, variables or {}, work, job, built, avoid).make()

    yield make
    built.close()


@pytest.fixture
def value_in(tmp_path):
    """A function that loads the library in a product, and returns its value."""

    def value_in(product):
        with zipfile.ZipFile(product.wheel) as wheel:
            return ctypes.CDLL(wheel.extract("lib/core.so", tmp_path / uuid.uuid4().hex)).value()

    return value_in


def test_binaries_are_kept_until_a_native_file_changes(make, value_in, repo):
    assert make(repo.commit({**native_project(), "src/lib/old.py": ""})).shortcuts == ()
    commit = repo.commit({"src/lib/new.py": "X = 1", "src/lib/old.py": None, "docs/a.txt": "", "tests/a.c": ""})
    kept = make(commit)
    assert (kept.shortcuts, value_in(kept)) == (("kept-binaries",), 1)
    with zipfile.ZipFile(kept.wheel) as wheel:
        shipped = {name for name in wheel.namelist() if name.startswith("lib/")}
    assert shipped == {"lib/__init__.py", "lib/new.py", "lib/core.so"}
    assert make(commit, avoid=SHORTCUTS).shortcuts == ()

    header = make(repo.commit({"value.h": "#define VALUE 2\n"}))
    assert (header.shortcuts, value_in(header)) == ((), 2)
    # Python that is not shipped may write C, and Cython compiles a module to a binary of its name.
    assert make(repo.commit({"tables.py": ""})).shortcuts == ()
    assert make(repo.commit({"src/lib/core.py": ""})).shortcuts == ()


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")
def test_a_lasting_folder_follows_headers_and_the_defaults_of_options(make, value_in, repo, index, job):
    index.add("scikit-build-core", "1.0")
    assert make(repo.commit(native_project(cmake=True))).shortcuts == ()
    header = make(repo.commit({"value.h": "#define VALUE 2\n"}))
    assert (header.shortcuts, value_in(header)) == (("lasting-folder",), 2)
    assert "value.c.o" in job.log.read_text() and "other.c.o" not in job.log.read_text()

    commit = repo.commit({"CMakeLists.txt": CMAKE_LISTS % 10})
    assert value_in(make(commit)) == 12
    clean = make(commit, avoid=SHORTCUTS)
    assert (clean.shortcuts, value_in(clean)) == ((), 12)


def test_a_folder_keeps_only_what_a_tool_follows_and_nothing_after_a_killed_build(tmp_path):
    folder = LastingFolder(tmp_path / "lasting")
    assert not folder.tidy(tmp_path, {})
    write(folder.products, {"setuptools/a.o": "", "setuptools/ext/build.ninja": "", "setuptools/ext/b.o": ""})
    assert folder.tidy(tmp_path, {})
    assert [file.name for file in folder.products.rglob("*.o")] == ["b.o"]
    folder.marker.touch()
    assert not folder.tidy(tmp_path, {})


@needs_ccache
def test_the_users_ccache_is_a_shortcut_and_a_clean_build_goes_round_it(make, value_in, repo, tmp_path):
    # With this setting ccache never looks at what a header in a system folder holds.
    sloppiness = "system_headers,include_file_mtime,include_file_ctime"
    sloppy = {"CC": "ccache cc -isystem inc", "CCACHE_DIR": str(tmp_path / "own"), "CCACHE_SLOPPINESS": sloppiness}
    source = "#include <v.h>\nint value() { return V; }\n"
    first = make(repo.commit({**native_project(), "value.c": source, "inc/v.h": "#define V 1"}), variables=sloppy)
    assert first.shortcuts == ()
    commit = repo.commit({"inc/v.h": "#define V 2"})
    stale = make(commit, variables=sloppy)
    assert (stale.shortcuts, value_in(stale)) == (("compiler-cache",), 1)
    clean = make(commit, avoid=SHORTCUTS, variables=sloppy)
    assert (clean.shortcuts, value_in(clean)) == ((), 2)


@needs_ccache
def test_the_runs_own_cache_compiles_equal_text_once_and_never_assembly(tmp_path):
    counting = f'#!/bin/sh\ncase " $* " in *" -E "*) ;; *) echo >> calls ;; esac\nexec {shutil.which("cc")} "$@"\n'
    write(tmp_path, {"bin/cc": counting, "a.c": '#include "a.h"\n', "a.h": "int a;", "b.S": ""})
    (tmp_path / "bin/cc").chmod(0o755)
    users = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "CCACHE_DISABLE": "1"}
    variables = with_cached_compilers(users, tmp_path / "scripts", tmp_path / "cache")

    def calls_after(file):
        subprocess.run(["cc", "-c", file], cwd=tmp_path, env=variables, check=True)
        return (tmp_path / "calls").read_text().count("\n")

    assert [calls_after("a.c"), calls_after("a.c")] == [1, 1]
    write(tmp_path, {"a.h": "int b;"})
    assert [calls_after("a.c"), calls_after("b.S"), calls_after("b.S")] == [2, 3, 4]


def test_a_commit_that_does_not_compile_is_unbuildable(make, repo):
    with pytest.raises(SetupFailed) as failure:
        make(repo.commit({**native_project(), "value.h": "#error no"}))
    assert (failure.value.kind, failure.value.package) == ("unbuildable", "lib")


def test_a_file_is_native_unless_it_is_known_not_to_be():
    native = ["a.h", "lib/ops.yaml", "setup.py", "tools/x.py", "lib/_ffi_build.py", "torchgen/a.py", "CMakeLists.txt"]
    others = ["lib/a.py", "lib/a.pyi", "README.md", "docs/conf.py", "tests/a.cpp", "lib/tests/gen.py", ".flake8"]
    assert [path for path in native + others if is_native(path)] == native


def test_wheels_are_found_in_folders_and_by_patterns(job, tmp_path):
    tags = find_python(None).wheel_tags
    make_wheel(tmp_path / "a", "lib", "1.0+gaaa")
    make_wheel(tmp_path / "a", "lib", "1.0+gaaa", tag="cp27-none-win32")
    make_wheel(tmp_path / "a", "other", "1.0")
    for version in ("1.0", "2.0"):
        make_wheel(tmp_path / "two", "lib", version)

    def best(template, commit):
        file = CommitWheels(f"{tmp_path}/{template}", "lib", load_settings(Indexes())).best(commit, tags)
        return file and file.name

    assert best("{commit}", "a") == best("a/*+g{commit}-*.whl", "aaa") == "lib-1.0+gaaa-py3-none-any.whl"
    assert best("{commit}", "absent") is None
    assert best("{commit}", "two") is None


def test_wheels_are_found_on_a_server_and_its_faults_are_not_taken_for_gaps(job, index):
    wheel = index.add("lib", "1.0")
    server = index.url.removesuffix("/simple")

    def found(template, commit):
        return [file.name for file in CommitWheels(server + template, "lib", load_settings(Indexes())).at(commit)]

    assert found("/{commit}/lib/", "simple") == found("/{commit}", "simple") == [wheel.name]
    assert found("/{commit}/" + wheel.name, "files") == [wheel.name]
    assert found("/{commit}", "absent") == found("/{commit}/" + wheel.name, "absent") == []
    index.fault = lambda path: 403
    assert found("/{commit}", "simple") == []
    index.fault = lambda path: Reply(401)
    with pytest.raises(SetupFailed, match="401"):
        found("/{commit}", "simple")
