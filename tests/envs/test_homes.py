"""Each point's own home folder: what it shares with the user's, and what it keeps apart."""

from pathlib import Path

import pytest

from kit import write
from matrix_bisect.envs.venv.homes import private_home
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.files import remove, source_files

SHARED = (".netrc", ".aws/credentials", ".cache/huggingface/token", ".cache/torch/hub/a.pth", ".triton/llvm/clang")
APART = (".cache/lib/1.0/kernel", ".cache/torch/kernels/a", ".triton/cache/a", ".nv/ComputeCache/a", ".cupy/k/a")


@pytest.fixture
def user(tmp_path, monkeypatch):
    monkeypatch.setenv("BISECT_CACHE", str(tmp_path / "cache"))
    return write(tmp_path / "user", dict.fromkeys((*SHARED, *APART), "the user's"))


def home_of(point, user, **variables):
    return Path(private_home(user.parent / point, {"HOME": str(user), **variables})["HOME"])


def test_downloads_and_credentials_are_shared_and_compile_caches_are_not(user):
    first, second = home_of("first", user), home_of("second", user)
    assert [name for name in (*SHARED, *APART) if (first / name).exists()] == list(SHARED)
    downloads = (".cache/huggingface/hub/model", ".cache/pip/wheel", ".cache/whisper/tiny.pt")
    write(first, dict.fromkeys((*APART, *downloads), "the first point's"))
    assert [name for name in (*APART, *downloads) if (second / name).exists()] == list(downloads)
    assert (home_of("first", user) / APART[0]).read_text() == "the first point's"
    assert {(user / name).read_text() for name in APART} == {"the user's"}


def test_an_xdg_cache_elsewhere_is_treated_alike(user, tmp_path):
    elsewhere = write(tmp_path / "scratch", {"huggingface/model": "", "lib/kernel": ""})
    own = Path(
        private_home(tmp_path / "point", {"HOME": str(user), "XDG_CACHE_HOME": str(elsewhere)})["XDG_CACHE_HOME"]
    )
    assert (own / "huggingface/model").exists() and not (own / "lib").exists()


def test_a_large_model_of_an_unknown_library_is_shared_without_its_folder(user):
    for name in ("weights.safetensors", "kernels.so"):
        with (user / ".cache/lib/1.0" / name).open("wb") as file:
            file.truncate(1 << 30)
    assert [file.name for file in (home_of("point", user) / ".cache/lib/1.0").iterdir()] == ["weights.safetensors"]


def test_the_user_can_share_more(user):
    home = home_of("point", user, BISECT_SHARED_CACHES="lib, torch/")
    assert (home / APART[0]).exists() and (home / APART[1]).exists()
    with pytest.raises(UsageError, match="must be a folder inside"):
        home_of("point", user, BISECT_SHARED_CACHES="../.ssh")


def test_our_searches_and_our_cleanup_never_reach_the_users_files(user, tmp_path):
    home_of("work/jit", user)
    before = sorted(user.rglob("*"))
    assert list(source_files(tmp_path / "work")) == []
    remove(tmp_path / "work")
    assert sorted(user.rglob("*")) == before and not (tmp_path / "work").exists()


def test_a_cache_that_is_named_by_the_version_does_not_move_the_blame(bisect, repo, tmp_path):
    commits = [repo.commit({"n": str(n), "version": str(n // 4)}) for n in range(8)]
    script = 'f=~/.cache/$(cat version); test -e "$f" || cp n "$f"; test $(cat "$f") -lt 6'
    (tmp_path / "user").mkdir()
    ends = ("--good", commits[0], "--bad", commits[-1])
    result = bisect("run", *ends, "--deterministic", "--", "sh", "-c", script, env={"HOME": str(tmp_path / "user")})
    assert result.culprits()[-1][2] == commits[6]
