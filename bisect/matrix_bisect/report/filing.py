"""The sections that a triage and a sweep's draft share, because a filed bug report needs them."""

from __future__ import annotations

from collections.abc import Iterable

from matrix_bisect.model.probe import Point
from matrix_bisect.model.test_id import TestId

from .document import Block, Code, Fact, Facts, Heading, Verbatim, joined


def cases_block(tests: Iterable[str]) -> Verbatim:
    """Return a `Cases:` list, with `op_ut,CLASSNAME,NAME` for each test. `bisect triage` can read it again."""
    lines = []
    for test in map(TestId, tests):
        if test.is_file:
            continue
        module = test.file.removesuffix(".py").replace("/", ".")
        *classes, function = test.names
        scope = ".".join([module, *classes])
        lines.append(f"op_ut,{scope},{function}{test.parameters}")
    if not lines:
        return Verbatim("")
    return Verbatim("\n".join(["Cases:", *lines]))


def environment_blocks(point: Point) -> list[Block]:
    """Lay out the Python, the hardware, the variables and the packages of a point."""
    variables = [Code(f"{name}={value}") for name, value in point.env.items()]
    facts = [
        Fact("Image", point.image),
        Fact("Python", point.python),
        Fact("Hardware", "; ".join(point.hardware) or "no GPU"),
        Fact("Variables", joined(variables)),
    ]
    packages = [f"{name}=={version}" for name, version in point.installed.items()]
    return [Heading("Environment"), Facts(facts), Verbatim("\n".join(packages))]
