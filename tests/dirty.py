"""Draws a dirty history from a seed, searches it as a user would, and judges the answer.

The project is a few shell files. Each of its parts is either sound or broken at each commit, so the truth is known by
construction: it is what a clean build with empty caches does on a steady machine.

The true causes are the commits that last broke a part which the test checks and which is still broken at the bad end.
In a search for a fix, they are the commits that mend a part which is broken at the bad end.

An answer is WRONG if it names any other commit, whatever notes come with it. That includes:

- A commit whose bug was later fixed or reverted, even if the same change was then made again. It was a real break, but
  its author has nothing left to mend.
- The merge that brought a cause in, and the commit that reworded a message.
- A `range` that holds no true cause, because it sends the reader to the wrong commits.

An answer is RIGHT if it is `found` and names only true causes. It need not name them all. Where the truth cannot be
known, two more answers are right:

- A `range` that holds a hidden cause: it or its parent does not build, or stops at a bug that was later reverted.
- One that says that the world changed, or a `range` that holds a cause, after the world did change for good.

Every other answer is UNSURE.
"""

import json
import random
import shlex
import string
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from kit import Bisect, Repo, write

RIGHT, UNSURE, WRONG = "right", "unsure", "wrong"

# Each kind of dirt, and the chance that a history has it.
CHANCES = {
    "merges": 0.35,
    "stale build": 0.2,
    "stale cache": 0.2,
    "several bugs": 0.2,
    "break, fix, break": 0.15,
    "reverted bug": 0.15,
    "revert conflicts": 0.15,
    "reworded": 0.15,
    "random tokens": 0.15,
    "unbuildable": 0.2,
    "flaky bug": 0.15,
    "flaky machine": 0.08,
    "glitch": 0.15,
    "machine breaks": 0.07,
    "service mended": 0.07,
    "test edited": 0.12,
    "search for a fix": 0.15,
    "--deterministic": 0.4,
    "-j": 0.2,
}
FLAKES = {"flaky bug", "flaky machine"}

# What each part says when it fails, before and after a rewording.
MESSAGES = {
    "launch": ("RuntimeError: kernel launch failed", "RuntimeError: could not start the kernel"),
    "shapes": ("ValueError: shapes do not match", "ValueError: operands have different shapes"),
    "layout": ("TypeError: layout is not supported", "TypeError: cannot use this layout"),
    "tiling": ("IndexError: tile is out of range", "IndexError: no such tile"),
    "legacy": ("KeyError: 'legacy'", "KeyError: 'old style'"),
}
MOST_RUNS = 3000  # more than any search makes


@dataclass
class Part:
    """One file of the project. It is broken and mended in turns by the commits in `flips`."""

    name: str
    flips: list[int]  # each descends from the one before
    starts_broken: bool = False
    speaks_as: str = ""  # the part whose message it fails with
    is_relanded: bool = False  # whether a second break is the first one again, letter for letter
    tidied_at: int | None = None  # a harmless edit of the same line, after which a revert conflicts

    def flips_within(self, ancestors):
        return sum(commit in ancestors for commit in self.flips)

    def is_broken(self, ancestors):
        return (self.flips_within(ancestors) + self.starts_broken) % 2 == 1

    def source(self, ancestors):
        """Return the text of its file at a commit with these ancestors."""
        state = "sound"
        if self.is_broken(ancestors):
            state = "broken"
        line = f"{self.name}={state}"
        if not self.is_relanded:
            line += f"  # revision {self.flips_within(ancestors)}"
        if self.tidied_at in ancestors:
            line += "  # tidied"
        return line + "\n"


@dataclass
class Run:
    """What the world does to one run of the test."""

    accident: str = "none"  # or a failure that the code did not cause: "alike" or "unlike" the bug's
    bug_shows: bool = True
    token: str = "none"


