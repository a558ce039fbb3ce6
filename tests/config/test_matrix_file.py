"""Matrix files and [tool.bisect]."""

import copy

import pytest
import tomli
import tomli_w
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kit import TOP
from matrix_bisect.config.matrix_file import load_matrix
from matrix_bisect.config.options import Options
from matrix_bisect.config.project import make_request
from matrix_bisect.support.errors import UsageError

EXAMPLE = """
python = "3.12"
requirements = ["pytest", "apache-tvm-ffi"]
command = ["pytest", "smoke"]
test-command = ["pytest", "{test}"]
must-run = ["smoke/test_compile.py::*"]
timeout = "1h"
test-timeout = "660s"
install = "none"
build = { command = "make wheel", depends-on = ["cutlass"] }

[axes.cutlass]
package = "nvidia-cutlass-dsl"
values = [
  "4.5.0", "nightly",
  { name = "4.7.0-internal", requirements = ["dsl-internal>=4.7.0.dev0"], index = "internal", float = true },
]

[axes.arch]
env = "CUTE_DSL_ARCH"
values = ["sm_90a", { name = "sm_100a", requires = "cuda==10.*", devices = 2 }]

[indexes.internal]
url-env = "CUTLASS_INTERNAL_INDEX"

[[exclude]]
cutlass = "4.5.0"
arch = "sm_90a"

[[known]]
test = "*::test_family_arch"
match = "SIGSEGV"
cells = { cutlass = "<4.6" }
reason = "Fixed in 4.6.0 — café"
"""


@pytest.fixture
def load(tmp_path):
    def load(content):
        (tmp_path / "m.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_matrix(tmp_path / "m.toml")

    return load


def test_cells_keep_file_order_and_each_has_its_recipe(load):
    matrix = load(EXAMPLE)
    assert [cell.id for cell in matrix.cells()][:2] == ["cutlass=4.5.0,arch=sm_100a", "cutlass=nightly,arch=sm_90a"]
    assert (len(matrix.cells()), matrix.timeout, matrix.test_timeout) == (5, 3600, 660)
    recipe = matrix.recipe(matrix.cell("arch=sm_100a,cutlass=4.7.0-internal"))
    assert (recipe.env, recipe.requires, recipe.devices) == ({"CUTE_DSL_ARCH": "sm_100a"}, ("cuda==10.*",), 2)
    assert (recipe.wanted.floating, list(recipe.wanted.ties)) == (("dsl-internal",), ["dsl-internal"])
    assert matrix.recipe(matrix.cell("cutlass=4.5.0")).wanted.requirements[-1] == "nvidia-cutlass-dsl==4.5.0"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_saved_on_windows_reads_like_a_clean_one(load, encoding):
    assert load(EXAMPLE.replace("\n", "\r\n").encode(encoding)) == load(EXAMPLE)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("requirements = [", "requirments = [", "requirments: unknown key; did you mean 'requirements'"),
        ('"nightly"', '"nighlty"', r"axes.cutlass.values\[2\]: .*did you mean 'nightly'"),
        ('index = "internal"', 'index = "intenal"', "index: .*did you mean 'internal'"),
        ('arch = "sm_90a"', 'arch = "sm90a"', r"exclude\[1\].arch: .*did you mean 'sm_90a'"),
        ("cells = { cutlass", "cells = { cutlas", "did you mean 'cutlass'"),
        ('python = "3.12"', "python = 3.10", "python: put 3.1 in quotes"),
        ('"1h"', '"soon"', "timeout: 'soon' is not a duration"),
        ('"cuda==10.*"', '"gpu"', "requires: 'gpu' is no hardware need"),
        ('"SIGSEGV"', '"("', "match: .* is not a regular expression"),
        ('"3.12"', "\u201c3.12\u201d", "curly quotes"),
        ('"{test}"', '"x"', "test-command: it must hold"),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_remedy(load, old, new, message):
    with pytest.raises(UsageError, match=f"m.toml.*{message}"):
        load(EXAMPLE.replace(old, new, 1))


def test_limits(load):
    with pytest.raises(UsageError, match="limit is 100,000"):
        load("".join(f'axes.a{n} = {{ env = "A{n}", values = ["0", "1"] }}\n' for n in range(40))).cells()
    with pytest.raises(UsageError, match=r"larger than 4\.0 MiB"):
        load("#" * (5 << 20))
    with pytest.raises(UsageError, match="nested"):
        load("a = " + "[" * 5000 + "]" * 5000)


def places(data, path=()):
    for key, value in data.items() if isinstance(data, dict) else enumerate(data) if isinstance(data, list) else ():
        yield (*path, key)
        yield from places(value, (*path, key))


DOCUMENT = tomli.loads(EXAMPLE)
ANYTHING = st.recursive(
    st.one_of(st.text(max_size=6), st.integers(-2, 9), st.booleans(), st.floats(), st.dates()),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["name", "env", "x"]), inner),
    max_leaves=3,
)


@settings(max_examples=400, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(list(places(DOCUMENT))), ANYTHING)
def test_any_value_anywhere_is_read_or_refused(load, place, value):
    table = document = copy.deepcopy(DOCUMENT)
    for key in place[:-1]:
        table = table[key]
    table[place[-1]] = value
    try:
        matrix = load(tomli_w.dumps(document))
    except UsageError as error:
        assert "m.toml" in str(error)
    else:
        assert all(matrix.cell(cell.id) == cell and matrix.recipe(cell).packages for cell in matrix.cells())


def test_the_projects_table_gives_defaults_that_options_override(tmp_path):
    (tmp_path / "sub").mkdir()
    table = '[tool.bisect]\ncommand = "pytest -x"\ntimeout = "11m"\njobs = 4\nmatrix = "m.toml"\nwith = ["numpy"]\n'
    (tmp_path / "pyproject.toml").write_text(table)
    request = make_request("run", Options(jobs=2), cwd=tmp_path / "sub")
    assert (request.command, request.options.jobs, request.options.with_) == (("pytest", "-x"), 2, ("numpy",))
    assert (float(request.options.timeout), request.options.matrix) == (660, str(tmp_path / "m.toml"))
    (tmp_path / "pyproject.toml").write_text(table.replace("timeout", "timout"))
    with pytest.raises(UsageError, match=r"tool.bisect.timout: unknown key; did you mean 'timeout'"):
        make_request("run", Options(), cwd=tmp_path)


def test_the_shipped_matrices():
    assert [len(load_matrix(TOP / "matrices" / name).cells()) for name in ("default.toml", "sm100f.toml")] == [16, 8]
