"""
How much of the ideal throughput the Ray executor reaches: 64 probes that each wait 5 s, on 8 slots across two
nodes. The time is that of the whole `bisect matrix`, from its start to its exit, with empty caches.

    unshare -n sh -c 'ip link set lo up && python benchmarks/ray_throughput.py'
"""

import contextlib
import json
import sys
import tempfile
import time

from harness import report_throughput, write_waiting_matrix

# isort: split
from cluster import HOW, Cluster, is_sealed
from kit import Bisect

PROBES, WAIT, SLOTS, NODES, GOAL = 64, 5, 8, 2, 0.85


def main() -> int:
    if not is_sealed():
        sys.exit(f"Ray probes outside addresses as it starts, so run this as: {HOW}")
    with tempfile.TemporaryDirectory() as folder:
        bisect = Bisect(folder)
        write_waiting_matrix(bisect.cwd, PROBES, WAIT)
        with contextlib.closing(Cluster(bisect.env)) as cluster:
            for number in range(NODES):
                cluster.add(f"node{number}", cpus=SLOTS // NODES)
            options = ("--executor", "ray", "--ray-address", cluster.address, "-j", SLOTS, "--json", "-")
            started = time.monotonic()
            process = bisect.start("matrix", "matrix.toml", *options, env=cluster.access)
            out, err = process.communicate()
            taken = time.monotonic() - started
    if process.returncode or [cell["status"] for cell in json.loads(out)["cells"]] != ["pass"] * PROBES:
        sys.exit(f"the matrix did not pass:\n{err}")
    work = f"{PROBES} probes of {WAIT} s on {SLOTS} slots across {NODES} nodes"
    return report_throughput(work, taken, PROBES * WAIT / SLOTS, GOAL)


if __name__ == "__main__":
    sys.exit(main())
