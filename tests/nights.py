"""Nights of a sweep whose results are built by the test, so that nothing runs."""

from dataclasses import replace

from kit import write
from matrix_bisect.commands.sweep.comparison import compare
from matrix_bisect.commands.sweep.lanes import Lane
from matrix_bisect.commands.sweep.tracker import Tracker
from matrix_bisect.config.matrix_file import load_matrix
from matrix_bisect.inputs.failures.trackers import Issue
from matrix_bisect.model import probe
from matrix_bisect.model.results import CellResult, Sighting
from matrix_bisect.model.signature import Signature
from matrix_bisect.model.test_id import TestId

MATRIX = """
    axes.arch = { env = "ARCH", values = ["old", "mid", "new"] }
    known = [{ test = "test_b", reason = "reported upstream" }]
"""
SOURCE = "def test_a(): ...\ndef test_b(): ...\ndef test_c(): ...\n"
SHAPE = "the widget lost its shape"
COLOUR = "no colour was given for this gadget"
A, B, C = (f"test_it.py::test_{letter}" for letter in "abc")


def result(test, how):
    """Return the result of a test. `how` is "pass", "skipped", or the message that it fails with."""
    if how in ("pass", "skipped"):
        return probe.TestResult(TestId(test), how, worker="main", detail="no driver" if how == "skipped" else "")
    signature = Signature("fail", f"ValueError: {how}", TestId(test), "ValueError", how, place="lib.py:work")
    return probe.TestResult(TestId(test), "fail", worker="main", signature=signature)


def cell(tests, arch="old", lib="1", **more):
    results = tuple(result(test, how) for test, how in tests.items())
    failures = [test.signature for test in results if test.signature]
    made = CellResult(
        id=f"arch={arch}",
        status="fail" if failures else "pass",
        values={"arch": arch},
        point=probe.Point(key=f"{arch} {lib}", installed={"lib": lib}),
        signature=failures[0] if failures else None,
        tests=results,
    )
    return replace(made, **more)


def issue(number, title, body, *, is_open=True):
    return Issue(f"#{number}", title, body, url="", open=is_open)


class Nights:
    """A real history, to which each call adds a night."""

    def __init__(self, folder, history):
        self.folder = write(folder, {"m.toml": MATRIX, "test_it.py": SOURCE})
        self.matrix = load_matrix(folder / "m.toml")
        self.history = history
        self.open = []
        self.count = 0

    def __call__(self, *cells, issues=()):
        """Return the state and the tests of each finding."""
        self.count += 1
        tonight = Sighting(cell="", run=f"run{self.count}", time=f"2026-01-{self.count:02}")
        lanes = {}
        for one in cells:
            earlier = [night for night in self.history.nights("m", one.id) if night.status not in probe.SAYS_NOTHING]
            lanes[one.id] = Lane(self.history, one, earlier, str(self.folder))
            self.history.add_cell("m", tonight.run, tonight.time, one)
        self.comparison = compare(self.matrix, lanes, tonight, Tracker(issues, [A, B, C]), self.open)
        self.open = [*self.comparison.fresh, *self.comparison.still_open]
        self.findings = [tracked.finding for tracked in self.open] + self.comparison.reported
        return [(finding.state, *finding.tests) for finding in self.findings]
