"""Clones as people really have them: partial, with LFS or submodules, or out of git's reach."""

import os
import shutil
import subprocess

import pytest

from kit import Repo, write
from matrix_bisect.envs.checkouts.git import mirror
from matrix_bisect.envs.checkouts.slots import Checkouts
from matrix_bisect.envs.checkouts.submodules import absolute_url
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.jobs import Job
from matrix_bisect.model.recipe import Source

FORGE = "ssh://git@forge.invalid/team/"  # only ever reached through `insteadOf`


@pytest.fixture(autouse=True)
def own_settings(tmp_path, monkeypatch):
    write(tmp_path, {".gitconfig": '[protocol]\nallow = never\n[protocol "file"]\nallow = always\n'})
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("BISECT_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("GIT_CONFIG_GLOBAL", raising=False)


@pytest.fixture
def upstream(tmp_path):
    repo = Repo(tmp_path / "forge/top")
    repo.git("config", "uploadpack.allowFilter", "true")
    repo.git("config", "uploadpack.allowAnySHA1InWant", "true")
    return repo


def clone(upstream, *options, url=f"{FORGE}top"):
    """Only the clone's own configuration knows how to reach the server."""
    folder = upstream.path.parent.parent / "clone"
    rewrite = f"url.file://{upstream.path.parent}/.insteadOf={url.removesuffix('top')}"
    upstream.git("clone", "-q", "-c", rewrite, *options, url, folder)
    return Repo(folder)


def checked_out(repo, commit, checkouts=None):
    with (checkouts or Checkouts()).use(Source(str(repo.path), commit), "", Job(os.devnull)) as checkout:
        return checkout.top


def add_submodule(upstream, **settings):
    inner = Repo(upstream.path.with_name("inner"))
    inner.commit({"f": "inner"})
    upstream.git("submodule", "add", "-q", "../inner", "sub")
    for key, value in settings.items():
        upstream.git("config", "-f", ".gitmodules", f"submodule.sub.{key}", value)
    upstream.git("add", ".gitmodules")
    return inner, upstream.commit()


@pytest.mark.parametrize("filter", ["blob:none", "tree:0"])
def test_a_partial_clone_fetches_with_its_own_settings_and_no_token_is_written(upstream, tmp_path, filter):
    old = upstream.commit({"n": "old"})
    upstream.commit({"n": "new"})
    url = "https://ci:hunter2token@forge.invalid/top"
    partial = clone(upstream, f"--filter={filter}", "-o", "upstream", "-c", "http.extraHeader=X: hunter2token", url=url)
    assert (checked_out(partial, old) / "n").read_text() == "old"
    files = [file for file in (tmp_path / "cache").rglob("*") if file.is_file()]
    assert files and not any(b"hunter2token" in file.read_bytes() for file in files)


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="git-lfs is not installed")
def test_lfs_objects_come_from_the_clone_or_else_from_its_remote(upstream, tmp_path):
    upstream.git("lfs", "install", "--local")
    upstream.commit({".gitattributes": "*.bin filter=lfs -text"})
    old, new = (upstream.commit({"data.bin": text}) for text in ("old", "new"))
    assert (checked_out(upstream, old) / "data.bin").read_text() == "old"
    upstream.git("clone", "-q", "--no-checkout", "-o", "upstream", f"file://{upstream.path}", tmp_path / "clone")
    other = Repo(tmp_path / "clone")
    other.git("lfs", "install", "--local")
    for commit, text in ((old, "old"), (new, "new")):
        top = checked_out(other, commit)
        assert (top / "data.bin").read_text() == text
        assert Repo(top).git("status", "--porcelain") == ""


@pytest.mark.parametrize(
    ("parent", "expected"),
    [
        ("ssh://git@host/team/top.git", "ssh://git@host/team/sub.git"),
        ("git@host:top.git", "git@host:sub.git"),
        ("https://host/team/top/", "https://host/team/sub.git"),
        ("/srv/it's here/top", "/srv/it's here/sub.git"),
    ],
)
def test_a_relative_submodule_url_starts_from_its_parent(parent, expected):
    assert absolute_url("../sub.git", parent) == expected


def test_a_submodule_is_fetched_from_beside_the_remote_even_if_its_commit_is_on_no_branch(upstream):
    inner, first = add_submodule(upstream)
    inner.git("config", "uploadpack.allowAnySHA1InWant", "true")
    inner.git("checkout", "-q", "--detach")
    upstream.git("update-index", "--cacheinfo", f"160000,{inner.commit({'f': 'proposed'})},sub")
    second = upstream.commit()
    inner.git("checkout", "-q", "main")
    bare = clone(upstream, "-o", "upstream")
    assert [(checked_out(bare, commit) / "sub/f").read_text() for commit in (first, second)] == ["inner", "proposed"]


def test_a_mirror_finds_its_relative_submodules(upstream):
    _, commit = add_submodule(upstream)
    copy = mirror(f"file://{upstream.path}", Job(os.devnull))
    assert (checked_out(copy, commit) / "sub/f").read_text() == "inner"


def test_an_optional_submodule_is_there_only_for_those_who_have_it(upstream):
    _, commit = add_submodule(upstream, update="none", url="/nowhere")
    assert (checked_out(upstream, commit) / "sub/f").exists()
    bare = clone(upstream)
    assert list((checked_out(bare, commit) / "sub").iterdir()) == []
    bare.git("config", "submodule.sub.update", "checkout")
    with pytest.raises(SetupFailed, match=r"git config submodule\.sub\.update none"):
        checked_out(bare, commit)


@pytest.mark.parametrize("setting", [("GIT_DEFAULT_REF_FORMAT", "reftable"), ("GIT_DEFAULT_HASH", "sha256")])
def test_tags_reach_the_checkout_in_any_format_of_repository(tmp_path, monkeypatch, setting):
    monkeypatch.setenv(*setting)  # a git that is older than reftable ignores this
    repo = Repo(tmp_path / "project")
    commit = repo.commit()
    repo.git("tag", "-a", "-m", "release", "v1")
    for _ in range(2):
        described = subprocess.check_output(["git", "describe", "--dirty"], cwd=checked_out(repo, commit), text=True)
        assert described == "v1\n"


@pytest.mark.parametrize(
    ("first_lines", "expected"),
    [
        ("export GIT_TEST_ASSUME_DIFFERENT_OWNER=1", "git config --global --add safe.directory"),
        (
            'case "$*" in *version) echo git version 2.25.1; exit;; *--end-of-options*) exit 1;; esac',
            "git 2.33 or newer is needed",
        ),
    ],
)
def test_a_repository_that_git_cannot_read_is_explained(bisect, repo, tmp_path, first_lines, expected):
    repo.commits(2)
    write(tmp_path, {"bin/git": f'#!/bin/sh\n{first_lines}\nexec {shutil.which("git")} "$@"\n'})
    (tmp_path / "bin/git").chmod(0o755)
    path = f"{tmp_path}/bin:{bisect.env['PATH']}"
    ran = bisect.text("run", "--good", "HEAD~1", "--bad", "HEAD", "--", "false", env={"PATH": path})
    assert ran.status == 2 and expected in ran.err
