"""`bisect run --package`."""

import pytest

from kit import write

OK, BROKEN = "def work(): pass", "def work(): raise ValueError('the widget lost its shape')"
RUN = ("--deterministic", "--", "python", "repro.py")


@pytest.fixture(autouse=True)
def reproducer(bisect):
    write(bisect.cwd, {"repro.py": "import pkg\npkg.work()\n"})


def search(bisect, good, bad, *more, **options):
    return bisect("run", "--package", "pkg", *(["--good", good] if good else []), "--bad", bad, *more, *RUN, **options)


def test_releases_go_in_version_order_with_the_yanked_and_without_the_unfit(bisect, index):
    for version in ("1.2", "1.9", "1.10"):
        index.add("pkg", version, OK)
    index.add("pkg", "1.10.1", BROKEN, tag="cp27-cp27m-win32")
    index.add("pkg", "1.11rc1", BROKEN)
    index.add("pkg", "1.11", BROKEN, yanked=True)
    index.add("pkg", "1.12", BROKEN)
    (culprit,) = search(bisect, "1.2", "1.12").json["culprits"]
    assert (culprit["value"], culprit["previous"], culprit["yanked"]) == ("1.11", "1.10", True)
    assert search(bisect, "1.2", "1.12", "--pre").culprits() == [("version", "pkg", "1.11rc1")]
    missing = search(bisect, "1.3", "1.12")
    assert missing.status == 2 and "the nearest are 1.2, 1.9" in missing.err


def test_the_fix_and_whether_there_is_one(bisect, index):
    for version, code in {"1.0": OK, "1.1": BROKEN, "1.2": BROKEN}.items():
        index.add("pkg", version, code)
    for bad in ("1.1", "1.2"):
        assert search(bisect, "latest", bad).json["status"] == "good-end-fails"
    assert search(bisect, "1.0", "1.2").json["constraint"] == "pkg<1.1"
    for version in ("1.3", "1.4"):
        index.add("pkg", version, OK)
    fixed = search(bisect, "latest", "1.1")
    assert (fixed.json["direction"], fixed.culprits(), fixed.json["constraint"]) == (
        "fixed",
        [("version", "pkg", "1.3")],
        "pkg>=1.3",
    )
    checked = search(bisect, "1.0", "1.2", "--check-latest").json
    assert checked["constraint"] == "pkg!=1.1,!=1.2"
    assert checked["latest"] == "It is fixed in pkg 1.3. The newest release, pkg 1.4, passes too."


def test_others_are_held_still_and_lockstep_packages_are_listed(bisect, index):
    index.add("steady", "1.0")
    index.add("steady", "2.0", "raise ImportError('this one must never be installed')")
    for version, code in {"1.0": OK, "1.1": OK, "1.2": BROKEN, "1.3": BROKEN}.items():
        index.add("pkg-libs", version)
        cap = "<2" if version == "1.3" else ""
        index.add("pkg", version, f"import steady\n{code}", requires=[f"pkg-libs=={version}", f"steady{cap}"])
    index.add("pkg", "0.9", OK, requires=["steady<2"])
    (culprit,) = search(bisect, "0.9", "1.3").json["culprits"]
    assert (culprit["value"], culprit["moved_with"]) == ("1.2", ["pkg-libs"])


def test_what_moved_with_a_release_may_be_the_real_cause(bisect, index):
    for version, code in {"1.0": OK, "1.5": OK, "2.0": BROKEN, "2.1": BROKEN}.items():
        index.add("dep", version, code)
    index.add("pkg", "1.0", "from dep import work", requires=["dep<2"])
    index.add("pkg", "1.1", "from dep import work", requires=["dep"])
    result = search(bisect, "1.0", "1.1")
    assert result.culprits() == [("version", "pkg", "1.1"), ("pin", "dep", "2.1"), ("version", "dep", "2.0")]
    assert "The real cause is dep" in result.json["reason"]


