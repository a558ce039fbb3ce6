"""
A search among the commits of a C and C++ extension, beside `git bisect run` with a clean build at each step.

Usage: python benchmarks/compiled.py PATH-TO-A-CLONE-OF-ULTRAJSON
"""

import resource
import shlex
import shutil
import subprocess
import sys

from uv import find_uv_bin

from harness import heading, row, timed, workplace
from kit import Bisect

GOOD, BAD = "2.0.0", "5.0.0"
CULPRIT = "Set same bounds as std lib for negative exponent"  # of the compiled files, it changes only a header
CHECK = "import ujson; assert ujson.dumps(1e-5) == '0.00001'"


def cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def git(clone, *arguments):
    return subprocess.run(["git", "-C", clone, *arguments], check=True, capture_output=True, text=True).stdout.strip()


def ours(bisect):
    """Return the culprit, and how many probes it took."""
    ran, _ = timed(lambda: bisect("run", "--good", GOOD, "--bad", BAD, "--", "python", "-c", CHECK))
    print(ran.err, file=sys.stderr)
    assert "unproven" not in ran.out
    return ran.culprits()[0][2], ran.json["probes"]["run"]


def with_clean_builds(clone, folder):
    """Return the culprit, and how many probes it took with both ends checked."""
    uv, python, runs = (shlex.quote(str(path)) for path in (find_uv_bin(), sys.executable, folder / "runs"))
    probe = f"""
        echo >> {runs}; git clean -qxfd
        {uv} build -q --wheel --python {python} -o dist && {python} -m zipfile -e dist/*.whl site || exit 125
        cd site && {python} -S -c {shlex.quote(CHECK)}
    """
    for end, status in ((GOOD, 0), (BAD, 1)):
        git(clone, "checkout", "-qf", end)
        assert subprocess.run(["sh", "-c", probe], cwd=clone, capture_output=True, check=False).returncode == status
    git(clone, "bisect", "start", BAD, GOOD)
    git(clone, "bisect", "run", "sh", "-c", probe)
    return git(clone, "rev-parse", "refs/bisect/bad"), len((folder / "runs").read_text())


with workplace() as folder:
    bisect = Bisect(folder)
    clone = bisect.cwd
    git(clone, "clone", "-q", sys.argv[1], ".")
    print(f"{git(clone, 'rev-list', '--count', f'{GOOD}..{BAD}')} commits; ccache: {shutil.which('ccache')}")
    heading("Search", "Answer", "Probes", "CPU seconds", "For each probe")
    searches = {"Ours": lambda: ours(bisect), "Clean builds": lambda: with_clean_builds(clone, folder)}
    for name, search in searches.items():
        before = cpu_seconds()
        culprit, probes = search()
        seconds = cpu_seconds() - before
        is_right = git(clone, "log", "-1", "--format=%s", culprit) == CULPRIT
        row(name, "right" if is_right else "wrong", probes, f"{seconds:.0f}", f"{seconds / probes:.1f}")
