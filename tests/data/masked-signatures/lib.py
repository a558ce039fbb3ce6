VALUE = 2.5

def assert_close(actual, expected):
    if actual != expected:
        raise AssertionError(f"Tensor-likes are not close, by {actual - expected}")
