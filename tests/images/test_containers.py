"""What holds for a command in a container: under bubblewrap, and under stand-ins for the other runtimes."""

import json
import re
import shutil
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
from uv import find_uv_bin

from kit import wait_for, write

pytestmark = pytest.mark.images

TESTS = """
    import os, time
    def test_passes(): assert os.path.exists("/etc/tag")
    def test_fails(): assert 1 == 2
    def test_hangs(): time.sleep(600)
    def test_crashes(): os.abort()
    def test_after(): pass
"""


def one_cell(bisect, image, command, *options, **keys):
    """Run a matrix of one cell, and return that."""
    keys = {"image": image, "command": command, **keys}
    write(bisect.cwd, {"m.toml": "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())})
    return bisect("matrix", "m.toml", *options).json["cells"][0]


def processes_with(word):
    return [process for process in psutil.process_iter(["cmdline"]) if word in (process.info["cmdline"] or ())]


@pytest.mark.parametrize("runtime", ["bwrap", "docker"])
def test_each_test_has_a_result_and_a_cap(bisect, images, engine, runtime):
    write(bisect.cwd, {"test_it.py": TESTS})
    image = images.add("tests", base="python", pytest=True)
    cell = one_cell(bisect, image, "pytest", "--runtime", runtime, "--test-timeout", "2")
    results = {test["id"].partition("::test_")[2]: test for test in cell["tests"]}
    outcomes = {name: test["outcome"] for name, test in results.items()}
    assert outcomes == {"passes": "pass", "fails": "fail", "hangs": "hang", "crashes": "crash", "after": "pass"}
    assert "in test_hangs" in results["hangs"]["detail"]


def test_triage_and_a_shell(in_bwrap, bisect, images):
    write(bisect.cwd, {"test_it.py": TESTS, "failed.txt": "test_it.py::test_passes\ntest_it.py::test_fails\n"})
    result = in_bwrap(
        "triage", "failed.txt", "--image", images.add("triage", base="python", pytest=True), "--repeats", "1"
    )
    assert result.by_id("tests", "verdict") == {"test_it.py::test_passes": "pass", "test_it.py::test_fails": "fail"}
    images.add("triage", files={"etc/tag": "it has moved since"})
    shell = bisect.text("shell", result.json["id"], input="cat /etc/tag; python -c 'import pytest' && exit 7")
    assert (shell.status, shell.out) == (7, "triage")


@pytest.mark.parametrize("runtime", ["bwrap", "docker"])
def test_no_container_outlives_its_cap_or_a_kill(bisect, images, engine, runtime, tmp_path):
    seconds = str(600_000 + abs(hash(tmp_path)) % 100_000)  # which marks its processes
    command = f"setsid sleep {seconds} & sleep {seconds}"
    cell = one_cell(bisect, images.reference("shell"), ["sh", "-c", command], "--runtime", runtime, "--timeout", "0.5")
    assert (cell["status"], processes_with(seconds)) == ("hang", [])

    with bisect.start("matrix", "m.toml", "--runtime", runtime) as process:
        wait_for(lambda: len(processes_with(seconds)) == 2)
        process.send_signal(signal.SIGKILL)
    wait_for(lambda: not processes_with(seconds))


def test_what_a_command_sees(bisect, images, tmp_path):
    outside = write(tmp_path / "scripts", {"look.sh": '. "$(dirname "$0")/helper.sh"', "helper.sh": "env >seen"})
    data, private = write(tmp_path / "data", {"set": ""}), write(tmp_path / "private", {"key": ""})
    bisect.env |= {"OF_THE_HOST": "1", "CUDA_VISIBLE_DEVICES": "2,3"}
    image = images.add("sees", env={"OF_THE_IMAGE": "it's $HOME", "REPLACED": "no"})
    write(bisect.cwd, {"check.sh": f"ls {data}/set && ! ls {private} && touch /etc/scribble"})
    keys = {"commands": [["sh", f"{outside}/look.sh"], ["sh", "check.sh"], ["test", "!", "-e", "/etc/scribble"]]}
    write(bisect.cwd, {"m.toml": f"image = '{image}'\ncommands = {json.dumps(keys['commands'])}"})
    options = ["--runtime", "bwrap", "--mount", data, "--env", "REPLACED=a\nb", "--devices", "cuda:1"]
    assert bisect("matrix", "m.toml", *options).by_id() == {"default": "pass"}
    seen = (bisect.cwd / "seen").read_text()
    for line in ("OF_THE_IMAGE=it's $HOME", "REPLACED=a\nb", "CUDA_VISIBLE_DEVICES=3"):
        assert f"{line}\n" in seen
    assert "OF_THE_HOST" not in seen


def test_a_bubblewrap_without_overlays_shows_the_image_read_only(bisect, images, tmp_path):
    older = f'#!/bin/sh\ncase "$*" in *--overlay-src*) exit 1;; esac\nexec {shutil.which("bwrap")} "$@"'
    (write(tmp_path / "bin", {"bwrap": older}) / "bwrap").chmod(0o755)
    bisect.env["PATH"] = f"{tmp_path}/bin:{bisect.env['PATH']}"
    command = ["sh", "-c", "grep older /etc/tag && ! touch /bin/new && touch /tmp/new here"]
    assert one_cell(bisect, images.add("older"), command, "--runtime", "bwrap")["status"] == "pass"
    assert (bisect.cwd / "here").exists()


def test_faults_are_not_the_commands(bisect, images, engine):
    def outcome(command, tag="shell"):
        cell = one_cell(bisect, images.reference(tag), command, "--runtime", "docker")
        return cell["status"], cell["reason"]

    assert outcome(["sh", "-c", "exit 1"])[0] == "fail"
    assert outcome(["sh", "-c", "kill -SEGV $$"])[0] == "crash"
    assert outcome(["absent"]) == ("unbuildable", "the command could not be started: the image has no program 'absent'")
    assert outcome(["pytest"])[0] == "unavailable"  # it has no Python
    assert outcome(["true"], tag="shel")[0] == "infra"
    assert outcome(["sh", "-c", "kill -KILL $PPID; sleep 5"])[0] == "infra"
    engine.fault = "no space left in the engine"
    status, reason = outcome(["true"])
    assert (status, reason.endswith(engine.fault)) == ("infra", True)


def test_where_our_uv_cannot_run_the_packages_are_only_suspects(in_bwrap, images, index):
    libraries = re.findall(r"libgcc_s\S* => /(\S+)", subprocess.check_output(["ldd", find_uv_bin()], text=True))
    # A file with this prefix removes its namesake from the layers below.
    removed = {str(Path(library).with_name(f".wh.{Path(library).name}")): "" for library in libraries}
    good, bad = (images.add(f"no-uv-{n}", base="python", files=removed, wheels=[index.add("lib", n)]) for n in "12")
    result = in_bwrap("run", "--good", good, "--bad", bad, "--deterministic", "--", "grep", "1", "/etc/tag")
    assert (result.culprits()[-1][2], result.json["candidates"]) == ("no-uv-2", ["lib 1 -> 2"])
    assert "nothing can be installed" in result.json["reason"]


def test_a_server_and_the_memory_inside_a_container_that_is_not_our_child(bisect, images, engine):
    server = "python -m http.server {port} --bind 127.0.0.1 --directory /etc"
    client = """
        import os, time, urllib.request
        assert urllib.request.urlopen(f"http://127.0.0.1:{os.environ['BISECT_PORT']}/tag").read() == b"serves"
        held = b"x" * (int(os.environ["BISECT_VALUE"]) * 200_000_000)
        time.sleep(0.3)
    """
    write(bisect.cwd, {"client.py": client})
    options = [
        "--image",
        images.add("serves", base="python"),
        "--runtime",
        "docker",
        "--serve",
        server,
        "--measure",
        "memory",
    ]
    result = bisect(
        "run", "--good", "value:0", "--bad", "value:1", *options, "--deterministic", "--", "python", "client.py"
    )
    (culprit,) = result.json["culprits"]
    assert culprit["after"] - culprit["before"] > 150_000_000


@pytest.mark.parametrize("runtime", ["docker", "podman", "apptainer", "pyxis", "pyxis in a job"])
def test_each_runtime_pulls_by_digest_and_gets_no_variable_on_its_command_line(
    bisect, images, registry, engine, runtime
):
    if runtime == "pyxis in a job":
        bisect.env["SLURM_JOB_ID"] = "7"
    reference = registry.push(images.add("pulled"), "team/app:1")
    command = ["sh", "-c", 'test "$(cat /etc/tag) ${#API_TOKEN}" = "pulled 14"']
    cell = one_cell(bisect, reference, command, "--runtime", runtime.split()[0], "--env", "API_TOKEN=hunter2hunter2")
    assert (cell["status"], cell["point"]["image"]) == ("pass", f"{reference}@{images.digest('pulled')}")
    calls = engine.calls()
    (pull,) = [call for call in calls if call[1] in ("pull", "build", "import")]
    assert pull[-1].endswith(images.digest("pulled"))
    assert "hunter2" not in json.dumps(calls)
    assert calls[-1][0] == {"pyxis": "enroot", "pyxis in a job": "srun"}.get(runtime, runtime)


@pytest.mark.parametrize("runtime", ["podman", "apptainer"])
def test_an_oci_folder_is_loaded(bisect, images, engine, runtime):
    command = ["grep", "loaded", "/etc/tag"]
    assert one_cell(bisect, images.add("loaded"), command, "--runtime", runtime)["status"] == "pass"


def test_images_that_were_built_here_and_never_pushed(bisect, images, registry, engine):
    name = f"{registry.host}/unpushed"
    for number in (1, 2, 3):
        engine.build(images.add(f"unpushed{number}"), f"{name}:{number}")
    ends = ["--good", f"image:{name}:1", "--bad", f"image:{name}:3", "--runtime", "docker", "--deterministic"]
    assert bisect("run", *ends, "--", "grep", "-q", "1", "/etc/tag").culprits() == [("image", name, "2")]
    assert not [call for call in engine.calls() if call[1] == "pull"]


def test_gc_removes_images(bisect, images):
    assert one_cell(bisect, images.reference("shell"), "true", "--runtime", "bwrap")["status"] == "pass"
    assert list(bisect.cache.glob("images/*/root/bin/busybox"))
    assert bisect("gc", "--max-size", "0").status == 0
    assert [path.name for path in (bisect.cache / "images").iterdir()] == [".bisect-folder"]
