"""`bisect run` with no options, in projects that declare their own test environment."""

from kit import BACKEND, project_files, write

LIB = "src/lib/__init__.py"
CHECK = ("--deterministic", "--", "python", "check.py")


def project(more="", **arguments):
    files = project_files("lib", **arguments)
    return {**files, "pyproject.toml": files["pyproject.toml"] + more.replace("\n", "\n" + " " * 12)}


def blamed(result):
    assert result.json["status"] == "found", result.json["reason"]
    return [culprit["value"] for culprit in result.json["culprits"]]


def test_test_dependencies_are_installed_and_one_that_cannot_be_had_is_left_out(bisect, repo, index):
    index.add("helper", "1.0")
    index.add("helper", "2.0")
    groups = '\n[dependency-groups]\ntest = ["helper<2", "gone"]\ndocs = ["also-gone"]'
    check = "import helper, lib\nassert lib.X == helper.VERSION"
    first = repo.commit({**project(groups), LIB: "X = '1.0'", "check.py": check})
    culprit = repo.commit({LIB: "X = '2.0'"})
    result = bisect("run", "--good", first, *CHECK)
    assert blamed(result) == [culprit]
    assert "the group test" in result.json["environment"]
    assert "gone was left out" in str(result.json["notes"]) and "also-gone" not in str(result.json["notes"])
    mine = bisect("run", "--bad", first, "--good", culprit, "--with", "helper==2.0", *CHECK)
    assert (blamed(mine), mine.json["direction"]) == ([culprit], "fixed")


def test_a_commit_that_only_bumps_the_lock_is_the_culprit(bisect, repo, index):
    index.add("dep", "1.0")
    index.add("dep", "2.0")
    files = project(needs=["dep"])

    def lock(version):
        assert bisect.sh(f"uv lock -q --default-index {index.url} -P dep=={version}").status == 0
        return {"uv.lock": (repo.path / "uv.lock").read_text()}

    repo.commit({**files, LIB: "", "check.py": "import dep\nassert dep.VERSION == '1.0'"})
    first = repo.commit(lock("1.0"))
    culprit = repo.commit(lock("2.0"))
    repo.commit()
    result = bisect("run", "--good", first, *CHECK)
    assert result.culprits() == [("commit", "lib", culprit), ("pin", "dep", "2.0"), ("version", "dep", "2.0")]
    assert result.json["culprits"][0]["moves"] == {"dep": ["1.0", "2.0"]}


def test_a_workspace_member_and_a_sibling_follow_the_commit(bisect, repo, index):
    index.add("core", "1.0", "X = 1")  # a namesake, which never fails
    sources = '\n[tool.uv.sources]\ncore = {path = "core"}'
    files = {**project_files("core", folder="core/"), **project_files("other", folder="other/")}
    files |= {"core/src/core.py": "X = 1", "other/src/other.py": "X = 1", LIB: ""}
    check = "import core, other\nassert core.X + other.X < 4"
    first = repo.commit({**files, **project(sources, needs=["core"]), "check.py": check})
    repo.commit({"core/src/core.py": "X = 2"})
    culprit = repo.commit({"other/src/other.py": "X = 2"})
    result = bisect("run", "--good", first, "--with", "./other", *CHECK)
    assert blamed(result) == [culprit]
    assert bisect.sh(result.json["reproduce"]).err.endswith("AssertionError\n")


def test_pure_commits_are_not_built_and_a_copy_that_misleads_is_dropped(bisect, repo, tmp_path):
    # This backend leaves out a module that says so, which copying the sources does not imitate.
    backend = BACKEND.replace(
        "            compile(", '            if "private" in file.read_text(): continue\n            compile('
    )
    backend += f"open({str(tmp_path / 'builds')!r}, 'a').write('built ')\n"
    files = {**project(), "backend.py": backend, LIB: "", "src/lib/part.py": "X = 1"}
    first = repo.commit({**files, "check.py": "import lib.part\nassert lib.part.X == 1"})
    repo.commits(30)
    changed = repo.commit({"src/lib/part.py": "X = 2"})
    repo.commits(30)
    result = bisect("run", "--good", first, *CHECK)
    visited = {sample["candidate"] for sample in result.json["levels"][0]["samples"]}
    assert blamed(result) == [changed] and len(visited) >= 7
    assert len(list(bisect.cache.glob("wheels/*/*.whl"))) <= 6

    first = repo.commit({"src/lib/part.py": "X = 1"})
    repo.commits(2)
    hidden = repo.commit({"src/lib/part.py": "X = 1  # private"})
    repo.commits(4)
    result = bisect("run", "--good", first, *CHECK)
    assert blamed(result) == [hidden]
    assert "copying the sources misled" in str(result.json["notes"])


