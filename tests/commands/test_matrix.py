"""`bisect matrix`, `bisect lock` and the nox sessions."""

import json
import shutil
import sys
import zipfile
from xml.etree import ElementTree

import pytest

from kit import BACKEND, TOP, project_files, write


def matrix(bisect, text, files=None):
    write(bisect.cwd / "matrices", {"default.toml": text, **(files or {})})


def test_cells_keep_their_states_apart_and_none_stops_the_rest(bisect, index, tmp_path):
    index.add("needy", "1", requires=["pytest<1"])
    text = """
        timeout = "3s"
        indexes.private.url-env = "PRIVATE_INDEX"
        known = [{ match = "old trouble", reason = "reported upstream" }]
        setup = "test $STATE != unbuildable"
        [axes.state]
        env = "STATE"
        values = [
          { name = "crash", command = "kill -SEGV $$" },
          { name = "hang", command = "sleep 600" },
          { name = "fail", command = "echo new trouble; exit 1" },
          { name = "known", command = "echo old trouble; exit 1" },
          { name = "empty", command = "pytest --version -q >/dev/null; pytest", requirements = ["pytest"] },
          { name = "conflict", requirements = ["needy", "pytest"] },
          { name = "unbuildable", command = "true" },
          { name = "unavailable", requirements = ["secret"], index = "private", requires = "xpu:B60" },
          { name = "pass", command = "true" },
        ]
    """
    matrix(bisect, text.replace("3s", "6s"), {"test_a.py": "import pytest\npytest.importorskip('gone')\n"})
    result = bisect(
        "matrix",
        "-j",
        "2",
        "--junit",
        tmp_path / "j.xml",
        "--markdown",
        tmp_path / "m.md",
        "--html",
        tmp_path / "p.html",
    )
    assert result.status == 1
    assert all(id == f"state={status}" for id, status in result.by_id().items()) and len(result.by_id()) == 9
    reasons = result.by_id(field="reason")
    assert "pytest<1" in reasons["state=conflict"]
    assert "Intel GPU" in reasons["state=unavailable"] and "PRIVATE_INDEX" in reasons["state=unavailable"]
    assert not any("secret" in path for path in index.requests)
    assert len(ElementTree.parse(tmp_path / "j.xml").findall(".//failure")) == 6
    assert "state=conflict" in (tmp_path / "m.md").read_text() and "state=conflict" in (tmp_path / "p.html").read_text()
    assert bisect("matrix", "--only", "state=unavailable").status == 1
    assert bisect("matrix", "--only", "state=unavailable", "--only", "state=known").status == 0


def test_must_run_and_known_failures(bisect):
    text = """
        must-run = ["test_a.py::test_needed"]
        known = [{ test = "*::test_shaky[a]", match = "wobbles", cells = { mode = "known" }, reason = "tracked" }]
        [axes.mode]
        env = "MODE"
        values = ["skip", "known", "elsewhere"]
    """
    tests = """
        import os, pytest
        MODE = os.environ["MODE"]
        @pytest.mark.skipif(MODE == "skip", reason="no driver")
        def test_needed(): pass
        @pytest.mark.parametrize("p", "ab")
        def test_shaky(p): assert p == "b" or MODE == "skip", "it wobbles"
    """
    matrix(bisect, text, {"test_a.py": tests})
    result = bisect("matrix")
    assert result.by_id() == {"mode=skip": "fail", "mode=known": "known", "mode=elsewhere": "fail"}
    assert "must-run" in result.by_id(field="reason")["mode=skip"]


def test_a_known_test_hides_no_failure_that_comes_after_it(bisect):
    text = """
        requirements = ["pytest"]
        known = [{ test = "test_a", reason = "tracked" }]
        [axes.then]
        values = [
          { name = "nothing", command = "pytest" },
          { name = "pass", commands = ["pytest", "false"] },
          { name = "script", command = "pytest; python -c 'raise OSError(1)'" },
        ]
    """
    matrix(bisect, text, {"test_a.py": "def test_a(): assert 0"})
    assert list(bisect("matrix").by_id().values()) == ["known", "fail", "fail"]


