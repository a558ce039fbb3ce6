"""A reproducer starts the image by itself, where the failure was seen in one."""

import ensurepip
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from kit import make_wheel, write

pytestmark = pytest.mark.images

WORKS = "def work(): pass"
FAILS = "def work(): raise ValueError('the widget lost its shape')"
(PIP,) = Path(ensurepip.__file__).parent.glob("_bundled/pip-*.whl")


def search(in_bwrap, good, bad, *command):
    ends = ("--good", f"image:{good}", "--bad", f"image:{bad}", "--deterministic")
    return in_bwrap("run", *ends, "--repro", "r", "--markdown", "r.md", "--", *command).json["reproducer"]


def test_two_images_without_python_under_each_runtime(in_bwrap, bisect, images, registry, engine, tmp_path):
    good = registry.push(images.add("plain-1"), "app:1")
    bad = registry.push(images.add("plain-2", files={"etc/broken": ""}), "app:2")
    write(bisect.cwd, {"check.sh": "test ! -e /etc/broken || { echo the widget is broken >&2; exit 1; }"})
    made = search(in_bwrap, good, bad, "sh", "check.sh")
    assert (made["status"], made["in_an_image"], made["needs"]) == ("confirmed", True, [])
    assert f"--entrypoint sh {bad}@sha256:" in made["commands"].split("\n")[0]
    assert "It needs only a container runtime." in (bisect.cwd / "r.md").read_text()

    folder = shutil.move(bisect.cwd / "r", tmp_path / "another machine")
    for choice, start in (({}, ["docker", "run"]), ({"RUNTIME": "apptainer"}, ["apptainer", "exec"])):
        env = {"PATH": f"{engine.programs}:{os.environ['PATH']}", **choice}
        for side, status in (("good", 0), ("bad", 1)):
            done = subprocess.run(["sh", "run.sh", side], cwd=folder, env=env, capture_output=True, text=True)
            assert (done.returncode, "is broken" in done.stderr) == (status, side == "bad"), done.stderr
            assert engine.calls()[-1][:2] == start


def test_the_guilty_release_is_laid_over_the_image(in_bwrap, bisect, images, index, tmp_path):
    wheels = [index.add("lib", version, code) for version, code in {"1.0": WORKS, "1.1": FAILS, "1.2": FAILS}.items()]
    private = make_wheel(tmp_path, "private", "1.0+local")
    good = images.add("laid-1", base="python", wheels=[PIP, private, wheels[0]], pytest=True)
    bad = images.add("laid-2", base="python", wheels=[PIP, private, wheels[2]], pytest=True)
    write(bisect.cwd, {"test_it.py": "import lib, private\ndef test_work(): lib.work()"})
    made = search(in_bwrap, good, bad, "python", "-m", "pytest", "test_it.py")
    assert (made["status"], made["needs"]) == ("confirmed", ["the variable IMAGE"])
    assert "lib==1.1" in (bisect.cwd / "r/bad.txt").read_text()
    for file in (bisect.cwd / "r.md", bisect.cwd / "r/run.sh"):
        assert str(images.folder) not in file.read_text()


def test_a_package_that_no_index_has_leaves_the_two_images_as_they_are(in_bwrap, images, tmp_path):
    good = images.add("own-1", base="python", wheels=[PIP, make_wheel(tmp_path, "lib", "2.0a0+old", WORKS)])
    bad = images.add("own-2", base="python", wheels=[PIP, make_wheel(tmp_path, "lib", "2.1a0+new", FAILS)])
    made = search(in_bwrap, good, bad, "python", "-c", "import lib; lib.work()")
    assert (made["status"], made["needs"]) == ("confirmed", ["the variable GOOD_IMAGE", "the variable BAD_IMAGE"])
    assert "pip install" not in made["commands"]
