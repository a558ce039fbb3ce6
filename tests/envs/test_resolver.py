"""Which releases "latest", "lowest", a date and a base environment lead to."""

import subprocess
import sys

import pytest
from uv import find_uv_bin

from kit import make_sdist, make_wheel
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.resolving.resolver import Resolver
from matrix_bisect.envs.venv.cache import use_environment
from matrix_bisect.model.recipe import Indexes, Packages


def versions(job, *requirements, **more):
    return Resolver().resolve(Packages(requirements=requirements, **more), job).versions


def test_latest_is_the_newest_for_this_python_though_the_index_does_not_say_which(index, job):
    index.add("lib", "1")
    for version in "23":
        index.add("lib", version, metadata="Requires-Python: >=4")
    assert versions(job, "lib", newest={"lib": False}) == {"lib": "1"}
    folder = Packages(indexes=Indexes(find_links=(str(index.folder),), no_index=True))
    assert [release.fits for release in Resolver().releases("lib", folder)] == [True, False, False]


def test_latest_does_not_step_back_to_suit_another_package(index, job):
    for version in "12":
        index.add("lib", version)
    index.add("app", "1", requires=["lib<2"])
    with pytest.raises(SetupFailed, match="lib<2"):
        versions(job, "lib", "app", newest={"lib": False})


def test_lowest_is_the_oldest_final_wheel_that_everything_allows(index, job, tmp_path):
    make_sdist(index.folder, "lib", "0.1")
    index.add("lib", "0.2", yanked=True)
    index.add("lib", "0.3", tag="py2-none-any")
    for version in ("1rc1", "1", "2", "3", "4"):
        index.add("lib", version, requires=["dep"])
    for version in "12":
        index.add("dep", version)
        index.add("other", version)
    app = make_wheel(tmp_path, "app", "1", requires=["lib>=3"])
    lowest = {"lowest": {"lib": ()}, "subjects": ("lib",)}
    assert versions(job, "lib", **lowest) == {"lib": "1", "dep": "2"}
    assert versions(job, "lib", "lib>1", **lowest)["lib"] == "2"
    assert versions(job, "lib", lowest={"lib": ("lib>=2", "lib>=4; python_version < '3'")})["lib"] == "2"
    assert versions(job, "lib", "other", f"app @ {app.as_uri()}", **lowest) == {
        "app": "1", "lib": "3", "dep": "2", "other": "2",
    }  # fmt: skip
    assert versions(job, "lib==4", **lowest)["lib"] == "4"


def test_a_further_date_costs_at_most_one_call_of_uv(index, job):
    for month in (1, 3, 5):
        for name, needs in (("app", ["lib"]), ("lib", ["dep"]), ("dep", [])):
            index.add(name, str(month), requires=needs, date=f"2024-0{month}-01")
    resolver = Resolver()

    def at(day):
        index.requests.clear()
        found = resolver.resolve(Packages(requirements=("app",), as_of=f"2024-{day}T00:00:00Z"), job).versions
        return set(found.values()), index.requests.count("/simple/app/")

    assert at("01-15")[0] == {"1"}
    assert at("03-15") == ({"3"}, 1)
    assert at("04-15") == ({"3"}, 0)


def test_what_the_base_environment_has_needs_no_index(index, job, tmp_path):
    index.add("lib", "1", requires=["speedup; extra == 'fast'"])
    index.add("speedup", "1")
    base = tmp_path / "base"
    subprocess.run([find_uv_bin(), "venv", "-q", "--python", sys.executable, base], check=True)
    subprocess.run([find_uv_bin(), "pip", "install", "-qnp", base, "-i", index.url, "lib[fast]"], check=True)
    index.add("lib", "2")
    index.add("more", "1")
    index.requests.clear()

    def resolve(*needs):
        app = make_wheel(tmp_path / str(len(needs)), "app", "1", requires=needs)
        asked = ("lib>=1", f"app @ {app.as_uri()}", "absent; python_version < '3'")
        return Resolver().resolve(Packages(requirements=asked, base_env=str(base)), job)

    with use_environment(resolve("lib[fast]"), job) as lease:
        subprocess.run([lease.environment.prefix / "bin/python", "-c", "import app, lib, speedup"], check=True)
    assert index.requests == []
    assert resolve("lib", "more").versions == {"app": "1", "lib": "1", "more": "1", "speedup": "1"}


def test_a_repository_that_cannot_be_fetched_is_named(index, job, tmp_path):
    with pytest.raises(SetupFailed) as raised:
        versions(job, f"My_Tool @ git+{(tmp_path / 'gone').as_uri()}")
    assert set(raised.value.git_packages) == {"my-tool"}
