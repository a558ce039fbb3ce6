"""A fault of an index is never taken for a fault of a release."""

import pytest

from kit import Reply, make_sdist
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.indexes.locations import Location
from matrix_bisect.envs.indexes.network import fetch
from matrix_bisect.envs.indexes.pages import parse_page
from matrix_bisect.envs.indexes.settings import InstallerSettings
from matrix_bisect.envs.resolving.resolver import Resolver
from matrix_bisect.envs.venv.cache import use_environment
from matrix_bisect.model.recipe import Indexes, Packages

MAINTENANCE = Reply(body=b'<html><h1>Back soon</h1><a href="/status">Status</a></html>')
OUTAGES = {"401": 401, "403": 403, "407": 407, "maintenance": MAINTENANCE}


def install(job, *requirements, extra=None, **more):
    indexes = Indexes(extra_index_urls=(extra,) if extra else ())
    resolution = Resolver().resolve(Packages(requirements=requirements, indexes=indexes, **more), job)
    with use_environment(resolution, job):
        return resolution.versions


def failure_of(job, *requirements, **more):
    with pytest.raises(SetupFailed) as failure:
        install(job, *requirements, **more)
    return failure.value


@pytest.mark.parametrize("outage", OUTAGES)
def test_the_public_release_does_not_stand_in_for_an_extra_index_that_is_down(index, make_index, job, outage):
    private = make_index()
    private.add("lib", "2")
    index.add("lib", "1")
    index.add("app", "1", requires=["lib"])
    assert install(job, "app", extra=private.url) == {"app": "1", "lib": "2"}
    private.fault = lambda path: OUTAGES[outage]
    for asked in ("app", "lib==2", "lib>1"):
        assert failure_of(job, asked, extra=private.url).kind == "infra"
    assert failure_of(job, "lib", extra=private.url, newest={"lib": False}).kind == "infra"


@pytest.mark.parametrize("status", [401, 403])
def test_a_token_that_was_never_good_is_reported(index, make_index, job, status):
    private = make_index()
    private.fault = lambda path: status
    index.add("lib", "1")
    failure = failure_of(job, "lib", extra=private.url.replace("//", "//ci:expired@"))
    assert failure.kind == "infra" and "check its credentials" in failure.reason


@pytest.mark.parametrize("password", [None, "s3cret-p4ss"])
def test_an_index_that_answers_403_for_what_it_lacks_is_in_order(index, make_index, job, password):
    bucket = make_index(password=password)
    bucket.add("torch", "2")
    bucket.fault = lambda path: None if "torch" in path else 403
    index.add("lib", "1")
    url = bucket.url.replace("//", f"//ci:{password}@") if password else bucket.url
    assert install(job, "torch", "lib", extra=url, subjects=("lib",)) == {"lib": "1", "torch": "2"}
    assert install(job, "lib", extra=url, newest={"lib": False}) == {"lib": "1"}
    assert failure_of(job, "lib==7", extra=url).kind == "conflict"


@pytest.mark.parametrize(("fault", "named"), [(401, "401"), (429, "429"), (500, "500"), ("stall", "time")])
def test_a_fault_is_named_whether_it_hits_the_list_of_releases_or_a_file(index, job, monkeypatch, fault, named):
    index.add("lib", "1")
    monkeypatch.setenv("UV_HTTP_TIMEOUT", "1")
    index.fault = lambda path: fault if path.startswith("/simple/lib/") else None
    with pytest.raises(SetupFailed) as listing:
        Resolver().releases("lib", Packages())
    index.fault = lambda path: fault if path.startswith("/files/lib-1") else None
    for failure in (listing.value, failure_of(job, "lib==1")):
        assert failure.kind == "infra" and named in failure.reason

    index.fault = lambda path: None
    monkeypatch.delenv("UV_HTTP_TIMEOUT")
    assert install(job, "lib==1") == {"lib": "1"}


def test_an_only_index_that_answers_403_to_everything_is_at_fault(index, job):
    index.fault = lambda path: 403
    assert failure_of(job, "lib==1").kind == "infra"


@pytest.mark.parametrize("damage", ["cut short", "maintenance", "empty"])
@pytest.mark.parametrize("kind", ["wheel", "sdist"])
def test_a_file_that_does_not_arrive_is_neither_blamed_nor_passed_over(index, job, kind, damage):
    index.add("lib", "1")
    file = index.add("lib", "2") if kind == "wheel" else make_sdist(index.folder, "lib", "2")
    replies = {"cut short": Reply(body=file.read_bytes(), missing=200), "maintenance": MAINTENANCE, "empty": Reply()}
    index.fault = lambda path: replies[damage] if file.name in path else None
    for asked in ("lib", "lib==2"):
        failure = failure_of(job, asked)
        assert failure.kind == "infra", failure.reason


def test_an_outage_while_build_tools_are_fetched_does_not_make_a_release_unbuildable(index, job):
    index.add("tool", "1")
    make_sdist(index.folder, "lib", "1", build_requires=["tool"])
    for outage in (401, MAINTENANCE):
        index.fault = lambda path, outage=outage: outage if "tool" in path else None
        assert failure_of(job, "lib").kind == "infra"


@pytest.mark.parametrize(
    "page",
    [
        "",
        "<h1>Links for lib</h1>",
        '<meta name="pypi:repository-version" content="1.0">Nothing yet',
        '<a href="/simple/one/">one</a> <a href="/simple/Two_Words/">Two_Words</a>',
        "<title>lib</title>",
    ],
)
def test_a_listing_without_files_is_no_outage(page):
    assert not [file for file in parse_page(page, "http://localhost/simple/lib/", "lib") if "lib" in file.name]


@pytest.mark.parametrize("page", ["Down for maintenance", '<form>Sign in to see lib <a href="/help">Help</a></form>'])
def test_a_notice_is_no_listing(page):
    with pytest.raises(ValueError, match="it says"):
        parse_page(page, "http://localhost/simple/lib/", "lib")


def test_retry_after_is_honoured_within_a_bound(index):
    index.add("lib", "1")
    url, waits = f"{index.url}/lib/", []
    replies = iter([Reply(429, retry_after="7"), Reply(503, retry_after="Thu, 01 Jan 2015 00:00:00 GMT")])
    index.fault = lambda path: next(replies, None)
    assert fetch(url, Location(index.url), InstallerSettings(retries=0), pause=waits.append).ok
    assert waits == [7, 1]
    for asked, expected in (("25", [25, 25]), ("86400", [])):
        waits.clear()
        index.fault = lambda path, asked=asked: Reply(429, retry_after=asked)
        with pytest.raises(SetupFailed, match=f"Retry-After: {asked}"):
            fetch(url, Location(index.url), InstallerSettings(), pause=waits.append)
        assert waits == expected


def test_uv_is_run_again_once_a_busy_index_has_been_waited_for(index, job):
    index.add("lib", "1")
    replies = iter([Reply(429, retry_after="1")] * 2)
    index.fault = lambda path: next(replies, None)
    assert install(job, "lib") == {"lib": "1"}