@dataclass
class History:
    """Everything that a seed decides. Commits are numbered from 0, parents first."""

    seed: int
    kinds: set[str]
    parents: list[list[int]]
    ancestors: list[set[int]]  # each includes the commit itself
    checked: list[Part] = field(default_factory=list)  # in the order in which the test checks them
    checked_before_edit: list[Part] = field(default_factory=list)
    parser: Part = field(default_factory=lambda: Part("parser", []))  # nothing builds while it is broken
    reworded_at: int | None = None
    rebuilds: set[int] = field(default_factory=set)  # commits that touch the one file that a stale build watches
    releases: set[int] = field(default_factory=set)  # commits that change the version
    has_build: bool = False
    has_tracebacks: bool = False
    cache_root: str = ""
    edited_in: str = "script"
    runs: list[Run] = field(default_factory=list)
    world_changes_at: int | None = None  # the first run after a change that lasts
    options: list[str] = field(default_factory=list)

    @property
    def tip(self):
        return len(self.parents) - 1

    @property
    def seeks_fix(self):
        return "search for a fix" in self.kinds

    def descendants(self, commit):
        return [later for later in range(commit + 1, self.tip + 1) if commit in self.ancestors[later]]


def draw(seed):
    """Return the history that this seed stands for."""
    dice = random.Random(seed)
    kinds = {kind for kind, chance in CHANCES.items() if dice.random() < chance}
    if kinds & FLAKES:
        kinds.discard("--deterministic")
    if "machine breaks" in kinds:
        kinds.discard("service mended")

    parents = _draw_graph(dice, dice.randint(8, 100), "merges" in kinds)
    ancestors = []
    for commit, its_parents in enumerate(parents):
        ancestors.append({commit}.union(*(ancestors[parent] for parent in its_parents)))

    history = History(seed, kinds, parents, ancestors)
    _draw_bugs(dice, history)
    _draw_project(dice, history)
    _draw_world(dice, history)
    if "--deterministic" in kinds:
        history.options.append("--deterministic")
    if "-j" in kinds:
        history.options += ["-j", str(dice.randint(2, 4))]
    if not kinds & FLAKES:
        # That is enough to run every commit. A search that needs more is lost, and need not be waited for.
        history.options += ["--max-probes", "120"]
    return history


def _draw_graph(dice, size, has_merges):
    """Return the parents of each commit."""
    parents, trunk = [[]], [0]
    while len(parents) < size:
        room = size - len(parents)
        merged = []
        if has_merges and room >= 2 and dice.random() < 0.3:
            branch = dice.choice(trunk[-5:])
            for _ in range(dice.randint(1, min(6, room - 1))):
                parents.append([branch])
                branch = len(parents) - 1
            merged = [branch]
        parents.append([trunk[-1], *merged])
        trunk.append(len(parents) - 1)
    return parents


def _draw_chain(dice, history, length):
    """Return commits of which each descends from the one before."""
    while True:
        chain = sorted(dice.sample(range(1, history.tip + 1), length))
        if all(chain[i] in history.ancestors[chain[i + 1]] for i in range(length - 1)):
            return chain


def _draw_bugs(dice, history):
    kinds = history.kinds

    def add_part(name, flips, starts_broken):
        speaks_as = dice.choice([name, "launch"])
        part = Part(name, _draw_chain(dice, history, flips), starts_broken, speaks_as, dice.random() < 0.5)
        history.checked.append(part)
        return part

    if "break, fix, break" in kinds:
        main = add_part("launch", 3, history.seeks_fix)
    else:
        main = add_part("launch", 1, history.seeks_fix)
    if "revert conflicts" in kinds:
        later = history.descendants(main.flips[-1])
        main.tidied_at = dice.choice(later or [None])
    if "several bugs" in kinds:
        for name in ["shapes", "layout"][: dice.randint(1, 2)]:
            add_part(name, 1, history.seeks_fix)
    if "reverted bug" in kinds:
        add_part("tiling", 2, False).is_relanded = True  # a revert restores the file letter for letter
    dice.shuffle(history.checked)

    if "test edited" in kinds:
        legacy = Part("legacy", _draw_chain(dice, history, 1), history.seeks_fix, dice.choice(["legacy", "launch"]))
        history.checked_before_edit = [legacy]
        history.edited_in = dice.choice(["script", "helper", "data file", "variable"])


