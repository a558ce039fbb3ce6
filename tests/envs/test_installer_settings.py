"""We choose the releases that pip and uv would, under the same configuration."""

import os
import ssl
import subprocess
from datetime import datetime, timezone

import pytest
import trustme
from uv import find_uv_bin

from kit import make_sdist, make_wheel, write
from matrix_bisect.envs.indexes.cutoffs import parse_cutoff
from matrix_bisect.envs.resolving.resolver import Resolver
from matrix_bisect.envs.venv.cache import use_environment
from matrix_bisect.model.recipe import Indexes, Packages


def chosen(job, **more):
    """The version of lib that is installed, which must be the same whether we or uv choose it."""
    versions = set()
    for newest in ({}, {"lib": False}):
        resolution = Resolver().resolve(Packages(requirements=("lib",), newest=newest, **more), job)
        with use_environment(resolution, job):
            versions.add(resolution.versions["lib"])
    (version,) = versions
    return version


@pytest.fixture
def configure(job, monkeypatch, tmp_path):
    def configure(uv="", **variables):
        write(tmp_path, {"uv.toml": uv})
        for name, value in {"UV_NO_CONFIG": "0", "UV_CONFIG_FILE": tmp_path / "uv.toml", **variables}.items():
            monkeypatch.setenv(name, str(value))

    return configure


@pytest.mark.parametrize(
    ("uv", "variables", "expected"),
    [
        ('exclude-newer = "2024-06-01T00:00:00Z"', {}, "1"),
        ('exclude-newer = "2024-06-01T00:00:00Z"\nexclude-newer-package = { Lib = false }', {}, "2"),
        ('exclude-newer-package = { lib = "2024-06-01T00:00:00Z" }', {}, "1"),
        ("", {"UV_EXCLUDE_NEWER": "2024-06-01"}, "1"),
        ("", {"PIP_UPLOADED_PRIOR_TO": "2025-01-01"}, "1"),
        ("", {"PIP_UPLOADED_PRIOR_TO": "P1D"}, "2"),
        ("", {"PIP_PRE": "1"}, "3rc1"),
        ("", {"PIP_ALL_RELEASES": "lib"}, "3rc1"),
        ("", {"PIP_ALL_RELEASES": ":all:", "PIP_ONLY_FINAL": "lib"}, "2"),
    ],
)
def test_cutoffs_and_prereleases(index, job, configure, uv, variables, expected):
    for version, date in {"1": "2024-01-01", "2": "2025-01-01", "3rc1": "2025-02-01"}.items():
        index.add("lib", version, date=date)
    configure(uv, **variables)
    assert chosen(job) == expected


def test_a_lock_keeps_to_uvs_cutoff(bisect, index):
    index.add("lib", "1", date="2024-01-01")
    index.add("lib", "2", date="2025-01-01")
    write(bisect.cwd, {"m.toml": 'command = "true"\nrequirements = ["lib"]'})
    assert bisect("lock", "m.toml", env={"UV_EXCLUDE_NEWER": "2024-06-01"}).status == 0
    assert "lib==1\n" in (bisect.cwd / "locks/m.default.txt").read_text()


def test_pips_cutoff_spares_local_files(job, configure, tmp_path):
    wheel = make_wheel(tmp_path / "simple/lib", "lib", "5")
    write(wheel.parent, {"index.html": f'<a href="{wheel.name}">{wheel.name}</a>'})
    configure(PIP_UPLOADED_PRIOR_TO="P7D")
    assert chosen(job, indexes=Indexes(find_links=(str(wheel.parent),))) == "5"
    assert chosen(job, indexes=Indexes(extra_index_urls=((tmp_path / "simple").as_uri(),))) == "5"


@pytest.mark.parametrize("text", ["7 days", "1 week", "P7D", "PT168H", "6d 24h", "2026-01-03T01:00:00+01:00"])
def test_a_cutoff_may_be_a_duration(text):
    assert parse_cutoff(text, datetime(2026, 1, 10, tzinfo=timezone.utc)) == "2026-01-03T00:00:00Z"


@pytest.mark.parametrize(
    ("strategy", "expected"), [("", "1"), ("first-index", "1"), ("unsafe-first-match", "1"), ("unsafe-best-match", "2")]
)
def test_the_index_strategy(index, make_index, job, configure, strategy, expected):
    first = make_index()
    first.add("lib", "1")
    index.add("lib", "2")
    configure(f'index-strategy = "{strategy}"' if strategy else "", UV_INDEX=first.url)
    assert chosen(job) == expected