def test_the_shipped_matrix_takes_internal_and_xpu_wheels_from_their_indexes_alone(bisect, index, make_index):
    private, xpu = make_index(password="s3cret-p4ss"), make_index(as_json=False)
    for name, version in (
        ("apache-tvm-ffi", "0.1.11"),
        ("nvidia-cudnn-frontend", "1.27.0"),
        ("nvidia-cudnn-cu13", "9.25.1.1"),
    ):
        index.add(name, version)
    for name, version in (("nvidia-cutlass-dsl-internal", "4.7.9"), ("internal-libs", "99"), ("torch", "2.14.1")):
        index.add(name, version, "raise SystemExit('an impostor')")
    private.add("nvidia-cutlass-dsl-internal", "4.7.0.dev20260801", requires=["internal-libs"])
    private.add("internal-libs", "4.7.0")
    xpu.add("torch", "2.14.0.dev20260801+xpu", requires=["triton-xpu==3.7.0+git1a2b3c4"])
    xpu.add("triton-xpu", "3.7.0+git1a2b3c4")
    smoke = {
        f"smoke/test_{name}.py": "import os\ndef test_it(): print(os.environ); assert os.environ['ZE_AFFINITY_MASK']"
        for name in ("compile", "cudnn")
    }
    matrix(bisect, (TOP / "matrices/default.toml").read_text(), smoke)
    only = (
        "--only",
        "cutlass=4.7.0-internal,cudnn=9.25.1.1,torch=xpu",
        "--devices",
        "xpu:0",
        "--env",
        "PYTEST_ADDOPTS=-s",
    )
    env = {"CUTLASS_INTERNAL_INDEX": private.url.replace("//", "//ci:s3cret-p4ss@"), "TORCH_XPU_INDEX": xpu.url}
    result = bisect("matrix", *only, env=env)
    (cell,) = result.json["cells"]
    assert cell["status"] == "pass"
    expected = {
        "nvidia-cutlass-dsl-internal": "4.7.0.dev20260801",
        "internal-libs": "4.7.0",
        "torch": "2.14.0.dev20260801+xpu",
    }
    assert expected.items() <= cell["installed"].items()
    assert bisect("lock", *only[:2], env=env).status == 0
    files = [f for top in (bisect.home, bisect.cwd, bisect.cache) for f in top.rglob("*") if f.is_file()]
    assert any(b"****@" in file.read_bytes() for file in files)
    assert [file for file in files if b"s3cret-p4ss" in file.read_bytes()] == []
    assert "s3cret-p4ss" not in result.out + result.err
    (private.folder / "nvidia_cutlass_dsl_internal-4.7.0.dev20260801-py3-none-any.whl").unlink()
    assert bisect("matrix", *only, env=env).json["cells"][0]["status"] == "conflict"


def test_locks_hold_pins_but_not_floating_values(bisect, index):
    for name in ("lib", "dep", "edge"):
        index.add(name, "1", requires=["dep"] if name == "lib" else [])
    text = """
        command = "true"
        axes.lib = { package = "lib", values = ["1"] }
        axes.edge = { package = "edge", values = ["latest"] }
    """
    matrix(bisect, text)
    assert bisect("lock", "--check").status == 1
    assert "pip-tools" in bisect("lock").json["rows"][0]["detail"]
    (lock,) = (bisect.cwd / "matrices/locks").iterdir()
    assert "dep==1\n" in lock.read_text() and "127.0.0.1" not in lock.read_text() and "/" not in lock.read_text()
    index.add("dep", "2")
    index.add("edge", "2")
    assert bisect("lock", "--check").status == 0
    assert bisect("matrix").json["cells"][0]["installed"] == {"dep": "1", "edge": "2", "lib": "1"}
    lock.write_text(lock.read_text().replace("target: cpython-3.", "target: cpython-2."))
    guided = bisect("matrix").json
    assert guided["cells"][0]["installed"]["dep"] == "1" and "only guided" in guided["notes"][0]
    bisect("lock", "--upgrade")
    assert "dep==2\n" in lock.read_text()
    matrix(bisect, 'requirements = ["dep<2"]\n' + text)
    assert bisect("lock", "--check").json["rows"][0]["status"] == "stale"


def test_an_override_wins_over_another_packages_pin(bisect, index):
    index.add("framework", "1", requires=["kernels==1"])
    for version in "12":
        index.add("kernels", version)
    text = """
        command = "true"
        requirements = ["framework"]
        [axes.kernels]
        package = "kernels"
        values = ["2", { name = "forced", version = "2", override = ["kernels==2"] }]
    """
    matrix(bisect, text)
    result = bisect("matrix")
    assert result.by_id() == {"kernels=2": "conflict", "kernels=forced": "pass"}
    assert result.json["cells"][1]["installed"]["kernels"] == "2"
    assert bisect("lock", "--only", "kernels=forced").json["rows"][0]["detail"].endswith("by uv")


