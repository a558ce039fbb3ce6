"""The names of images, and which tags lie between two. The forms are those of well-known repositories."""

import random

import pytest

from matrix_bisect.config.references import Reference
from matrix_bisect.spaces.images.patterns import Pattern, tags_from_end_to_end
from matrix_bisect.support.errors import UsageError

DIGEST = "sha256:" + "ab" * 32


def by_name_alone(tags):
    raise AssertionError(f"the registry was asked about {tags}")


@pytest.mark.parametrize(
    ("line", "others"),
    [
        ("24.01-py3 24.03-py3 24.12-py3 25.02-py3", "23.12-py3 25.03-py3 24.03-py3-igpu 24.05-py2 latest"),
        ("jax-2025-12-30 jax-2026-01-02 jax-2026-01-05", "maxtext-2026-01-02 jax jax-2026-01-02-arm64"),
        ("v0.9.2 v0.10.0 v0.10.1", "v0.10.0rc1 v0.10 0.10.0 v0.10.2"),
        ("v0.4.1-cu124 v0.4.1.post3-cu124 v0.4.1.post10-cu124 v0.4.2-cu124", "v0.4.1.post3-cu121"),
        ("1.0rc1 1.0rc2 1.0 1.1", "1.0b1"),
        ("2.5.0.dev20240801-cuda12.4 2.5.0.dev20240909-cuda12.4 2.6.0.dev20240915-cuda12.4", "2.5.0-cuda11.8"),
        ("2.1.0-cuda12.1-cudnn8 2.3.0-cuda12.1-cudnn8 2.4.0-cuda12.4-cudnn9", "2.2.0-cuda11.8-cudnn8"),
        ("nightly-20260701-3f2a9c1d nightly-20260702-12345678 nightly-20260704-0be77a21", "nightly-20260703"),
        ("20260701-2300 20260702-0100 20260702-2330 20260703-0900", "20260701-2200 20260703-1000"),
        ("build-9 build-10 build-100", "build-8 build-10-debug"),
    ],
)
def test_names_give_the_order(line, others):
    line = line.split()
    tags = sorted([*line, *others.split()], reverse=True)
    assert tags_from_end_to_end(line[0], line[-1], tags, by_name_alone) == line
    assert tags_from_end_to_end(line[-1], line[0], tags, by_name_alone) == line


def test_hashes_are_ordered_by_when_their_images_were_built():
    times = {"n-fff0001": 1.0, "n-ccc0002": 2.0, "n-1234567": 3.0, "n-aaa0004": 4.0, "n-bbb0005": 5.0}
    tags = [*times, "n-ddd0006", "n-latest"]
    assert tags_from_end_to_end("n-aaa0004", "n-fff0001", tags, lambda _: times) == list(times)[:4]
    # Nothing is placed beside an end whose own time is not known.
    assert tags_from_end_to_end("n-aaa0004", "n-ddd0006", tags, lambda _: times) == ["n-aaa0004", "n-ddd0006"]


def test_ends_without_a_pattern_are_compared_alone():
    assert tags_from_end_to_end("stable", "nightly", ["beta"], by_name_alone) == ["stable", "nightly"]
    assert Pattern.of("1.0-slim", "2.0-alpine") is None


def test_any_tag_can_be_read():
    chance = random.Random(0)
    pieces = ["1", "20", "2026", "07", ".", "-", "_", "a", "b", "rc", "dev", "post", "f", "v"]
    tags = ["".join(chance.choices(pieces, k=chance.randint(1, 7))) for _ in range(3000)]
    for tag in tags:
        line = tags_from_end_to_end(tag, f"{tag}1", tags[:5], lambda _: {})
        assert {line[0], line[-1]} == {tag, f"{tag}1"}


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("python", ("python", "latest", "")),
        ("localhost:5000/team/app:1.2", ("localhost:5000/team/app", "1.2", "")),
        (f"docker://example.org/app@{DIGEST}", ("example.org/app", "", DIGEST)),
        (f"oci:../My images:v1@{DIGEST}", ("oci:/My images", "v1", DIGEST)),
    ],
)
def test_references(text, parts, tmp_path):
    assert Reference.parse(text, tmp_path.parents[-2]) == Reference(*parts)


@pytest.mark.parametrize("text", ["", "--privileged", "App:1", "app:1 2", "app@sha256:12", "oci:"])
def test_what_is_no_reference(text):
    with pytest.raises(UsageError, match="names no image"):
        Reference.parse(text)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--good image:oci:absent:1 --bad image:oci:absent:2", "absent is not an OCI folder"),
        ("--good image:oci:absent:1", "with --bad image:REF"),
        ("--good team/app:1 --bad team/app:2", "write image:team/app:1"),
        ("--good value:1 --bad value:2 --good-image oci:absent:1", "--good-image and --bad-image go together"),
    ],
)
def test_mistakes_in_the_ends(bisect, arguments, message):
    result = bisect.text("run", *arguments.split(), "--", "true")
    assert (result.status, message in result.err) == (2, True)
