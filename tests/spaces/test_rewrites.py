"""Finding the commits that rewrote a culprit's lines."""

from matrix_bisect.envs.checkouts.git import Repository
from matrix_bisect.spaces.commits.rewrites import chains_of_rewrites, last_to_write, rewrites_of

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


def test_a_merge_that_drops_a_change_rewrites_it(repo):
    repo.commit({"code": "sound"})
    repo.git("branch", "side")
    culprit = repo.commit({"code": "broken"})
    repo.git("checkout", "-q", "side")
    repo.commit()
    repo.git("merge", "-q", "--no-ff", "--strategy=ours", "-m", "merge", "main")
    merge = repo.git("rev-parse", "HEAD")
    assert list(rewrites_of(Repository(repo.path), culprit, repo.commit())) == [merge]


def test_each_file_has_its_own_chain_of_rewrites_unless_it_changes_all_the_time(repo):
    repo.commit({"code": "sound", "version": "0"})
    culprit = repo.commit({"code": "broken", "version": "1"})
    commits = [repo.commit({"version": str(number)}) for number in range(2, 9)]
    chain = [repo.commit({"code": "mended", "version": "9"}), repo.commit({"code": "again"})]
    assert chains_of_rewrites(Repository(repo.path), culprit, chain[-1]) == [chain]
    assert chains_of_rewrites(Repository(repo.path), culprit, commits[1]) == [commits[:2]]


def test_no_writer_is_sought_in_a_root_commit_or_for_a_line_that_git_cannot_be_given(repo):
    old = repo.commit({".gitattributes": "data diff"})
    repo.git("checkout", "-q", "--orphan", "vendor")
    repo.commit({"vendored": "sound or not"})
    repo.git("checkout", "-q", "main")
    repo.git("merge", "-q", "--allow-unrelated-histories", "-m", "merge", "vendor")
    repo.commit({"data": "one\0two"})
    writer = repo.commit({"code": "written later"})
    fix = repo.commit({"vendored": "mended", "data": "three", "code": "mended"})
    assert last_to_write(Repository(repo.path), fix, since=old) == [writer]