def test_setup_fetches_the_tests_that_match_the_installed_version(bisect, index):
    for version in "12":
        index.add("lib", version)
    text = """
        root = "{work}/tests"
        setup = "cp -r suite-$(python -c 'import lib; print(lib.VERSION)') {work}/tests"
        env = { WHERE = "{site-packages}" }
        axes.lib = { package = "lib", values = ["1", "2"] }
    """
    test = (
        "import lib, os\ndef test_v{0}(): assert lib.VERSION == '{0}' and lib.__file__.startswith(os.environ['WHERE'])"
    )
    matrix(bisect, text, {f"suite-{v}/test_a.py": test.format(v) for v in "12"})
    cells = bisect("matrix").json["cells"]
    assert [(t["id"], t["outcome"]) for c in cells for t in c["tests"]] == [
        (f"test_a.py::test_v{v}", "pass") for v in "12"
    ]


BUILD = """
import os, subprocess, sys, sysconfig, zipfile
with open(os.environ["BUILDS"], "a") as log:
    log.write("built\\n")
include = [sysconfig.get_path("include"), os.environ["HEADERS"]]
subprocess.run(["cc", "-shared", "-fPIC", *(f"-I{i}" for i in include), "ext.c", "-o", "ext.so"], check=True)
os.makedirs("dist", exist_ok=True)
with zipfile.ZipFile("dist/ext-1-py3-none-any.whl", "w") as wheel:
    wheel.write("ext.so")
    wheel.writestr("ext-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: ext\\nVersion: 1\\n")
    wheel.writestr("ext-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: false\\nTag: py3-none-any\\n")
    wheel.writestr("ext-1.dist-info/RECORD", "ext.so,,\\n")
"""
EXTENSION = """
#include <Python.h>
#include "engine.h"
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "ext", NULL, -1};
PyMODINIT_FUNC PyInit_ext(void) {
    PyObject *module = PyModule_Create(&definition);
    PyModule_AddIntConstant(module, "BUILT_AGAINST", ENGINE_VERSION);
    return module;
}
"""


def test_a_c_extension_is_built_against_each_cells_header_and_only_once(bisect, index, tmp_path):
    for version, header in (("1", "#define ENGINE_VERSION 1"), ("2", "#define ENGINE_VERSION 2"), ("3", "#error gone")):
        index.add("engine", version, files={"engine/__init__.py": f"VERSION = {version}", "engine/engine.h": header})
    text = f"""
        command = ["python", "-c", "import ext, engine; assert ext.BUILT_AGAINST == engine.VERSION"]
        axes.engine = {{ package = "engine", values = ["1", "2", "3"] }}
        axes.mode = {{ env = "MODE", values = ["a", "b"] }}
        [build]
        command = ["python", "build.py"]
        env = {{ HEADERS = "{{site-packages}}/engine", BUILDS = "{tmp_path}/builds" }}
        depends-on = ["engine"]
    """
    matrix(bisect, text, {"build.py": BUILD, "ext.c": EXTENSION})
    assert list(bisect("matrix").by_id().values()) == ["pass"] * 4 + ["unbuildable"] * 2
    assert bisect("matrix", "--only", "engine=2").status == 0
    assert len((tmp_path / "builds").read_text().split()) == 2 + 2  # a failed build is not cached
    assert not (bisect.cwd / "matrices/ext.so").exists()


def test_a_build_backend_sees_the_cells_packages(bisect, index, repo):
    index.add("engine", "1")
    files = {**project_files("app"), "backend.py": "import engine\n" + BACKEND, "src/app.py": "old = 1"}
    repo.commit(files)
    write(repo.path, {"src/app.py": "uncommitted = 1"})
    matrix(
        bisect,
        'root = ".."\nrequirements = ["engine"]\ncommand = "python -c \'from app import uncommitted\'"\n[build]\n',
    )
    assert bisect("matrix").by_id() == {"default": "pass"}


@pytest.mark.usefixtures("few_pythons")
def test_a_python_axis(bisect):
    here = "{}.{}".format(*sys.version_info)
    matrix(bisect, f'command = "python -V"\naxes.python.values = ["{here}", "3.99"]\n')
    result = bisect("matrix")
    assert (result.status, result.by_id()) == (0, {f"python={here}": "pass", "python=3.99": "unavailable"})