def test_old_releases_are_rescued_with_the_dependencies_of_their_day(bisect, index):
    index.add("dep", "1.0", "old_name = new_name = 1", date="2020-01-01")
    index.add("dep", "2.0", "new_name = 1", date="2024-01-01")
    for minor in range(8):
        name = "old_name" if 2 <= minor <= 5 else "new_name"
        code = f"from dep import {name}\n{BROKEN if minor >= 4 else OK}"
        index.add("pkg", f"1.{minor}", code, requires=["dep"], date=f"2021-0{minor + 1}-01")
    for good, bad in (("1.0", "1.7"), ("1.2", "1.5")):  # inside the range, and at both ends
        result = search(bisect, good, bad)
        assert result.culprits() == [("version", "pkg", "1.4")]
        assert "lost its shape" in result.json["signature"]["text"]
        assert any("release date" in note for note in result.json["notes"])
    # Both ends fail today and pass with the dependencies of their day: no release of pkg is to blame.
    assert search(bisect, "1.2", "1.3").culprits()[-1] == ("version", "dep", "2.0")


def test_a_release_without_a_wheel_is_neither_built_nor_passed_over(bisect, index):
    index.add("pkg", "1.0", OK)
    (index.folder / "pkg-1.1.tar.gz").write_bytes(b"a stub that must not be fetched")
    index.add("pkg", "1.2", BROKEN)
    result = search(bisect, "1.0", "1.2").json
    assert (result["status"], result["candidates"]) == ("range", ["1.1", "1.2"])
    assert "/files/pkg-1.1.tar.gz" not in index.requests


def test_dates_choose_nightlies_across_gaps(bisect, make_index):
    nightlies = make_index(as_json=False)
    for day in (1, 2, 5, 6, 9):
        nightlies.add("pkg", f"2.14.0.dev202608{day:02}+xpu", BROKEN if day >= 5 else OK)
    nightlies.add("plain", "1.0")
    result = search(bisect, "date:2026-08-01", "date:2026-08-08", "--index-url", nightlies.url)
    assert result.culprits() == [("version", "pkg", "2.14.0.dev20260805+xpu")]
    undated = bisect("run", "--package", "plain", "--bad", "date:2026-08-08", "--index-url", nightlies.url, *RUN)
    assert undated.status == 2 and "no upload times" in undated.err


def test_without_a_good_end_it_steps_back(bisect, index):
    for minor in range(9):
        index.add("pkg", f"1.{minor}", BROKEN if minor >= 6 else OK)
    assert search(bisect, None, "1.8").culprits() == [("version", "pkg", "1.6")]


def test_nothing_inherited_shadows_the_package_under_test(bisect, index, tmp_path):
    for version, code in {"1.0": OK, "1.1": BROKEN}.items():
        index.add("pkg", version, code)
    write(tmp_path, {"elsewhere/pkg.py": OK, "work/pkg/__init__.py": OK})
    env = {"PYTHONPATH": str(tmp_path / "elsewhere"), "VIRTUAL_ENV": str(tmp_path / "elsewhere")}
    assert search(bisect, "1.0", "1.1", env=env).culprits() == [("version", "pkg", "1.1")]
    foreign = bisect("run", "--package", "pkg", "--good", "1.0", "--bad", "1.1", "--", "sh", "-c", "pytest").json
    assert foreign["status"] == "cannot-run" and "another environment" in foreign["reason"]


def test_an_index_at_fault_gives_no_verdict(bisect, index):
    """envs/test_index_faults.py has the other kinds of fault."""
    for version, code in {"1.0": OK, "1.1": OK, "1.2": BROKEN}.items():
        index.add("pkg", version, code)
    for broken in ("/simple/pkg/", "/files/pkg-1.1"):
        index.fault = lambda path, broken=broken: 500 if path.startswith(broken) else None
        result = search(bisect, "1.0", "1.2")
        assert (result.status, result.json["culprits"]) == (3, [])
        assert "500" in result.json["error"]
    index.fault = lambda path: None
    assert bisect("resume").culprits() == [("version", "pkg", "1.2")]


def test_a_passing_fault_is_retried_and_a_damaged_wheel_is_not_blamed(bisect, index):
    for version, code in {"1.0": OK, "1.1": OK, "1.2": BROKEN}.items():
        wheel = index.add("pkg", version, code)
    faults = iter([500])
    index.fault = lambda path: next(faults, None) if path.startswith("/files/pkg-1.1") else None
    assert search(bisect, "1.0", "1.2").culprits() == [("version", "pkg", "1.2")]
    wheel.with_name(wheel.name.replace("1.2", "1.1.5")).write_bytes(b"PK not a zip file")
    result = search(bisect, "1.0", "1.2")
    assert (result.status, result.json["candidates"]) == (3, ["1.1.5", "1.2"])
    assert "damaged" in result.json["error"]
