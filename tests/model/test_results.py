"""What results say of themselves."""

import pytest

from matrix_bisect.model.results import Culprit
from matrix_bisect.support.serial import from_data, to_data


@pytest.mark.parametrize(
    ("kind", "name", "previous", "value", "words"),
    [
        ("axis", "python", "3.11", "3.12", "python=3.12"),
        ("pin", "numpy", "1.0", "2.0", "numpy 2.0"),
        ("pin", "numpy", None, "2.0", "numpy 2.0 (added)"),
        ("pin", "numpy", "1.0", None, "numpy 1.0 (removed)"),
        ("version", "numpy", "1.0", "2.0", "numpy 2.0"),
        ("commit", "click", "a" * 40, "b" * 40, "click commit bbbbbbbbbb"),
        ("value", "", "41", "42", "value 42"),
        ("variable", "MODE", "slow", "fast", "MODE=fast"),
        ("variable", "MODE", None, "fast", "MODE=fast"),
        ("variable", "MODE", "slow", "", "MODE="),
        ("variable", "MODE", "slow", None, "MODE (unset)"),
        ("driver", "", "550", "560", "driver 560"),
        ("driver", "nvidia", "550", "560", "nvidia 560"),
    ],
)
def test_a_culprit_of_any_kind_is_named_and_can_be_read_back(kind, name, previous, value, words):
    culprit = Culprit(kind=kind, name=name, previous=previous, value=value)
    assert str(culprit) == words
    assert from_data(to_data(culprit), Culprit) == culprit
