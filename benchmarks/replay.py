"""
Replays a repository's own bug fixes.

    python benchmarks/replay.py PATH [PATH ...] [--searches 3] [--span 100] [--seed 0]

It picks past commits that fixed a bug and added a test, and searches for each with no options: `bisect run --bad
OLDER --good NEWER -- pytest TEST`, from an empty cache. Beside it runs `git bisect run`, with both ends checked, in
an editable environment that is made beforehand and not timed. A search is right if it names the commit, wrong if it
names another, and otherwise unsure. Runs that undo the culprit are counted apart, as git bisect has no such check.
The repository's tests are run, so read what they do first.

The commit that is searched for adds the test, and that is a strong hint. With --own-test, our search runs a copy of
the test in a file that no commit has, as if the user had written it.
"""

import argparse
import ast
import contextlib
import json
import os
import random
import re
import shlex
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

from uv import find_uv_bin

from harness import heading, row, timed_with_cpu, workplace
from matrix_bisect.store.history import History

FIX = re.compile(r"(?i)\b(fix|bug|crash|regress|correct|prevent|avoid|handle)")
TEST_FILE = re.compile(r"(^|/)(test_[^/]*|[^/]*_tests?|tests)\.py$")
SOURCE_FILE = re.compile(r"^(?!(.*/)?(tests?|testing|docs?|examples?)/).*\.(py|pyx|c|cc|cpp|h)$")
CAP = 900
LONGEST_TEST = 30  # a fix of a hang is passed over, since both tools would only wait for their caps


def git(folder, *arguments, check=True):
    done = subprocess.run(["git", "-C", folder, *arguments], capture_output=True, check=check)
    return done.stdout.decode(errors="replace").strip()


@dataclass
class Fix:
    commit: str
    file: str
    names: tuple  # the test's class, if it has one, and its function

    def command(self, clone):
        """Return what a user would type: the project's own runner where it has one, and otherwise pytest."""
        for script in ("runtests.py", "tests/runtests.py"):
            if (clone / script).exists() and "pytest" not in (clone / script).read_text():
                module = Path(self.file).relative_to(Path(script).parent).with_suffix("")
                return ["python", script, ".".join([*module.parts, *self.names])]
        return ["pytest", "::".join([self.file, *self.names])]


@contextlib.contextmanager
def copy_of_test(clone, fix, newer):
    """Give the fix with its test in an untracked file, beside the real one."""
    copy = Path(fix.file).with_name("test_reproducer.py")
    git(clone, "checkout", "--quiet", "--detach", newer)
    (clone / copy).write_text(git(clone, "show", f"{fix.commit}:{fix.file}"))
    try:
        yield replace(fix, file=str(copy))
    finally:
        (clone / copy).unlink()


def tests_at(clone, commit, file):
    """Return the tests that a file defines at a commit."""
    try:
        tree = ast.parse(git(clone, "show", f"{commit}:{file}", check=False))
    except SyntaxError:
        return set()
    functions = (ast.FunctionDef, ast.AsyncFunctionDef)
    found = {(node.name,) for node in tree.body if isinstance(node, functions)}
    for owner in (node for node in tree.body if isinstance(node, ast.ClassDef)):
        found |= {(owner.name, node.name) for node in owner.body if isinstance(node, functions)}
    return {names for names in found if names[-1].startswith("test")}


def past_fixes(clone, since, chance):
    """Yield, in a random order, recent commits that call themselves a fix, change the code and add a test."""
    lines = git(clone, "log", "--no-merges", f"--since={since}", "--format=%H %P %s").splitlines()
    chance.shuffle(lines)
    for commit in (line.split()[0] for line in lines if FIX.search(line[82:])):
        files = git(clone, "diff", "--name-only", f"{commit}^", commit, check=False).splitlines()
        if not any(SOURCE_FILE.search(file) and not TEST_FILE.search(file) for file in files):
            continue
        for file in filter(TEST_FILE.search, files):
            if added := tests_at(clone, commit, file) - tests_at(clone, f"{commit}^", file):
                yield Fix(commit, file, min(added))
                break


