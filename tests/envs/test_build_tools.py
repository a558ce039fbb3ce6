"""The tools that build a source distribution can be pinned, or taken from a date."""

import pytest

from kit import make_sdist
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.resolving.resolver import Resolver
from matrix_bisect.envs.venv.cache import use_environment
from matrix_bisect.model.recipe import Packages

JANUARY = "2024-01-15T00:00:00Z"


@pytest.fixture(autouse=True)
def tools(index):
    index.add("tool", "1", date="2024-01-01")
    index.add("tool", "2", date="2024-02-01")


def built_with(job, **more):
    with use_environment(Resolver().resolve(Packages(requirements=("lib", "tool"), **more), job), job) as lease:
        assert lease.environment.members["tool"].version == ("1" if "as_of" in more else "2")
        return (lease.environment.site_packages / "lib.py").read_text()


def test_a_wheel_that_one_tool_built_is_never_served_for_another(index, job):
    make_sdist(index.folder, "lib", "1", build_requires=["tool"], build="from tool import VERSION as SOURCE")
    assert built_with(job, build_pins={"tool": "1"}) == "1"
    assert built_with(job, as_of=JANUARY) == "2"
    assert built_with(job, build_as_of=JANUARY) == "1"
    assert built_with(job, build_as_of=JANUARY, build_pins={"tool": "2"}) == "2"


def test_a_date_does_not_rule_out_a_tool_without_upload_times(index, job):
    index.add("undated", "7")
    make_sdist(index.folder, "lib", "1", build_requires=["undated"], build="from undated import VERSION as SOURCE")
    assert built_with(job, build_as_of=JANUARY) == "7"


def test_a_package_that_todays_tools_cannot_build_is_named_and_builds_with_those_of_its_day(index, job):
    build = "from tool import VERSION as SOURCE\nassert SOURCE == '1'"
    make_sdist(index.folder, "lib", "1", build_requires=["tool>=1"], build=build)
    wanted = Packages(requirements=("lib",))
    with pytest.raises(SetupFailed) as failure:
        Resolver().resolve(wanted, job)
    assert (failure.value.kind, failure.value.package) == ("unbuildable", "lib")
    assert Resolver().build_requirements(wanted, job) == ["tool>=1"]
    assert built_with(job, build_as_of=JANUARY) == "1"


@pytest.mark.parametrize(
    ("requirements", "package"),
    [(["tool==3"], "tool"), (["Ab_Sent"], "ab-sent"), (["foreign==1"], "foreign"), (["tool<2", "needy"], None)],
)
def test_a_conflict_names_the_package_that_cannot_be_had(index, job, requirements, package):
    index.add("foreign", "1", tag="py3-none-win_amd64")
    index.add("needy", "1", requires=["tool>=2"])
    with pytest.raises(SetupFailed) as failure:
        Resolver().resolve(Packages(requirements=tuple(requirements)), job)
    assert (failure.value.kind, failure.value.package) == ("conflict", package)
