"""What we know of each test runner."""
