"""Rules for cells, patterns for tests, and covering subsets."""

import itertools

from hypothesis import given
from hypothesis import strategies as st

from matrix_bisect.search.pairwise import covering
from matrix_bisect.search.patterns import find_patterns, siblings
from matrix_bisect.search.rules import fitting_rules, simplest_rule
from matrix_bisect.search.subsets import Lockstep


def product(**axes):
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def rule(fails):
    cells = product(cutlass=["4.5.0", "4.6.1", "4.10.0"], arch=["sm_90a", "sm_100a", "sm_100f"], ffi=["on", "off"])
    return simplest_rule([c for c in cells if fails(**c)], [c for c in cells if not fails(**c)])


def test_the_simplest_rule():
    assert (
        rule(lambda cutlass, arch, ffi: (cutlass, arch) == ("4.5.0", "sm_100f")) == "cutlass < 4.6 and arch = sm_100f"
    )
    assert rule(lambda cutlass, arch, ffi: cutlass != "4.5.0") == "cutlass >= 4.6.1"
    assert rule(lambda cutlass, arch, ffi: arch != "sm_90a") == "arch != sm_90a"
    assert rule(lambda cutlass, arch, ffi: cutlass == "4.6.1" or ffi == "on") == "ffi = on or cutlass = 4.6.1"
    assert rule(lambda **_: True) is None


def test_with_cells_left_out_the_true_rule_is_among_those_that_fit():
    cells = product(a="012", b="01", c="01", d="01")
    ran = [cells[at] for at in covering(cells)]
    for axes in [*itertools.combinations("abcd", 1), *itertools.combinations("abcd", 2)]:
        for cell in cells:
            failing = [other for other in ran if all(other[axis] == cell[axis] for axis in axes)]
            rules = fitting_rules(failing, [other for other in ran if other not in failing])
            blamed = [{word for word in text.split() if word in cell} for text in rules]
            assert set(axes) in blamed, (axes, cell, rules)


def test_one_rule_fits_where_the_cells_leave_no_choice():
    cells = product(a="01", b="01", c="01")
    assert fitting_rules(cells[:4], cells[4:]) == ["a = 0"]
    assert fitting_rules(cells[:1], cells[-1:]) == ["a = 0", "b = 0", "c = 0"]


def test_a_dtype_in_a_generated_name_is_a_pattern_and_the_operation_is_not():
    dtypes, operations = ["float32", "float64", "complex128"], ["mul", "add", "sum"]
    names = {f"t.py::TestSparse::test_{op}_SparseCSR_xpu_{dtype}": dtype for op in operations for dtype in dtypes}
    (pattern,) = find_patterns({name: "hang" if dtype == "complex128" else "pass" for name, dtype in names.items()})
    assert pattern.text == "complex128: 3 of 3 hang; float32: 0 of 3; float64: 0 of 3"
    assert find_patterns(dict.fromkeys(names, "hang")) == []
    assert "t.py::TestSparse::test_mul_SparseCSR_xpu_float32" in siblings([list(names)[2]], names)


@given(st.sets(st.integers(0, 53), max_size=30))
def test_a_covering_subset_has_every_pair_that_the_exclusions_leave(excluded):
    cells = [cell for at, cell in enumerate(product(a="123", b="123", c="123", d="12")) if at not in excluded]

    def pairs(some):
        return {pair for cell in some for pair in itertools.combinations(cell.items(), 2)}

    chosen = [cells[at] for at in covering(cells)]
    assert pairs(chosen) == pairs(cells) and len(chosen) <= 18


@given(st.dictionaries(st.sampled_from("abcdef"), st.sets(st.sampled_from("abcdef"), max_size=2)))
def test_no_mix_lacks_what_one_of_its_changes_needs(needs):
    lockstep = Lockstep.of("abcdef", needs)
    mixes = lockstep.prefixes([], lockstep.groups)
    assert all(needs.get(change, set()) <= mix for mix in mixes for change in mix)
    assert len(set(mixes)) == len(mixes) and mixes[-1] == set("abcdef")