def test_old_commits_get_the_dependencies_of_their_day_and_the_switch_is_not_blamed(bisect, repo, index):
    index.add("dep", "1.0", "def old(): pass", date="2025-01-01")
    index.add("dep", "2.0", date="2026-06-01")
    files = {**project(needs=["dep"]), "check.py": "import lib\nassert lib.X == 2"}
    first = repo.commit({**files, LIB: "from dep import old\nX = 1"}, date="2026-01-01")
    fix = repo.commit({LIB: "from dep import old\nX = 2"}, date="2026-02-01")
    repo.commit(date="2026-03-01")
    last = repo.commit({LIB: "X = 2"}, "support the new dep", date="2026-07-01")
    assert blamed(bisect("run", "--bad", first, "--good", last, *CHECK)) == [fix]


def test_a_new_test_is_carried_with_its_fixture_and_data_but_not_its_neighbours_imports(bisect, repo):
    first = repo.commit({"lib.py": "X = 1", "conftest.py": "", "tests/test_it.py": "def test_old(): pass"})
    fix = repo.commit({"lib.py": "X = 2"})
    repo.commit({"lib.py": "X = 2\nlater = None"})
    tests = """
        import pytest
        from lib import X, later
        def test_later(): assert later is None
        @pytest.mark.fresh
        def test_new(expected): assert X == expected
    """
    fixture = "import pytest\n@pytest.fixture\ndef expected(): return int(open('tests/expected.txt').read())"
    support = {"tests/conftest.py": fixture, "tests/expected.txt": "2", "pytest.ini": "[pytest]\nmarkers = fresh"}
    last = repo.commit({"tests/test_it.py": tests, **support})
    command = ("--deterministic", "--", "pytest", "--strict-markers", "tests/test_it.py::test_new")
    assert blamed(bisect("run", "--bad", first, "--good", last, *command)) == [fix]


def test_a_fix_that_only_extends_a_test_is_found_and_so_is_a_break_of_an_uncommitted_test(bisect, repo):
    test = "import lib\ndef test_it():\n    assert lib.X > 0\n"
    first = repo.commit({"lib.py": "X = 1", "test_it.py": test})
    fix = repo.commit({"lib.py": "X = 2", "test_it.py": test + "    assert lib.X == 2\n"})
    last = repo.commit()
    command = ("--deterministic", "--", "pytest", "test_it.py::test_it")
    assert blamed(bisect("run", "--bad", first, "--good", last, *command)) == [fix]
    write(repo.path, {"test_it.py": test + "    assert lib.X == 1\n"})
    assert blamed(bisect("run", "--good", first, "--bad", last, *command)) == [fix]


def test_a_fix_is_where_the_named_tests_all_pass_and_a_later_mishap_is_not(bisect, repo):
    test = "import lib, pytest\n@pytest.mark.parametrize('name', 'AB')\ndef test_it(name): assert getattr(lib, name)\n"
    first = repo.commit({"lib.py": "A = B = 0", "test_it.py": test})
    repo.commit({"lib.py": "A, B = 1, 0"})
    fix = repo.commit({"lib.py": "A = B = 1"})
    repo.commit({"lib.py": "raise OSError('a mishap')"})
    repo.commits(3)
    last = repo.commit({"lib.py": "A = B = 2"})
    command = ("--deterministic", "--", "pytest", "test_it.py::test_it")
    assert blamed(bisect("run", "--bad", first, "--good", last, *command)) == [fix]


def test_a_commit_that_only_mends_the_test_environment_is_not_the_fix(bisect, repo, index):
    index.add("helper", "1.0", date="2025-01-01")
    test = "import lib\ndef test_it():\n    assert lib.X == 2\n    import helper\n"
    first = repo.commit({**project(), LIB: "X = 1", "test_it.py": test}, date="2026-01-01")
    fix = repo.commit({LIB: "X = 2"}, date="2026-01-02")
    repo.commit(date="2026-01-03")
    last = repo.commit(project('\n[dependency-groups]\ntest = ["helper"]'), date="2026-01-04")
    command = ("--deterministic", "--", "pytest", "test_it.py::test_it")
    assert blamed(bisect("run", "--bad", first, "--good", last, *command)) == [fix]


