"""From locks, cells and dates down to a commit."""

import pytest

from kit import Repo, project_files, write

RUN = ("--deterministic", "--", "python", "repro.py")
LOCKS = ("run", "--good", "good.txt", "--bad", "bad.txt", *RUN)
OK, BROKEN = "def work(): pass\n", "def work(): raise ValueError('the widget lost its shape')\n"


def locks(bisect, good, bad, repro):
    write(bisect.cwd, {"good.txt": good.replace(" ", "\n"), "bad.txt": bad.replace(" ", "\n"), "repro.py": repro})


def releases(index, names, versions=("1", "2", "3")):
    for name in names:
        for version in versions:
            index.add(name, version)


def test_two_pins_that_fail_only_together(bisect, index):
    releases(index, "abcde")
    repro = "import b, d\nassert not (b.VERSION >= '2' and d.VERSION >= '3'), 'they clash'\n"
    locks(bisect, "a==1 b==1 c==1 d==1 e==1", "a==3 b==3 c==3 d==3 e==3", repro)
    expected = [("pin", "b", "3"), ("pin", "d", "3"), ("version", "b", "2"), ("version", "d", "3")]
    assert sorted(bisect(*LOCKS).culprits()) == expected


def test_lockstep_packages_move_as_one_and_no_broken_mix_is_run(bisect, index, tmp_path):
    releases(index, ["a", "z", "core"])
    for version in "123":
        code = f"import core\nif core.VERSION != VERSION: open('{tmp_path}/mixed', 'w')\n"
        index.add("model", version, code + (OK if version == "1" else BROKEN), requires=[f"core=={version}"])
    locks(bisect, "a==1 core==1 model==1 z==1", "a==3 core==3 model==3 z==3", "import model\nmodel.work()\n")
    result = bisect(*LOCKS)
    assert result.culprits() == [("pin", "model", "3"), ("version", "model", "2")]
    assert [culprit["moved_with"] for culprit in result.json["culprits"]] == [["core"], ["core"]]
    assert result.json["constraint"] == "model<2"
    assert not (tmp_path / "mixed").exists()


def test_packages_that_belong_together_without_saying_so_hide_no_culprit(bisect, index):
    releases(index, "abcz", "12")
    repro = """
        import a, c, z
        if a.VERSION != z.VERSION: raise ImportError("ABI mismatch")
        assert c.VERSION == "1", "regressed"
    """
    locks(bisect, "a==1 b==1 c==1 z==1", "a==2 b==2 c==2 z==2", repro)
    assert bisect(*LOCKS).culprits() == [("pin", "c", "2"), ("version", "c", "2")]


@pytest.mark.parametrize("added", [True, False])
def test_a_pin_that_was_added_or_removed(bisect, index, added):
    releases(index, ["a", "plugin"])
    repro = f"import importlib.util as u\nassert bool(u.find_spec('plugin')) != {added}, 'the plugin matters'\n"
    locks(bisect, "a==1" + " plugin==2" * (not added), "a==2" + " plugin==2" * added, repro)
    (culprit,) = bisect(*LOCKS).json["culprits"]
    assert (culprit["name"], culprit["previous"], culprit["value"]) == (
        "plugin",
        *((None, "2") if added else ("2", None)),
    )


def test_two_dates_resolve_a_requirements_file(bisect, index, make_index):
    for year, code in ((2021, OK), (2022, OK), (2023, BROKEN), (2024, BROKEN)):
        index.add("dep", str(year), code, date=f"{year}-01-01")
        index.add("app", str(year), "from dep import work", requires=["dep"], date=f"{year}-02-01")
    write(bisect.cwd, {"requirements.in": "app\n", "repro.py": "import app\napp.work()\n"})
    for good in (("--good", "date:2021-06-01"), ()):
        result = bisect("run", "-r", "requirements.in", *good, "--bad", "date:2024-06-01", *RUN)
        assert result.culprits() == [("pin", "dep", "2024"), ("version", "dep", "2023")]
    index.uploaded.clear()
    undated = bisect("run", "-r", "requirements.in", "--good", "date:2021-06-01", "--bad", "date:2024-06-01", *RUN)
    assert undated.status == 2 and "no upload times" in undated.err


