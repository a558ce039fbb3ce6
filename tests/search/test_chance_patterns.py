"""A pattern is shown only where luck is a poor explanation."""

import random

from matrix_bisect.search.patterns import find_patterns

SEEDS = [f"t.py::test_fuzz[{op}-{seed}]" for op in ("add", "mul") for seed in range(50)]


def tokens(tests, failing):
    return [pattern.token for pattern in find_patterns({test: "fail" if test in failing else "pass" for test in tests})]


def test_one_failure_is_no_pattern():
    assert tokens(SEEDS[:50], {SEEDS[49]}) == []


def test_failures_at_random_rarely_make_a_pattern():
    draws = [random.Random(seed).sample(SEEDS, 3 + seed % 30) for seed in range(100)]
    assert sum(bool(tokens(SEEDS, set(failing))) for failing in draws) <= 5


def test_a_second_word_is_judged_among_the_tests_that_the_first_leaves():
    dtypes = ("complex128", "float64", "float32", "float16", "int8")
    tests = [f"t.py::test_op[op{op}-{dtype}]" for op in range(12) for dtype in dtypes]
    failing = [test for test in tests if "complex" in test] + [test for test in tests if "float64" in test][:6]
    assert tokens(tests, set(failing)) == ["complex128", "float64"]
