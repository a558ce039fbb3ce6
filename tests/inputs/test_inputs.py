"""Logs, JUnit files and lists, as people really save them."""

import gzip
import io
import re
import shutil
import subprocess
import sys
import zipfile

import pytest
import tomli
from hypothesis import given
from hypothesis import strategies as st

from kit import DATA
from matrix_bisect.inputs.failures import read_stream
from matrix_bisect.inputs.failures.mentions import Mentions
from matrix_bisect.inputs.failures.names import Suite
from matrix_bisect.support.errors import UsageError

TRIAGE = DATA / "triage"
LISTS = tomli.loads((TRIAGE / "lists/expected.toml").read_text())
LATER = {f"test_later[{n}]" for n in range(4)}
CRASHES = {"test_segfault", "test_abort", "test_exit_70", "test_exit_0", "test_teardown_crash"}
PLAIN = {
    *(f"test_ids[{p}]" for p in ("True-1-705-acc_dtype0-dtype0", "a - b", "x::y", "(1, 2)", "org/model.py", "q]z")),
    *("test_ids[\\xe9]", "test_ids[it's]", "test_add_xpu_float64", "test_subtests", "test_setup_error"),
    *("test_fail_and_teardown_error", "test_xpass_strict", "test_level1", "test_prints_fake_summary"),
}
UNIMPORTABLE = {"tests/test_collect_error.py"}
TIMEOUTS = {"test_hang_c_gil_released", "test_hang_grandchild", "test_slow_but_passes"}
INTERRUPTED = PLAIN | CRASHES | UNIMPORTABLE | {"test_later[0]", "test_later[1]"}
LOGS = {
    "collection-error.*": UNIMPORTABLE,
    "gpu-poisoned.*": {"test_wrong_value", "test_gather_out_of_range", *(f"test_conv_after[{n}]" for n in (8, 16, 32))},
    "gpu-stall.log": {"test_reduce[complex128]"},
    "group-suffix.*": {"test_exclusive"},
    "interrupted.log": INTERRUPTED | {"test_hang_c_gil_held", "test_hang_c_gil_released"},
    "interrupted.xml": INTERRUPTED,
    "killed-dots.log": {"test_abort", "test_segfault"},
    "killed-verbose.log": PLAIN
    | LATER
    | CRASHES - {"test_teardown_crash"}
    | {"test_victim", "test_hang_c_gil_released"},
    "killed-while-hung.log": {"test_hang_c_gil_released", "test_hang_grandchild"},
    "reruns.*": {"test_segfault", "test_later[0]"},
    "restart-hook.*": {"test_later[0]"},
    "restart-limit.*": {"test_segfault"},
    "serial-plain.*": PLAIN | LATER | {"test_victim"},
    "serial-segfault.log": {"test_segfault"},
    "subdir-colour.*": CRASHES | LATER,
    "timeout-as-crash.*": {"test_hang_c_gil_released"},
    "xdist-dots.*": PLAIN | LATER | CRASHES | TIMEOUTS | UNIMPORTABLE | {"test_victim"},
    "xdist-verbose.*": PLAIN | LATER | CRASHES | TIMEOUTS | UNIMPORTABLE,
}
SAVED = {
    "clean": lambda text: text.encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "title": lambda text: f"Failures of last night\n\n\n{text}\n\n".encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
}
STAMPS = ("2026-08-01T03:04:05.1234567Z ", "2026-08-01T03:04:05.123456Z 01O ", "test\tRun\t2026-08-01T03:04:05.1Z ")


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    """The real ids of both suites, as pytest collects them."""
    root = shutil.copytree(TRIAGE / "suite", tmp_path_factory.mktemp("triage") / "suite")
    shutil.copytree(TRIAGE / "gpu-suite", root, dirs_exist_ok=True)
    (root / "torch.py").touch()
    command = [sys.executable, "-m", "pytest", "--collect-only", "-q", "."]
    listed = subprocess.run(command, cwd=root, capture_output=True, text=True).stdout.partition("\n\n")[0]
    return Suite([*listed.splitlines(), *UNIMPORTABLE])


def read(data):
    read_stream(io.BytesIO(data), mentions := Mentions(), "the input")
    return mentions


def ids(suite, data):
    matches = [(name, suite.find(name.text, weak=name.weak)) for name in read(data).names]
    assert [match for name, match in matches if match.problem and not name.weak] == []
    return {id for _, match in matches if not match.problem for id in match.ids}


