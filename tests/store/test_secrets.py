"""Which values are published, and that runs can be repeated without the others."""

import json
import sqlite3
import zlib
from contextlib import closing

import pytest

from kit import wait_for, write
from matrix_bisect.support import secrets
from matrix_bisect.support.sensitivity import Sensitivity, judge
from matrix_bisect.support.supervisor import Log

TOKEN = "q8Zr2mK7vXw41pLd"


@pytest.fixture(autouse=True)
def nothing_known(monkeypatch):
    for name in ("_known", "_withheld", "_doubtful", "_readable"):
        monkeypatch.setattr(secrets, name, set())


def everything_in(*folders):
    """The bytes of all files, and of the history's compressed columns."""
    files = [file for folder in folders for file in folder.rglob("*") if file.is_file()]
    found = [file.read_bytes() for file in files]
    for file in (file for file in files if file.name == "history.sqlite"):
        with closing(sqlite3.connect(file)) as db:
            for table in ("runs", "probes", "cells", "facts", "blobs"):
                values = [value for row in db.execute(f"SELECT * FROM {table}") for value in row]
                found += [zlib.decompress(value) for value in values if isinstance(value, bytes)]
    return b"\n".join(found).decode(errors="replace")


@pytest.mark.parametrize(
    ("expected", "pairs"),
    [
        ("SECRET", f"PGPASSWORD=postgres GH_PAT=abc db_pass=x1 CI_JOB_JWT_V2=a.b.c LICENSE={TOKEN} X=--key={TOKEN}"),
        ("SECRET", f"AWS_SECRET_ACCESS_KEY=/no/such/file HOOK=https://chat.example/{TOKEN}"),
        ("UNKNOWN", "LICENSE=correct-horse-battery DB=hunter2 SERVER=https://db.example X=" + "a1" * 20),
        ("HARMLESS", "A=1 SHOULD_PASS=true X=fast X=bfloat16 X=sm_100a X=2.9.0.dev20260101+cu128 X={work}/out"),
        ("HARMLESS", f"TOKENIZERS_PARALLELISM=false MAX_TOKENS=4096 TOKEN_FILE=/run/{TOKEN} SSH_AUTH_SOCK=/tmp/a"),
        ("HARMLESS", "TORCH_CUDA_ARCH_LIST=8.0;9.0+PTX ATTENTION_BACKEND=flash_attention_2 MODEL=Qwen2ForCausalLM"),
    ],
)
def test_a_variable_is_judged_by_its_name_and_its_value(expected, pairs):
    judged = {pair: judge(*pair.split("=", 1)) for pair in pairs.split()}
    assert judged == dict.fromkeys(judged, Sensitivity[expected])


def test_the_user_can_name_a_variable_as_public(monkeypatch):
    monkeypatch.setenv("BISECT_PUBLIC_VARIABLES", "OTHER,CACHE_KEY")
    secrets.declare({"CACHE_KEY": TOKEN})
    assert secrets.redact_data({"env": {"CACHE_KEY": TOKEN}, "detail": TOKEN})["detail"] == TOKEN


@pytest.mark.parametrize(
    "id", ["test_postgres.py::test_a", "db/postgres/t.py::T::test[postgres]", "t.py::test[https://a:b@host-[1] x]"]
)
def test_masking_never_alters_a_test_id(id, tmp_path):
    secrets.learn_variables({"POSTGRES_PASSWORD": "postgres"})
    line, masked = (f"FAILED {id} - wrong password: ['{word}']\n" for word in ("postgres", "****"))
    data = {"tests": [{"id": id, "detail": line}], "select": [id], "name": "postgres"}
    assert secrets.redact_data(data) == {**data, "tests": [{"id": id, "detail": masked}]}
    log = Log(str(tmp_path / "log"), secrets.known(), secrets.pattern_for(tuple(secrets.known())))
    for byte in line.encode():
        log.add(0, bytes([byte]))
    log.close()
    assert (tmp_path / "log").read_text() == masked


def test_what_is_sealed_comes_back_only_where_the_secret_is_known():
    secrets.declare({"API_TOKEN": f'{TOKEN}"\\', "PASSWORD": "abc"})
    probe = {"commands": [["curl", f'Bearer {TOKEN}"\\']], "env": {"PASSWORD": "abc", "MODE": "abc"}}
    sealed = secrets.seal(probe)
    assert TOKEN not in json.dumps(sealed) and sealed["env"]["PASSWORD"] != "abc"
    assert secrets.unseal(sealed) == probe
    secrets._known.clear()
    secrets._withheld.clear()
    assert secrets.unseal(sealed) == sealed


def test_a_sweep_publishes_no_secret_yet_sees_which_variable_changed_and_can_be_rerun(bisect, tmp_path):
    def night(token, status):
        matrix = f"""
            command = ["sh", "check.sh"]
            env = {{ HF_TOKEN = "{token}", LICENSE = "correct-horse-battery", PIN = "x9!k2$z", MODE = "fast" }}
            axes.kind.values = [{{ name = "flash_attention", env = {{ KIND = "flash_attention" }} }}]
        """
        script = f'echo $HF_TOKEN $LICENSE $OTHER; test "$PIN$LICENSE" = "$(cat wanted)" || exit 9; exit {status}'
        write(bisect.cwd, {"m.toml": matrix, "check.sh": script, "wanted": "x9!k2$zcorrect-horse-battery"})
        return bisect("sweep", "m.toml", "--deterministic", "--out", tmp_path / "site", env={"OTHER": TOKEN}).json

    night("first-token", 0)
    result = night("second-token", 1)
    (finding,) = result["findings"]
    assert list(finding["changes"]) == ["$HF_TOKEN"]
    shown = result["cells"][0]["point"]["env"]
    assert (shown["MODE"], shown["KIND"]) == ("fast", "flash_attention")
    assert bisect.sh(finding["reproduce"], cwd=tmp_path).status == 1
    kept = everything_in(bisect.home, tmp_path / "site")
    assert [word for word in ("first-token", "second-token", "correct-horse", "x9!k2", TOKEN) if word in kept] == []


def test_a_killed_run_leaves_no_secret_and_is_resumed_once_that_is_set_again(bisect, tmp_path):
    tests = f"""
        import os, time
        def test_leak(): assert os.environ["API_TOKEN"] == ""
        def test_wait():
            if not os.path.exists("{tmp_path}/began"):
                open("{tmp_path}/began", "w").close()
                time.sleep(60)
            assert (len(os.environ["API_TOKEN"]), len(os.environ["FLAVOUR"])) == (16, 19)
    """
    write(bisect.cwd, {"test_a.py": tests, "m.toml": 'command = "pytest -vv"\nrequirements = ["pytest"]'})
    with bisect.fork("matrix", "m.toml", "--env", f"API_TOKEN={TOKEN}", "--env", "FLAVOUR=rum_and_raisin_cone") as run:
        wait_for((tmp_path / "began").exists)
        run.kill()
    wait_for(lambda: not list(bisect.cache.glob("tmp/*/*/*.jsonl")))
    refused = bisect.text("resume")
    assert refused.status == 2 and "set API_TOKEN" in refused.err
    resumed = bisect("resume", env={"API_TOKEN": TOKEN})
    assert [test["outcome"] for test in resumed.json["cells"][0]["tests"]] == ["fail", "pass"]
    assert TOKEN not in resumed.out + everything_in(bisect.home, bisect.cache)