@pytest.fixture
def upstream(tmp_path, index):
    """A package in a subfolder of its repository, with three releases. Returns the repository and the culprit."""
    source, module = Repo(tmp_path / "upstream"), "python/src/lib/__init__.py"
    source.commit({**project_files("lib", folder="python/"), module: OK})
    for version in ("1.0", "1.1", "1.2"):
        source.commits(2)
        if version == "1.1":
            culprit = source.commit({module: BROKEN}, "reshape the widget")
        commit = source.commit()
        source.git("tag", f"lib-v{version}")
        code = f"git_version = '{commit}'\n{OK if version == '1.0' else BROKEN}"
        index.add("lib", version, code, metadata=f"Project-URL: Source, file://{source.path}")
    return source, culprit


MATRIX = """
    command = ["python", "repro.py"]
    [axes.lib]
    package = "lib"
    values = ["1.0", "1.2"]
    [axes.mode]
    env = "MODE"
    values = ["eager", "fused"]
    [axes.colour]
    env = "COLOUR"
    values = ["red", "blue"]
"""


def test_the_whole_descent_from_cells_to_a_commit(bisect, upstream):
    repro = "import lib, os\nif os.environ['MODE'] == 'fused': lib.work()\n"
    write(bisect.cwd, {"matrices/default.toml": MATRIX, "matrices/repro.py": repro})
    (rule,) = bisect("matrix").json["rules"]
    assert rule["text"] == "fails if and only if lib >= 1.2 and mode = fused"
    ends = ("--good", "lib=1.0,mode=eager,colour=red", "--bad", "lib=1.2,mode=fused,colour=blue")
    result = bisect("run", *ends, "--source", "lib=auto", "--deterministic")
    axes = [("axis", "lib", "1.2"), ("axis", "mode", "fused")]
    assert result.culprits() == [*axes, ("version", "lib", "1.1"), ("commit", "lib", upstream[1])]
    # The matrix's outcomes steer the search, and only the cells at its boundaries run again.
    samples = result.json["levels"][0]["samples"]
    assert {s["candidate"] for s in samples if s["reused"]} == {s["candidate"] for s in samples}
    assert bisect.typed(rule["deeper"] + " --deterministic --json -").culprits()[-1] == ("version", "lib", "1.1")


def test_a_later_level_that_fails_leaves_the_earlier_answer(bisect, upstream, index):
    source, culprit = upstream
    write(bisect.cwd, {"repro.py": "import lib\nlib.work()\n"})
    search = ("run", "--package", "lib", "--good", "1.0", "--bad", "1.2", "--source", source.path / "python")
    source.git("tag", "-d", "lib-v1.1")
    untagged = bisect(*search, *RUN)
    assert (untagged.status, untagged.culprits()) == (0, [("version", "lib", "1.1")])
    assert "no tag" in untagged.json["reason"]
    assert bisect(*search, "--revision-command", "lib.git_version", *RUN).culprits()[-1] == ("commit", "lib", culprit)
    source.git("tag", "1.1", f"{culprit}^")  # the wheel was not built from this
    unlike = bisect(*search, *RUN)
    assert unlike.culprits() == [("version", "lib", "1.1")] and "Built from source" in unlike.json["reason"]


def test_axes_that_cannot_be_tested_apart_are_a_range(bisect):
    excluded = '[[exclude]]\na = "0"\nb = "1"\n[[exclude]]\na = "1"\nb = "0"\n'
    axes = "".join(f'axes.{name} = {{ env = "{name}", values = ["0", "1"] }}\n' for name in "ab")
    write(bisect.cwd, {"matrices/default.toml": f'command = "test $b = 0"\n{axes}{excluded}'})
    result = bisect("run", "--good", "a=0,b=0", "--bad", "a=1,b=1", "--deterministic").json
    assert (result["status"], result["culprits"], result["candidates"]) == ("range", [], ["a", "b"])


