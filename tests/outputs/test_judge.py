"""Searches under --compare: first in simulated histories whose truth is known, and then for real."""

import itertools
import json
import random
from dataclasses import replace

import pytest

from kit import write
from matrix_bisect.config.options import Options
from matrix_bisect.hunt.evidence import Evidence
from matrix_bisect.hunt.judges.output import OutputJudge
from matrix_bisect.hunt.settings import SearchSettings
from matrix_bisect.model.probe import Point
from simulated import PASSED, evidence_of, failed, solve

SIZE, EARLY, LATE = 16, 4, 11


@pytest.fixture
def search(tmp_path):
    """A function that searches a history. `output` gives a candidate's text, None for no file, or an outcome."""
    runs = itertools.count()

    def run(output, **options):
        judge = OutputJudge.from_options(Options(compare=["out"], **options))
        evidence = Evidence(evidence_of(SIZE).candidates, SearchSettings(judge, judge.deterministic))

        def world(request):
            text, log = output(request.node), tmp_path / f"{next(runs)}.log"
            point = Point(installed={"lib": f"1.{request.node}"})
            if not isinstance(text, str):
                return replace(text or PASSED, log=str(log), point=point)
            write(log.with_suffix(".files"), {"copy": text})
            return replace(PASSED, log=str(log), outputs={"out": "copy"}, point=point)

        answer = solve(evidence, world)
        if answer.status != "found":
            return answer.status, judge.why_bad_end_passes()
        review = judge.review(evidence.outcome_at(answer.previous), evidence.outcome_at(answer.nodes[0]))
        return ("doubt", review.doubt) if review.doubt else (answer.nodes[0], review.remark)

    return run


def after(change, node, old, new):
    return new if node >= change else old


HARMLESS = {
    "its own version": lambda node: f"lib 1.{node}",
    "another version": lambda node: after(EARLY, node, "built with 2.0.1", "built with 2.1.0"),
    "a version that is a number": lambda node: after(EARLY, node, "lib 0.1", "lib 0.2"),
    "a last digit": lambda node: after(EARLY, node, "mean 0.1234", "mean 0.1235"),
    "rounding near zero": lambda node: after(EARLY, node, "error 1e-17", "error 4e-17"),
    "a new line": lambda node: after(EARLY, node, "start", "start\nusing the new backend"),
    "a duration": lambda node: after(EARLY, node, "done in 0.1 s", "done in 0.9 s"),
    "a counter": lambda node: f"snapshot {node * 7}",
}


@pytest.mark.parametrize("harmless", HARMLESS)
@pytest.mark.parametrize("result", [("loss 0.50", "loss 0.51"), ("answer yes", "answer no"), ("x 1.5", "x nan")])
def test_a_harmless_change_is_not_blamed(search, harmless, result):
    assert search(lambda node: f"{HARMLESS[harmless](node)}\n{after(LATE, node, *result)}\n")[0] == LATE


def test_a_small_change_in_the_same_number_is_not_blamed_unless_a_tolerance_says_so(search):
    def output(node):
        return after(LATE, node, after(EARLY, node, "0.5000", "0.5001"), "0.7000")

    assert search(output) == (LATE, "")
    assert search(output, rtol=1e-6)[0] == EARLY
    assert search(output, atol=0.5) == ("not-reproduced", "Its output is the good end's, within the tolerance.")


def test_a_second_change_is_mentioned_and_match_chooses_it(search):
    def output(node):
        return f"recall {after(EARLY, node, 0.8, 0.7)}\nloss {after(LATE, node, 1.5, 9.5)}"

    culprit, remark = search(output)
    assert culprit == LATE
    assert "recall 0.8 → recall 0.7" in remark
    assert search(output, match="recall")[0] == EARLY


def test_a_version_alone_is_no_failure(search):
    status, why = search(lambda node: f"lib 1.{node}\n42")
    assert status == "not-reproduced"
    assert "only names its own point" in why


def test_a_creep_has_no_culprit(search):
    assert search(lambda node: f"x {2 + node / 100}")[0] == "doubt"


@pytest.mark.parametrize("period", [1, 2, 3, 5, 8])
def test_a_clock_is_never_blamed_however_slowly_it_ticks(search, period):
    ticks = itertools.count()
    assert search(lambda node: f"at {next(ticks) // period}\nsame", deterministic=True)[0] == "not-reproduced"


