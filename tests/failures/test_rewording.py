"""Knowing a failure in the other words that the source has for it."""

import pytest

from matrix_bisect.envs.checkouts.git import Repository
from matrix_bisect.failures.rewording import Rewording
from matrix_bisect.spaces.commits.rewordings import rewordings_between


@pytest.mark.parametrize(
    ("old", "new", "before", "after"),
    [
        ("launch of {name} refused", "cannot start {name}", "E: launch of gemm refused", "E: cannot start gemm"),
        ("bad tile %d of %s\\n", "tile %d is not in %s\\n", "bad tile 3 of A[0]", "tile 3 is not in A[0]"),
        ("can\\'t open (really)", "missing file", "can't open (really)", "missing file"),
        ("shape is " + "%d " * 30 + "now", "x", "shape is " + "1 " * 90, "shape is " + "1 " * 90),  # and at once
        ("the disk is full", "no space", "the queue is full", "the queue is full"),
        ("{}", "no space", "anything at all", "anything at all"),
        ("tile", "block", "a tile is lost", "a tile is lost"),  # one word may stand in any message
    ],
)
def test_a_message_is_put_into_the_new_words_with_its_values(old, new, before, after):
    assert Rewording(old, new).apply(before) == after


@pytest.mark.parametrize(
    ("new", "is_reworded"),
    [
        ('if a:\n    die("queue has overflowed")\n', True),
        ("if a:\n    die('queue has overflowed')\n", True),
        ('if b:\n    die("queue has overflowed")\n', False),  # another check
        ('if a:\n    die("too many jobs")\n    die("queue has overflowed")\n', False),
    ],
)
def test_only_a_change_of_strings_alone_is_a_rewording(repo, new, is_reworded):
    ends = repo.commit({"code": 'if a:\n    die("too many jobs")\n'}), repo.commit({"code": new})
    found = rewordings_between(Repository(repo.path), *ends, "Error: queue has overflowed")
    assert found == ({Rewording("too many jobs", "queue has overflowed")} if is_reworded else set())
