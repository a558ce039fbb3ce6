"""Stepping back to a good end."""

from hypothesis import given
from hypothesis import strategies as st

from matrix_bisect.hunt.strides import step_back


@given(st.integers(0, 300), st.integers(0, 300), st.integers(0, 300))
def test_a_good_stretch_is_found_even_between_the_failing_and_the_untestable(failing, good, untestable):
    history = ["bad"] * (1 + failing) + ["good"] * good + ["untestable"] * untestable
    looks = []
    found = step_back(len(history) - 1, lambda back: looks.append(back) or history[back])
    assert (history[found] == "good" if good else found is None) and len(looks) <= 16
