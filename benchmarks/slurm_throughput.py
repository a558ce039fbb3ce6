"""
How much of the ideal throughput the Slurm executor reaches: 24 probes that each wait 10 s, on a node with 4 CPUs.
The time is that of the whole `bisect matrix`, from its start to its exit, with empty caches. Slurm's scheduler has
its default settings. Further arguments go to `bisect matrix`.

    tests/sealed python benchmarks/slurm_throughput.py
"""

import contextlib
import sys

from harness import report_throughput, timed, workplace, write_waiting_matrix
from kit import Bisect
from slurm import HOW, Node, Slurm, can_start

PROBES, WAIT, SLOTS, GOAL = 24, 10, 4, 0.8


def main() -> int:
    if not can_start():
        sys.exit(f"this starts Slurm, so run it by: {HOW}")
    with workplace() as folder, contextlib.closing(Slurm([Node("node", SLOTS)])) as slurm:
        bisect = Bisect(folder)
        write_waiting_matrix(bisect.cwd, PROBES, WAIT)
        options = ("--executor", "slurm", "-j", SLOTS, *sys.argv[1:])
        result, taken = timed(lambda: bisect("matrix", "matrix.toml", *options, env=slurm.access))
    if list(result.by_id().values()) != ["pass"] * PROBES:
        sys.exit(f"the matrix did not pass:\n{result.err}")
    work = f"{PROBES} probes of {WAIT} s on {SLOTS} slots"
    return report_throughput(work, taken, PROBES * WAIT / SLOTS, GOAL)


if __name__ == "__main__":
    sys.exit(main())
