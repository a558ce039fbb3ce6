"""Every field of a probe is in the keys, unless a reason is given."""

import dataclasses

from matrix_bisect.model.keys import NOT_IN_A_WHEEL, NOT_IN_AN_OUTCOME, outcome_key, wheel_key
from matrix_bisect.model.probe import Probe, Shard
from matrix_bisect.model.project import Declared
from matrix_bisect.model.recipe import Build, Recipe, Source

SOURCE = Source("/project", "c0ffee", build=Build(("make",)), declared=Declared())
PROBE = Probe(Recipe(project=SOURCE, dependency=SOURCE), (("pytest",),), ".", 1.0, shard=Shard(1, 2))


def changes(value, prefix=""):
    """Yield each field's dotted name, with a copy of the value in which only that field differs."""
    for field in dataclasses.fields(value):
        inner = getattr(value, field.name)
        if dataclasses.is_dataclass(inner):
            for name, changed in changes(inner, f"{prefix}{field.name}."):
                yield name, dataclasses.replace(value, **{field.name: changed})
        else:
            yield prefix + field.name, dataclasses.replace(value, **{field.name: "something else"})


def ignored(value, key, excused):
    """Return the excuses that are used, after checking that no other field is missing from the key."""
    used = set()
    for name, changed in changes(value):
        excuse = next((other for other in excused if f"{name}.".startswith(f"{other}.")), None)
        assert (key(changed) == key(value)) == bool(excuse), name
        used.add(excuse)
    return used - {None}


def test_every_field_of_a_probe_is_in_the_outcomes_key():
    assert ignored(PROBE, outcome_key, NOT_IN_AN_OUTCOME) == set(NOT_IN_AN_OUTCOME)


def test_every_field_of_a_source_is_in_the_wheels_key():
    assert ignored(SOURCE, wheel_key, NOT_IN_A_WHEEL) == set(NOT_IN_A_WHEEL)
