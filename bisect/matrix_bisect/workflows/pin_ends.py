"""Searches whose ends are sets of pins: two locks, or two dates."""

from __future__ import annotations

from dataclasses import replace
from datetime import timedelta

from packaging.utils import canonicalize_name

from matrix_bisect.config.requirements import pin_requirement, pins_of, read_requirements
from matrix_bisect.config.table import parse_requirement
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.pythons import find_python
from matrix_bisect.model.probe import Judgement, Probe
from matrix_bisect.search.graph import Graph
from matrix_bisect.spaces.ends import End
from matrix_bisect.spaces.pins import moves, pinned, pins_at
from matrix_bisect.spaces.space import Space
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.units import format_moment, to_datetime

from .recipes import merge_indexes
from .setting import Setting


def read_locks(setting: Setting, *files: str) -> tuple[Probe, dict[str, str], dict[str, str]]:
    """Each lock, made whole: with what the options add, and with any dependency that it leaves out."""
    session, template = setting.session, setting.template
    wanted = template.recipe.wanted
    try:
        markers = find_python(wanted.python, wanted.base_env).markers
    except SetupFailed:
        markers = {}
    locks = [(file, read_requirements(session.request.cwd / file)) for file in files]
    for file, lock in locks:
        if not lock.requirements:
            session.note(f"{file} lists no package at all; if its export failed, the answer means nothing")
        wanted = replace(wanted, indexes=merge_indexes(lock.indexes, wanted.indexes))
        for note in lock.notes:
            session.note(note)
    template = replace(template, recipe=replace(template.recipe, packages=wanted))
    listed = [pins_of(lock.requirements, markers, file) for file, lock in locks]
    whole, held = [], {**listed[0], **listed[1]}
    for file, pins in zip(files[::-1], listed[::-1], strict=True):
        lines = tuple(pin_requirement(name, pin) for name, pin in pins.items())
        others = tuple(
            line for line in wanted.requirements if canonicalize_name(parse_requirement(line).name) not in pins
        )
        recipe = template.recipe.with_packages(
            requirements=(*lines, *others), overrides=lines, preferred=held, locked=False, allow_sdist=True,
            newest={name: pre for name, pre in wanted.newest.items() if name not in pins},
        )  # fmt: skip
        (outcome,) = session.prepare([(file, replace(template, recipe=recipe))])
        if outcome.kind != "pass":
            raise UsageError(f"{file} cannot be installed: {outcome.reason}")
        whole.append({**pins_at(outcome.point), **{name: pin for name, pin in pins.items() if pin[0] == "@"}})
        held = {**whole[-1], **held}
    return template, whole[1], whole[0]


def search_locks(setting: Setting, good: End | None, bad: End) -> None:
    assert good
    setting.descent.pins(*read_locks(setting, good.text, bad.text))


def search_dates(setting: Setting, good: End | None, bad: End) -> None:
    session, template = setting.session, setting.template

    def pins_on(moment: str) -> dict[str, str] | None:
        recipe = template.recipe.with_packages(as_of=moment, preferred={}, locked=False)
        (outcome,) = session.prepare([(f"as of {moment[:10]}", replace(template, recipe=recipe))])
        if outcome.notes:
            raise UsageError(f"{outcome.notes[0].partition(', so')[0]}; use two lock files and not dates")
        if outcome.kind != "pass" and good:
            raise UsageError(f"the requirements cannot be resolved as of {moment[:10]}: {outcome.reason}")
        return pins_at(outcome.point) if outcome.kind == "pass" else None

    if (after := pins_on(bad.text)) is None:
        raise UsageError(f"the requirements cannot be resolved as of {bad.text[:10]}")
    if good:
        before = pins_on(good.text)
    else:
        earlier: dict[int, dict[str, str] | None] = {}

        def pair(days: int) -> Space | Judgement:
            moment = format_moment(to_datetime(bad.text) - timedelta(days))
            pins = earlier[days] = pins_on(moment)
            if pins is None or not moves(pins, after):
                return "untestable" if pins is None else "bad"
            ends = (pinned(template, pins), pinned(template, after))
            return Space("pin", "", (moment[:10], bad.text[:10]), ends.__getitem__, Graph.line(2))

        before = earlier.get(setting.descent.first_good(4096, pair, "date") or 0)
    if before is not None:
        setting.descent.pins(template, before, after)
