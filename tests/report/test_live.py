"""What is shown of a long build while it runs."""

import time

from matrix_bisect.model.events import Activity, Event
from matrix_bisect.report.live import LiveDisplay


def begin(display, kind, log):
    display(Event("activity", kind, "abc", job=1, activity=Activity(kind), log=str(log)))
    return time.monotonic()


def test_a_log_hears_of_a_long_build_ever_more_rarely(tmp_path, capsys):
    log = tmp_path / "0001.log"
    log.write_text("[1/9] a.o\r\x1b[32m[2/9] [bold]b.o\x1b[0m\n\n")
    display = LiveDisplay()
    began = begin(display, "building", log)
    for second in range(0, 1200, 5):
        display.remind_of_builds(began + second)
    _, *reminders = capsys.readouterr().err.splitlines()
    assert 4 <= len(reminders) <= 6
    assert reminders[0].startswith("    abc: still building after ")
    assert all(line.endswith(f": [2/9] [bold]b.o (log: {log})") for line in reminders)

    began = begin(display, "running", log)
    display.remind_of_builds(began + 1000)
    assert capsys.readouterr().err == "    running abc\n"


def test_a_terminal_shows_the_last_line_and_the_log_of_a_long_build(tmp_path, monkeypatch):
    log = tmp_path / "0001.log"
    log.write_text("[1/9] a.o\n[2/9] b.o\n")
    display = LiveDisplay()
    began = begin(display, "building", log)

    def frame():
        return [row.plain.strip() for row in display._rows().renderables]

    assert "[2/9] b.o" not in frame()
    monkeypatch.setattr(time, "monotonic", lambda: began + 30)
    assert frame()[1:3] == ["[2/9] b.o", f"log: {log}"]
