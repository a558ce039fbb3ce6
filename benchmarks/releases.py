"""64 releases of a package that imports pandas, beside hand-written loops; and 200 changed pins."""

import subprocess
import sys

from uv import find_uv_bin

from harness import heading, row, timed, workplace
from kit import Bisect, make_wheel, write

CHECK = "import app; assert app.fine"
WANTED = sys.argv[1:] or ["releases", "pins"]


def halve(folder, bisect, make, install):
    """What people write by hand: a fresh environment for each probe, and the ends taken on trust."""
    good, bad = 0, 63
    while bad - good > 1:
        middle = (good + bad) // 2
        python = folder / f"env{middle}/bin/python"
        for command in ([*make, python.parent.parent], [*install(python), f"app==1.{middle}"]):
            subprocess.run(command, env=bisect.env, check=True, capture_output=True)
        passed = subprocess.run([python, "-c", CHECK], env=bisect.env, capture_output=True).returncode == 0
        good, bad = (middle, bad) if passed else (good, middle)
    assert bad == 41


def releases(folder):
    wheels, bisect, uv = folder / "wheels", Bisect(folder), find_uv_bin()
    subprocess.run(
        [sys.executable, "-m", "pip", "download", "-q", "-d", wheels, "pandas"], check=True, capture_output=True
    )
    for minor in range(64):
        make_wheel(wheels, "app", f"1.{minor}", f"import pandas\nfine = {minor < 41}", requires=["pandas"])
    links = ("--no-index", "--find-links", wheels)
    bisect.env["UV_CACHE_DIR"] = str(folder / "downloads")

    def with_uv(name):
        make = [uv, "venv", "-p", sys.executable]
        return timed(lambda: halve(folder / name, bisect, make, lambda p: [uv, "pip", "install", "-p", p, *links]))[1]

    with_uv("warm-up")
    make = [sys.executable, "-m", "venv"]
    with_pip = timed(lambda: halve(folder / "pip", bisect, make, lambda p: [p, "-m", "pip", "install", *links]))[1]
    ends = ("--package", "app", "--good", "1.0", "--bad", "1.63", "--deterministic")
    result, mine = timed(lambda: bisect("run", *ends, *links, "--", "python", "-c", CHECK))
    assert result.culprits() == [("version", "app", "1.41")]
    for name, peer, goal in (("uv", with_uv("uv"), 0.6), ("venv and pip", with_pip, 0.1)):
        row(f"64 releases over pandas, against {name}", f"{peer:.1f} s", f"{mine:.1f} s", f"{mine / peer:.2f}", goal)


def pins(folder):
    bisect, names = Bisect(folder), [f"p{number:03}" for number in range(200)]
    for version in "12":
        write(bisect.cwd, {f"{version}.txt": "".join(f"{name}=={version}\n" for name in names)})
        for name in names:
            make_wheel(folder / "wheels", name, version)
    options = ("--good", "1.txt", "--bad", "2.txt", "--no-index", "--find-links", folder / "wheels", "--deterministic")
    for what, goal, choices in (("One culprit", 12, [[0], [77], [199]]), ("A pair", 30, [[3, 190], [120, 121]])):
        probes = []
        for chosen in ([names[at] for at in some] for some in choices):
            code = f"assert any(__import__(name).VERSION == '1' for name in {chosen})"
            result, _ = timed(lambda code=code: bisect("run", *options, "--", "python", "-c", code))
            assert sorted(name for kind, name, _ in result.culprits() if kind == "pin") == chosen
            probes.append(sum(result.json["probes"].values()))
        row(f"{what} among 200 pins", "", f"at most {max(probes)} probes", "", goal)


heading("Work", "Peer", "Ours", "Ratio", "Goal")
for name in WANTED:
    with workplace() as folder:
        {"releases": releases, "pins": pins}[name](folder)
