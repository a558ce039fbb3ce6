"""A traceback that is cut down keeps the frame that failed, and whole lines."""

import subprocess
import sys

from kit import DATA
from matrix_bisect.failures.excerpts import excerpt, failure_in


def printed_by(code):
    done = subprocess.run([sys.executable, "-X", "faulthandler", "-c", code], capture_output=True, text=True)
    return done.stdout + done.stderr


def test_a_crash_keeps_its_frame_and_loses_those_of_the_runner():
    log = (DATA / "triage/logs/serial-segfault.log").read_text()
    for limit in (300, 8000):
        shown = failure_in(log, limit)
        assert "line 525 in string_at" in shown and "line 4 in test_segfault" in shown and "/pluggy/" not in shown
        assert all(line in log.split("\n") or line.endswith(" left out]") for line in shown.split("\n"))


def test_a_crash_in_the_first_of_many_threads_is_kept():
    output = printed_by(
        "import ctypes, threading, time\n"
        "def crash_here(): time.sleep(0.05); ctypes.string_at(0)\n"
        "for _ in range(40): threading.Thread(target=time.sleep, args=(9,)).start()\n"
        "threading.Thread(target=crash_here).start(); time.sleep(9)"
    )
    shown = excerpt(output, 1000)
    assert "in crash_here" in shown and "Segmentation fault" in shown and len(shown) < 1100 < len(output)


def test_a_long_message_does_not_push_out_the_frame():
    output = printed_by("print('noise\\n' * 99)\ndef fails(): raise ValueError('wrong shape' + '\\nx' * 999)\nfails()")
    shown = failure_in(output, 1000)
    assert shown.startswith("Traceback") and "in fails\n" in shown and "ValueError: wrong shape\n" in shown
    assert shown.endswith(" lines left out]")


def test_a_chain_is_shown_from_its_first_error():
    shown = failure_in(printed_by("print('noise')\ntry: {}['first']\nexcept KeyError: raise OSError('second')"))
    assert shown.startswith("Traceback") and "KeyError: 'first'" in shown and shown.endswith("OSError: second")


def test_a_very_long_line_is_cut_between_words():
    assert set(excerpt("overflowing " * 999).split()) == {"overflowing", "[…]"}


def test_a_librarys_own_backtrace_is_kept_from_its_top():
    frames = [f'  File "Python/ceval.c", line {number}, in evaluate' for number in range(99)]
    output = "\n".join(["noise"] * 99 + ["Segfault encountered", '  File "<unknown>", line 0, in Call', *frames])
    assert 'Segfault encountered\n  File "<unknown>", line 0, in Call\n' in failure_in(output, 1000)
