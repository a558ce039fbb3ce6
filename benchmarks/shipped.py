"""The shipped matrix, run a second time and weighed on disk; and `bisect --help`."""

import os
import subprocess
import sys
from pathlib import Path
from statistics import median

from harness import heading, row, timed, workplace
from kit import TOP, Bisect


def size(files):
    return sum({status.st_ino: status.st_size for status in map(os.lstat, files)}.values())


def start_up(*command):
    return median(timed(lambda: subprocess.run(command, capture_output=True, check=True))[1] for _ in range(21))


heading("Work", "Peer", "Ours", "Ratio", "Goal")
bare, mine = start_up(sys.executable, "-c", "pass"), start_up(Path(sys.executable).with_name("bisect"), "--help")
row("`bisect --help`", f"{bare * 1000:.0f} ms", f"{mine * 1000:.0f} ms", f"{mine / bare:.1f}", "5, or 200 ms")
with workplace() as folder:
    bisect = Bisect(folder)
    for _ in range(2):
        result, seconds = timed(lambda: bisect("matrix", cwd=TOP))
        assert result.status == 0
    tests = sum(cell["seconds"] for cell in result.json["cells"])
    row(
        "The second run, against its tests' own time",
        f"{tests:.1f} s",
        f"{seconds:.1f} s",
        f"{seconds / tests:.2f}",
        1.15,
    )
    records = {record.parent.name: record for record in bisect.cache.glob("envs/*/*/env/lib/*/site-packages/*/RECORD")}
    lengths = (line.rpartition(",")[2] for record in records.values() for line in record.read_text().splitlines())
    wheels = sum(int(length or 0) for length in lengths)
    disk = size(Path(top, name) for top, _, names in os.walk(bisect.cache) for name in names)
    row(
        "Its cache, against its distinct wheels",
        f"{wheels / 1e6:.0f} MB",
        f"{disk / 1e6:.0f} MB",
        f"{disk / wheels:.2f}",
        1.2,
    )
