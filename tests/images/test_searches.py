"""Searches between images and inside them, under bubblewrap."""

import os

import pytest

from kit import Repo, make_wheel, project_files

pytestmark = pytest.mark.images

HEALTHY = ["sh", "-c", "test ! -e /etc/broken || { echo the widget is broken >&2; exit 1; }"]
BROKEN = {"etc/broken": ""}
WORKS = "def work(): pass"
FAILS = "def work(): raise ValueError('the widget lost its shape')"
USES_LIB = ["python", "-c", "import lib; lib.work()"]


def ends(good, bad):
    return ["--good", f"image:{good}", "--bad", f"image:{bad}", "--deterministic"]


def tried(result):
    return {sample["candidate"]: sample["outcome"] for sample in result.json["levels"][0]["samples"]}


def test_nightlies_in_a_registry_with_gaps_and_a_pruned_tag(in_bwrap, images, registry):
    for day in (1, 2, 4, 5, 8, 9):
        system = {"libcudnn": "9.2" if day >= 8 else "9.1", "bash": str(day), "zlib": "1"}
        image = images.add(f"day{day}", files=BROKEN if day >= 8 else {}, system=system)
        registry.push(image, f"app:nightly-2026-07-0{day}")
    registry.push(images.reference("day9"), "app:nightly-2026-07-06-arm64")
    registry.prune("app:nightly-2026-07-04")

    name = f"{registry.host}/app"
    result = in_bwrap(
        "run", *ends(f"{name}:nightly-2026-07-01", f"{name}:nightly-2026-07-09"), "--scan", "--", *HEALTHY
    )
    assert (result.status, result.culprits()) == (0, [("image", name, "nightly-2026-07-08")])
    (culprit,) = result.json["culprits"]
    assert (culprit["previous"], culprit["detail"]) == ("nightly-2026-07-05", images.digest("day8"))
    assert tried(result)["nightly-2026-07-04"] == "infra"
    assert len(tried(result)) == 6
    assert result.json["candidates"] == ["libcudnn 9.1 -> 9.2", "bash 5 -> 8"]
    assert "libcudnn 9.1 -> 9.2" in result.json["reason"]

    result = in_bwrap("run", *ends(f"{name}:nightly-2026-07-03", f"{name}:nightly-2026-07-09"), "--", *HEALTHY)
    assert result.status == 2
    assert "no tag nightly-2026-07-03; the nearest that it has: nightly-2026-07-02, nightly-2026-07-04" in result.err

    registry.close()
    result = in_bwrap("run", *ends(f"{name}:nightly-2026-07-01", f"{name}:nightly-2026-07-09"), "--", *HEALTHY)
    assert (result.status, result.json["culprits"]) == (3, [])
    assert "cannot list the tags" in result.json["error"]


def test_from_two_tags_to_the_release_and_its_commit(in_bwrap, bisect, images, index, tmp_path):
    source, commits = Repo(tmp_path / "lib"), {}
    for version, code in {"1.0": WORKS, "1.1": WORKS, "1.2": FAILS, "1.3": FAILS}.items():
        commits[version] = source.commit({"src/lib/__init__.py": code, **project_files("lib", "1")})
        source.commit()
        source.git("tag", f"v{version}")
        index.add("lib", version, code)
    wheels = {version: next(index.folder.glob(f"lib-{version}-*")) for version in commits}
    for tag, lib in {"v1.0": "1.0", "v1.1": "1.0", "v1.10": "1.3", "v2.0": "1.3"}.items():
        private = make_wheel(tmp_path, "private", f"{tag[1:]}.dev1+g1234")  # which is on no index
        images.add(tag, base="python", wheels=[wheels[lib], private], env={"BUILD": tag})

    between = ends(images.reference("v1.0"), images.reference("v2.0"))
    result = in_bwrap("run", *between, "--source", f"lib={source.path}", "--", *USES_LIB)
    assert result.culprits() == [
        ("image", f"oci:{images.folder}", "v1.10"),
        ("pin", "lib", "1.3"),
        ("version", "lib", "1.2"),
        ("commit", "lib", commits["1.2"]),
    ]
    assert "with lib put back, the bad image was good" in [check["text"] for check in result.json["proof"]["checks"]]
    again = bisect.sh(result.json["reproduce"])
    assert (again.status, "the widget lost its shape" in again.err) == (1, True)