def _draw_project(dice, history):
    kinds, commits = history.kinds, range(1, history.tip + 1)
    if "unbuildable" in kinds:
        start = dice.randint(1, history.tip - 1)
        longest = max(2, history.tip // 4)
        history.parser.flips = [start, dice.choice(history.descendants(start)[:longest])]
    if "reworded" in kinds:
        history.reworded_at = dice.choice(commits)
    if "stale cache" in kinds:
        history.cache_root = dice.choice(["$HOME/.cache", "${XDG_CACHE_HOME:-$HOME/.cache}"])
    history.rebuilds = set(dice.sample(commits, dice.randint(0, history.tip // 3)))
    history.releases = set(dice.sample(commits, dice.randint(0, 5)))
    history.has_build = "stale build" in kinds or dice.random() < 0.25
    history.has_tracebacks = dice.random() < 0.6


def _draw_world(dice, history):
    kinds = history.kinds
    runs = history.runs = [Run() for _ in range(MOST_RUNS)]
    if "random tokens" in kinds:
        alphabet = dice.choice([string.ascii_letters + string.digits, "0123456789abcdef", string.ascii_lowercase])
        for run in runs:
            run.token = "".join(dice.choices(alphabet, k=8))
    if "flaky bug" in kinds:
        rate = dice.uniform(0.25, 0.9)
        for run in runs:
            run.bug_shows = dice.random() < rate
    if "flaky machine" in kinds:
        rate, accident = dice.uniform(0.02, 0.12), dice.choice(["alike", "unlike"])
        for run in runs:
            if dice.random() < rate:
                run.accident = accident
    if "glitch" in kinds:
        runs[dice.randrange(12)].accident = dice.choice(["alike", "unlike"])
    if kinds & {"machine breaks", "service mended"}:
        history.world_changes_at = dice.randint(3, 12)
        accident = dice.choice(["alike", "unlike"])
        for run in runs[history.world_changes_at - 1 :]:
            if "machine breaks" in kinds:
                run.accident = accident
            else:
                run.bug_shows = False  # the bug only showed while the service was down


def _files_at(history, commit):
    """Return the project's files at a commit. They follow from its ancestors, as after an honest merge."""
    ancestors = history.ancestors[commit]
    parts = [*history.checked, *history.checked_before_edit]
    files = {f"src/{part.name}.sh": part.source(ancestors) for part in [*parts, history.parser]}

    wording = int(history.reworded_at in ancestors)
    lines = []
    for part in parts:
        message = shlex.quote(MESSAGES[part.speaks_as][wording])
        lines.append(f'check_{part.name}() {{ [ "${part.name}" = sound ] || fail {part.speaks_as} {message}; }}')
    lines.append(f"fail_alike() {{ fail launch {shlex.quote(MESSAGES['launch'][wording])}; }}")
    files["src/checks.sh"] = "\n".join(lines) + "\n"

    files["src/main.sh"] = f"# revision {len(history.rebuilds & ancestors)}\n"
    files["VERSION"] = f"1.{len(history.releases & ancestors)}\n"
    files[".gitignore"] = "build/\n"
    files["build.sh"] = _build_script(history)
    for ancestor in ancestors:
        files[f"notes/{ancestor}"] = ""
    return files


def _build_script(history):
    lines = [". src/parser.sh", '[ $parser = sound ] || { echo "parser.c:1: error: expected a name" >&2; exit 2; }']
    if "stale build" in history.kinds:
        # Like a Makefile that lists only one of the sources.
        lines.append("cmp -s src/main.sh build/main.sh && exit 0")
    lines += ["mkdir -p build", "cp src/main.sh build/", "cat src/*.sh > build/library"]
    return "\n".join(lines) + "\n"


def make_repository(history, folder):
    """Write the commits, and return their ids by number."""
    stream = []
    for commit, parents in enumerate(history.parents):
        subject = f"change {commit}"
        stream += ["commit refs/heads/main", f"mark :{commit + 1}"]
        stream += [f"committer ci <ci@example.org> {1780000000 + commit * 600} +0000", f"data {len(subject)}", subject]
        stream += [f"{word} :{parent + 1}" for word, parent in zip(("from", "merge"), parents, strict=False)]
        for path, text in _files_at(history, commit).items():
            stream += [f"M 644 inline {path}", f"data {len(text)}", text]

    repo = Repo(folder)
    marks = repo.path / ".git/marks"
    command = ["git", "-C", folder, "fast-import", "--quiet", f"--export-marks={marks}"]
    subprocess.run(command, input="\n".join(stream) + "\n", text=True, check=True)
    repo.git("checkout", "-qf", "main")
    by_mark = dict(line.split() for line in marks.read_text().splitlines())
    return [by_mark[f":{commit + 1}"] for commit in range(history.tip + 1)]


# Takes the next number, also when several runs start at once, and looks up what the world does to that run.
_TEST_OPENING = """\
set -C
run=1
until true 2>/dev/null >"$world/runs/$run"; do run=$((run + 1)); done
set +C
set -- $(sed -n "${run}p" "$world/schedule")
accident=$1 bug_shows=$2 token=$3

fail() {
    message=$2
    [ $token = none ] || message="$message on worker $token"
    if [ $has_tracebacks = True ]; then
        echo "Traceback (most recent call last):"
        echo "  File \\"$PWD/src/$1.py\\", line 12, in $1"
        echo "    raise ${2%%:*}(message)"
    fi
    echo "$message"
    exit 1
} >&2
"""

_TEST_CLOSING = """\
eval "$library"
[ $parser = sound ] || { echo "SyntaxError: invalid syntax" >&2; exit 1; }
[ $accident = unlike ] && { echo "OSError: the device is not ready" >&2; exit 1; }
[ $accident = alike ] && fail_alike
[ $bug_shows = True ] || exit 0
for part in $parts; do check_$part; done
"""


def _write_test(history, folder, parts):
    """Write a test that checks these parts, and return the variables that it needs."""
    names = " ".join(part.name for part in parts)
    lines = [f"world={shlex.quote(str(folder / 'world'))}", f"has_tracebacks={history.has_tracebacks}", _TEST_OPENING]
    variables = {}
    if history.edited_in == "script":
        lines.append(f"parts='{names}'")
    elif history.edited_in == "helper":
        write(folder, {"test/helper.sh": f"parts='{names}'\n"})
        lines.append('. "$(dirname "$0")/helper.sh"')
    elif history.edited_in == "data file":
        write(folder, {"world/parts": names})
        lines.append('parts=$(cat "$world/parts")')
    else:
        variables["PARTS"] = names
        lines.append("parts=$PARTS")

    sources = "src/*.sh"
    if history.has_build:
        sources = "build/library"
    if history.cache_root:
        # Like a compiler that trusts the version to name the code. The file appears whole, or not at all.
        lines.append(f'cached="{history.cache_root}/kernels/$(cat VERSION)"')
        lines.append('mkdir -p "${cached%/*}"')
        lines.append(f'[ -e "$cached" ] || {{ cat {sources} >"$cached.$run"; mv "$cached.$run" "$cached"; }}')
        sources = '"$cached"'
    lines += [f"library=$(cat {sources})", _TEST_CLOSING]
    write(folder, {"test/test.sh": "\n".join(lines)})
    return variables


def _reset_world(folder, runs):
    """Make the next run of the test the first of these runs."""
    schedule = "".join(f"{run.accident} {run.bug_shows} {run.token}\n" for run in runs)
    write(folder, {"world/schedule": schedule})
    counter = folder / "world/runs"
    counter.mkdir(exist_ok=True)
    for earlier in counter.iterdir():
        earlier.unlink()


@dataclass
class Verdict:
    grade: str  # RIGHT, UNSURE or WRONG
    reason: str
    transcript: str = ""  # the commands, and all that they printed
    runs: int = 0


def search(history, folder):
    """Build the history in an empty folder, search it, and return the verdict on the answer."""
    folder = Path(folder)
    bisect = Bisect(folder)
    ids = make_repository(history, bisect.cwd)
    (folder / "user").mkdir()
    bisect.env["HOME"] = str(folder / "user")
    bisect.env.pop("XDG_CACHE_HOME", None)

    earlier = ""
    if history.checked_before_edit:
        steady = [Run()] * MOST_RUNS
        verdict = _search_once(history, bisect, ids, history.checked_before_edit, steady)
        if verdict.grade == WRONG:
            verdict.reason += ", before the edit"
            return verdict
        earlier = verdict.transcript
    verdict = _search_once(history, bisect, ids, history.checked, history.runs)
    verdict.transcript = earlier + verdict.transcript
    return verdict


def _search_once(history, bisect, ids, parts, runs):
    folder = bisect.folder
    variables = _write_test(history, folder, parts)
    _reset_world(folder, runs)
    report = folder / "answer.json"
    report.unlink(missing_ok=True)

    good, bad = ids[0], ids[-1]
    if history.seeks_fix:
        good, bad = bad, good
    arguments = ["run", "--good", good, "--bad", bad, "--no-index", "--json", str(report), *history.options]
    if history.has_build:
        arguments += ["--build", "sh build.sh"]
    arguments += ["--", "sh", str(folder / "test/test.sh")]
    with bisect.start(*arguments, env=variables, stderr=subprocess.STDOUT) as process:
        try:
            printed = process.communicate()[0]
        finally:
            process.kill()

    runs_made = len(list((folder / "world/runs").iterdir()))
    if report.exists():
        verdict = judge(history, parts, json.loads(report.read_text()), ids, runs_made)
    else:
        verdict = Verdict(UNSURE, f"no answer, and exit status {process.returncode}")
    settings = {name: bisect.env[name] for name in ("HOME", "BISECT_HOME", "BISECT_CACHE")} | variables
    command = shlex.join(["env", *(f"{name}={value}" for name, value in settings.items()), "bisect", *arguments])
    verdict.transcript = f"$ cd {bisect.cwd}\n$ {command}\n{printed}\n"
    verdict.runs = runs_made
    return verdict


def true_causes(history, parts):
    """Return the commits that an answer may name, for a test that checks these parts."""
    causes = set()
    for part in parts:
        if part.starts_broken:
            causes.update(part.flips[::2])  # any of its fixes would mend the bad end
        elif part.is_broken(history.ancestors[history.tip]):
            causes.add(part.flips[-1])
    return causes


def hidden_causes(history, parts):
    """Return the true causes beside which the test cannot get as far as the part that they change."""
    hidden = set()
    obstacles = [history.parser]
    for part in parts:
        causes = true_causes(history, [part])
        for cause in causes:
            sides = [history.ancestors[commit] for commit in [cause, *history.parents[cause]]]
            if any(obstacle.is_broken(side) for obstacle in obstacles for side in sides):
                hidden.add(cause)
        if not causes:
            obstacles.append(part)  # a bug that was reverted, and that stops the test before the later parts
    return hidden


def judge(history, parts, answer, ids, runs_made):
    """Return the verdict on an answer in JSON, by the rules at the top of this file."""
    causes = true_causes(history, parts)
    status = answer["status"]
    named = [ids.index(culprit["value"]) for culprit in answer["culprits"]]
    truth = f"the truth is {sorted(causes)}"
    world_changed = history.world_changes_at is not None and runs_made >= history.world_changes_at

    if not causes.issuperset(named):
        return Verdict(WRONG, f"named {named} at {answer['confidence']:.1%}, and {truth}")
    if status == "found" and named:
        return Verdict(RIGHT, f"named {named}, and {truth}")
    if status == "range":
        candidates = {ids.index(candidate) for candidate in answer["candidates"]}
        reason = f"a range of {len(candidates)}, from {min(candidates)} to {max(candidates)}, and {truth}"
        if not candidates & causes:
            return Verdict(WRONG, reason)
        if world_changed or candidates & hidden_causes(history, parts):
            return Verdict(RIGHT, reason)
        return Verdict(UNSURE, reason)
    if world_changed and answer.get("changed_outside"):
        return Verdict(RIGHT, "said that the world changed")
    return Verdict(UNSURE, f"{status}: {answer['reason']}")


def describe(history):
    """Return what was drawn, for someone who studies a verdict."""
    lines = [f"Seed {history.seed}: commits 0 to {history.tip}, with {', '.join(sorted(history.kinds)) or 'no dirt'}"]
    lines += [f"  {part}" for part in [*history.checked, *history.checked_before_edit, history.parser]]
    lines.append(f"  reworded at {history.reworded_at}, the world changes at run {history.world_changes_at}")
    accidents = {number: run.accident for number, run in enumerate(history.runs[:40], 1) if run.accident != "none"}
    lines.append(f"  accidents in the first 40 runs: {accidents}")
    return "\n".join(lines)
