"""From a release to its repository and its commit."""

import pytest

from matrix_bisect.envs.checkouts.git import Repository
from matrix_bisect.spaces.commits.tags import commit_of, source_in_metadata


@pytest.mark.parametrize("spelling", ["1.2", "v1.2.0", "lib-1.2", "lib/v1.2", "release-1.2", "REL_1_2", "lib@1.2"])
def test_a_release_is_mapped_to_its_tag(repo, spelling):
    tagged = repo.commit()
    repo.git("tag", spelling)
    other = repo.commit()
    for tag in ("other-1.2", "v11.2", "v1.2.1", "v1.2rc1"):
        repo.git("tag", tag)
    assert commit_of(Repository(repo.path), "lib", "1.2") == tagged
    assert commit_of(Repository(repo.path), "lib", f"1.2+g{other[:7]}") == other


def test_the_repository_is_picked_from_a_packages_links():
    links = {"funding": "https://github.com/sponsors/someone", "issues": "https://github.com/org/lib/issues"}
    assert source_in_metadata(links) == "https://github.com/org/lib"
    assert (
        source_in_metadata({**links, "source": "https://git.example.org/lib/-/tree/main"})
        == "https://git.example.org/lib"
    )
    assert source_in_metadata({"homepage": "https://example.org"}) is None