def test_a_package_that_no_index_has_fails_only_with_a_variable(in_bwrap, images, index, tmp_path):
    picky = "import os\ndef work(): assert os.environ.get('MODE') != 'fast', 'the fast path is wrong'"
    old = make_wheel(tmp_path, "lib", "2.0a0+old", WORKS)
    new = make_wheel(tmp_path, "lib", "2.1a0+new", picky)
    good = images.add("both-1", base="python", wheels=[old], env={"MODE": "safe", "OTHER": "1"})
    bad = images.add("both-2", base="python", wheels=[new], env={"MODE": "fast"})
    result = in_bwrap("run", *ends(good, bad), "--no-index", "--", *USES_LIB)
    assert result.culprits()[1:] == [
        ("pin", "lib", "2.1a0+new"),
        ("version", "lib", "2.1a0+new"),
        ("variable", "MODE", "fast"),
    ]
    assert index.requests == []


def test_a_package_that_the_bad_image_lost(in_bwrap, images, tmp_path):
    lib = make_wheel(tmp_path, "lib", "1.0", "import importlib.util as u\ndef work(): assert u.find_spec('codec')")
    good = images.add("lost-1", base="python", wheels=[lib, make_wheel(tmp_path, "codec", "3.0")])
    bad = images.add("lost-2", base="python", wheels=[lib])
    result = in_bwrap("run", *ends(good, bad), "--no-index", "--", *USES_LIB)
    assert result.culprits()[1:] == [("pin", "codec", None)]


def test_an_innocent_package_is_not_blamed_for_another_build_or_the_system(in_bwrap, images, tmp_path):
    def wheels(code, other):
        return [make_wheel(tmp_path / other, "lib", "1.0", code), make_wheel(tmp_path, "other", other)]

    good = images.add("built-1", base="python", wheels=wheels(WORKS, "1"), system={"libnccl2": "2.20", "vim": "8"})
    bad = images.add("built-2", base="python", wheels=wheels(FAILS, "2"), system={"libnccl2": "2.21", "vim": "9"})
    result = in_bwrap("run", *ends(good, bad), "--", *USES_LIB)
    assert [kind for kind, _, _ in result.culprits()] == ["image"]
    assert result.json["candidates"] == ["libnccl2 2.20 -> 2.21", "lib 1.0 (another build)", "vim 8 -> 9"]


def test_a_path_of_the_bad_image_is_not_blamed_and_its_second_cause_is_told(in_bwrap, images, tmp_path):
    code = "import os, plugin\ndef work():\n    if {} or os.path.exists('/etc/broken'): raise ValueError('no shape')"

    def image(number, files, nccl):
        lib = make_wheel(tmp_path, "lib", f"{number}.0", code.format(number == 2))
        files |= {f"opt/v{number}/plugin.py": ""}
        more = {"files": files, "env": {"PYTHONPATH": f"/opt/v{number}"}, "system": {"libnccl2": nccl}}
        return images.add(f"twice-{number}", base="python", wheels=[lib], **more)

    result = in_bwrap("run", *ends(image(1, {}, "2.20"), image(2, dict(BROKEN), "2.21")), "--no-index", "--", *USES_LIB)
    assert result.culprits()[1:] == [("pin", "lib", "2.0"), ("version", "lib", "2.0")]
    assert "With lib put back, the bad image still fails" in result.json["reason"]
    assert (result.json["candidates"], result.json["constraint"]) == (["libnccl2 2.20 -> 2.21", "$PYTHONPATH"], None)