def test_a_folder_does_not_hide_the_first_index(index, job, configure, tmp_path):
    make_wheel(tmp_path / "wheels", "lib", "1")
    index.add("lib", "2")
    configure(UV_INDEX_STRATEGY="first-index", PIP_FIND_LINKS=tmp_path / "wheels")
    assert chosen(job) == "2"


def test_uvs_ignored_error_codes(index, make_index, job, configure):
    strict = make_index()
    strict.fault = lambda path: 401
    index.add("lib", "2")
    configure(f'[[index]]\nurl = "{strict.url}"\nignore-error-codes = [401]')
    assert chosen(job) == "2"


@pytest.mark.parametrize("store", ["uv's keyring", "pip's keyring", "uv auth", "netrc"])
def test_a_stored_password_is_found(make_index, job, configure, tmp_path, store):
    private = make_index(password="s3cret-p4ss")
    private.add("lib", "1")
    write(
        tmp_path,
        {"bin/keyring": "#!/bin/sh\necho s3cret-p4ss", "netrc": "machine 127.0.0.1 login ci password s3cret-p4ss"},
    )
    (tmp_path / "bin/keyring").chmod(0o755)
    keyring = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "PIP_INDEX_URL": private.url.replace("//", "//ci@")}
    configure(UV_CREDENTIALS_DIR=tmp_path / "store", PIP_INDEX_URL=private.url)
    if store == "uv auth":
        host = private.url.removesuffix("/simple")
        subprocess.run([find_uv_bin(), "auth", "login", host, "--username=ci", "--password=s3cret-p4ss"], check=True)
    elif store == "netrc":
        configure(NETRC=tmp_path / "netrc")
    else:
        configure('keyring-provider = "subprocess"' if store == "uv's keyring" else "", **keyring)
    assert chosen(job) == "1"


@pytest.mark.parametrize("variable", ["SSL_CERT_DIR", "REQUESTS_CA_BUNDLE"])
def test_a_companys_authority_is_trusted(make_index, job, configure, tmp_path, variable):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    file = write(tmp_path / "ca", {"company.crt": authority.cert_pem.bytes().decode()}) / "company.crt"
    private = make_index(tls=context)
    private.add("lib", "1")
    configure(PIP_INDEX_URL=private.url, **{variable: file.parent if variable == "SSL_CERT_DIR" else file})
    assert chosen(job) == "1"


@pytest.mark.parametrize("tool", ["pip", "uv"])
def test_a_configured_proxy_is_used(index, make_index, job, configure, monkeypatch, tool):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    proxy = make_index()
    proxy.add("lib", "1")
    answer = proxy._answer
    proxy._answer = lambda url, headers: answer(url.removeprefix(index.url.removesuffix("/simple")), headers)
    address = proxy.url.removesuffix("/simple")
    if tool == "pip":
        configure(PIP_PROXY=address)
    else:
        configure(f'http-proxy = "{address}"')
    assert chosen(job) == "1" and not index.requests


def test_pips_build_constraints_and_choice_of_formats(index, job, configure, tmp_path):
    for version in "12":
        index.add("tool", version)
    index.add("lib", "1")
    make_sdist(index.folder, "lib", "1", build_requires=["tool"], build="from tool import VERSION as SOURCE")
    configure(PIP_NO_BINARY="lib", PIP_BUILD_CONSTRAINT=write(tmp_path, {"c.txt": "tool<2"}) / "c.txt")
    with use_environment(Resolver().resolve(Packages(requirements=("lib",), subjects=("lib",)), job), job) as lease:
        assert (lease.environment.site_packages / "lib.py").read_text() == "1"
    make_sdist(index.folder, "lib", "2")
    configure(PIP_NO_BINARY="", PIP_ONLY_BINARY=":all:")
    assert chosen(job) == "1"


def test_a_source_distribution_beside_foreign_wheels_is_built_on_request(index, job):
    index.add("lib", "1")
    index.add("lib", "2", tag="py3-none-win_amd64")
    make_sdist(index.folder, "lib", "2")
    assert chosen(job, subjects=("lib",)) == "1"
    assert chosen(job, subjects=("lib",), allow_sdist=True) == "2"
