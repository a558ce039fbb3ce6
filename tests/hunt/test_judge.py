"""What a judge learns from repeated runs of the bad end, and which output it reads."""

import re

import pytest

from matrix_bisect.failures.metrics import Metrics
from matrix_bisect.hunt.judges.failure import FailureJudge
from matrix_bisect.hunt.judges.number import MetricJudge
from matrix_bisect.model.probe import Outcome
from simulated import failed


def judgements(at_bad_end, elsewhere, judge=None):
    judge = judge or FailureJudge()
    judge.learn([Outcome("pass", ran=True)], [failed(message) for message in at_bad_end])
    return [judge.judge(failed(message))[0] for message in elsewhere]


@pytest.mark.parametrize(
    ("form", "seen", "later", "unrelated"),
    [
        ("error: worker {} lost", ["Xk3j9aB2", "qQzLmNop"], "abcdefgh", "error: worker pool exhausted"),
        ("error: no table '{}'", ["otter", "heron", "lynx"], "brave-newt", "error: no column 'lynx'"),
        ("error: cannot open runs/{}/model.bin", ["a1", "b2"], "c3", "error: cannot open etc/hosts"),
        ("upload failed with error {}", [17, 523, 88], 9, "download failed with error 9"),
    ],
)
def test_what_varies_between_runs_of_the_bad_end_is_not_compared(form, seen, later, unrelated):
    messages = [form.format(value) for value in seen]
    assert judgements(messages, [form.format(later), unrelated]) == ["bad", "untestable"]
    assert judgements(messages[:1], [form.format(later)]) == ["untestable"]


@pytest.mark.parametrize("position", range(3))
@pytest.mark.parametrize(
    ("real", "glitch"),
    [
        ("error: kernel launch failed", "error: connection was reset"),
        ("CUDA error 700", "CUDA error 2"),
        ("error: cannot load 'kernels'", "error: cannot load 'config'"),
    ],
)
def test_one_glitch_at_the_bad_end_is_neither_hunted_nor_taken_for_variation(real, glitch, position):
    runs = [real, real]
    runs.insert(position, glitch)
    assert judgements(runs, [real, glitch]) == ["bad", "untestable"]


def test_a_failure_that_was_chosen_earlier_is_known_again_by_what_varies():
    chosen, *now = (f"error: worker {name} lost" for name in ("a1x", "b2y", "c3z", "d4w"))
    judge = FailureJudge(targets=[failed(chosen).signature], settled=True)
    assert judgements(now[:2], now[2:], judge) == ["bad"]
    assert judge.targets[0].text == chosen


def test_match_and_metric_do_not_read_what_the_build_printed(tmp_path):
    build, log = "warning: -Wstringop-overflow\ntook 90 ms\n", tmp_path / "log"
    log.write_text(build + "error: config missing\nran 4 steps\n")
    outcome = Outcome("fail", ran=True, log=str(log), output_start=len(build), signature=failed("error").signature)
    assert [FailureJudge(match=re.compile(word)).judge(outcome)[0] for word in ("overflow", "config")] == [
        "untestable",
        "bad",
    ]
    judges = [MetricJudge(Metrics.parse([rf"(\d+) {unit}"])) for unit in ("ms", "steps")]
    assert [judge.value(outcome) for judge in judges] == [None, 4]