@pytest.mark.parametrize("runs_here", [True, False])
def test_by_hand(bisect, images, runs_here):
    tags = [f"hand-{runs_here}-{number}" for number in range(5)]
    good, *_, bad = (images.add(tag, env={"MODE": "fast" if tag >= tags[3] else "safe"}) for tag in tags)
    offered = {tag: f"{images.reference(tag)}@{images.digest(tag)}" for tag in tags}
    runtime = "bwrap" if runs_here else "pyxis"
    check = ["sh", "-c", 'test "$MODE" = safe']
    result = bisect("run", "--by-hand", "--runtime", runtime, *ends(good, bad)[:-1], "--", *check)
    assert not list(bisect.cache.glob("images/*/root"))

    while result.json["status"] == "waiting":
        (probe,) = result.json["next"]
        if probe["kind"] == "image":
            assert probe["image"] == offered[probe["label"]]
            images.add(probe["label"], env={"MODE": "the tag has moved"})
        passes = bisect.typed(probe["command"]).status == 0 if runs_here else probe["label"] < tags[3]
        result = bisect("mark", "good" if passes else "bad")
    inside = [("variable", "MODE", "fast")] if runs_here else []
    assert result.culprits() == [("image", f"oci:{images.folder}", tags[3]), *inside]
    assert offered[tags[3]].endswith("@" + result.json["culprits"][0]["detail"])
    assert ("needs a container runtime" in result.json["reason"]) != runs_here


@pytest.mark.parametrize("guilty", ["code", "image"])
def test_the_code_or_the_image(in_bwrap, images, repo, guilty):
    old = images.add(f"{guilty}-1")
    images.add(f"{guilty}-2", files=BROKEN if guilty == "image" else {})
    new = images.add(f"{guilty}-3", files=BROKEN if guilty == "image" else {})
    good = repo.commit({"check.sh": HEALTHY[2]})
    middle = repo.commit({"check.sh": "echo the code is broken >&2; exit 1"} if guilty == "code" else None)
    repo.commit()
    options = ["--good", good, "--good-image", old, "--bad-image", new, "--deterministic"]
    result = in_bwrap("run", *options, "--", "sh", "check.sh")
    assert [value for _, _, value in result.culprits()] == [middle if guilty == "code" else "image-2"]
    assert f"only the change to the {guilty} matters" in result.json["notes"]


def test_commits_are_built_and_run_on_the_images_python(in_bwrap, images, repo, tmp_path):
    image = images.add("host", base="python", wheels=[make_wheel(tmp_path, "private", "1.0+local")])
    files = project_files("lib", needs=["private"])
    files["backend.py"] += "\nimport os; assert os.path.exists('/etc/tag'), 'built outside the image'"
    good = repo.commit({"src/lib/__init__.py": f"import private\n{WORKS}", **files})
    culprit = repo.commit({"src/lib/__init__.py": FAILS})
    repo.commit()
    result = in_bwrap("run", "--good", good, "--image", image, "--deterministic", "--no-index", "--", *USES_LIB)
    assert [value for _, _, value in result.culprits()] == [culprit]


def test_a_floating_tag_is_swept_and_bisected(in_bwrap, bisect, images, index, repo):
    wheels = [index.add("lib", version, code) for version, code in {"1.0": WORKS, "1.1": FAILS, "1.2": FAILS}.items()]
    images.add("stable", base="python", wheels=wheels[:1])
    images.add("nightly", base="python", wheels=wheels[:1])
    folder = os.path.relpath(images.folder, bisect.cwd / "matrices")
    matrix = f"""
        command = "python -c 'import lib; lib.work()'"
        axes.base = {{ image = "oci:{folder}", values = ["stable", "nightly"] }}
    """
    repo.commit({"matrices/default.toml": matrix})

    def sweep():
        return in_bwrap("sweep", "--deterministic", "--repeats", "1", "--out", bisect.folder / "out")

    first = sweep()
    assert (first.status, first.by_id()) == (0, {"base=stable": "pass", "base=nightly": "pass"})
    assert first.json["cells"][1]["point"]["image"] == f"{images.reference('nightly')}@{images.digest('nightly')}"

    images.add("nightly", base="python", wheels=wheels[2:])
    repo.commit()
    (finding,) = sweep().json["findings"]
    assert (finding["state"], finding["cells"], "(image)" in finding["changes"]) == ("new", ["base=nightly"], True)
    found = [(culprit["kind"], culprit["value"]) for culprit in finding["culprits"]]
    assert found == [("image", f"nightly@{images.digest('nightly')[7:19]}"), ("pin", "1.2"), ("version", "1.1")]

    cells = in_bwrap("run", "--good", "base=stable", "--bad", "base=nightly", "--deterministic")
    assert [kind for kind, _, _ in cells.culprits()] == ["axis", "image", "pin", "version"]