def ends_around(clone, fix, tip, span, chance):
    """Return the newer end, and older ends from the furthest to the nearest. All are on the main line."""
    line = git(clone, "rev-list", "--first-parent", tip).split()
    later = set(git(clone, "rev-list", "--ancestry-path", f"{fix.commit}..{tip}").split()) | {fix.commit}
    merged = max(at for at, commit in enumerate(line) if commit in later)
    after = chance.randrange(span)
    newer = next(
        (
            commit
            for commit in line[max(0, merged - after) : merged + 1]
            if fix.names in tests_at(clone, commit, fix.file)
        ),
        None,
    )
    before = git(clone, "rev-list", "--first-parent", git(clone, "merge-base", line[merged + 1], fix.commit)).split()
    distance = min(span - after, len(before) - 1)
    return newer, [before[distance >> halvings] for halvings in range(distance.bit_length() + 1)]


class Peer:
    """A clone and an editable environment, set up as a developer would, with no help from matrix-bisect."""

    def __init__(self, origin, folder, fix, newer):
        self.clone, self.venv, self.fix = folder / "clone", folder / "venv", fix
        git(folder, "clone", "--quiet", "--shared", origin, self.clone)
        git(self.clone, "checkout", "--quiet", "--detach", newer)
        self.env = {**os.environ, "VIRTUAL_ENV": str(self.venv), "PATH": f"{self.venv}/bin:{os.environ['PATH']}"}
        self.uv("venv", "--no-project", "--python", sys.executable, self.venv)
        self.uv("pip", "install", "pytest")
        self.uv("pip", "install", "-e", ".[test,tests,testing]")
        for group in ("test", "tests", "testing", "dev"):
            if self.uv("pip", "install", "--group", group):
                break
        for pattern in ("*test*requirements*.txt", "requirements*test*.txt", "requirements/test*.txt"):
            for file in sorted(self.clone.glob(pattern)):
                self.uv("pip", "install", "-r", file)
        self.script, self.runs, self.unfit = folder / "passes.sh", folder / "runs", folder / "unfit"
        is_compiled = any(self.clone.rglob("*.so"))
        self.script.write_text(f"""
            echo >> {self.runs}
            {f"{find_uv_bin()} pip install -q --no-deps --reinstall -e . || exit 125" if is_compiled else ""}
            git merge-base --is-ancestor {fix.commit} HEAD || git checkout -q {fix.commit} -- {shlex.quote(fix.file)}
            timeout {LONGEST_TEST} {shlex.join(fix.command(self.clone))}; status=$?
            case $status in 5|124) touch {self.unfit};; esac  # deselected by the project's settings, or a hang
            git reset -q --hard
            test $status != 0  # to git bisect, the old state is "good"
        """)

    def uv(self, *arguments):
        done = subprocess.run([find_uv_bin(), *arguments], cwd=self.clone, env=self.env, capture_output=True)
        return done.returncode == 0

    def passes(self, commit):
        git(self.clone, "checkout", "--quiet", "--force", "--detach", commit)
        return subprocess.run(["sh", self.script], cwd=self.clone, env=self.env, capture_output=True).returncode == 1

    def bisect(self, older, newer):
        """Return the commit that git bisect names, and its number of runs."""
        self.runs.write_text("")
        if self.passes(older) or not self.passes(newer):
            return None, 2
        git(self.clone, "bisect", "start", newer, older)
        command = ["git", "bisect", "run", "sh", self.script]
        output = subprocess.run(command, cwd=self.clone, env=self.env, capture_output=True).stdout.decode(
            errors="replace"
        )
        found = re.search(r"(\w{40}) is the first bad commit", output)
        return found and found[1], len(self.runs.read_text())


def search(clone, folder, fix, older, newer):
    """Return the JSON of our own search."""
    env = {**os.environ, "BISECT_HOME": str(folder / "home"), "BISECT_CACHE": str(folder / "cache")}
    arguments = ["run", "--json", "-", "--bad", older, "--good", newer, "--", *fix.command(clone)]
    command = ["timeout", "--signal=INT", str(CAP), sys.executable, "-m", "matrix_bisect", *arguments]
    done = subprocess.run(command, cwd=clone, env=env, capture_output=True, text=True)
    result = json.loads(done.stdout or "null") or {"status": "error", "reason": done.stderr[-500:], "culprits": []}
    return {**result, "command": shlex.join(["bisect", arguments[0], *arguments[3:]])}


