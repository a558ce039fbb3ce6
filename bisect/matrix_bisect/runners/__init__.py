"""What we know of each test runner. `protocol.py` says what a runner is, and `table.py` lists them."""
