"""The sections that every kind of bug report has."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import PurePath

from matrix_bisect.failures.excerpts import excerpt
from matrix_bisect.model.probe import Point
from matrix_bisect.model.results import Reproducer, Result, Rule
from matrix_bisect.model.test_id import TestId
from matrix_bisect.report.document import (
    Block,
    Bullets,
    Code,
    Fact,
    Facts,
    Folded,
    Heading,
    Line,
    Paragraph,
    Verbatim,
    joined,
)
from matrix_bisect.report.reproducer import all_that_it_needs
from matrix_bisect.support.text import shorten_between_words
from matrix_bisect.support.units import count

from .limits import LONGEST_TITLE
from .paths import without_local_paths

_LONGEST_TRACEBACK = 4000
_LONGEST_SUBJECT = 150
_PACKAGES_IN_THE_OPEN = 12
_LANGUAGES = {".py": "python", ".sh": "sh"}


def title(what_broke: str, where: str = "") -> str:
    """Return the title of a report: what broke, and in brackets the release or other change that did it."""
    text = shorten_between_words(without_local_paths(what_broke), _LONGEST_SUBJECT)
    if where:
        text += f" ({shorten_between_words(without_local_paths(where), LONGEST_TITLE - len(text) - 3)})"
    return text


def traceback(text: str) -> Verbatim:
    """Return a traceback or a stack, cut down to the part around the frame that failed."""
    return Verbatim(excerpt(without_local_paths(text), _LONGEST_TRACEBACK) if text else "", "text")


def settings_that_matter(rules: Iterable[Rule]) -> Iterator[Block]:
    """Lay out in which cells of a matrix the failures show."""
    lines: list[Line] = []
    for rule in rules:
        if rule.signature:
            lines.append(["With ", Code(shorten_between_words(rule.signature, _LONGEST_SUBJECT)), f" it {rule.text}."])
        else:
            lines.append(f"The matrix {rule.text}.")
    if lines:
        yield Heading("Which settings matter")
        yield Bullets(lines)


def how_to_reproduce(reproducer: Reproducer | None) -> Iterator[Block]:
    """Lay out the small scripts, the plain commands, and what is known of the folder."""
    if reproducer is None or not reproducer.commands:
        return
    yield Heading("To reproduce it")
    for name, text in reproducer.scripts.items():
        yield Paragraph([Code(name), ":"])
        yield Verbatim(text, _LANGUAGES.get(PurePath(name).suffix, ""))
    yield Verbatim(reproducer.commands, "sh")
    if reproducer.status == "failed":
        yield Paragraph(["No reproducer is attached, as ours did not work: ", Code(reproducer.reason)])
    elif reproducer.folder:
        yield Paragraph(_about_the_folder(reproducer))


def _about_the_folder(reproducer: Reproducer) -> list[str]:
    line = ["In the folder ", Code(PurePath(reproducer.folder).name), ", ", Code("sh run.sh bad"), " shows the failure"]
    if reproducer.has_good_side:
        line += [", and ", Code("sh run.sh good"), " passes"]
    line.append(f". It needs only {all_that_it_needs(reproducer)}. ")
    if reproducer.status != "confirmed":
        line.append("It has not been run.")
    elif reproducer.has_good_side:
        line.append("Both sides were run from a fresh copy of it.")
    else:
        line.append("It was run from a fresh copy.")
    if reproducer.holds_source:
        line.append(" It holds a copy of the project's source.")
    return line


def environment(point: Point) -> Iterator[Block]:
    """Lay out the machine, the Python, the variables and the packages of a point."""
    if not point.python and not point.installed:
        return
    variables = [Code(f"{name}={value}") for name, value in point.env.items()]
    facts = [
        Fact("Image", Code(point.image)),
        Fact("Interpreter", point.python and f"Python {point.python}"),
        Fact("Machine", point.machine),
        Fact("GPU and driver", "; ".join(point.hardware) or "none"),
        Fact("Variables", joined(variables)),
    ]
    yield Heading("Environment")
    yield Facts(facts)
    packages = Verbatim("\n".join(f"{name}=={version}" for name, version in point.installed.items()), "text")
    if len(point.installed) > _PACKAGES_IN_THE_OPEN:
        yield from Folded(count(len(point.installed), "package")).around([packages])
    else:
        yield packages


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


def ending(result: Result) -> Iterator[Block]:
    """Lay out a result's notes, say if it was cut short, and sign it."""
    if result.notes:
        yield Heading("Notes")
        yield Bullets(result.notes)
    if result.interrupted:
        yield Paragraph("The work was interrupted, so this report is not complete.")
    elif result.error:
        yield Paragraph(["A fault of the machine or an index cut the work short: ", Code(result.error)])
    yield Paragraph(f"Written by matrix-bisect, in the run {result.id}.")
