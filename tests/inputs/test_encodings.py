"""Files and streams, in the encodings in which people really save them."""

import io
import random

import pytest

from matrix_bisect.inputs.failures import read_stream
from matrix_bisect.inputs.failures.mentions import Mentions
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.text import read_tail, read_text

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-32", "utf-16-le", "utf-16-be"]
# Short texts, colours and odd spaces are what leads a statistical guess astray.
WESTERN = [
    "",
    "3",
    "3.11\n",
    "six==1",
    "# café\nsix==1\n",
    "a\xa0=\xa01\n",
    "é",
    "]\n• a\n",
    "reason = “Müller — 5 €”\n",
    "\x1b[31mF\x1b[0m\x1b[32m.\x1b[0m\x08\x07\n",
    "# coding: cp1252\né\n",
]
FAILURE = "FAILED tests/test_größe.py::test_a"
PASSES = "tests/test_b.py::test_b PASSED ━━━ ✔\n"


@pytest.fixture
def saved(tmp_path):
    def save(data):
        (tmp_path / "file").write_bytes(data)
        return tmp_path / "file"

    return save


def names_in_stream(data):
    mentions = Mentions()
    read_stream(io.BytesIO(data), mentions, "the log")
    return [name.text for name in mentions.names]


@pytest.mark.parametrize("encoding", [*UNICODE, "cp1252"])
def test_a_file_reads_like_a_clean_one(saved, encoding):
    for text in WESTERN:
        assert read_text(saved(text.encode(encoding))) == text
        assert read_text(saved(text.replace("\n", "\r\n").encode(encoding))) == text


@pytest.mark.parametrize("encoding", UNICODE)
def test_any_script_is_kept(saved, encoding):
    text = "# 日本語 и русский ━━━ 🐍\nsix==1\n"
    assert read_text(saved(text.encode(encoding))) == text


def test_what_old_editors_and_joined_files_leave_is_dropped(saved):
    assert read_text(saved(b"\xef\xbb\xbfa==1\r\r\n\xef\xbb\xbfb==2\r\x1a\0\0")) == "a==1\nb==2\n"


@pytest.mark.parametrize("damage", [b"\xff", b"\xff\x81", "✔".encode()[:-1]])
def test_damage_leaves_the_other_lines_of_a_file(saved, damage):
    lines = read_text(saved(b"a==1\n" + PASSES.encode() + b"b==2\n" + damage)).split("\n")
    assert (lines[0], lines[2]) == ("a==1", "b==2")


@pytest.mark.parametrize("encoding", UNICODE)
def test_a_file_that_is_cut_in_mid_character(saved, encoding):
    lines = read_text(saved("a==1\nb==2\n✔".encode(encoding)[:-1])).split("\n")
    assert lines[:2] == ["a==1", "b==2"]


@pytest.mark.parametrize("encoding", UNICODE)
def test_a_stream_that_is_cut_in_mid_character(encoding):
    data = f"{PASSES * 200}{FAILURE}\r\n✔".encode(encoding)
    assert names_in_stream(data[:-1]) == ["tests/test_größe.py::test_a"]


def test_a_stream_with_damaged_bytes_is_still_utf_8():
    assert names_in_stream(b"\xff\x81 noise\n" + FAILURE.encode()) == ["tests/test_größe.py::test_a"]


def test_a_tail_that_starts_in_mid_character(saved):
    assert read_tail(saved("early ✔\r\n\x1b[1mgröße\r\n".encode()), 16) == "\ufffd\ngröße\n"


BINARY = {
    "program": b"\x7fELF\x02\x01\x01" + bytes(64) + b"x",
    "noise": random.Random(0).randbytes(4000),
    "zeros": bytes(99) + b"x",
}


@pytest.mark.parametrize("data", BINARY.values(), ids=BINARY)
def test_a_binary_file_is_refused(saved, data):
    with pytest.raises(UsageError, match="file is not a text file"):
        read_text(saved(data))
    with pytest.raises(UsageError, match="the log is not a text file"):
        names_in_stream(data)
