"""What a point's environment holds, and what can and cannot get into it."""

import json
import shutil
import ssl
import subprocess
import sys
from pathlib import Path

import pytest
import trustme
from uv import find_uv_bin

from kit import make_wheel, wait_for, write


def cell(bisect, code, *requirements, more="", options=(), **how):
    """Runs `code` in a matrix of one cell."""
    command = json.dumps(["python", "check.py"])
    write(bisect.cwd, {"m.toml": f"command = {command}\nrequirements = {json.dumps(requirements)}\n{more}"})
    write(bisect.cwd, {"check.py": code})
    return bisect("matrix", "m.toml", *options, **how).json["cells"][0]


def printed(result):
    assert result["status"] == "pass", result["reason"]
    return Path(result["log"]).read_text().splitlines()[-1]


def test_pips_configuration_is_honoured(bisect, make_index, tmp_path):
    main, extra = make_index(), make_index(password="s3cret-p4ss")
    for version in "12":
        main.add("first", version)
    extra.add("second", "1")
    make_wheel(tmp_path / "wheels", "third", "1")
    config = f"""
        [global]
        index-url = {main.url}
        extra-index-url = {extra.url.replace("//", "//ci:s3cret-p4ss@")}
        [install]
        find-links = {tmp_path}/wheels
    """
    write(tmp_path, {"pip.conf": config, "constraints.txt": "first<2"})
    del bisect.env["PIP_INDEX_URL"]
    env = {"PIP_CONFIG_FILE": str(tmp_path / "pip.conf"), "PIP_CONSTRAINT": str(tmp_path / "constraints.txt")}
    assert cell(bisect, "", "first", "second", "third", env=env)["installed"] == dict.fromkeys(
        ("first", "second", "third"), "1"
    )


def test_uvs_configuration_is_honoured(bisect, make_index):
    private = make_index()
    private.add("lib", "1")
    write(bisect.cwd, {"uv.toml": f'[[index]]\nurl = "{private.url}"\n'})
    assert cell(bisect, "", "lib", env={"UV_NO_CONFIG": ""})["installed"] == {"lib": "1"}