def test_a_commit_whose_pins_let_pytest_start_again_is_not_the_fix(bisect, repo, index):
    entry = {"plug-{}.dist-info/entry_points.txt": "[pytest11]\nplug = plug\n"}
    for version, code, date in (("1.0", "", "2025-01-01"), ("1.1", "1 / 0", "2026-06-01"), ("2.0", "", "2026-07-01")):
        files = {"plug.py": code, **{name.format(version): text for name, text in entry.items()}}
        index.add("plug", version, files=files, date=date)
    files = {LIB: "X = 1", "test_it.py": "import lib\ndef test_it(): assert lib.X == 2"}
    first = repo.commit({**project('\n[dependency-groups]\ntest = ["plug<2"]'), **files}, date="2026-01-01")
    fix = repo.commit({LIB: "X = 2"}, date="2026-01-02")
    last = repo.commit(project('\n[dependency-groups]\ntest = ["plug>=2"]'), date="2026-08-01")
    command = ("--deterministic", "--", "pytest", "test_it.py::test_it")
    assert blamed(bisect("run", "--bad", first, "--good", last, *command)) == [fix]


def test_the_suites_coverage_threshold_does_not_fail_a_named_test(bisect, repo):
    # pytest-cov registers this plugin, and reads its threshold when the tests have run.
    coverage = """
        import types
        class Coverage:
            options = types.SimpleNamespace(cov_fail_under=99)
            def pytest_sessionfinish(self, session):
                session.exitstatus = session.exitstatus or int(self.options.cov_fail_under > 40)
        def pytest_configure(config): config.pluginmanager.register(Coverage(), "_cov")
    """
    first = repo.commit(
        {"conftest.py": coverage, "lib.py": "X = 1", "test_it.py": "import lib\ndef test_it(): 1 / lib.X"}
    )
    culprit = repo.commit({"lib.py": "X = 0"})
    result = bisect("run", "--good", first, "--deterministic", "--", "pytest", "test_it.py::test_it")
    assert blamed(result) == [culprit] and result.json["levels"][0]["samples"][0]["outcome"] == "pass"


def test_a_dependencys_warning_at_compile_time_is_no_error_but_the_projects_own_is(bisect, repo, index):
    index.add("dep", "1.0", "PATTERN = '\\d'")
    first = repo.commit({**project(needs=["dep"]), LIB: "import dep"})
    culprit = repo.commit({LIB: "import dep\nPATTERN = '\\d'"})
    command = ("--deterministic", "--", "python", "-Werror", "-c", "import lib")
    assert blamed(bisect("run", "--good", first, "--bad", repo.commit(), *command)) == [culprit]


def test_an_end_that_cannot_run_is_said_to_with_a_remedy(bisect, repo):
    files = {"check.py": "import absent", "test_it.py": "def test_name(): pass", "old.py": "from os import gone"}
    first = repo.commit(files)
    repo.commits(8)
    for command, remedy in [
        (("--", "python", "check.py"), "--with absent"),
        (("--", "python", "old.py"), "--python"),
        (("--", "pytest", "test_it.py::test_nmae"), "did you mean 'test_it.py::test_name'"),
        (("--build", "false", "--", "true"), "the build failed"),
    ]:
        result = bisect("run", "--good", first, *command)
        assert (result.status, result.json["status"]) == (1, "cannot-run")
        assert remedy in result.json["reason"] and result.json["probes"]["run"] <= 3


def test_an_import_error_at_one_end_is_hunted(bisect, repo):
    first = repo.commit({"check.py": "import os"})
    culprit = repo.commit({"check.py": "import absent"})
    assert blamed(bisect("run", "--good", first, "--bad", repo.commit(), *CHECK)) == [culprit]


def test_lock_ends_install_the_project(bisect, repo, index):
    index.add("dep", "1.0")
    index.add("dep", "2.0")
    repo.commit({**project(needs=["dep"]), LIB: "from dep import VERSION"})
    write(repo.path, {"a.txt": "dep==1.0", "b.txt": "dep==2.0", "check.py": "import lib\nassert lib.VERSION == '1.0'"})
    assert blamed(bisect("run", "--good", "a.txt", "--bad", "b.txt", *CHECK)) == ["2.0", "2.0"]
    write(repo.path, {LIB: "this does not compile", "check.py": "import dep\nassert dep.VERSION == '1.0'"})
    result = bisect("run", "--good", "a.txt", "--bad", "b.txt", *CHECK)
    assert blamed(result) == ["2.0", "2.0"] and "went on without it" in str(result.json["notes"])
