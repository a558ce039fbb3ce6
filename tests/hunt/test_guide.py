"""What a search is told besides its own results."""

from dataclasses import replace

from matrix_bisect.commands.sweep.earlier_nights import runs_on_good_nights
from matrix_bisect.hunt.candidates import MOST_EXAMINED, Changes
from matrix_bisect.hunt.clues import Clues, Suspects
from matrix_bisect.hunt.earlier import EarlierRun
from matrix_bisect.hunt.guide import Guide
from matrix_bisect.hunt.subsets import MixSearch
from matrix_bisect.model import probe
from matrix_bisect.model.footprint import Footprint
from matrix_bisect.model.results import CellResult
from matrix_bisect.search.prior import Hint
from matrix_bisect.store.history import History
from simulated import PASSED, PROBE, add, evidence_of, failed

FOOTPRINT = Footprint({"lib.py": ("work",)})


def guide_of(size, asked, earlier=()):
    """Return the evidence and the guide of a search whose clues point to node 5. `asked` gets what was examined."""

    def hints(clues, nodes):
        asked.append(len(nodes))
        return {Hint.EXECUTED: [5]}

    evidence = evidence_of(size)
    evidence.candidates = replace(evidence.candidates, hints=hints)
    return evidence, Guide(evidence, earlier, scan=False)


def test_the_candidates_are_examined_once_the_ends_have_run_and_again_once_a_long_range_is_short():
    asked, size = [], 3 * MOST_EXAMINED
    evidence, guide = guide_of(size, asked)
    assert guide.problem(range(1, size + 1)).prior is None
    add(evidence, (0, replace(PASSED, footprint=FOOTPRINT)), (size, failed()))
    for left in (size, size // 2, size // 4, size // 8):
        prior = guide.problem(range(1, left + 1)).prior
    assert asked == [size, size // 4]
    assert prior.argmax() == 5


def test_a_footprint_is_recorded_only_where_it_is_of_use():
    assert guide_of(20, [])[1].wants_footprints
    assert not guide_of(4, [])[1].wants_footprints
    assert not guide_of(20, [], [EarlierRun(True, True, footprint=FOOTPRINT)])[1].wants_footprints


def test_a_suspect_is_the_first_change_to_be_made():
    changes = Changes("pin", list("abc"), lambda mix: PROBE, hints=lambda clues: {Hint.NAMED: clues.suspects.names})
    search = MixSearch(changes, start_hunt=None, clues=Clues(Suspects(["c"])))
    assert ["".join(group) for group in search.lockstep.groups] == list("cab")


def test_the_nights_before_a_finding_are_runs_on_its_good_side(tmp_path):
    with History(tmp_path) as history:
        for day, outcome in enumerate(["pass", "fail", "skipped", "pass", "fail", "fail"], 1):
            cell = CellResult(id="cell", status="fail", tests=(probe.TestResult("t.py::test", outcome),))
            history.add_cell("matrix", f"run{day}", f"2026-01-0{day}", cell)
        runs = runs_on_good_nights(history, "matrix", "cell", "t.py::test")
        assert runs == [EarlierRun(on_bad_side=False, failed=failed) for failed in (False, True, False)]
        assert runs_on_good_nights(history, "matrix", "cell", None) == []
