"""The history: its format, its migrations, and what comes back out of it."""

import shutil
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kit import DATA, write
from matrix_bisect.model.probe import Signature
from matrix_bisect.model.probe import TestResult as Result
from matrix_bisect.model.results import CellResult
from matrix_bisect.store.packing import pack, unpack
from matrix_bisect.store.schema import MIGRATIONS, migrate
from matrix_bisect.support.serial import from_data, to_data

FORMAT_1 = DATA / "format-1"


@pytest.fixture
def stored(bisect):
    """Two nights of a sweep, a search and a triage, as format 1 keeps them."""
    bisect.home.mkdir()
    (bisect.home / "history.sqlite").write_bytes((FORMAT_1 / "history.sqlite").read_bytes())
    return bisect.home / "history.sqlite"


@pytest.mark.usefixtures("stored")
def test_a_history_of_format_1_opens_whole(bisect):
    runs = {row["command"]: row["id"] for row in reversed(bisect("history").json["rows"])}
    assert bisect("show", runs["run"]).culprits() == [("version", "lib", "1.1")]
    assert bisect("show", runs["triage"]).by_id("tests", "verdict") == {"test_it.py::test_n[7]": "fail"}
    night = bisect("show", runs["sweep"]).json
    assert [(f["state"], f["tests"]) for f in night["findings"]] == [("new", ["test_it.py::test_n[7]"])]
    assert [test["outcome"] for test in night["cells"][0]["tests"]] == ["pass"] * 7 + ["fail"] + ["pass"] * 17
    asked = bisect("history", "--cell", "lib=latest", "--test", "test_it.py::test_n[7]").json
    assert "changed since: lib 1.0 → 1.1" in asked["notes"][0]
    assert bisect.text("report").status == 0


@pytest.mark.usefixtures("stored")
def test_a_finding_of_format_1_goes_on_with_a_bundle_a_lock_and_a_matrix_of_that_format(bisect):
    shutil.copytree(FORMAT_1, bisect.cwd, dirs_exist_ok=True)
    assert bisect("lock", "m.toml", "--check").json["rows"][0]["status"] == "fresh"
    assert bisect("merge", "night.bundle").by_id() == {"lib=latest": "fail"}
    (finding,) = bisect("sweep", "m.toml", "--no-run").json["findings"]
    assert (finding["state"], finding["culprits"][-1]["value"]) == ("ongoing", "1.1")


def test_a_newer_format_or_a_damaged_file_is_refused_and_left_as_it_is(bisect, stored):
    with closing(sqlite3.connect(stored)) as db:
        db.execute(f"PRAGMA user_version = {len(MIGRATIONS) + 1}")
    before = stored.read_bytes()
    refused = bisect.text("history")
    assert (refused.status, stored.read_bytes()) == (2, before) and "newer matrix-bisect" in refused.err
    write(stored.parent, {stored.name: "not a database " * 100})
    damaged = bisect.text("history")
    assert damaged.status == 3 and "move it aside" in damaged.err


def test_a_migration_is_applied_whole_or_not_at_all(stored):
    added = "ALTER TABLE runs ADD COLUMN owner TEXT"
    with closing(sqlite3.connect(stored, isolation_level=None)) as db:
        with pytest.raises(sqlite3.OperationalError):
            migrate(db, stored, [*MIGRATIONS, [added, "not a statement"]])
        for _ in range(2):
            migrate(db, stored, [*MIGRATIONS, [added]])
        assert db.execute("PRAGMA user_version").fetchone() == (len(MIGRATIONS) + 1,)
        assert db.execute("SELECT count(*) FROM runs WHERE owner IS NULL").fetchone() == (4,)


RESULTS = st.builds(
    Result,
    id=st.text("ab/:[é", max_size=4),
    outcome=st.sampled_from(["pass", "fail"]),
    seconds=st.integers(0, 5000).map(lambda milliseconds: milliseconds / 1000),
    signature=st.none() | st.just(Signature("fail", "OSError")),
    detail=st.text("ab", max_size=2),
    expected_failure=st.booleans(),
)


@given(st.lists(RESULTS, min_size=15, max_size=25))
def test_a_long_list_of_results_comes_back_as_it_went_in(tests):
    cell = CellResult(id="a=1", status="fail", tests=tuple(tests))
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as db:
        migrate(db, "memory")
        back = from_data(unpack(db, pack(db, cell)), CellResult)
        assert to_data(back) == to_data(cell)