def test_pips_certificate_is_honoured(bisect, make_index, tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    private = make_index(tls=context)
    private.add("lib", "1")
    more = f'index-url = "{private.url}"\naxes.lib = {{ package = "lib", values = ["latest"] }}'
    assert "certificate" in cell(bisect, "", more=more)["reason"]
    assert cell(bisect, "", more=more, env={"PIP_CERT": str(tmp_path / "ca.pem")})["installed"] == {"lib": "1"}


def test_an_environment_is_reused_and_has_jit_caches_of_its_own(bisect, index):
    for version in "12":
        index.add("lib", version)
    code = "import os, sys; print(sys.prefix, os.environ['TRITON_CACHE_DIR'], os.environ['CUTE_DSL_CACHE_DIR'])"
    env = {"TRITON_CACHE_DIR": "/shared"}
    first, second, again = (printed(cell(bisect, code, f"lib=={v}", env=env)).split() for v in "121")
    assert first == again and len({*first, *second} - {"/shared"}) == 6


def test_the_wheel_of_an_extra_wins_a_collision(bisect, index):
    index.add("dsl", "1", requires=["z-base", "a-cu13; extra == 'cu13'"])
    for name in ("z-base", "a-cu13"):
        index.add(name, "1", files={f"core/m{n}.py": f"OWNER = {name!r}" for n in range(50)})
    code = "print({__import__(f'core.m{n}', fromlist='_').OWNER for n in range(50)})"
    result = cell(bisect, code, "dsl[cu13]")
    assert printed(result) == "{'a-cu13'}"
    assert "overwrite each other in 50 files" in result["notes"][0]


def test_an_override_that_moves_the_version_under_test_fails_loudly(bisect, index):
    for version in "12":
        index.add("lib", version)
    result = cell(bisect, "", more='override = ["lib==2"]\naxes.lib = { package = "lib", values = ["1"] }')
    assert (result["status"], result["reason"]) == ("unbuildable", "lib==1 was asked for, but 2 is installed")


def test_a_base_environment_is_layered_over_and_never_changed(bisect, index, tmp_path):
    base, env = tmp_path / "base", {**bisect.env, "UV_NO_CACHE": "1"}
    own = [make_wheel(tmp_path / "own", *release) for release in (("torch", "2.10.0a0+gitf1c49c9"), ("lib", "1"))]
    subprocess.run([find_uv_bin(), "venv", "-q", "-p", sys.executable, base], check=True, env=env)
    subprocess.run([find_uv_bin(), "pip", "install", "-q", "--no-index", "-p", base, *own], check=True, env=env)
    index.add("torch", "2.14.1")
    index.add("lib", "2", requires=["torch"])
    before = {file: file.stat().st_mtime_ns for file in base.rglob("*")}
    result = cell(
        bisect, "import lib, torch; print(lib.VERSION, torch.VERSION)", "lib==2", options=("--base-env", base)
    )
    assert printed(result) == "2 2.10.0a0+gitf1c49c9"
    assert result["installed"] == {"lib": "2", "torch": "2.10.0a0+gitf1c49c9"}
    assert {file: file.stat().st_mtime_ns for file in base.rglob("*")} == before


def test_an_inherited_library_path_keeps_the_driver_and_loses_the_rest(bisect, index, tmp_path):
    def library(path, number):
        path.parent.mkdir(exist_ok=True)
        source = f"int version(void) {{ return {number}; }}"
        subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", path], input=source, text=True, check=True)
        return path.read_bytes()

    library(tmp_path / "system/libcudnn.so.9", 1)
    library(tmp_path / "system/libcuda.so.1", 580)
    index.add("cudnn", "2", files={"nvidia/cudnn/lib/libcudnn.so.9": library(tmp_path / "wheel/lib.so", 2)})
    code = "import ctypes; print(*(ctypes.CDLL(name).version() for name in ('libcudnn.so.9', 'libcuda.so.1')))"
    assert printed(cell(bisect, code, "cudnn", env={"LD_LIBRARY_PATH": str(tmp_path / "system")})) == "2 580"


def test_a_test_that_writes_into_its_environment_changes_no_other(bisect, index):
    index.add("shared", "1")
    for version in "12":
        index.add("lib", version)
    look = "import shared; print(shared.VERSION)"
    assert printed(cell(bisect, look, "shared", "lib==1")) == "1"
    writer = cell(bisect, "import shared; open(shared.__file__, 'a').write('VERSION = 666')", "shared", "lib==2")
    assert "the environment was changed" in writer["notes"][0]
    for others in (["lib==1"], ["lib==2"], []):
        assert printed(cell(bisect, look, "shared", *others)) == "1"


@pytest.mark.parametrize("link_mode", ["hardlink", "copy"])
def test_the_bytecode_of_an_unchanged_package_is_shared(bisect, index, link_mode):
    index.add("heavy", "1")
    for version in "12":
        index.add("lib", version)
    code = """
        import sys
        compiled = []
        sys.addaudithook(lambda event, arguments: event == "compile" and compiled.append(arguments[1]))
        import heavy, lib
        print(*(file.split("/")[-2] for file in compiled), lib.VERSION)
    """
    bisect.env["UV_LINK_MODE"] = link_mode
    seen = [printed(cell(bisect, code, "heavy", f"lib=={version}")) for version in "12"]
    assert seen == ["heavy lib 1", "lib 2"]


def test_a_wheel_is_fetched_and_unpacked_once_though_its_index_allows_no_caching(bisect, index):
    index.add("heavy", "1")
    for version in "1234":
        index.add("lib", version)
    more = 'axes.lib = { package = "lib", values = ["1", "2", "3"] }'
    cell(bisect, "", "heavy", more=more, options=("-j", "3"))
    modules = list(bisect.cache.glob("envs/*/????????/env/lib/*/site-packages/heavy/__init__.py"))
    assert (len(modules), len({module.stat().st_ino for module in modules})) == (3, 1)
    shutil.rmtree(bisect.cache / "uv")
    assert printed(cell(bisect, "import heavy; print(heavy.VERSION)", "heavy", "lib==4")) == "1"


def test_gc_keeps_to_its_size_and_spares_what_is_in_use(bisect, index, tmp_path):
    for name in ("idle", "busy"):
        index.add(name, "1", "# " + "x" * (1 << 20))
    idle = printed(cell(bisect, "import sys; print(sys.prefix)", "idle"))
    script = f"touch {tmp_path}/began; until test -e {tmp_path}/go; do sleep 0.05; done; python -c 'import busy'"
    write(bisect.cwd, {"busy.toml": f'requirements = ["busy"]\ncommand = "{script}"'})
    assert bisect("gc").status == 0 and Path(idle).exists()
    with bisect.start("matrix", "busy.toml") as running:
        try:
            wait_for((tmp_path / "began").exists)
            assert "1 item in use stayed" in bisect("gc", "--max-size", "500K").json["notes"]
        finally:
            (tmp_path / "go").touch()
        running.communicate()
    assert running.returncode == 0 and not Path(idle).exists()
    bisect("gc", "--max-size", "500K")
    assert sum(file.lstat().st_size for file in bisect.cache.rglob("*") if not file.is_dir()) < 500 << 10
