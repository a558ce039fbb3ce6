"""How two outputs of each format are found to differ."""

import json
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

from matrix_bisect.outputs.compare import compare_outputs
from matrix_bisect.outputs.differences import Kind, Rules
from matrix_bisect.outputs.kept import kept_files


@pytest.fixture
def compare(tmp_path):
    """A function that returns the differences of two contents. Each is text, bytes, or a function that writes it."""

    def run(name, good, bad, **rules):
        files = [tmp_path / "good", tmp_path / "bad"]
        for file, content in zip(files, (good, bad), strict=True):
            with file.open("wb") as stream:
                if callable(content):
                    content(stream)
                else:
                    stream.write(content.encode() if isinstance(content, str) else content)
        return list(compare_outputs({name: files[0]}, {name: files[1]}, Rules(**rules)).found.values())

    return run


def npy(array):
    return lambda stream: np.save(stream, array)


def safetensors(kind, array):
    header = json.dumps({"w": {"dtype": kind, "shape": array.shape, "data_offsets": [0, array.nbytes]}}).encode()
    return len(header).to_bytes(8, "little") + header + array.tobytes()


def test_a_number_in_text_is_found_past_an_added_line(compare):
    added, number = compare("-", "start\nloss 0.50 after 3 steps\n", "start\nnew banner\nloss 0.75 after 3 steps\n")
    assert (added.kind, added.bad) == (Kind.ADDED, "new banner")
    assert str(number) == "stdout line 2: loss 0.50 after 3 steps → loss 0.75 after 3 steps (by 0.25, relative 0.33)"


def test_a_change_in_spacing_is_called_that(compare):
    (found,) = compare("-", "item  cost", "item    cost")
    assert (found.kind, found.amount) == (Kind.FORM, "only in spacing")


def test_tolerances_apply_to_numbers_in_text(compare):
    assert compare("-", "x = 1.000", "x = 1.001", rtol=0.01) == []
    assert compare("-", "x = 1.000", "x = 1.001", atol=0.01) == []
    assert [one.is_rounding for one in compare("-", "x = 1.000", "x = 1.001", rtol=1e-4)] == [True]


def test_json_is_compared_by_key(compare):
    assert compare("a.json", '{"a": NaN, "b": [1, 2]}', '{"b":[1,2],\n"a":NaN}') == []
    (found,) = compare("a.json", '{"a": {"b": [1, 2]}}', '{"a": {"b": [1, 5]}}')
    assert (found.where, found.good, found.bad) == ("a.json $.a.b[1]", "2", "5")
    assert [one.kind for one in compare("a.json", '{"a": 1}', '{"a": ')] == [Kind.REMOVED]


def test_csv_is_compared_by_column(compare):
    (found,) = compare("t.csv", "name,score\nx,1.5\ny,2.5\n", "score,name\n1.5,x\nnan,y\n")
    assert (found.kind, found.where) == (Kind.NOT_FINITE, "t.csv row 1, score")


def test_an_array_shows_its_first_difference_and_its_largest(compare):
    good = np.array([[1.0, np.nan], [2.0, 4.0]])
    assert compare("a.npy", npy(good), npy(np.asfortranarray(good))) == []
    (found,) = compare("a.npy", npy(good), npy(np.asfortranarray([[1.0, np.nan], [2.5, 8.0]])))
    assert str(found) == "a.npy[1, 0]: 2.0 → 2.5 (2 of 4 differ, by up to 4, relative 0.5)"


def test_integers_that_are_the_same_float_still_differ(compare):
    assert len(compare("a.npy", npy(np.array([2**60])), npy(np.array([2**60 + 1])))) == 1


def test_npz_is_compared_by_name(compare):
    found = compare(
        "a.npz",
        lambda stream: np.savez(stream, a=[1, 2], b=[1], c=1.0),
        lambda stream: np.savez_compressed(stream, a=[1, 2, 3], c=2.0),
    )
    assert [one.where for one in found] == ["a.npz a", "a.npz b", "a.npz c"]
    assert [one.kind for one in found] == [Kind.SHAPE, Kind.SHAPE, Kind.NUMBER]


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [("BF16", ml_dtypes.bfloat16), ("F8_E4M3", ml_dtypes.float8_e4m3fn), ("F8_E5M2", ml_dtypes.float8_e5m2)],
)
def test_safetensors_with_narrow_floats(compare, kind, dtype):
    good, bad = (safetensors(kind, np.array([1, np.nan, last], dtype)) for last in (2, 6))
    (found,) = compare("m.safetensors", good, bad)
    assert (found.where, found.good, found.bad) == ("m.safetensors w[2]", "2.0", "6.0")


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.safetensors"])
@pytest.mark.parametrize("kept", [0, 20, -3])
def test_a_file_that_was_cut_off_is_a_difference(compare, tmp_path, name, kept):
    array = np.arange(9.0)
    np.save(tmp_path / "a.npy", array)
    np.savez(tmp_path / "a.npz", array)
    (tmp_path / "a.safetensors").write_bytes(safetensors("F64", array))
    whole = (tmp_path / name).read_bytes()
    assert [one.kind for one in compare(name, whole, whole[:kept])] == [Kind.SHAPE]


def test_nothing_is_unpickled(compare, tmp_path):
    class Marker:
        def __reduce__(self):
            return open, (str(tmp_path / "unpickled"), "w")

    (found,) = compare("a.npy", npy(np.array([Marker(), 1])), npy(np.array([Marker(), 2])))
    assert "compared as bytes" in found.amount
    assert not (tmp_path / "unpickled").exists()


def test_a_large_array_is_never_in_memory_as_a_whole(tmp_path):
    array = np.ones(4 << 20)
    np.save(tmp_path / "good.npy", array)
    np.save(tmp_path / "bad.npy", array + 1)
    tracemalloc.start()
    found = compare_outputs({"a.npy": tmp_path / "good.npy"}, {"a.npy": tmp_path / "bad.npy"}, Rules()).found
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert [one.count for one in found.values()] == [array.size]
    assert peak < array.nbytes / 2


def test_kept_files_in_folders_named_by_hashes_are_paired(tmp_path):
    for name, text in {"one": "add.f32\nret\n", "two": "add.bf16\nret\n"}.items():
        (tmp_path / name).write_text(text)
    good = {"A1/k.ptx": tmp_path / "one", "same.txt": tmp_path / "one"}
    bad = {"same.txt": tmp_path / "one", "B2/k.ptx": tmp_path / "two", "new.log": tmp_path / "two"}
    changed, added, same = kept_files(good, bad)
    assert (changed.name, added.status, same.status) == ("B2/k.ptx", "added", "unchanged")
    assert "-add.f32\n+add.bf16\n ret" in changed.diff
