from matrix_bisect.model.probe import TestResult as Result
from matrix_bisect.model.test_id import TestId
from matrix_bisect.support.serial import from_data, to_data


def test_an_id_is_taken_apart():
    test = TestId("a/[b]/test_io.py::TestRead::test_empty[x::y[0]]")
    assert test.file == "a/[b]/test_io.py"
    assert test.names == ("TestRead", "test_empty")
    assert test.parameters == "[x::y[0]]"
    assert test.function == TestId.of("a/[b]/test_io.py", "TestRead", "test_empty")
    assert test.in_file("c.py") == "c.py::TestRead::test_empty[x::y[0]]"


def test_a_file_holds_its_tests_and_no_others():
    file = TestId("test_io.py")
    assert file.is_file and file.names == () and file.parameters == ""
    assert file.holds(file) and file.holds("test_io.py::test_a")
    assert not file.holds("test_io.pyi::test_a")


def test_an_id_is_stored_as_plain_text():
    stored = to_data(Result(TestId("t.py::test_a"), "pass"))
    assert type(stored["id"]) is str
    assert from_data(stored, Result).id.file == "t.py"
