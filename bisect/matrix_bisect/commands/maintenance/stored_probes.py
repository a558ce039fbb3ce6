"""Finds the stored probe that `bisect shell` is asked for, and makes it fit to be set up again."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from matrix_bisect.config.project import Request, learn_secrets
from matrix_bisect.model.events import Event, Listener
from matrix_bisect.model.pins import pins_at
from matrix_bisect.model.probe import FAILURES, Outcome, Probe
from matrix_bisect.model.recipe import Source
from matrix_bisect.runtime.marks import Marks, Offer
from matrix_bisect.spaces.commits.history import short
from matrix_bisect.spaces.pins.changes import pinned
from matrix_bisect.store.history import History, StoredProbe
from matrix_bisect.support.errors import UsageError, did_you_mean
from matrix_bisect.support.secrets import MASK, current_value
from matrix_bisect.support.serial import from_data

_COMMIT = re.compile(r"\b[0-9a-f]{40}(?:[0-9a-f]{24})?\b")
_SHORTEST_HASH = 4  # as in git


def find_probe(history: History, run_id: str, point: str | None = None) -> StoredProbe:
    """Return a probe of a run, by its label or the start of it. Of several probes, return the last that failed."""
    run = history.run(run_id)
    if run.request:  # a merge has none
        learn_secrets(from_data(run.request, Request))  # so that they are put back into the probes
    marks = Marks(history, run.id)
    if marks.offers():
        offer = find_offer(marks, point) if point else _latest_offer(marks)
        return StoredProbe("", offer.question.label, offer.probe, Outcome("cancelled"))
    records = [record for record in history.probes(run.id).values() if record.outcome.ran]
    if not records:
        raise UsageError("this run has no probe that ran here")
    if point:
        records = _at_point(records, point)
    failed = [record for record in records if record.outcome.kind in FAILURES]
    return (failed or records)[-1]


def find_offer(marks: Marks, point: str) -> Offer:
    """Return a probe that a search by hand has offered. Of several with one label, return the latest."""
    offers = marks.offers()[::-1]
    for offer in offers:
        if point in (offer.question.id, offer.question.label, short_label(offer.question.label)):
            return offer
    # Only a hash may be cut short. The value 12 is not the start of 128.
    commits = [offer for offer in offers if offer.question.kind == "commit" and offer.question.label.startswith(point)]
    if len(point) >= _SHORTEST_HASH and len({offer.question.label for offer in commits}) == 1:
        return commits[0]
    text = f"{point!r} names no probe that this search has offered"
    if marks.open:
        text += f"; it waits for {', '.join(short_label(question.label) for question in marks.open)}"
    raise UsageError(text)


def short_label(label: str) -> str:
    """Return a label with each commit in it cut to its first ten digits."""
    return _COMMIT.sub(lambda commit: short(commit[0]), label)


def _latest_offer(marks: Marks) -> Offer:
    if len(marks.open) > 1:
        raise UsageError(f"name one of the open probes: {', '.join(short_label(one.label) for one in marks.open)}")
    return marks.offers()[-1]


def restore_probe(record: StoredProbe, listener: Listener) -> Probe:
    """Return the probe with the pins that it ran with, and with today's values for secrets that were not stored."""
    probe = replace(record.probe, known_points=())
    probe = replace(probe, recipe=probe.recipe.at_image(record.outcome.point.image))
    is_an_image_alone = probe.recipe.image and not probe.recipe.wanted.requirements and not probe.recipe.project
    if probe.recipe.packages and record.outcome.ran and not is_an_image_alone:
        probe = pinned(probe, pins_at(record.outcome.point))
    recipe = replace(
        probe.recipe,
        project=_restore_build(probe.recipe.project, listener),
        dependency=_restore_build(probe.recipe.dependency, listener),
        env=_restore_variables(probe.recipe.env, listener),
    )
    return replace(probe, recipe=recipe)


def _at_point(records: Sequence[StoredProbe], point: str) -> list[StoredProbe]:
    names = list(dict.fromkeys(record.candidate for record in records))
    fitting = [name for name in names if name.startswith(point)]
    if point in fitting:  # a whole name wins over longer ones that begin with it
        fitting = [point]
    # So does a commit over the same commit with something undone.
    fitting = [name for name in fitting if not any(name.startswith(f"{other} ") for other in fitting)]
    if len(fitting) != 1:
        problem = "several points" if fitting else "no point"
        raise UsageError(f"{point!r} names {problem} of this run{did_you_mean(point, fitting or names)}")
    return [record for record in records if record.candidate == fitting[0]]


def _restore_build(source: Source | None, listener: Listener) -> Source | None:
    if not source or not source.build:
        return source
    build = replace(source.build, env=_restore_variables(source.build.env, listener))
    return replace(source, build=build)


def _restore_variables(variables: dict[str, str], listener: Listener) -> dict[str, str]:
    """Replace the values that were not stored, and could not be found again, by today's."""
    restored = {}
    for name, value in variables.items():
        if MASK not in value:
            restored[name] = value
            continue
        today = current_value(name)
        if today is None:
            listener(Event("note", f"the value of {name} was not stored; set it if the command needs it"))
        else:
            restored[name] = today
            listener(Event("note", f"the value of {name} was not stored, so today's is used"))
    return restored