def short(found):
    return {re.sub(r"^[^\[]*::", "", id) for id in found}


@pytest.mark.parametrize("saved", SAVED)
def test_every_list_gives_its_ids(suite, saved):
    for name, expected in LISTS.items():
        assert ids(suite, SAVED[saved]((TRIAGE / "lists" / name).read_text())) == set(expected), name


@pytest.mark.parametrize("saved", SAVED)
def test_every_log_gives_its_failures(suite, saved):
    files = {file: expected for pattern, expected in LOGS.items() for file in (TRIAGE / "logs").glob(pattern)}
    assert files.keys() == set((TRIAGE / "logs").iterdir())
    for file, expected in files.items():
        assert short(ids(suite, SAVED[saved](file.read_text()))) == expected, file.name


@pytest.mark.parametrize("stamp", STAMPS)
def test_time_stamps_change_nothing(suite, stamp):
    for file in (TRIAGE / "logs").glob("*.log"):
        stamped = "".join(stamp + line for line in file.read_text().splitlines(keepends=True))
        assert ids(suite, stamped.encode()) == ids(suite, file.read_bytes()), file.name


def test_what_a_log_leaves_unsaid_is_counted():
    def counts(name):
        mentions = read((TRIAGE / "logs" / name).read_bytes())
        return mentions.unnamed, mentions.never_ran

    assert counts("interrupted.xml") == (2, 0)
    assert counts("restart-limit.log") == (0, 10)
    assert counts("killed-dots.log")[0] >= 16
    assert counts("xdist-verbose.log") == counts("serial-plain.log") == (0, 0)


def test_what_only_looks_like_a_failure_is_none():
    suite = Suite(["test_gemm.py::test_a", "test_gemm.py::test_b"])
    assert suite.find("test_gemm.py::test_gemm").problem == "no such test"
    log = """\
=== test session starts ===
test_gemm.py::test_a 
        SETUP    F thing
        test_gemm.py::test_a (fixtures used: thing)PASSED
=== short test summary info ===
SKIPPED [1] test_gemm.py:9: it repeats test_gemm.py::test_b
"""  # noqa: W291
    assert ids(suite, log.encode()) == set()


def test_an_archive_of_logs_and_files_that_were_cut_short(suite):
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as zipped:
        zipped.write(TRIAGE / "logs/reruns.log", "job/3_Run tests.txt")
    assert short(ids(suite, archive.getvalue())) == LOGS["reruns.*"]
    whole = (TRIAGE / "logs/xdist-verbose.xml").read_bytes()
    for cut in (whole[: len(whole) // 2], gzip.compress(whole)[:-600]):
        assert set() < ids(suite, cut) < ids(suite, whole)
        assert "cut short" in read(cut).notes[0]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"<testsuite>" + b"<a>" * 200, "nested more than 100 deep"),
        (b'<?xml version="1.0"?><!DOCTYPE t [<!ENTITY a "aaaa">]><testsuite>&a;</testsuite>', "entities"),
        (b"<?xml version='1.0'?><<<", "not valid XML"),
        (bytes(range(128, 256)) * 8, "not a text file"),
    ],
)
def test_what_cannot_be_read_is_refused_with_the_cause(data, message):
    with pytest.raises(UsageError, match=message):
        read(data)


LINES = [line for file in sorted(TRIAGE.glob("l*/*")) for line in file.read_text().splitlines()[::7]]


@given(st.lists(st.tuples(st.sampled_from(LINES), st.integers(0, 200), st.text(max_size=8)), max_size=25))
def test_any_jumble_of_lines_is_read_or_refused(suite, pieces):
    try:
        mentions = read("\n".join(line[:cut] + noise for line, cut, noise in pieces).encode())
    except UsageError as error:
        assert "the input" in str(error)
    else:
        assert all(set(suite.find(name.text).ids) <= set(suite.ids) for name in mentions.names)


@given(st.text(st.sampled_from("ab1 -:,/[]()'._@"), min_size=1, max_size=12), st.sampled_from(["", " - assert a[0]"]))
def test_any_parameter_finds_its_own_test(parameter, tail):
    id = f"tests/test_a.py::TestA::test_b[{parameter}]"
    suite = Suite([id, "tests/test_a.py::TestA::test_b[other]"])
    assert ids(suite, f"=== short test summary info ===\nFAILED ci/{id}{tail}\n".encode()) == {id}
