"""The command line as a whole, and the Python API."""

import os
import pty
import subprocess
import sys

import pytest
import yaml

from kit import project_files, write

MATRIX = 'command = "test $X = a"\naxes.x = { env = "X", values = ["a", "b"] }\n'


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("rnu", "did you mean 'run'"),
        ("run --good a --bad b", "not in a git repository"),
        ("run --good 1 --bad 2 --package x --confidence 99", "between 0.5 and"),
        ("run --good 1 --bad 2 --package x --match (", "not a regular expression"),
        ("run --good 1 --bad 2 --package nowhere", "no index has a package named nowhere"),
        ("run --good date:soon --bad HEAD", "'soon' is not a date"),
        ("matrix", "bisect init"),
        ("triage gone.log", "gone.log is not a file"),
        ("show 1999", "no run '1999' is stored"),
        ("merge gone.bundle", "missing, cut off or not a bundle"),
    ],
)
def test_bad_usage_is_named(bisect, line, message):
    result = bisect.text(*line.split())
    assert result.status == 2 and message in result.err


@pytest.mark.usefixtures("few_pythons")
def test_doctor_names_what_is_wrong(bisect, index):
    write(bisect.cwd, {"matrices/default.toml": MATRIX + 'requires = "xpu"'})
    rows = bisect("doctor").json["rows"]
    assert {"python", "git", "uv", "index", "device", "disk", "matrix"} <= {row["check"] for row in rows}
    assert "Intel GPU" in rows[-1]["detail"]
    index.fault = lambda path: 401
    refused = bisect.text("doctor")
    assert refused.status == 3 and "check its credentials" in refused.out


def test_init_writes_what_runs_and_overwrites_nothing(bisect, index, repo):
    for version in "12":
        index.add("dep", version)
    repo.commit(
        {**project_files("app", needs=["dep>=1"]), "src/app.py": "", "test_a.py": "import app\ndef test_a(): pass"}
    )
    write(bisect.cwd, {"noxfile.py": "# mine\n"})
    result = bisect("init", "--ci", "github", "--ci", "gitlab", "--ci", "systemd").json
    assert (bisect.cwd / "noxfile.py").read_text() == "# mine\n" and "add_sessions()" in result["notes"][0]
    assert bisect("matrix").by_id() == {"dep=1": "pass", "dep=latest": "pass"}
    for name in (".github/workflows/bisect-sweep.yml", ".gitlab/bisect-sweep.yml"):
        schedule = str(yaml.safe_load((bisect.cwd / name).read_text()))
        assert "bisect sweep" in schedule and "BISECT_HOME" in schedule and "cache" in schedule
    assert "OnCalendar" in (bisect.cwd / "systemd/bisect-sweep.timer").read_text()


def test_completion(bisect):
    script = (
        'eval "$(bisect completion bash)"; COMP_LINE="bisect run --determ" COMP_POINT=19; _python_argcomplete bisect'
    )
    done = subprocess.run(["bash", "-c", script + '; echo "${COMPREPLY[@]}"'], env=bisect.env, capture_output=True)
    assert done.stdout.split() == [b"--deterministic"]


def on_a_terminal(bisect, **env):
    ours, theirs = pty.openpty()
    env = {"TERM": "xterm", "COLUMNS": "30", "NO_COLOR": "", **env}
    with bisect.start("matrix", "m.toml", env=env, stdout=theirs, stderr=theirs), open(ours, "rb", 0) as terminal:
        os.close(theirs)
        shown = b""
        with pytest.raises(OSError):  # the end of a terminal's output
            while True:
                shown += terminal.read(4096)
    return shown.decode()


def test_a_terminal_gets_colour_unless_it_asks_for_none_and_no_escape_from_a_test(bisect):
    write(bisect.cwd, {"m.toml": 'command = "sh say.sh"', "say.sh": r"printf 'error: \033]0;title\007 [red]x'; exit 1"})
    coloured, plain = on_a_terminal(bisect), on_a_terminal(bisect, NO_COLOR="1")
    assert "\x1b[31m✗" in coloured and "\x1b[31m" not in plain and "✗ fail" in plain
    assert "[red]x" in plain and "\x1b]" not in plain


def test_the_python_api(bisect, index):
    index.add("lib", "1", "ok = True")
    index.add("lib", "2", "ok = False")
    program = """
        import matrix_bisect as mb
        events = []
        command = ["python", "-c", "import lib; assert lib.ok"]
        found = mb.run("1", "2", command, mb.Options(package="lib", deterministic=True), on_event=events.append)
        print(found.culprits[0].value, [event.text for event in events if event.kind == "found"])
        print([cell.status for cell in mb.matrix(mb.Options(matrix="m.toml")).cells])
        print(mb.triage(["test_a.py::test_a"], options=mb.Options(repeats=1)).tests[0].verdict)
        print(mb.sweep(mb.Options(matrix="m.toml", deterministic=True)).findings[0].state)
        try:
            mb.matrix()
        except mb.UsageError as error:
            print(error.exit_status)
    """
    write(bisect.cwd, {"program.py": program, "m.toml": MATRIX, "test_a.py": "def test_a(): assert 0"})
    done = bisect.sh(f"{sys.executable} program.py")
    assert (done.out.splitlines(), done.err) == (["2 ['lib 2']", "['pass', 'fail']", "fail", "new-lane", "2"], "")