def test_a_users_noxfile_gets_a_session_for_each_cell_and_a_grid(bisect):
    assert bisect("init").status == 0
    matrix(bisect, 'command = "test $X != 4.6.1"\naxes.x = { env = "X", values = ["4.5.0", "4.6.1", "4.7.0"] }\n')
    assert "matrix(x=4.6.1)" in bisect.sh("nox -l").out
    whole = bisect.sh("nox -s matrix -- --json out.json")
    assert whole.status == 1 and "3 cells: 2 pass, 1 fail" in whole.out
    assert [c["status"] for c in json.loads((bisect.cwd / "out.json").read_text())["cells"]] == ["pass", "fail", "pass"]
    assert bisect.sh("nox -s matrix -- --only x=4.7.0").status == 0
    assert "3 cells" in bisect.sh("nox -s matrix -- -j 2").out
    assert "did you mean" in bisect.sh("nox -s matrix -- --only x=4.7.1").err
    assert "new-lane" in bisect.sh("nox -s sweep").out


def test_shards_and_bundles_give_the_answer_of_one_run(bisect, tmp_path):
    tests = """
        import os, pytest
        @pytest.mark.parametrize("n", range(7))
        def test_n(n): assert (n, os.environ["X"]) != (3, "b")
    """
    text = (
        'must-run = ["*::test_n"]\n[axes.x]\nenv = "X"\nvalues = ["a", "b", { name = "c", requires = "cuda>=9.0" }]\n'
    )
    matrix(bisect, text, {"test_a.py": tests})

    def outcomes(result):
        return {
            c["id"]: (c["status"], sorted((t["id"], t["outcome"]) for t in c["tests"])) for c in result.json["cells"]
        }

    whole = bisect("matrix")
    jobs = json.loads(bisect.text("export", "--shards", "2", "--durations", "durations.json").out)["include"]
    assert [job["runs-on"] for job in jobs[::2]] == [["ubuntu-latest"]] * 2 + [["cuda", "cuda-ge-9.0"]]
    pipeline = json.loads(bisect.text("export", "--format", "gitlab").out)
    assert pipeline["x=c"]["tags"] == ["cuda", "cuda-ge-9.0"]
    ran = []
    for number, job in enumerate(jobs):
        done = bisect.typed(f"{job['command']} --json -", env={"BISECT_HOME": f"{tmp_path}/runner{number}"})
        ran += [(cell["id"], test["id"]) for cell in done.json["cells"] for test in cell["tests"]]
    assert len(ran) == len(set(ran)) == 14
    assert outcomes(bisect("merge", "bundles")) == outcomes(whole)
    before = bisect("history", "--cell", "x=a").json["rows"]
    assert outcomes(bisect("merge", "bundles")) == outcomes(whole)
    assert bisect("history", "--cell", "x=a").json["rows"] == before

    cut = bisect.cwd / jobs[1]["bundle"]
    cut.write_bytes(cut.read_bytes()[:200])
    partial = bisect("merge", "bundles", env={"BISECT_HOME": str(tmp_path / "other")})
    assert (partial.status, partial.by_id()["x=a"]) == (3, "infra")
    assert "shard 2/2 is missing" in partial.by_id(field="reason")["x=a"] and "cut off" in partial.json["error"]


def test_a_bundle_cannot_write_outside_its_folder(bisect, tmp_path):
    matrix(bisect, 'command = "echo hello"')
    bisect("matrix", "--bundle", "good.bundle")
    with zipfile.ZipFile(bisect.cwd / "good.bundle") as good, zipfile.ZipFile(bisect.cwd / "odd.bundle", "w") as odd:
        data = json.loads(good.read("bundle.json"))
        data["id"], data["cells"][0]["log"] = "../../../escaped", "../../../escaped.log"
        odd.writestr("bundle.json", json.dumps(data))
        odd.writestr("../../../escaped.log", "text")
    shutil.rmtree(bisect.home)
    (cell,) = bisect("merge", "odd.bundle").json["cells"]
    assert cell["log"].startswith(str(bisect.home / "logs")) and not list(tmp_path.parent.glob("**/escaped*"))


@pytest.mark.parametrize(
    "arguments", [("--shard", "3/2"), ("--only", "nope"), ("--timeout", "soon"), ("--json", "matrices")]
)
def test_bad_options_stop_before_any_work(bisect, arguments):
    matrix(bisect, 'command = "touch ran"')
    result = bisect.text("matrix", *arguments)
    assert result.status == 2 and arguments[1] in result.err
    assert not (bisect.cwd / "matrices/ran").exists()
