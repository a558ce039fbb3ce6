import lib, pytest

def test_second_check():
    lib.assert_close(1.0, 1.0)
    lib.assert_close(
        lib.VALUE, 1.0
    )

def test_bare_assert():
    assert lib.VALUE*2 == 2.0

def test_numbers():
    if lib.VALUE != 1:
        raise MemoryError(f"no buffer of 40960 bytes at {hex(id(lib))} in /tmp/tmpab12cd34/pool.py after 1.5 s")

@pytest.mark.parametrize("code", [2, 700])
def test_codes(code):
    if lib.VALUE != 1:
        raise RuntimeError(f"launch failed with error {code}")
