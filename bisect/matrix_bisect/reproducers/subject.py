"""What a reproducer is to show: a probe that fails, and if possible one beside it that passes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from matrix_bisect.config.references import Reference
from matrix_bisect.hunt.conclusion import Conclusion
from matrix_bisect.hunt.judges.base import Judge
from matrix_bisect.hunt.judges.failure import FailureJudge
from matrix_bisect.hunt.progress import Progress
from matrix_bisect.model.probe import Outcome, Probe, Signature
from matrix_bisect.model.recipe import Source
from matrix_bisect.model.results import Culprit, RunResult

SideName = Literal["good", "bad"]


@dataclass(frozen=True)
class Side:
    """A probe, and what was seen when it ran."""

    name: SideName
    probe: Probe
    outcome: Outcome

    @property
    def sources(self) -> list[Source]:
        """The source trees that it builds or runs in."""
        recipe = self.probe.with_edits().recipe
        return [source for source in (*recipe.outer_dependencies, recipe.dependency, recipe.project) if source]

    @property
    def image(self) -> Reference | None:
        """The image that it runs in, with its digest if that is known."""
        image = self.probe.recipe.image
        return Reference.parse(self.outcome.point.image or image.reference) if image else None


@dataclass(frozen=True)
class Subject:
    """The failure that a reproducer shows."""

    bad: Side
    good: Side | None
    judge: Judge  # it must call the good side good, and the bad side bad
    failures: Sequence[Signature] = ()  # all that the bad side must show; none where a number or an output is judged
    culprits: Sequence[Culprit] = ()
    runs: int = 1  # how often the command must run for a flaky failure to show
    # Where one image's packages were laid over another's: the two images as they are. No index may have those packages.
    whole_images: Subject | None = None

    @property
    def sides(self) -> list[Side]:
        """The sides that there are, the bad one last."""
        return [self.good, self.bad] if self.good else [self.bad]

    @property
    def step(self) -> Culprit | None:
        """The narrowest culprit that moves a number, if a number was judged."""
        return next((culprit for culprit in reversed(self.culprits) if culprit.metric), None)


def subject_of_search(progress: Progress, result: RunResult) -> Subject | None:
    """Return the first cause that a search found. Without one, return the nearest good and bad that it saw."""
    failures = []
    culprits = [culprit for culprit in result.culprits if culprit.cause == 1]
    runs = progress.settings.passes_to_rule_out(result.failure_rate)
    judge = progress.first_judge
    if isinstance(judge, FailureJudge) and result.signature:
        failures.append(result.signature)

    def at_boundary(conclusion: Conclusion) -> Subject:
        sides = conclusion.sides
        assert sides
        good, bad = sides.outcomes
        return Subject(Side("bad", sides.bad, bad), Side("good", sides.good, good), judge, failures, culprits, runs)

    if boundaries := _plain_boundaries(progress):
        subject = at_boundary(boundaries[-1])
        between_images = [one for one in boundaries if one.level and one.level.kind == "image"]
        if between_images and subject.bad.probe.recipe.wanted.donor:
            return replace(subject, whole_images=at_boundary(between_images[-1]))
        return subject
    for hunt in reversed(progress.record.hunts):
        failing = hunt.failing_node(hunt.answer)
        if failing is None or not hunt.evidence.judged_as("bad"):
            continue
        passing = {trial.node for trial in hunt.evidence.judged_as("good")} - hunt.search.fails.keys()
        good_side = None
        if passing:
            nearest = min(passing, key=lambda node: abs(node - failing))
            good_side = Side("good", hunt.probe_at(nearest), hunt.outcome_at(nearest))
        bad_side = Side("bad", hunt.probe_at(failing), hunt.outcome_at(failing))
        return Subject(bad_side, good_side, judge, failures, culprits, runs)
    return None


def _plain_boundaries(progress: Progress) -> list[Conclusion]:
    """Return the boundaries of the first cause, widest first, without those in a bump, which need edited checkouts."""
    found = [one for one in progress.record.conclusions if one.sides and one.cause == 1]
    outside_bumps = [one for one in found if not one.is_in_a_bump]
    return outside_bumps or found
