"""What the benchmarks share. They borrow the real parts that the tests use."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


@contextlib.contextmanager
def workplace():
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def timed(work):
    """Its result and its wall time. What it prints is dropped."""
    with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere):
        started = time.monotonic()
        return work(), time.monotonic() - started


def timed_with_cpu(work):
    """Its result, its wall time, and the CPU time of the processes that it started and waited for."""
    before = os.times()
    result, seconds = timed(work)
    after = os.times()
    return result, seconds, after.children_user + after.children_system - before.children_user - before.children_system


def write_waiting_matrix(folder, probes, seconds):
    """Write `matrix.toml`, whose cells do nothing but wait."""
    values = [str(number) for number in range(probes)]
    matrix = f'command = ["sleep", "{seconds}"]\naxes.number = {{ env = "NUMBER", values = {values} }}\n'
    (folder / "matrix.toml").write_text(matrix)


def report_throughput(work, taken, ideal, goal):
    """Print how close a time came to the ideal one, and return the exit status."""
    print(f"{work}: {taken:.1f} s, ideally {ideal:.0f} s")
    print(f"{ideal / taken:.1%} of the ideal throughput (the goal is {goal:.0%})")
    return 0 if ideal / taken >= goal else 1


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*cells):
    row(*cells)
    row(*["---"] * len(cells))


def make_history(repo, size, *, merge_every=0):
    """Commit n writes n to the file `n`. Returns the ids by number."""
    lines = []
    for n in range(size + 1):
        merge = merge_every and n > merge_every and n % merge_every == 0
        parent = n - merge_every // 2 if merge else n - 1  # the commits in between are then a merged branch
        lines += ["commit refs/heads/main", f"mark :{n + 1}", f"committer ci <ci@example.org> {10**9 + n} +0000"]
        lines += ["data 0", *([f"from :{parent + 1}"] if n else []), *([f"merge :{n}"] if merge else [])]
        lines += ["M 644 inline n", f"data {len(str(n))}", str(n), ""]
    marks = repo.path / ".git/marks"
    command = ["git", "-C", repo.path, "fast-import", "--quiet", f"--export-marks={marks}"]
    subprocess.run(command, input="\n".join(lines), text=True, check=True)
    repo.git("checkout", "-q", "-f", "main")
    return [line.split()[1] for line in marks.read_text().splitlines()]