def test_a_search_that_takes_the_matrixs_command_takes_its_requirements(bisect, index):
    releases(index, ["lib", "helper"])
    matrix = 'requirements = ["helper"]\n' + MATRIX
    write(bisect.cwd / "matrices", {"default.toml": matrix, "repro.py": "import helper, lib; assert lib.VERSION < '3'"})
    result = bisect("run", "--package", "lib", "--good", "1", "--bad", "3", "--deterministic")
    assert result.culprits() == [("version", "lib", "3")]


def across_names(bisect, private, requirement, *more):
    """Search from the public `dsl` 4.6.1 to a cell that has a package of a private index in its place."""
    matrix = f"""
        command = ["python", "-c", "import dsl; dsl.work()"]
        indexes.private.url = "{private.url}"
        [axes.dsl]
        package = "dsl"
        values = ["4.6.1", {{ name = "next", requirements = ["{requirement}"], index = "private" }}]
    """
    write(bisect.cwd, {"matrices/default.toml": matrix})
    return bisect("run", "--good", "dsl=4.6.1", "--bad", "dsl=next", "--deterministic", *more)


def test_a_step_across_names(bisect, index, make_index):
    private = make_index()
    for version in ("4.6.1", "4.6.3", "4.7.0"):
        index.add("dsl", version, OK)
    for version, code in (("4.7.0.dev1", OK), ("4.7.0.dev2", BROKEN), ("4.7.0.dev3", BROKEN)):
        private.add("dsl-internal", version, files={"dsl/__init__.py": code})
    result = across_names(bisect, private, "dsl-internal>=4.7.0.dev0")
    assert result.culprits() == [("axis", "dsl", "next"), ("version", "dsl-internal", "4.7.0.dev2")]


def test_the_newest_release_is_tested_where_the_step_across_names_is_the_culprit(bisect, index, make_index):
    private = make_index()
    index.add("dsl", "4.6.1", OK)
    for version, code in (("4.7.0", BROKEN), ("4.7.1", OK)):
        private.add("dsl-internal", version, files={"dsl/__init__.py": code})
    result = across_names(bisect, private, "dsl-internal==4.7.0", "--markdown", "r.md").json
    assert (result["latest"], result["constraint"]) == ("It is fixed in dsl-internal 4.7.1.", None)


def test_a_cell_that_always_failed_points_to_the_nearest_that_passes(bisect, repo, upstream):
    first = repo.commit({"matrices/default.toml": MATRIX, "matrices/repro.py": "import lib\nlib.work()\n"})
    repo.commit()
    bisect("matrix", "--only", "mode=eager,colour=red")
    result = bisect("run", "--good", first, "--cell", "lib=1.2,mode=eager,colour=red", "--deterministic").json
    assert result["status"] == "good-end-fails"
    assert "nearest cell that passes is lib=1.0,mode=eager,colour=red" in result["reason"]


@pytest.mark.parametrize(
    ("failure", "kinds"),
    [
        ("new", ["commit"]),
        ("dep.VERSION > '1'", ["pin", "version"]),
        ("new and dep.VERSION > '1'", ["pin", "version", "commit"]),
    ],
)
def test_the_project_and_its_dependencies_both_moved(bisect, repo, index, failure, kinds):
    releases(index, ["dep"])
    first = repo.commit({"repro.py": f"import dep, os\nnew = os.path.exists('flag')\nassert not ({failure})\n"})
    culprit = repo.commit({"flag": ""})
    repo.commit()
    write(bisect.cwd, {"good.txt": "dep==1", "bad.txt": "dep==3"})
    result = bisect("run", "--good", first, "--good-lock", "good.txt", "--bad-lock", "bad.txt", *RUN)
    answers = {"pin": "3", "version": "2", "commit": culprit}
    assert [(kind, value) for kind, _, value in result.culprits()] == [(kind, answers[kind]) for kind in kinds]
