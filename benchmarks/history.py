"""A year of nights in the history: its size, and the time to compare one more night with it."""

import os
import random
import sys
from datetime import date, timedelta

from harness import heading, row, timed, workplace
from kit import Bisect, write
from matrix_bisect.model.probe import Outcome, Point, Probe, Signature, TestResult
from matrix_bisect.model.recipe import Recipe
from matrix_bisect.model.results import CellResult, SweepResult
from matrix_bisect.store.history import History, StoredProbe

NIGHTS, CELLS, TESTS = int(sys.argv[1]) if sys.argv[1:] else 365, 24, 5000
IDS = [f"tests/test_{n // 100}.py::TestOps::test_op_{n}[float32-{n % 7}]" for n in range(TESTS)]
rng = random.Random(0)


def cell(number, night):
    """Times vary, 8 workers steal work from each other, and on the last night 20 tests fail."""
    blocks = [IDS[at : at + 25] for at in range(0, TESTS, 25)]
    workers = sorted((rng.randrange(8), at) for at in range(len(blocks)))
    failing = IDS[::250] if night == NIGHTS else []
    tests = tuple(
        TestResult(id, "fail", 1, f"gw{worker}", Signature("fail", "OSError: no kernel", id, "OSError", "no kernel"))
        if id in failing
        else TestResult(id, "pass", round(rng.expovariate(2), 3), f"gw{worker}")
        for worker, at in workers
        for id in blocks[at]
    )
    point = Point(f"{number}", "3.12.1", {f"package-{n}": f"1.{night // (n + 1)}" for n in range(60)})
    return CellResult(
        id=f"lane={number}", status="fail" if failing else "pass", values={"lane": str(number)}, tests=tests,
        point=point, installed=point.installed,
    )  # fmt: skip


with workplace() as folder:
    bisect = Bisect(folder)
    lanes = [str(number) for number in range(CELLS)]
    write(bisect.cwd, {"m.toml": f'name = "m"\naxes.lane = {{ env = "LANE", values = {lanes} }}'})
    with History(bisect.home) as history:
        for night in range(NIGHTS + 1):  # each stored three times over, as a sweep does it
            run, time = f"night-{night}", f"{date(2025, 1, 1) + timedelta(night)}T03:00:00Z"
            cells = tuple(cell(number, night) for number in range(CELLS))
            history.start_run(run, "sweep", time, {})
            for one in cells:
                outcome = Outcome(one.status, point=one.point, tests=one.tests)
                history.add_probe(run, StoredProbe("1:cells", one.id, Probe(Recipe(), (), "/", 1), outcome), None)
                history.add_cell("m", run, time, one)
            history.save_result(run, SweepResult(cells=cells), "", finished=True)
    size = sum(map(os.path.getsize, bisect.home.glob("history.*")))
    result, seconds = timed(lambda: bisect.text("sweep", "m.toml", "--no-run"))
    assert "Sweep: 1 new" in result.out
    heading("Work", "Peer", "Ours", "Ratio", "Goal")
    row(f"{NIGHTS} nights of 24 cells and 5,000 tests: the database", "", f"{size / 1e6:.0f} MB", "", "1 GB")
    row("Comparing a night with them, and writing its reports", "", f"{seconds:.1f} s", "", "5 s")
