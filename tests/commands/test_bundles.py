"""How bundles become nights. The results in them are built here, so nothing runs."""

import itertools
import json
import zipfile

import pytest

from matrix_bisect.commands.matrix.bundles import merge
from matrix_bisect.commands.matrix.bundles.files import FORMAT, Bundle, write_bundle
from matrix_bisect.model import probe
from matrix_bisect.model.results import CellResult
from matrix_bisect.model.test_id import TestId
from matrix_bisect.store.history import History


@pytest.fixture
def history(tmp_path):
    with History(tmp_path / "home") as history:
        yield history


@pytest.fixture
def shard(tmp_path):
    """A function that writes one of the two shards of a cell with two tests, and returns its file."""
    numbers = itertools.count(1)

    def write(number, test=None, *, outcome="pass", pipeline="", must_run=(), **more):
        result = probe.TestResult(TestId(f"test_a.py::test_{test or number}"), outcome)
        cell = CellResult(id="default", status="pass", tests=(result,), collected=2, **more)
        id = f"job{next(numbers)}"
        bundle = Bundle(FORMAT, id, "m.toml", id, "m", pipeline, (number, 2), must_run, (cell,))
        write_bundle(bundle, tmp_path / f"{id}.bundle")
        return tmp_path / f"{id}.bundle"

    return write


def test_to_merge_again_changes_nothing(history, shard):
    files = [shard(1), shard(2)]
    first = merge(history, files)
    assert [(cell.status, len(cell.tests)) for cell in first.cells] == [("pass", 2)]
    again = merge(history, files)
    assert (again.id, again.cells) == (first.id, first.cells)
    assert [night.run for night in history.nights("m")] == [first.id]


def test_a_bundle_that_is_cut_off_leaves_its_cell_incomplete(history, shard):
    whole, cut = shard(1), shard(2)
    cut.write_bytes(cut.read_bytes()[:200])
    result = merge(history, [whole, cut])
    (cell,) = result.cells
    assert (cell.status, cell.reason, cell.complete) == ("infra", "shard 2/2 is missing", False)
    assert "cut off" in result.error


def test_a_late_shard_joins_the_night_of_its_own_pipeline(history, shard):
    early = merge(history, [shard(1, pipeline="7")])
    merge(history, [shard(1, pipeline="8")])
    late = merge(history, [shard(2, pipeline="7")])
    assert (late.id, late.cells[0].status) == (early.id, "pass")


def test_last_nights_shard_never_makes_up_for_a_missing_one(history, shard):
    merge(history, [shard(1), shard(2)])
    assert merge(history, [shard(1)]).cells[0].reason == "shard 2/2 is missing"


@pytest.mark.parametrize(
    ("second", "status", "reason"),
    [
        ({"commit": "another"}, "infra", "different versions or commits"),
        ({"test": 1}, "infra", "1 test ran in no shard"),
        ({"outcome": "skipped"}, "fail", "must-run: test_a.py::test_2 did not run"),
    ],
)
def test_shards_that_each_pass_may_not_add_up_to_a_pass(history, shard, second, status, reason):
    (cell,) = merge(history, [shard(1, must_run=("test_a.py",)), shard(2, **second)]).cells
    assert cell.status == status
    assert reason in cell.reason


def test_a_bundle_cannot_write_outside_its_folder(history, shard, tmp_path):
    with zipfile.ZipFile(shard(1)) as good, zipfile.ZipFile(tmp_path / "odd.bundle", "w") as odd:
        data = json.loads(good.read("bundle.json"))
        data["id"] = "../../../escaped"
        data["cells"][0]["log"] = "../../../escaped.log"
        odd.writestr("bundle.json", json.dumps(data))
        odd.writestr("../../../escaped.log", "text")
    (cell,) = merge(history, [tmp_path / "odd.bundle"]).cells
    assert cell.log.startswith(str(history.home / "logs"))
    assert not list(tmp_path.parent.glob("**/escaped*"))