def count_runs(folder):
    """Return how often our search ran the command: with no commit undone, and with one."""
    with History(folder / "home") as history:
        records = [record for run in history.runs() for record in history.probes(run.id).values()]
    ran = [record for record in records if record.outcome.ran and record.origin == "run"]
    undoing = sum(bool(record.probe.undo) for record in ran)
    return len(ran) - undoing, undoing


def passes_at_the_older_end(result, older):
    """Return whether the test was seen to pass at the older end, where the peer could not run it to find out."""
    samples = [
        sample for level in result.get("levels", []) for sample in level["samples"] if sample["candidate"] == older
    ]
    return result["status"] == "not-reproduced" and {sample["outcome"] for sample in samples} == {"pass"}


def verdict(result, fix):
    blamed = [culprit["value"] for culprit in result["culprits"]]
    return "unsure" if not blamed else "right" if blamed == [fix.commit] else "wrong"


def replay(origin, options):
    """Yield the verdict of each search in one repository, our runs, and those of git bisect if it found a commit."""
    chance, done = random.Random(options.seed), 0
    with workplace() as home:
        clone = home / origin.name
        git(home, "clone", "--quiet", "--shared", origin, clone)
        tip = git(clone, "rev-parse", "HEAD")
        for fix in past_fixes(clone, options.since, chance):
            newer, olders = ends_around(clone, fix, tip, options.span, chance)
            if newer is None:
                continue
            with workplace() as folder:
                peer = Peer(clone, folder, fix, newer)
                # Only what the peer proves to be no question is left out. One that it cannot run at all stays in.
                older = next((commit for commit in olders if not peer.passes(commit)), None)
                if older is None or peer.passes(f"{fix.commit}^") or peer.unfit.exists():
                    continue
                (theirs, their_runs), their_seconds, their_cpu = timed_with_cpu(lambda: peer.bisect(older, newer))  # noqa: B023
                with copy_of_test(clone, fix, newer) if options.own_test else contextlib.nullcontext(fix) as asked:
                    result, seconds, cpu = timed_with_cpu(lambda: search(clone, folder, asked, older, newer))  # noqa: B023
                runs, undoing = count_runs(folder)
            if not theirs and passes_at_the_older_end(result, older):
                print(f"  left out, as the bug is newer than the older end: {result['command']}", file=sys.stderr)
                continue
            their_verdict = "unsure" if not theirs else "right" if theirs == fix.commit else "wrong"
            size = git(clone, "rev-list", "--count", f"{older}..{newer}")
            ratios = (f"{seconds / their_seconds:.1f}", f"{cpu / their_cpu:.1f}") if theirs else ("-", "-")
            ours = (verdict(result, fix), runs, undoing, f"{seconds:.1f}")
            row(origin.name, fix.commit[:8], size, *ours, their_verdict, their_runs, f"{their_seconds:.1f}", *ratios)
            if ours[0] != "right":
                blamed = [culprit["value"] for culprit in result["culprits"]]
                print(f"  {result['command']}\n  {result['status']} {blamed} {result['reason']}", file=sys.stderr)
            yield ours[0], runs, theirs and their_runs
            if (done := done + 1) == options.searches:
                return


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("repositories", nargs="+", type=Path)
    parser.add_argument("--searches", type=int, default=3, help="in each repository")
    parser.add_argument("--span", type=int, default=100, help="commits of the main line between the two ends")
    parser.add_argument("--since", default="2020-01-01", help="of the fixes; older code may need a Python before 3.8")
    parser.add_argument("--own-test", action="store_true", help="hide from our search that the fix adds the test")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    ours, theirs = ("Ours", "Runs", "Undoing", "Seconds"), ("git bisect", "Runs", "Seconds")
    heading("Repository", "Fix", "Commits", *ours, *theirs, "Ratio", "Of CPU time")
    searches = [one for origin in options.repositories for one in replay(origin.resolve(), options)]
    verdicts = Counter(found for found, _, _ in searches)
    print(f"\n{verdicts['right']} right, {verdicts['unsure']} unsure, {verdicts['wrong']} wrong")
    if compared := [(runs, their_runs) for _, runs, their_runs in searches if their_runs]:
        runs, their_runs = map(fmean, zip(*compared, strict=True))
        print(f"Mean runs: {runs:.1f}, and {their_runs:.1f} for git bisect")


if __name__ == "__main__":
    main()