@pytest.mark.parametrize("seed", range(6))
def test_noise_is_learnt(search, seed):
    rng = random.Random(seed)

    def output(node, step):
        lines = [f"job {''.join(rng.sample('abcdefgh', 5))} x {rng.gauss(1 + step * (node >= LATE), 1e-4):.6f}"]
        return "\n".join([*lines, f"rare {'a' if rng.random() < 0.8 else 'b'}", f"load {rng.random():.3f}"])

    assert search(lambda node: output(node, 0.01))[0] == LATE
    assert search(lambda node: output(node, 0))[0] in ("not-reproduced", "no-culprit")


def test_lines_in_no_fixed_order(search):
    rng = random.Random(0)
    lines = ["alpha 1", "beta 2", "gamma 3"]
    assert search(lambda node: "\n".join(rng.sample([*lines, f"delta {after(LATE, node, 4, 5)}"], 4)))[0] == LATE


def test_a_race_that_only_some_runs_show(search):
    rng = random.Random(0)
    assert search(lambda node: "sum 7.5" if node < LATE or rng.random() < 0.5 else "sum 3.5")[0] == LATE


@pytest.mark.parametrize("broken", [None, failed(), "something else entirely"])
def test_a_missing_file_or_a_crash_is_untestable(search, broken):
    def output(node, first, last):
        return broken if first <= node <= last else after(LATE, node, "x 1.5", "x 2.5")

    assert search(lambda node: output(node, 6, 9))[0] == LATE
    assert search(lambda node: output(node, LATE - 1, LATE))[0] == "range"


def test_what_the_bad_end_does_is_hunted_even_if_that_is_a_crash(search):
    assert search(lambda node: after(LATE, node, "fine", failed()))[0] == LATE


def test_a_search_of_releases_with_kept_files_in_every_report(bisect, index):
    for minor in range(4):
        index.add("lib", f"1.{minor}", f"SCALE = {after(2, minor, 2.5, 3.5)}")
    script = """
        import json, lib, os, sys, time
        print("only on stderr", lib.SCALE, file=sys.stderr)
        print("lib", lib.VERSION, time.time())
        json.dump({"y": [0, lib.SCALE]}, open("out.json", "x"))
        folder = f"{os.environ['TRITON_CACHE_DIR']}/HASH{lib.VERSION}"
        os.makedirs(folder, exist_ok=True)
        open(f"{folder}/k.ptx", "w").write(f"mul <{lib.SCALE}>\\n")
    """
    write(bisect.cwd, {"run.py": script, "stale.ptx": "left by the user"})
    ends = ("--package", "lib", "--good", "1.0", "--bad", "1.3", "--deterministic", "-j", "2")
    judging = ("--compare", "-", "--compare", "out.json", "--keep", "*.ptx")
    result = bisect("run", *ends, *judging, "--markdown", "r.md", "--html", "r.html", "--", "python", "run.py")
    assert result.culprits() == [("version", "lib", "1.2")]
    assert [(one["where"], one["good"], one["bad"]) for one in result.json["differences"]] == [
        ("out.json $.y[1]", "2.5", "3.5")
    ]
    (kept,) = result.json["kept"]
    assert "-mul <2.5>\n+mul <3.5>" in kept["diff"]
    assert "+mul <3.5>" in (bisect.cwd / "r.md").read_text()
    assert "+mul &lt;3.5&gt;" in (bisect.cwd / "r.html").read_text()
    assert "+mul <3.5>" in bisect.text("show", result.json["id"]).out


def test_a_line_with_two_changes_is_shown_once(bisect):
    script = "if [ {value} = 0 ]; then echo loss 1 ok; else echo loss 2 high; fi"
    ends = ("--good", "value:0", "--bad", "value:1", "--deterministic")
    (row,) = bisect("run", *ends, "--compare", "-", "--", "sh", "-c", script).json["differences"]
    assert (row["good"], row["bad"], row["amount"]) == ("loss 1 ok", "loss 2 high", "by 1, relative 0.5")


def test_a_stale_file_is_no_output(bisect):
    write(bisect.cwd, {"out.json": json.dumps([1])})
    result = bisect("run", "--good", "value:0", "--bad", "value:3", "--compare", "out.json", "--", "true")
    assert result.json["culprits"] == []
    assert "the good end did not write out.json" in result.json["reason"]
    assert (bisect.cwd / "out.json").exists()
