"""The name of a test, or of a group of tests."""

from __future__ import annotations

_SEPARATOR = "::"


class TestId(str):
    """
    A test's id, in pytest's spelling: `tests/test_io.py::TestRead::test_empty[utf-8]`.

    It has a file, then the names inside the file, then parameters in brackets. An id with no names stands for the
    whole file. Other runners spell their tests in the same way, with a module or a suite in place of the file.
    It is a string, so it is stored and compared as one.
    """

    __slots__ = ()
    __test__ = False  # so that pytest does not take it for a class of tests

    @classmethod
    def of(cls, file: str, *names: str) -> TestId:
        """Return the id of the test with these names in a file."""
        return cls(_SEPARATOR.join([file, *names]))

    @property
    def file(self) -> TestId:
        """The file, module or suite that holds the test."""
        return TestId(self.partition(_SEPARATOR)[0])

    @property
    def is_file(self) -> bool:
        """Whether it stands for a whole file, as the error of a file that does not import does."""
        return _SEPARATOR not in self

    @property
    def within_file(self) -> str:
        """All that follows the file. It stays the same when the file is moved."""
        return self.partition(_SEPARATOR)[2]

    @property
    def function(self) -> TestId:
        """The id without its parameters, which all the variants of a test share."""
        if self.is_file:
            return self
        return TestId.of(self.file, self.within_file.partition("[")[0])

    @property
    def names(self) -> tuple[str, ...]:
        """The classes and the function, outermost first."""
        if self.is_file:
            return ()
        return tuple(self.function.within_file.split(_SEPARATOR))

    @property
    def parameters(self) -> str:
        """The brackets and what is in them. It is empty for a test that has no parameters."""
        return self[len(self.function) :]

    @property
    def dotted(self) -> str:
        """The id as unittest and GoogleTest spell it: `tests.test_io.TestRead.test_empty`, or `Suite.Name`."""
        scope: str = self.file
        if scope.endswith(".py"):
            scope = scope.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        return ".".join([scope, *self.names]) + self.parameters

    def holds(self, other: str) -> bool:
        """Return whether another id is this one, or lies inside this file or class."""
        return other == self or other.startswith(self + _SEPARATOR)

    def in_file(self, file: str) -> TestId:
        """Return the id of the same test in another file."""
        return TestId(file + self[len(self.file) :])
