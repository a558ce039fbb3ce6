"""Finding the commits that rewrote a culprit's lines."""

from matrix_bisect.envs.checkouts.git import Repository
from matrix_bisect.spaces.commits.rewrites import rewrites_of

TEXT = "{}\n\n\n\n{}\n".format


def test_a_merge_is_a_rewrite_only_if_it_changes_the_lines_itself(repo):
    repo.commit({"code": TEXT("sound", "old")})
    repo.git("checkout", "-qb", "side")
    culprit = repo.commit({"code": TEXT("broken", "old")})
    repo.git("checkout", "-q", "main")
    repo.commit({"code": TEXT("sound", "new")})
    honest = repo.merge("side")
    assert list(rewrites_of(Repository(repo.path), culprit, honest)) == []

    repo.git("checkout", "-q", "side")
    repo.commit()
    repo.git("checkout", "-q", "main")
    repo.git("merge", "-q", "--no-ff", "--no-commit", "side")
    mending = repo.commit({"code": TEXT("sound", "new")})
    assert list(rewrites_of(Repository(repo.path), culprit, repo.commit())) == [mending]


def test_a_merge_that_rewrites_one_line_does_not_hide_the_rewrite_of_a_line_that_it_only_brings_in(repo):
    repo.commit({"code": "sound", "version": "one"})
    repo.git("checkout", "-qb", "side")
    culprit = repo.commit({"code": "broken", "version": "two"})
    repo.git("checkout", "-q", "main")
    repo.git("merge", "-q", "--no-ff", "--no-commit", "side")
    merge = repo.commit({"version": "three"})
    mending = repo.commit({"code": "mended"})
    assert list(rewrites_of(Repository(repo.path), culprit, mending)) == [merge, mending]
